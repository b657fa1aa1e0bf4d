"""Turns what `load` gave into the objects that the old `load_lua` gave."""

import warnings
from typing import Any

import torch
from torch import Tensor

from migrate.compat import tables
from migrate.compat.modules import adapter_class
from migrate.errors import MigrateWarning
from migrate.loaders.objects import IdentityKey, TdsHash, TdsVec, TorchObject
from migrate.loaders.views import view_identity
from migrate.shims.base import Shim
from migrate.shims.builder import Placeholder, UnsupportedModel, build_partially
from migrate.shims.lookup import is_module

_TAKE_IDS = ("LookupTable", "LookupTableMaskZero", "Index")


def _is_shareable(value: Any) -> bool:
    return isinstance(value, dict | list | TorchObject)


class Translator:
    """Keeps the sharing of one file. Tables are made empty and filled from a work list."""

    def __init__(self, file: str, lists: bool, integers: bool, unknown_classes: bool) -> None:
        self.file = file
        self._lists = lists
        self._integers = integers
        self._unknown_classes = unknown_classes
        self.shims: dict[TorchObject, Any] = {}
        # Originals are kept, so that their ids and addresses stay theirs.
        self._made: dict[int, tuple[Any, Any]] = {}
        self._copies: dict[Any, tuple[Tensor, Tensor]] = {}
        self._unfilled: list[tuple[Any, Any]] = []

    def translate(self, value: Any, building: bool = False) -> Any:
        """Without `building`, a module that is no part of a built one stays a record."""
        outer, self._unfilled = self._unfilled, []
        result = self._counterpart(value, building)
        while self._unfilled:
            theirs, ours = self._unfilled.pop()
            if isinstance(ours, list):
                ours.extend(self._counterpart(item, building) for item in theirs)
                continue
            for key, item in theirs.items() if isinstance(theirs, dict) else enumerate(theirs, 1):
                ours[self._key(key, building)] = self._counterpart(item, building)
        self._unfilled = outer
        return result

    def _key(self, key: Any, building: bool) -> Any:
        is_wrapped = isinstance(key, IdentityKey)
        if is_wrapped and isinstance(key.value, bool):
            return key
        ours = self._counterpart(key.value if is_wrapped else key, building)
        return IdentityKey(ours) if isinstance(ours, list) else ours

    def _counterpart(self, value: Any, building: bool) -> Any:
        if not _is_shareable(value):
            return float(value) if type(value) is int and not self._integers else value
        if id(value) not in self._made:
            if building and is_module(value) and value not in self.shims:
                self._build(value)
            self._make(value)
        return self._made[id(value)][1]

    def _make(self, value: Any) -> None:
        ours: Any
        shim = self.shims.get(value) if isinstance(value, TorchObject) else None
        if shim is not None and not isinstance(shim, Placeholder):
            ours = adapter_class(value.typename, shim)(value, shim, self)
        elif isinstance(value, TorchObject):
            fields = tables.hashable_uniq_dict()
            ours = tables.TorchObject(value.typename, fields)
            self._unfilled.append((value.fields, fields))
        else:
            is_list = isinstance(value, list) or not (value or isinstance(value, TdsHash))
            keeps_list = is_list and (self._lists or isinstance(value, TdsVec))
            ours = [] if keeps_list else tables.hashable_uniq_dict()
            self._unfilled.append((value, ours))
        self._made[id(value)] = value, ours

    def _build(self, source: TorchObject) -> None:
        built = build_partially(source, self.file)
        # A problem that left no placeholder, such as a broken tie, would go unnoticed later.
        has_place = sum(isinstance(shim, Placeholder) for shim in built.sources)
        if len(built.problems) > (has_place if self._unknown_classes else 0):
            raise UnsupportedModel(self.file, built.problems)
        notes = list(built.notes)
        for shim, origin in built.sources.items():
            self.shims.setdefault(origin, shim)
            self._own_weights(shim, built.dtype)
            if origin.typename.endswith(_TAKE_IDS) or getattr(shim, "takes_labels", False):
                notes.append(
                    f"{origin.typename} counts ids and labels from 1, as in Lua. The old load_lua "
                    "counted them from 0, so add 1 to those of a script that was written for it."
                )
        # Parents come first, so that each layer ends with its own flag.
        for shim in built.sources:
            shim.train(shim.origin.training)
        self.shims.setdefault(source, built.model)
        for note in dict.fromkeys(notes):
            warnings.warn(f"{self.file}: {note}", MigrateWarning, stacklevel=5)

    def _own_weights(self, shim: Shim, dtype: torch.dtype) -> None:
        """Copy views of the file, once each: the models of one file may share their weights."""
        for tensor in [*shim.parameters(), *shim.buffers()]:
            view = view_identity(tensor)
            if view not in self._copies:
                copy = tensor.data.to(dtype if tensor.is_floating_point() else None, copy=True)
                self._copies[view] = self._copies[view_identity(copy)] = tensor.data, copy
            tensor.data = self._copies[view][1]
