"""Holds a PyTorch layer to the author's Lua, on all the probes, in float64."""

import copy
from collections.abc import Callable, Sequence

import torch
from torch import nn

from migrate.lua.witness.comparison import Comparison, cause_of, tracking
from migrate.lua.witness.coverage import Coverage
from migrate.lua.witness.differences import has_slope
from migrate.lua.witness.evidence import Evidence, Failure, Objection
from migrate.lua.witness.expectations import Expectations, Expected, starting_as
from migrate.lua.witness.outcomes import BackwardFails, Outcome, run
from migrate.lua.witness.probes import Aim, Probe
from migrate.lua.writing.layer import MemoryUse
from migrate.shims.base import Sharing
from migrate.shims.builder import Built


class Witness:
    def __init__(self, expectations: Expectations) -> None:
        self.original, self.expected = expectations.original, expectations.found
        self._sites_on_gradient = expectations.on_gradient

    def judge(
        self, build: Callable[[], Built], results: Sequence[tuple[str, str]] = ()
    ) -> Evidence:
        """Try the port that `build` makes. `results` pairs its attributes with the Lua's fields."""
        evidence, passed, usual = Evidence(), list[Expected](), self._built(build)
        for expected in self.expected:
            probe = expected.probe
            with starting_as(self.original, probe):
                built = self._built(build) if probe.weights or probe.fields else usual
                objection = Comparison(self.original, built, expected, results).objection()
            if objection is None:
                passed.append(expected)
            elif objection.failure is Failure.OPEN_ORDER:
                continue
            elif objection.failure is not Failure.RAISES or probe.aim in (
                Aim.EXAMPLE,
                Aim.VALUES,
                Aim.SIZES,
            ):
                self.expected.sort(
                    key=lambda other: other.probe.aim is not Aim.EXAMPLE and other is not expected
                )
                return Evidence(objection)
            elif probe.aim not in (Aim.RANK, Aim.LENGTH):
                evidence.raised.append(objection)
        outcomes = [outcome for expected in passed for outcome in expected.outcomes]
        if not outcomes:
            return Evidence(Objection(Failure.NO_RESULT))
        evidence.calls = len(outcomes)
        evidence.copies_at_times = len({x.sharing == "copies" for x in outcomes}) > 1
        evidence.writes_input = any(x.writes_input for x in outcomes)
        zeros = (x.outcomes[0] for x in passed if not x.probe.calls[0].gradient_scale)
        grads = (grad for x in zeros for grad in (*(x.input_grads or ()), *x.parameter_grads))
        evidence.acts_on_zeros = any(x is not None and x.nan_to_num().any() for x in grads)
        evidence.with_gradients = sum(map(_has_gradient, outcomes))
        coverage = Coverage.of_all(x.coverage for x in passed if x.probe.aim is not Aim.RANK)
        evidence.open_sites, evidence.untied_sites = coverage.open_sites(), coverage.untied_sites()
        evidence.sites_on_gradient = self._sites_on_gradient
        if not evidence.with_gradients and passed[0].probe.has_backward:
            evidence.backward_error = next(
                (x.backward_error for x in outcomes if x.backward_error), None
            )
            self._check_slope(usual.model, passed[0].probe, evidence)
        return evidence

    def _built(self, build: Callable[[], Built]) -> Built:
        """Autograd follows `from_lua`, and so can take a rearranged weight's gradient back."""
        with tracking(self.original.parameters):
            built = build()
        built.model.double()  # one without weights is built in float32, and may have buffers
        return built

    def _check_slope(self, port: nn.Module, probe: Probe, evidence: Evidence) -> None:
        try:
            grads = run(copy.deepcopy(port), probe.calls[0]).input_grads or []
        except BackwardFails as error:
            evidence.objection = Objection(Failure.BACKWARD_RAISES, probe, 0, cause_of(error))
            return
        evidence.has_true_slope = any(map(torch.is_tensor, grads)) and has_slope(
            self.original, probe.calls[0], grads
        )

    def memory_use(self) -> MemoryUse:
        """How the Lua's output relates to its input and to its last. If that varies, the surest."""
        series = [expected.outcomes for expected in self.expected]
        found = {x.sharing for outcomes in series for x in outcomes if self.original.has_siblings}
        sharing: Sharing = "slices" if found - {"copies"} else "copies"
        later = {x.buffering for outcomes in series for x in outcomes[1:]}
        return MemoryUse("views" if found == {"views"} else sharing, later == {"allocates"})

    def is_true_gradient(self) -> bool:
        """Whether the Lua's backward is the derivative of its forward, on usual values."""
        for expected in self.expected:
            probe, outcome = expected.probe, expected.outcomes[0]
            if probe.aim in (Aim.EXAMPLE, Aim.VALUES) and outcome.input_grads is not None:
                grads = [
                    *outcome.input_grads,
                    *(outcome.parameter_grads if probe.aim is Aim.EXAMPLE else ()),
                ]
                if not has_slope(self.original, probe.calls[0], grads):
                    return False
        return True


def _has_gradient(outcome: Outcome) -> bool:
    return any(x is not None for x in (*(outcome.input_grads or ()), *outcome.parameter_grads))
