"""Copies in float64, in which a port and the Lua can be told apart from rounding."""

import torch
from torch import Tensor

from migrate.loaders.objects import TorchObject
from migrate.loaders.tensors import is_storage
from migrate.lua.contents import contents
from migrate.lua.sandbox import wire
from migrate.lua.sandbox.tensors import whole_storage
from migrate.shims.values import Value, mapped


def doubled(source: TorchObject) -> tuple[TorchObject, dict[TorchObject, TorchObject]]:
    """A copy in float64, and the original of each object in it."""
    twin, wide = wire.decode(wire.encode(source)), dict[int, tuple[Tensor, Tensor]]()
    for _, x in contents(twin):
        if (
            isinstance(x, Tensor)
            and x.is_floating_point()
            and x.dtype != torch.float64
            and not is_storage(x)
        ):
            address = x.untyped_storage()._cdata
            if address not in wide:
                whole = whole_storage(x)  # kept, so that its address stays its own
                wide[address] = whole, whole.double()
            x.data = wide[address][1].as_strided(x.shape, x.stride(), x.storage_offset())
    pairs = zip(contents(twin), contents(source), strict=True)
    return twin, {a: b for (_, a), (_, b) in pairs if isinstance(a, TorchObject)}


def widened(value: Value) -> Value:
    return mapped(
        lambda x: x.detach().double() if torch.is_tensor(x) and x.is_floating_point() else x, value
    )
