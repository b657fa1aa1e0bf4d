"""The RoI ops and NMS on one thread, beside the obvious loop over boxes.

Usage: python -m benchmarks.ops
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.memory import peak_tensor_bytes
from benchmarks.timing import Row, best, print_rows
from migrate import ops

FEATURES, BOXES, BINS, STRIDE = (1, 1024, 38, 50), 300, 7, 16

Op = Callable[[Tensor, Tensor], Tensor]


def random_rois(count: int) -> Tensor:
    size = torch.tensor([FEATURES[3], FEATURES[2]]) * STRIDE - STRIDE
    corners = (torch.rand(count, 2, 2) * size).sort(1).values
    return F.pad(corners.flatten(1), (1, 0))


def looped(resize: Callable[[Tensor], Tensor], features: Tensor, rois: Tensor) -> Tensor:
    """Near enough to time, though not the kernels' numbers."""
    corners = (rois[:, 1:] / STRIDE).round().long().tolist()
    return torch.cat([resize(features[..., y : y2 + 1, x : x2 + 1]) for x, y, x2, y2 in corners])


def looped_nms(boxes: Tensor, threshold: float) -> list[int]:
    kept, pending = [], torch.arange(len(boxes))
    while len(pending):
        kept.append(int(pending[0]))
        overlaps = ops.bbox_overlaps(boxes[pending[:1]], boxes[pending[1:]])[0]
        pending = pending[1:][overlaps <= threshold]
    return kept


def crop_and_resize(features: Tensor, rois: Tensor) -> Tensor:
    boxes = rois[:, [2, 1, 4, 3]] / STRIDE / torch.tensor(FEATURES[2:] * 2)
    return ops.crop_and_resize(features, boxes, rois[:, 0], BINS)


def both_passes(op: Op, features: Tensor, rois: Tensor) -> None:
    output = op(features.clone().requires_grad_(), rois)
    output.backward(torch.ones_like(output))


def rows() -> Iterator[Row]:
    features, rois = torch.randn(FEATURES), random_rois(BOXES)
    pool = partial(F.adaptive_max_pool2d, output_size=BINS)
    resize = partial(F.interpolate, size=BINS, mode="bilinear", align_corners=True)
    cases: dict[str, tuple[Op, Callable[[Tensor], Tensor]]] = {
        "roi_pool": (lambda x, r: ops.roi_pool(x, r, BINS, 1 / STRIDE), pool),
        "roi_align_corners": (lambda x, r: ops.roi_align_corners(x, r, BINS, 1 / STRIDE), resize),
        "roi_align": (lambda x, r: ops.roi_align(x, r, BINS, 1 / STRIDE, 2), resize),
        "crop_and_resize": (crop_and_resize, resize),
    }
    for name, (op, each) in cases.items():
        forward = partial(op, features, rois)
        ours, theirs = best(forward, partial(looped, each, features, rois))
        yield Row(f"`{name}`", "a loop over boxes", ours, theirs, None)
        megabytes = peak_tensor_bytes(forward) / 1e6
        yield Row(f"`{name}`, memory", "the limit", megabytes, 250, 1, "MB")
        megabytes = peak_tensor_bytes(partial(both_passes, op, features, rois)) / 1e6
        yield Row(f"`{name}`, memory with backward", "the limit", megabytes, 600, 1, "MB")
    boxes = random_rois(12_000)[:, 1:]
    assert ops.nms(boxes, 0.7).tolist() == looped_nms(boxes, 0.7)
    ours, theirs = best(partial(ops.nms, boxes, 0.7), partial(looped_nms, boxes, 0.7))
    yield Row("`nms` of 12,000 boxes", "a loop over boxes", ours, theirs, None)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    sys.exit(print_rows(rows()))
