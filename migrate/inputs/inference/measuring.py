"""Learns how a layer changes sizes by running it on a few, where its functions have no rule."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from migrate.inputs.inference.operations import NoRule, Shaped
from migrate.inputs.inference.problem import Dim, Problem, Size
from migrate.inputs.meta import ShapesOnly
from migrate.inputs.trial import INPUT_ERRORS
from migrate.shims.input_hints import Expected, InputHint, item_of
from migrate.shims.values import Value, is_table, leaves, mapped

# The usual strides divide it, so that doubling it shows the slope.
_BASE = 24
_WORK_PER_RUN = 10


class Rejected(NoRule):
    """The layer fails on the first sizes that it is given."""


def measured(problem: Problem, run: Callable[[Value], Value], x: Value, hint: InputHint) -> Value:
    """What `run` makes of the symbolic `x`. NoRule if that cannot be told."""
    _require(problem, x, hint)
    tensors = [item for item in leaves(x) if isinstance(item, Shaped)]
    # Several inputs are likely to need equal sizes, so those on one axis are varied together.
    groups: dict[Any, Dim] = {}
    aliases: dict[int, Dim] = {}
    for tensor in tensors:
        for axis, size in enumerate(tensor.shape):
            if isinstance(size, Size) and size.number not in aliases:
                first = groups.setdefault((axis, axis and tensor.dim()), size)
                problem.equate(first, size)
                aliases[size.number] = first
    free = [size for size in groups.values() if isinstance(size, Size)]
    base = {size.number: 2 if size.typical == 2 else _BASE for size in free}

    def output(changes: dict[int, int]) -> Value:
        def concrete(item: Value) -> Value:
            if not isinstance(item, Shaped):
                return item
            sizes = [aliases[s.number] if isinstance(s, Size) else s for s in item.shape]
            shape = [(base | changes)[s.number] if isinstance(s, Size) else s for s in sizes]
            return torch.empty(shape, dtype=item.dtype, device="meta")

        problem.budget.spend(_WORK_PER_RUN)
        try:
            with ShapesOnly():
                return run(mapped(concrete, x))
        except INPUT_ERRORS:
            raise NoRule if changes else Rejected from None

    y = output({})
    sizes: list[Dim] = list(first_sizes := _flat_sizes(y))
    for size in free:

        def at(value: int, number: int = size.number) -> list[int]:
            return _flat_sizes(output({number: value}))

        start = base[size.number]
        if len(doubled := at(2 * start)) != len(sizes):
            raise NoRule
        for position, (low, high) in enumerate(zip(first_sizes, doubled, strict=True)):
            if low != high and isinstance(sizes[position], Size):
                raise NoRule
            if low != high:
                sizes[position] = _staircase(size, start, low, high, at, position)
                problem.at_least(sizes[position], 1)
    supply = iter(sizes)

    def symbolic(item: Value) -> Value:
        is_tensor = isinstance(item, Tensor)
        return (
            Shaped(problem, [next(supply) for _ in item.shape], item.dtype) if is_tensor else item
        )

    return mapped(symbolic, y)


def _staircase(
    size: Size, start: int, low: int, high: int, at: Callable[[int], list[int]], position: int
) -> Dim:
    """The function that rises evenly from `low` at `start` to `high` at twice that."""
    common = math.gcd(high - low, start)
    rise, stride = (high - low) // common, start // common
    first_step = next((n for n in range(1, stride) if at(start + n)[position] != low), stride)
    result: Dim = (size + (stride - first_step - start)) // stride * rise + low
    return result


def _require(problem: Problem, x: Value, hint: InputHint) -> None:
    """The sizes that the layer says it needs."""
    if is_table(x):
        for index, item in enumerate(x):
            _require(problem, item, item_of(hint, index))
    elif isinstance(x, Shaped) and isinstance(hint, Expected) and len(hint.shape) == x.dim():
        for size, wanted in zip(x.shape, hint.shape, strict=True):
            if wanted and isinstance(size, Size):
                problem.equate(size, abs(wanted))


def _flat_sizes(value: Value) -> list[int]:
    return [size for item in leaves(value) if isinstance(item, Tensor) for size in item.shape]
