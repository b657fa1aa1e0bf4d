"""Compares the two sides on each probe in turn, and makes one report of that."""

import tempfile
from contextlib import closing, suppress
from dataclasses import replace

import torch
from torch import nn

from migrate.errors import MigrateError
from migrate.inputs.amplify import amplifying, common_layers
from migrate.inputs.examples import describe
from migrate.parity import caveats
from migrate.parity.capture.identical import are_identical
from migrate.parity.capture.runner import Side
from migrate.parity.capture.store import DiskFull, TensorStore, ValuesNeeded
from migrate.parity.capture.trace import Inputs
from migrate.parity.comparison import Comparison, UnsuitableInput
from migrate.parity.options import CheckOptions
from migrate.parity.report import ParityReport
from migrate.parity.results import ProbeResult
from migrate.parity.sources.port import Port
from migrate.parity.sources.reference import Reference, inputs_from_zero
from migrate.support.terminal import Progress


class Probing:
    def __init__(
        self, reference: Reference, port: Port, options: CheckOptions, progress: Progress
    ) -> None:
        self.reference = reference
        self.port = port
        self.options = options
        self.progress = progress
        self.device = torch.device(options.device)
        # Only the same kernels can give the same bits.
        self.may_be_identical = self.device.type == reference.device.type == "cpu"
        self.is_responsive = False

    def report(self) -> ParityReport:
        """That of the first probe that fails, or else of the first probe."""
        first, *others = self.reference.probes
        reports = [self._report_on(first, self._layers_to_amplify(first))]
        probes = [_summed_up(reports[0])]
        is_exact = reports[0].ok and probes[0].error == probes[0].gradient_error == 0
        for inputs in others:
            if reports[-1].faults:
                break
            layers = self._layers_to_amplify(inputs)
            if inputs.amplified and not layers:
                continue
            if is_exact := is_exact and self._are_identical(inputs, layers):
                probes.append(ProbeResult(inputs.title, describe(inputs.input), "match", 0.0, 0.0))
                continue
            # The old side need not take every probe: a logarithm has no use for large values.
            with suppress(UnsuitableInput):
                reports.append(self._report_on(inputs, layers))
                probes.append(_summed_up(reports[-1]))
        report = reports[-1] if reports[-1].faults else reports[0]
        doubts = next((one.doubts for one in reports if one.doubts), [])
        if others:
            report.probes = probes
            report.rounding = [
                f"{_summed_up(one).title}, {excuse}" for one in reports for excuse in one.rounding
            ]
            if report.faults:
                failed = report.probes[-1]
                report.notes.append(
                    f"The probe that failed is {failed.title} ({failed.input}). "
                    "--save-input FILE.safetensors saves it, for --input."
                )
        if not (report.faults or doubts or self.is_responsive):
            doubts = [caveats.UNRESPONSIVE]
        cached = self.reference.cached
        if cached is not None and cached.contradicted:
            doubts = [*doubts, caveats.contradiction(cached.contradicted)]
        report.doubts = doubts
        return report

    def _are_identical(self, inputs: Inputs, layers: set[nn.Module]) -> bool:
        old = self.reference.module
        if old is None or self.port.is_zero_based or not self.is_responsive:
            return False
        self.progress(f"Running both sides, on {inputs.title}")
        with amplifying(layers):
            sides = Side(old, self.reference.device), self.port.side(self.device)
            return are_identical(*sides, inputs)

    def _report_on(self, inputs: Inputs, layers: set[nn.Module]) -> ParityReport:
        try:
            with amplifying(layers):
                if self.may_be_identical:
                    try:
                        return self._compared(inputs, TensorStore(only_fingerprints=True))
                    except ValuesNeeded:
                        self.may_be_identical = False
                return self._compared(inputs, TensorStore())
        except DiskFull as error:
            raise MigrateError(
                f"{tempfile.gettempdir()}: cannot keep the old side's tensors there: {error}. "
                "Set TMPDIR to a folder with more room, or give a smaller input."
            ) from None

    def _compared(self, inputs: Inputs, store: TensorStore) -> ParityReport:
        def progress(step: str) -> None:
            self.progress(f"{step}, on {inputs.title}")

        with closing(store):
            sides = self.reference, self.port
            comparison = Comparison(*sides, inputs, self.options, store, progress)
            report = comparison.report()
            if report.ok and not self.is_responsive:
                self.is_responsive = comparison.output_depends_on_input()
        return report

    def _layers_to_amplify(self, inputs: Inputs) -> set[nn.Module]:
        old = self.reference.module
        if not inputs.amplified or old is None:
            return set()
        # In evaluation mode, so that no dropout makes the outputs differ.
        old_inputs = new_inputs = replace(inputs, train=False)
        if self.port.is_zero_based:
            new_inputs = inputs_from_zero(old_inputs, self.reference, self.port.label)

        def run(side: Side, inputs: Inputs) -> None:
            # If a side fails, the layers that it did not reach stay as they are, and the
            # comparison itself reports the failure.
            with suppress(Exception):
                side.output(inputs)

        new = self.port.module
        return common_layers(
            old,
            lambda: run(Side(old, self.reference.device), old_inputs),
            new,
            lambda: run(self.port.side(self.device), new_inputs),
        )


def _summed_up(report: ParityReport) -> ProbeResult:
    assert report.inputs is not None
    rows = [(layer.error, layer.gradient_error) for layer in report.layers]
    rows += [(run.error, run.gradient_error) for run in report.runs]
    error, gradient_error = (
        max((value for value in column if value is not None), default=None)
        for column in zip(*rows, strict=True)
    )
    return ProbeResult(report.inputs.title, report.input, report.verdict, error, gradient_error)
