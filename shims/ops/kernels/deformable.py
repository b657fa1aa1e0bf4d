"""Both deformable convolutions: a kernel samples the patches, and a matrix product filters them.

The patches are (C * kh * kw, N * positions). They are sampled again in the backward pass, since
keeping them would take several times the input's memory for each layer.
"""

from collections.abc import Sequence

import torch
import triton.language as tl
from torch import Tensor

from migrate.shims.ops.kernels.launching import Kernel, blocks, device_function
from migrate.shims.ops.kernels.memory import add, read, write

CHANNELS, POSITIONS, WARPS = 4, 128, 4


@device_function
def _neighbours(
    position: tl.tensor, size: tl.tensor, MODULATED: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Gives the pixel before a position, the share of the next one, whether each of the two is
    read, and whether the position has a slope."""
    counts = (position > -1) & (position < size)
    slopes = counts
    if not MODULATED:
        counts &= position >= 0
        slopes = counts & (position < size - 1)
        position = tl.minimum(position, size - 1)
    position = tl.where(counts, position, 0.0)
    low = tl.floor(position)
    return low.to(tl.int32), position - low, counts & (low >= 0), counts & (low < size - 1), slopes


@Kernel
def _patches(
    maps: tl.tensor,
    offset: tl.tensor,
    mask: tl.tensor,
    patches: tl.tensor,
    grad_maps: tl.tensor,
    grad_offset: tl.tensor,
    grad_mask: tl.tensor,
    images: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    kernel_rows: tl.tensor,
    kernel_columns: tl.tensor,
    stride_y: tl.tensor,
    stride_x: tl.tensor,
    pad_y: tl.tensor,
    pad_x: tl.tensor,
    dilation_y: tl.tensor,
    dilation_x: tl.tensor,
    groups: tl.tensor,
    MODULATED: tl.constexpr,
    BACKWARD: tl.constexpr,
    CHANNELS: tl.constexpr,
    POSITIONS: tl.constexpr,
) -> None:
    """Writes the patches for one tap of one group, at some positions of one image.

    Backward, `patches` arrives holding its own gradient, which is passed on before it is replaced.
    """
    taps, positions, each = kernel_rows * kernel_columns, rows * columns, channels // groups
    parts = tl.cdiv(positions, POSITIONS)
    tap, group = tl.program_id(0) % taps, tl.program_id(1)
    image = (tl.program_id(0) // taps // parts).to(tl.int64)
    nth = tl.program_id(0) // taps % parts * POSITIONS + tl.arange(0, POSITIONS)
    is_position = nth < positions
    plane = (image * groups + group) * taps + tap
    in_offset, in_mask = 2 * plane * positions + nth, plane * positions + nth

    y = nth // columns * stride_y - pad_y + tap // kernel_columns * dilation_y
    x = nth % columns * stride_x - pad_x + tap % kernel_columns * dilation_x
    y += tl.load(offset + in_offset, is_position, 0.0).to(tl.float32)
    x += tl.load(offset + in_offset + positions, is_position, 0.0).to(tl.float32)
    top, down, reads_top, reads_bottom, slopes_y = _neighbours(y, height, MODULATED)
    left, across, reads_left, reads_right, slopes_x = _neighbours(x, width, MODULATED)
    factor = 1.0
    if MODULATED:
        factor = tl.load(mask + in_mask, is_position, 0.0).to(tl.float32)

    first_channel = (group * each).to(tl.int64)
    maps += (image * channels + first_channel) * height * width
    grad_maps += (image * channels + first_channel) * height * width
    patches += ((first_channel * taps + tap) * images + image) * positions
    reads_top, reads_bottom = reads_top & is_position, reads_bottom & is_position
    reads_a, reads_b = reads_top & reads_left, reads_top & reads_right
    reads_c, reads_d = reads_bottom & reads_left, reads_bottom & reads_right
    by_y = tl.zeros((CHANNELS, POSITIONS), tl.float32)
    by_x, by_mask = by_y, by_y
    done = 0
    while done < each:
        channel = done + tl.arange(0, CHANNELS)[:, None]
        exists = channel < each
        corner = channel * height * width + (top * width + left)
        patch = channel.to(tl.int64) * taps * images * positions + nth
        a = read(maps, corner, reads_a & exists, 0.0)
        b = read(maps + 1, corner, reads_b & exists, 0.0)
        c = read(maps + width, corner, reads_c & exists, 0.0)
        d = read(maps + width + 1, corner, reads_d & exists, 0.0)
        upper, lower = a * (1 - across) + b * across, c * (1 - across) + d * across
        value = upper * (1 - down) + lower * down
        if BACKWARD:
            gradient = read(patches, patch, is_position & exists, 0.0)
            by_mask += gradient * value
            gradient *= factor
            by_y += gradient * (lower - upper)
            by_x += gradient * ((b - a) * (1 - down) + (d - c) * down)
            above, below = gradient * (1 - down), gradient * down
            add(grad_maps, corner, reads_a & exists, above * (1 - across))
            add(grad_maps + 1, corner, reads_b & exists, above * across)
            add(grad_maps + width, corner, reads_c & exists, below * (1 - across))
            add(grad_maps + width + 1, corner, reads_d & exists, below * across)
        write(patches, patch, is_position & exists, value * factor)
        done += CHANNELS

    if BACKWARD:
        along_y = tl.where(slopes_y, tl.sum(by_y, 0), 0.0)
        along_x = tl.where(slopes_x, tl.sum(by_x, 0), 0.0)
        tl.store(grad_offset + in_offset, along_y, is_position)
        tl.store(grad_offset + in_offset + positions, along_x, is_position)
        if MODULATED:
            tl.store(grad_mask + in_mask, tl.sum(by_mask, 0), is_position)


def _sample(
    inputs: tuple[Tensor, Tensor, Tensor | None],
    patches: Tensor,
    grads: tuple[Tensor, Tensor, Tensor] | None,
    kernel: Sequence[int],
    window: Sequence[int],
    groups: int,
) -> None:
    maps, offset, mask = inputs
    images, _, rows, columns = offset.shape
    sources = maps.contiguous(), offset.contiguous(), offset if mask is None else mask.contiguous()
    _patches.launch(
        (images * blocks(rows * columns, POSITIONS) * kernel[0] * kernel[1], groups),
        *(*sources, patches, *(grads or sources)),
        *(*maps.shape, rows, columns, *kernel, *window, groups),
        warps=WARPS,
        MODULATED=mask is not None,
        BACKWARD=grads is not None,
        CHANNELS=CHANNELS,
        POSITIONS=POSITIONS,
    )


def deform_conv2d(
    maps: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    window: Sequence[int],
    groups: int,
) -> Tensor:
    """Convolves in the weight's dtype. `window` holds the strides, paddings and dilations."""
    images, _, rows, columns = offset.shape
    filters = weight.flatten(1)
    patches = weight.new_empty(filters.size(1), images * rows * columns)
    _sample((maps, offset, mask), patches, None, weight.shape[2:], window, groups)
    output = weight.new_empty(images, weight.size(0), rows, columns)
    by_image = patches.view(filters.size(1), images, rows * columns).transpose(0, 1)
    torch.bmm(filters.expand(images, -1, -1), by_image, out=output.flatten(2))
    return output


def deform_conv2d_backward(
    grad: Tensor,
    maps: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    window: Sequence[int],
    groups: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of the four tensors. That of no mask is empty."""
    filters, by_filter = weight.flatten(1), grad.transpose(0, 1).flatten(1)
    patches = weight.new_empty(filters.size(1), by_filter.size(1))
    torch.mm(filters.T, by_filter, out=patches)
    grad_maps = maps.new_zeros(maps.shape, dtype=torch.float32)
    grad_offset, grad_weight = offset.new_empty(offset.shape), weight.new_empty(weight.shape)
    grad_mask = offset.new_empty(0) if mask is None else mask.new_empty(mask.shape)
    grads = grad_maps, grad_offset, grad_mask
    _sample((maps, offset, mask), patches, grads, weight.shape[2:], window, groups)
    torch.mm(by_filter, patches.T, out=grad_weight.flatten(1))
    return grad_maps.to(maps.dtype), grad_offset, grad_mask, grad_weight
