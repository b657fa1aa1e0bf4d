"""Which tensors shared a storage in Torch7, and what a write to one does to the others.

No tensor is changed here. A write marks the others as stale, and `current` makes what Torch7 would
have found in one of them when it is read.
"""

import weakref
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from migrate.shims.lowering import standalone

Order = Literal["rows", "transposed"]

PARTLY_CHANGED = "an in-place layer changed part of a tensor that is read later"
MAYBE_CHANGED = (
    "a tensor is read after a write that may or may not have reached it in Torch7, by an in-place "
    "layer or by a module that is used twice"
)
SCRAMBLED = (
    "the earlier result of a module that is used twice is read after the later use, which in "
    "Torch7 left scratch values or a mixture of the two in it"
)


@standalone
def seen_through(view: Tensor, result: Tensor) -> Tensor:
    """In Torch7 a later `result` took over the memory of `view`, which shows it in its shape."""
    if view.numel() != result.numel():
        raise ValueError(
            "a module that is used twice gives results of different sizes, and a view of the "
            "earlier one is read later. In Torch7 it held a mixture of the two"
        )
    return result.reshape_as(view)


class Storage:
    """One block of Torch7's memory. `order` is how its tensor lies in it, if that is known."""

    def __init__(self, order: Order | None = "rows") -> None:
        self.order = order
        self.was_split = False


class Cut:
    """One division of a tensor into parts that do not overlap."""


class Part:
    """What `take` cuts from `base`.

    Without `take`, it is not known whether or how the part shares the memory of `base`.
    """

    def __init__(self, base: Tensor, take: Callable[[Tensor], Tensor] | None, cut: Cut) -> None:
        self.base = base
        self.take = take
        self.cut = cut


class Place:
    """All of a storage, or the part of it that `parts` lead to, one within the other."""

    def __init__(self, storage: Storage, parts: tuple[Part, ...] = ()) -> None:
        self.storage = storage
        self.parts = parts

    def within(self, part: Part) -> "Place":
        return Place(self.storage, (*self.parts, part))

    def is_contiguous(self, x: Tensor) -> bool | None:
        """Whether Torch7's `x`, which lies here, was contiguous. None if that cannot be told."""
        if self.storage.order == "rows" and not self.parts:
            return True
        if self.storage.order is None or not isinstance(x, Tensor):
            return None
        if self.storage.order == "transposed":
            return None if self.parts or 1 in x.shape else False
        layout = torch.empty(self.parts[0].base.shape, device="meta")
        for part in self.parts:
            if part.take is None:
                return None
            layout = part.take(layout.reshape(part.base.shape))
        return layout.is_contiguous()


class Alias:
    """A tensor in a place. `owner` is the id of the layer that kept it as its `output`."""

    def __init__(self, tensor: Tensor, place: Place, owner: int | None) -> None:
        # Weak, so that activations are freed as usual. The compiler frees them by itself.
        self.tensor = (lambda: tensor) if torch.compiler.is_compiling() else weakref.ref(tensor)
        self.place = place
        self.owner = owner
        # Once it is stale, the first of these that is set says what became of it.
        self.successor: Tensor | None = None
        self.refusal: str | None = None
        self.written: tuple[Tensor, tuple[Part, ...]] | None = None


class Aliases:
    """The tensors of one forward pass that share memory, or that Torch7 would have changed."""

    def __init__(self, sizes_may_change: bool) -> None:
        self.sizes_may_change = sizes_may_change
        self.known: list[Alias] = []
        self.stale: list[Alias] = []
        # Whether what was replaced depends on more than ranks, so that a trace would not do.
        self.is_dynamic = False

    def add(self, x: Tensor, place: Place, owner: int | None = None) -> Alias:
        self.known.append(Alias(x, place, owner))
        return self.known[-1]

    def of(self, x: Tensor) -> Alias:
        """The entry of `x`. A tensor without one has a storage to itself."""
        if not torch.compiler.is_compiling():
            self.stale = [alias for alias in self.stale if alias.tensor() is not None]
            self.known = [alias for alias in self.known if alias.tensor() is not None]
        for alias in reversed(self.known):
            if alias.tensor() is x:
                return alias
        return self.add(x, Place(Storage()))

    def replace(self, alias: Alias, successor: Tensor) -> None:
        self.mark_stale(alias)
        alias.successor, alias.written = successor, None

    def mark_stale(self, alias: Alias) -> None:
        if alias.successor is None and alias.refusal is None and alias.written is None:
            self.stale.append(alias)

    def write(self, place: Place, content: Tensor) -> None:
        """Note that `content` went into `place`."""
        if place.storage.was_split and not place.parts:
            self.is_dynamic = True
        for alias in self.known:
            if alias.place.storage is place.storage and alias.successor is None:
                self.reach(alias, place.parts, content)

    def spoil(self, storage: Storage, refusal: str) -> None:
        """Note that what is in `storage` can no longer be told."""
        for alias in self.known:
            if alias.place.storage is storage and alias.successor is None:
                self.mark_stale(alias)
                alias.refusal = refusal

    def reach(self, alias: Alias, target: tuple[Part, ...], content: Tensor) -> None:
        """Note what a write to the part `target` of its storage does to `alias`."""
        own = alias.place.parts
        while own and target and own[0] is target[0]:
            own, target = own[1:], target[1:]
        if own and target and own[0].cut is target[0].cut:
            return
        self.mark_stale(alias)
        if any(part.take is None for part in (*own, *target)):
            alias.refusal = MAYBE_CHANGED
        elif target:
            alias.refusal = PARTLY_CHANGED
        else:
            alias.refusal, alias.written = None, (content, own)

    def current(self, x: Tensor) -> Tensor:
        """What Torch7 would now find in `x`."""
        for alias in reversed(self.stale):
            if alias.tensor() is x:
                return self.current(self.successor(alias, x))
        return x

    def successor(self, alias: Alias, x: Tensor) -> Tensor:
        if alias.successor is not None:
            return alias.successor
        if alias.refusal is not None or alias.written is None:
            self.is_dynamic = True
            raise ValueError(alias.refusal)
        content, parts = alias.written
        for part in parts:
            assert part.take is not None
            self.is_dynamic |= alias.place.storage.was_split
            content = part.take(self.shaped_like(part.base, content))
        content = self.shaped_like(x, content)
        self.add(content, alias.place, alias.owner)
        self.replace(alias, content)
        return content

    def shaped_like(self, view: Tensor, content: Tensor) -> Tensor:
        return seen_through(view, content) if self.sizes_may_change else content.reshape_as(view)
