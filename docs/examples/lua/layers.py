"""Layers of your own, for `migrate --plugin`.

Write each `forward` after the class's `updateOutput` in Lua; autograd gives the
gradients. Do not change the input in place. Tables are lists, and axes count from 0
here but from 1 in the fields. Classes are copied into model.py, so use only torch,
the standard library and this file.
"""

import torch
from torch import Tensor, nn

from migrate.shims import Fields, Shim, register


class TernaryFunction(torch.autograd.Function):
    """Its backward pass is the author's, in place of autograd's."""

    @staticmethod
    def forward(ctx, x, gap):
        return x.sign().masked_fill(x.abs() < gap, 0)

    @staticmethod
    def backward(ctx, grad_output):
        # straight through, but no further than 1
        return grad_output.clamp(-1, 1), None


@register("nn.Ternary")
class Ternary(Shim):
    """Translated from layers.lua:50."""

    def __init__(self, gap: float) -> None:
        super().__init__()
        self.gap = gap

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(gap=lua.number("gap"))

    def forward(self, x: Tensor) -> Tensor:
        return TernaryFunction.apply(x, self.gap)


@register("nn.Gram")
class Gram(Shim):
    """Translated from layers.lua:3."""

    def forward(self, x: Tensor) -> Tensor:
        h = x.size(2)
        w = x.size(3)
        maps = x.reshape(x.size(0), x.size(1), h * w)
        # independent of the image's size
        return maps @ maps.transpose(1, 2) / (h * w)


@register("nn.Gate")
class Gate(Shim):
    """Translated from layers.lua:23."""

    samples = True

    def __init__(self, weight_shape: tuple[int, ...], noise: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(weight_shape))
        self.noise = noise

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        lua.require({"weight": (None,)})
        return lua.fill(
            cls(
                weight_shape=tuple(lua.tensor("weight").shape),
                noise=lua.number("noise"),
            ),
            weight=lua.tensor("weight"),
        )

    def forward(self, x: Tensor) -> Tensor:
        openness = self.weight
        if self.training:
            y = torch.randn(self.weight.size(0), dtype=x.dtype, device=x.device)
            openness = openness + self.noise * y
        return x * openness.sigmoid().unsqueeze(0)
