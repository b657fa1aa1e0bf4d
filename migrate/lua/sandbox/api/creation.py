"""Making tensors and storages, and changing their sizes, their types and all their elements."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from migrate.loaders.tensors import last_offset
from migrate.lua.sandbox.api.forms import Style, form, with_numbers
from migrate.lua.sandbox.tensors import (
    DTYPES,
    LuaStorage,
    LuaTensor,
    Refused,
    Types,
    Unmodelled,
    check_overlap,
    overlaps_itself,
    paired,
    positions,
    scalar,
    shape_of,
    sizes_in,
    spoil,
    whole_storage,
    write,
)

RAW = Style.RAW


def _from_table(rows: list[object], dtype: torch.dtype) -> Tensor:
    try:
        values = torch.tensor(with_numbers(rows), dtype=torch.float64)
    except (TypeError, ValueError):
        raise Refused("a tensor is made from a table of numbers, or of equal rows") from None
    return (values if dtype.is_floating_point else values.long()).to(dtype)


def _laid_out(x: LuaTensor, start: int, sizes: Sequence[int], given: Sequence[int]) -> LuaTensor:
    """Give a tensor a place in its storage, which grows if it must. A stride may be left open."""
    shape, step = shape_of(sizes), 1
    strides = [*given, *[-1] * len(shape)][: len(shape)]
    for i in reversed(range(len(shape))):
        strides[i] = step if strides[i] < 0 else strides[i]
        step = strides[i] * shape[i]
    if shape != (0,):
        reach = 1 + last_offset(shape, strides)
        LuaTensor(whole_storage(x.value), x.kind).resize([start + reach])
    x.value = x.value.as_strided(shape, strides, start)
    return x


form("newTensor", "s n*", RAW)(lambda types, kind, *sizes: types.empty(kind).resize(sizes))
form("newTensor", "s t", RAW)(
    lambda types, kind, rows: LuaTensor(_from_table(rows, types.dtype(kind)), kind)
)


@form("newTensor", "s (T|S n (SS?|n*))", RAW)
def _over_memory(
    types: Types, kind: str, source: LuaTensor | LuaStorage, *place: float | LuaStorage
) -> LuaTensor:
    return _set(types, types.empty(kind), source, *place)


@form("newTensor", "s S S?", RAW)
def _from_storage(types: Types, kind: str, first: LuaStorage, *strides: LuaStorage) -> LuaTensor:
    """A LongStorage holds sizes, unless it is alone and the tensor is of its type."""
    if strides or first.kind == "Long" != kind:
        return _laid_out(types.empty(kind), 0, sizes_in([first]), sizes_in(strides))
    return _set(types, types.empty(kind), first)


@form("set", "T (T|S|S n (SS?|n*))?", RAW)
def _set(
    _: Types,
    x: LuaTensor,
    source: LuaTensor | LuaStorage | None = None,
    *place: float | LuaStorage,
) -> LuaTensor:
    """`place` is an offset, and then the sizes and strides. With only an offset it is empty."""
    offset, layout = sizes_in(place[:1] or [1])[0], place[1:]
    if source is None:
        x.value = x.value.new_empty(0)
        return x
    if source.value.is_floating_point() != x.value.is_floating_point():
        raise Refused(f"a {x.kind} tensor cannot be set to {source.kind} values")
    if isinstance(source, LuaStorage) and source.window:
        raise Unmodelled("the sandbox has no tensors over a view of a storage")
    if offset < 1:
        raise Refused(f"an offset of {offset} lies before the storage")
    if source.value.dtype != x.value.dtype:
        x.kind = source.kind
    x.value = source.value
    if not place:
        return x
    if layout and isinstance(layout[0], LuaStorage):
        return _laid_out(x, offset - 1, sizes_in(layout[:1]), sizes_in(layout[1:]))
    return _laid_out(x, offset - 1, sizes_in(layout[::2]), sizes_in(layout[1::2]))


form("newStorage", "s n?", RAW)(
    lambda types, kind, size=0: LuaStorage(types.empty(kind).resize([size]).value, kind)
)
form("newStorage", "s t", RAW)(
    lambda types, kind, items: LuaStorage(_from_table(items, types.dtype(kind)), kind)
)


@form("newStorage", "s S n? n?", RAW)
def _storage_view(
    _: Types, kind: str, source: LuaStorage, offset: float = 1, size: float | None = None
) -> LuaStorage:
    room = len(source.value) - int(offset) + 1
    count = room if size is None else int(size)
    if offset < 1 or not 1 <= count <= room:
        raise Refused(f"the view does not lie in a storage of {len(source.value)} elements")
    start = int(source.value.storage_offset()) + int(offset) - 1
    return LuaStorage(source.value, source.kind, slice(start, start + count))


@form("newStorage", "s (s b? n? b?|n n)", RAW)
def _mapped_storage(_: Types, kind: str, *source: object) -> LuaStorage:
    raise Unmodelled(f"the sandbox has no torch.{kind}Storage over a file or a pointer")


@form("cast", "T s", RAW)
def _cast(types: Types, x: LuaTensor, kind: str) -> LuaTensor:
    if kind not in DTYPES:
        raise Refused(f"there is no type torch.{kind}Tensor")
    return x if kind == x.kind else types.empty(kind).assign(x.value)


form("clone", "T", RAW)(
    lambda _, x: LuaTensor(x.value.clone(memory_format=torch.contiguous_format), x.kind)
)
form("resize", "T (n*|S)", RAW)(lambda _, x, *sizes: x.resize(sizes_in(sizes)))
form("resizeAs", "T T", RAW)(lambda _, x, y: x.resize(y.sizes))


@form("resize", "T S S", RAW)
def _resize_with_strides(_: Types, x: LuaTensor, *layout: LuaStorage) -> LuaTensor:
    sizes, strides = sizes_in(layout[:1]), sizes_in(layout[1:])
    return _laid_out(x, int(x.value.storage_offset()), sizes, strides)


@form("resize", "S n", RAW)
def _resize_storage(_: Types, x: LuaStorage, size: float) -> LuaStorage:
    if x.window or size < 0:
        raise Refused("a storage cannot be resized if it is a view, or to less than nothing")
    had = len(x.value)
    x.value.untyped_storage().resize_(int(size) * x.value.element_size())
    spoil(x.value[had:])
    return x


@form("contiguous", "T", RAW)
def _contiguous(_: Types, x: LuaTensor) -> LuaTensor:
    return x if x.value.is_contiguous() else LuaTensor(x.value.contiguous(), x.kind)


@form("copy", "TT|SS|Tt", RAW)
def copy(
    _: Types,
    x: LuaTensor | LuaStorage,
    source: LuaTensor | LuaStorage | list[object],
) -> LuaTensor | LuaStorage:
    values = _from_table(source, x.value.dtype) if isinstance(source, list) else source.value
    check_overlap(x.value, values)
    write(x.value, paired(x.value, values).clone())
    return x


@form("fill", "(T|S) n", RAW)
@form("zero", "T", RAW)
def fill(_: Types, x: LuaTensor | LuaStorage, value: float = 0) -> LuaTensor | LuaStorage:
    if overlaps_itself(x.value):
        whole_storage(x.value)[positions(x.value)] = scalar(x.value.dtype, value)
    else:
        x.value.fill_(scalar(x.value.dtype, value))
    return x


form("zeros", "n+|S", Style.MAKES)(lambda t, *n: torch.zeros(shape_of(sizes_in(n)), dtype=t))
form("ones", "n+|S", Style.MAKES)(lambda t, *n: torch.ones(shape_of(sizes_in(n)), dtype=t))


@form("eye", "n n?", Style.MAKES)
def _eye(dtype: torch.dtype, rows: float, columns: float = 0) -> Tensor:
    return torch.eye(int(rows), int(columns if columns >= 1 else rows), dtype=dtype)


@form("range", "n n n?", Style.FILLS)
def _range(dtype: torch.dtype, first: float, last: float, step: float = 1) -> Tensor:
    if not dtype.is_floating_point:
        first, last, step = math.trunc(first), math.trunc(last), math.trunc(step)
    if not step or (last - first) * step < 0:
        raise Refused("the bounds of the range do not suit its step")
    steps = torch.arange(int((last - first) / step + 1))
    return (first + step * (steps.double() if dtype.is_floating_point else steps)).to(dtype)


@form("linspace", "n n n?", Style.FILLS)
def _linspace(dtype: torch.dtype, first: float, last: float, count: float = 100) -> Tensor:
    """It counts up from the first point only, so the last may miss its bound by a rounding."""
    if int(count) < 1 or (int(count) == 1 and first != last):
        raise Refused(f"{int(count)} points cannot reach from {first} to {last}")
    start, end = torch.tensor(first, dtype=dtype), torch.tensor(last, dtype=dtype)
    return start + torch.arange(int(count), dtype=dtype) * (end - start) / max(int(count) - 1, 1)


form("logspace", "n n n?", Style.FILLS)(lambda *arguments: 10 ** _linspace(*arguments))
