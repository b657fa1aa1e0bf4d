"""The clipping layers of dpnn, nnx and waifu2x, whose gradients are not those of `Hardtanh`."""

from torch import Tensor

from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.lowering import standalone
from migrate.shims.registry import register


@standalone
def clamp_straight_through(x: Tensor, low: float, high: float) -> Tensor:
    """`x.clamp(low, high)`, with the gradient passing as if nothing had been clamped."""
    return x.detach().clamp(low, high) + (x - x.detach()).nan_to_num()


@register("nn.Clip", "w2nn.InplaceClip01")
class Clip(Inline):
    """Clamps the values to a range, and leaves the gradient alone."""

    def __init__(self, low: float, high: float) -> None:
        super().__init__()
        self.low = low
        self.high = high

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        if lua.typename == "w2nn.InplaceClip01":
            return cls(0.0, 1.0).overwriting(True)
        if lua.number("minval") > lua.number("maxval"):
            raise Unsupported("'minval' is above 'maxval'")
        return cls(lua.number("minval"), lua.number("maxval"))

    def forward(self, x: Tensor) -> Tensor:
        return clamp_straight_through(x, self.low, self.high)


@register("nn.SaturatedLU")
class SaturatedLU(Inline):
    """Puts `low_value` where `x` is below `low`, then `high_value` where that exceeds `high`."""

    def __init__(self, low: float, low_value: float, high: float, high_value: float) -> None:
        super().__init__()
        self.low = low
        self.low_value = low_value
        self.high = high
        self.high_value = high_value

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(*(lua.number(name) for name in ("threshold", "val", "threshold2", "val2")))

    def forward(self, x: Tensor) -> Tensor:
        x = x.masked_fill(x < self.low, self.low_value)
        return x.masked_fill(x > self.high, self.high_value)
