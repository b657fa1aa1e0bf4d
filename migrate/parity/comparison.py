"""Compares the two sides on one input."""

from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from migrate.errors import MigrateError
from migrate.inputs.examples import describe
from migrate.inputs.probes import depends_on_input
from migrate.numerics.compare import tolerance_for
from migrate.numerics.findings import TensorFinding
from migrate.numerics.tolerances import SAME_RUNTIME_SHARE
from migrate.parity import caveats
from migrate.parity.capture.runner import Side, Variant
from migrate.parity.capture.store import TensorStore
from migrate.parity.capture.trace import Inputs, Trace
from migrate.parity.capture.tracer import trace_of
from migrate.parity.matching.layers import Hints
from migrate.parity.matching.plan import Matching, match_layers
from migrate.parity.matching.weights import reparametrised
from migrate.parity.options import CheckOptions
from migrate.parity.replay.blame import Blame, finding_for
from migrate.parity.replay.replay import MODEL, Replay, Results, as_a_whole
from migrate.parity.replay.rounding import Judgement, Mismatches, WideTrace, judge
from migrate.parity.replay.sgd_step import after_one_step
from migrate.parity.report import ParityReport
from migrate.parity.results import Run
from migrate.parity.sources.port import Port
from migrate.parity.sources.recording import Recording
from migrate.parity.sources.reference import Reference, trace_from_zero
from migrate.shims.values import Value
from migrate.support.terminal import Progress
from migrate.support.text import describe_error, listed

_FINDINGS_PER_RUN = 2


class UnsuitableInput(MigrateError):
    """The old side fails on this input, or gives nothing to compare."""


class Comparison:
    def __init__(
        self,
        reference: Reference,
        port: Port,
        inputs: Inputs,
        options: CheckOptions,
        store: TensorStore,
        progress: Progress,
    ) -> None:
        self.reference = reference
        self.port = port
        self.inputs = inputs
        self.options = options
        self.store = store
        self.progress = progress
        self.side = port.side(torch.device(options.device))
        self.is_first = inputs is reference.probes[0]
        self.notes = list(reference.notes)
        self.rounding: list[str] = []
        self.has_wrong_output = False
        self.wide_trace: WideTrace = cache(self._wide_trace)
        # It loses its module if that differs from the recording.
        self.used = reference
        progress("Running the old side")
        self.trace = self._trace()

    def report(self) -> ParityReport:
        trace = self.trace
        self.progress("Pairing the layers")
        matching = match_layers(trace, self.side, self._hints(trace))
        if matching.draws_own_masks:
            _mark_dropout_as_random(trace)
        is_same_runtime = not trace.is_recorded and self.side.device == self.reference.device
        strictness = SAME_RUNTIME_SHARE if is_same_runtime else 1.0
        replay = Replay(trace, self.side, matching, self.store, self.options.tolerance, strictness)
        self.progress("Comparing layer by layer")
        results = replay.run()
        judgement = self._judged("layer by layer", results, replay, self.wide_trace)
        blame = Blame(replay, results, judgement)
        # On extreme values a whole model magnifies rounding, and shows nothing that its layers hid.
        is_settled = not self.is_first and not (judgement.faults or results.errors)
        runs = [] if is_settled and self.inputs.is_stress else self._runs(replay, blame)
        self._settle(blame, runs, results)
        if blame.found_any and not self.has_wrong_output:
            self.notes += caveats.gradient_notes(blame, self.reference)
        outputs = [activation.value.load() for activation in trace.root.outputs]
        tolerance = self.options.tolerance
        return ParityReport(
            old=self.reference.label,
            new=self.port.label,
            reference=self.used.description(),
            input=describe(self.inputs.input),
            mode="training" if trace.inputs.train else "evaluation",
            device=str(self.side.device),
            layers=blame.layers(),
            runs=runs,
            tolerance=tolerance_for(*outputs) * strictness if tolerance is None else tolerance,
            unpaired_new=list(dict.fromkeys(matching.unpaired if trace.calls else ())),
            unpaired_old=list(
                dict.fromkeys(f"{c.typename} at {c.path}" for c in matching.unmatched)
            ),
            cached=self.used.cached,
            shows_all=self.options.shows_all,
            notes=self.notes + caveats.limits(blame),
            inputs=self.inputs,
            rounding=self.rounding,
            doubts=caveats.sampling_doubts(blame, runs, trace.inputs.train),
            has_layers=bool(trace.calls) or not trace.is_recorded,
        )

    def output_depends_on_input(self) -> bool:
        """Asked once the sides agree, so that the port can speak for a recording."""
        root, inputs = self.trace.root, self.trace.inputs
        outputs = [activation.value.load() for activation in root.outputs]
        gradients = [x.gradient.load() for x in root.inputs if x.gradient]
        if any(y.any() for y in outputs) and any(g.nan_to_num(0).any() for g in gradients):
            return True

        def run(value: Value) -> list[Tensor] | None:
            try:
                return [y.cpu() for y in self.side.output(replace(inputs, input=value))]
            except Exception:
                # The port is the user's code, and may reject the changed input in any way.
                return None

        own = run(inputs.input)
        return own is not None and depends_on_input(run, inputs.input, own)

    def _trace(self) -> Trace:
        """The old side, with its layers if any source has them."""
        reference, recording = self.used, self.used.recording
        if reference.module is None:
            assert recording is not None
            trace = self._numbered(recording.trace)
        else:
            try:
                trace = self._live_trace(Variant())
            except MigrateError:
                raise
            except Exception as error:
                raise UnsuitableInput(
                    f"{reference.label}: it fails on the input {describe(self.inputs.input)}, on "
                    f"{reference.device}, with {describe_error(error).rstrip('.')}. Give an input "
                    "that it accepts, on the device that it needs."
                ) from error
            if recording is not None and not self._shims_match(recording):
                self.notes.append(
                    "The shims differ from the recording, so only the recording was used. "
                    "`migrate record` makes one that can name a layer."
                )
                self.used = replace(reference, module=None, cached=None)
                return self._trace()
        if not any(activation.value.load().isfinite().any() for activation in trace.root.outputs):
            raise UnsuitableInput(
                f"{reference.label}: it gives no finite output on this input, so there is nothing "
                "to compare. Give another with --input."
            )
        return trace

    def _live_trace(self, variant: Variant) -> Trace:
        assert self.used.module is not None
        side = Side(self.used.module, self.used.device)
        return self._numbered(trace_of(side, self.inputs, self.store, variant))

    def _wide_trace(self) -> Trace | None:
        if self.used.module is None:
            return None
        self.progress("Telling rounding from faults, in float64")
        try:
            return self._live_trace(Variant(wide=True))
        except (RuntimeError, TypeError):
            return None

    def _numbered(self, trace: Trace) -> Trace:
        if not self.port.is_zero_based:
            return trace
        return trace_from_zero(trace, self.reference, self.port.label)

    def _shims_match(self, recording: Recording) -> bool:
        assert self.used.module is not None
        replay = Replay(recording.trace, Side(self.used.module), Matching(), self.store)
        results = replay.run()
        return not results.errors and not judge(results, replay, _no_trace).faults

    def _hints(self, trace: Trace) -> Hints:
        names = [name for name, _ in self.port.module.named_modules() if name]
        paths = list(dict.fromkeys(call.path for call in trace.calls))
        mapped = {name: path.split(",") for name, path in self.options.pairs}
        for name, wanted in mapped.items():
            if name not in names:
                raise MigrateError(f"--map: the port has no {name!r}. It has {listed(names, 20)}.")
            if unknown := [path for path in wanted if path not in paths]:
                raise MigrateError(
                    f"--map: the old side has no layer {unknown[0]!r}. It has {listed(paths, 20)}."
                )
        return Hints(mapped, self.port.reported)

    def _runs(self, replay: Replay, blame: Blame) -> list[Run]:
        self.progress("Comparing the whole model")
        whole, recording = as_a_whole(replay), self.used.recording
        # Once a layer is known to be wrong, there is no need to ask whether rounding is to blame.
        is_wrong = blame.found_any
        runs = [self._run("Whole model", whole, None if is_wrong else self.wide_trace)]
        if recording is not None:
            recorded = replace(whole, trace=self._numbered(recording.trace))
            if self.used.module is not None:
                recorded = replace(recorded, matching=Matching())
                title = "Whole model, against the recording"
                runs.append(self._run(title, recorded, None if is_wrong else _no_trace))
            if recording.stepped and recorded.trace.has_backward and all(run.ok for run in runs):
                runs += self._stepped(recorded, recording)
        if (self.options.compile or self.port.compiled) and self.is_first and not is_wrong:
            runs.append(self._compiled(whole))
        return runs

    def _stepped(self, recorded: Replay, recording: Recording) -> list[Run]:
        if reparametrised(self.port.module):
            self.notes.append(
                "The recorded training step was not compared: the port computes its weights from "
                "other parameters, as weight_norm does, and so takes another step."
            )
            return []
        had_wrong_output = self.has_wrong_output
        run = self._run("After one training step", after_one_step(recorded, recording), _no_trace)
        # This output is wrong only through the gradients.
        self.has_wrong_output = had_wrong_output
        return [run]

    def _compiled(self, whole: Replay) -> Run:
        self.progress("Compiling")
        wide_trace = self.wide_trace
        if whole.trace.masks or whole.trace.samples:
            # Compiled code cannot be handed masks. With one seed, it draws those of eager code.
            eager = trace_of(self.side, whole.trace.inputs, self.store, Variant(), whole=True)
            eager.root.samples = self.port.compiled is not None
            named = {weight.name: weight for weight in eager.weights}
            pairs = whole.matching.weights
            weights = [replace(p, old=named[p.name], is_rearranged=False, rows=None) for p in pairs]
            whole = replace(whole, trace=eager, matching=Matching(weights=weights))
            wide_trace = _no_trace
        runner = self.port.compiled
        if runner is None:
            runner = torch.compile(self.side.module, options={"fallback_random": True})
        compiled = replace(whole, side=replace(self.side, runner=runner, is_compiled=True))
        return self._run("Whole model, compiled", compiled, wide_trace)

    def _run(self, title: str, replay: Replay, wide_trace: WideTrace | None) -> Run:
        results = replay.run()
        if replay.trace.samples and results.mismatches() and not results.errors:
            return Run(title, None, None, [], is_compared=False)
        judgement = self._judged(title.lower(), results, replay, wide_trace)
        faults = judgement.faults
        findings = [TensorFinding("the model", problem=text) for text in results.errors.values()]
        findings += [finding_for(*fault) for fault in list(faults.items())[:_FINDINGS_PER_RUN]]
        error, gradient_error = (_largest_error(results, faults, way) for way in (True, False))
        return Run(title, error, gradient_error, findings, is_rounded=bool(judgement.excuses))

    def _judged(
        self, title: str, results: Results, replay: Replay, wide_trace: WideTrace | None
    ) -> Judgement:
        """Without a `wide_trace`, nothing is excused."""
        judgement = Judgement(results.mismatches())
        if wide_trace is not None:
            judgement = judge(results, replay, wide_trace)
        self.rounding += caveats.rounding_notes(judgement, results, replay, title)
        is_forward = any(key.aspect.is_forward for key in judgement.faults)
        self.has_wrong_output |= is_forward or bool(results.errors)
        return judgement

    def _settle(self, blame: Blame, runs: list[Run], results: Results) -> None:
        """A run that fails must have a layer that fails, if only the model itself."""
        if not blame.found_any and runs and not runs[0].ok:
            blame.blame_backward_between_layers()
        failed = next((run for run in runs if not run.ok), None)
        if failed is not None and not blame.found_any:
            blame.whole().findings += [
                replace(finding, subject=f"{finding.subject} ({failed.title.lower()})")
                for finding in failed.findings
            ]
        if not blame.layers():
            whole = blame.whole()
            whole.error = _largest_error(results, {}, forward=True)
            whole.gradient_error = _largest_error(results, {}, forward=False)


def _no_trace() -> None:
    return None


def _mark_dropout_as_random(trace: Trace) -> None:
    trace.root.samples = True
    for call in trace.calls:
        call.samples |= "dropout" in call.typename.lower()


def _largest_error(results: Results, faults: Mismatches, forward: bool) -> float | None:
    """Gradients that are only rounding are left out: beside a true zero they would be vast."""
    errors = [
        seen.difference.error
        for key, seen in results.observations.items()
        if key.place == MODEL and key.aspect.is_forward == forward
        if seen.difference.ok or key in faults or forward
    ]
    return max(errors, default=None)
