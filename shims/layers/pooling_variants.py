"""Pooling that PyTorch lacks or lays out otherwise: learned, Lp and batch-last."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported, as_list
from migrate.shims.input_hints import Expected, InputHint, freed, shaped
from migrate.shims.layers.containers import Sequential
from migrate.shims.layers.pooling import AveragePooling
from migrate.shims.layers.windows import counted, per_axis, resized, with_planes
from migrate.shims.lowering import Stock, compact
from migrate.shims.registry import register
from migrate.shims.values import Value


@register("nn.SpatialSubSampling")
class SubSampling(Shim):
    """The sum of each window, times a weight plus a bias for each plane, as in LeNet."""

    def __init__(
        self,
        channels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...] = (1, 1),
        trainable: bool = True,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        self.weight = nn.Parameter(torch.empty(channels), trainable)
        self.bias = nn.Parameter(torch.empty(channels), trainable)

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return _subsampling(lua, trainable=True)

    def forward(self, x: Tensor) -> Tensor:
        sums = F.avg_pool2d(x, self.kernel_size, self.stride, divisor_override=1)
        if sums.size(-3) != len(self.weight):
            raise ValueError(f"expected {len(self.weight)} planes, not {sums.size(-3)}")
        return sums * self.weight[:, None, None] + self.bias[:, None, None]

    def expects(self, after: InputHint) -> InputHint:
        return with_planes(len(self.weight))


def _subsampling(lua: Fields, *, trainable: bool) -> Shim:
    bias = lua.tensor("bias")
    # Some old files have a whole kernel for each plane. Torch7 read only the first values.
    weight = lua.tensor("weight").flatten()[: len(bias)]
    window = per_axis(lua, "k"), per_axis(lua, "d", 1)
    if not trainable and (weight == 1).all() and not bias.any():
        return AveragePooling(*window, (0, 0), divide=False)
    return lua.fill(SubSampling(len(bias), *window, trainable), weight=weight, bias=bias)


@register("nn.SpatialLPPooling")
class LPPooling(Sequential):
    """A power, a sum over each window, and a root. Nothing in it is trained."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        sources = dict(enumerate(as_list(lua.raw("modules")), 1))
        parts = [lua.inside(str(step), source) for step, source in sources.items()]
        if pool := _euclidean_windows(parts):
            return L2Pooling(pool.kernel_size, pool.stride, pool.ceil_mode)
        layers = []
        for part, (step, source) in zip(parts, sources.items(), strict=True):
            # Until 2015 the sum was a layer with weights, which were constants.
            if part.typename == "nn.SpatialSubSampling":
                layers.append(_subsampling(part, trainable=False))
            else:
                layers.append(lua.build(source, str(step)).requires_grad_(False))
        return cls(layers)


def _euclidean_windows(parts: list[Fields]) -> AveragePooling | None:
    """The windows, if the children are still those that Torch7 makes for a norm of 2."""
    names = [part.typename.partition(".")[2] for part in parts]
    if names != ["Square", "SpatialAveragePooling", "MulConstant", "Sqrt"]:
        return None
    pool = AveragePooling.from_lua(parts[1])
    if not isinstance(pool, AveragePooling) or any(pool.padding) or not pool.divide:
        return None
    return pool if parts[2].number("constant_scalar") == math.prod(pool.kernel_size) else None


class L2Pooling(Shim):
    """`nn.LPPool2d` with a norm of 2. Like Torch7, that has slope 0 on a window of zeros."""

    def __init__(
        self, kernel_size: tuple[int, ...], stride: tuple[int, ...], ceil_mode: bool = False
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        self.ceil_mode = ceil_mode

    def forward(self, x: Tensor) -> Tensor:
        height, width = self.kernel_size
        y: Tensor = F.lp_pool2d(x, 2, (height, width), self.stride, self.ceil_mode)
        return y

    def stock(self) -> Stock:
        kernel_size, stride = compact(self.kernel_size), compact(self.stride)
        return Stock(
            nn.LPPool2d, 2, kernel_size=kernel_size, stride=stride, ceil_mode=self.ceil_mode
        )

    def expects(self, after: InputHint) -> InputHint:
        return resized(after)


@register("nn.FeatureLPPooling")
class FeatureLPPooling(Shim):
    """`sum(x ** power) ** (1 / power)` over windows along `dim`, with slope 0 where that is 0."""

    def __init__(self, width: int, stride: int, power: float, dim: int) -> None:
        super().__init__()
        self.width = width
        self.stride = stride
        self.power = power
        self.dim = dim

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        power = lua.number("power")
        if power == 0:
            raise Unsupported("its power is 0")
        return cls(
            counted(lua, "width"), counted(lua, "stride"), power, int(lua.flag("batch_mode"))
        )

    def forward(self, x: Tensor) -> Tensor:
        sums = x.unfold(self.dim, self.width, self.stride).pow(self.power).sum(-1)
        empty = sums == 0
        return sums.masked_fill(empty, 1).pow(1 / self.power).masked_fill(empty, 0)

    def expects(self, after: InputHint) -> InputHint:
        if not isinstance(after, Expected) or len(after.shape) <= self.dim:
            return shaped(*[None] * (self.dim + 1))
        if (windows := after.shape[self.dim]) is None:
            return after
        features = (windows - 1) * self.stride + self.width
        return shaped(*after.shape[: self.dim], features, *after.shape[self.dim + 1 :])


@register("nn.SpatialMaxPoolingCUDA")
class BatchLastMaxPooling(Shim):
    """Max pooling of (planes, height, width, batch), as in cuda-convnet."""

    def __init__(self, kernel_size: tuple[int, ...], stride: tuple[int, ...]) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(per_axis(lua, "k"), per_axis(lua, "d"))

    def forward(self, x: Tensor) -> Tensor:
        y = F.max_pool2d(x.permute(3, 0, 1, 2), self.kernel_size, self.stride)
        return y.permute(1, 2, 3, 0)

    def lower(self, x: Value) -> Value:
        kernel_size, stride = compact(self.kernel_size), compact(self.stride)
        pool = Stock(nn.MaxPool2d, kernel_size=kernel_size, stride=stride)
        return pool(x.permute(3, 0, 1, 2)).permute(1, 2, 3, 0)

    def expects(self, after: InputHint) -> InputHint:
        if isinstance(after, Expected) and len(after.shape) == 4:
            return freed(after, 1, 2)
        return shaped(None, None, None, None)
