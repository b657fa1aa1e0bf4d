"""`roi_pool`. Its programs share out the work as those in `bins.py` do."""

from collections.abc import Sequence

import torch
import triton.language as tl
from torch import Tensor

from migrate.shims.ops.kernels.bins import Tile
from migrate.shims.ops.kernels.boxes import image_of, pooled_span, sides
from migrate.shims.ops.kernels.launching import Kernel, blocks
from migrate.shims.ops.kernels.memory import read, write

TILE = Tile(channels=8, bins=64, taps=2, warps=4)
BACKWARD_BLOCK = 512


@Kernel
def _maxima(
    features: tl.tensor,
    pooled: tl.tensor,
    places: tl.tensor,
    rois: tl.tensor,
    images: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    scale: tl.tensor,
    CHANNELS: tl.constexpr,
    BINS: tl.constexpr,
    TAPS: tl.constexpr,
) -> None:
    """Writes each bin's maximum, and its place in the plane, which is -1 if there is none."""
    parts = tl.cdiv(rows * columns, BINS)
    box = (tl.program_id(0) // parts).to(tl.int64)
    cell = tl.program_id(0) % parts * BINS + tl.arange(0, BINS)[None, :, None]
    first_channel, channel = tl.program_id(1) * CHANNELS, tl.arange(0, CHANNELS)[:, None, None]
    image = image_of(rois, box, images)
    exists = tl.where(image >= 0, cell < rows * columns, False)
    features += (image * channels + first_channel) * height * width
    planes = tl.minimum(channel, channels - 1 - first_channel) * height * width
    near, far = sides(rois, box, 0)
    top, bottom = pooled_span(near, far, cell // columns, rows, height, scale)
    near, far = sides(rois, box, 1)
    left, right = pooled_span(near, far, cell % columns, columns, width, scale)
    most_y, most_x = tl.max(bottom - top), tl.max(right - left)

    best = tl.full((CHANNELS, BINS, TAPS), float("-inf"), tl.float32)
    place = tl.full((CHANNELS, BINS, TAPS), -1, tl.int32)
    done_y = 0
    while done_y < most_y:
        done_x = 0
        while done_x < most_x:
            y, x = top + done_y, left + done_x + tl.arange(0, TAPS)[None, None, :]
            is_read = (y < bottom) & (x < right) & exists
            values = read(features, planes + (y * width + x), is_read, float("-inf"))
            place = tl.where(values > best, y * width + x, place)
            best = tl.where(values > best, values, best)
            done_x += TAPS
        done_y += 1

    # Each thread holds its first of equals, and the first of those takes the gradient.
    result = tl.max(best, 2, keep_dims=True)
    first = tl.min(tl.where(best == result, place, height * width), 2, keep_dims=True)
    result = tl.where((top < bottom) & (left < right), result, 0.0)
    start, output = (
        (box * channels + first_channel) * rows * columns,
        channel * rows * columns + cell,
    )
    is_output = (cell < rows * columns) & (first_channel + channel < channels)
    write(pooled + start, output, is_output, tl.where(exists, result, float("nan")))
    write(places + start, output, is_output, first)


@Kernel
def _scatter(
    sums: tl.tensor,
    grad: tl.tensor,
    places: tl.tensor,
    rois: tl.tensor,
    images: tl.tensor,
    channels: tl.tensor,
    pixels: tl.tensor,
    bins: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Adds the gradient of each bin to the pixel that held its maximum."""
    parts = tl.cdiv(channels * bins, BLOCK)
    box = (tl.program_id(0) // parts).to(tl.int64)
    nth = tl.program_id(0) % parts * BLOCK + tl.arange(0, BLOCK)
    is_output = nth < channels * bins
    place = tl.load(places + box * channels * bins + nth, is_output, -1)
    gradient = tl.load(grad + box * channels * bins + nth, is_output).to(tl.float32)
    image = image_of(rois, box, images)
    target = sums + (image * channels + nth // bins) * pixels + place
    tl.atomic_add(target, gradient, place >= 0, sem="relaxed")


def max_of_bins(
    features: Tensor, rois: Tensor, bins: Sequence[int], scale: float
) -> tuple[Tensor, Tensor]:
    """The maxima, and where each lies in its plane."""
    count, channels = rois.size(0), features.size(1)
    pooled = features.new_empty(count, channels, *bins)
    places = torch.empty_like(pooled, dtype=torch.int32)
    _maxima.launch(
        (count * blocks(bins[0] * bins[1], TILE.bins), blocks(channels, TILE.channels)),
        *(features.contiguous(), pooled, places, rois.contiguous()),
        *(*features.shape, *bins, scale),
        warps=TILE.warps,
        CHANNELS=TILE.channels,
        BINS=TILE.bins,
        TAPS=TILE.taps,
    )
    return pooled, places


def max_of_bins_backward(
    grad: Tensor, rois: Tensor, places: Tensor, shape: Sequence[int]
) -> Tensor:
    """The gradient of features of that shape."""
    count, channels, rows, columns = grad.shape
    sums = grad.new_zeros(shape, dtype=torch.float32)
    _scatter.launch(
        (count * blocks(channels * rows * columns, BACKWARD_BLOCK),),
        *(sums, grad.contiguous(), places.contiguous(), rois.contiguous()),
        *(shape[0], channels, shape[2] * shape[3], rows * columns),
        BLOCK=BACKWARD_BLOCK,
    )
    return sums.to(grad.dtype)
