"""Runs one call of a probe, on the Lua or on a port."""

import warnings
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from migrate.errors import NoBackward
from migrate.lua.hosted import Hosted
from migrate.lua.sandbox.process import LuaError
from migrate.lua.witness.probes import Call, among, is_float
from migrate.shims.values import Value, leaves, mapped

# What a layer raises on an input that does not suit it.
ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    NameError,
    RuntimeError,
    TypeError,
    ValueError,
)


class BackwardFails(Exception):
    """Its cause is the error of the backward pass."""


@dataclass
class Outcome:
    output: Value
    # None if there is no backward pass. An item is None where there is no gradient.
    input_grads: list[Tensor | None] | None = None
    parameter_grads: list[Tensor | None] = field(default_factory=list)
    # Why the Lua's backward pass failed, if it did.
    backward_error: str | None = None
    # The input after a write into it, if other layers see that.
    written: Value = None
    writes_input: bool = False
    sharing: str = "copies"
    buffering: str = "keeps"
    # The Lua's own numbers and small tensors after the call.
    fields: dict[str, object] = field(default_factory=dict)


def incoming(output: Value, call: Call) -> list[Tensor]:
    """A gradient for each float tensor of the output. A criterion too gets one other than 1."""
    generator, found = torch.Generator().manual_seed(0), []
    for y in filter(is_float, leaves(output)):
        if call.gradient_levels:
            gradient = among(
                call.gradient_levels, torch.rand(y.shape, generator=generator, dtype=torch.float64)
            )
        else:
            gradient = torch.randn(y.shape, generator=generator, dtype=torch.float64).add_(0.3)
        if call.has_padding and gradient.dim():
            gradient[:1] = 0
        found.append(gradient.mul_(call.gradient_scale).to(y.dtype))
    return found


def run(layer: nn.Module, call: Call, seed: int = 0, *, backward: bool = True) -> Outcome:
    def fresh(x: object) -> object:
        return x.detach().requires_grad_(backward and is_float(x)) if isinstance(x, Tensor) else x

    x, *others = call.arguments
    x = mapped(fresh, x)
    if layer.training != call.training:
        layer.train(call.training)
    layer.zero_grad()
    if isinstance(layer, Hosted):
        layer.reuses_input = call.reuses_input
    with (
        torch.random.fork_rng(devices=[]),
        torch.set_grad_enabled(backward),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        torch.default_generator.manual_seed(seed)
        output, sharing = layer(x, *others), getattr(layer, "sharing", "copies")
        output, written = (
            output if sharing == "rewrites" else (output, getattr(layer, "written", None))
        )
        outcome = Outcome(
            _detached(output), written=None if written is None else _detached(written)
        )
        outcome.sharing = getattr(layer, "sharing", "copies")
        outcome.buffering = getattr(layer, "buffering", "keeps")
        outcome.writes_input = isinstance(layer, Hosted) and layer.writes_input
        if not backward:
            return outcome
        pairs = zip(filter(is_float, leaves(output)), incoming(output, call), strict=True)
        totals = [(y * gradient).sum() for y, gradient in pairs if y.requires_grad]
        try:
            torch.autograd.backward(totals)
        except NoBackward as error:
            outcome.backward_error = str(error)
            return outcome
        except LuaError:
            raise
        except ERRORS as error:
            raise BackwardFails from error
    outcome.input_grads = [leaf.grad if isinstance(leaf, Tensor) else None for leaf in leaves(x)]
    outcome.parameter_grads = [parameter.grad for parameter in layer.parameters()]
    return outcome


def _detached(value: Value) -> Value:
    return mapped(lambda y: torch.as_tensor(y).detach(), value)
