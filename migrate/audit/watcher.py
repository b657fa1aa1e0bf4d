"""Runs the user's script in this process, and appends what it sees to a file, as JSON lines."""

import json
import os
import re
import runpy
import sys
import sysconfig
import traceback
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import FrameType
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode

import migrate
from migrate.audit import differences
from migrate.codemods.versions import TorchVersion, from_range

Place = tuple[str, int]

_TORCH = os.path.dirname(torch.__file__) + os.sep
_OURS = os.path.dirname(migrate.__file__) + os.sep
_LIBRARIES = (_TORCH, _OURS, "<", sysconfig.get_path("stdlib") + os.sep)
# Frames that only hand a call on.
_DISPATCH = (f"{_TORCH}_tensor.py", f"{_TORCH}overrides.py", f"{_TORCH}nn{os.sep}functional.py")


@cache
def _is_users(path: str) -> bool:
    return not path.startswith(_LIBRARIES) and not re.search("(site|dist)-packages", path)


class Watcher(TorchFunctionMode):
    def __init__(self, log: str, version: TorchVersion) -> None:
        super().__init__()
        self._log = log
        self._seen: set[tuple[Place, str]] = set()
        self._by_name = defaultdict(list)
        for difference in differences.since(version):
            for name in difference.names:
                self._by_name[name].append(difference)
        self._start = os.getcwd()  # the script may leave it
        self.last_return: Place | None = None  # of a Function's backward

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        arguments: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> Any:
        result = function(*arguments, **(keywords or {}))
        name = getattr(function, "__name__", "").strip("_")
        for difference in self._by_name.get(name, ()) if result is not NotImplemented else ():
            place = _caller(sys._getframe(1), difference.in_layers)
            if place and (place, difference.code) not in self._seen:
                call = differences.Call(name, arguments, keywords or {}, result)
                if message := difference.describe(call):
                    self._seen.add((place, difference.code))
                    self.write(place, code=difference.code, message=message)
        return result

    def write(self, place: Place, **entry: str) -> None:
        """At once, since the script may fork or be killed."""
        entry["path"] = os.path.join(self._start, place[0])
        with open(self._log, "a", encoding="utf-8") as log:
            log.write(json.dumps({**entry, "line": place[1]}) + "\n")

    def follow_into_backward(self) -> None:
        """Torch turns a mode off inside the calls that it has seen, and `backward` is one."""
        apply = vars(BackwardCFunction)["apply"]

        def watched(ctx: BackwardCFunction, *gradients: Any) -> Any:
            returns: list[Place] = []

            def note(frame: FrameType, event: str, _: Any) -> None:
                code = frame.f_code
                if event == "return" and code.co_name == "backward" and _is_users(code.co_filename):
                    returns.append((code.co_filename, frame.f_lineno))

            profiler = sys.getprofile()
            sys.setprofile(note)
            try:
                with self:
                    return apply(ctx, *gradients)
            finally:
                sys.setprofile(profiler)
                self.last_return = next(iter(returns), None)

        BackwardCFunction.apply = watched  # type: ignore[method-assign]


def _caller(frame: FrameType | None, in_layers: bool) -> Place | None:
    """The user's line, unless a library made the call for reasons of its own."""
    while frame and not _is_users(path := frame.f_code.co_filename):
        if path not in _DISPATCH and not (in_layers and path.startswith(f"{_TORCH}nn{os.sep}")):
            return None
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else None


def main(log: str, version: str, script: str, *arguments: str) -> None:
    watcher = Watcher(log, from_range(version, "") or TorchVersion())
    watcher.follow_into_backward()
    sys.argv = [script, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    try:
        with watcher:
            runpy.run_path(script, run_name="__main__")
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        places = [(f.filename, f.lineno or 1) for f in frames if _is_users(f.filename)]
        if isinstance(error, SyntaxError) and _is_users(error.filename or "<"):
            places.append((error.filename or script, error.lineno or 1))
        # The engine checks a backward's result after it has returned.
        if watcher.last_return and re.match(r"(?i)function \w+ returned", str(error)):
            places.append(watcher.last_return)
        watcher.write(
            places[-1] if places else (script, 1), error=f"{type(error).__name__}: {error}"
        )
        traceback.print_exc()
        sys.exit(1)
