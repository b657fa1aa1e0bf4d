"""Values as bytes between the two processes. Sharing survives, and depth is no limit."""

import marshal
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from migrate.loaders.objects import IdentityKey, LuaFunction, TorchObject
from migrate.loaders.tensors import is_storage, last_offset, mark_as_storage

_ATOMS = (type(None), bool, int, float, str, bytes)
# Memory is sent in pieces of this many bytes, so that neither side holds it twice.
_PIECE = 1 << 20


@dataclass(frozen=True)
class Message:
    """The structure of a value, and the memory of its tensors, which is not copied."""

    structure: bytes
    storages: list[Tensor]

    def send(self, connection: Connection) -> None:
        forms = [(str(x.dtype).removeprefix("torch."), len(x)) for x in self.storages]
        connection.send_bytes(marshal.dumps((self.structure, forms)))
        for piece in _pieces(self.storages):
            connection.send_bytes(piece)

    @staticmethod
    def received(connection: Connection) -> "Message":
        structure, forms = marshal.loads(connection.recv_bytes())
        storages = [torch.empty(count, dtype=getattr(torch, name)) for name, count in forms]
        for piece in _pieces(storages):
            piece[:] = connection.recv_bytes()
        return Message(structure, storages)

    def copy(self) -> "Message":
        return Message(self.structure, [x.clone() for x in self.storages])


def bytes_of(vector: Tensor) -> memoryview:
    """A vector's own memory. Its `numpy()` would forbid resizing it from then on."""
    return from_dlpack(vector.view(torch.uint8)).numpy().data


def _pieces(storages: list[Tensor]) -> Iterator[memoryview]:
    for x in storages:
        for start in range(0, x.nbytes, _PIECE):
            yield bytes_of(x)[start : start + _PIECE]


def encode(root: Any) -> Message:
    """Each object is a node, and a reference to one is a tuple of its number."""
    objects: list[Any] = []
    numbers: dict[int, int] = {}

    def ref(value: Any) -> Any:
        if isinstance(value, _ATOMS):
            return value
        if id(value) not in numbers:
            numbers[id(value)] = len(objects)
            objects.append(value)
        return (numbers[id(value)],)

    def pairs(table: dict[Any, Any]) -> list[Any]:
        return [(ref(key), ref(value)) for key, value in table.items()]

    first, nodes = ref(root), list[Any]()
    memory = _Memory()
    for value in objects:  # it grows
        if isinstance(value, Tensor):
            nodes.append(("tensor", memory.add(value.detach().cpu()), is_storage(value)))
        elif isinstance(value, TorchObject):
            extras = list(map(ref, value.extras))
            nodes.append(("object", value.typename, value.version, pairs(value.fields), extras))
        elif isinstance(value, dict):
            nodes.append(("dict", pairs(value)))
        elif isinstance(value, list | tuple):
            nodes.append(("list", list(map(ref, value))))
        elif isinstance(value, IdentityKey):
            nodes.append(("key", ref(value.value)))
        elif isinstance(value, LuaFunction):
            nodes.append(("function",))
        else:
            raise TypeError(f"Lua has no value like a {type(value).__name__}")
    storages, views = memory.packed()
    return Message(marshal.dumps((first, nodes, views)), storages)


class _Memory:
    """Of each storage, only the span that some tensor covers is sent."""

    def __init__(self) -> None:
        self._tensors: list[Tensor] = []

    def add(self, tensor: Tensor) -> int:
        self._tensors.append(tensor)
        return len(self._tensors) - 1

    def packed(self) -> tuple[list[Tensor], list[Any]]:
        spans: dict[Any, tuple[int, int, Tensor]] = {}
        keys = [
            (x.untyped_storage().data_ptr(), x.dtype) if x.numel() else id(x) for x in self._tensors
        ]
        for key, x in zip(keys, self._tensors, strict=True):
            start = int(x.storage_offset())
            reach = last_offset(x.shape, x.stride())
            end = start + reach + 1 if x.numel() else start
            low, high, _ = spans.get(key, (start, end, x))
            spans[key] = min(low, start), max(high, end), x
        order = {key: number for number, key in enumerate(spans)}
        storages = [x.as_strided((high - low,), (1,), low) for low, high, x in spans.values()]
        views = [
            (order[key], tuple(x.shape), x.stride(), x.storage_offset() - spans[key][0])
            for key, x in zip(keys, self._tensors, strict=True)
        ]
        return storages, views


def decode(message: Message) -> Any:
    """The value, on the message's own memory."""
    (first, nodes, views), storages = marshal.loads(message.structure), message.storages
    objects: list[Any] = []
    for kind, *parts in nodes:
        if kind == "tensor":
            storage, *layout = views[parts[0]]
            tensor = storages[storage].as_strided(*layout).detach()
            objects.append(mark_as_storage(tensor) if parts[1] else tensor)
        elif kind == "object":
            objects.append(TorchObject(parts[0], version=parts[1]))
        else:
            empty = {"dict": {}, "list": [], "key": IdentityKey(None), "function": LuaFunction(b"")}
            objects.append(empty[kind])

    def value(ref: Any) -> Any:
        return objects[ref[0]] if isinstance(ref, tuple) else ref

    # Keys first, since they are hashed by what they hold.
    for (kind, *parts), made in zip(nodes, objects, strict=True):
        if kind == "key":
            made.value = value(parts[0])
    for (kind, *parts), made in zip(nodes, objects, strict=True):
        if kind == "object":
            made.fields.update((value(key), value(item)) for key, item in parts[2])
            made.extras += map(value, parts[3])
        elif kind == "dict":
            made.update((value(key), value(item)) for key, item in parts[0])
        elif kind == "list":
            made += map(value, parts[0])
    return value(first)
