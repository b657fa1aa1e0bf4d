"""Layers that sample in training. The dropouts draw the masks that PyTorch's would."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, merged, shaped
from migrate.shims.lowering import Stock
from migrate.shims.registry import register
from migrate.shims.values import Value


def _drop_probability(lua: Fields) -> float:
    p = lua.number("p")
    if not 0 <= p <= 1:
        raise Unsupported(f"'p' is {p}, which is not a probability")
    return p


def _samples_in_evaluation(lua: Fields) -> bool:
    always = lua.flag("stochastic_inference") and lua.number("p") > 0
    if always:
        lua.warn("it samples in evaluation mode too, so no two runs agree.")
    return always


@register("nn.Dropout")
class Dropout(Shim):
    """Zeroes each element with probability `p`, in training or `always`.

    Without `rescale`, what is kept stays as it is, and evaluation multiplies by `1 - p` instead.
    With `one_mask`, all the samples of a batch lose the same elements.
    """

    samples = True

    def __init__(
        self, p: float, rescale: bool = True, always: bool = False, one_mask: bool = False
    ) -> None:
        super().__init__()
        self.p = p
        self.rescale = rescale
        self.always = always
        self.one_mask = one_mask

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        p = _drop_probability(lua)
        if p and lua.flag("lazy"):
            lua.warn("in training, Torch7 kept its mask until backward. Here each call draws one.")
        dropout = cls(p, lua.flag("v2") or not p, _samples_in_evaluation(lua), lua.flag("mono"))
        return dropout.overwriting(lua.flag("inplace"))

    def forward(self, x: Tensor) -> Tensor:
        sampling = self.training or self.always
        if self.one_mask:
            x = x * F.dropout(torch.ones_like(x[:1]), self.p, sampling)
        else:
            x = F.dropout(x, self.p, sampling)
        return x if self.rescale else x * (1 - self.p)

    def lower(self, x: Value) -> Value:
        if self.always or self.one_mask:
            return None
        dropout = Stock(nn.Dropout, self.p)
        return dropout if self.rescale else dropout(x) * (1 - self.p)


@register("nn.SpatialDropout", "nn.VolumetricDropout")
class ChannelDropout(Shim):
    """Zeroes whole channels with probability `p`, in training or `always`.

    Unlike in PyTorch, what is kept stays as it is, and evaluation multiplies by `1 - p` instead.
    """

    samples = True

    def __init__(self, p: float, spatial_axes: int = 2, always: bool = False) -> None:
        super().__init__()
        self.p = p
        self.spatial_axes = spatial_axes
        self.always = always

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        spatial_axes = 2 if lua.typename == "nn.SpatialDropout" else 3
        return cls(_drop_probability(lua), spatial_axes, _samples_in_evaluation(lua))

    def forward(self, x: Tensor) -> Tensor:
        if self.training or self.always:
            if x.dim() - self.spatial_axes not in (1, 2):
                raise ValueError(f"expected channels of {self.spatial_axes} axes: {list(x.shape)}")
            dropout = F.dropout2d if self.spatial_axes == 2 else F.dropout3d
            x = dropout(x.reshape(-1, *x.shape[-self.spatial_axes - 1 :]), self.p).reshape_as(x)
        return x * (1 - self.p)

    def lower(self, x: Value) -> Value:
        if self.always or x.dim() != self.spatial_axes + 2:
            return None
        dropout = Stock(nn.Dropout2d if self.spatial_axes == 2 else nn.Dropout3d, self.p)
        return dropout(x) * (1 - self.p) if self.p else dropout

    def expects(self, after: InputHint) -> InputHint:
        return merged(after, shaped(*[None] * (self.spatial_axes + 2)))


@register("nn.TotalDropout")
class TotalDropout(Shim):
    """In training, zeroes the whole batch with probability `p`. Nothing is ever rescaled."""

    samples = True

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(_drop_probability(lua))

    def forward(self, x: Tensor) -> Tensor:
        return x * (torch.rand((), device=x.device) >= self.p) if self.training else x


@register("nn.WhiteNoise")
class WhiteNoise(Shim):
    """Adds Gaussian noise in training, and its mean in evaluation."""

    samples = True

    def __init__(self, mean: float, std: float) -> None:
        super().__init__()
        self.mean = mean
        self.std = std

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.number("mean"), lua.number("std"))

    def forward(self, x: Tensor) -> Tensor:
        return x + (torch.randn_like(x) * self.std + self.mean if self.training else self.mean)


@register("nn.RReLU")
class RReLU(Shim):
    """A leaky ReLU with uniformly random slopes in training, and their mean in evaluation."""

    samples = True

    def __init__(self, min_slope: float, max_slope: float) -> None:
        super().__init__()
        self.min_slope = min_slope
        self.max_slope = max_slope

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.number("lower"), lua.number("upper")).overwriting(lua.flag("inplace"))

    def forward(self, x: Tensor) -> Tensor:
        return F.rrelu(x, self.min_slope, self.max_slope, self.training)

    def stock(self) -> Stock:
        return Stock(nn.RReLU, lower=self.min_slope, upper=self.max_slope)
