"""Overlaps and suppression of boxes whose sides are `x2 - x1 + 1` long."""

import torch
from torch import Tensor

from migrate.shims.ops import operators
from migrate.shims.ops.arguments import require
from migrate.shims.ops.dispatch import takes_kernel
from migrate.shims.ops.plain import nms as plain
from migrate.shims.ops.plain.sampling import at_least_float32


def bbox_overlaps(boxes: Tensor, query_boxes: Tensor) -> Tensor:
    """The (N, K) intersection over union, which is 0 where two boxes do not meet."""
    a, b = (_rows("bbox_overlaps", given, 4) for given in (boxes, query_boxes))
    dtype = torch.promote_types(a.dtype, b.dtype)
    # The area of a box of 256 pixels a side is too large for half precision.
    shared, union = plain.areas(at_least_float32(a), at_least_float32(b))
    overlaps = torch.where(shared > 0, shared / union, 0)
    return overlaps.to(dtype) if dtype.is_floating_point else overlaps


def nms(boxes: Tensor, threshold: float) -> Tensor:
    """The rows that stay, taken in their order. One goes if its IoU is above the threshold."""
    return _greedy(_rows("nms", boxes, 4), threshold, at_threshold=False)


def nms_by_score(detections: Tensor, threshold: float) -> Tensor:
    """The rows that stay, best score (column 4) first. One goes at the threshold already."""
    rows = _rows("nms_by_score", detections, 5)
    order = rows[:, 4].argsort(descending=True, stable=True)
    return order[_greedy(rows[order], threshold, at_threshold=True)]


def _rows(op: str, boxes: Tensor, columns: int) -> Tensor:
    boxes = boxes.detach() if boxes.numel() else boxes.new_zeros(0, columns)
    fits = boxes.dim() == 2 and boxes.size(1) >= columns
    require(op, fits, f"rows of at least {columns} columns", boxes)
    return boxes


def _greedy(boxes: Tensor, threshold: float, at_threshold: bool) -> Tensor:
    boxes = boxes[:, :4].float()
    form = operators.suppress if takes_kernel("nms", boxes) else plain.suppress
    return form(boxes, float(threshold), at_threshold)
