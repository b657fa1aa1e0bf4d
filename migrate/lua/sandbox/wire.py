"""Values as bytes between the two processes. Sharing survives, and depth is no limit."""

import marshal
from typing import Any

import torch
from torch import Tensor

from migrate.loaders.objects import IdentityKey, LuaFunction, TorchObject
from migrate.loaders.tensors import is_storage, mark_as_storage

_ATOMS = (type(None), bool, int, float, str, bytes)


def encode(root: Any) -> bytes:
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
    return marshal.dumps((first, nodes, *memory.packed()))


class _Memory:
    """Of each storage, only the span that some tensor covers is sent."""

    def __init__(self) -> None:
        self._tensors: list[Tensor] = []

    def add(self, tensor: Tensor) -> int:
        self._tensors.append(tensor)
        return len(self._tensors) - 1

    def packed(self) -> tuple[list[Any], list[Any]]:
        spans: dict[Any, tuple[int, int, Tensor]] = {}
        keys = [
            (x.untyped_storage().data_ptr(), x.dtype) if x.numel() else id(x) for x in self._tensors
        ]
        for key, x in zip(keys, self._tensors, strict=True):
            start = int(x.storage_offset())
            reach = sum((n - 1) * step for n, step in zip(x.shape, x.stride(), strict=True))
            end = start + reach + 1 if x.numel() else start
            low, high, _ = spans.get(key, (start, end, x))
            spans[key] = min(low, start), max(high, end), x
        order = {key: number for number, key in enumerate(spans)}
        storages = [
            (
                str(x.dtype).removeprefix("torch."),
                x.as_strided((high - low,), (1,), low).view(torch.uint8).numpy().tobytes(),
            )
            for low, high, x in spans.values()
        ]
        views = [
            (order[key], tuple(x.shape), x.stride(), x.storage_offset() - spans[key][0])
            for key, x in zip(keys, self._tensors, strict=True)
        ]
        return storages, views


def decode(data: bytes) -> Any:
    first, nodes, stored, views = marshal.loads(data)
    storages = []
    for name, raw in stored:
        dtype = getattr(torch, name)
        storages.append(torch.empty(len(raw) // dtype.itemsize, dtype=dtype))
        if raw:
            storages[-1].view(torch.uint8).copy_(
                torch.frombuffer(bytearray(raw), dtype=torch.uint8)
            )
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
