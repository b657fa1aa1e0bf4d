"""Copying many tensors at once, so that the copies share what the originals did."""

import itertools
from collections import defaultdict

import torch
from torch import Tensor

from migrate.lua.sandbox.api.forms import Style, form
from migrate.lua.sandbox.chance import LuaGenerator
from migrate.lua.sandbox.tensors import LuaStorage, LuaTensor, Refused, Types, whole_storage

Held = LuaTensor | LuaStorage | LuaGenerator


def _moved(x: Tensor, storages: dict[int, Tensor]) -> Tensor:
    """The same view of a copy of its storage, which is made only once."""
    if (key := x.untyped_storage()._cdata) not in storages:
        storages[key] = whole_storage(x).clone()
    return storages[key].as_strided(x.shape, x.stride(), x.storage_offset())


@form("copies", "t", Style.RAW)
def _copies(_: Types, originals: list[Held]) -> list[Held]:
    storages: dict[int, Tensor] = {}
    made: list[Held] = []
    for x in originals:
        if isinstance(x, LuaGenerator):
            made.append(LuaGenerator(x.stream.copy()))
        elif isinstance(x, LuaStorage) and x.window:
            made.append(LuaStorage(x.value.clone(), x.kind))
        else:
            made.append(type(x)(_moved(x.value, storages), x.kind))
    return made


@form("flatten", "t", Style.RAW)
def _flatten(types: Types, parameters: list[LuaTensor]) -> LuaTensor:
    """Move tensors into one new storage: each old storage in turn, without its unused parts."""
    groups: dict[int, list[LuaTensor]] = defaultdict(list)
    for x in filter(lambda x: x.sizes, dict.fromkeys(parameters)):
        groups[x.value.untyped_storage()._cdata].append(x)
    parts, starts, total = [], {}, 0
    for group in groups.values():
        end = 0
        for x in sorted(group, key=lambda x: x.value.storage_offset()):
            low = int(x.value.storage_offset())
            steps = zip(x.sizes, x.value.stride(), strict=True)
            high = low + 1 + sum((size - 1) * stride for size, stride in steps)
            if high - low != x.value.numel():
                raise Refused("a parameter has gaps in its storage, so it cannot be flattened")
            starts[x] = total - max(end - low, 0)
            parts.append(whole_storage(x.value)[max(low, end) : high])
            total, end = total + len(parts[-1]), max(end, high)
    first = next(itertools.chain(*groups.values()), None)
    if first is None:
        return types.empty(types.default)
    if len({x.value.dtype for x in starts}) > 1:
        raise Refused("the parameters are of several types, so they cannot be flattened")
    if len(groups) == 1 and total == len(whole_storage(first.value)):
        return LuaTensor(whole_storage(first.value), first.kind)  # it is flat already
    flat = torch.cat(parts)
    for x, start in starts.items():
        x.value = flat.as_strided(x.value.shape, x.value.stride(), start)
    return LuaTensor(flat, first.kind)
