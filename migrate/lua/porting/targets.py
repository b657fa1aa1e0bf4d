"""Guesses a criterion's target, for when the user gives only its input."""

import copy
from collections.abc import Iterator
from contextlib import suppress

import torch
from torch import Tensor, nn

from migrate.lua.sandbox.process import LuaRejects
from migrate.lua.witness.outcomes import Outcome, run
from migrate.lua.witness.probes import Call
from migrate.shims.values import Value, is_table, leaves, mapped


def taken_by(criterion: nn.Module, x: Value) -> list[tuple[Value, str | None]]:
    """The guesses that the Lua takes, and first those for which it has a gradient."""

    def outcome(target: Value) -> Outcome | None:
        with suppress(LuaRejects):
            found = run(copy.deepcopy(criterion), Call([x, target]))
            return found if all(y.isfinite().all() for y in leaves(found.output)) else None
        return None

    taken = []
    for target, form in _guesses(x):
        is_signs = not is_table(target) and set(torch.as_tensor(target).unique().tolist()) in (
            {-1},
            {-1, 1},
        )
        # Lua takes -1 for the last place too, but no label is meant so.
        is_index = is_signs and outcome(abs(target) * 2) and not outcome(abs(target) * 1000)
        if not is_index and (found := outcome(target)):
            taken.append((found.input_grads is None, target, form))
    return [(target, form) for _, target, form in sorted(taken, key=lambda option: option[0])]


def _guesses(x: Value) -> Iterator[tuple[Value, str | None]]:
    """Each with the code that makes a target of the same kind fit, {0} being the input."""
    generator = torch.Generator().manual_seed(0)
    first = next((leaf for leaf in leaves(x) if torch.is_tensor(leaf)), None)
    if first is None:
        return

    def alike(like: Tensor) -> Tensor:
        dtype = like.dtype if like.is_floating_point() else torch.float64
        return torch.randn(like.shape, generator=generator, dtype=dtype)

    def labels(like: Tensor, shape: tuple[int, ...] | None = None, low: int = 1) -> Value:
        shape = like.shape[:-1] if shape is None else shape
        drawn = torch.randint(low, like.size(-1) + low, tuple(shape) or (1,), generator=generator)
        return drawn if shape else float(drawn)

    form = None if is_table(x) else "{1}.reshape_as({0}).to({0}.dtype)"
    yield labels(first), None
    if first.dim() > 1:
        yield labels(first).clamp(max=2), None  # a layer inside may narrow the classes
        yield labels(first, low=0), None
    if first.dim() == 4:
        yield labels(first.movedim(1, -1)), None
    if first.dim() == 3 and first.size(0) > 2:  # with a step for the image and one for the start
        yield labels(first, (first.size(0) - 2, first.size(1))), None
    if first.dim() > 1:
        signs = labels(first).fill_(1)
        signs.view(-1)[1::2] = -1
        yield signs.double(), None
    yield alike(first), form
    yield alike(first).sigmoid(), form
    if is_table(x) and all(map(torch.is_tensor, leaves(x))):
        yield mapped(alike, x), None
        yield mapped(labels, x), None
    elif first.dim() == 2:
        yield [torch.randint(1, 4, first.shape[:1], generator=generator), alike(first)], None
        yield [labels(first)], None
    yield 1.0, None
    yield -1.0, None
    yield [alike(first)], None
