"""Arithmetic on each element of one tensor."""

import torch
from torch import Tensor

from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields
from migrate.shims.input_hints import InputHint, shaped
from migrate.shims.lowering import standalone
from migrate.shims.registry import register


@standalone
def abs_rising_at_zero(x: Tensor) -> Tensor:
    """`x.abs()` with Torch7's slope at 0, which is 1 where PyTorch's is 0."""
    return torch.where(x < 0, -x, x)


@standalone
def sqrt_flat_at_zero(x: Tensor) -> Tensor:
    """`x.sqrt()` with Torch7's slope at 0, which is 0 where PyTorch's is infinite."""
    zero = x == 0
    return x.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)


@register("nn.Abs")
class Abs(Inline):
    """`|x|`, with slope 1 at 0."""

    def forward(self, x: Tensor) -> Tensor:
        return abs_rising_at_zero(x)


@register("nn.Sqrt")
class Sqrt(Inline):
    """`sqrt(x + eps)`, with slope 0 where that is 0."""

    def __init__(self, eps: float = 0.0) -> None:
        super().__init__()
        self.eps = eps

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        eps = lua.number("eps", 0)
        # Files have had `_type` since March 2016.
        if not eps or lua.text("_type", "") in ("torch.FloatTensor", "torch.DoubleTensor"):
            return cls()
        lua.warn(
            "`eps` is added under the root, as Torch7 did on a GPU and until September 2015. "
            "Later releases ignore it on the CPU."
        )
        return cls(eps)

    def forward(self, x: Tensor) -> Tensor:
        return sqrt_flat_at_zero(x + self.eps if self.eps else x)


@register("nn.Square")
class Square(Inline):
    """`x * x`."""

    def forward(self, x: Tensor) -> Tensor:
        return x.square()


@register("nn.Power")
class Power(Inline):
    """`x ** exponent`."""

    def __init__(self, exponent: float) -> None:
        super().__init__()
        self.exponent = exponent

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.number("pow"))

    def forward(self, x: Tensor) -> Tensor:
        return x.pow(self.exponent)


@register("nn.Exp")
class Exp(Inline):
    """`exp(x)`."""

    def forward(self, x: Tensor) -> Tensor:
        return x.exp()


@register("nn.Log")
class Log(Inline):
    """The natural logarithm."""

    def forward(self, x: Tensor) -> Tensor:
        return x.log()


@register("nn.Minus")
class Minus(Inline):
    """`-x`."""

    def forward(self, x: Tensor) -> Tensor:
        return -x


@register("nn.MulConstant")
class MulConstant(Inline):
    """`x * factor`."""

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.number("constant_scalar")).overwriting(lua.flag("inplace"))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.factor


@register("nn.AddConstant")
class AddConstant(Inline):
    """`x + constant`."""

    def __init__(self, constant: float) -> None:
        super().__init__()
        self.constant = constant

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        shim: Shim
        if isinstance(lua.raw("constant_scalar"), Tensor):
            vector = lua.tensor("constant_scalar")
            shim = lua.fill(AddConstantVector(vector.numel()), constant=vector)
        else:
            shim = cls(lua.number("constant_scalar"))
        return shim.overwriting(lua.flag("inplace"))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.constant


class AddConstantVector(Shim):
    """Adds a fixed vector to a vector, or to each row of (batch, features)."""

    constant: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("constant", torch.empty(features))

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() > 2 or x.size(-1) != len(self.constant):
            raise ValueError(f"expected rows of {len(self.constant)}, got shape {list(x.shape)}")
        return x + self.constant

    def expects(self, after: InputHint) -> InputHint:
        return shaped(None, len(self.constant))
