"""Convolutions whose taps are moved by learnt offsets. The two differ along the border."""

from collections.abc import Sequence

from torch import Tensor

from migrate.shims.ops import operators
from migrate.shims.ops.arguments import pair, require
from migrate.shims.ops.dispatch import takes_kernel
from migrate.shims.ops.plain import deformable as plain

Sizes = int | Sequence[int]


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    deformable_groups: int = 1,
) -> Tensor:
    """The first version. A tap is 0 outside [0, size), and stays on the last pixel past it."""
    window = pair(stride), pair(padding), pair(dilation)
    return _convolve("deform_conv2d", input, offset, None, weight, window, deformable_groups)


def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    deformable_groups: int = 1,
) -> Tensor:
    """DCNv2. A tap fades to 0 outside the map, and is multiplied by its mask."""
    op, window = "modulated_deform_conv2d", (pair(stride), pair(padding), pair(dilation))
    if bias is not None:
        require(op, bias.shape == weight.shape[:1], "a bias for each filter", bias, weight)
    output = _convolve(op, input, offset, mask, weight, window, deformable_groups)
    return output if bias is None else output + bias.to(output.dtype)[:, None, None]


def _convolve(
    op: str,
    maps: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    window: Sequence[tuple[int, int]],
    groups: int,
) -> Tensor:
    fits = maps.dim() == weight.dim() == 4 and maps.size(1) == weight.size(1)
    wanted = "an (N, C, H, W) input and an (O, C, kh, kw) weight, with C a multiple of the groups"
    require(op, fits and groups > 0 and maps.size(1) % groups == 0, wanted, maps, weight)
    batch, size, kernel = maps.size(0), maps.shape[2:], weight.shape[2:]
    axes = list(zip(size, kernel, *window, strict=True))
    out = [(n + 2 * pad - gap * (k - 1) - 1) // step + 1 for n, k, step, pad, gap in axes]
    for name, given, each in (("an offset", offset, 2), ("a mask", mask, 1)):
        shape = [batch, groups * kernel[0] * kernel[1] * each, *out]
        if given is not None:
            require(op, list(given.shape) == shape, f"{name} of {shape}", given)

    stride, padding, dilation = window
    tensors = (maps, offset, weight) if mask is None else (maps, offset, mask, weight)
    form = operators.deform_conv2d if takes_kernel(op, *tensors) else plain.deform_conv2d
    return form(maps, offset, mask, weight, stride, padding, dilation, groups)
