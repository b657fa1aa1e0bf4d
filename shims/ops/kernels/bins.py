"""The RoI ops whose bins are weighted sums of pixels, which are all but `roi_pool`.

A program takes some channels of some bins of one box. Neighbouring threads take neighbouring taps
of a row, so that they share cache lines, and each thread uses its tap for all of the channels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from migrate.shims.ops.kernels.boxes import find_tap, image_of, place_bins
from migrate.shims.ops.kernels.launching import Kernel, blocks
from migrate.shims.ops.kernels.memory import add, read, write


class Tile(NamedTuple):
    """The channels, bins and taps in a row that one program works on at once, and its warps."""

    channels: int
    bins: int
    taps: int
    warps: int


ONE_SAMPLE = Tile(channels=16, bins=64, taps=2, warps=4)
TILES = {
    "roi_align": Tile(channels=16, bins=64, taps=4, warps=8),
    "ps_roi_pool": Tile(channels=16, bins=64, taps=4, warps=8),
    "roi_align_corners": ONE_SAMPLE,
    "crop_and_resize": ONE_SAMPLE,
    "roi_crop": ONE_SAMPLE,
}


@Kernel
def _bins(
    features: tl.tensor,
    pooled: tl.tensor,
    boxes: tl.tensor,
    indices: tl.tensor,
    images: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    scale: tl.tensor,
    samples: tl.tensor,
    fill: tl.tensor,
    OP: tl.constexpr,
    BACKWARD: tl.constexpr,
    CHANNELS: tl.constexpr,
    BINS: tl.constexpr,
    TAPS: tl.constexpr,
) -> None:
    """Sums `features` into `pooled`. Backward, both are gradients, and values go the other way."""
    parts = tl.cdiv(rows * columns, BINS)
    box = (tl.program_id(0) // parts).to(tl.int64)
    cell = tl.program_id(0) % parts * BINS + tl.arange(0, BINS)[None, :, None]
    first_channel, channel = tl.program_id(1) * CHANNELS, tl.arange(0, CHANNELS)[:, None, None]
    is_output = (cell < rows * columns) & (first_channel + channel < channels)
    pooled += (box * channels + first_channel) * (rows * columns)
    output = channel * (rows * columns) + cell
    is_bin = cell < rows * columns
    cell = tl.minimum(cell, rows * columns - 1)
    row, column = cell // columns, cell % columns

    if OP == "crop_and_resize" or OP == "roi_crop":
        image = tl.load(indices + box)
    else:
        image = image_of(boxes, box, images)
    exists = tl.where((image >= 0) & (image < images), is_bin, False)
    plane, origin = height * width, 0
    if OP == "ps_roi_pool":  # `samples` is the group size, and each bin has a plane of its own
        plane, origin = plane * samples * samples, (row * samples + column) * plane
    features += (image * channels + first_channel) * plane
    # Channels past the last repeat it, so that they need no mask of their own.
    planes = tl.minimum(channel, channels - 1 - first_channel) * plane
    if OP == "roi_crop":
        row, column, rows, columns = cell, cell, rows * columns, rows * columns
    top, tall, down, first_y, taps_y = place_bins(
        boxes, box, row, rows, height, scale, samples, OP, 0
    )
    left, wide, across, first_x, taps_x = place_bins(
        boxes, box, column, columns, width, scale, samples, OP, 1
    )
    if OP == "roi_align" or OP == "ps_roi_pool":
        most_y, most_x = tl.max(taps_y), tl.max(taps_x)
    else:
        most_y, most_x = 2, 2

    if BACKWARD:
        gradient = read(pooled, output, is_output, 0.0)
    sums = tl.zeros((CHANNELS, BINS, TAPS), tl.float32)
    done_x = 0
    while done_x < most_x:
        tap_x = done_x + tl.arange(0, TAPS)[None, None, :]
        x, weight_x, reads_x = find_tap(tap_x, left, wide, across, first_x, taps_x, width, OP)
        tap_y = 0
        while tap_y < most_y:
            y, weight_y, reads_y = find_tap(tap_y, top, tall, down, first_y, taps_y, height, OP)
            pixels, is_read = planes + (origin + y * width + x), reads_y & reads_x & exists
            if BACKWARD:
                add(features, pixels, is_read & is_output, gradient * (weight_y * weight_x))
            else:
                sums += read(features, pixels, is_read, 0.0) * (weight_y * weight_x)
            tap_y += 1
        done_x += TAPS

    if not BACKWARD:
        result = tl.sum(sums, 2, keep_dims=True)
        if OP == "crop_and_resize":
            is_outside = (top < 0) | (top > height - 1) | (left < 0) | (left > width - 1)
            result = tl.where(is_outside & exists, fill, result)
        else:
            result = tl.where(exists, result, float("nan"))
        write(pooled, output, is_output, result)


def _launch(
    features: Tensor,
    pooled: Tensor,
    boxes: Tensor,
    indices: Tensor | None,
    op: str,
    numbers: tuple[float, int, float],
    backward: bool,
) -> None:
    tile, boxes = TILES[op], boxes.contiguous()
    count, channels, rows, columns = pooled.shape
    _bins.launch(
        (count * blocks(rows * columns, tile.bins), blocks(channels, tile.channels)),
        *(features, pooled, boxes, boxes if indices is None else indices.contiguous()),
        *(features.size(0), channels, *features.shape[2:], rows, columns, *numbers),
        warps=tile.warps,
        OP=op,
        BACKWARD=backward,
        CHANNELS=tile.channels,
        BINS=tile.bins,
        TAPS=tile.taps,
    )


def sum_of_bins(
    features: Tensor,
    boxes: Tensor,
    indices: Tensor | None,
    shape: Sequence[int],
    op: str,
    scale: float,
    samples: int,
    fill: float,
) -> Tensor:
    """The result of `op`, whose (C, h, w) for each box are given as `shape`."""
    pooled = features.new_empty(boxes.size(0), *shape)
    _launch(features.contiguous(), pooled, boxes, indices, op, (scale, samples, fill), False)
    return pooled


def sum_of_bins_backward(
    grad: Tensor,
    boxes: Tensor,
    indices: Tensor | None,
    shape: Sequence[int],
    op: str,
    scale: float,
    samples: int,
) -> Tensor:
    """The gradient of features of that shape."""
    sums = grad.new_zeros(shape, dtype=torch.float32)
    _launch(sums, grad.contiguous(), boxes, indices, op, (scale, samples, 0.0), True)
    return sums.to(grad.dtype)
