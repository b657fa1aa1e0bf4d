"""Simple explanations of a difference. Each is given only if it accounts for every element."""

import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from migrate.loaders.describe import dimensions, type_name
from migrate.numerics.compare import gaps_between
from migrate.numerics.scale import scale_of
from migrate.numerics.tolerances import CAUSE_LEFT_OVER
from migrate.support.text import counted

_MAX_SHIFT = 16
_MAX_PERMUTED_RANK = 5
# With fewer distinct values, a pattern may be chance.
_MIN_DISTINCT = 4
_PROBE_SIZE = 4096


def likely_cause(old: Tensor, new: Tensor, tolerance: float) -> str | None:
    if old.is_complex() or new.is_complex() or not (old.numel() and new.numel()):
        return None
    if old.shape == new.shape and not new.any() and old.any():
        return "the new side is all zeros"
    if not (old.isfinite().all() and new.isfinite().all()):
        return None
    if old.shape == new.shape:
        for dtype in (torch.float16, torch.bfloat16):
            if old.numel() >= _MIN_DISTINCT and torch.equal(old.to(dtype).to(new.dtype), new):
                return f"rounding only: the old values, rounded to {type_name(dtype)}"
    return next(_Search(old, new, tolerance).causes(), None)


class _Search:
    def __init__(self, old: Tensor, new: Tensor, tolerance: float) -> None:
        self.old, self.new = old.double(), new.double()
        self.allowed = tolerance * scale_of(old).typical
        # What a cast alone does to an element that is far larger than the rest.
        self.spacing = torch.finfo(new.dtype).eps if new.is_floating_point() else 0.0
        if old.shape == new.shape:
            self.allowed = min(self.allowed, CAUSE_LEFT_OVER * gaps_between(old, new).max().item())

    def causes(self) -> Iterator[str]:
        yield from self.transposed()
        if self.old.shape != self.new.shape:
            yield from self.resized()
            return
        yield from self.reversed_axis()
        yield from self.scaled()
        yield from self.shifted()
        yield from self.border()
        yield from self.per_channel()
        yield from self.reordered()

    def fits(self, expected: Tensor, actual: Tensor) -> bool:
        """Whether they agree, and vary enough for that to mean something."""
        probe = tuple(slice(None, None, max(1, size // 8)) for size in actual.shape)
        for wanted, got in ((expected[probe], actual[probe]), (expected, actual)):
            if ((wanted - got).abs() > self.allowed + self.spacing * wanted.abs()).any():
                return False
        return self.is_varied(actual)

    def is_varied(self, tensor: Tensor, least: int = _MIN_DISTINCT) -> bool:
        steps = (tensor.flatten() / max(10 * self.allowed, 1e-300)).round()
        least = min(least, max(2, self.old.numel()))
        return len(steps[:_PROBE_SIZE].unique()) >= least or len(steps.unique()) >= least

    def transposed(self) -> Iterator[str]:
        rank = self.old.dim()
        if rank != self.new.dim() or rank > _MAX_PERMUTED_RANK:
            return
        for axes in itertools.islice(itertools.permutations(range(rank)), 1, None):
            permuted = self.old.permute(axes)
            if permuted.shape == self.new.shape and self.fits(permuted, self.new):
                yield f"transposed axes: new = old.permute{axes}"

    def resized(self) -> Iterator[str]:
        old, new = self.old, self.new
        if old.numel() == new.numel() and self.fits(old.flatten(), new.flatten()):
            yield f"the same values, shaped {dimensions(new.shape)}"
        if old.dim() != new.dim():
            return
        margins = [a - b for a, b in zip(old.shape, new.shape, strict=True)]
        if min(margins) < 0 < max(margins):
            return
        large, small, verb = (old, new, "lacks") if max(margins) > 0 else (new, old, "adds")
        amounts = [_steps(abs(gap), axis, old.dim()) for axis, gap in enumerate(margins) if gap]
        for share, where in ((0, "at the end"), (0.5, "around the edge"), (1, "at the start")):
            starts = [int(abs(gap) * share) for gap in margins]
            window = [slice(a, a + size) for a, size in zip(starts, small.shape, strict=True)]
            if self.fits(large[tuple(window)], small):
                yield f"the new side {verb} {' and '.join(amounts)} {where}, and the rest agrees"

    def reversed_axis(self) -> Iterator[str]:
        old = self.old
        for axis, size in enumerate(old.shape):
            if size > 1 and self.fits(old.flip(axis), self.new):
                is_colour = size == 3 and old.dim() > 2 and axis - old.dim() == -3
                is_colour |= (
                    size == 3 and old.dim() > 2 and axis == old.dim() - 1 and old.size(-2) > 3
                )
                if is_colour:
                    yield f"reversed channels on axis {axis}, as between RGB and BGR"
                yield f"axis {axis} is reversed"

    def scaled(self) -> Iterator[str]:
        old, new = self.old.flatten(), self.new.flatten()
        factor, offset = (old.dot(new) / old.dot(old)).item(), (new - old).mean().item()
        if math.isfinite(factor) and self.fits_scaled(old * factor, factor):
            yield f"a constant scale: new = old * {factor:.5g}"
        if self.fits(old + offset, new):
            yield f"a constant offset: new = old {_plus(offset)}"
        centred = old - old.mean()
        factor = (centred.dot(new) / centred.dot(centred)).item()
        offset = (new - factor * old).mean().item()
        if (
            math.isfinite(factor)
            and old.numel() > 3
            and self.fits_scaled(old * factor + offset, factor)
        ):
            yield f"a constant scale and offset: new = old * {factor:.5g} {_plus(offset)}"

    def fits_scaled(self, expected: Tensor, factor: float) -> bool:
        """Judged at the old side's scale, since a small enough factor would fit anything."""
        return factor != 0 and self.fits(expected / factor, self.new.flatten() / factor)

    def shifted(self) -> Iterator[str]:
        rank = self.old.dim()
        reach = [min(_MAX_SHIFT, size // 2) for size in self.old.shape]
        steps = [range(-most, most + 1) for most in reach]
        shifts = [{axis: step} for axis in range(rank) for step in steps[axis] if step]
        if rank > 1:
            diagonals = itertools.product(steps[-2], steps[-1])
            shifts += [{rank - 2: a, rank - 1: b} for a, b in diagonals if a and b]
        for shift in sorted(shifts, key=lambda shift: sum(map(abs, shift.values()))):
            old, new = self.old, self.new
            for axis, step in shift.items():
                length = old.size(axis) - abs(step)
                old = old.narrow(axis, max(-step, 0), length)
                new = new.narrow(axis, max(step, 0), length)
            if self.fits(old, new):
                moves = " and ".join(_move(step, axis, rank) for axis, step in shift.items())
                yield f"a spatial shift: the new side is the old, moved {moves}"

    def border(self) -> Iterator[str]:
        if self.old.dim() < 2:
            return
        height, width = self.old.shape[-2:]
        wrong = ((self.old - self.new).abs() > self.allowed).reshape(-1, height, width).any(0)
        rows, columns = wrong.nonzero().unbind(1)
        depths = torch.stack([rows, columns, height - 1 - rows, width - 1 - columns]).amin(0)
        depth = int(depths.max()) + 1
        # A stray element near the edge is no border.
        is_border = 4 * depth <= min(height, width) and 2 * len(rows) >= min(height, width)
        inner = (..., slice(depth, -depth), slice(depth, -depth))
        if is_border and self.old.dim() > 2 and self.fits(self.old[inner], self.new[inner]):
            yield f"only the border is wrong, {counted(depth, 'element')} deep"

    def per_channel(self) -> Iterator[str]:
        if self.old.dim() < 2 or self.old.numel() < _MIN_DISTINCT * self.old.size(1):
            return
        old, new = (x.transpose(0, 1).flatten(1) for x in (self.old, self.new))
        if self.fits(old + (new - old).mean(1, keepdim=True), new):
            yield "a constant offset for each index of axis 1, as from another bias or mean"
        centred = old - old.mean(1, keepdim=True)
        factors = ((centred * new).sum(1) / centred.square().sum(1)).nan_to_num(1)[:, None]
        fitted = centred * factors + new.mean(1, keepdim=True)
        if self.fits(fitted, new) and all(self.is_varied(row) for row in new):
            yield "a constant scale and offset for each index of axis 1"

    def reordered(self) -> Iterator[str]:
        if self.fits(self.old.flatten().sort().values, self.new.flatten().sort().values):
            yield "the same values in another order"


def _plus(offset: float) -> str:
    return f"{'-' if offset < 0 else '+'} {abs(offset):.5g}"


def _steps(count: int, axis: int, rank: int) -> str:
    noun = {-2: "row", -1: "column"}.get(axis - rank) if rank > 1 else None
    return counted(count, noun) if noun else f"{count} along axis {axis}"


def _move(step: int, axis: int, rank: int) -> str:
    ways = {-2: ("up", "down"), -1: ("left", "right")}.get(axis - rank) if rank > 1 else None
    back, forward = ways or ("back", "forward")
    return f"{_steps(abs(step), axis, rank)} {forward if step > 0 else back}"
