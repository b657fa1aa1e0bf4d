"""Overlaps and suppression of boxes whose sides are `x2 - x1 + 1` long."""

import torch
from torch import Tensor

# Boxes that are settled together. A small block keeps its overlaps in a CPU's cache, and with a
# large one a GPU is waited for less often.
_CPU_BLOCK = 128
_GPU_BLOCK = 2048


def areas(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The areas of the intersection and of the union of each pair."""
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = a.T[:4, :, None], b.T[:4].contiguous()
    shared = torch.minimum(ax2, bx2).sub_(torch.maximum(ax1, bx1)).add_(1).clamp_(min=0)
    shared *= torch.minimum(ay2, by2).sub_(torch.maximum(ay1, by1)).add_(1).clamp_(min=0)
    both = (ax2 - ax1 + 1) * (ay2 - ay1 + 1) + (bx2 - bx1 + 1) * (by2 - by1 + 1)
    return shared, both.sub_(shared)


def suppress(boxes: Tensor, threshold: float, at_threshold: bool) -> Tensor:
    """The rows of (N, 4) boxes that stay. With `at_threshold`, an equal overlap drops a box too."""

    def hits(some: Tensor, others: Tensor) -> Tensor:
        overlaps = torch.div(*areas(boxes[some], boxes[others]))
        return overlaps >= threshold if at_threshold else overlaps > threshold

    length = _CPU_BLOCK if boxes.device.type == "cpu" else _GPU_BLOCK
    pending = torch.arange(boxes.size(0), device=boxes.device)
    kept = [pending[:0]]
    while pending.numel():
        block, pending = pending[:length], pending[length:]
        within = hits(block, block).triu(1)
        # Each round settles at least one more box, and a few rounds usually settle all.
        stays = ~within.any(0)
        while not torch.equal(stays, settled := ~(within & stays[:, None]).any(0)):
            stays = settled
        kept.append(block[stays])
        pending = pending[~hits(kept[-1], pending).any(0)]
    return torch.cat(kept)
