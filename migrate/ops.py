"""The compiled ops of old repos, in plain torch and with their numbers. See docs/ops.md."""

from migrate.shims.ops.deformable import deform_conv2d, modulated_deform_conv2d
from migrate.shims.ops.flow import correlation
from migrate.shims.ops.layers import activated_batch_norm, reorg
from migrate.shims.ops.losses import ctc_loss, nn_distance
from migrate.shims.ops.nms import bbox_overlaps, nms, nms_by_score
from migrate.shims.ops.roi_align import roi_align, roi_align_corners
from migrate.shims.ops.roi_crop import crop_and_resize, roi_crop
from migrate.shims.ops.roi_pool import ps_roi_pool, roi_pool

__all__ = [
    "activated_batch_norm",
    "bbox_overlaps",
    "correlation",
    "crop_and_resize",
    "ctc_loss",
    "deform_conv2d",
    "modulated_deform_conv2d",
    "nms",
    "nms_by_score",
    "nn_distance",
    "ps_roi_pool",
    "reorg",
    "roi_align",
    "roi_align_corners",
    "roi_crop",
    "roi_pool",
]
