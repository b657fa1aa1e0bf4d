"""A small example that the Lua takes too, so that many probes cost little."""

from collections.abc import Callable, Container
from functools import partial

from torch import Tensor

from migrate.lua.witness.probes import Arguments, resized, tensors_of

# An example with no more elements than this is used as it is.
SMALL = 4096
# Distinct sizes stay distinct. The first choices are multiples of 4, as pooling and the like need.
_CHOICES = ((8, 12, 16, 20), (32, 48, 64, 96))


def count(arguments: Arguments) -> int:
    return sum(x.numel() for x in tensors_of(arguments))


def shrunk(arguments: Arguments, is_taken: Callable[[Arguments], bool]) -> Arguments:
    """Tries the axes from the last, since the second is often tied to the weights."""
    rank = max((x.dim() for x in tensors_of(arguments)), default=0)
    groups = [range(2, rank), *([axis] for axis in (0, *range(rank - 1, 0, -1)))]
    for axes in groups:
        for choices in _CHOICES:
            if count(arguments) <= SMALL:
                return arguments
            sizes = {x.size(d) for x in tensors_of(arguments) for d in axes if d < x.dim()}
            others = {n for x in tensors_of(arguments) for n in x.shape} - sizes
            free = [n for n in choices if n not in others]
            new = {
                old: n
                for old, n in zip(sorted(x for x in sizes if x > choices[0]), free, strict=False)
                if n < old
            }

            size_for = partial(_size_for, new, axes)

            if new and is_taken(smaller := resized(arguments, size_for)):
                arguments = smaller
                break
    return arguments


def _size_for(new: dict[int, int], axes: Container[int], x: Tensor, axis: int) -> int:
    return new.get(x.size(axis), x.size(axis)) if axis in axes else x.size(axis)
