"""Moves a trace to the numbering of a `--zero-based` conversion."""

from dataclasses import replace

from migrate.errors import MigrateError
from migrate.inputs.zero_based import input_from_zero, input_hint, output_from_zero
from migrate.parity.capture.store import Stored
from migrate.parity.capture.trace import Trace
from migrate.parity.sources.reference import Reference
from migrate.shims.base import Criterion, Shim


def counted_from_zero(trace: Trace, reference: Reference, port: str) -> Trace:
    model, inputs = reference.module, trace.inputs
    if not isinstance(model, Shim):
        raise MigrateError(
            f"{port}: it counts ids from 0, and {reference.label} does not say which values are "
            "ids. Give the .t7 as OLD, or check a conversion made without --zero-based."
        )
    if isinstance(model, Criterion):
        x, target = input_from_zero([inputs.input, inputs.target], input_hint(model))
    else:
        x, target = input_from_zero(inputs.input, input_hint(model)), None
    outputs = [
        replace(activation, value=Stored.of(output_from_zero(activation.value.load(), model)))
        for activation in trace.root.outputs
    ]
    root = replace(trace.root, outputs=outputs)
    return replace(trace, inputs=replace(inputs, input=x, target=target), root=root)
