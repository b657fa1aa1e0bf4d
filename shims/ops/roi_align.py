"""Two different kernels that both went by the name RoIAlign."""

from collections.abc import Sequence

from torch import Tensor

from migrate.shims.ops import operators
from migrate.shims.ops.arguments import checked_rois, pair, require
from migrate.shims.ops.dispatch import takes_kernel
from migrate.shims.ops.plain import roi_align as plain


def roi_align_corners(
    features: Tensor, rois: Tensor, output_size: int | Sequence[int], spatial_scale: float
) -> Tensor:
    """One bilinear sample for each output, from the near corner to one pixel past the far one."""
    bins = pair(output_size)
    rois = checked_rois("roi_align_corners", features, rois, bins)
    require("roi_align_corners", min(bins) > 1, f"an output size of at least 2, not {bins}")
    if takes_kernel("roi_align_corners", features, rois):
        return operators.roi_align_corners(features, rois, bins, spatial_scale)
    return plain.roi_align_corners(features, rois, bins, spatial_scale)


def roi_align(
    features: Tensor,
    rois: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float,
    sampling_ratio: int,
) -> Tensor:
    """The mean of `sampling_ratio` squared samples in each bin; if that is 0, of one a pixel."""
    bins = pair(output_size)
    rois = checked_rois("roi_align", features, rois, bins)
    if takes_kernel("roi_align", features, rois):
        return operators.roi_align(features, rois, bins, spatial_scale, sampling_ratio)
    return plain.roi_align(features, rois, bins, spatial_scale, sampling_ratio)
