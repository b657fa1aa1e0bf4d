"""The user's Lua folders, and the sandbox in which their classes run."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from migrate.loaders.objects import TorchObject
from migrate.lua.given import Given
from migrate.lua.index import Index, are_alike, code_of
from migrate.lua.remarks import Remarks
from migrate.shims.fields import Unsupported

if TYPE_CHECKING:
    from migrate.lua.sandbox.process import Process

# Ways of choosing among files of one class that are tried side by side.
_MOST_CHOICES = 8
_NATIVE = re.compile(
    r"\.nn\.\w+_update|\.THNN\.|:cdata\(\)|\bffi\.|\b(C|adcensus)\.\w+\(|\blib\w+\."
)

Choice = dict[str, Path]


class Repo:
    """`classes` is set for a script, whose own run has shown which classes are in play."""

    def __init__(
        self, roots: Iterable[Path], given: Given | None = None, classes: Choice | None = None
    ) -> None:
        self.index, self.given, self.classes = Index.of(roots), given or Given(), classes
        self.remarks = Remarks()
        # The plain globals that a script has left, which its classes may read.
        self.script_globals: dict[str, object] = {}
        # The stock classes whose replacements have turned out not to be the model's.
        self.passed_over: set[str] = set()
        # A script's own run finds the patches. `rivals` has the classes that two files patch.
        self.known_patches: dict[str, Path] | None = None
        self.rivals: dict[str, list[Path]] = {}
        self._process: Process | None = None
        self._machines: dict[Any, int] = {}
        self._numbers = itertools.count(1)
        # The objects in the sandbox that nothing stands for any more.
        self.dropped: list[Any] = []
        self._codes: dict[Path, str] = {}

    def __deepcopy__(self, memo: Any) -> "Repo":
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_process": None, "_machines": {}, "_numbers": None, "dropped": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "given" not in state:  # as 9f836f4 pickled it
            old = state["index"]
            chosen = [x for paths in old.names["class"].values() if len(paths) == 1 for x in paths]
            Repo.__init__(self, [x for x in (*old.folders, *chosen) if x.exists()])
            self.index.named, state = [], {"classes": state["classes"]}
        vars(self).update(state, _numbers=itertools.count(1))

    def number(self) -> int:
        return next(self._numbers)

    @property
    def process(self) -> "Process":
        """Started on first use, and again after a crash or a fork."""
        if self._process is None or not self._process.is_usable:
            from migrate.lua.sandbox.process import Process

            self._process, self._machines = Process(self.remarks), {}
        return self._process

    def release(self) -> None:
        """Give back the sandbox's memory. A layer that runs again starts from its saved fields."""
        if self._process is not None:
            self._process.close()

    def open(
        self,
        choice: Choice,
        dtype: torch.dtype,
        precise: bool,
        seed: int | None = None,
        *,
        is_reversed: bool = False,
    ) -> int:
        """The number of a new Lua state. In a reversed one, `pairs` gives names backwards."""
        number, default = self.number(), "Double" if dtype == torch.float64 else "Float"
        index = self.index.to_plain(choice)
        self.process.request("Lua", "open", number, index, default, precise, seed)
        settings = {
            name: {"value": x, "source": "--set"} for name, x in self.given.settings.items()
        }
        for name, value in self.script_globals.items():
            settings = {x: one for x, one in settings.items() if x.partition(".")[0] != name}
            settings[name] = {"value": value, "source": "the script"}
        words = None if self.classes is None else list(self.given.arguments)
        environment = dict(self.given.environment)
        self.process.request("Lua", "prepare", number, settings, environment, words, is_reversed)
        return number

    def start_afresh(self) -> None:
        """Layers that start from now on find the upvalues and the globals as they were loaded."""
        self._machines = {key: x for key, x in self._machines.items() if key[-1]}

    def machine(
        self,
        choice: Choice,
        dtype: torch.dtype,
        precise: bool,
        *,
        is_reversed: bool = False,
        is_idle: bool = False,
    ) -> int:
        """The state that all layers with these choices share. In the idle one, no pass runs."""
        process = self.process
        key = tuple(sorted(choice.items())), dtype, precise, is_reversed, is_idle
        if key not in self._machines:
            number = self.open(
                (self.classes or {}) | choice, dtype, precise, is_reversed=is_reversed
            )
            files = list(map(str, dict.fromkeys(self.patches().values())))
            process.request("Lua", "patch", number, files)
            self._machines[key] = number
        return self._machines[key]

    def code(self, path: Path) -> str:
        if path not in self._codes:
            self._codes[path] = code_of(path)
        return self._codes[path]

    def patches(self, typename: str | None = None) -> dict[str, Path]:
        """The passes of stock classes that the repo redefines, such as `nn.Linear.updateOutput`,
        each with the file that has to run for that."""
        if self.known_patches is None:
            self.known_patches = self._find_patches()
        found = {}
        for name, path in self.known_patches.items():
            owner = name.rpartition(".")[0]
            is_stock = not (self.index.find("class", owner) or owner in self.passed_over)
            if is_stock and typename in (None, owner):
                found[name] = path
        return found

    def _find_patches(self) -> dict[str, Path]:
        """Run each file that may hold one. That which the user names wins over others."""
        found: dict[str, Path] = {}
        for path in self.index.patching:
            number = self.open({}, torch.float32, precise=False)
            for name in self.process.request("Lua", "patch", number, [str(path)]):
                other = found.setdefault(name, path)
                if other != path and other not in self.index.named and not are_alike([other, path]):
                    self.rivals[name.rpartition(".")[0]] = [other, path]
            self.process.request("Lua", "close", number)
        return found

    def files(self, source: TorchObject) -> list[Path]:
        """The files that may define an object's class: one of each text, that know its fields."""
        if source.typename in self.passed_over:
            return []
        if self.classes is not None:
            return [self.classes[source.typename]] if source.typename in self.classes else []
        paths = self.index.find("class", source.typename)
        distinct = {" ".join(self.code(path).split()): path for path in reversed(paths)}
        paths = [path for path in paths if path in distinct.values()]
        if len(paths) < 2:
            return paths
        fields = source.fields.keys() - {"output", "gradInput", "train", "_type"}
        known = [len(fields & set(re.findall(r"\w+", self.code(path)))) for path in paths]
        return [path for path, count in zip(paths, known, strict=True) if count == max(known)]

    def is_native(self, path: Path) -> bool:
        return bool(_NATIVE.search(self.code(path)))

    def choices(self, objects: Iterable[TorchObject]) -> list[Choice]:
        """Each way to pick a file for the classes that several files define."""
        options = {
            source.typename: self.files(source)
            for source in objects
            if len(self.index.find("class", source.typename)) > 1
        }
        options = {name: paths for name, paths in options.items() if paths}
        ways = list(itertools.islice(itertools.product(*options.values()), _MOST_CHOICES + 1))
        if len(ways) > _MOST_CHOICES:
            raise Unsupported(self.ambiguity(options))
        return [dict(zip(options, way, strict=True)) for way in ways]

    def ambiguity(self, options: dict[str, list[Path]]) -> str:
        name, paths = max(options.items(), key=lambda option: len(set(option[1])))
        shown = ", ".join(map(str, dict.fromkeys(paths)))
        return f"{name} is defined in different ways in {shown}. Add the right file with --lua FILE"
