"""The maximum or mean of each bin of a box, as in Fast R-CNN and R-FCN."""

from collections.abc import Sequence

import torch
from torch import Tensor

from migrate.shims.ops.sampling import (
    checked_rois,
    divided,
    in_steps,
    most_pixels,
    pair,
    pixel_table,
    require,
    rounded,
    steps,
    windows,
)


def roi_pool(
    features: Tensor, rois: Tensor, output_size: int | Sequence[int], spatial_scale: float
) -> Tensor:
    """The maximum of each bin, as (R, C, h, w). An empty bin gives 0."""
    return max_of_bins(features, rois, pair(output_size), spatial_scale, rounds_edges=False)


def max_of_bins(
    features: Tensor, rois: Tensor, bins: tuple[int, int], scale: float, rounds_edges: bool
) -> Tensor:
    """With `rounds_edges` the far corner is left out, and bins do not overlap."""
    rois = checked_rois("roi_pool", features, rois, bins)
    table, size = pixel_table(features), features.shape[2:]

    def edges(start: Tensor, end: Tensor, count: int) -> tuple[Tensor, Tensor]:
        side = (end - start + (not rounds_edges)).clamp(min=1)
        cuts = steps(count + 1, side) * divided(side, count)
        if rounds_edges:
            return start + rounded(cuts[:, :-1]), start + rounded(cuts[:, 1:])
        return start + cuts[:, :-1].floor(), start + cuts[:, 1:].ceil()

    def pool(some: Tensor) -> Tensor:
        x1, y1, x2, y2 = rounded(some[:, 1:] * scale).split(1, 1)
        found = windows(edges(y1, y2, bins[0]), edges(x1, x2, bins[1]), size)
        return found.reduce(table, some[:, 0].long()[found.box], size, "max", None)

    return in_steps(pool, bins[0] * bins[1] * table.size(1) + most_pixels(size, bins), rois)


def ps_roi_pool(
    features: Tensor,
    rois: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float,
    group_size: int,
    output_dim: int,
) -> Tensor:
    """The mean of each bin over channels of its own, as (R, output_dim, h, w)."""
    bins, groups = pair(output_size), group_size * group_size
    rois = checked_rois("ps_roi_pool", features, rois, bins)
    wanted = f"{output_dim * groups} channels for this output_dim and group_size"
    require("ps_roi_pool", features.size(1) == output_dim * groups, wanted, features)
    require("ps_roi_pool", max(bins) <= group_size, "no more bins on an axis than group_size")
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

    return in_steps(pool, bins[0] * bins[1] * output_dim + most_pixels(size, bins), rois)
