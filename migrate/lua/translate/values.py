"""What Lua's values are to the evaluator. Nil, booleans, numbers and strings are Python's own."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias, cast

import torch

from migrate.lua import tree
from migrate.lua.contents import Steps
from migrate.lua.ir.statements import Statement
from migrate.lua.translate.choices import Layout, Lessons, Site
from migrate.lua.translate.failures import Obstacle
from migrate.lua.translate.forms import Form, clock

# All float types are one here, since generated code follows the type of its input.
FLOAT = torch.float64


@dataclass(frozen=True)
class Setting:
    """A number that the layer saved, and that no pass changes."""

    path: Steps


@dataclass(frozen=True)
class SavedSize:
    path: Steps
    axis: int


@dataclass(frozen=True, eq=False)
class Length:
    """The length of a list, which the code has to check if it is written for one alone."""

    node: ast.expr
    count: int
    # What a message calls the list.
    title: str


# Something that a number follows from, and that the code can be specialised on.
Pin = Setting | SavedSize | Length


@dataclass(frozen=True, eq=False)
class Number:
    """A number that is only known at run time. Its example may be a tensor without axes."""

    node: ast.expr
    example: int | float | torch.Tensor
    # None if it depends on more than pins.
    pins: frozenset[Pin] | None = None
    # Set for a whole number.
    form: Form | None = None
    # Whether it was read out of a tensor.
    is_data: bool = False
    # Set if it is the quotient of these whole numbers.
    ratio: tuple[Num, Num] | None = None


Num = int | float | Number
Shape = tuple[Num, ...]


@dataclass(frozen=True)
class Facts:
    """What one outcome of a test shows."""

    equal: tuple[tuple[Num, Num], ...] = ()
    # The fields that are neither nil nor false.
    filled: tuple[Steps, ...] = ()
    known: tuple[tuple[Truth, bool], ...] = ()

    def __add__(self, other: Facts) -> Facts:
        return Facts(self.equal + other.equal, self.filled + other.filled, self.known + other.known)


@dataclass(frozen=True, eq=False)
class Truth:
    """A boolean that is only known at run time. Inside `apply` its example is a whole mask."""

    node: ast.expr
    example: bool | torch.Tensor
    pins: frozenset[Pin] | None = None
    if_true: Facts = Facts()
    if_false: Facts = Facts()
    # Whether its node may give None, which Lua tells from false.
    may_be_nil: bool = False
    is_mode: bool = False
    # Whether it tests what an earlier call left, so that the example's side is no surer.
    is_state: bool = False

    def facts(self, outcome: bool) -> Facts:
        return (self.if_true if outcome else self.if_false) + Facts(known=((self, outcome),))


@dataclass(frozen=True, eq=False)
class Text:
    """A string that is only known at run time."""

    node: ast.expr


@dataclass(frozen=True, eq=False)
class Opaque:
    """A Python object that Lua never looks into."""

    node: ast.expr


@dataclass(frozen=True, eq=False)
class Maybe:
    """A value where the test holds, and otherwise nil or false."""

    test: Truth
    value: Value
    absent: bool | None = None
    # The code so far takes it for present. This is what to learn if the Lua tests that.
    if_tested: Lessons | None = None


@dataclass(frozen=True, eq=False)
class Unknown:
    """It may be held and passed on, and the translation is refused if it is used."""

    reason: str
    obstacle: Obstacle = Obstacle.UNSUPPORTED
    # The branch whose sides it joins, which can be split instead.
    site: Site | None = None
    # The inner layer that hides it, which can be evaluated part by part instead.
    inside: Steps | None = None
    # The saved table that it is left in, which can be kept from call to call instead.
    kept: Site | None = None
    # Whether it is at least known not to be nil.
    is_present: bool = False
    is_layer: bool = False


@dataclass(frozen=True, eq=False)
class Content:
    """What a tensor holds at one moment. Without a node it is a constant, or not yet written."""

    shape: Shape
    dtype: torch.dtype
    node: ast.expr | None = None
    fill: Num | None = None
    # Whether its variable is ours to store into.
    is_owned: bool = False
    # Smaller code that gives the same when it is broadcast.
    loose: ast.expr | None = None
    # The mask that it is a cast of. A product needs no cast.
    mask: ast.expr | None = None
    # The steps of the view through which it was written, and what was written.
    as_written: tuple[tuple[Step, ...], Content] | None = None
    # Whether an earlier call left it.
    is_inherited: bool = False
    # If it is not yet written: what lay in its memory before a `resize`.
    leftover: Content | None = None
    # Set if the code no longer knows what it holds.
    lost: Unknown | None = None

    @property
    def is_unwritten(self) -> bool:
        return self.node is None and self.fill is None and self.lost is None


@dataclass(frozen=True)
class Span:
    start: Num
    length: Num
    reaches_end: bool


@dataclass(frozen=True, eq=False)
class Slices:
    """For each axis a position, a span, or None for all of it."""

    items: tuple[Num | Span | None, ...]
    # The same as a piece of `split` or `chunk`, which reads better: a template and its holes.
    piece: tuple[str, tuple[Num, ...]] | None = None


@dataclass(frozen=True, eq=False)
class Reshape:
    sizes: Shape


@dataclass(frozen=True, eq=False)
class Expand:
    sizes: Shape
    before: Shape


@dataclass(frozen=True, eq=False)
class Method:
    """A method of PyTorch's that gives a view."""

    name: str
    arguments: tuple[Num, ...] = ()

    @property
    def keeps_order(self) -> bool:
        return self.name in ("squeeze", "unsqueeze")


Step = Slices | Reshape | Expand | Method


@dataclass(frozen=True, eq=False)
class View:
    storage: Storage
    shape: Shape
    steps: tuple[Step, ...] = ()


class Box:
    """One thing that Lua can change. `Context.set` changes it, so that it can be taken back."""

    def __init__(self, held: Held, name: str = "") -> None:
        self.held, self.name, self.born = held, name, next(clock)
        # Set if it outlives a call: the field that it is, or that it was first reached by.
        self.path: Steps | None = None
        # Where the Lua has changed it: in the refill of a cache, or None for anywhere else.
        self.writers: set[Site | None] = set()


class Variable(Box):
    """A local, an upvalue or an entry of a table."""

    @property
    def value(self) -> Value:
        return cast("Value", self.held)


class Storage(Box):
    def __init__(self, content: Content, name: str = "") -> None:
        super().__init__(content, name)
        self.is_input = self.is_gradient = False
        self.links: list[Link] = []
        # For a joined one, those that it stands for.
        self.sources: set[Storage] = set()
        # Why it may not be written to, if it may not.
        self.sealed: str | None = None
        # Brings the item of a collection up to date, after a write.
        self.on_write: Callable[[], None] | None = None

    @property
    def content(self) -> Content:
        return cast("Content", self.held)


@dataclass(frozen=True, eq=False)
class Link:
    """Another storage, which on some paths is the same memory."""

    other: Storage
    site: Site | None
    # Whether a write to a part leaves it alone, as it does an earlier round's part of a buffer.
    is_earlier_part: bool = False


class Ref(Box):
    """A Lua tensor."""

    def __init__(self, view: View, name: str = "") -> None:
        super().__init__(view, name)
        self.first_storage = view.storage
        # As a storage's, for when the tensor gets another one.
        self.on_write: Callable[[], None] | None = None
        # Code for its rank, if that may be another than the example's.
        self.rank: tuple[View, Num] | None = None

    @property
    def view(self) -> View:
        return cast("View", self.held)

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.view.storage.content.dtype


@dataclass(frozen=True, eq=False)
class OpenList:
    """What makes a table stand for a list of any length, as long as nothing is put into it."""

    length: Number
    item: Callable[[Num], Value]
    whole: Callable[[], ast.expr | None]
    # The items that the table was made with.
    first: list[Value]


class Table:
    """A table whose keys are known now."""

    def __init__(self, items: Iterable[Value] = ()) -> None:
        self.born = next(clock)
        self.slots: dict[Value, Variable] = {}
        self.typename: str | None = None
        # Where it is in the saved object, if it came from there, and what it was there.
        self.path: Steps | None = None
        self.source: object = None
        # Whether its entries are yet to be read.
        self.is_pending = False
        # Set if it is in the sandbox. A library's members are asked for one by one.
        self.handle: int | None = None
        self.library: str | None = None
        self.open: OpenList | None = None
        # What made it, by which it is known when the evaluation starts again.
        self.site: Site | None = None
        # Why nothing may be put into it, if nothing may.
        self.sealed: Unknown | None = None
        # Brings the item of a collection up to date, after a write.
        self.on_write: Callable[[], None] | None = None
        for key, item in enumerate(items, 1):
            self.slot(key).held = item

    def slot(self, key: Value) -> Variable:
        if key not in self.slots:
            slot = self.slots[key] = Variable(None, key if isinstance(key, str) else "")
            slot.born = self.born
            if self.path is not None:
                slot.path = (*self.path, key)
        return self.slots[key]

    def get(self, key: Value) -> Value:
        return self.slots[key].value if key in self.slots else None

    def entries(self) -> dict[Value, Value]:
        return {key: slot.value for key, slot in self.slots.items() if slot.value is not None}

    def items(self) -> list[Value]:
        """Those at 1, 2 and so on."""
        found: list[Value] = []
        while (item := self.get(len(found) + 1)) is not None:
            found.append(item)
        return found


@dataclass(eq=False)
class Collection:
    """A table whose keys are only known at run time, and so a list or a dict in the code."""

    variable: str
    layout: Layout
    site: Site
    # For one that starts each call empty: the attribute that stands for what Lua had left in it.
    leftovers: ast.expr | None = None
    # Its length, if that was taken since it last changed.
    length: Number | None = None
    # The tensors that stand for its items, by their keys.
    fetched: list[tuple[Num, Ref]] = field(default_factory=list)
    # Those of them that are not yet in it, since they have not been written.
    buffers: list[tuple[Num, Ref]] = field(default_factory=list)
    # The first loop that put anything into it while it was empty, and that loop's statement.
    filler: tuple[object, Statement] | None = None
    is_empty: bool = True
    # The tables that were put into it, each with its key and the statement that did so.
    tables: list[tuple[Num, Table | Collection, Statement]] = field(default_factory=list)
    # As a table's.
    sealed: Unknown | None = None
    on_write: Callable[[], None] | None = None
    born: int = field(default_factory=clock.__next__)


@dataclass(frozen=True, eq=False)
class Sizes:
    """A torch.LongStorage."""

    table: Table


@dataclass(eq=False)
class Closure:
    function: tree.Function
    scope: dict[str, Variable]
    file: str


@dataclass(frozen=True)
class Builtin:
    name: str
    # For one that another call made.
    run: Callable[[list[Value]], list[Value]] | None = field(default=None, compare=False)


Value: TypeAlias = (
    "bool | int | float | str | Number | Truth | Text | Opaque | Maybe | Unknown | Ref | Table"
    " | Collection | Sizes | Closure | Builtin | None"
)
Held: TypeAlias = "Value | Content | View"
