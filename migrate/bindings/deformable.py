"""The deformable convolutions of DCNv2, maskrcnn-benchmark and mmdetection 1.

In all of them a tap fades outside the map. So the one without a mask is
`ops.modulated_deform_conv2d` with a mask of ones, and not `ops.deform_conv2d`.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from migrate import ops
from migrate.bindings.gradients import gradients


class _Window(NamedTuple):
    """Each pair has the height first."""

    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    groups: int
    deformable_groups: int


def _window(sizes: Sequence[int], groups: int, deformable_groups: int, order: int = 1) -> _Window:
    """`sizes` are pairs for kernel, stride, padding and dilation. Order -1 has the width first."""
    _, stride, padding, dilation = (sizes[start : start + 2][::order] for start in (0, 2, 4, 6))
    return _Window(stride, padding, dilation, groups, deformable_groups)


def _convolve(
    window: _Window, x: Tensor, offset: Tensor, mask: Tensor | None, weight: Tensor
) -> Tensor:
    """The convolution without its bias, for any groups of filters and of offsets."""
    groups, of_offsets = window.groups, window.deformable_groups
    if mask is None:
        mask = torch.ones_like(offset[:, ::2])
    # Cut the channels so finely that each piece lies in one group of either kind.
    pieces = math.lcm(groups, of_offsets)
    if x.size(1) % pieces or weight.size(0) % groups:
        raise ValueError(
            f"{x.size(1)} channels and {weight.size(0)} filters cannot be cut into {groups} groups "
            f"and {of_offsets} deformable groups"
        )
    each = pieces // groups
    offsets, masks = (given.chunk(of_offsets, 1) for given in (offset, mask))
    outputs = []
    for group, (maps, filters) in enumerate(
        zip(x.chunk(groups, 1), weight.chunk(groups), strict=True)
    ):
        own = [(group * each + piece) * of_offsets // pieces for piece in range(each)]
        moves, scales = (_joined([parts[i] for i in own]) for parts in (offsets, masks))
        outputs.append(
            ops.modulated_deform_conv2d(maps, moves, scales, filters, None, *window[:3], each)
        )
    return _joined(outputs).contiguous()


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


def _modulated_gradients(window: _Window, grad_output: Tensor, *inputs: Tensor) -> list[Tensor]:
    """Those of the input, the offset, the mask, the weight and the bias."""
    if window.padding[0] != window.padding[1]:
        raise NotImplementedError(
            f"With a padding of {tuple(window.padding)}, the usual kernel of the modulated "
            "deformable convolution sent the input's gradient to the wrong columns, which no op "
            "does. For the true gradient, call `migrate.ops.modulated_deform_conv2d`."
        )
    found = gradients(partial(_convolve, window), grad_output, *inputs)
    return [*found, grad_output.sum((0, 2, 3))]


@torch.no_grad()
def dcn_v2_forward(
    x: Tensor, weight: Tensor, bias: Tensor, offset: Tensor, mask: Tensor, /, *settings: int
) -> Tensor:
    """`settings` are the sizes of the window with the height first, and the deformable groups."""
    for name, given in (("input", x), ("offset", offset), ("mask", mask)):
        if len(given) > 1 and given[0].is_contiguous() and not given.is_contiguous():
            raise NotImplementedError(
                f"The {name} of DCNv2 is a slice with gaps between its images. The kernel read "
                "the gaps as data, which no op does. For the values that were meant, pass "
                f"`{name}.contiguous()`."
            )
    output = _convolve(_window(settings, 1, settings[8]), x, offset, mask, weight)
    return output.add_(bias[:, None, None])


def dcn_v2_backward(
    x: Tensor,
    weight: Tensor,
    _bias: Tensor,
    offset: Tensor,
    mask: Tensor,
    grad_output: Tensor,
    /,
    *settings: int,
) -> list[Tensor]:
    window = _window(settings, 1, settings[8])
    return _modulated_gradients(window, grad_output, x, offset, mask, weight)


@torch.no_grad()
def modulated_deform_conv_forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    _ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    _columns: Tensor,
    /,
    *settings: int,
) -> None:
    """`settings` are the window's sizes with the height first, both groups, and `with_bias`."""
    *sizes, groups, deformable_groups, with_bias = settings
    result = _convolve(_window(sizes, groups, deformable_groups), x, offset, mask, weight)
    output.view_as(result).copy_(result + bias[:, None, None] if with_bias else result)


@torch.no_grad()
def modulated_deform_conv_backward(
    x: Tensor,
    weight: Tensor,
    _bias: Tensor,
    _ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    _columns: Tensor,
    grad_x: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    grad_offset: Tensor,
    grad_mask: Tensor,
    grad_output: Tensor,
    /,
    *settings: int,
) -> None:
    *sizes, groups, deformable_groups, with_bias = settings
    window = _window(sizes, groups, deformable_groups)
    found = _modulated_gradients(window, grad_output, x, offset, mask, weight)
    grad_x += found[0]
    grad_offset.copy_(found[1])
    grad_mask.copy_(found[2])
    grad_weight += found[3]
    if with_bias:
        grad_bias += found[4]


@torch.no_grad()
def deform_conv_forward(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    output: Tensor,
    _columns: Tensor,
    _ones: Tensor,
    /,
    *settings: int,
) -> int:
    """`settings` are the window's sizes with the width first, both groups, and `im2col_step`."""
    *sizes, groups, deformable_groups, _ = settings
    result = _convolve(_window(sizes, groups, deformable_groups, -1), x, offset, None, weight)
    output.view_as(result).copy_(result)
    return 1


@torch.no_grad()
def deform_conv_backward_input(
    x: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_x: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    _columns: Tensor,
    /,
    *settings: int,
) -> int:
    *sizes, groups, deformable_groups, _ = settings
    window = _window(sizes, groups, deformable_groups, -1)
    op = partial(_convolve, window, mask=None, weight=weight.detach())
    found = gradients(op, grad_output, x, offset)
    grad_x += found[0]
    grad_offset.copy_(found[1])
    return 1


@torch.no_grad()
def deform_conv_backward_parameters(
    x: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_weight: Tensor,
    _columns: Tensor,
    _ones: Tensor,
    /,
    *settings: int,
) -> int:
    """A factor for the gradient comes before `im2col_step`."""
    *sizes, groups, deformable_groups, factor, _ = settings
    window = _window(sizes, groups, deformable_groups, -1)
    op = partial(_convolve, window, x.detach(), offset.detach(), None)
    # The op is linear in the weight, so any weight gives the same gradient.
    grad_weight += factor * gradients(op, grad_output, torch.zeros_like(grad_weight))[0]
    return 1
