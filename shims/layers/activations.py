"""Activations that `torch.nn` has too, with the same slopes on their kinks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, freed, merged, shaped
from migrate.shims.lowering import Stock, sizes
from migrate.shims.packages.waifu2x import Waifu2xLeakyReLU
from migrate.shims.registry import register
from migrate.shims.values import Value


@register("nn.ReLU", "cudnn.ReLU")
class ReLU(Shim):
    """`max(x, 0)`."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        # cudnn ignores these fields, which `cudnn.convert` may have left behind.
        if lua.typename == "nn.ReLU" and (lua.number("threshold", 0) or lua.number("val", 0)):
            return Threshold.from_lua(lua)
        shim: Shim = cls()
        return shim.overwriting(lua.flag("inplace"))

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x)

    def stock(self) -> Stock:
        return Stock(nn.ReLU)


@register("nn.Threshold")
class Threshold(Shim):
    """`x` where it exceeds `threshold`, and `value` elsewhere."""

    def __init__(self, threshold: float, value: float) -> None:
        super().__init__()
        self.threshold = threshold
        self.value = value

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.number("threshold"), lua.number("val")).overwriting(lua.flag("inplace"))

    def forward(self, x: Tensor) -> Tensor:
        return F.threshold(x, self.threshold, self.value)

    def stock(self) -> Stock:
        if self.threshold == self.value == 0:
            return Stock(nn.ReLU)
        return Stock(nn.Threshold, self.threshold, self.value)


@register("nn.LeakyReLU")
class LeakyReLU(Shim):
    """`x` where it is positive, and `negative_slope * x` elsewhere."""

    def __init__(self, negative_slope: float) -> None:
        super().__init__()
        self.negative_slope = negative_slope

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        # Before waifu2x had a namespace, its class was called nn.LeakyReLU too.
        if "negative_scale" in lua:
            return Waifu2xLeakyReLU.from_lua(lua)
        return cls(lua.number("negval")).overwriting(lua.flag("inplace"))

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu(x, self.negative_slope)

    def stock(self) -> Stock:
        return Stock(nn.LeakyReLU, self.negative_slope)


@register("nn.PReLU")
class PReLU(Shim):
    """A leaky ReLU with one learned slope, or one for each channel on the second axis.

    A vector has a slope per element. So has each plane of a lone image, if only its first axis
    fits, as in early Torch7.
    """

    def __init__(self, num_parameters: int = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(num_parameters))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        weight = lua.tensor("weight")
        return lua.fill(cls(lua.integer("nOutputPlane", weight.numel()) or 1), weight=weight)

    def lacks_batch(self, shape: tuple[int, ...]) -> bool:
        slopes = self.weight.numel()
        return slopes > 1 and (len(shape) == 1 or (len(shape) == 3 and shape[1] != slopes))

    def forward(self, x: Tensor) -> Tensor:
        if self.lacks_batch(x.shape):
            return F.prelu(x.unsqueeze(0), self.weight).squeeze(0)
        return F.prelu(x, self.weight)

    def lower(self, x: Value) -> Value:
        if self.lacks_batch(sizes(x)):
            return None
        return Stock(nn.PReLU, num_parameters=self.weight.numel())

    def expects(self, after: InputHint) -> InputHint:
        if self.weight.numel() == 1:
            return after
        rank = len(getattr(after, "shape", ()))
        return merged(after, shaped(None, self.weight.numel(), *[None] * (rank - 2)))


@register("nn.CReLU")
class CReLU(Inline):
    """`relu(x)` and `relu(-x)`, joined along the first axis of each sample."""

    def __init__(self, sample_rank: int) -> None:
        super().__init__()
        self.sample_rank = sample_rank

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.integer("nInputDims"))

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(torch.cat([x, -x], dim=1 if x.dim() == self.sample_rank + 1 else 0))

    def expects(self, after: InputHint) -> InputHint:
        return _scaled(after, 1, 0.5) or shaped(*[None] * (self.sample_rank + 1))


@register("nn.GatedLinearUnit")
class GatedLinearUnit(Shim):
    """The first half along `dim`, times the sigmoid of the second."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        dimension = lua.optional_integer("dim")
        if dimension is not None and dimension < 1:
            raise Unsupported(f"'dim' is {dimension}, but it counts from 1")
        return cls(-1 if dimension is None else dimension - 1)

    def forward(self, x: Tensor) -> Tensor:
        return F.glu(x, self.dim)

    def stock(self) -> Stock:
        return Stock(nn.GLU, dim=self.dim)

    def expects(self, after: InputHint) -> InputHint:
        return _scaled(after, self.dim, 2)


def _scaled(hint: InputHint, axis: int, factor: float) -> InputHint:
    """The hint with its size on one axis multiplied."""
    shape = list(getattr(hint, "shape", ()))
    if not -len(shape) <= axis < len(shape) or shape[axis] is None:
        return freed(hint, axis)
    shape[axis] = int(shape[axis] * factor)
    return shaped(*shape)


@register("nn.HardTanh", "nn.Clamp", "nn.ReLU6", "cudnn.ClippedReLU")
class HardTanh(Shim):
    """Clamps to a range. Unlike in `torch.clamp`, the slope on a bound is 0."""

    def __init__(self, min_val: float, max_val: float) -> None:
        super().__init__()
        self.min_val = min_val
        self.max_val = max_val

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        if lua.typename == "nn.ReLU6":
            low, high = 0.0, 6.0
        elif lua.typename == "cudnn.ClippedReLU":
            low, high = 0.0, lua.number("ceiling")
        elif lua.typename == "nn.Clamp":
            low, high = lua.number("min_val"), lua.number("max_val")
        else:
            low, high = lua.number("min_val", -1), lua.number("max_val", 1)
        if not low < high:
            raise Unsupported(f"its range, from {low} to {high}, is empty")
        return cls(low, high).overwriting(lua.flag("inplace"))

    def forward(self, x: Tensor) -> Tensor:
        return F.hardtanh(x, self.min_val, self.max_val)

    def stock(self) -> Stock:
        if (self.min_val, self.max_val) == (0, 6):
            return Stock(nn.ReLU6)
        return Stock(nn.Hardtanh, min_val=self.min_val, max_val=self.max_val)


@register("nn.ELU")
class ELU(Shim):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha = alpha

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.number("alpha")).overwriting(lua.flag("inplace"))

    def forward(self, x: Tensor) -> Tensor:
        return F.elu(x, self.alpha)

    def stock(self) -> Stock:
        return Stock(nn.ELU, alpha=self.alpha)


def _cudnn_in_place(lua: Fields) -> bool:
    """nn's Tanh and Sigmoid ignore the field, which `cudnn.convert` may have left behind."""
    return lua.typename.startswith("cudnn.") and lua.flag("inplace")


@register("nn.Tanh", "cudnn.Tanh")
class Tanh(Shim):
    """`tanh(x)`."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        shim: Shim = cls()
        return shim.overwriting(_cudnn_in_place(lua))

    def forward(self, x: Tensor) -> Tensor:
        return torch.tanh(x)

    def stock(self) -> Stock:
        return Stock(nn.Tanh)


@register("nn.Sigmoid", "cudnn.Sigmoid")
class Sigmoid(Shim):
    """`1 / (1 + exp(-x))`."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        shim: Shim = cls()
        return shim.overwriting(_cudnn_in_place(lua))

    def forward(self, x: Tensor) -> Tensor:
        return torch.sigmoid(x)

    def stock(self) -> Stock:
        return Stock(nn.Sigmoid)


@register("nn.LogSigmoid")
class LogSigmoid(Shim):
    """`log(sigmoid(x))`."""

    def forward(self, x: Tensor) -> Tensor:
        return F.logsigmoid(x)

    def stock(self) -> Stock:
        return Stock(nn.LogSigmoid)


@register("nn.SoftPlus")
class SoftPlus(Shim):
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` exceeds `threshold`."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta = beta
        self.threshold = threshold

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.number("beta", 1), lua.number("threshold", 20))

    def forward(self, x: Tensor) -> Tensor:
        return F.softplus(x, self.beta, self.threshold)

    def stock(self) -> Stock:
        return Stock(nn.Softplus, beta=self.beta, threshold=self.threshold)


@register("nn.SoftSign")
class SoftSign(Shim):
    """`x / (1 + |x|)`."""

    def forward(self, x: Tensor) -> Tensor:
        return x / (1 + x.abs())

    def stock(self) -> Stock:
        return Stock(nn.Softsign)


@register("nn.TanhShrink")
class TanhShrink(Shim):
    """`x - tanh(x)`."""

    def forward(self, x: Tensor) -> Tensor:
        return x - x.tanh()

    def stock(self) -> Stock:
        return Stock(nn.Tanhshrink)


@register("nn.HardShrink", "nn.SoftShrink")
class Shrink(Shim):
    """Zeroes what lies within `lambd` of 0. If `soft`, the rest moves that far towards 0."""

    def __init__(self, lambd: float, soft: bool) -> None:
        super().__init__()
        self.lambd = lambd
        self.soft = soft

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        if lua.number("lambda") < 0:
            raise Unsupported("'lambda' is negative")
        return cls(lua.number("lambda"), soft=lua.typename == "nn.SoftShrink")

    def forward(self, x: Tensor) -> Tensor:
        return F.softshrink(x, self.lambd) if self.soft else F.hardshrink(x, self.lambd)

    def stock(self) -> Stock:
        return Stock(nn.Softshrink if self.soft else nn.Hardshrink, lambd=self.lambd)
