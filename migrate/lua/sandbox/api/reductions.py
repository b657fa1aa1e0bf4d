"""Totals, norms, extremes, sorting and histograms."""

from collections.abc import Callable

import torch
from torch import Tensor

from migrate.lua.sandbox.api.forms import Style, form
from migrate.lua.sandbox.tensors import Refused, axis, paired, scalar

Ranked = tuple[Tensor, Tensor]


def _wide(x: Tensor) -> Tensor:
    """Totals were taken in double."""
    return x.double() if x.is_floating_point() else x.long()


def _filled(x: Tensor) -> Tensor:
    if not x.numel():
        raise Refused("the tensor is empty")
    return x


def _norm(x: Tensor, p: float, along: int | None = None) -> Tensor:
    """By its formula even for an infinite `p`, where that gives 1 and not the largest element."""
    sizes, keeps = x.double().abs(), along is not None
    if p == 0:
        return (sizes != 0).double().sum(along, keepdim=keeps)
    return sizes.pow(p).sum(along, keepdim=keeps).pow(1 / p)


form("equal", "T T", results=0)(lambda a, b: a.shape == b.shape and bool((a == b).all()))
form("all", "T", results=0)(lambda x: bool(_filled(x).all()))
form("any", "T", results=0)(lambda x: bool(_filled(x).any()))
form("sum", "T", results=0)(lambda x: _wide(x).sum().item())
form("prod", "T", results=0)(lambda x: _wide(x).prod().item())
form("mean", "T", results=0)(lambda x: _filled(x).double().mean().item())
form("max", "T", results=0)(lambda x: _filled(x).max().item())
form("min", "T", results=0)(lambda x: _filled(x).min().item())
form("var", "T b?", results=0)(lambda x, biased=False: x.double().var(not biased).item())
form("std", "T b?", results=0)(lambda x, biased=False: x.double().std(not biased).item())
form("trace", "T", results=0)(lambda x: _wide(x).trace().item())
form("norm", "T n?", results=0)(lambda x, p=2: _norm(x, p).item())
form("sum", "T n")(lambda x, d: x.sum(axis(x, d), keepdim=True, dtype=x.dtype))
form("prod", "T n")(lambda x, d: x.prod(axis(x, d), keepdim=True, dtype=x.dtype))
form("mean", "T n")(lambda x, d: x.mean(axis(x, d), keepdim=True))
form("var", "T n b?")(lambda x, d, biased=False: x.var(axis(x, d), not biased, keepdim=True))
form("std", "T n b?")(lambda x, d, biased=False: x.std(axis(x, d), not biased, keepdim=True))
form("norm", "T n n")(lambda x, p, d: _norm(x, p, axis(x, d)).to(x.dtype))
form("cumsum", "T n?", Style.POINTWISE)(lambda x, d=1: x.cumsum(axis(x, d), dtype=x.dtype))
form("cumprod", "T n?", Style.POINTWISE)(lambda x, d=1: x.cumprod(axis(x, d), dtype=x.dtype))


@form("dot", "T T", results=0)
def _dot(a: Tensor, b: Tensor) -> float:
    """Unlike a sum, that of whole numbers overflows in their own type."""
    total = (_wide(a) * paired(a, b)).sum()
    return (total if a.is_floating_point() else total.to(a.dtype)).item()


@form("dist", "T T n?", results=0)
def _distance(a: Tensor, b: Tensor, p: float = 2) -> float:
    if p == 0:
        raise Refused("`dist` has no meaning for a norm of 0")
    return _norm(a - paired(a, b), p).item()


@form("renorm", "T n n n", Style.IN_PLACE)
def _renorm(x: Tensor, p: float, dimension: float, most: float) -> Tensor:
    if p <= 0 or x.dim() < 2:
        raise Refused("`renorm` needs a norm above 0, and at least 2 dimensions")
    slices = x.movedim(d := axis(x, dimension), 0)
    norms = _norm(slices.flatten(1), p, 1).view(-1, *[1] * (x.dim() - 1))
    factors = torch.where(norms > most, most / (norms + 1e-7), 1).to(x.dtype)
    return (slices * factors).movedim(0, d)


def _extreme(find: Callable[..., Ranked], x: Tensor, dimension: float) -> Ranked:
    values, indices = find(x, axis(x, dimension), keepdim=True)
    return values, indices + 1


form("max", "T n", results=2)(lambda x, d: _extreme(torch.max, x, d))
form("min", "T n", results=2)(lambda x, d: _extreme(torch.min, x, d))


def _axis_or_last(x: Tensor, dimension: float | None) -> int:
    return axis(x, x.dim() if dimension is None else dimension)


def _sorted(x: Tensor, d: int, descending: bool = False) -> Ranked:
    values, indices = x.sort(dim=d, descending=descending, stable=True)
    return values, indices + 1


def _ranks(x: Tensor, d: int, first: int, count: int, descending: bool = False) -> Ranked:
    """So many of the sorted values from one rank on, which counts from 0, and their positions."""
    if first < 0 or count < 1 or first + count > x.size(d):
        raise Refused(f"k is out of range for a size of {x.size(d)}")
    values, indices = _sorted(x, d, descending)
    return values.narrow(d, first, count), indices.narrow(d, first, count)


def _options(options: tuple[float | bool, ...]) -> tuple[list[float | None], list[bool]]:
    """The numbers and the flags, each filled up with the defaults."""
    numbers = [option for option in options if not isinstance(option, bool)]
    flags = [option for option in options if isinstance(option, bool)]
    return [*numbers, None, None], [*flags, False, False]


@form("sort", "T n? b?", Style.POINTWISE, results=2)
def _sort(x: Tensor, *options: float | bool) -> Ranked:
    numbers, flags = _options(options)
    return _sorted(x, _axis_or_last(x, numbers[0]), flags[0])


@form("topk", "T n? n? b? b?", results=2)
def _topk(x: Tensor, *options: float | bool) -> Ranked:
    """The smallest, unless told otherwise. Torch7 left their order open; here they are sorted."""
    (k, dimension, *_), flags = _options(options)
    return _ranks(x, _axis_or_last(x, dimension), 0, 1 if k is None else int(k), flags[0])


@form("topk_reversed", "T n? n? b? b?", results=2)
def _topk_reversed(x: Tensor, *options: float | bool) -> Ranked:
    """`topk` for checking. Unless the Lua asks for an order, no code that needs one may pass."""
    numbers, flags = _options(options)
    (values, indices), d = _topk(x, *options), _axis_or_last(x, numbers[1])
    return (values, indices) if flags[1] else (values.flip(d), indices.flip(d))


@form("kthvalue", "T n n?", results=2)
def _kthvalue(x: Tensor, k: float, dimension: float | None = None) -> Ranked:
    return _ranks(x, _axis_or_last(x, dimension), int(k) - 1, 1)


@form("median", "T n?", results=2)
def _median(x: Tensor, dimension: float | None = None) -> Ranked:
    """Of an even number of values, the lower of the two in the middle."""
    d = _axis_or_last(x, dimension)
    return _ranks(x, d, (x.size(d) - 1) // 2, 1)


@form("mode", "T n?", results=2)
def _mode(x: Tensor, dimension: float | None = None) -> Ranked:
    """The smallest of the most frequent values, and the last position that has it."""
    d = _axis_or_last(x, dimension)
    values = x.mode(d, keepdim=True).values
    return values, x.size(d) - (x == values).flip(d).byte().argmax(d, keepdim=True)


@form("bhistc", "T n? n? n?")
def _histograms(rows: Tensor, bins: float = 100, low: float = 0, high: float = 0) -> Tensor:
    """One for each row. Equal bounds stand for those of the values."""
    if rows.dim() != 2 or int(bins) < 1:
        raise Refused("a histogram needs a bin, and `bhistc` a tensor of 2 dimensions")
    low, high = scalar(rows.dtype, low), scalar(rows.dtype, high)
    if low == high:
        low, high = _filled(rows).min().item(), rows.max().item()
    if low == high:
        low, high = low - 1, high + 1
    is_inside = (rows >= low) & (rows <= high)
    places = ((rows - low) / (high - low) * int(bins)).long().clamp(0, int(bins) - 1)
    return rows.new_zeros(len(rows), int(bins)).scatter_add_(1, places, is_inside.to(rows.dtype))


form("histc", "T n? n? n?")(lambda x, *options: _histograms(x.reshape(1, -1), *options)[0])
