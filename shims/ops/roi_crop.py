"""Bilinear crops, by a box or by a grid."""

from collections.abc import Sequence

import torch
from torch import Tensor

from migrate.shims.ops import operators
from migrate.shims.ops.arguments import pair, require
from migrate.shims.ops.dispatch import takes_kernel
from migrate.shims.ops.plain import roi_crop as plain


def crop_and_resize(
    image: Tensor,
    boxes: Tensor,
    box_index: Tensor,
    output_size: int | Sequence[int],
    extrapolation_value: float = 0,
) -> Tensor:
    """TensorFlow's crop. Boxes are y1, x1, y2, x2 from 0 to 1. A wrong index gives zeros."""
    bins = pair(output_size)
    boxes = boxes.detach().float() if boxes.numel() else image.new_zeros(0, 4).float()
    fits = image.dim() == 4 and boxes.shape[1:] == (4,) and box_index.numel() >= boxes.size(0)
    wanted = "an (N, C, H, W) image, (R, 4) boxes and R indices"
    require("crop_and_resize", fits, wanted, image, boxes, box_index)
    require("crop_and_resize", min(bins) > 0, f"an output size of at least 1, not {bins}")
    indices = box_index.flatten()[: boxes.size(0)].to(boxes.device, torch.long)
    if takes_kernel("crop_and_resize", image, boxes):
        return operators.crop_and_resize(image, boxes, indices, bins, extrapolation_value)
    return plain.crop_and_resize(image, boxes, indices, bins, extrapolation_value)


def roi_crop(features: Tensor, grid: Tensor) -> Tensor:
    """`grid_sample` with aligned corners, y first, and R / N grids in a row for each image.

    The grid gets no gradient.
    """
    fits = features.dim() == grid.dim() == 4 and grid.size(3) == 2
    fits = fits and grid.size(0) % max(features.size(0), 1) == 0
    wanted = "(N, C, H, W) features and an (R, h, w, 2) grid, with R a multiple of N"
    require("roi_crop", fits, wanted, features, grid)
    grid = grid.detach().float()
    if takes_kernel("roi_crop", features, grid):
        return operators.roi_crop(features, grid)
    return plain.roi_crop(features, grid)
