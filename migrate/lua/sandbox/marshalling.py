"""Python's values as Lua's and back. Lua never holds a Python object itself."""

from typing import Any

import torch
from torch import Tensor

from migrate.loaders.objects import (
    IdentityKey,
    LuaFunction,
    TorchObject,
    text_or_bytes,
)
from migrate.loaders.tensors import is_storage, mark_as_storage
from migrate.lua.sandbox.chance import LuaGenerator, Twister
from migrate.lua.sandbox.runtime import lua_module
from migrate.lua.sandbox.stock import Pass
from migrate.lua.sandbox.tensors import (
    KINDS,
    LuaStorage,
    LuaTensor,
    Refused,
    Types,
    Unmodelled,
    whole_storage,
)

_OBJECTS_BETWEEN_SWEEPS = 5000
_GENERATOR = "torch.Generator"
_PLAIN = (type(None), bool, int, float)
# What a stock pass never reads, and may be large.
_NOT_READ = ("sharedClones", "_output", "_gradInput", "gradOutputs", "inputs")


def to_lua_text(text: str | bytes) -> str:
    """Lua's strings are bytes, which cross as Latin-1."""
    return (text.encode(errors="surrogateescape") if isinstance(text, str) else text).decode(
        "latin-1"
    )


def from_lua_text(text: str) -> str | bytes:
    return text_or_bytes(text.encode("latin-1"))


def _place_of_entry(entry: tuple[object, object]) -> tuple[int, float, str]:
    """Numbers first and then names, since LuaJIT orders names anew in each run."""
    key = entry[0]
    if isinstance(key, int | float):
        return 0, key, ""
    return (1, 0, key) if isinstance(key, str) else (2, 0, "")


class Marshal:
    def __init__(self, lua: Any, boot: Any, types: Types) -> None:
        self._lua, self._types = lua, types
        self._wrap, self._held, self._describe = boot.wrap, boot.held, boot.describe
        self._boot, self._type_of = boot, lua_module().lua_type
        # Lua gets only their ids. lupa's own wrappers get mixed up when many are collected.
        self._objects: dict[int, Any] = {}
        self._sweep_at = _OBJECTS_BETWEEN_SWEEPS

    def sweep(self) -> None:
        """Let go of the objects that Lua has dropped."""
        self._objects = {number: self._objects[number] for number in self._boot.sweep()}
        self._sweep_at = 2 * len(self._objects) + _OBJECTS_BETWEEN_SWEEPS

    def _proxy(self, value: Any, kind: str) -> Any:
        if len(self._objects) > self._sweep_at:
            self.sweep()
        self._objects[id(value)] = value
        return self._wrap(id(value), kind)

    def opaque(self) -> object:
        """A new userdata that is equal only to itself, as `cjson.null` is."""
        return self._proxy(object(), "pass")

    def argument(self, value: Any, depth: int = 0) -> Any:
        """An argument of a function on tensors. A table is a list."""
        if isinstance(value, (*_PLAIN, str)):
            return value
        kind = self._type_of(value)
        if kind == "userdata":
            return self._object(value)
        if kind != "table" or depth > 64:
            raise Refused(f"a {kind} stands where numbers or tensors belong")
        return [self.argument(value[i], depth + 1) for i in range(1, len(value) + 1)]

    def _object(self, proxy: Any) -> Any:
        if (held := self._held[proxy]) is None:
            raise Unmodelled(from_lua_text(self._boot.blame(proxy)))
        return self._objects[held]

    def result(self, value: Any) -> Any:
        if isinstance(value, LuaTensor):
            return self._proxy(value, f"torch.{value.kind}Tensor")
        if isinstance(value, LuaStorage):
            return self._proxy(value, f"torch.{value.kind}Storage")
        if isinstance(value, LuaGenerator):
            return self._proxy(value, _GENERATOR)
        if isinstance(value, Pass):
            return self._proxy(value, "pass")
        if isinstance(value, list):
            return self._lua.table_from(list(map(self.result, value)))
        assert isinstance(value, (*_PLAIN, str)) or self._type_of(value), value
        return value

    def to_lua(self, roots: list[Any]) -> Any:
        """A table of these values, as `torch.load` would have given them."""
        made: dict[int, Any] = {}
        storages: dict[Any, Tensor] = {}
        pending: list[Any] = []

        def convert(value: Any) -> Any:
            value = value.value if isinstance(value, IdentityKey) else value
            if isinstance(value, _PLAIN):
                return value
            if isinstance(value, str | bytes):
                return to_lua_text(value)
            if id(value) not in made:
                if isinstance(value, Tensor):
                    made[id(value)] = self.result(self._tensor(value, storages))
                elif isinstance(value, TorchObject) and value.typename == _GENERATOR:
                    made[id(value)] = self._generator(value["state"])
                elif isinstance(value, LuaFunction):
                    made[id(value)] = self._boot.saved_function
                else:
                    made[id(value)] = self._lua.table()
                    pending.append(value)
            return made[id(value)]

        table, objects = convert(roots), []
        for value in pending:  # it grows
            items = value.fields if isinstance(value, TorchObject) else value
            for key, item in items.items() if isinstance(items, dict) else enumerate(items, 1):
                made[id(value)][convert(key)] = convert(item)
            if isinstance(value, TorchObject):
                parts = made[id(value)], value.typename, value.version, convert(value.extras)
                objects.append(self._lua.table(*parts))
        if objects and (problem := self._boot.revive(self._lua.table_from(objects))):
            raise Refused(str(from_lua_text(problem)))
        return table

    def _generator(self, state: bytes) -> object:
        """One that cannot be read, as from a 32-bit machine, is an error only if it is used."""
        try:
            return self.result(LuaGenerator(Twister.from_state(state)))
        except Refused:
            return self._boot.inert(f"the saved {_GENERATOR}")

    def _tensor(self, x: Tensor, storages: dict[Any, Tensor]) -> LuaTensor | LuaStorage:
        kind = KINDS.get(x.dtype, "Float" if x.is_floating_point() else "Byte")
        if self._types.precise and x.is_floating_point():
            kind = self._types.default
        dtype, key = self._types.dtype(kind), (x.untyped_storage()._cdata, x.dtype)
        if is_storage(x):
            return LuaStorage(x.to(dtype, copy=True), kind)
        if key not in storages:
            whole = whole_storage(x)
            storages[key] = whole.to(dtype, copy=not whole.untyped_storage().resizable())
        return LuaTensor(storages[key].as_strided(x.shape, x.stride(), x.storage_offset()), kind)

    def live(self, module: Any, typename: str) -> TorchObject:
        """A stock layer for the shims, on Lua's own memory."""
        found = self.to_python(module, live=True)
        return TorchObject(typename, getattr(found, "fields", found), version=2)

    def to_python(self, root: Any, *, live: bool = False) -> Any:
        """As `migrate.load` would have given it."""
        made: dict[int, Any] = {}
        pending: list[tuple[Any, Any]] = []

        def convert(value: Any) -> Any:
            if isinstance(value, _PLAIN):
                return value
            if isinstance(value, str):
                return from_lua_text(value)
            kind = self._type_of(value)
            if kind == "userdata":
                held = self._object(value)
                if id(held) not in made and isinstance(held, LuaGenerator):
                    state = bytes(held.stream.state().tolist())
                    made[id(held)] = TorchObject(_GENERATOR, {"state": state})
                elif id(held) not in made:
                    tensor = held.value.detach() if hasattr(held, "value") else torch.empty(0)
                    is_whole = isinstance(held, LuaStorage)
                    made[id(held)] = mark_as_storage(tensor) if is_whole else tensor
                return made[id(held)]
            if kind != "table" or self._boot.is_library(value):
                return None if live else LuaFunction(b"")
            address, typename, is_list, is_stock = self._describe(value)
            if -address not in made:
                # A Lua class must not be taken for the stock one of its name.
                name = typename if is_stock or not live else f"{typename} (Lua)"
                made[-address] = TorchObject(name, version=2) if typename else [] if is_list else {}
                pending.append((value, made[-address]))
            return made[-address]

        result = convert(root)
        for table, into in pending:  # it grows
            if isinstance(into, list):
                into += (convert(table[i]) for i in range(1, len(table) + 1))
                continue
            for key, item in sorted(table.items(), key=_place_of_entry):
                if not (live and key in _NOT_READ) and (found := convert(item)) is not None:
                    name = convert(key)
                    is_atom = isinstance(name, int | float | str | bytes | Tensor | TorchObject)
                    into[name if is_atom else IdentityKey(name)] = found
        return result
