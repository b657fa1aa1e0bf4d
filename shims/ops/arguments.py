"""Checks the arguments of the ops."""

from collections.abc import Sequence

import torch
from torch import Tensor


def require(op: str, holds: bool, wanted: str, *given: Tensor) -> None:
    if not holds:
        shapes = " and ".join(str(list(tensor.shape)) for tensor in given)
        raise ValueError(f"{op} takes {wanted}" + (f", not {shapes}" if given else ""))


def pair(value: int | Sequence[int]) -> tuple[int, int]:
    first, second = value if isinstance(value, Sequence) else (value, value)
    return int(first), int(second)


def checked_rois(op: str, features: Tensor, rois: Tensor, bins: Sequence[int]) -> Tensor:
    """The rows of image, x1, y1, x2, y2 in float32, in which the kernels worked out coordinates."""
    rois = rois.detach().float() if rois.numel() else features.new_zeros(0, 5).float()
    fits = features.dim() == 4 and rois.dim() == 2 and rois.size(1) == 5
    require(op, fits, "(N, C, H, W) features and (R, 5) rois", features, rois)
    require(op, min(bins) > 0, f"an output size of at least 1, not {tuple(bins)}")
    if rois.device.type == "cpu" and not torch.compiler.is_compiling():
        is_inside = bool(((rois[:, 0] > -1) & (rois[:, 0] < features.size(0))).all())
        require(op, is_inside, f"rois that each name one of the {features.size(0)} images")
    return rois
