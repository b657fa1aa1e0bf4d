"""Runs the written model.py and compares it with the shims."""

import math
import sys
import types
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from migrate.conversion.report import Verification
from migrate.inputs.examples import ExampleInput, describe
from migrate.inputs.trial import INPUT_ERRORS, call
from migrate.numerics.compare import compare
from migrate.numerics.seeding import seeded
from migrate.numerics.tolerances import SAME_CODE
from migrate.parity import check_cached
from migrate.shims.base import Shim
from migrate.shims.builder import Built
from migrate.shims.values import Value, is_table, leaves, mapped
from migrate.support.python_source import run_as_module

SHIMS = "the Torch7 shims"
CACHE = "the outputs that Torch7 cached in the file"


@dataclass(frozen=True)
class Expectation:
    """An input, and what the reference makes of it."""

    input: Value
    output: Value


@contextmanager
def imported(folder: Path) -> Iterator[types.ModuleType]:
    """Run the folder's model.py, leaving no bytecode beside it and no module behind."""
    module = run_as_module(folder / "model.py", f"converted_{uuid.uuid4().hex}")
    try:
        yield module
    finally:
        del sys.modules[module.__name__]


def as_arguments(value: Value) -> tuple[Value, ...]:
    """Private copies, spread as the generated model takes them."""
    copies = mapped(lambda x: x.clone() if isinstance(x, Tensor) else x, value)
    return tuple(copies) if is_table(value) else (copies,)


def expect(model: Shim, example: ExampleInput | None) -> Expectation | str:
    """Run the shims, or say why that cannot be done."""
    if example is None:
        return "no input that the model accepts was found"
    if not example.fits_in_memory:
        return f"the input {describe(example.value)} would need too much memory"
    reason = ""
    for positive in (False, True):
        value = example.tensors(positive=positive)
        try:
            with seeded(), torch.no_grad():
                output = call(model, value)
        except INPUT_ERRORS as error:
            reason = f"the input {describe(value)} fails ({str(error).partition(chr(10))[0]})"
            continue
        if any(torch.as_tensor(x).isfinite().any() for x in leaves(output)):
            return Expectation(value, output)
        reason = f"the input {describe(value)} gives no finite output"
    return reason


def verify(
    subject: str, run: Callable[..., Value], expectation: Expectation, reference: str
) -> Verification:
    against = f"against {reference}, on input {describe(expectation.input)}"
    try:
        with seeded(), torch.no_grad():
            output = run(*as_arguments(expectation.input))
    except Exception as failure:
        message = f"it fails with {type(failure).__name__}: {failure}"
        return Verification("mismatch", subject, reference, message)
    got, wanted = ([torch.as_tensor(x) for x in leaves(y)] for y in (output, expectation.output))
    if [x.shape for x in got] != [x.shape for x in wanted]:
        message = f"the output is {describe(got)}, not {describe(wanted)}, {against}"
        return Verification("mismatch", subject, reference, message)
    found = [compare(b, a, SAME_CODE.get(b.dtype, 0)) for a, b in zip(got, wanted, strict=True)]
    errors = [(one.largest, one.tolerance * one.scale) for one in found]
    error, allowed = max(errors, key=lambda pair: (pair[0] > pair[1], pair[0]))
    return Verification(
        "verified" if error <= allowed else "mismatch",
        subject,
        reference,
        f"largest error {error:.2g} (allowed {allowed:.2g}) {against}",
        error if math.isfinite(error) else None,
        allowed,
    )


def verify_cached(built: Built) -> list[Verification]:
    """The outputs that Torch7 left in the file are evidence which the shims had no part in."""
    evidence = check_cached(built)
    if evidence is None or not (evidence.confirmed or evidence.contradicted):
        return []
    if evidence.contradicted:
        # A cache can be stale in ways that leave no trace, so this alone is no mismatch.
        message = (
            f"{evidence.contradicted[0]} does not give {CACHE}. "
            "Run `migrate record` and `migrate check` to settle it."
        )
        return [Verification("not verified", "layers", CACHE, message)]
    message = (
        f"{evidence.confirmed} of {evidence.total} match {CACHE}, "
        f"largest relative error {evidence.error:.2g}"
    )
    return [Verification("verified", "layers", CACHE, message, evidence.error)]
