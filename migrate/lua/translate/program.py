"""What an evaluation gives: the statements of each method, and the attributes that they use."""

from __future__ import annotations

import ast
import enum
from dataclasses import dataclass, field

from migrate.lua.contents import Steps
from migrate.lua.ir.expressions import fields_in
from migrate.lua.ir.statements import Block
from migrate.lua.translate.choices import Choices, Lessons, Slope
from migrate.lua.translate.examples import Examples
from migrate.lua.translate.failures import Untranslatable
from migrate.shims.fields import Requirement
from migrate.shims.input_hints import InputHint


class Role(enum.Enum):
    # A number, a flag, a text or a list of numbers that is read from the file.
    PLAIN = enum.auto()
    TENSOR = enum.auto()
    CHILD = enum.auto()
    # The stock class that the layer extends.
    PARENT = enum.auto()
    # It starts as a value that the code itself gives.
    CONSTANT = enum.auto()


@dataclass
class Attribute:
    """A field that the translated class may keep."""

    role: Role
    path: Steps
    value: object
    # For a constant: whether a tensor is put there later.
    holds_tensor: bool = False


class Variables:
    """Makes the variables of the code. They get their real names last of all."""

    def __init__(self) -> None:
        # The author's name for each, or "".
        self.hints: dict[str, str] = {}
        # The author's names for the items of an input list, by variable and index.
        self.item_names: dict[tuple[str, int], str] = {}

    def next_name(self) -> str:
        return f"v{len(self.hints)}"

    def new(self, hint: str = "") -> str:
        variable = self.next_name()
        self.hints[variable] = hint
        return variable

    def suggest(self, variable: str | None, hint: str) -> None:
        if variable in self.hints and not self.hints[variable]:
            self.hints[variable] = hint


@dataclass
class Backward:
    """The author's backward pass. It may read every variable of the forward pass."""

    block: Block
    # The tensors of the output, or one list of any length, and a variable for their gradients.
    outputs: list[ast.expr]
    grad_outputs: list[str]
    # A gradient for each leaf of the first input, or one list for an input of any length.
    input_grads: list[ast.expr]
    parameter_grads: dict[str, ast.expr]
    has_open_input: bool
    has_open_output: bool
    # The dict that sums the gradients of inner layers, if there are any.
    totals: str | None


@dataclass(frozen=True)
class Gap:
    """A branch that is not translated. The code raises there."""

    error: Untranslatable
    is_required: bool


@dataclass
class Program:
    choices: Choices
    lessons: Lessons
    variables: Variables
    examples: Examples
    attributes: dict[str, Attribute]
    inputs: list[str]
    forward: Block
    result: ast.expr
    backward: Backward | None = None
    # The bodies of `train` and `forget`, where the layer needs them.
    methods: dict[str, Block] = field(default_factory=dict)
    # Those of them that ask which mode the layer was in.
    methods_on_mode: set[str] = field(default_factory=set)
    # What the leaves of the input hold afterwards, by number, if other layers see that.
    written_inputs: dict[int, ast.expr] = field(default_factory=dict)
    # The attributes that live code reads.
    used: list[str] = field(default_factory=list)
    reads_mode: bool = False
    # The attributes that one call leaves for the next, those of them that backward stores, and
    # those that are left only for the caller.
    state: list[str] = field(default_factory=list)
    backward_state: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    # The attributes that only hold weights which no pass uses.
    spare: list[str] = field(default_factory=list)
    # The code is right only for saved fields like these, and settings that pass these tests.
    requirements: dict[Steps, Requirement] = field(default_factory=dict)
    assumed: list[ast.expr] = field(default_factory=list)
    # Pairs of a size in the example and the size that a cache in the file was made for.
    cached_sizes: list[tuple[int, int]] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    # The upvalues and globals that it reads as other code left them, and those that it changes.
    shared_reads: set[Steps] = field(default_factory=set)
    shared_writes: set[Steps] = field(default_factory=set)
    methods_used: set[str] = field(default_factory=set)
    # The file and the lines of each function that was evaluated.
    functions: set[tuple[str, range]] = field(default_factory=set)
    possible_slopes: frozenset[Slope] = frozenset()
    # Which inputs are ids, whether the output is, and whether ids are used in other ways too.
    ids: InputHint = None
    gives_ids: bool = False
    has_unclear_ids: bool = False
    is_for_one_instance: bool = False
    # Whether the backward pass draws, or runs an inner layer forward that keeps something.
    backward_acts: bool = False
    # Whether it writes into the gradient that comes in.
    writes_gradient: bool = False
    # Whether a later call reads the very memory that this one returns.
    keeps_output: bool = False
    # The fields that a pass fills for its own use, and that the class does not keep.
    scratch: list[str] = field(default_factory=list)
    unrolls_lengths: bool = False
    sorts: bool = False
    has_open_order: bool = False
    asks_for_rank: bool = False
    asks_for_kind_of_target: bool = False

    @property
    def tested(self) -> list[str]:
        """The attributes in the tests that the code takes for true."""
        return fields_in(self.assumed)
