"""The maximum or mean of each bin of a box, as in Fast R-CNN and R-FCN."""

from collections.abc import Sequence

from torch import Tensor

from migrate.shims.ops import operators
from migrate.shims.ops.arguments import checked_rois, pair, require
from migrate.shims.ops.dispatch import takes_kernel
from migrate.shims.ops.plain import roi_pool as plain


def roi_pool(
    features: Tensor, rois: Tensor, output_size: int | Sequence[int], spatial_scale: float
) -> Tensor:
    """The maximum of each bin, as (R, C, h, w). An empty bin gives 0."""
    bins = pair(output_size)
    rois = checked_rois("roi_pool", features, rois, bins)
    if takes_kernel("roi_pool", features, rois):
        return operators.roi_pool(features, rois, bins, spatial_scale)
    return plain.roi_pool(features, rois, bins, spatial_scale)


def ps_roi_pool(
    features: Tensor,
    rois: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float,
    group_size: int,
    output_dim: int,
) -> Tensor:
    """The mean of each bin over channels of its own, as (R, output_dim, h, w)."""
    bins, groups = pair(output_size), int(group_size) ** 2
    rois = checked_rois("ps_roi_pool", features, rois, bins)
    wanted = f"{output_dim * groups} channels for this output_dim and group_size"
    require("ps_roi_pool", features.size(1) == output_dim * groups, wanted, features)
    require("ps_roi_pool", max(bins) <= group_size, "no more bins on an axis than group_size")
    if takes_kernel("ps_roi_pool", features, rois):
        return operators.ps_roi_pool(features, rois, bins, spatial_scale, int(group_size))
    return plain.ps_roi_pool(features, rois, bins, spatial_scale, int(group_size))
