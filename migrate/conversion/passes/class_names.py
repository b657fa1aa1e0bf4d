"""Names the generated classes after what they are."""

from collections import Counter

from torch import nn

from migrate.conversion.ir.nodes import Block, Chain, Layer, Template, walk
from migrate.conversion.passes.residuals import projection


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
