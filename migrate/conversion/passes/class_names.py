"""Names each generated class by what it is. A famous name is given only to what it is famous for.

Before:  a class without a name, which holds three convolutions and a skip path
After:   class Bottleneck
"""

from collections import Counter

from torch import nn

from migrate.conversion.ir.nodes import Block, Chain, Layer, Node, Op, Template, walk
from migrate.conversion.ir.regions import is_concatenation
from migrate.conversion.passes.names import kind_of, nest_name
from migrate.conversion.passes.residuals import projection

# A block around one layer is named after it.
_WRAPPERS = {
    "lstm": "LSTM",
    "gru": "GRU",
    "rnn": "RNN",
    "bn": "Norm",
    "conv": "Conv",
    "fc": "Linear",
}
_MATRIX_PRODUCTS = (
    Op("function", "torch.bmm"),
    Op("function", "torch.matmul"),
    Op("operator", "@"),
)


def class_names(templates: list[Template]) -> list[str]:
    """Of two residual classes, the one that always changes the skip path says so."""
    names = [_class_name(template.model) for template in templates]
    counts = Counter(names)
    return [
        f"Projection{name.removeprefix('Residual')}" if counts[name] > 1 and _projects(t) else name
        for name, t in zip(names, templates, strict=True)
    ]


def _projects(template: Template) -> bool:
    model = template.model
    return isinstance(model, Block) and projection(model) is not None and not template.projects_if


def _class_name(model: Block | Chain) -> str:
    kinds = {kind_of(layer) for layer in _layers(model)}
    if isinstance(model, Chain):
        names = {"deconv": "UpBlock", "conv": "ConvBlock", "fc": "LinearBlock"}
        return next((name for kind, name in names.items() if kind in kinds), "Block")
    if model.role == "nest":
        return nest_name(model)
    if model.role == "cell":
        return model.container
    if "unpool" in kinds:
        return "UpBlock"
    if model.role == "residual":
        return _residual_name(model)
    if model.role == "branches":
        return _branches_name(model, kinds)
    if model.role == "dense":
        return "DenseLayer" if _keeps_its_size(model) else "SkipBlock"
    return "Shortcut" if model.role == "shortcut" else _other_name(model)


def _residual_name(block: Block) -> str:
    if any(layer.arguments.get("return_indices") for layer in _layers(block)):
        return "DownBlock"
    main = [node for name, node in block.members().items() if name.startswith("conv")]
    narrows = len(main) == 3 and main[0].arguments.get("kernel_size") == 1
    return "Bottleneck" if narrows else "ResidualBlock"


def _branches_name(block: Block, kinds: set[str]) -> str:
    if "conv" not in kinds or "fc" in kinds:
        return "Heads" if "fc" in kinds else "Branches"
    convolutions = [layer for layer in _layers(block) if kind_of(layer) == "conv"]
    branches = [s for s in block.statements if block.parameters[0] in s.reads()]
    # Inception reduces the channels with 1 x 1 kernels, before larger ones or beside a pool.
    kernels = {layer.arguments.get("kernel_size") for layer in convolutions}
    is_deep = len(convolutions) > len(branches) or not kinds.isdisjoint(["maxpool", "avgpool"])
    is_2d = all(layer.module_class is nn.Conv2d for layer in convolutions)
    if is_2d and is_deep and 1 in kernels and len(kernels) > 1:
        return "InceptionBlock"
    return "ParallelConvs" if len(convolutions) == len(branches) else "Branches"


def _keeps_its_size(block: Block) -> bool:
    """As DenseNet's layers do. A U-Net also joins its input, but after a way down and up."""
    sizes = {shape[2:] for layer in _layers(block) for shape in layer.shapes if shape}
    return len(sizes) <= 1 and any(layer.tensors for layer in _layers(block))


def _other_name(block: Block) -> str:
    statements, members = block.statements, list(block.members().values())
    if any(s.calls(nn.Softmax) for s in statements) and any(
        s.callee in _MATRIX_PRODUCTS for s in statements
    ):
        return "Attention"
    if gates := [s.targets[0] for s in statements if s.calls(nn.Sigmoid)]:
        carries = any(
            s.callee == Op("operator", "-") and s.args == [1, gates[0]] for s in statements
        )
        return "Highway" if carries and len(block.parameters) == 1 else "GatedBlock"
    if any(isinstance(member, Block) and member.role == "nest" for member in members):
        return "Stage"
    if len(members) == 1 and not any(map(is_concatenation, statements)):
        return _WRAPPERS.get(kind_of(members[0]), "") + block.container
    return block.container


def _layers(node: Node) -> list[Layer]:
    return [member for _, member in walk(node) if isinstance(member, Layer)]
