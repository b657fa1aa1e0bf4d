"""The cost volume of two maps, as products of whole rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

# Output columns per matrix product. It bounds the work and memory spent on pairs too far apart.
TILE_WIDTH = 64


class _Search(NamedTuple):
    """On each axis, position i of `a` meets `first + i * stride + k * step` of `b`, for each k."""

    first: int
    stride: int
    step: int
    displacements: int


class _Tile(NamedTuple):
    """One batched matrix product: some columns of `a`, at one vertical displacement."""

    displacement: int
    rows: slice
    columns: slice
    b_rows: slice
    b_columns: slice
    # For each horizontal displacement and column: its place in b_columns, and whether it has none.
    partner: Tensor
    outside: Tensor


def _tiles(a: Tensor, b: Tensor, search: _Search) -> Iterator[_Tile]:
    """Tiles of (H, N, C, W) maps. They leave out the padding, which only gives zeros."""
    first, stride, step, count = search
    shifts = torch.arange(count, device=a.device).unsqueeze(1) * step + first
    for left in range(0, a.size(3), TILE_WIDTH):
        right = min(left + TILE_WIDTH, a.size(3))
        low = max(first + left * stride, 0)
        high = min(first + (right - 1) * stride + (count - 1) * step + 1, b.size(3))
        if low >= high:
            continue
        wanted = torch.arange(left, right, device=a.device) * stride + shifts - low
        partner = wanted.clamp(0, high - low - 1)
        outside = partner != wanted
        for k in range(count):
            shift = first + k * step
            top = max(-(shift // stride), 0)
            bottom = min((b.size(0) - 1 - shift) // stride + 1, a.size(0))
            if top < bottom:
                rows, columns = slice(top, bottom), slice(left, right)
                b_rows = slice(shift + top * stride, shift + (bottom - 1) * stride + 1, stride)
                yield _Tile(k, rows, columns, b_rows, slice(low, high), partner, outside)


def _product(a: Tensor, b: Tensor) -> Tensor:
    """In full precision also under autocast, where a sum over channels could overflow."""
    with torch.autocast("cuda" if a.is_cuda else "cpu", enabled=False):
        return a @ b


def _rows_first(maps: Tensor) -> Tensor:
    return maps.permute(2, 0, 1, 3).contiguous()


class _Correlation(torch.autograd.Function):
    """Multiplies whole rows and keeps the band that is wanted.

    The backward pass is written out because autograd would keep every product.
    """

    @staticmethod
    def forward(a: Tensor, b: Tensor, first: int, stride: int, step: int, count: int) -> Tensor:
        batch, channels, height, width = a.shape
        a, b = _rows_first(a), _rows_first(b)
        output = a.new_zeros(batch, count * count, height, width)
        costs = output.unflatten(1, (count, count)).permute(1, 3, 0, 2, 4)
        for tile in _tiles(a, b, _Search(first, stride, step, count)):
            pairs = _product(
                b[tile.b_rows, ..., tile.b_columns].mT, a[tile.rows, ..., tile.columns]
            )
            band = pairs.gather(2, tile.partner.expand(*pairs.shape[:2], -1, -1))
            band.masked_fill_(tile.outside, 0)
            costs[tile.displacement, tile.rows, ..., tile.columns] = band
        return output.div_(channels)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.search = inputs[2:]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        a, b = (_rows_first(maps) for maps in ctx.saved_tensors)
        search = _Search(*ctx.search)
        grad_costs = grad.unflatten(1, (search.displacements, search.displacements)).permute(
            1, 3, 0, 2, 4
        )
        grad_a, grad_b = grad.new_zeros(a.shape), grad.new_zeros(b.shape)
        for tile in _tiles(a, b, search):
            in_a, in_b = (tile.rows, ..., tile.columns), (tile.b_rows, ..., tile.b_columns)
            band = grad_costs[tile.displacement][in_a].masked_fill(tile.outside, 0) / a.size(2)
            pairs = band.new_zeros(*band.shape[:2], b[in_b].size(3), band.size(3))
            pairs.scatter_add_(2, tile.partner.expand_as(band), band)
            grad_a[in_a].add_(_product(b[in_b], pairs))
            grad_b[in_b].add_(_product(a[in_a], pairs.mT))
        return grad_a.permute(1, 2, 0, 3), grad_b.permute(1, 2, 0, 3), None, None, None, None


def correlate(a: Tensor, b: Tensor, first: int, stride: int, step: int, count: int) -> Tensor:
    """The channel means of `a` times `b` for `count` squared displacements, as `_Search` says."""
    costs: Tensor = _Correlation.apply(a, b, first, stride, step, count)  # type: ignore[no-untyped-call]
    return costs
