"""One saved object, alive in the sandbox."""

import functools
import os
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from migrate.loaders.objects import TorchObject
from migrate.lua.contents import contents
from migrate.lua.reflection import Reflection
from migrate.lua.repo import Choice, Repo
from migrate.lua.sandbox.process import LuaError
from migrate.shims.values import Value, leaves, mapped
from migrate.support.text import listed

# Files of one class count as alike if they agree this closely.
_ALIKE = 1e-5


def open_order(repo: Repo) -> str:
    places = listed([repo.index.shown(Path(x)) for x in repo.remarks.open_orders()])
    return (
        f"its result depends on the order in which `pairs` gives names, at {places}. That order "
        "was particular to Torch7's build of LuaJIT. Print it there, and walk a list of the names."
    )


def is_loss(source: TorchObject, repo: Repo) -> bool:
    """Authors derived criteria from nn.Module too, and named layers after criteria."""
    has_number = isinstance(source.get("output"), int | float) and "_type" not in source
    if has_number or "Criterion" not in source.typename:
        return "Criterion" in source.typename or (has_number and "modules" not in source)
    code = "".join(map(repo.code, repo.files(source)))
    declared = re.findall(r"function [\w.]+:(?:updateOutput|forward)\s*\(([^)]*)", code)
    return not declared or any("," in own for own in declared)


class Remote:
    """If several files may define its classes, all run, and must agree. So must both orders of
    `pairs`, once the Lua has walked a table's names.

    `manner` is how its container called it: `top`, `chain` (with `backward`) or `graph` (without).
    """

    def __init__(
        self,
        repo: Repo,
        source: TorchObject,
        manner: str,
        dtype: torch.dtype,
        precise: bool = False,
    ) -> None:
        self.repo, self.source, self.manner = repo, source, manner
        self.dtype, self.precise, self.is_loss = dtype, precise, is_loss(source, repo)
        parts = list(contents(source))
        self.paths = [path for path, value in parts if isinstance(value, Tensor)]
        self.tensors = [value for _, value in parts if isinstance(value, Tensor)]
        self.choices = repo.choices(value for _, value in parts if isinstance(value, TorchObject))
        self._process: Any = None
        self._copies: list[tuple[Choice, int, int]] = []
        self._has_both_orders = self._has_run = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_process": None, "_copies": []}

    def __deepcopy__(self, memo: Any) -> "Remote":
        twin = object.__new__(Remote)
        vars(twin).update(self.__getstate__())
        return twin

    def __del__(self) -> None:
        """The sandbox is told with the next request, since one may be under way."""
        self.repo.dropped += [(self._process, *copy[1:]) for copy in getattr(self, "_copies", ())]

    def reflection(self) -> Reflection:
        """For questions about the code, from the files that have served this object so far."""
        if not self.is_started:
            self.start()
        machine = self.repo.machine(self._copies[0][0], self.dtype, self.precise, is_idle=True)
        request = functools.partial(self._process.request, self.source.typename)
        return Reflection(self.repo.index, lambda action, *rest: request(action, machine, *rest))

    def observe(self) -> object:
        """What the Lua has done since the last time. Of several files, the first one speaks."""
        if not self.is_started:
            return None
        return self._process.request("Lua", "observe", *self._copies[0][1:])

    @property
    def is_started(self) -> bool:
        return self._process is not None and bool(self._process.is_usable)

    def start(self) -> dict[str, Any]:
        """Load the object afresh, and say which of its tensors are parameters and statistics."""
        self._process, self._copies = self.repo.process, []
        while self.repo.dropped:
            process, machine, number = self.repo.dropped.pop()
            if process is self._process:
                process.request("Lua", "drop", machine, number)
        self._has_both_orders, self._has_run = bool(self.repo.remarks.open_orders()), False
        for order in (False, True) if self._has_both_orders else (False,):
            for choice in self.choices:
                machine = self.repo.machine(choice, self.dtype, self.precise, is_reversed=order)
                self._copies.append((choice, machine, self.repo.number()))
        summary: dict[str, Any] = self.ask(
            "host", self.source, self.tensors, self.is_loss, self.manner
        )
        return summary

    def ask(self, action: str, *arguments: Any) -> Any:
        if not self.is_started:
            self.start()
        paths = [os.fspath(x) for x in leaves(arguments[-1:]) if isinstance(x, str | os.PathLike)]
        if action == "forward" and paths:  # a target that the criterion reads itself
            given = mapped(
                lambda x: (
                    os.path.abspath(x)
                    if isinstance(x, str | os.PathLike) and os.path.isfile(x)
                    else x
                ),
                arguments[-1],
            )
            arguments = (*arguments[:-1], given)
        state, answers, errors = torch.get_rng_state(), list[Any](), []
        for copy in self._copies:
            _, machine, number = copy
            try:
                if action == "forward" and paths:
                    self._process.request("Lua", "allow", machine, *filter(os.path.isfile, paths))
                request = "seeded", machine, state, action, number, *arguments
                answers.append((copy, *self._process.request(self.source.typename, *request)))
            except LuaError as error:
                if not self._process.is_usable:
                    raise
                errors.append(error)
        if not answers:
            raise errors[0]
        self._copies = [copy for copy, _, _ in answers]
        is_first, self._has_run = not self._has_run, action != "host"
        if is_first and action == "forward" and self._lacks_an_order():
            self.start()
            return self.ask(action, *arguments)
        for (choice, _, _), other, _ in answers[1:]:
            if not _alike(answers[0][1], other):
                raise LuaError(self._disagreement(choice))
        torch.set_rng_state(answers[0][2])
        return answers[0][1]

    def _lacks_an_order(self) -> bool:
        return bool(self.repo.remarks.open_orders()) and not self._has_both_orders

    def _disagreement(self, choice: Choice) -> str:
        if choice == self._copies[0][0]:
            return f"{self.source.typename}: {open_order(self.repo)}"
        options = {name: [c[name] for c, _, _ in self._copies] for name in choice}
        return f"{self.repo.ambiguity(options)}."


def _alike(a: Value, b: Value) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_alike(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_alike, a, b))
    if isinstance(a, Tensor | float) and isinstance(b, Tensor | float):
        x, y = torch.as_tensor(a).double(), torch.as_tensor(b).double()
        scale = float(x.nan_to_num().abs().max()) if x.numel() else 0
        return x.shape == y.shape and torch.allclose(x, y, _ALIKE, _ALIKE * scale, equal_nan=True)
    return type(a) is type(b) and bool(a == b)
