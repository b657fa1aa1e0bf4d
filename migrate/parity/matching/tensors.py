"""Which old tensor a new one stands for, and how their axes are laid out."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from migrate.numerics.compare import compare, tolerance_for
from migrate.parity.capture.trace import Signal

# Close enough to be the same quantity. Whether it is right is judged later, and more strictly.
_ALIKE = 3e-4
_MAX_PERMUTED_RANK = 5


@dataclass(frozen=True)
class Link:
    signal: Signal
    # The old tensor, permuted by `axes` and then reshaped to `shape`, is the new one.
    axes: tuple[int, ...]
    shape: tuple[int, ...]
    # Whether the values agreed when the link was made.
    agrees: bool

    def to_new(self, old: Tensor) -> Tensor:
        return old.reshape(self.signal.value.shape).permute(self.axes).reshape(self.shape)


def agreeing(tensor: Tensor, signal: Signal) -> Link | None:
    """The link under which the two have the same values, if there is one."""
    shape = tuple(tensor.shape)
    if signal.value.shape.numel() != tensor.numel():
        return None
    old = signal.value.load()
    tolerance = max(_ALIKE, tolerance_for(old, tensor)) if old.is_floating_point() else 0
    for axes in [tuple(range(old.dim())), *_permutations(old.shape, shape)]:
        if compare(old.permute(axes).reshape(shape), tensor, tolerance).ok:
            return Link(signal, axes, shape, agrees=True)
    return None


def by_shape(tensor: Tensor, signal: Signal, likely: tuple[int, ...] = ()) -> Link:
    """The best guess where the values differ. `likely` is a permutation seen next to it."""
    old, shape = signal.value.shape, tuple(tensor.shape)
    plain = tuple(range(len(old)))
    likely = likely if len(likely) == len(old) else plain
    for axes in [likely, plain, *_permutations(old, shape)]:
        if tuple(old[axis] for axis in axes) == shape:
            return Link(signal, axes, shape, agrees=False)
    if old.numel() == tensor.numel() and len(old) != len(shape):
        return Link(signal, plain, shape, agrees=False)
    return Link(signal, likely, tuple(old[axis] for axis in likely), agrees=False)


def agreeing_links(tensors: Sequence[Tensor], signals: Sequence[Signal]) -> dict[int, Link]:
    """The links that agree, by the position of the new tensor. Its own place is tried first."""
    links: dict[int, Link] = {}
    free = list(signals)
    for position, tensor in enumerate(tensors):
        found = (agreeing(tensor, signal) for signal in free)
        if link := next(filter(None, found), None):
            links[position] = link
            free.remove(link.signal)
    return links


def _permutations(old: torch.Size, new: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    if len(old) == len(new) <= _MAX_PERMUTED_RANK:
        for axes in itertools.islice(itertools.permutations(range(len(old))), 1, None):
            if tuple(old[axis] for axis in axes) == new:
                yield axes
