"""Tells which modules have the same structure, whatever their sizes and settings."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

from migrate.conversion.ir.nodes import (
    Block,
    Chain,
    Layer,
    Node,
    Operand,
    Program,
    Statement,
    Variable,
    transformed,
)
from migrate.conversion.ir.settings import settings, with_settings

# A literal, by its name in the module whose argument or in the statement whose setting it is.
Slot = tuple[Node | Statement, str]


def holds_nodes(argument: Any) -> bool:
    return isinstance(argument, Node) or (
        isinstance(argument, list | tuple) and any(map(holds_nodes, argument))
    )


def value_of(slot: Slot) -> Any:
    holder, name = slot
    return _literals(holder)[name] if isinstance(holder, Node) else settings(holder)[name]


def sizes_in(node: Node, argument: str) -> dict[str, int]:
    """A plug-in takes the shapes of its tensors. Each size is a slot, since it may be a width."""
    shape = node.arguments[argument]
    is_shape = isinstance(node, Layer) and argument.endswith("_shape") and type(shape) is tuple
    return {f"{argument}.size{i}": size for i, size in enumerate(shape)} if is_shape else {}


def _literals(node: Node) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in node.arguments.items():
        found |= {} if holds_nodes(value) else sizes_in(node, name) or {name: value}
    return found


def slots(node: Node) -> Iterator[Slot]:
    """The literals in the expression that constructs `node`, or in its body if it has no class."""
    yield from ((node, name) for name in _literals(node))
    if node.template is not None:
        members = [value for value in node.arguments.values() if isinstance(value, Node)]
    elif isinstance(node, Block):
        members = [callee for _, callee in node.calls()]
        yield from setting_slots(node)
    else:
        members = list(node.members().values())
    for member in members:
        yield from slots(member)


def setting_slots(block: Block) -> list[Slot]:
    return [(statement, name) for statement in block.statements for name in settings(statement)]


def are_same_code(first: Program, second: Program) -> bool:
    """Whether two traces of one model make the same calls, whatever their examples' shapes."""
    signatures = Signatures()

    def calls(program: Program) -> list[Hashable]:
        statements = list(program.body.statements())
        defined = [*program.parameters, *(target for s in statements for target in s.targets)]
        numbers = {variable: f"v{number}" for number, variable in enumerate(defined)}

        def numbered(operand: Operand) -> str:
            return repr(
                transformed(operand, lambda x: numbers[x] if isinstance(x, Variable) else x)
            )

        found: list[Hashable] = [numbered(program.result)]
        for s in statements:
            callee = signatures.with_sizes(s.callee) if isinstance(s.callee, Node) else s.callee
            found.append((s.shim, callee, numbered([s.args, s.kwargs])))
        return found

    return calls(first) == calls(second)


class Signatures:
    """Numbers structures, inner ones first.

    `shortcut_of` may put another node, or None, in a shortcut's place.
    """

    def __init__(self, shortcut_of: Callable[[Block], Node | None] | None = None) -> None:
        self._shortcut_of = shortcut_of
        self._numbers: dict[Hashable, int] = {}
        self._known: dict[Node, int] = {}

    def of(self, node: Node) -> int:
        """Equal for modules whose constructing expressions differ only in literals."""
        if isinstance(node, Block) and node.variation and node.variation.kind == "argument":
            return self._number((self.of(node.variation.member), self.class_of(node)))
        return self.class_of(node)

    def class_of(self, node: Node) -> int:
        """Equal for modules that can be instances of one class."""
        if node not in self._known:
            self._known[node] = self._number(self._key(node))
        return self._known[node]

    def with_sizes(self, node: Node) -> Hashable:
        """Equal only for modules that the same expression constructs."""
        return self.of(node), repr([value_of(slot) for slot in slots(node)])

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _key(self, node: Node) -> Hashable:
        if isinstance(node, Layer):
            arguments = {
                name: transformed(value, self._nested) if holds_nodes(value) else None
                for name, value in node.arguments.items()
            }
            return (
                id(node.module_class),
                node.positional,
                node.sharing,
                repr(arguments),
                *_literals(node),
            )
        if isinstance(node, Chain):
            return tuple((layer.name, self.of(layer)) for layer in node.layers)
        assert isinstance(node, Block)
        defined = [*node.parameters, *(target for s in node.statements for target in s.targets)]
        numbers = {variable: f"v{number}" for number, variable in enumerate(defined)}

        def text(operand: Any) -> str:
            return repr(
                transformed(operand, lambda x: numbers[x] if isinstance(x, Variable) else x)
            )

        def step(s: Statement) -> Hashable:
            args = with_settings(s, lambda name, _: name)
            return self._callee(node, s), len(s.targets), s.attribute, text([args, s.kwargs])

        return len(node.parameters), tuple(map(step, node.statements)), text(node.result)

    def _nested(self, item: Any) -> Any:
        return self.of(item) if isinstance(item, Node) else item

    def _callee(self, block: Block, statement: Statement) -> Hashable:
        if statement is block.shortcut and self._shortcut_of is not None:
            stand_in = self._shortcut_of(block)
            return stand_in and self.of(stand_in)
        if block.variation and statement is block.variation.call:
            written = [(option.name, self.of(option)) for option in block.variation.options]
            return block.variation.kind, *written
        callee = statement.callee
        return (callee.name, self.of(callee)) if isinstance(callee, Node) else callee
