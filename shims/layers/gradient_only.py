"""Layers that hand on their input, and act only on the gradient."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields
from migrate.shims.lowering import standalone
from migrate.shims.registry import register
from migrate.shims.values import Value, mapped


class ChangeGradient(torch.autograd.Function):
    """The identity, whose backward pass gives `rule(x, gradient)`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, rule: Any) -> Tensor:
        return x.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Any], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0])
        ctx.rule = inputs[1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.rule(*ctx.saved_tensors, gradient), None


def change_gradient(x: Tensor, rule: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    y: Tensor = ChangeGradient.apply(x, rule)  # type: ignore[no-untyped-call]
    return y


@standalone
def reverse_gradient(x: Tensor, strength: float) -> Tensor:
    """`x`, with the gradient multiplied by `-strength`."""
    return change_gradient(x, lambda _, gradient: gradient * -strength)


@standalone
def zero_gradient(x: Tensor) -> Tensor:
    """`x`, with a gradient of zero that still reaches the layers before."""
    return change_gradient(x, lambda _, gradient: torch.zeros_like(gradient))


@standalone
def penalize_l1(x: Tensor, strength: float, average: bool, pass_gradient: bool) -> Tensor:
    """`x`, with a gradient as if the loss included `strength` times the sum or mean of `|x|`."""

    def rule(x: Tensor, gradient: Tensor) -> Tensor:
        penalty = x.sign() * (strength / x.numel() if average else strength)
        return penalty + gradient if pass_gradient else penalty

    return change_gradient(x, rule)


@register("nn.GradientReversal")
class GradientReversal(Inline):
    """Multiplies the gradient by `-strength`."""

    sharing = "views"

    def __init__(self, strength: float = 1.0) -> None:
        super().__init__()
        self.strength = strength

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.number("lambda", 1))

    def forward(self, x: Tensor) -> Tensor:
        return reverse_gradient(x, self.strength)


@register("nn.L1Penalty")
class L1Penalty(Inline):
    """Adds the gradient of an L1 penalty to the one that arrives, or puts it in its place."""

    sharing = "views"
    buffering = "passes"
    adds_gradient = True

    def __init__(self, strength: float, average: bool = False, pass_gradient: bool = True) -> None:
        super().__init__()
        self.strength = strength
        self.average = average
        self.pass_gradient = pass_gradient

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.number("l1weight"), lua.flag("sizeAverage"), lua.flag("provideOutput", True))

    def forward(self, x: Tensor) -> Tensor:
        if self.strength == 0 and self.pass_gradient:
            return x
        return penalize_l1(x, self.strength, average=self.average, pass_gradient=self.pass_gradient)


@register("nn.ZeroGrad")
class ZeroGrad(Inline):
    """Stops the gradient."""

    sharing = "views"
    # Set in a model with a penalty, whose backward pass Torch7 still ran on the zeros.
    sends_zeros = False

    def forward(self, x: Value) -> Value:
        if self.sends_zeros:
            return mapped(zero_gradient, x)
        return mapped(lambda tensor: tensor.detach(), x)


def let_zeros_reach_penalties(model: nn.Module) -> None:
    """Make each `ZeroGrad` send zeros back, if a layer of the model may act on them."""
    if any(isinstance(layer, Shim) and layer.adds_gradient for layer in model.modules()):
        for layer in model.modules():
            if isinstance(layer, ZeroGrad):
                layer.sends_zeros = True
