"""What the RoI and deformable ops share: each output is a bag of pixels for `F.embedding_bag`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

# Elements that one step works on. It bounds the memory, and not the result.
CPU_STEP_ELEMENTS = 1 << 22
GPU_STEP_ELEMENTS = 1 << 25


def step_length(cost: int, like: Tensor) -> int:
    """How many items of that many elements make a step. A GPU needs long steps to stay busy."""
    elements = CPU_STEP_ELEMENTS if like.device.type == "cpu" else GPU_STEP_ELEMENTS
    return max(elements // max(cost, 1), 1)


def at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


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
    """(N, C, H, W) as one row of C for each pixel, and a last row of zeros for what lies outside.

    It is in float32 or more, so that the gradients of many boxes are summed in that.
    """
    if not maps.is_floating_point():
        raise ValueError(f"features must be floating point, not {maps.dtype}")
    return F.pad(
        at_least_float32(maps).permute(0, 2, 3, 1).flatten(0, 2), (0, 0, 0, 1)
    ).contiguous()


def in_steps(
    compute: Callable[..., Tensor], dtype: torch.dtype, cost: int, *boxes: Tensor
) -> Tensor:
    """Joins the (R, h, w, C) results for some boxes at a time into (R, C, h, w)."""
    parts = zip(*(part.split(step_length(cost, part)) for part in boxes), strict=True)
    return torch.cat([compute(*part).to(dtype).permute(0, 3, 1, 2).contiguous() for part in parts])


class Taps(NamedTuple):
    """The pixels that each output reads along one axis, and their weights, both (..., taps).

    A pixel of -1 is not read. A weight of 0 would not do, since a feature may be infinite.
    """

    pixels: Tensor
    weights: Tensor

    def along(self, axis: int) -> "Taps":
        return Taps(self.pixels.unsqueeze(axis), self.weights.unsqueeze(axis))


def linear_taps(position: Tensor, low: Tensor, counts: Tensor, size: int) -> Taps:
    """Interpolates between `low` and the next pixel. What lies outside the map is zero."""
    pixels = torch.stack((low, low + 1), -1)
    weights = torch.stack((1 - (position - low), position - low), -1)
    is_read = counts.unsqueeze(-1) & (pixels >= 0) & (pixels < size)
    return Taps(torch.where(is_read, pixels, -1).long(), torch.where(is_read, weights, 0))


def sample(table: Tensor, size: Sequence[int], image: Tensor, rows: Taps, columns: Taps) -> Tensor:
    """The weighted sums, as (..., C). The leading axes of the last three arguments broadcast."""
    first = (image.unsqueeze(-1) * size[0] + rows.pixels) * size[1]
    index = first.unsqueeze(-1) + columns.pixels.unsqueeze(-2)
    is_read = (rows.pixels >= 0).unsqueeze(-1) & (columns.pixels >= 0).unsqueeze(-2)
    index = torch.where(is_read, index, table.size(0) - 1).flatten(-2)
    weights = (rows.weights.unsqueeze(-1) * columns.weights.unsqueeze(-2)).flatten(-2)
    weights = weights.expand_as(index).flatten(0, -2).to(table.dtype)
    sums = F.embedding_bag(index.flatten(0, -2), table, mode="sum", per_sample_weights=weights)
    return sums.view(*index.shape[:-1], table.size(1))


class Windows(NamedTuple):
    """Every pixel of every bin of some boxes."""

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
        return bags.view(*self.shape, table.size(1))


def most_pixels(size: Sequence[int], bins: Sequence[int]) -> int:
    """A bound on the pixels in the bins of one box, which overlap by less than 3 on each axis."""
    return (size[0] + 3 * bins[0]) * (size[1] + 3 * bins[1])


def windows(rows: Sequence[Tensor], columns: Sequence[Tensor], size: Sequence[int]) -> Windows:
    """Lists the pixels of each bin. On a GPU it waits once, to learn how many there are.

    `rows` holds where the (R, h) bins start and end, and `columns` the same for (R, w).
    """
    top, bottom = (edge.clamp(0, size[0]).long() for edge in rows)
    left, right = (edge.clamp(0, size[1]).long() for edge in columns)
    heights, widths = (bottom - top).clamp(min=0), (right - left).clamp(min=0)
    boxes, height, width = top.size(0), top.size(1), left.size(1)
    counts = (heights.unsqueeze(2) * widths.unsqueeze(1)).flatten()
    offsets = counts.cumsum(0) - counts
    # The meta device has no values to count, and the shape of the result does not depend on them.
    bag = torch.repeat_interleave(counts, output_size=counts.size(0) if counts.is_meta else None)
    box, row, column = bag // (height * width), bag // width % height, bag % width
    nth, across = steps(bag.size(0), bag) - offsets[bag], widths[box, column]
    y, x = top[box, row] + nth // across, left[box, column] + nth % across
    return Windows(box, row, column, y, x, offsets, (boxes, height, width))
