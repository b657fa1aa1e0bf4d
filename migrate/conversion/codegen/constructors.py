"""Writes the expressions that construct modules."""

import inspect
import itertools
import re
from typing import Any

from migrate.conversion.codegen.copier import Copier
from migrate.conversion.ir.equivalence import Slot, sizes_in
from migrate.conversion.ir.literals import default_arguments, literal, same
from migrate.conversion.ir.nodes import Chain, Layer, Node
from migrate.shims.aliasing import with_sharing
from migrate.shims.base import Shim

# Fewer equal neighbours than this are written out.
MIN_RUN = 3
# Two chains of this many layers are already shorter as a loop.
LONG_CHAIN = 6
_NUMBER = re.compile(r"(?<![\w.\-])(\d+)(?![\w.])")


class Constructors:
    """`expressions` replace the literals that are parameters of the enclosing class."""

    def __init__(self, copier: Copier, expressions: dict[Slot, str]) -> None:
        self.copier = copier
        self.expressions = expressions

    def of(self, node: Node) -> str:
        if node.template is not None:
            return self._instance(node)
        if isinstance(node, Chain):
            return f"nn.Sequential({self.chain_arguments(node)})"
        assert isinstance(node, Layer)
        call = self._layer(node)
        if node.sharing is None or node.sharing == (Shim.sharing, Shim.buffering):
            return call
        sharing, buffering = node.sharing
        more = "" if buffering == Shim.buffering else f", {buffering!r}"
        return f"{self.copier.copy(with_sharing)}({call}, {sharing!r}{more})"

    def chain_arguments(self, chain: Chain) -> str:
        layers = [self.of(layer) for layer in chain.layers]
        if chain.keys is None:
            # A trailing comma makes ruff put each layer on its own line.
            return ", ".join(_with_loops(layers, chain.layers)) + ("," if len(layers) > 2 else "")
        self.copier.imports.add("from collections import OrderedDict")
        entries = (f"{key}={layer}," for key, layer in zip(chain.keys, layers, strict=True))
        return f"OrderedDict({' '.join(entries)})"

    def _instance(self, node: Node) -> str:
        assert node.template is not None
        arguments = []
        for parameter in node.template.parameters:
            value = self._argument(node, parameter.name)
            if value != parameter.default:
                arguments.append(f"{parameter.name}={value}" if parameter.keyword else value)
        return f"{node.template.name}({', '.join(arguments)})"

    def _layer(self, layer: Layer) -> str:
        kind = layer.module_class
        name = self.copier.copy(kind) if layer.is_copied else f"nn.{kind.__name__}"
        defaults = _defaults(layer)
        arguments = []
        for position, (argument, value) in enumerate(layer.arguments.items()):
            text = self._argument(layer, argument)
            is_fixed = not any(
                (layer, slot) in self.expressions for slot in (argument, *sizes_in(layer, argument))
            )
            if position < layer.positional:
                arguments.append(text)
            elif not (is_fixed and argument in defaults and same(value, defaults[argument])):
                arguments.append(f"{argument}={text}")
        return f"{name}({', '.join(arguments)})"

    def _argument(self, node: Node, name: str) -> str:
        if sizes := sizes_in(node, name):
            texts = [self.expressions.get((node, slot), repr(size)) for slot, size in sizes.items()]
            return f"({', '.join(texts)})" if len(texts) > 1 else f"({texts[0]},)"
        return self.expressions.get((node, name)) or literal(node.arguments[name], self._nested)

    def _nested(self, value: Any) -> str:
        return self.of(value) if isinstance(value, Node) else literal(value)


def _defaults(layer: Layer) -> dict[str, Any]:
    """The defaults of the class, and of the bases that it hands `**kwargs` to."""
    classes = [layer.module_class] if layer.is_copied else reversed(layer.module_class.__mro__)
    found: dict[str, Any] = {}
    for kind in classes:
        found |= default_arguments(inspect.getattr_static(kind, "__init__"))
    return found


def _with_loops(calls: list[str], nodes: list[Node]) -> list[str]:
    """Write runs of equal calls, or of calls in which one size grows evenly, as comprehensions."""
    written, start = [], 0
    while start < len(calls):
        count, loop = _run(calls, start)
        node = nodes[start]
        is_long = (
            isinstance(node, Chain) and node.template is None and len(node.layers) >= LONG_CHAIN
        )
        if count < (MIN_RUN + 1 if isinstance(node, Layer) else 2 if is_long else MIN_RUN):
            count, loop = 1, calls[start]
        written.append(loop)
        start += count
    return written


def _run(calls: list[str], start: int) -> tuple[int, str]:
    first = calls[start]
    equal = sum(1 for _ in itertools.takewhile(first.__eq__, itertools.islice(calls, start, None)))
    if equal > 1 or start + 1 == len(calls):
        return equal, f"*[{first} for _ in range({equal})]"
    # Split at the numbers, so that they stand at the odd positions.
    parts, following = _NUMBER.split(first), _NUMBER.split(calls[start + 1])
    changed = [
        i for i, pair in enumerate(itertools.zip_longest(parts, following)) if len({*pair}) > 1
    ]
    if len(parts) != len(following) or len(changed) != 1 or changed[0] % 2 == 0:
        return 1, first
    [at] = changed
    before, after = "".join(parts[:at]), "".join(parts[at + 1 :])
    if "'" in before or "size" in re.findall(r"\w+", first):
        return 1, first
    low, step = int(parts[at]), int(following[at]) - int(parts[at])
    count = 2
    while calls[start + count : start + count + 1] == [f"{before}{low + count * step}{after}"]:
        count += 1
    return count, f"*[{before}size{after} for size in range({low}, {low + count * step}, {step})]"
