"""Turning what `torchfile.load` returned into what `migrate.load` would have."""

from typing import Any

import numpy as np

from migrate.loaders.arrays import ArrayViews
from migrate.loaders.errors import Fault, naming, quoted
from migrate.loaders.objects import (
    IdentityKey,
    LuaFunction,
    TorchObject,
    has_list_keys,
    text_or_bytes,
)
from migrate.loaders.t7.parser import has_header
from migrate.loaders.tensors import mark_as_storage


def adopt(value: Any) -> Any:
    """`value` in our objects, with its sharing and cycles. Ours come back as they are."""
    if not _holds_foreign(value):
        return value
    with naming("the value from torchfile"):
        return _Adoption().run(value)


def _torchfile_class(value: Any) -> str | None:
    """By name, because torchfile is no dependency of ours."""
    kind = type(value)
    return kind.__name__ if kind.__module__.rpartition(".")[2] == "torchfile" else None


def _holds_foreign(root: Any) -> bool:
    pending, seen = [root], set()
    while pending:
        value = pending.pop()
        if type(value) in (str, int, float):
            continue
        if _torchfile_class(value) or isinstance(value, np.ndarray):
            return True
        if isinstance(value, bytes) and isinstance(text_or_bytes(value), str):
            return True
        # OrderedDicts and tuples come from pickles, where bytes are meant as bytes.
        if type(value) in (list, dict) and id(value) not in seen:
            seen.add(id(value))
            pending.extend(value)
            if isinstance(value, dict):
                pending.extend(value.values())
    return False


class _Adoption:
    """Containers are made empty and filled from a work list, which copes with depth and cycles."""

    def __init__(self) -> None:
        self._arrays = ArrayViews()
        self._adopted: dict[int, Any] = {}
        self._unfilled: list[tuple[Any, Any]] = []

    def run(self, root: Any) -> Any:
        result = self._counterpart(root)
        while self._unfilled:
            self._fill(*self._unfilled.pop())
        return result

    def _counterpart(self, value: Any) -> Any:
        if isinstance(value, bytes):
            return text_or_bytes(value)
        if id(value) in self._adopted:
            return self._adopted[id(value)]
        if isinstance(value, np.ndarray):
            ours = self._arrays.tensor(value)
        elif (ours := _empty_counterpart(value)) is None:
            return value
        else:
            self._unfilled.append((value, ours))
        self._adopted[id(value)] = ours
        return ours

    def _fill(self, theirs: Any, ours: Any) -> None:
        if isinstance(ours, TorchObject):
            self._fill_object(vars(theirs)["_obj"], ours)
        elif isinstance(ours, LuaFunction):
            ours.upvalues = self._counterpart(theirs.upvalues)
        elif isinstance(ours, dict):
            self._fill_table(theirs, ours)
        else:
            items = (
                [theirs[n + 1] for n in range(len(theirs))] if isinstance(theirs, dict) else theirs
            )
            ours.extend(map(self._counterpart, items))

    def _fill_table(self, theirs: Any, ours: dict[Any, Any]) -> None:
        for key, value in theirs.items() if isinstance(theirs, dict) else enumerate(theirs, 1):
            key = self._counterpart(key.value if isinstance(key, IdentityKey) else key)
            ours[IdentityKey(key) if isinstance(key, list | dict) else key] = self._counterpart(
                value
            )

    def _fill_object(self, fields: Any, ours: TorchObject) -> None:
        if has_header(ours) or not isinstance(fields, list | dict):
            raise Fault(
                f"torchfile misreads the class {quoted(ours.typename)}, which has a layout of its "
                "own. Pass the path of the file instead."
            )
        self._fill_table(fields, ours.fields)
        for value in fields.values() if isinstance(fields, dict) else fields:
            # torchfile's tensors are views and its storages own their memory. The storages that
            # layers hold are sizes.
            is_owner = isinstance(value, np.ndarray) and value.base is None and value.ndim == 1
            if is_owner and value.size and value.dtype == np.int64:
                mark_as_storage(self._counterpart(value))


def _empty_counterpart(value: Any) -> Any:
    if _torchfile_class(value) == "TorchObject":
        name = vars(value)["_typename"]
        name = name.decode(errors="replace") if isinstance(name, bytes) else name
        return TorchObject(name, version=vars(value)["_version_number"])
    if _torchfile_class(value) == "LuaFunction":
        named = all(isinstance(item, dict) and b"name" in item for item in value.upvalues or ())
        return LuaFunction(value.dumped, named_upvalues=named)
    if isinstance(value, dict):
        # A list that is referred to from inside stays a dict in torchfile.
        return [] if has_list_keys(value) else {}
    if isinstance(value, list):
        return [] if value else {}
    return None
