"""The sizes and strides of a tensor, and its views."""

import math

import torch
from torch import Tensor

from migrate.lua.sandbox.api.forms import Style, form
from migrate.lua.sandbox.tensors import (
    DTYPES,
    LuaStorage,
    LuaTensor,
    Refused,
    Types,
    axis,
    check_apart,
    overlaps_itself,
    sizes_in,
)

RAW, VIEW = Style.RAW, Style.VIEW


def _longs(values: tuple[int, ...]) -> LuaStorage:
    return LuaStorage(torch.tensor(values, dtype=torch.long), "Long")


form("dim nDimension", "T", RAW)(lambda _, x: len(x.sizes))
form("numel nElement", "T", RAW)(lambda _, x: x.value.numel())
form("size", "T", RAW)(lambda _, x: _longs(x.sizes))
form("size", "T n", RAW)(lambda _, x, d: x.value.size(axis(x.value, d)))
form("size", "S n?", RAW)(lambda _, x, *ignored: x.value.numel())
form("stride", "T", RAW)(lambda _, x: _longs(x.value.stride()[: len(x.sizes)]))
form("stride", "T n", RAW)(lambda _, x, d: x.value.stride(axis(x.value, d)))
form("storageOffset", "T", RAW)(lambda _, x: x.value.storage_offset() + 1)
form("elementSize", "T|S", RAW)(lambda _, x: 2 if "Half" in x.kind else DTYPES[x.kind].itemsize)
form("isContiguous", "T", RAW)(lambda _, x: x.value.is_contiguous())
form("isSameSizeAs", "T T", RAW)(lambda _, x, y: x.sizes == y.sizes)
form("isSize", "T S", RAW)(lambda _, x, sizes: list(x.sizes) == sizes.value.tolist())
form("isSetTo", "T T", RAW)(lambda _, x, y: bool(x.sizes) and x.value.is_set_to(y.value))
form("repeats", "T", RAW)(lambda _, x: overlaps_itself(x.value))
form("pointer", "T|G", RAW)(lambda _, x: id(x))
form("pointer", "S", RAW)(lambda _, x: id(x) if x.window else x.value.untyped_storage()._cdata)
form("totable", "T|S", RAW)(lambda _, x: x.value.tolist())
form("values", "T", RAW)(lambda _, x: x.value.flatten().tolist())


@form("storage", "T", RAW)
def _storage(_: Types, x: LuaTensor) -> LuaStorage | None:
    return LuaStorage(x.value, x.kind) if x.value.untyped_storage().nbytes() else None


def checked(index: float, size: int) -> int:
    """The index of a position that counts from 1."""
    if not 1 <= int(index) <= size:
        raise Refused(f"index {index} is out of range for a size of {size}")
    return int(index) - 1


@form("narrow", "T nnn", VIEW, 0)
def _narrow(x: Tensor, dimension: float, first: float, size: float) -> Tensor:
    length = x.size(d := axis(x, dimension))
    if int(size) < 1:
        raise Refused(f"cannot narrow to a size of {size}")
    checked(int(first) + int(size) - 1, length)
    return x.narrow(d, checked(first, length), int(size))


@form("select", "T nn", VIEW, 0)
def _select(x: Tensor, dimension: float, index: float) -> Tensor | float:
    """Of a vector it gives a number, whatever the dimension."""
    found = x.select(d := axis(x, 1 if x.dim() == 1 else dimension), checked(index, x.size(d)))
    return found if found.dim() else found.item()


@form("sub", "T (nn)+", VIEW, 0)
def _sub(x: Tensor, *ends: float) -> Tensor:
    for d, pair in enumerate(zip(ends[::2], ends[1::2], strict=True), 1):
        x = between(x, d, *pair)
    return x


def between(x: Tensor, dimension: int, first: float, last: float) -> Tensor:
    """The slices from one position to another. A negative one counts from the end."""
    size = x.size(axis(x, dimension))
    first, last = (int(n) + (size + 1) * (n < 0) for n in (first, last))
    return _narrow(x, dimension, first, last - first + 1)


@form("view", "T (n+|S)", VIEW)
def _view(x: Tensor, *sizes: float | Tensor) -> Tensor:
    if not x.is_contiguous():
        raise Refused("expecting a contiguous tensor")
    return x.view(-1).view(sizes_in(sizes))


@form("expand", "T (n+|S)", VIEW)
def _expand(x: Tensor, *sizes: float | Tensor) -> Tensor:
    if len(shape := sizes_in(sizes)) != x.dim():
        raise Refused(f"cannot expand {list(x.shape)} to {shape}: the dimensions must be as many")
    if min(shape) < 0:
        raise Refused(f"cannot expand {list(x.shape)} to {shape}: a size is negative")
    return x.expand(shape)


@form("t", "T", VIEW, 0)
def _t(x: Tensor) -> Tensor:
    if x.dim() != 2:
        raise Refused("t() expects a tensor of 2 dimensions")
    return x.t()


@form("squeeze", "T n?", VIEW)
def _squeeze(x: Tensor, dimension: float | None = None) -> Tensor | float:
    """Where the last axis would go, it gives a number."""
    found = x.squeeze() if dimension is None else x.squeeze(axis(x, dimension))
    return found if found.dim() else found.item()


form("viewAs", "T T", VIEW)(lambda x, y: _view(x, *y.shape))
form("expandAs", "T T", VIEW)(lambda x, y: _expand(x, *y.shape))
form("transpose", "T nn", VIEW, 0)(lambda x, a, b: x.transpose(axis(x, a), axis(x, b)))
form("permute", "T n+", VIEW, 0)(lambda x, *order: x.permute([axis(x, d) for d in order]))
form("unfold", "T nnn", VIEW, 0)(lambda x, d, n, step: x.unfold(axis(x, d), int(n), int(step)))
form("reshape", "T (n+|S)", Style.POINTWISE)(lambda x, *sizes: x.reshape(sizes_in(sizes)))
form("repeatTensor", "T (n+|S)", results=0)(lambda x, *sizes: x.repeat(sizes_in(sizes)))


@form("repeatTensor", "T T (n+|S)", RAW)
def _repeat_into(_: Types, into: LuaTensor, x: LuaTensor, *sizes: float | LuaStorage) -> LuaTensor:
    """`row:repeatTensor(row, n, 1)` is sound, since the first copy falls on the source."""
    source = x.value.contiguous()
    result, times = source.repeat(sizes_in(sizes)), sizes_in(sizes)[-source.dim() :]
    written = into.resize(result.shape).value
    first = next((d for d, size in enumerate(source.shape) if size > 1), source.dim())
    is_in_blocks = written.is_contiguous() and all(count == 1 for count in times[first + 1 :])
    if not (is_in_blocks and written.storage_offset() == source.storage_offset()):
        check_apart(written, source)
    return into.assign(result)


@form("split", "T nn?", RAW)
def _split(_: Types, x: LuaTensor, size: float, dimension: float = 1) -> list[LuaTensor]:
    """With a fraction in the size, Torch7 skipped slices. That is taken for a wrong input."""
    if size < 1 or size % 1:
        raise Refused(f"cannot split into pieces of {size} slices")
    return [LuaTensor(part, x.kind) for part in x.value.split(int(size), axis(x.value, dimension))]


@form("chunk", "T nn?", RAW)
def _chunk(types: Types, x: LuaTensor, count: float, dimension: float = 1) -> list[LuaTensor]:
    return _split(types, x, math.ceil(x.value.size(axis(x.value, dimension)) / count), dimension)
