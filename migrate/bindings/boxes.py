"""NMS and the RoI ops of maskrcnn-benchmark, and their forms in mmdetection 1."""

import torch
from torch import Tensor

from migrate import ops
from migrate.bindings.gradients import gradients


def nms(boxes: Tensor, scores: Tensor, threshold: float, /) -> Tensor:
    """The rows that stay, by index and not by score.

    As in the original, a box goes above the threshold on a GPU, and at it already on a CPU.
    """
    if not boxes.numel():
        return torch.empty(0, dtype=torch.long, device="cpu")
    if boxes.is_cuda:
        order = scores.argsort(descending=True, stable=True)
        kept = order[ops.nms(boxes[order], threshold)]
    else:
        kept = ops.nms_by_score(torch.cat([boxes[:, :4], scores[:, None]], 1), threshold)
    return kept.sort().values


def mmdet_nms(detections: Tensor, threshold: float, /) -> Tensor:
    """`nms` with the scores in column 4."""
    return nms(detections, detections[:, 4] if detections.numel() else detections, threshold)


@torch.no_grad()
def roi_align_forward(
    features: Tensor, rois: Tensor, scale: float, height: int, width: int, ratio: int, /
) -> Tensor:
    return ops.roi_align(features, rois, (height, width), scale, ratio).contiguous()


def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    scale: float,
    height: int,
    width: int,
    batch: int,
    channels: int,
    rows: int,
    columns: int,
    ratio: int,
    /,
) -> Tensor:
    def op(features: Tensor) -> Tensor:
        return ops.roi_align(features, rois, (height, width), scale, ratio)

    # The op is linear, so any features give the same gradient.
    return gradients(op, grad_output, grad_output.new_zeros(batch, channels, rows, columns))[0]


@torch.no_grad()
def roi_pool_forward(
    features: Tensor, rois: Tensor, scale: float, height: int, width: int, /
) -> tuple[Tensor, None]:
    """The maxima, and None for their places, which the backward pass finds again."""
    return ops.roi_pool(features, rois, (height, width), scale).contiguous(), None


def roi_pool_backward(
    grad_output: Tensor,
    features: Tensor,
    rois: Tensor,
    _places: None,
    scale: float,
    height: int,
    width: int,
    /,
    *shape: int,
) -> Tensor:
    if features.shape != shape:
        raise ValueError(f"roi_pool_backward takes the features of the forward pass, of {shape}")

    def op(features: Tensor) -> Tensor:
        return ops.roi_pool(features, rois, (height, width), scale)

    return gradients(op, grad_output, features)[0]


@torch.no_grad()
def mmdet_roi_align_forward(
    features: Tensor,
    rois: Tensor,
    height: int,
    width: int,
    scale: float,
    ratio: int,
    output: Tensor,
    /,
) -> int:
    output.copy_(_align_to_far_edge(features, rois, (height, width), scale, ratio))
    return 1


@torch.no_grad()
def mmdet_roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    height: int,
    width: int,
    scale: float,
    ratio: int,
    grad_features: Tensor,
    /,
) -> int:
    def op(features: Tensor) -> Tensor:
        return _align_to_far_edge(features, rois, (height, width), scale, ratio)

    grad_features += gradients(op, grad_output, torch.zeros_like(grad_features))[0]
    return 1


def _align_to_far_edge(
    features: Tensor, rois: Tensor, bins: tuple[int, int], scale: float, ratio: int
) -> Tensor:
    """`roi_align` with 1 added to the far corner, and with sides that may be shorter than 1."""
    rois = rois.detach().float().reshape(-1, 5)
    rois = rois + rois.new_tensor([0, 0, 0, 1, 1])
    output = ops.roi_align(features, rois, bins, scale, ratio)
    starts = rois[:, 1:3] * scale
    sides = (rois[:, 3:] * scale - starts).clamp(min=0)
    steps = sides / rois.new_tensor(bins[::-1])
    counts = torch.full_like(steps, ratio) if ratio > 0 else steps.ceil()
    is_narrow = (sides < 1).any(1)
    for count in counts[is_narrow].unique(dim=0):
        (chosen,) = torch.where(is_narrow & (counts == count).all(1))
        if count.min() > 0:
            boxes = rois[chosen, 0], starts[chosen], steps[chosen]
            output = output.index_put((chosen,), _mean_of_samples(features, *boxes, bins, count))
        else:  # the kernel divided by its number of samples
            output = output.index_fill(0, chosen, torch.nan)
    return output


def _mean_of_samples(
    features: Tensor,
    images: Tensor,
    starts: Tensor,
    steps: Tensor,
    bins: tuple[int, int],
    count: Tensor,
) -> Tensor:
    """The bins of boxes that the op would widen. Each sample is the middle of a box of side 1."""

    def places(axis: int) -> Tensor:
        samples, step = int(count[axis]), steps[:, axis, None, None]
        edges = torch.arange(bins[1 - axis], device=step.device)[:, None] * step
        inside = (torch.arange(samples, device=step.device) + 0.5) * step / samples
        return starts[:, axis, None, None] + edges + inside

    # The axes are box, row, sample in the row, column, sample in the column.
    x, y = places(0)[:, None, None], places(1)[..., None, None]
    parts = images.view(-1, 1, 1, 1, 1), x - 0.5, y - 0.5, x + 0.5, y + 0.5
    boxes = torch.stack([part.expand(*y.shape[:3], *x.shape[3:]) for part in parts], -1)
    values = ops.roi_align(features, boxes.view(-1, 5), 1, 1.0, 1)
    return values.reshape(*boxes.shape[:-1], -1).mean((2, 4)).permute(0, 3, 1, 2)
