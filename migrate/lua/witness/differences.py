"""Finite differences of the Lua's forward pass, which tell whether a gradient is the true one."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from migrate.lua.hosted import refilled
from migrate.lua.sandbox.process import LuaError
from migrate.lua.witness.originals import Original
from migrate.lua.witness.outcomes import incoming, run
from migrate.lua.witness.probes import Call, is_float
from migrate.shims.values import Value, leaves

_STEP = 1e-6


def has_slope(original: Original, call: Call, grads: list[Tensor | None]) -> bool:
    """Check the gradients of the inputs, and of any parameters after those, in one direction."""
    generator, moves, slope = torch.Generator().manual_seed(0), list[Tensor | None](), 0.0
    for grad in grads:
        if grad is None:
            moves.append(None)
        else:
            moves.append(move := torch.randn(grad.shape, generator=generator, dtype=grad.dtype))
            slope += float((grad * move).sum())
    try:
        above, below = (_total(original, call, moves, step) for step in (_STEP, -_STEP))
    except LuaError:
        return False
    found = (above - below) / (2 * _STEP)
    return math.isclose(found, slope, rel_tol=1e-3, abs_tol=1e-6 * call.gradient_scale)


def _total(original: Original, call: Call, moves: list[Tensor | None], step: float) -> float:
    """The output, weighted by the incoming gradient, after a step along the moves."""
    layer, pending, x = original.fresh(), iter(moves), call.arguments[0]

    def moved(value: Value) -> Value:
        move = next(pending, None)
        return value if move is None else value.detach() + step * move

    arguments = [refilled(x, map(moved, leaves(x))), *call.arguments[1:]]
    for parameter in layer.parameters():
        parameter.data = moved(parameter.data)
    output = run(layer, replace(call, arguments=arguments), backward=False).output
    pairs = zip(filter(is_float, leaves(output)), incoming(output, call), strict=True)
    return sum(float((y * gradient).sum()) for y, gradient in pairs)
