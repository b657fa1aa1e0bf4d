"""Names the members of each module: by the author's name, or by what they are.

Before:  a block that holds two convolutions and a skip path
After:   self.conv1, self.conv2 and self.shortcut
"""

import builtins
import re
from collections import Counter
from collections.abc import Hashable, Iterable

from torch import nn

from migrate.conversion.ir.equivalence import Signatures
from migrate.conversion.ir.nodes import (
    Block,
    Chain,
    Layer,
    Node,
    Op,
    Statement,
    all_nodes,
    shapes_of,
    walk,
)
from migrate.conversion.ir.regions import is_concatenation
from migrate.support.python_source import identifier

# The first match in a class's name decides.
_KINDS = {
    "ConvTranspose": "deconv",
    "Conv": "conv",
    "BatchNorm": "bn",
    "Norm": "norm",
    "Linear": "fc",
    "Unpool": "unpool",
    "MaxPool": "maxpool",
    "AvgPool": "avgpool",
    "Pad": "pad",
    "Upsampl": "upsample",
    "Dropout": "dropout",
    "PReLU": "prelu",
    "LeakyReLU": "leaky_relu",
    "LSTM": "lstm",
    "GRU": "gru",
    "RNN": "rnn",
    "ReLU": "relu",
    "Criterion": "criterion",
}
_MODULE_ATTRIBUTES = {*dir(nn.Sequential), *vars(nn.Module()), "forget", "zero_state", "unroll"}
RESERVED_VARIABLES = {*dir(builtins), "self", "torch", "nn", "F", "math"}


def with_number(name: str, number: int) -> str:
    return f"{name}_{number}" if name[-1].isdigit() else f"{name}{number}"


def numbered(names: list[str], fixed: Iterable[str] = ()) -> list[str]:
    """Number the names that occur more than once, avoiding those in `fixed`."""
    taken, counts, last = set(fixed), Counter(names), Counter[str]()
    result = []
    for name in names:
        unique = name if counts[name] == 1 else ""
        while not unique or unique in taken:
            last[name] += 1
            unique = with_number(name, last[name])
        taken.add(unique)
        result.append(unique)
    return result


def name_members(root: Block) -> None:
    signatures = Signatures()
    for node in all_nodes(root):
        if isinstance(node, Block):
            _name_attributes(node, signatures)
        elif isinstance(node, Chain) and any(layer.name for layer in node.layers):
            node.keys = _names(node.layers, [kind_of(layer) for layer in node.layers])


def _name_attributes(block: Block, signatures: Signatures) -> None:
    _agree_on_inplace(block)
    groups: dict[Hashable, list[tuple[Statement, Node]]] = {}
    for statement, node in block.calls():
        is_apart = statement in (block.shortcut, block.variation and block.variation.call)
        key = statement if is_apart else _identity(node, signatures)
        groups.setdefault(key, []).append((statement, node))
    firsts = [calls[0] for calls in groups.values()]
    kinds = [_role(block, statement, node, len(groups)) for statement, node in firsts]
    for calls, name in zip(groups.values(), _names([n for _, n in firsts], kinds), strict=True):
        for statement, _ in calls:
            statement.attribute = name


def _agree_on_inplace(block: Block) -> None:
    """Drop `inplace` unless all layers of the class have it, so that one attribute serves them."""
    layers = [node for _, node in block.calls() if isinstance(node, Layer) and not node.name]
    copying = {layer.module_class for layer in layers if not layer.arguments.get("inplace")}
    for layer in layers:
        if layer.module_class in copying and not layer.is_copied:
            layer.arguments.pop("inplace", None)


def _identity(node: Node, signatures: Signatures) -> Hashable:
    """Equal for modules that can stand in for each other: same code, very same tensors."""
    layers = [layer for layer in all_nodes(node) if isinstance(layer, Layer)]
    tensors = tuple(id(tensor) for layer in layers for tensor in layer.tensors.values())
    states = tuple(layer.shim for layer in layers if layer.may_keep_state)
    return node.name, signatures.with_sizes(node), tensors, states


def _names(nodes: list[Node], kinds: list[str]) -> list[str]:
    authors = numbered([identifier(n.name, _MODULE_ATTRIBUTES) for n in nodes if n.name])
    unnamed = [kind for node, kind in zip(nodes, kinds, strict=True) if not node.name]
    given, made = (
        iter(authors),
        iter(numbered(unnamed, [*authors, *_MODULE_ATTRIBUTES, "conv", "bn"])),
    )
    return [next(given if node.name else made) for node in nodes]


def _role(block: Block, statement: Statement, node: Node, members: int) -> str:
    if statement is block.shortcut:
        return "shortcut"
    if block.variation and statement is block.variation.call:
        return "inner" if block.role == "nest" else kind_of(block.variation.options[0])
    if not isinstance(node, Chain):
        return kind_of(node)
    if block.role in ("branches", "dense") and len(block.parameters) == 1:
        return "branch" if members > 1 else "layers"
    if block.role == "residual":
        is_main = any(
            s.callee == Op("operator", "+") and s.args[1] is statement.targets[0]
            for s in block.statements
        )
        return "body" if is_main else "layers"
    if members == 1:
        return "layers"
    if _holds_only_blocks(node):
        return "layer"
    kinds = {kind_of(layer) for _, layer in walk(node)}
    has_head = any(s.calls(nn.Flatten) for s in block.statements)
    if has_head and ("fc" in kinds) != ("conv" in kinds):
        return "classifier" if "fc" in kinds else "features"
    return "layers"


def _holds_only_blocks(node: Node) -> bool:
    return (
        all(map(_holds_only_blocks, node.layers))
        if isinstance(node, Chain)
        else isinstance(node, Block)
    )


def kind_of(node: Node) -> str:
    if isinstance(node, Layer):
        name = node.module_class.__name__
    elif isinstance(node, Block) and node.role in ("cell", "nest"):
        name = node.container if node.role == "cell" else nest_name(node)
    else:
        return "block" if isinstance(node, Block) else "layers"
    kind = next((kind for part, kind in _KINDS.items() if part in name), None)
    return kind or identifier(re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name).lower())


def nest_name(block: Block) -> str:
    assert block.variation is not None
    outer, inner = (shapes_of(node)[0] or () for node in (block, block.variation.member))
    if inner[2:] >= outer[2:]:
        return "NestedBlock"
    return "UNetBlock" if any(map(is_concatenation, block.statements)) else "Hourglass"
