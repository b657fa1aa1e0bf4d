"""Making tensors and storages, their sizes, their views, and indexing."""

import itertools
import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from migrate.lua.sandbox.tensors import (
    DTYPES,
    LuaStorage,
    LuaTensor,
    Refused,
    Types,
    axis,
    check_overlap,
    form,
    like,
    overlaps_itself,
    positions,
    shape_of,
    sizes_in,
    spoil,
    whole_storage,
    write,
)


def _longs(values: Any) -> LuaStorage:
    return LuaStorage(torch.tensor(list(values), dtype=torch.long), "Long")


def _numbers(arguments: tuple[Any, ...]) -> list[Any]:
    is_storage = arguments and isinstance(arguments[0], LuaStorage)
    return list(arguments[0].value.tolist() if is_storage else arguments)


@form("newTensor", "s (n*|t|T|S|SS|S n (SS?|n*))", "raw")
def _new_tensor(types: Types, kind: str, *arguments: Any) -> LuaTensor:
    x = LuaTensor(torch.empty(0, dtype=types.dtype(kind)), kind)
    first = arguments[0] if arguments else None
    if isinstance(first, list):
        x.value = torch.tensor(first, dtype=torch.float64).to(x.value.dtype)
    elif (
        isinstance(first, LuaStorage)
        and first.kind == "Long" != kind
        and not _is_number(arguments[1:])
    ):
        x.resize(first.value.tolist())
        if arguments[1:]:
            sizes, strides = (part.value.tolist() for part in arguments)
            x.resize([1 + sum((n - 1) * step for n, step in zip(sizes, strides, strict=True))])
            x.value = x.value.as_strided(sizes, strides)
    elif isinstance(first, LuaTensor | LuaStorage):
        _set(types, x, *arguments)
    else:
        x.resize(arguments)
    return x


def _is_number(arguments: tuple[Any, ...]) -> bool:
    return bool(arguments) and isinstance(arguments[0], int | float)


@form("set", "T (T|S|S n (SS?|n*))?", "raw")
def _set(types: Types, x: LuaTensor, source: Any = None, offset: int = 1, *layout: Any) -> Any:
    if source is None:
        x.value = x.value.new_empty(0)
        return x
    if source.value.is_floating_point() != x.value.is_floating_point():
        raise Refused(f"a {x.kind} tensor cannot be set to {source.kind} values")
    if source.value.dtype != x.value.dtype:
        x.kind = source.kind
    if isinstance(source, LuaTensor) or not layout:
        x.value = source.value if isinstance(source, LuaTensor) else source.value[int(offset) - 1 :]
        return x
    if isinstance(layout[0], LuaStorage):
        sizes, strides = layout[0].value.tolist(), layout[1].value.tolist() if layout[1:] else []
    else:
        sizes, strides = list(map(int, layout[::2])), list(map(int, layout[1::2]))
    shape, step = shape_of(sizes), 1
    strides = (strides + [-1] * len(shape))[: len(shape)]
    for i in reversed(range(len(shape))):
        strides[i] = step if strides[i] < 0 else strides[i]
        step = strides[i] * shape[i]
    reach = 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
    LuaTensor(source.value[:0], x.kind).resize([int(offset) - 1 + reach])
    x.value = source.value.as_strided(shape, strides, int(offset) - 1)
    return x


@form("newStorage", "s (n|t)?", "raw")
def _new_storage(types: Types, kind: str, content: Any = 0) -> LuaStorage:
    return LuaStorage(_new_tensor(types, kind, content).value, kind)


@form("cast", "T s", "raw")
def _cast(types: Types, x: LuaTensor, kind: str) -> LuaTensor:
    if kind not in DTYPES:
        raise Refused(f"there is no type torch.{kind}Tensor")
    values = x.value.to(types.dtype(kind), copy=True, memory_format=torch.contiguous_format)
    return x if kind == x.kind else LuaTensor(values, kind)


form("dim nDimension", "T", "raw")(lambda _, x: len(x.sizes))
form("numel nElement", "T", "raw")(lambda _, x: x.value.numel())
form("size", "T", "raw")(lambda _, x: _longs(x.sizes))
form("size", "T n", "raw")(lambda _, x, d: x.value.size(axis(x.value, d)))
form("size", "S n?", "raw")(lambda _, x, *ignored: x.value.numel())
form("stride", "T", "raw")(lambda _, x: _longs(x.value.stride()[: len(x.sizes)]))
form("stride", "T n", "raw")(lambda _, x, d: x.value.stride(axis(x.value, d)))
form("storageOffset", "T", "raw")(lambda _, x: x.value.storage_offset() + 1)
form("elementSize", "T|S", "raw")(lambda _, x: DTYPES[x.kind].itemsize)
form("isContiguous", "T", "raw")(lambda _, x: x.value.is_contiguous())
form("isSameSizeAs", "T T", "raw")(lambda _, x, y: x.sizes == y.sizes)
form("isSize", "T S", "raw")(lambda _, x, sizes: list(x.sizes) == sizes.value.tolist())
form("isSetTo", "T T", "raw")(lambda _, x, y: bool(x.sizes) and x.value.is_set_to(y.value))
form("resize", "T (n+|S)", "raw")(lambda _, x, *sizes: x.resize(_numbers(sizes)))
form("resizeAs", "T T", "raw")(lambda _, x, y: x.resize(y.sizes))
form("pointer", "T", "raw")(lambda _, x: id(x))
form("pointer", "S", "raw")(lambda _, x: x.value.untyped_storage()._cdata)
form("totable", "(T|S) t?", "raw")(lambda _, x, *ignored: x.value.tolist())
form("values", "T", "raw")(lambda _, x: x.value.flatten().tolist())
form("clone", "T", results=0)(lambda x: x.clone(memory_format=torch.contiguous_format))


@form("storage", "T", "raw")
def _storage(_: Types, x: LuaTensor) -> LuaStorage | None:
    return LuaStorage(x.value, x.kind) if x.value.untyped_storage().nbytes() else None


@form("resize", "S n", "raw")
def _resize_storage(_: Types, x: LuaStorage, size: float) -> LuaStorage:
    had = x.value.numel()
    x.value.untyped_storage().resize_(int(size) * x.value.element_size())
    spoil(x.value[had:])
    return x


@form("contiguous", "T", "raw")
def _contiguous(_: Types, x: LuaTensor) -> LuaTensor:
    return x if x.value.is_contiguous() else LuaTensor(x.value.contiguous(), x.kind)


@form("copy", "TTT?|SS|Tt", "raw")
def _copy(_: Types, x: Any, source: Any, *ignored: LuaTensor) -> Any:
    """`y:copy(x:max(2))` also hands over the positions."""
    values = torch.tensor(source, dtype=torch.float64) if isinstance(source, list) else source.value
    check_overlap(x.value, values)
    write(x.value, like(x.value, values).clone())
    return x


@form("fill", "(T|S) n", "raw")
@form("zero", "T", "raw")
def _fill(_: Types, x: Any, value: float = 0) -> Any:
    if overlaps_itself(x.value):
        whole_storage(x.value)[positions(x.value)] = like(x.value, value)
    else:
        x.value.fill_(like(x.value, value))
    return x


def _checked(index: float, size: int) -> int:
    if not 1 <= int(index) <= size:
        raise Refused(f"index {index} is out of range for a size of {size}")
    return int(index) - 1


@form("narrow", "T nnn", "view", 0)
def _narrow(x: Tensor, dimension: float, first: float, size: float) -> Tensor:
    length = x.size(d := axis(x, dimension))
    if int(size) < 1:
        raise Refused(f"cannot narrow to a size of {size}")
    _checked(int(first) + int(size) - 1, length)
    return x.narrow(d, _checked(first, length), int(size))


@form("select", "T nn", "view", 0)
def _select(x: Tensor, dimension: float, index: float) -> Any:
    found = x.select(d := axis(x, dimension), _checked(index, x.size(d)))
    return found if found.dim() else found.item()


@form("sub", "T (nn)+", "view", 0)
def _sub(x: Tensor, *ends: float) -> Tensor:
    for d, pair in enumerate(zip(ends[::2], ends[1::2], strict=True), 1):
        x = _between(x, d, *pair)
    return x


def _between(x: Tensor, dimension: int, first: float = 1, last: float | None = None) -> Tensor:
    size = x.size(axis(x, dimension))
    first, last = (int(n) + (size + 1) * (n < 0) for n in (first, first if last is None else last))
    return _narrow(x, dimension, first, last - first + 1)


@form("view", "T (n+|S)", "view")
def _view(x: Tensor, *sizes: Any) -> Tensor:
    if not x.is_contiguous():
        raise Refused("expecting a contiguous tensor")
    return x.view(sizes_in(sizes))


@form("expand", "T (n+|S)", "view")
def _expand(x: Tensor, *sizes: Any) -> Tensor:
    if len(shape := sizes_in(sizes)) != x.dim():
        raise Refused(f"cannot expand {list(x.shape)} to {shape}: the dimensions must be as many")
    return x.expand(shape)


@form("t", "T", "view", 0)
def _t(x: Tensor) -> Tensor:
    if x.dim() != 2:
        raise Refused("t() expects a tensor of 2 dimensions")
    return x.t()


@form("squeeze", "T n?", "view")
def _squeeze(x: Tensor, dimension: float | None = None) -> Any:
    if dimension is None:
        return x.item() if x.numel() == 1 else x.squeeze()
    return x.squeeze(axis(x, dimension)) if x.dim() > 1 else x


form("viewAs", "T T", "view")(lambda x, y: _view(x, *y.shape))
form("expandAs", "T T", "view")(lambda x, y: _expand(x, *y.shape))
form("transpose", "T nn", "view", 0)(lambda x, a, b: x.transpose(axis(x, a), axis(x, b)))
form("permute", "T n+", "view", 0)(lambda x, *order: x.permute([axis(x, d) for d in order]))
form("unfold", "T nnn", "view", 0)(lambda x, d, n, step: x.unfold(axis(x, d), int(n), int(step)))
form("reshape", "T (n+|S)")(lambda x, *sizes: x.reshape(sizes_in(sizes)))
form("repeatTensor", "T (n+|S)")(lambda x, *sizes: x.repeat(sizes_in(sizes)))


@form("split", "T nn?", "raw")
def _split(_: Types, x: LuaTensor, size: float, dimension: float = 1) -> list[LuaTensor]:
    return [LuaTensor(part, x.kind) for part in x.value.split(int(size), axis(x.value, dimension))]


@form("chunk", "T nn?", "raw")
def _chunk(types: Types, x: LuaTensor, count: float, dimension: float = 1) -> list[LuaTensor]:
    return _split(types, x, math.ceil(x.value.size(axis(x.value, dimension)) / count), dimension)


def _part(x: Tensor, key: Any) -> Tensor:
    """The view that `x[key]` names. It has no axes if it is one element."""
    if isinstance(key, LuaStorage):
        key = key.value.tolist()
    kept = 1
    for step in key if isinstance(key, list) else [key]:
        if isinstance(step, list):
            x, kept = _between(x, kept, *step) if step else x, kept + 1
        elif isinstance(step, int | float):
            size = x.size(axis(x, kept))
            x = x.select(kept - 1, _checked(int(step) + (size + 1) * (step < 0), size))
        else:
            kept += 1
    return x


@form("get", "T (n|t|S)", "raw")
def _get(_: Types, x: LuaTensor, key: Any) -> Any:
    found = _part(x.value, key)
    return LuaTensor(found, x.kind) if found.dim() else found.item()


@form("put", "T (n|t|S) (n|T)", "raw")
def _put(types: Types, x: LuaTensor, key: Any, value: Any) -> None:
    part = LuaTensor(_part(x.value, key), x.kind)
    (_copy if isinstance(value, LuaTensor) else _fill)(types, part, value)


form("get", "S n", "raw")(lambda _, x, i: x.value[_checked(i, x.value.numel())].item())
form("put", "S n n", "raw")(
    lambda _, x, i, value: x.value.__setitem__(_checked(i, x.value.numel()), like(x.value, value))
)


def _mask(x: Tensor, mask: Tensor) -> Tensor:
    if not ((mask == 0) | (mask == 1)).all():
        raise Refused("a mask can hold only 0 and 1")
    return torch.as_tensor(like(x, mask) != 0)


form("get", "T T", results=0)(lambda x, mask: x[_mask(x, mask)])
form("maskedSelect", "T T")(lambda x, mask: x[_mask(x, mask)])
form("maskedFill put", "T T n", "in place", 0)(
    lambda x, mask, value: x.masked_fill(_mask(x, mask), like(x, value))
)
form("maskedCopy put", "T T T", "in place", 0)(
    lambda x, mask, values: x.masked_scatter(_mask(x, mask), values.to(x.dtype))
)


def _ids(index: Tensor, size: int) -> Tensor:
    if index.numel() and not (index.min() >= 1 and index.max() < size + 1):
        raise Refused(f"an index is out of range for a size of {size}")
    return index.long() - 1


def _along(x: Tensor, dimension: float, index: Tensor) -> tuple[int, Tensor]:
    return axis(x, dimension), _ids(index, x.size(axis(x, dimension)))


def _slices(
    x: Tensor, dimension: float, index: Tensor, values: Tensor
) -> tuple[int, Tensor, Tensor]:
    d, ids = _along(x, dimension, index)
    shape = [*x.shape[:d], ids.numel(), *x.shape[d + 1 :]]
    return d, ids, values.reshape(shape).to(x.dtype)


form("index", "T n T")(lambda x, d, index: x.index_select(*_along(x, d, index)))
form("gather", "T n T")(lambda x, d, index: x.gather(*_along(x, d, index)))
form("indexCopy", "T n T T", "in place", 0)(lambda x, *rest: x.index_copy(*_slices(x, *rest)))
form("indexAdd", "T n T T", "adds", 0)(lambda x, *rest: x.index_add(*_slices(x, *rest)))
form("indexFill", "T n T n", "in place", 0)(
    lambda x, d, index, value: x.index_fill(*_along(x, d, index), like(x, value))
)
form("scatter", "T n T n", "in place", 0)(
    lambda x, d, index, value: x.scatter(*_along(x, d, index), like(x, value))
)
form("scatter", "T n T T", "in place", 0)(
    lambda x, d, index, values: x.scatter(*_along(x, d, index), values.to(x.dtype))
)
form("nonzero", "T")(lambda x: x.nonzero() + 1 if x.any() else torch.empty(0, dtype=torch.long))


@form("cat", "t n?")
def _cat(parts: list[Tensor], dimension: float | None = None) -> Tensor:
    """The last dimension unless one is given. It may be one past the last."""
    parts = [part for part in parts if part.numel()] or parts[:1]
    rank = max(int(dimension or 1), *(part.dim() for part in parts))
    parts = [part.reshape(*part.shape, *[1] * (rank - part.dim())) for part in parts]
    return torch.cat([part.to(parts[0].dtype) for part in parts], int(dimension or rank) - 1)


form("cat", "T T n?")(lambda a, b, *dimension: _cat([a, b], *dimension))


@form("copies", "t", "raw")
def _copies(_: Types, originals: list[Any]) -> list[Any]:
    """Copies that share among themselves what the originals did."""
    storages: dict[Any, Tensor] = {}
    made: list[Any] = []
    for x in originals:
        if (key := (x.value.untyped_storage()._cdata, x.value.dtype)) not in storages:
            storages[key] = whole_storage(x.value).clone()
        view = storages[key].as_strided(x.value.shape, x.value.stride(), x.value.storage_offset())
        made.append(type(x)(view, x.kind))
    return made


@form("recast", "t s", "raw")
def _recast(types: Types, originals: list[LuaTensor], kind: str) -> list[LuaTensor]:
    """The same, in another type."""
    storages: dict[int, Tensor] = {}
    made = []
    for x in originals:
        if (key := x.value.untyped_storage()._cdata) not in storages:
            storages[key] = whole_storage(x.value).to(types.dtype(kind), copy=True)
        view = storages[key].as_strided(x.value.shape, x.value.stride(), x.value.storage_offset())
        made.append(x if x.kind == kind else LuaTensor(view, kind))
    return made


@form("flatten", "t", "raw")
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
        return _new_tensor(types, types.default)
    if len({x.value.dtype for x in starts}) > 1:
        raise Refused("the parameters are of several types, so they cannot be flattened")
    if len(groups) == 1 and total == len(whole_storage(first.value)):
        return LuaTensor(whole_storage(first.value), first.kind)  # it is flat already
    flat = torch.cat(parts)
    for x, start in starts.items():
        x.value = flat.as_strided(x.value.shape, x.value.stride(), start)
    return LuaTensor(flat, first.kind)
