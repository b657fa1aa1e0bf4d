"""Warping an image by a flow."""

import torch
from torch import Tensor

from migrate.shims.ops.plain.sampling import at_least_float32


def warp(source: Tensor, flow: Tensor, bilinear: bool) -> Tensor:
    """Warps an image as `Resample2d` describes."""
    whole, flow = at_least_float32(source), at_least_float32(flow)
    x = flow[:, 0] + torch.arange(flow.size(3), device=flow.device)
    y = flow[:, 1] + torch.arange(flow.size(2), device=flow.device).unsqueeze(1)
    if whole.shape[2:] == flow.shape[2:]:
        image, warped = whole, _interpolated(whole, y, x)
    else:
        image = whole.detach()[..., : flow.size(2), : flow.size(3)]
        for_gradient = _interpolated(whole, y.detach(), x.detach())
        warped = _interpolated(image, y, x) + (for_gradient - for_gradient.detach())
    if not bilinear:
        left, top = x.detach().floor(), y.detach().floor()
        nearest = _pixels(image, top + (y - top >= 0.5), left + (x - left >= 0.5))
        warped = nearest.detach() + (warped - warped.detach())
    return warped.to(source.dtype)


def _pixels(image: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """The image at whole (N, H, W) coordinates, clamped to its border."""
    height, width = image.shape[2:]
    index = rows.long().clamp(0, height - 1) * width + columns.long().clamp(0, width - 1)
    index = index.flatten(1).unsqueeze(1).expand(-1, image.size(1), -1)
    return torch.unflatten(image.flatten(2).gather(2, index), 2, rows.shape[1:])


def _interpolated(image: Tensor, y: Tensor, x: Tensor) -> Tensor:
    left, top = x.detach().floor(), y.detach().floor()
    across, down = ((part.unsqueeze(1).to(image.dtype)) for part in (x - left, y - top))
    upper = _pixels(image, top, left).lerp(_pixels(image, top, left + 1), across)
    lower = _pixels(image, top + 1, left).lerp(_pixels(image, top + 1, left + 1), across)
    return upper.lerp(lower, down)
