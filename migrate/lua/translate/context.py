"""The state of one evaluation: the code so far, its example's values, and the changes to undo."""

import ast
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from migrate.lua.contents import Steps
from migrate.lua.translate.code import Expression, Untranslatable, assign, code, name, text_of
from migrate.lua.translate.helpers import HELPERS
from migrate.lua.translate.values import Slots

# The same Lua has just run under the sandbox's limits, so these only stop what was unrolled.
_MOST_STATEMENTS, _MOST_STEPS = 60_000, 400_000

Change = tuple[Slots, Any, Any]


@dataclass
class Plan:
    """Choices that are tried in turn, and what earlier tries have learnt."""

    # Fields that start as nil, empty or stale, since they only cache something.
    blank: dict[Steps, str] = field(default_factory=dict)
    unrolls: bool = False
    keeps_loops: bool = False
    # Whether the Lua reads the sizes of a guessed target, which may then not be reshaped.
    measures_target: bool = False
    # Set if training and evaluation turn out to be the same code.
    mode: bool | None = None
    # Settings that decide the code's shape, and so are written as numbers wherever they occur.
    literals: set[Steps] = field(default_factory=set)
    # Whether each read of a tensor that is stored into is cloned, as autograd may need.
    is_careful: bool = False
    is_function: bool = False
    checks_ranks: bool = False
    checks_lengths: bool = False
    # Set if Lua squeezes a batch of one away, which the code does not follow.
    checks_batch: bool = False
    # Whether training and evaluation are each evaluated whole, since they give unlike things.
    splits_modes: bool = False
    # The same for a target that is a tensor, a list or a number.
    splits_targets: bool = False
    # Whether inner layers of the author's are evaluated in place, since they reach each other.
    inlines: bool = False
    detached: frozenset[int] = frozenset()
    frozen: frozenset[str] = frozenset()
    opened: set[Steps] = field(default_factory=set)
    dynamic: set[Any] = field(default_factory=set)


class Context:
    # These parts use each other, and the translator sets them.
    instance: Any
    evaluator: Any

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.block: list[Any] = []
        self.examples: dict[str, Any] = {
            "torch": torch,
            "F": F,
            "nn": torch.nn,
            "math": math,
            "Path": Path,
            **HELPERS,
        }
        # What must come before all other code, and the variables of the inputs.
        self.opening: list[Any] = []
        self.given: set[str] = set()
        self.hints: dict[str, str] = {}
        # The author's names for the items of an input list, by their code.
        self.item_names: dict[str, str] = {}
        # The variables that are stored into.
        self.owned: set[str] = set()
        # Variables that already hold a view, and the last store, each with its statement.
        self.views: dict[Any, tuple[Any, ...]] = {}
        self.last_store: Any = None
        self._around: list[list[Any]] = []
        self.backward: list[Any] | None = None
        self.forbids_dicts = False
        self.journal: list[Change] = []
        # When each loop over a run-time count began, innermost last.
        self.loops: list[int] = []
        self.folded: set[Any] = set()
        # Tests of the settings that the code takes for true, each as text.
        self.assumed: dict[str, Expression] = {}
        self.asked_rank = False
        # What the Lua has asked the type of.
        self.asked_types: list[Any] = []
        self.asked_sizes: list[Any] = []
        # A float tensor whose device and type new ones take, or None.
        self.like: Expression = None
        self.device: Expression = None
        self._statements = self._steps = 0
        # The dict in which a written-out backward sums the gradients of inner layers.
        self.totals = self.variable("totals")
        self.examples[self.totals] = {}

    def set(self, slots: Slots, key: Any, value: Any) -> None:
        self.journal.append((slots, key, slots.get(key)))
        self._put(slots, key, value)

    @staticmethod
    def _put(slots: Slots, key: Any, value: Any) -> None:
        if value is None:
            slots.pop(key, None)
        else:
            slots[key] = value

    def undo(self, mark: int) -> list[Change]:
        """Take back the changes since `mark`, and return them in a form that `set` can redo."""
        undone = []
        while len(self.journal) > mark:
            slots, key, old = self.journal.pop()
            undone.append((slots, key, slots.get(key)))
            self._put(slots, key, old)
        return undone[::-1]

    def tick(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS or self._statements > _MOST_STATEMENTS:
            raise Untranslatable("it unrolls into too much code")

    def variable(self, hint: str = "") -> str:
        found = f"v{len(self.hints)}"
        self.hints[found] = hint
        return found

    def run(self, statement: Any) -> None:
        with torch.no_grad():
            exec(text_of(statement), self.examples)  # our own code, made of syntax trees

    def example(self, node: Expression) -> Any:
        if isinstance(node, ast.Name):
            return self.examples[node.id]
        return self._on_example(lambda: eval(text_of(node), self.examples))

    @staticmethod
    def _on_example(compute: Callable[[], Any]) -> Any:
        try:
            return compute()
        except (
            ArithmeticError,
            AttributeError,
            LookupError,
            OSError,
            RuntimeError,
            TypeError,
            ValueError,
        ) as error:
            cause = str(error).partition("\n")[0]
            raise Untranslatable(f"its translation fails on the example ({cause})") from None

    def emit(self, statement: Any) -> None:
        self._statements += 1
        self._on_example(lambda: self.run(statement))
        self.block.append(statement)

    def bind(self, node: Expression, hint: str = "") -> Expression:
        """A variable that holds the node's value."""
        self.emit(assign(variable := self.variable(hint), node))
        return name(variable)

    @contextmanager
    def writing(self, block: list[Any]) -> Iterator[list[Any]]:
        self._around.append(self.block)
        self.block = block
        try:
            yield block
        finally:
            self.block = self._around.pop()

    def at_start(self, statement: Any) -> None:
        """Put a constant where every branch of the pass can see it."""
        (self.backward if self.backward is not None else self.opening).insert(0, statement)

    def has_run(self, statement: Any) -> bool:
        """Whether the code that is being written can rely on it."""
        return any(statement in block for block in (self.block, *self._around))

    def saved_examples(self) -> dict[str, Any]:
        return {
            k: dict(v) if type(v) is dict and k[0] == "v" else v for k, v in self.examples.items()
        }

    def cast(self, node: Expression, dtype: torch.dtype) -> Expression:
        if not dtype.is_floating_point:
            method = {torch.uint8: "byte", torch.bool: "bool", torch.int32: "int"}.get(
                dtype, "long"
            )
            return code(f"{{0}}.{method}()", node)
        return (
            code("{0}.to({1}.dtype)", node, self.like)
            if self.like
            else code("{0}.to(torch.get_default_dtype())", node)
        )

    def make(self, function: str, arguments: list[Any], dtype: torch.dtype) -> Expression:
        """A call such as `torch.zeros(...)`, on the input's device."""
        has_method = function in ("zeros", "ones", "full", "tensor")
        if dtype.is_floating_point and self.like and has_method:
            return code(f"{{0}}.new_{function}(*{{1}})", self.like, arguments)
        made = code(f"torch.{function}(*{{0}})", arguments)
        if not dtype.is_floating_point:
            made.keywords.append(ast.keyword("dtype", code(str(dtype).replace("int64", "long"))))
        elif self.like:
            made.keywords.append(ast.keyword("dtype", code("{0}.dtype", self.like)))
        if self.device:
            made.keywords.append(ast.keyword("device", code("{0}.device", self.device)))
        return made
