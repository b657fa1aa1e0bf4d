"""Runs the written model.py and compares it with the shims."""

import itertools
import math
import sys
import types
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from migrate.conversion.report import Verification
from migrate.inputs.amplify import amplifying, common_layers
from migrate.inputs.examples import ExampleInput, describe
from migrate.inputs.probes import GIVEN, Probe, amplified, depends_on_input, probes_for
from migrate.inputs.trial import INPUT_ERRORS, call
from migrate.inputs.zero_based import input_from_zero, input_hint, output_from_zero
from migrate.numerics.compare import compare, gaps_between, relative_gaps
from migrate.numerics.scale import scale_of
from migrate.numerics.seeding import seeded
from migrate.numerics.tolerances import BY_DTYPE, SAME_CODE
from migrate.parity import check_cached
from migrate.shims.base import Shim
from migrate.shims.builder import Built
from migrate.shims.values import Value, forget_within, is_table, leaves, mapped
from migrate.support.python_source import run_as_module
from migrate.support.text import counted, describe_error, listed

SHIMS = "the Torch7 shims"
CACHE = "the outputs that Torch7 cached in the file"


@dataclass(frozen=True)
class Expectation:
    """An input, and what the reference makes of it."""

    input: Value
    output: Value
    title: str = GIVEN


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


def verify(
    subject: str, run: Callable[..., Value], expectation: Expectation, reference: str
) -> Verification:
    """`error` and `allowed` are absolute, and those of the element that is furthest off."""
    probe = "" if expectation.title == GIVEN else f" ({expectation.title})"
    against = f"against {reference}, on input {describe(expectation.input)}{probe}"
    try:
        with seeded(), torch.no_grad():
            output = run(*as_arguments(expectation.input))
    except Exception as failure:
        message = f"it fails with {describe_error(failure)}, {against}"
        return Verification("mismatch", subject, reference, message)
    got, wanted = (_tensors(y) for y in (output, expectation.output))
    if [x.shape for x in got] != [x.shape for x in wanted]:
        message = f"the output is {describe(got)}, not {describe(wanted)}, {against}"
        return Verification("mismatch", subject, reference, message)
    judged = [_judged(old, new) for old, new in zip(wanted, got, strict=True) if old.numel()]
    is_wrong, error, allowed = max(judged, default=(False, 0.0, 0.0))
    return Verification(
        "mismatch" if is_wrong else "verified",
        subject,
        reference,
        f"largest error {error:.2g} (allowed {allowed:.2g}) {against}",
        error if math.isfinite(error) else None,
        allowed,
    )


def _judged(old: Tensor, new: Tensor) -> tuple[bool, float, float]:
    """Whether they differ, the difference in the worst element, and what is allowed there."""
    if old.dtype == new.dtype == torch.float64 and all(x.equal(x.float()) for x in (old, new)):
        # They were computed in float32 and then widened, as by a last nn.Copy.
        old, new = old.float(), new.float()
    strictness = SAME_CODE[old.dtype] / BY_DTYPE[old.dtype] if old.dtype in SAME_CODE else 1
    difference = compare(old, new, strictness=strictness)
    if not difference.error:
        return False, 0.0, difference.tolerance * scale_of(old).largest
    if difference.changes_whole_numbers:
        return True, difference.largest, 0.0
    worst = relative_gaps(old, new).argmax()
    gap, size = (
        x.flatten()[worst].item() for x in (gaps_between(old, new), scale_of(old).sizes(old))
    )
    return not difference.ok, gap, difference.tolerance * size if math.isfinite(size) else 0.0


def _tensors(value: Value) -> list[Tensor]:
    return [torch.as_tensor(x) for x in leaves(value)]


class ModelVerifier:
    """Holds converted code to the shims, on the probes that `check` would use."""

    def __init__(self, shims: Shim, converted: nn.Module, zero_based: bool) -> None:
        self.shims = shims
        self.converted = converted
        self.zero_based = zero_based
        # The first probe, as the converted model takes it.
        self.first: Expectation | None = None
        self.tried: list[dict[str, str]] = []

    def verify(self, example: ExampleInput | None, *, resize: bool) -> Verification:
        if example is None:
            return _unverified("no input that the model accepts was found")
        if not example.fits_in_memory:
            return _unverified(f"the input {describe(example.value)} would need too much memory")
        for positive in (False, True):
            probes = probes_for(example, self.shims if resize else None, positive=positive)
            first = self._expect(probe := next(probes))
            if isinstance(first, Expectation):
                self.first = first
                extra = [amplified(probe.value)] if example.has_values else []
                for x in example.other_ranks:
                    value = replace(example, value=x).tensors(positive=positive)
                    extra.append(Probe("another rank", value))
                return self._verify_all(itertools.chain([probe], probes, extra))
        return _unverified(str(first))

    def _verify_all(self, probes: Iterable[Probe]) -> Verification:
        checks, is_responsive = list[Verification](), False
        for probe in probes:
            layers = self._common_layers(probe) if probe.amplified else set()
            if probe.amplified and not layers:
                continue
            with amplifying(layers):
                expectation = self._expect(probe) if checks else self.first
                # The shims need not take every probe: a logarithm has no use for large values.
                if not isinstance(expectation, Expectation):
                    continue
                checks.append(verify("model.py", self._run_converted, expectation, SHIMS))
                self.tried.append({"title": probe.title, "input": describe(probe.value)})
                if checks[-1].status == "mismatch":
                    return checks[-1]
                is_responsive = is_responsive or self._is_responsive(expectation)
        if not is_responsive:
            return _unverified("the output does not depend on the input that was tried")
        assert self.first is not None
        worst = max(checks, key=lambda check: (check.error or 0) / (check.allowed or 1))
        message = (
            f"largest error {worst.error:.2g} (allowed {worst.allowed:.2g}) against {SHIMS}, on "
            f"{counted(len(checks), 'probe')} from input {describe(self.first.input)}"
        )
        return replace(worst, message=message)

    def _expect(self, probe: Probe) -> Expectation | str:
        """Run the shims, or say why that shows nothing."""
        try:
            with seeded(), torch.no_grad():
                output = call(self.shims, probe.value)
        except INPUT_ERRORS as error:
            return f"the input {describe(probe.value)} fails ({describe_error(error)})"
        if not any(y.isfinite().any() for y in _tensors(output)):
            return f"the input {describe(probe.value)} gives no finite output"
        if self.zero_based:
            output = output_from_zero(output, self.shims)
        return Expectation(self._numbered(probe.value), output, probe.title)

    def _numbered(self, value: Value) -> Value:
        return input_from_zero(value, input_hint(self.shims)) if self.zero_based else value

    def _run_converted(self, *args: Value) -> Value:
        forget_within(nn.ModuleList([self.converted]))
        return self.converted(*args)

    def _outputs(self, value: Value) -> list[Tensor] | None:
        try:
            with seeded(), torch.no_grad():
                return _tensors(self._run_converted(*as_arguments(value)))
        except INPUT_ERRORS:
            return None

    def _is_responsive(self, expectation: Expectation) -> bool:
        return depends_on_input(self._outputs, expectation.input, _tensors(expectation.output))

    def _common_layers(self, probe: Probe) -> set[nn.Module]:
        def run_converted() -> None:
            self._outputs(self._numbered(probe.value))

        return common_layers(self.shims, lambda: self._expect(probe), self.converted, run_converted)


def _unverified(reason: str) -> Verification:
    advice = f"{reason}. Give one with --input-shape or --input."
    return Verification("not verified", "model.py", None, advice)


def verify_cached(built: Built) -> list[Verification]:
    """The outputs that Torch7 left in the file are evidence which the shims had no part in."""
    evidence = check_cached(built)
    if evidence is None:
        return []
    message = f"{evidence.counts()} by {CACHE}"
    if evidence.contradicted:
        message += (
            f". {evidence.contradicted[0]} gives another output. "
            "If that cache may be stale, run `migrate record` and `migrate check` to settle it."
        )
        return [Verification("mismatch", "layers", CACHE, message)]
    if evidence.is_conclusive:
        return [Verification("verified", "layers", CACHE, message, evidence.error)]
    if stale := [name for name in evidence.open_with_weights if name in evidence.not_confirmed]:
        message += (
            f". The weights of {listed(stale, 1)} give another output, as they do if they were "
            "updated after the last pass."
        )
        return [Verification("not confirmed", "layers", CACHE, message, evidence.error)]
    message += f". The weights of {listed(evidence.open_with_weights, 1)} are untested."
    return [Verification("partly confirmed", "layers", CACHE, message, evidence.error)]
