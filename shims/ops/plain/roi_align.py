"""Two different kernels that both went by the name RoIAlign."""

from collections.abc import Sequence

import torch
from torch import Tensor

from migrate.shims.ops.plain.sampling import (
    Taps,
    divided,
    in_steps,
    linear_taps,
    most_pixels,
    pixel_table,
    sample,
    steps,
    windows,
)

# Adaptive samples lie over half a pixel apart, so this many in a row cover a pixel's reach.
_NEAR_SAMPLES = 6


def roi_align_corners(
    features: Tensor, rois: Tensor, bins: Sequence[int], spatial_scale: float
) -> Tensor:
    """One bilinear sample for each output, from the near corner to one pixel past the far one."""
    table, size = pixel_table(features), features.shape[2:]

    def taps(start: Tensor, end: Tensor, axis: int) -> Taps:
        gap = divided((end - start + 1).clamp(min=0), bins[axis] - 1)
        position = steps(bins[axis], gap) * gap + start
        low = position.floor().clamp(max=size[axis] - 2)  # past the last pixel it extrapolates
        return linear_taps(position, low, (position >= 0) & (position < size[axis]), size[axis])

    def align(some: Tensor) -> Tensor:
        x1, y1, x2, y2 = (some[:, 1:] * spatial_scale).split(1, 1)
        image = some[:, 0, None, None].long()
        return sample(table, size, image, taps(y1, y2, 0).along(2), taps(x1, x2, 1).along(1))

    return in_steps(align, features.dtype, bins[0] * bins[1] * table.size(1), rois)


def roi_align(
    features: Tensor,
    rois: Tensor,
    bins: Sequence[int],
    spatial_scale: float,
    sampling_ratio: int,
) -> Tensor:
    """The mean of `sampling_ratio` squared samples in each bin; if that is 0, of one a pixel."""
    table, size = pixel_table(features), features.shape[2:]

    def align(some: Tensor) -> Tensor:
        x1, y1, x2, y2 = (some[:, 1:] * spatial_scale).split(1, 1)
        axes = (*_bins(y1, y2, bins[0]), size[0]), (*_bins(x1, x2, bins[1]), size[1])
        image = some[:, 0].long()
        if sampling_ratio > 0:
            rows, columns = (_even_taps(*axis, sampling_ratio) for axis in axes)
            return sample(table, size, image[:, None, None], rows.along(2), columns.along(1))
        down, across = (_adaptive_weights(*axis) for axis in axes)
        found = windows(_reach(*axes[0]), _reach(*axes[1]), size)
        weights = down[found.box, found.bin_row, found.y]
        weights *= across[found.box, found.bin_column, found.x]
        return found.reduce(table, image[found.box], size, "sum", weights.to(table.dtype))

    cost = bins[0] * bins[1] * table.size(1)
    return in_steps(
        align, features.dtype, cost if sampling_ratio > 0 else cost + most_pixels(size, bins), rois
    )


def _bins(start: Tensor, end: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Where each bin starts, as (R, count, 1), and how long they are, as (R, 1, 1)."""
    length = divided((end - start).clamp(min=1), count)
    return (start + steps(count, start) * length).unsqueeze(2), length.unsqueeze(2)


def _clamped(position: Tensor, size: int) -> tuple[Tensor, Tensor]:
    return position.clamp(0, size - 1), (position >= -1) & (position <= size)


def _even_taps(start: Tensor, length: Tensor, size: int, samples: int) -> Taps:
    offsets = divided((steps(samples, start) + 0.5) * length, samples)
    position, counts = _clamped(start + offsets, size)
    pixels, weights = linear_taps(position, position.floor(), counts, size)
    return Taps(pixels.flatten(2), weights.flatten(2) / samples)


def _adaptive_weights(start: Tensor, length: Tensor, size: int) -> Tensor:
    """Each pixel's share of each bin, as (R, bins, size).

    A box sets its own number of samples, so this goes by pixel, whose number is known.
    """
    start, length, pixel = start.unsqueeze(3), length.unsqueeze(3), steps(size, start)[:, None]
    samples = length.ceil()
    first = ((pixel - 1 - start) * samples / length - 0.5).floor().clamp(min=0)
    nth = first + steps(_NEAR_SAMPLES, start)
    position, counts = _clamped(start + (nth + 0.5) * length / samples, size)
    shares = (1 - (position - pixel).abs()).clamp(min=0) / samples
    return torch.where(counts & (nth < samples), shares, 0).sum(3)


def _reach(start: Tensor, length: Tensor, size: int) -> tuple[Tensor, Tensor]:
    first, last = (edge.squeeze(2).floor().clamp(0, size - 1) for edge in (start, start + length))
    return first, last + 2
