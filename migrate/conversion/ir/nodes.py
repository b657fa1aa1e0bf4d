"""The form between shims and source code: statements over variables, and the modules they call."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from torch import Tensor, nn

from migrate.shims import registry
from migrate.shims.base import Buffering, Sharing, Shim

# A variable, a literal, or lists, tuples, dicts and slices of those.
Operand = Any
Shape = tuple[int, ...] | None


@dataclass(eq=False)
class Variable:
    """A value that is assigned once. `shape` is the example's, and None unless it is a tensor."""

    shape: Shape = None
    # The example's length, if this is a list.
    length: int | None = None
    annotation: str = "Tensor"
    # What to call it, if the layer that made it knows.
    hint: str = ""
    # The author's name for the layer that made it, where that became no module.
    name: str = ""
    # The earlier value of the same state, whose name it takes over.
    replaces: Variable | None = None


@dataclass(frozen=True)
class Op:
    """Anything but a module call. `function` is set if its source has to be copied."""

    kind: Literal["function", "method", "attribute", "operator", "index", "unpack", "concatenate"]
    name: str = ""
    function: Callable[..., Any] | None = None


@dataclass(eq=False)
class Node:
    """A module of the generated model."""

    # The author's name for it.
    name: str | None = field(default=None, kw_only=True)
    # Constructor arguments: literals, nodes and lists of nodes.
    arguments: dict[str, Any] = field(default_factory=dict, kw_only=True)
    # The generated class that it is an instance of.
    template: Template | None = field(default=None, kw_only=True)

    def members(self) -> dict[str, Node]:
        """Child modules by attribute path."""
        raise NotImplementedError


@dataclass(eq=False)
class Layer(Node):
    """A stock module or a copied shim."""

    module_class: type[nn.Module]
    shim: Shim
    # How many arguments are written without their keyword.
    positional: int = 0
    tensors: dict[str, Tensor] = field(default_factory=dict)
    children: dict[str, Node] = field(default_factory=dict)
    # Set if a copied container has to be told how this layer used memory.
    sharing: tuple[Sharing, Buffering] | None = None
    # Of the first input and the output, in the example.
    shapes: tuple[Shape, Shape] = (None, None)
    # The tensors of the several shims that it stands for, from which its own were put together.
    packed_from: list[Tensor] = field(default_factory=list)

    @property
    def is_copied(self) -> bool:
        return issubclass(self.module_class, Shim)

    @property
    def keeps_state(self) -> bool:
        return self.is_copied and type(self.shim).forget is not Shim.forget

    @property
    def may_keep_state(self) -> bool:
        """A translation or a plug-in may change its attributes, and need not have `forget`."""
        is_built_in = registry.is_built_in(type(self.shim))
        return self.keeps_state or (self.is_copied and not is_built_in)

    def members(self) -> dict[str, Node]:
        return self.children


@dataclass(eq=False)
class Chain(Node):
    """An nn.Sequential. `keys` are its layers' names, if the author gave any."""

    layers: list[Node]
    keys: list[str] | None = None

    def members(self) -> dict[str, Node]:
        keys = self.keys or map(str, range(len(self.layers)))
        return dict(zip(keys, self.layers, strict=True))


@dataclass(eq=False)
class Block(Node):
    """A module with a `forward` of its own."""

    parameters: list[Variable]
    statements: list[Statement]
    result: Operand
    # The call on the skip path, if this is a residual block.
    shortcut: Statement | None = None
    role: Literal["residual", "dense", "branches", "shortcut", "nest", "cell", "other"] = "other"
    # The shim class that it came from, or its kind of cell, where that says more than "a sequence".
    container: str = "Block"
    variation: Variation | None = None

    def calls(self) -> list[tuple[Statement, Node]]:
        return [(s, s.callee) for s in self.statements if isinstance(s.callee, Node)]

    def members(self) -> dict[str, Node]:
        found: dict[str, Node] = {}
        for statement, node in self.calls():
            found.setdefault(statement.attribute, node)
        return found


@dataclass(frozen=True)
class Variation:
    """A member of a block whose structure differs between the instances of the block's class."""

    call: Statement
    # The class is given the member, or holds a smaller instance of itself, or picks one of two.
    kind: Literal["argument", "recursion", "choice"]
    # The constructor's parameter that decides.
    parameter: str
    # What the class constructs itself: the core of the recursion, or the two choices.
    options: list[Node]

    @property
    def member(self) -> Node:
        assert isinstance(self.call.callee, Node)
        return self.call.callee


@dataclass(eq=False)
class Statement:
    """`targets = callee(*args, **kwargs)`. Several targets unpack the result."""

    targets: list[Variable]
    callee: Node | Op
    args: list[Operand]
    kwargs: dict[str, Operand] = field(default_factory=dict)
    # The layer that this came from.
    shim: Shim | None = None
    # Where the block keeps the callee. Calls to interchangeable modules share one attribute.
    attribute: str = ""

    @property
    def is_link(self) -> bool:
        """Whether this is a module call from one value to one value."""
        one_to_one = len(self.targets) == len(self.args) == 1 and not self.kwargs
        return isinstance(self.callee, Node) and one_to_one and isinstance(self.args[0], Variable)

    def reads(self) -> list[Variable]:
        return list(variables([self.args, self.kwargs]))

    def calls(self, *classes: type[nn.Module]) -> bool:
        return isinstance(self.callee, Layer) and issubclass(self.callee.module_class, classes)


@dataclass(eq=False)
class Scope:
    """What one call of a container did."""

    container: Shim | None
    items: list[Statement | Scope] = field(default_factory=list)

    def statements(self) -> Iterator[Statement]:
        for item in self.items:
            yield from item.statements() if isinstance(item, Scope) else [item]

    def rewrite(self, replace: Callable[[Statement], list[Statement]]) -> None:
        """Put `replace(statement)` in place of every statement, at any depth."""
        items: list[Statement | Scope] = []
        for item in self.items:
            if isinstance(item, Scope):
                item.rewrite(replace)
            items += [item] if isinstance(item, Scope) else replace(item)
        self.items = items


@dataclass(eq=False)
class Program:
    """One traced call. Its statements are flat in meaning; the scopes only suggest structure."""

    parameters: list[Variable]
    body: Scope
    result: Operand
    # Of a step network: each input that is a state, and the output that is its next value.
    states: dict[Variable, Variable] = field(default_factory=dict)

    def substitute(self, replacements: dict[Variable, Operand]) -> None:
        self.result = substitute(list(self.body.statements()), self.result, replacements)


@dataclass(frozen=True)
class Parameter:
    name: str
    annotation: str
    # The source of its default, if it has one.
    default: str | None = None
    keyword: bool = False


@dataclass(eq=False)
class Template:
    """A generated class. Its body is that of `model`, with expressions for what varies."""

    model: Block | Chain
    parameters: list[Parameter] = field(default_factory=list)
    # Local names that follow from the parameters.
    derived: dict[str, str] = field(default_factory=dict)
    expressions: dict[tuple[Node | Statement, str], str] = field(default_factory=dict)
    # The member for False and for True, if a flag chooses between two.
    choices: dict[bool, Node] = field(default_factory=dict)
    # When the shortcut is more than an identity, if that varies.
    projects_if: str | None = None
    name: str = ""


def variables(operand: Operand) -> Iterator[Variable]:
    if isinstance(operand, Variable):
        yield operand
    elif isinstance(operand, slice):
        yield from variables([operand.start, operand.stop, operand.step])
    elif isinstance(operand, list | tuple | dict):
        for item in operand.values() if isinstance(operand, dict) else operand:
            yield from variables(item)


def transformed(operand: Operand, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to the leaves of plain lists, tuples, dicts and slices."""
    if type(operand) in (list, tuple):
        return type(operand)(transformed(item, change) for item in operand)
    if type(operand) is dict:
        return {name: transformed(item, change) for name, item in operand.items()}
    if type(operand) is slice:
        return slice(*transformed([operand.start, operand.stop, operand.step], change))
    return change(operand)


def substitute(
    statements: list[Statement], result: Operand, replacements: dict[Variable, Operand]
) -> Operand:
    """Replace the reads of some variables, and return the changed result."""

    def replace(item: Any) -> Any:
        return replacements.get(item, item) if isinstance(item, Variable) else item

    for statement in statements:
        statement.args, statement.kwargs = transformed((statement.args, statement.kwargs), replace)
    return transformed(result, replace)


def shapes_of(node: Node) -> tuple[Shape, Shape]:
    """Of the module's first input and its first output, in the example."""
    if isinstance(node, Layer):
        return node.shapes
    if isinstance(node, Chain):
        ends = node.layers
        return (shapes_of(ends[0])[0], shapes_of(ends[-1])[1]) if ends else (None, None)
    assert isinstance(node, Block)
    x, y = (next(variables(end), Variable()) for end in (node.parameters, node.result))
    return x.shape, y.shape


def walk(node: Node, path: str = "") -> Iterator[tuple[str, Node]]:
    """Every module with its dotted path, parents first."""
    yield path, node
    for name, member in node.members().items():
        yield from walk(member, f"{path}.{name}" if path else name)


def all_nodes(node: Node) -> Iterator[Node]:
    """Every node, children first, even those whose attribute another call defines."""
    children = [callee for _, callee in node.calls()] if isinstance(node, Block) else None
    for member in children or node.members().values():
        yield from all_nodes(member)
    yield node
