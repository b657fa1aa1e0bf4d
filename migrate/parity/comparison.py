"""One check, from the two loaded sides to the report."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import torch

from migrate.errors import MigrateError
from migrate.inputs.examples import describe
from migrate.numerics.compare import tolerance_for
from migrate.numerics.findings import TensorFinding
from migrate.numerics.tolerances import SAME_RUNTIME_SHARE
from migrate.parity.capture.runner import Side, Variant
from migrate.parity.capture.store import TensorStore
from migrate.parity.capture.trace import Trace
from migrate.parity.capture.tracer import trace_of
from migrate.parity.matching.layers import Hints
from migrate.parity.matching.plan import Matching, match_layers
from migrate.parity.options import CheckOptions
from migrate.parity.replay.blame import Blame, finding_for
from migrate.parity.replay.replay import MODEL, Replay, Results, as_a_whole
from migrate.parity.replay.rounding import Mismatches, faults_among
from migrate.parity.replay.sgd_step import after_one_step
from migrate.parity.report import ParityReport
from migrate.parity.results import Run
from migrate.parity.sources.port import Port
from migrate.parity.sources.recording import Recording
from migrate.parity.sources.reference import Reference, counted_from_zero
from migrate.support.terminal import Progress
from migrate.support.text import counted, describe_error, listed

_FINDINGS_PER_RUN = 2

WideTrace = Callable[[], Trace | None]


class Comparison:
    def __init__(
        self,
        reference: Reference,
        port: Port,
        options: CheckOptions,
        store: TensorStore,
        progress: Progress,
    ) -> None:
        self.reference = reference
        self.port = port
        self.options = options
        self.store = store
        self.progress = progress
        self.side = Side(port.module, torch.device(options.device))
        self.notes = list(reference.notes)
        self.wide_trace: WideTrace = cache(self._wide_trace)

    def report(self) -> ParityReport:
        self.progress("Running the old side")
        trace = self._trace()
        self.progress("Pairing the layers")
        matching = match_layers(trace, self.side, self._hints(trace))
        strictness = 1.0 if trace.is_recorded else SAME_RUNTIME_SHARE
        replay = Replay(trace, self.side, matching, self.store, self.options.tolerance, strictness)
        self.progress("Comparing layer by layer")
        results = replay.run()
        blame = Blame(replay, results, faults_among(results, replay, self.wide_trace))
        runs = self._runs(replay, blame)
        self._settle(blame, runs)
        outputs = [activation.value.load() for activation in trace.root.outputs]
        tolerance = self.options.tolerance
        return ParityReport(
            old=self.reference.label,
            new=self.port.label,
            reference=self.reference.description(),
            input=describe(self.reference.inputs.input),
            mode="training" if trace.inputs.train else "evaluation",
            device=str(self.side.device),
            layers=blame.layers(),
            runs=runs,
            tolerance=tolerance_for(*outputs) * strictness if tolerance is None else tolerance,
            unpaired_new=list(dict.fromkeys(matching.unpaired if trace.calls else ())),
            unpaired_old=list(
                dict.fromkeys(f"{c.typename} at {c.path}" for c in matching.unmatched)
            ),
            cached=self.reference.cached,
            shows_all=self.options.shows_all,
            notes=self.notes + self._limits(trace, matching, blame),
        )

    def _trace(self) -> Trace:
        """The old side, with its layers if any source has them."""
        reference, recording = self.reference, self.reference.recording
        if reference.module is None:
            assert recording is not None
            trace = self._numbered(recording.trace)
        else:
            try:
                trace = self._live_trace(Variant())
            except MigrateError:
                raise
            except Exception as error:
                raise MigrateError(
                    f"{reference.label}: it fails on the input {describe(reference.inputs.input)}"
                    f" with {describe_error(error).rstrip('.')}. Give an input that it accepts."
                ) from error
            if recording is not None and not self._shims_match(recording):
                self.notes.append(
                    "The shims differ from the recording, so only the recording was used. "
                    "`migrate record` makes one that can name a layer."
                )
                self.reference = replace(reference, module=None, cached=None)
                return self._trace()
        if not any(activation.value.load().isfinite().any() for activation in trace.root.outputs):
            raise MigrateError(
                f"{reference.label}: it gives no finite output on this input, so there is nothing "
                "to compare. Give another with --input."
            )
        return trace

    def _live_trace(self, variant: Variant) -> Trace:
        assert self.reference.module is not None
        side = Side(self.reference.module)
        return self._numbered(trace_of(side, self.reference.inputs, self.store, variant))

    def _wide_trace(self) -> Trace | None:
        if self.reference.module is None:
            return None
        self.progress("Telling rounding from faults, in float64")
        try:
            return self._live_trace(Variant(wide=True))
        except (RuntimeError, TypeError):
            return None

    def _numbered(self, trace: Trace) -> Trace:
        if not self.port.is_zero_based:
            return trace
        return counted_from_zero(trace, self.reference, self.port.label)

    def _shims_match(self, recording: Recording) -> bool:
        assert self.reference.module is not None
        replay = Replay(recording.trace, Side(self.reference.module), Matching(), self.store)
        results = replay.run()
        return not results.errors and not faults_among(results, replay, _no_trace)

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
        whole, recording = as_a_whole(replay), self.reference.recording
        # Once a layer is known to be wrong, there is no need to ask whether rounding is to blame.
        is_wrong = blame.found_any
        runs = [self._run("Whole model", whole, None if is_wrong else self.wide_trace)]
        if recording is not None:
            recorded = replace(whole, trace=self._numbered(recording.trace))
            if self.reference.module is not None:
                recorded = replace(recorded, matching=Matching())
                title = "Whole model, against the recording"
                runs.append(self._run(title, recorded, None if is_wrong else _no_trace))
            if recording.stepped and recorded.trace.has_backward and all(run.ok for run in runs):
                stepped = after_one_step(recorded, recording)
                runs.append(self._run("After one training step", stepped, _no_trace))
        if self.options.compile and not is_wrong:
            runs.append(self._compiled(whole))
        return runs

    def _compiled(self, whole: Replay) -> Run:
        self.progress("Compiling")
        wide_trace = self.wide_trace
        if whole.trace.masks or whole.trace.samples:
            # Compiled code cannot be handed masks. With one seed, it draws those of eager code.
            eager = trace_of(self.side, whole.trace.inputs, self.store, Variant(), whole=True)
            named = {weight.name: weight for weight in eager.weights}
            weights = [
                replace(p, old=named[p.name], is_rearranged=False) for p in whole.matching.weights
            ]
            whole, wide_trace = (
                replace(whole, trace=eager, matching=Matching(weights=weights)),
                _no_trace,
            )
        runner = torch.compile(self.side.module, options={"fallback_random": True})
        compiled = replace(whole, side=replace(self.side, runner=runner))
        return self._run("Whole model, compiled", compiled, wide_trace)

    def _run(self, title: str, replay: Replay, wide_trace: WideTrace | None) -> Run:
        results = replay.run()
        if replay.trace.samples and results.mismatches() and not results.errors:
            self.notes.append(f"{title}: not compared, since the model draws random numbers.")
            return Run(title, None, None, [])
        faults = faults_among(results, replay, wide_trace) if wide_trace else results.mismatches()
        findings = [TensorFinding("the model", problem=text) for text in results.errors.values()]
        findings += [finding_for(*fault) for fault in list(faults.items())[:_FINDINGS_PER_RUN]]
        errors = (_largest_error(results, faults, forward) for forward in (True, False))
        return Run(title, next(errors), next(errors), findings)

    def _settle(self, blame: Blame, runs: list[Run]) -> None:
        """A run that fails must have a layer that fails, if only the model itself."""
        if not blame.found_any and not runs[0].ok:
            blame.blame_backward_between_layers()
        failed = next((run for run in runs if not run.ok), None)
        if failed is not None and not blame.found_any:
            blame.whole().findings += [
                replace(finding, subject=f"{finding.subject} ({failed.title.lower()})")
                for finding in failed.findings
            ]
        if not blame.layers():
            whole = blame.whole()
            whole.error, whole.gradient_error = runs[0].error, runs[0].gradient_error
        if all(run.error is None for run in runs) and all(x.is_random for x in blame.layers()):
            problem = "it draws random numbers, so nothing could be compared"
            blame.whole().findings.append(TensorFinding("the model", problem=problem))

    def _limits(self, trace: Trace, matching: Matching, blame: Blame) -> list[str]:
        """What the verdict does not cover."""
        notes = []
        if not trace.has_backward:
            notes.append("The old side has no gradients, so only the forward pass was compared.")
        if random := [layer.name or "the model" for layer in blame.layers() if layer.is_random]:
            notes.append(f"Not compared, since they draw random numbers: {listed(random)}.")
        paired = {pair.old for pair in matching.weights}
        left = [w.name for w in trace.weights if w.is_parameter and w.result and w not in paired]
        if left and not blame.found_any:
            notes.append(
                f"The gradients of {counted(len(left), 'old parameter')} were not compared, since "
                f"the port has none with the same values: {listed(left)}."
            )
        return notes


def _no_trace() -> None:
    return None


def _largest_error(results: Results, faults: Mismatches, forward: bool) -> float | None:
    """Mismatches that are only rounding are left out: beside a true zero they would be vast."""
    errors = [
        seen.difference.error
        for key, seen in results.observations.items()
        if key.place == MODEL and key.aspect.is_forward == forward
        if seen.difference.ok or key in faults or forward
    ]
    return max(errors, default=None)
