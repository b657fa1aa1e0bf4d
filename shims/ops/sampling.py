"""What the RoI and deformable ops share: each output is a bag of pixels for `F.embedding_bag`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

# Elements that one step works on. It bounds the memory, and not the result.
STEP_ELEMENTS = 1 << 22


def require(op: str, holds: bool, wanted: str, *given: Tensor) -> None:
    if not holds:
        shapes = " and ".join(str(list(tensor.shape)) for tensor in given)
        raise ValueError(f"{op} takes {wanted}" + (f", not {shapes}" if given else ""))


def pair(value: int | Sequence[int]) -> tuple[int, int]:
    first, second = value if isinstance(value, Sequence) else (value, value)
    return int(first), int(second)


def divided(x: Tensor, count: int) -> Tensor:
    """CUDA multiplies by the reciprocal of a plain number, which moves the edges of bins."""
    return x / torch.full_like(x, count)


def rounded(x: Tensor) -> Tensor:
    """Halves go away from zero, as in C."""
    whole = x.trunc()
    return whole + ((x - whole).abs() >= 0.5) * x.sign()


def steps(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device, dtype=like.dtype)


def pixel_table(maps: Tensor) -> Tensor:
    """(N, C, H, W) as one row of C for each pixel."""
    return maps.permute(0, 2, 3, 1).reshape(-1, maps.size(1)).contiguous()


def in_steps(compute: Callable[..., Tensor], cost: int, *boxes: Tensor) -> Tensor:
    """Joins the (R, h, w, C) results for some boxes at a time into (R, C, h, w)."""
    parts = zip(*(part.split(max(STEP_ELEMENTS // max(cost, 1), 1)) for part in boxes), strict=True)
    return torch.cat([compute(*part).permute(0, 3, 1, 2).contiguous() for part in parts])


class Taps(NamedTuple):
    """The pixels that each output reads along one axis, and their weights, both (..., taps)."""

    pixels: Tensor
    weights: Tensor

    def along(self, axis: int) -> "Taps":
        return Taps(self.pixels.unsqueeze(axis), self.weights.unsqueeze(axis))


def linear_taps(position: Tensor, low: Tensor, counts: Tensor, size: int) -> Taps:
    """Interpolates between `low` and the next pixel. What lies outside the map is zero."""
    pixels = torch.stack((low, low + 1), -1)
    weights = torch.stack((1 - (position - low), position - low), -1)
    is_read = counts.unsqueeze(-1) & (pixels >= 0) & (pixels < size)
    return Taps(torch.where(is_read, pixels, 0).long(), torch.where(is_read, weights, 0))


def sample(table: Tensor, size: Sequence[int], image: Tensor, rows: Taps, columns: Taps) -> Tensor:
    """The weighted sums, as (..., C). The leading axes of the last three arguments broadcast."""
    first = (image.unsqueeze(-1) * size[0] + rows.pixels) * size[1]
    index = (first.unsqueeze(-1) + columns.pixels.unsqueeze(-2)).flatten(-2)
    weights = (rows.weights.unsqueeze(-1) * columns.weights.unsqueeze(-2)).flatten(-2)
    weights = weights.expand_as(index).flatten(0, -2).to(table.dtype)
    sums = F.embedding_bag(index.flatten(0, -2), table, mode="sum", per_sample_weights=weights)
    return sums.view(*index.shape[:-1], table.size(1))


class Windows(NamedTuple):
    """Every pixel of every bin of some boxes. Each box ends in a spare bin, which is dropped."""

    box: Tensor
    bin_row: Tensor
    bin_column: Tensor
    y: Tensor
    x: Tensor
    offsets: Tensor
    shape: tuple[int, int, int]

    def reduce(
        self, table: Tensor, plane: Tensor, size: Sequence[int], mode: str, weights: Tensor | None
    ) -> Tensor:
        """An empty bin gives 0, and of equal maxima the first takes the gradient."""
        index = (plane * size[0] + self.y) * size[1] + self.x
        bags = F.embedding_bag(index, table, self.offsets, mode=mode, per_sample_weights=weights)
        boxes, height, width = self.shape
        bags = bags.view(boxes, height * width + 1, table.size(1))
        return torch.unflatten(bags[:, :-1], 1, (height, width))


def most_pixels(size: Sequence[int], bins: Sequence[int]) -> int:
    """A bound on the pixels in the bins of one box, which overlap by less than 3 on each axis."""
    return (size[0] + 3 * bins[0]) * (size[1] + 3 * bins[1])


def windows(rows: Sequence[Tensor], columns: Sequence[Tensor], size: Sequence[int]) -> Windows:
    """`rows` holds where the (R, h) bins start and end, and `columns` the same for (R, w)."""
    top, bottom = (edge.clamp(0, size[0]).long() for edge in rows)
    left, right = (edge.clamp(0, size[1]).long() for edge in columns)
    heights, widths = (bottom - top).clamp(min=0), (right - left).clamp(min=0)
    boxes, height, width = top.size(0), top.size(1), left.size(1)
    counts = (heights.unsqueeze(2) * widths.unsqueeze(1)).flatten(1)
    spare, total = torch.zeros_like(counts[:, :1]), None
    if counts.device.type != "cpu":  # asking for the true total would wait for the device
        most = most_pixels(size, (height, width))
        spare, total = most - counts.sum(1, keepdim=True), boxes * most
    counts = torch.cat((counts, spare), 1).flatten()
    offsets = counts.cumsum(0) - counts
    bag = torch.repeat_interleave(counts, output_size=total)
    box, place = bag // (height * width + 1), bag % (height * width + 1)
    row, column = (place // width).clamp(max=height - 1), place % width
    nth, across = steps(bag.size(0), bag) - offsets[bag], widths[box, column].clamp(min=1)
    y = (top[box, row] + nth // across).clamp(max=size[0] - 1)
    x = (left[box, column] + nth % across).clamp(max=size[1] - 1)
    return Windows(box, row, column, y, x, offsets, (boxes, height, width))


def checked_rois(op: str, features: Tensor, rois: Tensor, bins: Sequence[int]) -> Tensor:
    """The rows of image, x1, y1, x2, y2 in float32, in which the kernels worked out coordinates."""
    rois = rois.detach().float() if rois.numel() else features.new_zeros(0, 5).float()
    fits = features.dim() == 4 and rois.dim() == 2 and rois.size(1) == 5
    require(op, fits, "(N, C, H, W) features and (R, 5) rois", features, rois)
    require(op, min(bins) > 0, f"an output size of at least 1, not {tuple(bins)}")
    if rois.device.type == "cpu":
        is_inside = bool(((rois[:, 0] > -1) & (rois[:, 0] < features.size(0))).all())
        require(op, is_inside, f"rois that each name one of the {features.size(0)} images")
    return rois
