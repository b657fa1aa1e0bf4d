"""Convolutions whose taps are moved by learnt offsets. The two differ along the border."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from migrate.shims.ops.plain.sampling import (
    Taps,
    at_least_float32,
    linear_taps,
    pixel_table,
    sample,
    steps,
)


def deform_conv2d(
    maps: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    """The first version if there is no mask, and otherwise DCNv2 without its bias."""
    batch, size, kernel, out = maps.size(0), maps.shape[2:], weight.shape[2:], offset.shape[2:]

    def taps(position: Tensor, size: int) -> Taps:
        if mask is not None:
            return linear_taps(position, position.detach().floor(), position > -1, size)
        counts = (position >= 0) & (position < size)
        position = torch.where(position >= size - 1, size - 1, position)
        return linear_taps(position, position.detach().floor(), counts, size)

    def by_tap(channels: Tensor) -> Tensor:
        """As (N, out rows, out columns, groups, kernel rows, kernel columns, the rest)."""
        return torch.unflatten(channels.permute(0, 2, 3, 1), 3, (groups, *kernel, -1))

    shifts = by_tap(at_least_float32(offset))
    y, x = (
        (steps(count, shifts) * step - pad)[:, None] + steps(k, shifts) * gap
        for count, k, step, pad, gap in zip(out, kernel, stride, padding, dilation, strict=True)
    )
    rows = taps(y[:, None, None, :, None] + shifts[..., 0], size[0])
    columns = taps(x[:, None, None, :] + shifts[..., 1], size[1])
    if mask is not None:
        rows = Taps(rows.pixels, rows.weights * by_tap(mask))
    table = pixel_table(maps.unflatten(1, (groups, -1)).flatten(0, 1))
    planes = torch.arange(batch * groups, device=maps.device).view(batch, 1, 1, groups, 1, 1)
    patches = sample(table, size, planes, rows, columns).flatten(3).to(weight.dtype)
    filters = weight.unflatten(1, (groups, -1)).permute(0, 1, 3, 4, 2).flatten(1)
    return F.linear(patches, filters).permute(0, 3, 1, 2).contiguous()
