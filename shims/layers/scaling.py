"""Layers that add, or multiply by, a learned tensor, and the layer that gives a constant."""

import torch
from torch import Tensor, nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields
from migrate.shims.input_hints import Expected, InputHint, merged, shaped
from migrate.shims.registry import register
from migrate.shims.values import Value


def spread_over(x: Tensor, values: Tensor, broadcast: bool = True) -> Tensor:
    """Line `values` up with `x` by the first of Torch7's rules that applies.

    Equal counts pair up in order. Equal ranks broadcast. Otherwise they cover each sample.
    """
    if values.numel() == x.numel():
        return values.reshape_as(x)
    if values.numel() == 1:
        return values.reshape(())
    if broadcast and values.dim() == x.dim():
        return values.expand_as(x)
    if values.numel() * x.size(0) != x.numel():
        raise ValueError(f"{list(values.shape)} values do not fit an input of {list(x.shape)}")
    return values.reshape(x.shape[1:])


def _covered_by(values: Tensor, after: InputHint) -> InputHint:
    if values.numel() == 1:
        return after
    shape = tuple(values.shape)
    if len(shape) > 1 and shape[0] == 1:
        return merged(shaped(*(size if size > 1 else None for size in shape)), after)
    if isinstance(after, Expected) and len(after.shape) > len(shape) + 1:
        return after
    return shaped(None, *shape)


@register("nn.Add", "nn.CAdd")
class Bias(Shim):
    """Adds a learned tensor. Without `broadcast`, axes of size 1 are not stretched."""

    def __init__(self, shape: tuple[int, ...], broadcast: bool = True) -> None:
        super().__init__()
        self.broadcast = broadcast
        self.bias = nn.Parameter(torch.empty(shape))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        bias = lua.tensor("bias")
        return lua.fill(cls(tuple(bias.shape), lua.typename != "nn.Add"), bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return x + spread_over(x, self.bias, self.broadcast)

    def expects(self, after: InputHint) -> InputHint:
        return _covered_by(self.bias, after)


@register("nn.Mul", "nn.CMul")
class Gain(Shim):
    """Multiplies by a learned tensor."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(shape))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        weight = lua.tensor("weight")
        return lua.fill(cls(tuple(weight.shape)), weight=weight)

    def forward(self, x: Tensor) -> Tensor:
        return x * spread_over(x, self.weight)

    def expects(self, after: InputHint) -> InputHint:
        return _covered_by(self.weight, after)


@register("nn.Constant")
class Constant(Shim):
    """Gives `value`: once for each sample, if the input has more than `sample_rank` axes."""

    value: Tensor

    def __init__(self, shape: tuple[int, ...], sample_rank: int | None = None) -> None:
        super().__init__()
        self.sample_rank = sample_rank
        self.register_buffer("value", torch.empty(shape))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        value = lua.tensor("value")
        return lua.fill(cls(tuple(value.shape), lua.optional_integer("nInputDim")), value=value)

    def forward(self, x: Value) -> Tensor:
        if self.sample_rank is not None and x.dim() > self.sample_rank:
            return self.value.expand(x.size(0), *self.value.shape).clone()
        return self.value.clone()

    def expects(self, after: InputHint) -> InputHint:
        return None
