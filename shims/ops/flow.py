"""FlowNet2's three CUDA layers, under the original argument names and defaults."""

import warnings
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.errors import MigrateError, MigrateWarning
from migrate.shims.ops import operators
from migrate.shims.ops.dispatch import takes_kernel
from migrate.shims.ops.plain.correlation import correlate
from migrate.shims.ops.plain.sampling import at_least_float32
from migrate.shims.ops.plain.warp import warp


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
        norm: Tensor = _ChannelNorm.apply(at_least_float32(input1))  # type: ignore[no-untyped-call]
        return norm.to(input1.dtype)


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
        form = operators.warp if takes_kernel("Resample2d", input1, input2) else warp
        return form(input1, input2, bool(self.bilinear))

    def extra_repr(self) -> str:
        return f"bilinear={self.bilinear}"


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
        a, b = at_least_float32(input1), at_least_float32(input2)
        if border:
            a = F.pad(a, [-border] * 4)
        stride = self.stride1 if self.kernel_size == 1 else 1
        if stride > 1:
            a = a[..., ::stride, ::stride]
        radius = self.max_displacement // self.stride2
        first, count = border - radius * self.stride2, 2 * radius + 1
        form = operators.correlate if takes_kernel("correlation", a, b) else correlate
        costs = form(a, b, first, stride, self.stride2, count)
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
