"""Which old tensor a new one stands for, and how their axes are laid out."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from migrate.numerics.compare import compare, tolerance_for
from migrate.numerics.tolerances import SAME_ACTIVATION
from migrate.parity.capture.fingerprints import extremes_of
from migrate.parity.capture.store import Stored
from migrate.parity.capture.trace import Activation

_MAX_PERMUTED_RANK = 5


@dataclass(frozen=True)
class Link:
    activation: Activation
    # The old tensor, permuted by `axes` and then reshaped to `shape`, is the new one.
    axes: tuple[int, ...]
    shape: tuple[int, ...]
    # Whether the values agreed when the link was made.
    agrees: bool
    # False if the new layer does more with its input than the old one, so that the gradients of
    # the two inputs are different quantities.
    has_gradient: bool = True
    # Whether they agreed bit for bit.
    is_exact: bool = False

    def is_identical(self, old: Stored, new: Tensor) -> bool:
        """`old` is the activation's value or its gradient."""
        keeps_order = self.axes == tuple(range(len(self.axes)))
        return keeps_order and new.shape == self.shape and old.is_identical_to(new)

    def to_new(self, old: Tensor) -> Tensor:
        return old.reshape(self.activation.value.shape).permute(self.axes).reshape(self.shape)


def agreeing(tensor: Tensor, activation: Activation) -> Link | None:
    """The link under which the two have the same values, if there is one."""
    shape = tuple(tensor.shape)
    if activation.value.shape.numel() != tensor.numel():
        return None
    if activation.value.is_identical_to(tensor):
        return Link(
            activation, tuple(range(len(activation.value.shape))), shape, True, is_exact=True
        )
    if _have_other_extremes(activation.value, tensor):
        return None
    old = activation.value.load()
    tolerance = max(SAME_ACTIVATION, tolerance_for(old, tensor)) if old.is_floating_point() else 0
    for axes in [tuple(range(old.dim())), *_permutations(old.shape, shape)]:
        if compare(old.permute(axes).reshape(shape), tensor, tolerance).ok:
            return Link(activation, axes, shape, agrees=True)
    return None


def by_shape(tensor: Tensor, activation: Activation, likely: tuple[int, ...] = ()) -> Link:
    """The best guess where the values differ. `likely` is a permutation seen next to it."""
    old, shape = activation.value.shape, tuple(tensor.shape)
    plain = tuple(range(len(old)))
    likely = likely if len(likely) == len(old) else plain
    for axes in [likely, plain, *_permutations(old, shape)]:
        if tuple(old[axis] for axis in axes) == shape:
            return Link(activation, axes, shape, agrees=False)
    if old.numel() == tensor.numel() and len(old) != len(shape):
        return Link(activation, plain, shape, agrees=False)
    return Link(activation, likely, tuple(old[axis] for axis in likely), agrees=False)


def agreeing_links(tensors: Sequence[Tensor], activations: Sequence[Activation]) -> dict[int, Link]:
    """The links that agree, by the position of the new tensor. Its own place is tried first."""
    links: dict[int, Link] = {}
    free = list(activations)
    for position, tensor in enumerate(tensors):
        # Saturated values are all alike, so the very same ones come first.
        same = [x for x in free if len(free) > 1 and x.value.is_identical_to(tensor)]
        found = (agreeing(tensor, activation) for activation in same or free)
        if link := next(filter(None, found), None):
            links[position] = link
            free.remove(link.activation)
    return links


def _have_other_extremes(old: Stored, new: Tensor) -> bool:
    """A cheap test that rules out most candidates, in whatever order their axes are."""
    ends = torch.tensor([old.extremes, extremes_of(new)], dtype=torch.float64)
    allowed = max(SAME_ACTIVATION, tolerance_for(new)) * ends[0].abs().max()
    return bool(((ends[0] - ends[1]).abs() > allowed).any())


def _permutations(old: torch.Size, new: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    if len(old) == len(new) <= _MAX_PERMUTED_RANK:
        for axes in itertools.islice(itertools.permutations(range(len(old))), 1, None):
            if tuple(old[axis] for axis in axes) == new:
                yield axes
