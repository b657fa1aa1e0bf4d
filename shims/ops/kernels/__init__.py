"""The ops as Triton kernels. Only this package imports Triton, and it is imported on first use.

The kernels read float32, half and bfloat16, and compute in float32. They loop with `while`, since
Triton's interpreter cannot take a bound of `range` from a tensor in every release.
"""

from migrate.shims.ops.kernels.bins import sum_of_bins, sum_of_bins_backward
from migrate.shims.ops.kernels.correlation import correlate, correlate_backward
from migrate.shims.ops.kernels.deformable import deform_conv2d, deform_conv2d_backward
from migrate.shims.ops.kernels.maxima import max_of_bins, max_of_bins_backward
from migrate.shims.ops.kernels.nearest import nearest
from migrate.shims.ops.kernels.nms import survivors
from migrate.shims.ops.kernels.warp import warp, warp_backward

__all__ = [
    "correlate",
    "correlate_backward",
    "deform_conv2d",
    "deform_conv2d_backward",
    "max_of_bins",
    "max_of_bins_backward",
    "nearest",
    "sum_of_bins",
    "sum_of_bins_backward",
    "survivors",
    "warp",
    "warp_backward",
]
