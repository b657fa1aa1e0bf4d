"""Copies in float64, in which a port and the Lua can be told apart from rounding."""

import torch
from torch import Tensor

from migrate.loaders.objects import TorchObject
from migrate.loaders.tensors import is_storage
from migrate.lua.contents import objects_in, tensors_in
from migrate.lua.sandbox import wire
from migrate.lua.sandbox.tensors import whole_storage
from migrate.shims.values import Value, mapped


def copy_in(
    source: TorchObject, dtype: torch.dtype
) -> tuple[TorchObject, dict[TorchObject, TorchObject]]:
    """A copy whose floats have this type, and the original of each object in it."""
    twin, cast = wire.decode(wire.encode(source).copy()), dict[int, tuple[Tensor, Tensor]]()
    for _, x in tensors_in(twin):
        if x.is_floating_point() and x.dtype != dtype and not is_storage(x):
            address = x.untyped_storage()._cdata
            if address not in cast:
                whole = whole_storage(x)  # kept, so that its address stays its own
                cast[address] = whole, whole.to(dtype)
            x.data = cast[address][1].as_strided(x.shape, x.stride(), x.storage_offset())
    pairs = zip(objects_in(twin), objects_in(source), strict=True)
    return twin, {a: b for (_, a), (_, b) in pairs}


def floats_as(value: Value, dtype: torch.dtype) -> Value:
    def cast(x: object) -> object:
        return x.detach().to(dtype) if isinstance(x, Tensor) and x.is_floating_point() else x

    return mapped(cast, value)
