"""`--export`: writes the converted model as a pt2 or ONNX file that takes the sizes it takes."""

import contextlib
import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from migrate.conversion.ir.layers import CannotConvert
from migrate.conversion.output.exporters import (
    ExporterError,
    FreeAxis,
    Layout,
    Runner,
    find_culprit,
    tensors_of,
    write,
)
from migrate.conversion.output.verify import Expectation, as_arguments, verify
from migrate.conversion.report import Verification
from migrate.inputs.examples import describe
from migrate.inputs.trial import INPUT_ERRORS
from migrate.numerics.seeding import seeded
from migrate.shims.values import Value, is_table, mapped

# A batch of one would be baked in. Verifying at another size shows that this one is not.
TRACED_BATCH, VERIFIED_BATCH = 2, 3
# What eight halvings ask of a size.
MAX_STEP = 256

# By the rank of the input, and the axis.
_AXIS_NAMES = {
    (2, 1): "time",
    (3, 1): "time",
    (3, 2): "length",
    (4, 2): "height",
    (4, 3): "width",
    (5, 2): "time",
    (5, 3): "height",
    (5, 4): "width",
}


@dataclass(frozen=True)
class Request:
    model: nn.Module
    example: Value
    # Inputs of other sizes that the model takes. Only their shapes count.
    other_sizes: list[Value]
    output_names: list[str]


@dataclass(frozen=True)
class Export:
    verification: Verification
    free_axes: list[str]
    notes: list[str] = field(default_factory=list)


def export(request: Request, path: Path) -> Export:
    """The suffix of `path` gives the format."""
    model = request.model
    if hasattr(model, "forget"):
        raise CannotConvert(
            "the model keeps state between calls, which an exported graph cannot do. "
            "Convert it without --export."
        )
    try:
        expectations = [
            _expectation(model, _resized(request.example, like, VERIFIED_BATCH))
            for like in (request.example, *request.other_sizes)
        ]
    except INPUT_ERRORS:
        raise CannotConvert(
            "--export needs inputs whose first axis is the batch, and this model does not run "
            "at other sizes of that axis. Give a batch of two with --input-shape."
        ) from None
    inputs, notes = _traced_input(request), []
    if request.other_sizes:
        layout = Layout(_free_axes(request), request.output_names)
        tried = [*_single_sample(request), *(e for e in expectations if _suits(e.input, layout))]
        # An exporter may write a size into the graph, or fail for want of one.
        for is_oblivious in (True, False):
            with contextlib.suppress(ExporterError):
                run = write(
                    model,
                    _with_two_steps(inputs, layout),
                    path,
                    replace(layout, is_size_oblivious=is_oblivious),
                )
                check = _verified(path, run, tried)
                if check.status == "verified":
                    names = (str(axis) for axes in layout.axes for axis in axes.values())
                    return Export(check, ["batch", *dict.fromkeys(names)])
        notes.append(
            f"{path.name} takes only the sizes of {describe(request.example)}, though model.py "
            "takes others: the exporter could not keep them free. Choose them with --input-shape."
        )
    try:
        run = write(model, inputs, path, Layout(output_names=request.output_names))
    except ExporterError as error:
        raise CannotConvert(
            f"the {path.suffix[1:]} exporter cannot handle {find_culprit(model, inputs, path)}: "
            f"{error}. Convert it without this --export."
        ) from None
    return Export(_verified(path, run, expectations[:1]), ["batch"], notes)


def _verified(path: Path, run: Runner, expectations: list[Expectation]) -> Verification:
    checks = [verify(path.name, run, expectation, "model.py") for expectation in expectations]
    return next((check for check in checks if check.status != "verified"), checks[-1])


def _with_two_steps(inputs: tuple[Value, ...], layout: Layout) -> tuple[Value, ...]:
    """A count of one would be baked in."""
    axes = iter(layout.axes)

    def grown(x: Value) -> Value:
        for axis, free in next(axes).items() if isinstance(x, Tensor) else ():
            x = torch.cat([x, x], axis) if x.size(axis) == free.step else x
        return x

    return tuple(mapped(grown, inputs))


def _suits(value: Value, layout: Layout) -> bool:
    pairs = zip(tensors_of(value), layout.axes, strict=True)
    return not any(x.size(axis) % free.step for x, axes in pairs for axis, free in axes.items())


def _single_sample(request: Request) -> list[Expectation]:
    try:
        return [_expectation(request.model, _resized(request.example, request.example, 1))]
    except INPUT_ERRORS:
        return []


def _expectation(model: nn.Module, value: Value) -> Expectation:
    with seeded(), torch.no_grad():
        return Expectation(value, model(*as_arguments(value)))


def _traced_input(request: Request) -> tuple[Value, ...]:
    return as_arguments(_resized(request.example, request.example, TRACED_BATCH))


def _resized(value: Value, like: Value, batch: int) -> Value:
    """With its own values, repeated or cut, so that ids stay valid."""
    if is_table(value):
        return [_resized(item, other, batch) for item, other in zip(value, like, strict=True)]
    for axis, size in enumerate([batch, *like.shape[1:]] if isinstance(value, Tensor) else []):
        value = value.index_select(axis, torch.arange(size) % value.size(axis))
    return value


def _free_axes(request: Request) -> list[dict[int, FreeAxis]]:
    found: list[dict[int, FreeAxis]] = []
    for alike in zip(*map(tensors_of, (request.example, *request.other_sizes)), strict=True):
        found.append({})
        for axis, size in list(enumerate(alike[0].shape))[1:]:
            if other := next((x.size(axis) for x in alike if x.size(axis) != size), None):
                # If it only ever doubles, it is tied to another input, which the exporter sees.
                step = 1 if other == 2 * size else math.gcd(size, other, MAX_STEP)
                name = _AXIS_NAMES.get((alike[0].dim(), axis), f"axis{axis}")
                found[-1][axis] = FreeAxis(name, step)
    return found
