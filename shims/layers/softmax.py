"""The softmaxes. Torch7 has no `dim` argument: the input's rank decides."""

import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields
from migrate.shims.input_hints import InputHint, merged, shaped
from migrate.shims.lowering import Stock
from migrate.shims.registry import register
from migrate.shims.values import Value


def softmax_axis(rank: int) -> int:
    """Vectors and lone images have their classes first; batches of them have them second."""
    if not 1 <= rank <= 4:
        raise ValueError(f"a softmax takes 1 to 4 axes, got {rank}")
    return 1 - rank % 2


@register(
    "nn.SoftMax",
    "nn.LogSoftMax",
    "nn.SpatialSoftMax",
    "nn.SpatialLogSoftMax",
    "cudnn.SoftMax",
    "cudnn.LogSoftMax",
    "cudnn.SpatialSoftMax",
    "cudnn.SpatialLogSoftMax",
)
class SoftMax(Inline):
    """A softmax over the channels, or with `whole_sample` over all the elements of a sample."""

    def __init__(self, log: bool = False, whole_sample: bool = False) -> None:
        super().__init__()
        self.log = log
        self.whole_sample = whole_sample

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        log = "Log" in lua.typename
        if lua.typename.startswith("nn."):
            return cls(log)
        whole_sample = "Spatial" not in lua.typename or "INSTANCE" in lua.text("mode", "")
        return cls(log or lua.text("algorithm", "") == "CUDNN_SOFTMAX_LOG", whole_sample)

    def forward(self, x: Tensor) -> Tensor:
        axis = softmax_axis(x.dim())
        softmax = F.log_softmax if self.log else F.softmax
        if self.whole_sample and x.dim() > 2:
            return softmax(x.flatten(axis), dim=axis).view_as(x)
        return softmax(x, dim=axis)

    def lower(self, x: Value) -> Value:
        if self.whole_sample and x.dim() > 2:
            return super().lower(x)
        return Stock(nn.LogSoftmax if self.log else nn.Softmax, dim=softmax_axis(x.dim()))


@register("nn.SoftMin")
class SoftMin(Shim):
    """The softmax of `-x` over the channels."""

    def forward(self, x: Tensor) -> Tensor:
        return F.softmin(x, dim=softmax_axis(x.dim()))

    def lower(self, x: Value) -> Value:
        return Stock(nn.Softmin, dim=softmax_axis(x.dim()))


@register("cudnn.VolumetricSoftMax", "cudnn.VolumetricLogSoftMax")
class VolumetricSoftMax(Shim):
    """A softmax over the channels of (channels, time, height, width), or of a batch of those."""

    def __init__(self, log: bool = False) -> None:
        super().__init__()
        self.log = log

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(log="Log" in lua.typename)

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() not in (4, 5):
            raise ValueError(f"a volumetric softmax takes 4 or 5 axes, got {x.dim()}")
        return x.log_softmax(-4) if self.log else x.softmax(-4)

    def stock(self) -> Stock:
        return Stock(nn.LogSoftmax if self.log else nn.Softmax, dim=-4)

    def expects(self, after: InputHint) -> InputHint:
        return merged(after, shaped(None, None, None, None, None))


@register("nn.MultiSoftMax")
class MultiSoftMax(Shim):
    """A softmax over the last axis."""

    def forward(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def stock(self) -> Stock:
        return Stock(nn.Softmax, dim=-1)
