"""The maximum or mean of each bin of a box, as in Fast R-CNN and R-FCN."""

from collections.abc import Sequence

import torch
from torch import Tensor

from migrate.shims.ops.plain.sampling import (
    divided,
    in_steps,
    most_pixels,
    pixel_table,
    rounded,
    steps,
    windows,
)


def roi_pool(features: Tensor, rois: Tensor, bins: Sequence[int], spatial_scale: float) -> Tensor:
    """The maximum of each bin, with Fast R-CNN's edges."""
    return max_of_bins(features, rois, bins, spatial_scale, rounds_edges=False)


def max_of_bins(
    features: Tensor, rois: Tensor, bins: Sequence[int], scale: float, rounds_edges: bool
) -> Tensor:
    """The maximum of each bin. `rounds_edges` leaves out the far corner, and any overlap."""
    table, size = pixel_table(features), features.shape[2:]

    def edges(start: Tensor, end: Tensor, count: int) -> tuple[Tensor, Tensor]:
        side = (end - start + (0 if rounds_edges else 1)).clamp(min=1)
        cuts = steps(count + 1, side) * divided(side, count)
        if rounds_edges:
            return start + rounded(cuts[:, :-1]), start + rounded(cuts[:, 1:])
        return start + cuts[:, :-1].floor(), start + cuts[:, 1:].ceil()

    def pool(some: Tensor) -> Tensor:
        x1, y1, x2, y2 = rounded(some[:, 1:] * scale).split(1, 1)
        found = windows(edges(y1, y2, bins[0]), edges(x1, x2, bins[1]), size)
        return found.reduce(table, some[:, 0].long()[found.box], size, "max", None)

    return in_steps(
        pool, features.dtype, bins[0] * bins[1] * table.size(1) + most_pixels(size, bins), rois
    )


def ps_roi_pool(
    features: Tensor,
    rois: Tensor,
    bins: Sequence[int],
    spatial_scale: float,
    group_size: int,
) -> Tensor:
    """The mean of each bin over channels of its own, as (R, output_dim, h, w)."""
    groups = group_size * group_size
    output_dim = features.size(1) // groups
    size = features.shape[2:]
    table = pixel_table(features.unflatten(1, (output_dim, groups)).transpose(1, 2).flatten(0, 1))

    def edges(near: Tensor, far: Tensor, count: int) -> tuple[Tensor, Tensor]:
        start, end = near * spatial_scale, (far + 1) * spatial_scale
        cuts = steps(count + 1, start) * divided((end - start).clamp(min=0.1), count) + start
        return torch.floor(cuts[:, :-1]), torch.ceil(cuts[:, 1:])

    def pool(some: Tensor) -> Tensor:
        x1, y1, x2, y2 = rounded(some[:, 1:]).split(1, 1)
        found = windows(edges(y1, y2, bins[0]), edges(x1, x2, bins[1]), size)
        plane = some[:, 0].long()[found.box] * groups
        plane += found.bin_row * group_size + found.bin_column
        return found.reduce(table, plane, size, "mean", None)

    return in_steps(
        pool, features.dtype, bins[0] * bins[1] * output_dim + most_pixels(size, bins), rois
    )
