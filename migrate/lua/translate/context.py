"""The state of one evaluation: the code so far, what it relies on, and the changes to undo."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import torch

from migrate.lua.contents import Steps
from migrate.lua.ir.expressions import Hole, code, name
from migrate.lua.ir.statements import Assign, Block, Effect, Statement
from migrate.lua.translate.choices import Choices, Lessons, Site, Slope
from migrate.lua.translate.examples import Examples
from migrate.lua.translate.failures import Obstacle, Restart, Untranslatable
from migrate.lua.translate.forms import Atom, Form
from migrate.lua.translate.program import Gap, Variables
from migrate.lua.translate.task import Task
from migrate.lua.translate.values import (
    Box,
    Content,
    Facts,
    Held,
    Maybe,
    Num,
    Number,
    Pin,
    Table,
    Truth,
    Unknown,
    Value,
    Variable,
)

# The same Lua has just run under the sandbox's limits, so these only stop what was unrolled.
_MOST_STATEMENTS, _MOST_STEPS = 60_000, 400_000
_CASTS = {torch.uint8: "byte", torch.int8: "char", torch.int16: "short", torch.int32: "int"}

Change = tuple[Box, Held]


class Heap(Protocol):
    """The saved object and the loaded code. `heap.py` has it."""

    own: Table
    globals: Table

    def fill(self, table: Table) -> None: ...
    def member(self, table: Table, key: Value) -> Value: ...
    def tensor_method(self, name: str) -> Value: ...
    def read(self, variable: Variable) -> Value: ...
    def note_keys(self, table: Table) -> None: ...
    def adopt(self, layer: object) -> Table: ...
    def child(self, layer: Table, typename: str) -> ast.Attribute: ...
    def any_clone(self, layers: list[Table]) -> Table: ...
    def is_changed(self, layer: Table, typename: str | None = None) -> bool: ...
    def is_constant(self, attribute: str) -> bool: ...
    def note_call(self, layer: Table) -> None: ...


class Caller(Protocol):
    """Calls Lua's functions. `evaluator.py` has it."""

    def call(self, function: Value, arguments: Sequence[Value]) -> list[Value]: ...
    def method(self, owner: Value, name: str, arguments: Sequence[Value]) -> list[Value]: ...
    def index(self, owner: Value, key: Value) -> Value: ...


@dataclass(eq=False)
class Round:
    """A loop over a run-time count, while its body is evaluated."""

    site: Site
    # When the loop began and when this round did, and how long the journal was then.
    start: int
    entered: int
    changes: int
    body: Block
    # Lua's counter, and how many rounds there are if it counts up from 1.
    index: Number | None = None
    count: Num | None = None
    variable: str = ""
    spanning: set[ast.expr] = field(default_factory=set)


class Mark(NamedTuple):
    changes: int
    statements: int
    gaps: int


class LastStore(NamedTuple):
    statement: Statement
    place: ast.expr
    content: Content


@dataclass(frozen=True)
class Refill:
    """A branch that was taken for the refill of a cache, and the boxes that it changed."""

    boxes: list[Box]
    # The contents that it made, and the attributes that it made them from.
    contents: dict[Box, Content]
    fields: set[str]


class Context:
    heap: Heap
    caller: Caller

    def __init__(self, task: Task, choices: Choices, lessons: Lessons) -> None:
        self.task, self.choices, self.lessons = task, choices, lessons
        self.examples, self.variables = Examples(), Variables()
        self.block: Block = []
        self._around: list[Block] = []
        # What must come before all other code of the method.
        self.opening: Block = []
        self.inputs: list[str] = []
        self.arguments: dict[int, Value] = {}
        # A float tensor whose type new ones take, and any tensor whose device they take.
        self.like: ast.expr | None = None
        self.device: ast.expr | None = None
        self.types_of_forward: tuple[ast.expr | None, ast.expr | None] = None, None
        self.is_backward = self.is_switch = False
        # The dict in which a written-out backward sums the gradients of inner layers.
        self.totals = self.variables.new("totals")
        self.examples.values[self.totals] = {}

        self.journal: list[Change] = []
        self.loops: list[Round] = []
        # Emits a `break` of the innermost loop. None if that is unrolled.
        self.leave_loop: Callable[[], None] | None = None
        self.known: dict[Truth, bool] = {}
        # Whether the example does not take this path, so that its sizes need not fit.
        self.is_hypothetical = False
        # When the `apply` began whose function is evaluated on all elements at a time.
        self.elementwise_since: int | None = None
        self.forbids_collections = False

        # The value of each variable that is set only once, and the variables that are stored into.
        self.definitions: dict[str, ast.expr] = {}
        self.owned: set[str] = set()
        # Variables that no code sets, and why. Code that needs one is refused.
        self.undefined: dict[str, Unknown] = {}
        # Nodes that name a tensor and read only these of its sizes, or only its type.
        self.measures: dict[ast.expr, frozenset[Atom]] = {}
        self.atoms: dict[tuple[str, Form, Form], Atom] = {}
        # Variables that already hold a view, by its content and its steps.
        self.views: dict[tuple[object, ...], Assign] = {}
        self.last_store: LastStore | None = None
        # The contents that were read, and those that were read after a `resize`.
        self.consumed: set[Content] = set()
        self.read_leftovers: set[Content] = set()

        self.pins: set[Pin] = set()
        self.guards: list[Statement] = []
        self.assumed: list[ast.expr] = []
        self.gaps: list[Gap] = []
        self.refills: dict[Site, Refill] = {}
        self.refilling: Site | None = None
        # The slots that an earlier call may have changed, and the sizes that the file has there.
        self.carried: dict[Steps, Variable] = {}
        self.saved_sizes: dict[Atom, int] = {}
        self.cached_sizes: list[tuple[int, int]] = []
        # The collections that were read as nil, since no item of theirs is known yet.
        self.itemless: set[Site] = set()
        self.slopes: set[Slope] = set()
        # The file and the lines of each function that was evaluated.
        self.functions: set[tuple[str, range]] = set()
        # The expressions that are used as ids, each with the highest id, and those that give ids.
        self.ids: list[tuple[ast.expr, int]] = []
        self.positions: set[ast.expr] = set()
        # Set if the code relies on how this instance's tensors lie in memory.
        self.is_for_one_instance = False
        # Whether a loop over the length of a list had to be unrolled.
        self.unrolls_lengths = False
        # Whether it sorts, and whether it calls `topk` without asking for an order.
        self.sorts = self.has_open_order = False
        # Whether the backward pass draws, or runs an inner layer forward that keeps something.
        self.backward_acts = False
        # Whether it writes into the gradient that comes in.
        self.writes_gradient = False
        self.asked_rank = False
        self.asked_types: list[Value] = []
        self.asked_sizes: list[Value] = []
        self._statements = self._steps = 0

    def set(self, box: Box, held: Held) -> None:
        if box.held is not held:
            self.journal.append((box, box.held))
            box.held = held

    def assign(self, box: Box, held: Held) -> None:
        """`set`, for a change that the Lua itself makes."""
        if self.elementwise_since is not None and box.born < self.elementwise_since:
            reason = "its function for `apply` changes more than the element"
            raise Untranslatable(reason, Obstacle.NOT_ELEMENTWISE)
        box.writers.add(self.refilling)
        self.set(box, held)

    def undo(self, mark: int) -> list[Change]:
        """Take back the changes since `mark`, and return them in a form that `redo` takes."""
        undone = []
        while len(self.journal) > mark:
            box, old = self.journal.pop()
            undone.append((box, box.held))
            box.held = old
        return undone[::-1]

    def redo(self, changes: list[Change]) -> None:
        for box, held in changes:
            self.set(box, held)

    def mark(self) -> Mark:
        return Mark(len(self.journal), len(self.block), len(self.gaps))

    def back_to(self, mark: Mark) -> None:
        """Take back the changes and the code since `mark`."""
        self.undo(mark.changes)
        del self.block[mark.statements :], self.gaps[mark.gaps :]

    def tick(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS or self._statements > _MOST_STATEMENTS:
            raise Untranslatable("it unrolls into too much code")

    def resolved(self, value: Value) -> Value:
        """The value, as far as the tests on this path have settled it."""
        if isinstance(value, Maybe) and value.test in self.known:
            return value.value if self.known[value.test] else value.absent
        if isinstance(value, Truth) and value in self.known and not value.may_be_nil:
            return self.known[value]
        return value

    def usable(self, value: Value) -> Value:
        """The value, for a use that would fail in Lua if it were nil."""
        value = self.resolved(value)
        if isinstance(value, Maybe):
            return self.usable(value.value)
        if isinstance(value, Unknown):
            raise self.refusal(value)
        return value

    def refusal(self, unknown: Unknown) -> Exception:
        if unknown.site is not None and unknown.site not in self.lessons.split:
            return Restart(replace(self.lessons, split=self.lessons.split | {unknown.site}))
        if unknown.inside is not None and unknown.inside not in self.lessons.opened:
            return Restart(replace(self.lessons, opened=self.lessons.opened | {unknown.inside}))
        if unknown.kept is not None and unknown.kept not in self.lessons.kept_tables:
            return Restart(
                replace(self.lessons, kept_tables=self.lessons.kept_tables | {unknown.kept})
            )
        return Untranslatable(unknown.reason, unknown.obstacle)

    def emit(self, statement: Statement) -> None:
        self._statements += 1
        try:
            self.examples.run([statement])
        except Untranslatable:
            if statement.sets() or not self.is_hypothetical:
                raise
        self.block.append(statement)

    def bind(
        self,
        node: ast.expr,
        hint: str = "",
        effects: Effect = Effect.NONE,
        *,
        unless_stored: str | None = None,
        stand_in: object = None,
    ) -> ast.Name:
        """A variable that holds the node's value. `stand_in` is its example if it has none."""
        variable = self.variables.new(hint)
        self._statements += 1
        try:
            self.examples.values[variable] = self.examples.of(node)
        except Untranslatable:
            if stand_in is None:
                raise
            self.examples.values[variable] = stand_in
        self.block.append(Assign(node, variable, unless_stored, effects=effects))
        if not effects:
            self.definitions[variable] = node
        return name(variable)

    def bind_at_start(self, node: ast.expr, hint: str, example: object) -> ast.Name:
        """A variable that every branch of the method can see."""
        variable = self.variables.new(hint)
        self.examples.values[variable], self.definitions[variable] = example, node
        self.opening.append(Assign(node, variable))
        return name(variable)

    @contextmanager
    def writing(self, block: Block) -> Iterator[Block]:
        self._around.append(self.block)
        self.block = block
        try:
            yield block
        finally:
            self.block = self._around.pop()

    @contextmanager
    def assuming(self, facts: Facts, *, is_taken: bool) -> Iterator[None]:
        """For the side of a branch, which the example may not take."""
        before = self.known, self.is_hypothetical
        self.known = self.known | dict(facts.known)
        self.is_hypothetical = self.is_hypothetical or not is_taken
        try:
            yield
        finally:
            self.known, self.is_hypothetical = before

    def has_run(self, statement: Statement) -> bool:
        """Whether the code that is being written can rely on it."""
        return any(statement in block for block in (self.block, *self._around))

    def take_type_from(self, floats: ast.expr | None, tensor: ast.expr | None) -> None:
        """Say which tensors give new ones their type and their device."""
        self.like = floats and self.measured(floats, frozenset())
        self.device = self.like or (tensor and self.measured(tensor, frozenset()))

    def measured(self, node: ast.expr, atoms: frozenset[Atom]) -> ast.expr:
        """A copy of the node, of which it is known that only these sizes are read."""
        copy = type(node)(**dict(ast.iter_fields(node)))
        self.measures[copy] = atoms
        return copy

    def cast(self, node: ast.expr, dtype: torch.dtype) -> ast.expr:
        if dtype == torch.bool:
            return code("{0}.bool()", node)
        if not dtype.is_floating_point:
            return code(f"{{0}}.{_CASTS.get(dtype, 'long')}()", node)
        if self.like is None:
            return code("{0}.to(torch.get_default_dtype())", node)
        return code("{0}.to({1}.dtype)", node, self.like)

    def make_at_start(
        self, function: str, arguments: Sequence[Hole], dtype: torch.dtype
    ) -> ast.expr:
        """As `make`, for the opening of a method, where only its inputs are there."""
        now = self.like, self.device
        if self.is_backward:
            self.like, self.device = self.types_of_forward
        made = self.make(function, arguments, dtype)
        self.like, self.device = now
        return made

    def make(self, function: str, arguments: Sequence[Hole], dtype: torch.dtype) -> ast.expr:
        """A call such as `torch.zeros(...)`, on the input's device."""
        has_method = function in ("zeros", "ones", "full", "tensor")
        if dtype.is_floating_point and self.like is not None and has_method:
            return code(f"{{0}}.new_{function}(*{{1}})", self.like, list(arguments))
        made = code(f"torch.{function}(*{{0}})", list(arguments))
        assert isinstance(made, ast.Call)
        if not dtype.is_floating_point:
            made.keywords.append(ast.keyword("dtype", code(str(dtype).replace("int64", "long"))))
        elif self.like is not None:
            made.keywords.append(ast.keyword("dtype", code("{0}.dtype", self.like)))
        else:
            made.keywords.append(ast.keyword("dtype", code("torch.get_default_dtype()")))
        if self.device is not None:
            made.keywords.append(ast.keyword("device", code("{0}.device", self.device)))
        return made
