"""What an evaluation is told: the choices of the search, and the lessons of earlier evaluations."""

from __future__ import annotations

import enum
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import torch

from migrate.lua.contents import Steps

# A node of the Lua's syntax tree, or the path of a saved table.
Site = Hashable


class Slope(enum.Enum):
    """Spellings of a forward pass that differ only in their slope at a kink."""

    FLAT_AT_BOUNDS = enum.auto()
    FLAT_ROOT = enum.auto()
    RISING_ABS = enum.auto()


@dataclass(frozen=True)
class Choices:
    """The search starts with the defaults, and changes one when the witness objects."""

    # The backward pass is written out.
    is_function: bool = False
    slopes: frozenset[Slope] = frozenset()
    # The inputs and the attributes that get no gradient.
    detached: frozenset[int] = frozenset()
    frozen: frozenset[str] = frozenset()
    unrolls: bool = False
    keeps_loops: bool = False
    # Each read of a tensor that is stored into is cloned, as autograd may need.
    clones_reads: bool = False
    # What `resize` left in a buffer counts, even if parts are then overwritten. And no cache is
    # recomputed.
    keeps_buffers: bool = False
    # The ranks of this many inputs are checked, besides those that the Lua asks for.
    checked_ranks: int = 0
    checks_lengths: bool = False
    # The axes of the first input on which a size of 1 is rejected, since Lua squeezes it away.
    squeezed_axes: frozenset[int] = frozenset()
    # The tensors of the input, by number, each with an axis whose size must stay 1.
    unit_axes: frozenset[tuple[int, int]] = frozenset()
    # Training and evaluation are each evaluated whole, since they give unlike things.
    splits_modes: bool = False
    # The same for a target that is a tensor, a list or a number.
    splits_targets: bool = False
    # Inner layers of the author's are evaluated in place, since they reach each other.
    inlines: bool = False
    # Set to evaluate one mode alone.
    mode: bool | None = None


class Kind(enum.Enum):
    NIL = enum.auto()
    FALSE = enum.auto()
    TRUE = enum.auto()
    WHOLE = enum.auto()
    FRACTION = enum.auto()
    TEXT = enum.auto()
    EMPTY = enum.auto()
    TENSOR = enum.auto()
    TABLE = enum.auto()
    # A torch.LongStorage.
    SIZES = enum.auto()
    LAYER = enum.auto()
    OTHER = enum.auto()


@dataclass(frozen=True)
class Holding:
    """What a field may hold between two calls."""

    kinds: frozenset[Kind]
    ranks: frozenset[int] = frozenset()
    dtype: torch.dtype | None = None
    example: object = field(default=None, compare=False)

    def widened(self, later: Holding) -> Holding:
        """What it may hold if it may also hold `later`."""
        is_filled = later.example is not None
        return Holding(
            self.kinds | later.kinds,
            self.ranks | later.ranks,
            later.dtype if is_filled or self.dtype is None else self.dtype,
            later.example if is_filled else self.example,
        )


class Layout(enum.IntEnum):
    """How a table with run-time keys is kept in Python. Each is more general than the last."""

    LIST = 1
    DICT = 2
    # A dict whose items are tested for nil.
    SPARSE = 3


@dataclass(frozen=True)
class Lessons:
    """What evaluations have found out. Each only ever grows, so restarts come to an end."""

    # The fields, upvalues and globals that a pass sets or resizes.
    carried: Mapping[Steps, Holding] = field(default_factory=dict)
    # The fields that backward reads, which are thus no results for the caller.
    read_by_backward: frozenset[Steps] = frozenset()
    # Settings that decide the code's shape, and so are written as numbers wherever they occur.
    literals: frozenset[Steps] = frozenset()
    # Inner layers that are evaluated part by part, and not called.
    opened: frozenset[Steps] = frozenset()
    # Tables with run-time keys, an example of their items, and those that outlive a call.
    layouts: Mapping[Site, Layout] = field(default_factory=dict)
    items: Mapping[Site, object] = field(default_factory=dict)
    kept_tables: frozenset[Site] = frozenset()
    # Those whose items are lists that may differ in length.
    ragged: frozenset[Site] = frozenset()
    # Branches whose sides cannot be joined, so that what follows is evaluated once for each.
    split: frozenset[Site] = frozenset()
    # Branches that looked like the refill of a cache, and are not.
    no_caches: frozenset[Site] = frozenset()
    # The Lua reads the sizes of a guessed target, which may then not be reshaped.
    measures_target: bool = False
