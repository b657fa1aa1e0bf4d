"""Tells which modules have the same structure, whatever their sizes."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

from migrate.conversion.ir.nodes import Block, Chain, Layer, Node, Statement, Variable, transformed

# A literal constructor argument of a module, by the module and the argument's name.
Slot = tuple[Node, str]


def holds_nodes(argument: Any) -> bool:
    return isinstance(argument, Node) or (
        isinstance(argument, list | tuple) and any(map(holds_nodes, argument))
    )


def slots(node: Node) -> Iterator[Slot]:
    """The literals in the expression that constructs `node`."""
    yield from ((node, name) for name, value in node.arguments.items() if not holds_nodes(value))
    if node.template is None:
        for member in node.members().values():
            yield from slots(member)


class Signatures:
    """Numbers structures. `shortcut_of` may put another node, or None, in a shortcut's place."""

    def __init__(self, shortcut_of: Callable[[Block], Node | None] | None = None) -> None:
        self._shortcut_of = shortcut_of
        self._numbers: dict[Hashable, int] = {}
        self._known: dict[Node, int] = {}

    def of(self, node: Node) -> int:
        if node not in self._known:
            self._known[node] = self._numbers.setdefault(self._key(node), len(self._numbers))
        return self._known[node]

    def with_sizes(self, node: Node) -> Hashable:
        """Equal only for modules that the same expression constructs."""
        return self.of(node), repr([holder.arguments[name] for holder, name in slots(node)])

    def _key(self, node: Node) -> Hashable:
        if isinstance(node, Layer):
            arguments = {
                name: transformed(value, self._nested) if holds_nodes(value) else None
                for name, value in node.arguments.items()
            }
            return id(node.module_class), node.positional, node.sharing, repr(arguments)
        if isinstance(node, Chain):
            return tuple((layer.name, self.of(layer)) for layer in node.layers)
        assert isinstance(node, Block)
        defined = [*node.parameters, *(target for s in node.statements for target in s.targets)]
        numbers = {variable: f"v{number}" for number, variable in enumerate(defined)}

        def text(operand: Any) -> str:
            return repr(
                transformed(operand, lambda x: numbers[x] if isinstance(x, Variable) else x)
            )

        steps = tuple(
            (self._callee(node, s), len(s.targets), s.attribute, text([s.args, s.kwargs]))
            for s in node.statements
        )
        return len(node.parameters), steps, text(node.result)

    def _nested(self, item: Any) -> Any:
        return self.of(item) if isinstance(item, Node) else item

    def _callee(self, block: Block, statement: Statement) -> Hashable:
        if statement is block.shortcut and self._shortcut_of is not None:
            stand_in = self._shortcut_of(block)
            return stand_in and self.of(stand_in)
        callee = statement.callee
        return (callee.name, self.of(callee)) if isinstance(callee, Node) else callee
