"""Finds the weights in a PyTorch checkpoint: state dicts, and the records of whole modules."""

import re
from collections import OrderedDict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from migrate.errors import MigrateError
from migrate.loaders.keys import entries, follow, joined
from migrate.loaders.limits import MAX_KEY_DEPTH, MAX_MODULE_DEPTH
from migrate.loaders.objects import PickledObject

WRAPPER_PREFIX = "module."
# Modules that share children can name 2**n of them.
MAX_MODULES = 100_000
MAX_NAME = 1000

_TABLES = ("_parameters", "_buffers", "_modules")
_PARAMETER_NAME = re.compile(r"(^|\.)(weight|bias|running_mean|running_var)(_\w+)?$")
_PLACE_OF_WEIGHTS = re.compile(r"^$|state_?dict|model|net|weights|params", re.IGNORECASE)


@dataclass(frozen=True)
class StateDict:
    key: str
    # The dict or the pickled module that the tensors came from.
    source: Any
    tensors: dict[str, Tensor]
    # Whether DataParallel's part was taken out of the names.
    unwrapped: bool


class Finder:
    """The state dicts of one file. Modules that share children can stand for 2**n of them."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._work_left = 10 * MAX_MODULES

    def everywhere(self, root: Any) -> list[StateDict]:
        found, seen = [], {id(root)}
        queue = deque([("", root, 0)])
        while queue:
            key, value, depth = queue.popleft()
            if is_pickled_module(value) or _looks_like_state_dict(key, value):
                found.append(self._read(key, value))
            if is_pickled_module(value) or depth >= MAX_KEY_DEPTH:
                continue
            for step, item in entries(value):
                if isinstance(item, dict | list | tuple | PickledObject) and id(item) not in seen:
                    seen.add(id(item))
                    queue.append((joined(key, step), item, depth + 1))
        return [state for state in found if state.tensors]

    def at(self, root: Any, key: str) -> StateDict | None:
        state = self._read(key, follow(root, key))
        return state if state.tensors else None

    def modules(
        self, module: PickledObject, path: tuple[str, ...] = ()
    ) -> Iterator[tuple[tuple[str, ...], PickledObject]]:
        """A pickled module and those inside it, each with its path."""
        self._work_left -= 10 + sum(len(_table(module, name)) for name in _TABLES)
        if self._work_left < 0 or len(path) > MAX_MODULE_DEPTH or sum(map(len, path)) > MAX_NAME:
            raise MigrateError(
                f"{self._file}: refused, because its modules exceed the limit of {MAX_MODULES:,} "
                f"layers or {MAX_MODULE_DEPTH} levels. The likely cause is that they contain "
                "themselves, through a reference to a parent. Save only the state dict."
            )
        yield path, module
        for name, child in _table(module, "_modules").items():
            if _is_name(name) and is_pickled_module(child):
                yield from self.modules(child, path if _is_wrapper(module) else (*path, name))

    def _read(self, key: str, value: Any) -> StateDict:
        if is_pickled_module(value):
            modules = list(self.modules(value))
            tensors = {
                ".".join([*path, name]): tensor
                for path, module in modules
                for name, tensor in own_tensors(module).items()
            }
            return StateDict(key, value, tensors, any(_is_wrapper(m) for _, m in modules))
        tensors = saved = _named_tensors(value)
        while tensors and all(_is_wrapped(name) for name in tensors):
            tensors = {name.removeprefix(WRAPPER_PREFIX): item for name, item in tensors.items()}
        return StateDict(key, value, tensors, tensors is not saved)


def is_pickled_module(value: Any) -> bool:
    return isinstance(value, PickledObject) and "_parameters" in value and "_modules" in value


def own_parameters(module: PickledObject) -> dict[str, Tensor]:
    return _named_tensors(module.get("_parameters"))


def own_tensors(module: PickledObject) -> dict[str, Tensor]:
    """What `state_dict` would list for the module itself."""
    unsaved = module.get("_non_persistent_buffers_set")
    buffers = _named_tensors(module.get("_buffers"))
    if isinstance(unsaved, set):
        buffers = {name: tensor for name, tensor in buffers.items() if name not in unsaved}
    return own_parameters(module) | buffers


def _table(module: PickledObject, name: str) -> dict[Any, Any]:
    table = module.get(name)
    return table if isinstance(table, dict) else {}


def _is_wrapper(module: PickledObject) -> bool:
    is_parallel = module.typename.endswith("DataParallel")
    return is_parallel and list(_table(module, "_modules")) == ["module"]


def _is_wrapped(name: str) -> bool:
    return name.startswith(WRAPPER_PREFIX) and _is_name(name.removeprefix(WRAPPER_PREFIX))


def _is_name(key: Any) -> bool:
    """Whether safetensors can hold it."""
    return type(key) is str and len(key) <= MAX_NAME and key.isprintable() and key != "__metadata__"


def _named_tensors(table: Any) -> dict[str, Tensor]:
    items = table.items() if isinstance(table, dict) else ()
    return {key: item for key, item in items if isinstance(item, Tensor) and _is_name(key)}


def _looks_like_state_dict(key: str, value: Any) -> bool:
    """A table of a mean and a std, or an optimizer's buffers, also holds only tensors."""
    names = _named_tensors(value)
    if any(map(_PARAMETER_NAME.search, names)):
        return len(names) == len(value) or any("." in name for name in names)
    is_in_place = isinstance(value, OrderedDict) or _PLACE_OF_WEIGHTS.search(key.rpartition(".")[2])
    return bool(names and is_in_place and len(names) == len(value))
