"""nnx's layers for single images of (planes, height, width), apart from its samplers."""

from collections.abc import Iterable

import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.aliasing import Container, Memory
from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import Expected, InputHint, freed, shaped
from migrate.shims.layers.containers import expected_by
from migrate.shims.layers.convolution import Convolution
from migrate.shims.layers.windows import counted
from migrate.shims.lowering import Stock, compact
from migrate.shims.registry import register
from migrate.shims.values import Value


def with_image_axes(after: InputHint, *dims: int) -> InputHint:
    """The input of a layer that resizes these axes, wherever the batch may be."""
    if isinstance(after, Expected) and len(after.shape) > max(dims):
        # The layers after it may expect a batch, which would move the image's axes.
        return freed(Expected(after.shape[-max(dims) - 1 :]), *dims)
    return shaped(*[None] * (max(dims) + 1))


@register("nn.SpatialPadding")
class SpatialPadding(Inline):
    """Pads axes `dims` (height, width) by (left, right, top, bottom). Negative amounts crop."""

    def __init__(
        self, padding: tuple[int, ...], dims: tuple[int, int] = (1, 2), value: float = 0.0
    ) -> None:
        super().__init__()
        self.padding = padding
        self.dims = dims
        self.value = value

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        dims = counted(lua, "y_dim", 2) - 1, counted(lua, "x_dim", 3) - 1
        if dims[0] == dims[1]:
            raise Unsupported("'x_dim' and 'y_dim' are the same axis")
        return cls(tuple(lua.integer(f"pad_{side}") for side in "lrtb"), dims, lua.number("val", 0))

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() <= max(self.dims):
            raise ValueError(f"expected at least {max(self.dims) + 1} axes, not {x.dim()}")
        amounts = {self.dims[0]: self.padding[2:], self.dims[1]: self.padding[:2]}
        axes = reversed(range(min(self.dims), x.dim()))
        padding = [amount for axis in axes for amount in amounts.get(axis, (0, 0))]
        return F.pad(x, padding, value=self.value)

    def lower(self, x: Value) -> Value:
        if self.dims == (x.dim() - 2, x.dim() - 1) and self.value == 0:
            return Stock(nn.ZeroPad2d, compact(self.padding))
        return super().lower(x)

    def expects(self, after: InputHint) -> InputHint:
        return with_image_axes(after, *self.dims)


@register("nn.SpatialLinear")
class SpatialLinear(Convolution):
    """A linear layer at every pixel, which is a convolution with a kernel of 1."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        weight = lua.tensor("weight")
        out_channels, in_channels = weight.shape
        if lua.number("weightDecay", 0):
            lua.warn("Torch7 added weight decay to its gradient. Here, give that to the optimizer.")
        layer = cls(in_channels, out_channels, (1, 1), (1, 1), (0, 0), (1, 1))
        return lua.fill(layer, weight=weight, bias=lua.tensor("bias"))


@register("nn.SpatialClassifier")
class SpatialClassifier(Container):
    """Runs its child on the pixels of one image, as a batch of vectors."""

    def __init__(self, layers: Iterable[nn.Module], spatial_output: bool = True) -> None:
        super().__init__(layers)
        self.spatial_output = spatial_output

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls([lua.child("classifier")], lua.flag("spatialOutput"))

    def compute(self, x: Value, memory: Memory) -> Value:
        if x.dim() != 3:
            raise ValueError(f"expected one image of (planes, height, width), not {x.dim()} axes")
        scores = memory.run(self[0], x.flatten(1).t())
        if not self.spatial_output:
            return scores
        return memory.buffered(self, scores.t().reshape(-1, x.size(1), x.size(2)))

    def expects(self, after: InputHint) -> InputHint:
        pixels = expected_by(self[0], None)
        known = isinstance(pixels, Expected) and pixels.shape
        return shaped(known[-1] if known else None, None, None)
