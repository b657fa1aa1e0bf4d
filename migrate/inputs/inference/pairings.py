"""Finds the layers that pair tensors whose shapes are equal only at some sizes of the input.

nn.CAddTable adds any two tensors of one count. If one of them was transposed or reshaped, the two
may have one shape on the example and two shapes on the real input.
"""

from contextlib import suppress

from torch import Tensor

from migrate.inputs.inference.operations import NoRule, Shaped
from migrate.inputs.inference.problem import (
    Budget,
    Contradiction,
    Dim,
    OutOfWork,
    Problem,
    Size,
    typical,
)
from migrate.inputs.inference.propagation import Propagation
from migrate.shims.base import Shim
from migrate.shims.values import Value, mapped


class _Following(Problem):
    """Takes the options that hold on an example, whose sizes are the typical ones."""

    prefers_likely = False

    def equate(self, first: Dim, second: Dim) -> Dim:
        if typical(first) != typical(second):
            raise Contradiction
        return super().equate(first, second)

    def at_least(self, size: Dim, least: Dim) -> None:
        if typical(size) < typical(least):
            raise Contradiction

    def fixed(self, size: Dim) -> int:
        return int(self.equate(size, typical(size)))


def alike_by_chance(model: Shim, example: Value) -> set[Shim]:
    """The layers whose operands may differ in shape at other sizes than the example's."""
    problem, propagation = _Following({}, Budget(), ()), Propagation(model)
    # The axis of the input that each variable is the size of.
    axes: dict[int, int] = {}

    def symbolic(x: Value) -> Value:
        if not isinstance(x, Tensor):
            return x
        sizes = [problem.variable(size) for size in x.shape]
        axes.update({size.number: axis for axis, size in enumerate(sizes)})
        return Shaped(problem, sizes, x.dtype)

    def sources(size: Dim) -> set[int]:
        return {axes[number] for number in size.variables} if isinstance(size, Size) else set()

    with suppress(Contradiction, NoRule, OutOfWork):
        propagation.run(problem, mapped(symbolic, example))
    found = set()
    for shim, first, second in propagation.paired:
        # Of two shapes with one count, one axis alone cannot differ.
        if sum(sources(a) != sources(b) for a, b in zip(first, second, strict=False)) > 1:
            found.add(shim)
    return found
