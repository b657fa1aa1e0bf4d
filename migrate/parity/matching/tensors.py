"""Which old tensor a new one stands for, and how their axes are laid out."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from migrate.numerics.compare import compare, tolerance_for
from migrate.numerics.tolerances import PERTURBATION, SAME_ACTIVATION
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
    # the two inputs are different quantities, or if the values do not tell the order of the axes.
    has_gradient: bool = True
    # Whether they agreed bit for bit.
    is_exact: bool = False
    # How far apart they were, if they agreed.
    error: float = 0.0

    def is_identical(self, old: Stored, new: Tensor) -> bool:
        """`old` is the activation's value or its gradient."""
        keeps_order = self.axes == tuple(range(len(self.axes)))
        return keeps_order and new.shape == self.shape and old.is_identical_to(new)

    def to_new(self, old: Tensor) -> Tensor:
        return old.reshape(self.activation.value.shape).permute(self.axes).reshape(self.shape)


def agreeing(tensor: Tensor, activation: Activation) -> Link | None:
    """The link under which the two have the same values, if there is one."""
    link = _nearest_layout(tensor, activation)
    if link is not None and _hides_its_layout(activation.value, link.shape):
        # The whole model's run still compares this gradient, through what it leads to.
        return replace(link, has_gradient=False)
    return link


def _hides_its_layout(old: Stored, new: tuple[int, ...]) -> bool:
    """Whether its values are all one, up to rounding, and fit the new shape in several orders."""
    if not math.isclose(*old.extremes, rel_tol=PERTURBATION):
        return False
    plain = tuple(range(len(old.shape)))
    layouts = [plain, *_permutations(old.shape, new)]
    return len({tuple(axis for axis in axes if old.shape[axis] > 1) for axes in layouts}) > 1


def _nearest_layout(tensor: Tensor, activation: Activation) -> Link | None:
    """Nearly equal values agree in any order of the axes, so the nearest order is taken."""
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
    plain, moved = tuple(range(old.dim())), list(_permutations(old.shape, shape))
    links = []
    # At a tie the first wins, and a change of shape is likelier a transpose than a reshape.
    for axes in [plain, *moved] if old.shape == shape else [*moved, plain]:
        difference = compare(old.permute(axes).reshape(shape), tensor, tolerance)
        if difference.ok:
            links.append(Link(activation, axes, shape, agrees=True, error=difference.error))
    return _nearest(links)


def _nearest(links: Iterable[Link | None]) -> Link | None:
    return min(filter(None, links), key=lambda link: link.error, default=None)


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
    """The links that agree, by the position of the new tensor. At a tie they go in order."""
    links: dict[int, Link] = {}
    free = list(activations)
    for position, tensor in enumerate(tensors):
        # Saturated values are all alike, so the very same ones come first.
        same = [x for x in free if len(free) > 1 and x.value.is_identical_to(tensor)]
        found = (agreeing(tensor, activation) for activation in same or free)
        if link := _nearest(found):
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
