"""Moves a trace to the numbering of a `--zero-based` conversion."""

from dataclasses import replace

from migrate.errors import MigrateError
from migrate.inputs.zero_based import input_from_zero, input_guess, output_from_zero
from migrate.parity.capture.store import Stored
from migrate.parity.capture.trace import Trace
from migrate.parity.sources.reference import Reference
from migrate.shims.base import Criterion, Shim


def counted_from_zero(trace: Trace, reference: Reference, port: str) -> Trace:
    model, stimulus = reference.module, trace.stimulus
    if not isinstance(model, Shim):
        raise MigrateError(
            f"{port}: it counts ids from 0, and {reference.label} does not say which values are "
            "ids. Give the .t7 as OLD, or check a conversion made without --zero-based."
        )
    if isinstance(model, Criterion):
        x, target = input_from_zero([stimulus.input, stimulus.target], input_guess(model))
    else:
        x, target = input_from_zero(stimulus.input, input_guess(model)), None
    outputs = [
        replace(signal, value=Stored.of(output_from_zero(signal.value.load(), model)))
        for signal in trace.root.outputs
    ]
    root = replace(trace.root, outputs=outputs)
    return replace(trace, stimulus=replace(stimulus, input=x, target=target), root=root)
