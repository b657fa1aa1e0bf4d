"""The inputs that `check` and `convert` try when the user gives none.

One tame batch hides most careless edits: a ReLU for a ReLU6, a missing `ceil_mode`, a `squeeze()`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from migrate.inputs.examples import ExampleInput
from migrate.inputs.sizes import SizeSearch
from migrate.numerics.compare import compare
from migrate.shims.base import Shim
from migrate.shims.values import Value, leaves, mapped

# The spread of pixel values with their mean taken off, as Caffe's models take them.
_LARGE = 128
_SMALL = 1 / 8
_SAME_SIZE = (0, 0)

GIVEN = "the given input"


@dataclass(frozen=True)
class Probe:
    title: str
    value: Value
    # Its values are extreme on purpose, so the old side itself may overflow.
    is_stress: bool = False
    # Both sides are to be run under `amplifying`.
    amplified: bool = False


def probes_for(
    example: ExampleInput, model: Shim | None, *, positive: bool = False, train: bool = False
) -> Iterator[Probe]:
    """The plainest first. Other sizes are tried only with a `model` that says which it takes."""
    first = example.tensors(positive=positive)
    if example.has_values:
        yield Probe(GIVEN, first)
        return
    yield Probe("ordinary values", first)

    def drawn(value: Value, seed: int, scale: float = 1) -> Value:
        return replace(example, value=value).tensors(positive=positive, seed=seed, scale=scale)

    if model is not None and example.runs_on_meta:
        search = SizeSearch(model, example)
        changes = search.changes(most=2)
        one, two = [*changes, _SAME_SIZE, _SAME_SIZE][:2]
        three = search.with_batch(one, 3)
        if changes or three is not None:
            yield Probe("other sizes", drawn(search.resized(one) if three is None else three, 1))
        # PyTorch's batch normalisation refuses to train on one value.
        single = None if train else search.with_batch(two, 1)
        if len(changes) > 1 or single is not None:
            value = search.resized(two) if single is None else single
            yield Probe("other sizes, small values", drawn(value, 2, _SMALL))
        # A maximum over a long sequence is never negative, and so hides a missing ReLU.
        if (short := search.shortest()) is not None:
            yield Probe("short sequences", drawn(short, 5))
    if any(isinstance(x, Tensor) and x.is_floating_point() for x in leaves(first)):
        yield Probe("large values", drawn(example.value, 3, _LARGE), is_stress=True)
    yield amplified(drawn(example.value, 4))


def amplified(value: Value) -> Probe:
    return Probe("large values in every layer", value, is_stress=True, amplified=True)


def depends_on_input(
    run: Callable[[Value], list[Tensor] | None], value: Value, outputs: list[Tensor]
) -> bool:
    """Whether `outputs`, which `run` gave for `value`, say anything about the model.

    `run` gives None for an input that the model rejects.
    """
    if not any(y.any() for y in outputs):
        return False
    generator = torch.Generator().manual_seed(0)

    def moved(x: Value) -> Value:
        if not (isinstance(x, Tensor) and x.is_floating_point() and x.numel()):
            return x
        size = x.abs().where(x != 0, 1)
        return x + 0.1 * size * torch.randn(x.shape, generator=generator).to(x)

    def rolled(x: Value) -> Value:
        return x.flatten().roll(1).view(x.shape) if isinstance(x, Tensor) else x

    # Ids can only be rearranged. That would also wake a saturated output, hence the condition.
    is_varied = any(y.numel() and (y != y.flatten()[0]).any() for y in outputs)
    has_floats = any(isinstance(x, Tensor) and x.is_floating_point() for x in leaves(value))
    changes = [moved] if has_floats else []
    if is_varied or not has_floats:
        changes.append(rolled)
    could_change = False
    for change in changes if any(isinstance(x, Tensor) for x in leaves(value)) else ():
        if (others := run(mapped(change, value))) is not None:
            could_change = True
            if not all(compare(y, other).ok for y, other in zip(outputs, others, strict=False)):
                return True
    # Sparse inputs and plain numbers bear no such change.
    return is_varied and not could_change
