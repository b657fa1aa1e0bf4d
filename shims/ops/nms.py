"""Overlaps and suppression of boxes whose sides are `x2 - x1 + 1` long."""

from collections.abc import Callable

import torch
from torch import Tensor

from migrate.shims.ops.sampling import require

# Boxes that are settled together. A small block keeps its overlaps in the cache.
_BLOCK = 128


def bbox_overlaps(boxes: Tensor, query_boxes: Tensor) -> Tensor:
    """The (N, K) intersection over union, which is 0 where two boxes do not meet."""
    a, b = (_rows("bbox_overlaps", given, 4) for given in (boxes, query_boxes))
    shared, union = _areas(a, b)
    return torch.where(shared > 0, shared / union, 0)


def nms(boxes: Tensor, threshold: float) -> Tensor:
    """The rows that stay, taken in their order. One goes if its IoU is above the threshold."""
    return _greedy(_rows("nms", boxes, 4), lambda overlap: overlap > threshold)


def nms_by_score(detections: Tensor, threshold: float) -> Tensor:
    """The rows that stay, best score (column 4) first. One goes at the threshold already."""
    rows = _rows("nms_by_score", detections, 5)
    order = rows[:, 4].argsort(descending=True, stable=True)
    return order[_greedy(rows[order], lambda overlap: overlap >= threshold)]


def _rows(op: str, boxes: Tensor, columns: int) -> Tensor:
    boxes = boxes.detach() if boxes.numel() else boxes.new_zeros(0, columns)
    fits = boxes.dim() == 2 and boxes.size(1) >= columns
    require(op, fits, f"rows of at least {columns} columns", boxes)
    return boxes


def _areas(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Of the intersection and of the union of each pair."""
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = a.T[:4, :, None], b.T[:4].contiguous()
    shared = torch.minimum(ax2, bx2).sub_(torch.maximum(ax1, bx1)).add_(1).clamp_(min=0)
    shared *= torch.minimum(ay2, by2).sub_(torch.maximum(ay1, by1)).add_(1).clamp_(min=0)
    both = (ax2 - ax1 + 1) * (ay2 - ay1 + 1) + (bx2 - bx1 + 1) * (by2 - by1 + 1)
    return shared, both.sub_(shared)


def _greedy(boxes: Tensor, suppresses: Callable[[Tensor], Tensor]) -> Tensor:
    def hits(some: Tensor, others: Tensor) -> Tensor:
        return suppresses(torch.div(*_areas(boxes[some], boxes[others])))

    boxes = boxes[:, :4].float()
    pending = torch.arange(boxes.size(0), device=boxes.device)
    kept = [pending[:0]]
    while pending.numel():
        block, pending = pending[:_BLOCK], pending[_BLOCK:]
        within = hits(block, block).triu(1)
        # Each round settles at least one more box, and a few rounds usually settle all.
        stays = ~within.any(0)
        while not torch.equal(stays, settled := ~(within & stays[:, None]).any(0)):
            stays = settled
        kept.append(block[stays])
        pending = pending[~hits(kept[-1], pending).any(0)]
    return torch.cat(kept)
