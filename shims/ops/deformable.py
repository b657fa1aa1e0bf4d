"""Convolutions whose taps are moved by learnt offsets. The two differ along the border."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from migrate.shims.ops.sampling import Taps, linear_taps, pair, pixel_table, require, sample, steps

Sizes = int | Sequence[int]


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    deformable_groups: int = 1,
) -> Tensor:
    """The first version. A tap is 0 outside [0, size), and stays on the last pixel past it."""

    def taps(position: Tensor, size: int) -> Taps:
        counts = (position >= 0) & (position < size)
        position = torch.where(position >= size - 1, size - 1, position)
        return linear_taps(position, position.detach().floor(), counts, size)

    window = pair(stride), pair(padding), pair(dilation)
    return _convolve("deform_conv2d", taps, input, offset, None, weight, window, deformable_groups)


def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    deformable_groups: int = 1,
) -> Tensor:
    """DCNv2. A tap fades to 0 outside the map, and is multiplied by its mask."""

    def taps(position: Tensor, size: int) -> Taps:
        return linear_taps(position, position.detach().floor(), position > -1, size)

    op, window = "modulated_deform_conv2d", (pair(stride), pair(padding), pair(dilation))
    if bias is not None:
        require(op, bias.shape == weight.shape[:1], "a bias for each filter", bias, weight)
    output = _convolve(op, taps, input, offset, mask, weight, window, deformable_groups)
    return output if bias is None else output + bias.to(output.dtype)[:, None, None]


def _convolve(
    op: str,
    taps: Callable[[Tensor, int], Taps],
    maps: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    window: Sequence[tuple[int, int]],
    groups: int,
) -> Tensor:
    fits = maps.dim() == weight.dim() == 4 and maps.size(1) == weight.size(1)
    wanted = "an (N, C, H, W) input and an (O, C, kh, kw) weight, with C a multiple of the groups"
    require(op, fits and groups > 0 and maps.size(1) % groups == 0, wanted, maps, weight)
    batch, size, kernel = maps.size(0), maps.shape[2:], weight.shape[2:]
    axes = list(zip(size, kernel, *window, strict=True))
    out = [(n + 2 * pad - gap * (k - 1) - 1) // step + 1 for n, k, step, pad, gap in axes]
    for name, given, each in (("an offset", offset, 2), ("a mask", mask, 1)):
        shape = [batch, groups * kernel[0] * kernel[1] * each, *out]
        if given is not None:
            require(op, list(given.shape) == shape, f"{name} of {shape}", given)

    def by_tap(channels: Tensor) -> Tensor:
        """As (N, out rows, out columns, groups, kernel rows, kernel columns, the rest)."""
        return torch.unflatten(channels.permute(0, 2, 3, 1), 3, (groups, *kernel, -1))

    shifts = by_tap(offset.to(torch.promote_types(offset.dtype, torch.float32)))
    y, x = (
        (steps(count, shifts) * step - pad)[:, None] + steps(k, shifts) * gap
        for count, (_, k, step, pad, gap) in zip(out, axes, strict=True)
    )
    rows = taps(y[:, None, None, :, None] + shifts[..., 0], size[0])
    columns = taps(x[:, None, None, :] + shifts[..., 1], size[1])
    if mask is not None:
        rows = Taps(rows.pixels, rows.weights * by_tap(mask))
    table = pixel_table(maps.unflatten(1, (groups, -1)).flatten(0, 1))
    planes = torch.arange(batch * groups, device=maps.device).view(batch, 1, 1, groups, 1, 1)
    patches = sample(table, size, planes, rows, columns).flatten(3)
    filters = weight.unflatten(1, (groups, -1)).permute(0, 1, 3, 4, 2).flatten(1)
    return F.linear(patches, filters).permute(0, 3, 1, 2).contiguous()
