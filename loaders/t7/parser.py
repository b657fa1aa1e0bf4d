"""The grammar of a Torch7 file.

Models nest deeper than Python recurses. So whatever holds other values is read by a generator,
which yields the generator of each child and is sent the child's value.
"""

import re
from collections.abc import Callable, Generator, Set
from typing import Any, TypeAlias

import torch

from migrate.loaders.errors import CutShort, Damaged, Fault, quoted
from migrate.loaders.limits import MAX_DIMENSIONS, MAX_NESTING
from migrate.loaders.objects import (
    IdentityKey,
    LuaFunction,
    TdsHash,
    TdsVec,
    TorchObject,
    add_boolean_keys,
    has_list_keys,
)
from migrate.loaders.t7.streams import AsciiStream, Opening, Stream
from migrate.loaders.tensors import ELEMENT_TYPES, empty, is_storage, mark_as_storage, view_of

Steps: TypeAlias = Generator["Steps", Any, Any]

GENERATOR_BYTES = 5048
_GENERATOR_BYTES_32_BIT = 2540
_BULK_PAIRS = 4096
_VERSION = re.compile(rb"V (\d{1,9})")
_BYTECODE_SIGNATURES = (b"\x1bLJ", b"\x1bLu")


def _classes(suffix: str) -> dict[str, torch.dtype]:
    names = {f"torch.Cuda{suffix}": torch.float32}
    for element, dtype in ELEMENT_TYPES.items():
        names[f"torch.{element}{suffix}"] = names[f"torch.Cuda{element}{suffix}"] = dtype
    return names


TENSOR_CLASSES = _classes("Tensor")
STORAGE_CLASSES = _classes("Storage")


def has_header(instance: TorchObject) -> bool:
    """Whether the class writes one value ahead of its fields."""
    return instance.typename == "nn.GPU" or (
        instance.typename == "nn.DataParallelTable" and instance.version >= 2
    )


class Parser:
    """Reads one value. `lists` has the indices of tables known beforehand to be lists."""

    def __init__(self, stream: Stream, lists: Set[int] = frozenset()) -> None:
        self.stream = stream
        # Lists that were handed out as dicts, by a reference from inside them.
        self.late_lists: set[int] = set()
        # With longs of the wrong width, a tensor does not lead on to the class name of a storage.
        self.has_read_storage = False
        self.stopped_in_storage = False
        self._lists = lists
        self._seen: dict[int, Any] = {}
        self._met_again: set[int] = set()
        self._first_stray_index: tuple[int, int] | None = None

    def read(self) -> Any:
        stack = [self._value()]
        value = None
        try:
            while stack:
                try:
                    stack.append(stack[-1].send(value))
                    value = None
                except StopIteration as finished:
                    stack.pop()
                    value = finished.value
                if len(stack) > MAX_NESTING + 1:
                    raise Fault(
                        f"its tables nest more than {MAX_NESTING} levels deep, which is the "
                        "limit. Save it from Torch7 in smaller parts."
                    )
        except (CutShort, Damaged) as fault:
            raise self._with_early_sign(fault) from None
        return value

    def _with_early_sign(self, fault: Fault) -> Fault:
        if self._first_stray_index is None:
            return fault
        index, position = self._first_stray_index
        return Fault(
            f"{fault} The first sign of trouble is a reference, before byte {position}, "
            f"to object {index}, which was never written."
        )

    def _value(self) -> Steps:
        value = self.stream.atom()
        return (yield self._open(value)) if type(value) is Opening else value

    def _open(self, opening: Opening) -> Steps:
        if opening is Opening.TABLE:
            return self._table()
        return self._object() if opening is Opening.OBJECT else self._function(opening)

    def _index(self) -> int:
        index = self.stream.integer()
        if index in self._seen:
            self._met_again.add(index)
        elif index != len(self._seen) + 1 and self._first_stray_index is None:
            # Torch7 takes any index, and other writers number differently, so this is no fault yet.
            self._first_stray_index = index, self.stream.position
        return index

    def _count(self, count: int, what: str) -> int:
        stream = self.stream
        if count < 0:
            raise Damaged(f"{what} at byte {stream.position} has a negative length, {count}")
        if count > stream.size - stream.position:
            raise stream.cut_short(f"{what} of {count} entries")
        return count

    def _table(self, as_fields: bool = False) -> Steps:
        index = self._index()
        if index in self._seen:
            return self._seen[index]
        entries: dict[Any, Any] = {}
        items: list[Any] = []
        self._seen[index] = items if index in self._lists else entries
        yield from self._pairs(entries, self._count(self.stream.integer(), "a table"))
        if as_fields or not has_list_keys(entries):
            return entries
        if index in self._met_again and index not in self._lists:
            self.late_lists.add(index)
        items.extend(map(entries.__getitem__, range(1, len(entries) + 1)))
        self._seen[index] = items
        return items

    def _pairs(self, entries: dict[Any, Any], count: int) -> Steps:
        atom = self.stream.atom
        booleans: dict[bool, Any] = {}
        in_bulk = True
        while count:
            if in_bulk and (flat := self.stream.simple_pairs(min(count, _BULK_PAIRS))):
                entries.update(zip(flat[::2], flat[1::2], strict=True))
                count -= len(flat) // 2
                continue
            count -= 1
            key = atom()
            target = entries
            if type(key) is not str and type(key) is not int:
                if type(key) is Opening:
                    key = yield self._open(key)
                    key = IdentityKey(key) if isinstance(key, list | dict) else key
                elif key is None or key != key:
                    raise Damaged(f"a table has nil or NaN as a key at byte {self.stream.position}")
                elif type(key) is bool:
                    target = booleans
            value = atom()
            in_bulk = type(value) is not Opening
            if not in_bulk:
                value = yield self._open(value)
            if value is not None:
                target[key] = value
        if booleans:
            add_boolean_keys(entries, booleans)

    def _function(self, opening: Opening) -> Steps:
        function = LuaFunction(b"", named_upvalues=opening is Opening.FUNCTION)
        if opening is not Opening.FUNCTION_2014 or self._index_comes_next():
            index = self._index()
            if index in self._seen:
                return self._seen[index]
            self._seen[index] = function
        function.bytecode = self.stream.text()
        function.upvalues = yield from self._value()
        return function

    def _index_comes_next(self) -> bool:
        """For two days of 2014, functions of type 6 were written with an index."""
        stream = self.stream
        start = stream.position
        try:
            first = stream.integer()
            if stream.peek(3) in _BYTECODE_SIGNATURES:
                return False
            if isinstance(self._seen.get(first), LuaFunction):
                return True
            stream.integer()
            return stream.peek(3) in _BYTECODE_SIGNATURES
        except Fault:
            return False
        finally:
            stream.position = start

    def _object(self) -> Steps:
        index = self._index()
        if index in self._seen:
            return self._seen[index]
        name, version = self._class()
        if name in TENSOR_CLASSES:
            return self._tensor(index, TENSOR_CLASSES[name])
        if name in STORAGE_CLASSES:
            return self._storage(index, name)
        if name in ("tds.Hash", "tds_hash"):
            table = self._seen[index] = TdsHash()
            yield from self._pairs(table, self._count(self.stream.longs(1)[0], "a tds.Hash"))
            return table
        if name == "tds.Vec":
            vector = self._seen[index] = TdsVec()
            for _ in range(self._count(self.stream.longs(1)[0], "a tds.Vec")):
                vector.append((yield from self._value()))
            return vector
        instance = self._seen[index] = TorchObject(name, version=version)
        if name in _BODIES_WITHOUT_VALUES:
            instance.fields = _BODIES_WITHOUT_VALUES[name](self.stream)
        else:
            yield from _BODIES.get(name, Parser._usual_body)(self, instance)
        return instance

    def _class(self) -> tuple[str, int]:
        first = self.stream.text()
        match = _VERSION.fullmatch(first)
        name = (self.stream.text() if match else first).decode(errors="replace")
        if not name or not name.isprintable():
            raise Damaged(f"the class name before byte {self.stream.position} is invalid")
        return name, int(match[1]) if match else 0

    def _tensor(self, index: int, dtype: torch.dtype) -> torch.Tensor:
        stream = self.stream
        start = stream.position
        rank = stream.integer()
        if not 0 <= rank <= MAX_DIMENSIONS:
            raise Damaged(f"the tensor at byte {start} claims {rank} dimensions")
        layout = stream.longs(2 * rank + 1)
        self._seen[index] = None
        storage = self._storage_of_tensor(dtype, start)
        if rank == 0:
            tensor = empty(dtype)
        else:
            storage = empty(dtype) if storage is None else storage
            tensor = view_of(storage, layout[-1] - 1, layout[:rank], layout[rank:-1])
        self._seen[index] = tensor
        return tensor

    def _storage_of_tensor(self, dtype: torch.dtype, start: int) -> torch.Tensor | None:
        opening = self.stream.atom()
        if opening is None:
            return None
        if opening is Opening.OBJECT:
            index = self._index()
            if index not in self._seen and (name := self._class()[0]) in STORAGE_CLASSES:
                self.has_read_storage = True
                self._storage(index, name)
            storage = self._seen.get(index)
            if isinstance(storage, torch.Tensor) and is_storage(storage) and storage.dtype == dtype:
                return storage
        raise Damaged(f"the tensor at byte {start} is not followed by a storage of its type")

    def _storage(self, index: int, name: str) -> torch.Tensor:
        stream, dtype = self.stream, STORAGE_CLASSES[name]
        count = stream.longs(1)[0]
        start = stream.position
        try:
            elements = stream.elements(count, dtype)
        except Fault:
            self.stopped_in_storage = 0 < count < 2**31
            if name != "torch.CudaHalfStorage" or not isinstance(stream, AsciiStream):
                raise
            # For most of 2016 these were raw bytes in ASCII files too.
            stream.position = start
            elements = stream.raw_elements(count, dtype)
            if stream.content[stream.position - 1] != ord("\n"):
                raise
        self._seen[index] = mark_as_storage(elements)
        return elements

    def _usual_body(self, instance: TorchObject) -> Steps:
        if has_header(instance):
            instance.extras.append((yield from self._value()))
        start = self.stream.position
        try:
            is_table = self.stream.integer() == Opening.TABLE.value
        except Damaged:
            is_table = False
        fields = (yield from self._table(as_fields=True)) if is_table else None
        if not isinstance(fields, list | dict):
            raise Fault(
                f"the class {quoted(instance.typename)} has no table of fields at byte {start}: "
                "it writes a layout of its own, which only its Lua code can read, or the file is "
                "damaged. Load the file in Torch7 and save that object's data as a plain table."
            )
        instance.fields = dict(enumerate(fields, 1)) if isinstance(fields, list) else fields

    def _data_set(self, instance: TorchObject) -> Steps:
        instance["resized"] = self.stream.integer() == 1
        count = instance["nbSamples"] = self._count(self.stream.integer(), "an nn.DataSet")
        for position in range(1, count + 1):
            instance[position] = yield from self._value()

    def _multi_cuda_tensor(self, instance: TorchObject) -> Steps:
        yield from self._usual_body(instance)
        count = self.stream.atom()
        if type(count) is not int:
            raise Damaged(f"the count of tensors before byte {self.stream.position} is invalid")
        tensors = instance["tensors"] = []
        for _ in range(self._count(count, "a torch.MultiCudaTensor")):
            instance.extras.append((yield from self._value()))
            tensors.append((yield from self._value()))


def _generator(stream: Stream) -> dict[str, Any]:
    """A C struct with no length. Its 32-bit words show how wide the writer's longs were."""
    words = stream.peek(_GENERATOR_BYTES_32_BIT)[24:]
    halves = (words[start::8] for start in (0, 4))
    if not all(map(any, halves)):
        return {"state": stream.raw(GENERATOR_BYTES)}
    padded = stream.peek(_GENERATOR_BYTES_32_BIT + 4)[_GENERATOR_BYTES_32_BIT:] == bytes(4)
    return {"state": stream.raw(_GENERATOR_BYTES_32_BIT + 4 * padded)}


_BODIES: dict[str, Callable[[Parser, TorchObject], Steps]] = {
    "nn.DataSet": Parser._data_set,
    "torch.MultiCudaTensor": Parser._multi_cuda_tensor,
}
_BODIES_WITHOUT_VALUES: dict[str, Callable[[Stream], dict[str, Any]]] = {
    "tds.AtomicCounter": lambda stream: {"value": stream.longs(1)[0]},
    "torch.Generator": _generator,
    "torch.Timer": lambda _: {},
}
