"""What Lua's values are to the evaluator. Nil, booleans, numbers and strings are Python's own."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from migrate.lua.contents import Steps
from migrate.lua.translate.code import Expression

clock = itertools.count()


class Slots(dict[Any, Any]):
    """All that Lua can change lives in one of these, so that a branch can be taken back."""

    def __init__(self, *content: Any, **named: Any) -> None:
        super().__init__(*content, **named)
        self.born = next(clock)

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def __bool__(self) -> bool:
        return True


class Variable(Slots):
    """A local, with its value under "value"."""

    name = ""


class Table(Slots):
    typename: str | None = None
    # Where it is in the saved object, if it came from there, and what it was then.
    path: Steps | None = None
    source: Any = None
    first: dict[Any, Any] = {}  # noqa: RUF012
    is_pending = False
    # For the pieces of a buffer: gives the view at a place that is known only at run time.
    piece: Callable[[Any], Any] | None = None
    # The Python list that it stands for, if it is an input or a child's output.
    node: Expression = None
    # Set if it is in the sandbox, and is read when needed.
    handle: int | None = None
    library: str | None = None
    # The variable of a Python dict, if its keys are only known at run time.
    variable: str | None = None
    # What made it, by which it is known when the evaluation starts again.
    site: Any = None


@dataclass(frozen=True, eq=False)
class Number:
    """A number or a truth that is only known at run time. Its example may be a 0-d tensor."""

    node: Expression
    example: Any
    # If it follows from the layer's settings and the lengths of lists alone: which of those.
    fixed_by: frozenset[Any] | None = None
    # A size is at least 1.
    least: float | None = None


@dataclass(frozen=True, eq=False)
class Text:
    """A string that is only known at run time: the name of a file, or a part of its content."""

    node: Expression


@dataclass(frozen=True, eq=False)
class Content:
    """What a tensor holds at one moment. Without a node it is a constant, or not yet written."""

    shape: tuple[Any, ...]
    dtype: torch.dtype
    node: Expression = None
    fill: Any = None
    # Whether its variable is ours to store into.
    is_owned: bool = False
    # Smaller code that gives the same when it is broadcast.
    loose: Expression = None
    # The mask that it is a cast of. A product needs no cast.
    mask: Expression = None
    # The steps of the view through which it was written, and what was written.
    as_written: tuple[Any, "Content"] | None = None


class Cell(Slots):
    """A storage, with its Content under "value"."""

    name = ""


@dataclass(frozen=True, eq=False)
class View:
    cell: Cell
    shape: tuple[Any, ...]
    # Each is ("index", one item for each axis), or a method and its arguments.
    steps: tuple[tuple[str, tuple[Any, ...]], ...] = ()


class Ref(Slots):
    """A Lua tensor, with its View under "view"."""

    name = ""


@dataclass(frozen=True, eq=False)
class Sizes:
    """A torch.LongStorage. Its items are in a Table."""

    items: Table


@dataclass(eq=False)
class Closure:
    tree: Any
    scope: dict[str, Variable]
    file: str


@dataclass(frozen=True)
class Builtin:
    name: str
    # For one that was made by another call.
    run: Callable[..., Any] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Unknown:
    """It may be held and passed on, and the translation is refused if it is used."""

    reason: str
    # The container that hides it, which can be evaluated layer by layer instead.
    inside: Steps | None = None


class Again(Exception):
    """The evaluation has learnt something, and starts afresh."""


def items_of(table: Table) -> list[Any]:
    found: list[Any] = []
    while table.get(len(found) + 1) is not None:
        found.append(table[len(found) + 1])
    return found


def table_of(items: Any) -> Table:
    return Table((i, item) for i, item in enumerate(items, 1) if item is not None)
