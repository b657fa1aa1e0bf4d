"""Full-size networks: as Torch7 would have saved them, and as a person writes them in PyTorch."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from migrate.loaders.objects import TorchObject

RESNET152 = (3, 8, 36, 3)
RESNET50 = (3, 4, 6, 3)
VGG19 = ((64,) * 2, (128,) * 2, (256,) * 4, (512,) * 4, (512,) * 4)


def lua(name: str, **fields: Any) -> TorchObject:
    return TorchObject(f"nn.{name}", fields, 2 if "running_var" in fields else 1)


def chain(*modules: TorchObject) -> TorchObject:
    return lua("Sequential", modules=list(modules))


def weighted(name: str, *shape: int, bias: bool = True, **fields: Any) -> TorchObject:
    fields["weight"] = torch.randn(shape) * math.sqrt(1 / math.prod(shape[1:]))
    fields["gradWeight"] = torch.zeros(shape)
    if bias:
        fields["bias"], fields["gradBias"] = torch.zeros(shape[0]), torch.zeros(shape[0])
    return lua(name, **fields)


def window(kernel: int, stride: int, padding: int) -> dict[str, int]:
    sizes = {"k": kernel, "d": stride, "pad": padding}
    return {name + axis: size for name, size in sizes.items() for axis in "WH"}


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1, bias: bool = True) -> TorchObject:
    fields = {"nInputPlane": inputs, "nOutputPlane": outputs, **window(kernel, stride, kernel // 2)}
    return weighted("SpatialConvolution", outputs, inputs, kernel, kernel, bias=bias, **fields)


def conv_bn(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[TorchObject]:
    tensors = {name: torch.ones(outputs) for name in ("weight", "running_var")}
    tensors |= {name: torch.zeros(outputs) for name in ("bias", "running_mean")}
    norm = lua("SpatialBatchNormalization", eps=1e-5, momentum=0.1, affine=True, **tensors)
    return [conv(inputs, outputs, kernel, stride, bias=False), norm]


def relu() -> TorchObject:
    return lua("ReLU", inplace=True, threshold=0, val=0)


def stages(depths: tuple[int, ...]) -> list[list[tuple[int, int, int]]]:
    """The inputs, width and stride of each block of a ResNet."""
    widths = [64 * 2**stage for stage in range(len(depths))]
    return [
        [(2 * width if width > 64 else 64, width, 2 if width > 64 else 1)]
        + [(4 * width, width, 1)] * (depth - 1)
        for width, depth in zip(widths, depths, strict=True)
    ]


def lua_resnet(depths: tuple[int, ...]) -> TorchObject:
    def block(inputs: int, width: int, stride: int) -> TorchObject:
        body = [*conv_bn(inputs, width, 1), relu(), *conv_bn(width, width, 3, stride), relu()]
        projects = inputs != 4 * width
        skip = chain(*conv_bn(inputs, 4 * width, 1, stride)) if projects else lua("Identity")
        fork = lua("ConcatTable", modules=[chain(*body, *conv_bn(width, 4 * width, 1)), skip])
        return chain(fork, lua("CAddTable", inplace=True), relu())

    return chain(
        *conv_bn(3, 64, 7, 2),
        relu(),
        lua("SpatialMaxPooling", **window(3, 2, 1)),
        *(chain(*(block(*sizes) for sizes in stage)) for stage in stages(depths)),
        lua("SpatialAveragePooling", divide=True, **window(7, 1, 0)),
        lua("View", size=[2048], numInputDims=3),
        weighted("Linear", 1000, 2048),
    )


def lua_vgg19() -> TorchObject:
    layers, inputs = [], 3
    for stage in VGG19:
        for width in stage:
            layers += [conv(inputs, width, 3), relu()]
            inputs = width
        layers.append(lua("SpatialMaxPooling", **window(2, 2, 0)))
    layers.append(lua("View", size=[-1], numInputDims=3))
    for inputs in (25088, 4096):
        layers += [weighted("Linear", 4096, inputs), relu(), lua("Dropout", p=0.5, v2=True)]
    return chain(*layers, weighted("Linear", 1000, 4096))


def lua_graph(layers: int) -> TorchObject:
    """An nngraph of small layers, with a skip connection around every three."""
    nodes: list[dict[str, Any]] = [{"data": {}, "children": [{}]}]

    def add(module: TorchObject | None, *sources: dict[str, Any]) -> dict[str, Any]:
        nodes.append({"data": {"module": module, "mapindex": list(sources)}})
        data: dict[str, Any] = nodes[-1]["data"]
        return data

    x = nodes[0]["data"]
    for _ in range(layers // 4):
        y = add(weighted("Linear", 16, 16), add(lua("Tanh"), add(weighted("Linear", 16, 16), x)))
        x = add(lua("CAddTable"), x, y)
    add(None, x)
    return lua("gModule", forwardnodes=nodes, innode=nodes[0], outnode=nodes[-1], nInputs=1)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *normalised(inputs, width, 1),
            nn.ReLU(inplace=True),
            *normalised(width, width, 3, stride),
            nn.ReLU(inplace=True),
            *normalised(width, 4 * width, 1),
        )
        projection = normalised(inputs, 4 * width, 1, stride) if inputs != 4 * width else []
        self.shortcut = nn.Sequential(*projection)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.body(x)
        out += self.shortcut(x)
        return out.relu_()


def normalised(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


def resnet(depths: tuple[int, ...]) -> nn.Module:
    stem = [*normalised(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    blocks = [Bottleneck(*sizes) for stage in stages(depths) for sizes in stage]
    return nn.Sequential(*stem, *blocks, nn.AvgPool2d(7), nn.Flatten(), nn.Linear(2048, 1000))


def vgg19() -> nn.Module:
    model, inputs = nn.Sequential(), 3
    for stage in VGG19:
        for width in stage:
            model.extend([nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU(inplace=True)])
            inputs = width
        model.append(nn.MaxPool2d(2))
    model.append(nn.Flatten())
    for inputs in (25088, 4096):
        model.extend([nn.Linear(inputs, 4096), nn.ReLU(inplace=True), nn.Dropout()])
    return model.append(nn.Linear(4096, 1000))
