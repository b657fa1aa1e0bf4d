"""FlowNet2's three CUDA layers in plain torch, under the original argument names and defaults."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.errors import MigrateError, MigrateWarning

# Output columns per matrix product. It bounds the work and memory spent on pairs too far apart.
TILE_WIDTH = 64


def _at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


class _ChannelNorm(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor) -> Tensor:
        return x.square().sum(1, keepdim=True).sqrt()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs, output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, norm = ctx.saved_tensors
        return grad * x / (norm + 1e-9)


class ChannelNorm(nn.Module):
    """The L2 norm over channels, from (N, C, H, W) to (N, 1, H, W).

    The original ignores `norm_deg`. Its gradient divides by norm + 1e-9, so is 0 at a zero pixel.
    """

    def __init__(self, norm_deg: int = 2) -> None:
        super().__init__()
        self.norm_deg = norm_deg

    def forward(self, input1: Tensor) -> Tensor:
        if input1.dim() != 4:
            raise ValueError(f"ChannelNorm takes (N, C, H, W), not {list(input1.shape)}")
        norm: Tensor = _ChannelNorm.apply(_at_least_float32(input1))  # type: ignore[no-untyped-call]
        return norm.to(input1.dtype)


def _pixels(image: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """The image at whole (N, H, W) coordinates, clamped to its border."""
    height, width = image.shape[2:]
    index = rows.long().clamp(0, height - 1) * width + columns.long().clamp(0, width - 1)
    index = index.flatten(1).unsqueeze(1).expand(-1, image.size(1), -1)
    return torch.unflatten(image.flatten(2).gather(2, index), 2, rows.shape[1:])


def _interpolated(image: Tensor, y: Tensor, x: Tensor) -> Tensor:
    left, top = x.detach().floor(), y.detach().floor()
    across, down = ((part.unsqueeze(1).to(image.dtype)) for part in (x - left, y - top))
    upper = _pixels(image, top, left).lerp(_pixels(image, top, left + 1), across)
    lower = _pixels(image, top + 1, left).lerp(_pixels(image, top + 1, left + 1), across)
    return upper.lerp(lower, down)


class Resample2d(nn.Module):
    """Warps an (N, C, H, W) image by an (N, 2, H, W) flow in pixels, x first.

    The values are those of `grid_sample` with border padding and aligned corners. At a whole
    position, as for zero flow, the slope is always towards the next pixel, which `grid_sample`
    leaves to rounding. Without `bilinear` it takes the nearest pixel but keeps the same gradient.

    As in the original, a larger image is read only as far as the flow reaches in size, though its
    gradient goes to the pixels that the flow points at.
    """

    def __init__(self, kernel_size: int = 1, bilinear: bool = True) -> None:
        super().__init__()
        if kernel_size != 1:
            raise MigrateError(
                f"Resample2d: kernel_size={kernel_size} is not supported. The original CUDA kernel "
                "reads out of bounds above 1 and computes nothing useful below, so there is no "
                "result to match. Pass kernel_size=1, as FlowNet2 does."
            )
        self.kernel_size = kernel_size
        self.bilinear = bilinear

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        fits = input1.dim() == input2.dim() == 4 and input2.shape[:2] == (input1.size(0), 2)
        if not fits or input1.size(2) < input2.size(2) or input1.size(3) < input2.size(3):
            raise ValueError(
                "Resample2d takes an (N, C, H, W) image and an (N, 2, H, W) flow that is no "
                f"larger, not {list(input1.shape)} and {list(input2.shape)}"
            )
        whole, flow = _at_least_float32(input1), _at_least_float32(input2)
        x = flow[:, 0] + torch.arange(flow.size(3), device=flow.device)
        y = flow[:, 1] + torch.arange(flow.size(2), device=flow.device).unsqueeze(1)
        if whole.shape[2:] == flow.shape[2:]:
            image, warped = whole, _interpolated(whole, y, x)
        else:
            image = whole.detach()[..., : flow.size(2), : flow.size(3)]
            for_gradient = _interpolated(whole, y.detach(), x.detach())
            warped = _interpolated(image, y, x) + (for_gradient - for_gradient.detach())
        if not self.bilinear:
            left, top = x.detach().floor(), y.detach().floor()
            nearest = _pixels(image, top + (y - top >= 0.5), left + (x - left >= 0.5))
            warped = nearest.detach() + (warped - warped.detach())
        return warped.to(input1.dtype)

    def extra_repr(self) -> str:
        return f"bilinear={self.bilinear}"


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
            pairs = b[tile.b_rows, ..., tile.b_columns].mT @ a[tile.rows, ..., tile.columns]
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
            grad_a[in_a].add_(b[in_b] @ pairs)
            grad_b[in_b].add_(a[in_a] @ pairs.mT)
        return grad_a.permute(1, 2, 0, 3), grad_b.permute(1, 2, 0, 3), None, None, None, None


class Correlation(nn.Module):
    """The cost volume of two (N, C, H, W) maps: the channel mean of one times the other, displaced.

    Both are padded with `pad_size` zeros. Positions start at `max_displacement` and step by
    `stride1`, and each is the mean of the `kernel_size` square that starts there. There is an
    output channel for each pair of multiples of `stride2` within `max_displacement`, rows first.
    The original ignores `corr_multiply`, and its gradient is only right for `stride1=1`; this one
    is always the true gradient.
    """

    def __init__(
        self,
        pad_size: int = 0,
        kernel_size: int = 0,
        max_displacement: int = 0,
        stride1: int = 1,
        stride2: int = 2,
        corr_multiply: int = 1,
    ) -> None:
        super().__init__()
        if kernel_size < 1 or kernel_size % 2 == 0:
            raise MigrateError(
                f"Correlation: kernel_size={kernel_size} is not supported, since it must be odd. "
                "FlowNet2 and PWC-Net pass kernel_size=1."
            )
        if min(pad_size, max_displacement) < 0 or min(stride1, stride2) < 1:
            raise MigrateError(
                "Correlation: pad_size and max_displacement must be at least 0, and the strides "
                f"at least 1, but they are {pad_size}, {max_displacement}, {stride1}, {stride2}."
            )
        if stride1 > 1:
            warnings.warn(
                f"Correlation: with stride1={stride1} the original's gradient was wrong. "
                "This one is the true gradient, so training differs.",
                MigrateWarning,
                stacklevel=2,
            )
        self.pad_size = pad_size
        self.kernel_size = kernel_size
        self.max_displacement = max_displacement
        self.stride1 = stride1
        self.stride2 = stride2
        self.corr_multiply = corr_multiply

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        border = self.max_displacement - self.pad_size
        least = max(2 * border + self.kernel_size - 1, 0)
        if input1.dim() != 4 or input1.shape != input2.shape or min(input1.shape[2:]) <= least:
            raise ValueError(
                f"Correlation takes two (N, C, H, W) with H and W above {least}, "
                f"not {list(input1.shape)} and {list(input2.shape)}"
            )
        a, b = _at_least_float32(input1), _at_least_float32(input2)
        if border:
            a = F.pad(a, [-border] * 4)
        stride = self.stride1 if self.kernel_size == 1 else 1
        if stride > 1:
            a = a[..., ::stride, ::stride]
        radius = self.max_displacement // self.stride2
        first, count = border - radius * self.stride2, 2 * radius + 1
        costs: Tensor = _Correlation.apply(a, b, first, stride, self.stride2, count)  # type: ignore[no-untyped-call]
        if self.kernel_size > 1:
            costs = F.avg_pool2d(costs, self.kernel_size, self.stride1)
        return costs.to(input1.dtype)

    def extra_repr(self) -> str:
        return (
            f"pad_size={self.pad_size}, max_displacement={self.max_displacement}, "
            f"stride1={self.stride1}, stride2={self.stride2}"
        )


def correlation(
    a: Tensor,
    b: Tensor,
    pad_size: int,
    kernel_size: int,
    max_displacement: int,
    stride1: int,
    stride2: int,
) -> Tensor:
    """PWC-Net's cost volume, which `Correlation` describes."""
    return Correlation(pad_size, kernel_size, max_displacement, stride1, stride2).forward(a, b)
