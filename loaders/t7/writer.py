"""Writing a binary .t7 file as 64-bit Torch7 does: little-endian, with 8-byte longs."""

import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any, TypeAlias

import numpy as np
import torch

from migrate.loaders.arrays import ArrayViews
from migrate.loaders.errors import Fault, naming, quoted
from migrate.loaders.limits import MAX_NESTING
from migrate.loaders.objects import (
    IdentityKey,
    LuaFunction,
    PickledObject,
    TdsHash,
    TdsVec,
    TorchObject,
    text_or_bytes,
)
from migrate.loaders.t7.parser import GENERATOR_BYTES, has_header
from migrate.loaders.t7.streams import BOOLEAN, NIL, NUMBER, STRING, Opening
from migrate.loaders.tensors import ELEMENT_TYPES, is_storage
from migrate.support.files import replacing

# The values inside one being written, each with the key that an error would name it by.
Children: TypeAlias = Iterator[tuple[Any, Any]]

_ELEMENT_NAMES = {dtype: name for name, dtype in ELEMENT_TYPES.items()}
_WIDER_TYPES = {
    torch.bool: torch.uint8,
    torch.uint16: torch.int32,
    torch.uint32: torch.int64,
    torch.uint64: torch.int64,
}
_CHUNK_ELEMENTS = 2**22


def save(path: str | os.PathLike[str], value: Any) -> None:
    """Write tensors, arrays, lists, dicts, numbers, strings and loaded objects for Torch7.

    Shared tables and storages stay shared. The file is replaced whole or left as it was, and
    MigrateError is raised for a value that Torch7 could not hold exactly.
    """
    with naming(path), replacing(path) as scratch, open(scratch, "wb") as file:
        _Writer(file).write(value)


class _Writer:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        # Each index with its value, kept alive so that no other value takes its id or address.
        self._indices: dict[Any, tuple[int, Any]] = {}
        self._arrays = ArrayViews()

    def write(self, root: Any) -> None:
        stack: list[Children] = [iter([(None, root)])]
        keys: list[Any] = [None]
        try:
            while stack:
                for keys[-1], value in stack[-1]:
                    if (children := self._start(value)) is not None:
                        stack.append(children)
                        keys.append(None)
                        break
                else:
                    stack.pop()
                    keys.pop()
                if len(stack) > MAX_NESTING + 1:
                    raise Fault(f"it nests more than {MAX_NESTING} levels deep. Flatten it.")
        except Fault as fault:
            raise Fault(f"cannot save {_place(keys)}: {fault}") from None

    def _start(self, value: Any) -> Children | None:
        """Write a value, or begin to if it has children."""
        if isinstance(value, np.generic) and value.dtype.kind in "biuf":
            value = value.item()
        if value is None:
            self._integers(NIL)
        elif isinstance(value, bool):
            self._integers(BOOLEAN, value)
        elif isinstance(value, int | float):
            self._file.write(struct.pack("<id", NUMBER, _exact_double(value)))
        elif isinstance(value, str | bytes | bytearray):
            self._integers(STRING)
            self._text(value)
        elif isinstance(value, torch.Tensor | np.ndarray):
            self._tensor(value)
        else:
            return self._container(value)
        return None

    def _container(self, value: Any) -> Children | None:
        if isinstance(value, LuaFunction):
            opening = Opening.FUNCTION if value.named_upvalues else Opening.FUNCTION_2015
            return self._function(value) if self._is_new(opening, value) else None
        if isinstance(value, PickledObject):
            raise Fault(f"Torch7 has no class {quoted(value.typename)}. Save its .fields.")
        if isinstance(value, TorchObject):
            return self._object(value) if self._is_new(Opening.OBJECT, value) else None
        if isinstance(value, TdsHash | TdsVec):
            return self._tds(value) if self._is_new(Opening.OBJECT, value) else None
        if isinstance(value, Mapping | list | tuple):
            return self._table(value) if self._is_new(Opening.TABLE, value) else None
        advice = (
            "Save its state_dict()."
            if isinstance(value, torch.nn.Module)
            else ("Use tensors, arrays, lists, dicts, numbers and strings.")
        )
        raise Fault(f"Torch7 has nothing like a {type(value).__name__}. {advice}")

    def _is_new(self, opening: Opening, value: Any, identity: Any = None) -> bool:
        """Write the type and the index. Only a value not met before goes on from there."""
        count = len(self._indices)
        index, _ = self._indices.setdefault(identity or id(value), (count + 1, value))
        self._integers(opening.value, index)
        return index > count

    def _table(self, table: Mapping[Any, Any] | list[Any] | tuple[Any, ...]) -> Children:
        if isinstance(table, Mapping):
            pairs = _lua_pairs(table)
            self._integers(len(pairs))
            for key, value in pairs:
                yield from ((key, key), (key, value))
            return
        if any(item is None for item in table):
            raise Fault("a Lua list cannot hold None. Use False, or a dict.")
        self._integers(len(table))
        for position, item in enumerate(table):
            yield from ((position, position + 1), (position, item))

    def _tds(self, container: TdsHash | TdsVec) -> Children:
        if isinstance(container, TdsVec):
            self._class("tds.Vec", 0)
            self._longs([len(container)])
            yield from enumerate(container)
            return
        pairs = _lua_pairs(container)
        self._class("tds.Hash", 0)
        self._longs([len(pairs)])
        for key, value in pairs:
            yield from ((key, key), (key, value))

    def _function(self, function: LuaFunction) -> Children:
        self._text(function.bytecode)
        yield "upvalues", function.upvalues or {}

    def _object(self, instance: TorchObject) -> Children:
        name, fields = instance.typename, instance.fields
        self._class(name, instance.version)
        if name == "torch.Generator":
            if len(fields["state"]) != GENERATOR_BYTES:
                raise Fault("this torch.Generator is from a 32-bit machine. Remove it.")
            self._file.write(fields["state"])
        elif name == "tds.AtomicCounter":
            self._longs([fields["value"]])
        elif name == "nn.DataSet":
            self._integers(fields["resized"], fields["nbSamples"])
            yield from ((n, fields[n]) for n in range(1, fields["nbSamples"] + 1))
        elif name == "torch.MultiCudaTensor":
            yield from self._fields({key: fields[key] for key in fields if key != "tensors"})
            yield "tensors", len(fields["tensors"])
            for device, tensor in zip(instance.extras, fields["tensors"], strict=True):
                yield from (("tensors", device), ("tensors", tensor))
        elif name != "torch.Timer":
            if has_header(instance):
                yield None, instance.extras[0] if instance.extras else {}
            yield from self._fields(fields)

    def _fields(self, fields: dict[Any, Any]) -> Children:
        if self._is_new(Opening.TABLE, fields):
            yield from self._table(fields)

    def _tensor(self, value: torch.Tensor | np.ndarray[Any, Any]) -> None:
        if isinstance(value, torch.Tensor) and is_storage(value):
            whole = value.untyped_storage().nbytes() == value.numel() * value.element_size()
            self._storage(_dense(value) if whole else _dense(value).clone())
            return
        if not self._is_new(Opening.OBJECT, value):
            return
        tensor = _dense(self._arrays.tensor(value) if isinstance(value, np.ndarray) else value)
        self._class(f"torch.{_ELEMENT_NAMES[_stored_type(tensor.dtype)]}Tensor", 1)
        if not tensor.numel():
            self._integers(0)
            self._longs([1])
            self._integers(NIL)
            return
        # In Torch7 no dimensions means empty, so a scalar gets one.
        self._integers(tensor.dim() or 1)
        self._longs(
            [*(tensor.shape or [1]), *(tensor.stride() or [1]), tensor.storage_offset() + 1]
        )
        self._storage(tensor)

    def _storage(self, tensor: torch.Tensor) -> None:
        storage, dtype = tensor.untyped_storage(), _stored_type(tensor.dtype)
        count = storage.nbytes() // tensor.element_size()
        identity = (tensor.device, storage.data_ptr(), count, tensor.dtype) if count else None
        if not self._is_new(Opening.OBJECT, tensor, identity):
            return
        self._class(f"torch.{_ELEMENT_NAMES[dtype]}Storage", 1)
        self._longs([count])
        for chunk in tensor.as_strided([count], [1], 0).split(_CHUNK_ELEMENTS):
            elements = chunk.to("cpu", dtype).numpy()
            if tensor.dtype == torch.uint64 and (elements < 0).any():
                raise Fault("it has uint64 values beyond Torch7's longs. View it as int64.")
            self._file.write(elements.astype(elements.dtype.newbyteorder("<"), copy=False).data)

    def _class(self, name: str, version: int) -> None:
        self._text(f"V {version}")
        self._text(name)

    def _text(self, text: str | bytes | bytearray) -> None:
        raw = _encoded(text) if isinstance(text, str) else text
        if len(raw) >= 2**31:
            raise Fault("a Torch7 string holds less than 2 GB. Use a uint8 tensor.")
        self._integers(len(raw))
        self._file.write(raw)

    def _integers(self, *values: int) -> None:
        self._file.write(struct.pack(f"<{len(values)}i", *values))

    def _longs(self, values: list[Any]) -> None:
        self._file.write(struct.pack(f"<{len(values)}q", *values))


def _encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise Fault("the string is not valid Unicode. Pass it as bytes.") from None


def _exact_double(number: int | float) -> float:
    if isinstance(number, int) and (number.bit_length() > 1023 or float(number) != number):
        raise Fault("a Lua number cannot hold this integer exactly. Use an int64 tensor.")
    return float(number)


def _lua_pairs(table: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    """The entries as Lua will have them. To Lua, a key with the value nil is not there."""
    pairs = []
    for key, value in table.items():
        if isinstance(key, IdentityKey):
            key = key.value
        elif (
            key is None
            or isinstance(key, tuple)
            or (isinstance(key, float | np.floating) and key != key)
        ):
            raise Fault("None, NaN and tuples cannot be looked up as Lua keys. Use strings.")
        elif (
            isinstance(key, bytes) and isinstance(text := text_or_bytes(key), str) and text in table
        ):
            raise Fault(f"the keys {quoted(key)} and {quoted(text)} are the same in Lua. Drop one.")
        if value is not None:
            pairs.append((key, value))
    return pairs


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_meta or tensor.is_quantized or tensor.is_nested:
        raise Fault("Torch7 has no meta, quantized or nested tensors. Make it an ordinary one.")
    tensor = tensor.detach()
    return (tensor if tensor.layout == torch.strided else tensor.to_dense()).resolve_neg()


def _stored_type(dtype: torch.dtype) -> torch.dtype:
    if dtype in _ELEMENT_NAMES:
        return dtype
    if dtype.is_floating_point:
        return torch.float32
    if dtype not in _WIDER_TYPES:
        advice = "Use torch.view_as_real." if dtype.is_complex else "Convert it first."
        raise Fault(f"Torch7 has no tensors of {dtype}. {advice}")
    return _WIDER_TYPES[dtype]


def _place(keys: Iterable[Any]) -> str:
    steps = [
        f"[{key if isinstance(key, int | float) else quoted(key)}]"
        for key in keys
        if key is not None
    ]
    return "value" + "".join(steps if len(steps) <= 8 else [*steps[:4], "...", *steps[-4:]])
