"""Names modules and classes: by the author's name, or by what they are.

Before:  a class without a name, which holds two convolutions and a skip path
After:   class ResidualBlock, with self.conv1, self.conv2 and self.shortcut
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
    Template,
    all_nodes,
    walk,
)
from migrate.conversion.passes.residuals import projection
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
_MODULE_ATTRIBUTES = {*dir(nn.Sequential), *vars(nn.Module()), "forget"}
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
            node.keys = _names(node.layers, [_kind(layer) for layer in node.layers])


def _name_attributes(block: Block, signatures: Signatures) -> None:
    _agree_on_inplace(block)
    groups: dict[Hashable, list[tuple[Statement, Node]]] = {}
    for statement, node in block.calls():
        key = statement if statement is block.shortcut else _identity(node, signatures)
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
    states = tuple(layer.shim for layer in layers if layer.keeps_state)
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
    if not isinstance(node, Chain):
        return _kind(node)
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
    if all(isinstance(layer, Block) for layer in node.layers):
        return "layer"
    kinds = {_kind(layer) for _, layer in walk(node)}
    has_head = any(s.calls(nn.Flatten) for s in block.statements)
    if has_head and ("fc" in kinds) != ("conv" in kinds):
        return "classifier" if "fc" in kinds else "features"
    return "layers"


def _kind(node: Node) -> str:
    if not isinstance(node, Layer):
        return "block" if isinstance(node, Block) else "layers"
    name = node.module_class.__name__
    kind = next((kind for part, kind in _KINDS.items() if part in name), None)
    return kind or identifier(re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name).lower())


def class_names(templates: list[Template]) -> list[str]:
    """Of two residual classes, the one that always changes the skip path says so."""
    names = [_class_name(template) for template in templates]
    counts = Counter(names)
    return [
        f"Projection{name.removeprefix('Residual')}" if counts[name] > 1 and _projects(t) else name
        for name, t in zip(names, templates, strict=True)
    ]


def _projects(template: Template) -> bool:
    model = template.model
    return isinstance(model, Block) and projection(model) is not None and not template.projects_if


def _class_name(template: Template) -> str:
    model = template.model
    layers = [node for _, node in walk(model) if isinstance(node, Layer)]
    classes = [layer.module_class for layer in layers]
    if isinstance(model, Chain):
        if any(issubclass(kind, nn.modules.conv._ConvTransposeNd) for kind in classes):
            return "UpBlock"
        has_conv = any(issubclass(kind, nn.modules.conv._ConvNd) for kind in classes)
        return "ConvBlock" if has_conv else "LinearBlock" if nn.Linear in classes else "Block"
    main = [node for name, node in model.members().items() if name.startswith("conv")]
    if any(issubclass(kind, nn.modules.pooling._MaxUnpoolNd) for kind in classes):
        return "UpBlock"
    if model.role == "residual":
        if any(layer.arguments.get("return_indices") for layer in layers):
            return "DownBlock"
        narrows = len(main) == 3 and main[0].arguments.get("kernel_size") == 1
        return "Bottleneck" if narrows else "ResidualBlock"
    branches = list(model.members().values())
    if model.role == "branches" and all(isinstance(b, Chain) and _has_linear(b) for b in branches):
        return "Heads"
    if any(statement.calls(nn.Sigmoid) for statement in model.statements):
        return "GatedBlock"
    names = {"dense": "DenseLayer", "branches": "InceptionBlock", "shortcut": "Shortcut"}
    return names.get(model.role, model.container)


def _has_linear(chain: Chain) -> bool:
    return any(isinstance(node, Layer) and node.module_class is nn.Linear for node in chain.layers)
