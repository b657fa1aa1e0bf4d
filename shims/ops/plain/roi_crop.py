"""Bilinear crops, by a box or by a grid."""

from collections.abc import Sequence

import torch
from torch import Tensor

from migrate.shims.ops.plain.sampling import (
    Taps,
    divided,
    in_steps,
    linear_taps,
    pixel_table,
    sample,
    steps,
)


def crop_and_resize(
    image: Tensor,
    boxes: Tensor,
    indices: Tensor,
    bins: Sequence[int],
    extrapolation_value: float,
) -> Tensor:
    """TensorFlow's crop. Boxes are y1, x1, y2, x2 from 0 to 1. A wrong index gives zeros."""
    table, size = pixel_table(image), image.shape[2:]

    def taps(start: Tensor, end: Tensor, axis: int, exists: Tensor) -> tuple[Taps, Tensor]:
        last, count = size[axis] - 1, bins[axis]
        position = 0.5 * (start + end) * last
        if count > 1:
            position = start * last + steps(count, start) * divided((end - start) * last, count - 1)
        is_outside = (position < 0) | (position > last)
        counts = exists & ~is_outside
        return linear_taps(position, position.floor(), counts, size[axis]), exists & is_outside

    def crop(some: Tensor, index: Tensor) -> Tensor:
        y1, x1, y2, x2 = some.split(1, 1)
        exists = ((index >= 0) & (index < image.size(0))).unsqueeze(1)
        (rows, above), (columns, beside) = taps(y1, y2, 0, exists), taps(x1, x2, 1, exists)
        source = (index.unsqueeze(1) * exists).unsqueeze(2)
        crops = sample(table, size, source, rows.along(2), columns.along(1))
        if not extrapolation_value:
            return crops
        is_outside = above[:, :, None, None] | beside[:, None, :, None]
        return crops.masked_fill(is_outside, extrapolation_value)

    return in_steps(crop, image.dtype, bins[0] * bins[1] * table.size(1), boxes, indices)


def roi_crop(features: Tensor, grid: Tensor) -> Tensor:
    """`grid_sample` with aligned corners, y first, and R / N grids in a row for each image."""
    table, size = pixel_table(features), features.shape[2:]

    def taps(place: Tensor, length: int) -> Taps:
        position = (place + 1) * (length - 1) / 2
        return linear_taps(position, position.floor(), position.isfinite(), length)

    def crop(some: Tensor, index: Tensor) -> Tensor:
        rows, columns = taps(some[..., 0], size[0]), taps(some[..., 1], size[1])
        return sample(table, size, index[:, None, None], rows, columns)

    each = max(grid.size(0) // max(features.size(0), 1), 1)
    indices = torch.arange(grid.size(0), device=grid.device) // each
    cost = grid.size(1) * grid.size(2) * table.size(1)
    return in_steps(crop, features.dtype, cost, grid, indices)
