"""Convolution and pooling over time. Sequences are (time, features), or a batch of those."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields
from migrate.shims.input_hints import Expected, InputHint, freed, shaped
from migrate.shims.layers.windows import counted, is_cudnn
from migrate.shims.lowering import Stock
from migrate.shims.registry import register
from migrate.shims.values import Value


def _over_time(module: Stock, x: Value) -> Value:
    """Call a 1-d module, which wants time last."""
    return module(x.transpose(-2, -1)).transpose(-2, -1)


def _of_any_length(after: InputHint) -> InputHint:
    if isinstance(after, Expected) and len(after.shape) in (2, 3):
        return freed(after, -2)
    return shaped(None, None, None)


@register("nn.TemporalConvolution", "cudnn.TemporalConvolution", "nn.TemporalRowConvolution")
class TemporalConvolution(Shim):
    """`nn.Conv1d`, with time before the features unless `features_first`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        groups: int = 1,
        bias: bool = True,
        features_first: bool = False,
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.stride = stride
        self.padding = padding
        self.groups = groups
        self.features_first = features_first
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels // groups, kernel_size))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        weight, bias = lua.tensor("weight"), lua.optional_tensor("bias")
        # cudnn sees a sequence as an image whose height is time.
        time = "H" if is_cudnn(lua) else "W"
        kernel_size, stride = counted(lua, f"k{time}"), counted(lua, f"d{time}", 1)
        padding = counted(lua, "padH", 0, least=0) if is_cudnn(lua) else 0
        weight = weight.reshape(len(weight), kernel_size, -1).transpose(1, 2)
        by_row = lua.typename == "nn.TemporalRowConvolution"
        groups = len(weight) if by_row else 1
        layer = cls(
            weight.size(1) * groups,
            len(weight),
            kernel_size,
            stride,
            padding,
            groups,
            bias is not None,
            by_row and lua.flag("featFirst"),
        )
        if by_row and not layer.features_first:
            layer.buffering = "transposes"
        return lua.fill(layer, weight=weight, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        x = x if self.features_first else x.transpose(-2, -1)
        y = F.conv1d(x, self.weight, self.bias, self.stride, self.padding, groups=self.groups)
        return y if self.features_first else y.transpose(-2, -1)

    def lower(self, x: Value) -> Value:
        convolution = Stock(
            nn.Conv1d,
            self.in_channels,
            self.weight.size(0),
            kernel_size=self.weight.size(2),
            stride=self.stride,
            padding=self.padding,
            groups=self.groups,
            bias=self.bias is not None,
        )
        return convolution if self.features_first else _over_time(convolution, x)

    def expects(self, after: InputHint) -> InputHint:
        if self.features_first:
            return shaped(None, self.in_channels, None)
        return shaped(None, None, self.in_channels)


@register("nn.TemporalMaxPooling")
class TemporalMaxPooling(Shim):
    """`nn.MaxPool1d`, with time before the features."""

    def __init__(self, kernel_size: int, stride: int) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(counted(lua, "kW"), counted(lua, "dW"))

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool1d(x.transpose(-2, -1), self.kernel_size, self.stride).transpose(-2, -1)

    def lower(self, x: Value) -> Value:
        return _over_time(Stock(nn.MaxPool1d, kernel_size=self.kernel_size, stride=self.stride), x)

    def expects(self, after: InputHint) -> InputHint:
        return _of_any_length(after)


@register("nn.TemporalDynamicKMaxPooling")
class DynamicKMaxPooling(Shim):
    """Keeps the k largest values of each feature of (..., time, features), in time order.

    k is `factor` times the length, rounded up, and at least `min_k`.
    """

    buffering = "allocates"

    def __init__(self, min_k: int, factor: float = 0.0) -> None:
        super().__init__()
        self.min_k = min_k
        self.factor = factor

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(counted(lua, "minK", least=0), lua.number("factor", 0))

    def forward(self, x: Tensor) -> Tensor:
        k = max(self.min_k, math.ceil(self.factor * x.size(-2)))
        return x.gather(-2, x.topk(k, dim=-2).indices.sort(dim=-2).values)

    def expects(self, after: InputHint) -> InputHint:
        return _of_any_length(after)


@register("nn.TemporalSubSampling")
class TemporalSubSampling(Shim):
    """The sum of each window of (time, features), times a weight plus a bias for each feature."""

    def __init__(self, features: int, kernel_size: int, stride: int = 1) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        self.weight = nn.Parameter(torch.empty(features))
        self.bias = nn.Parameter(torch.empty(features))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        weight = lua.tensor("weight")
        lua.warn("Torch7 took only one sequence at a time. Here it takes a batch too.")
        layer = cls(len(weight), counted(lua, "kW"), counted(lua, "dW", 1))
        return lua.fill(layer, weight=weight, bias=lua.tensor("bias"))

    def forward(self, x: Tensor) -> Tensor:
        if x.size(-1) != len(self.weight):
            raise ValueError(f"expected {len(self.weight)} features, not {x.size(-1)}")
        return x.unfold(-2, self.kernel_size, self.stride).sum(-1) * self.weight + self.bias

    def expects(self, after: InputHint) -> InputHint:
        return shaped(None, len(self.weight))
