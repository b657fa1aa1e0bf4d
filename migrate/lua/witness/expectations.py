"""What the Lua gives on the probes, and the steering of more probes into what they leave out."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from migrate.lua.contents import objects_in
from migrate.lua.sandbox.process import LuaError, LuaRejects, LuaStopped
from migrate.lua.translate.program import Program
from migrate.lua.witness import steering
from migrate.lua.witness.coverage import Coverage, Site
from migrate.lua.witness.originals import Original
from migrate.lua.witness.outcomes import BackwardFails, Outcome, run
from migrate.lua.witness.probes import Aim, Arguments, Call, Probe
from migrate.shims.values import leaves

_ROUNDS, _MOST_GUESSES, _MOST_GUESSES_IN_ALL = 3, 80, 240
# A class that holds more layers than this is slow to run, and gets fewer guesses.
_FEW_LAYERS, _LEAST_GUESSES = 10, 20
# Of a larger weight gradient, evenly spread elements are kept, except on the example.
_MOST_KEPT = 200_000


@dataclass
class Expected:
    probe: Probe
    # For its first calls, as many as the Lua took.
    outcomes: list[Outcome]
    coverage: Coverage


def thinned(x: Tensor | None, probe: Probe) -> Tensor | None:
    if x is None or x.numel() <= _MOST_KEPT or probe.aim is Aim.EXAMPLE:
        return x
    return x.flatten()[:: (x.numel() // _MOST_KEPT) | 1].clone()


@contextmanager
def starting_as(original: Original, probe: Probe) -> Iterator[None]:
    """Inside the block, the saved object has the probe's weights and fields."""
    source = original.source
    fields = {key: source[key] for key in probe.fields}
    weights = [(x, x.clone()) for x in original.parameters if probe.weights is not None]
    try:
        source.fields.update(probe.fields)
        for x, old in weights:
            assert probe.weights is not None
            x.data.copy_(probe.weights(old))
        yield
    finally:
        source.fields.update(fields)
        for x, old in weights:
            x.data.copy_(old)


class Expectations:
    """`program` is an evaluation of the class, if there is one."""

    def __init__(
        self, original: Original, program: Program | None = None, *, backward: bool = True
    ) -> None:
        self.original, self._program, self._backward = original, program, backward
        # Each probe then gets a Lua state of its own.
        self._isolates = program is not None and bool(program.shared_reads & program.shared_writes)
        self.found: list[Expected] = []
        # The tests of the backward pass that look at the incoming gradient.
        self.on_gradient: list[Site] = []

    def coverage(self) -> Coverage:
        return Coverage.of_all(
            x.coverage for x in self.found if x.probe.aim not in (Aim.RANK, Aim.LENGTH)
        )

    def add(self, probes: Iterable[Probe]) -> None:
        self.found += filter(None, map(self.of, probes))

    def of(self, probe: Probe) -> Expected | None:
        """None if the Lua rejects the probe, or gives nothing but NaN."""
        original, outcomes, seen = self.original, list[Outcome](), list[Coverage]()
        if self._isolates:
            original.repo.start_afresh()
        with starting_as(original, probe):
            layer = original.fresh()
            for number, call in enumerate(probe.calls):
                goes_back = self._backward and probe.has_backward
                goes_back &= call.training or not original.has_clones
                try:
                    outcome = run(layer, call, number, backward=goes_back)
                except (LuaError, BackwardFails) as error:
                    if not self._is_rejection(error, probe):
                        raise
                    original.observe(layer)
                    break
                report = original.observe(layer)
                if any(y.numel() and y.isnan().all() for y in leaves(outcome.output)):
                    break
                if isinstance(report, dict):
                    outcome.fields = report["fields"] or {}
                    seen.append(Coverage.reported(report["sightings"], original.repo.index))
                outcome.parameter_grads = [thinned(x, probe) for x in outcome.parameter_grads]
                outcomes.append(outcome)
        _blank_unwritten(outcomes)
        coverage = Coverage.of_all(seen)
        if self._program is not None and self._program.backward is not None:
            # The rest is in inner layers, each of which has a witness of its own.
            coverage = coverage.within(self._program.functions)
        return Expected(probe, outcomes, coverage) if outcomes else None

    def _is_rejection(self, error: Exception, probe: Probe) -> bool:
        """Another probe may lead the Lua to what the sandbox lacks. That branch stays unreached."""
        if isinstance(error, LuaRejects | BackwardFails):
            return True
        return probe.aim is not Aim.EXAMPLE and not isinstance(error, LuaStopped)

    def steer(self, first: Arguments, modes: tuple[bool, ...]) -> None:
        """Add probes on the bounds that the Lua compares with, and for the ways not yet taken."""
        has_weights = bool(self.original.parameters)
        self.add(steering.around_bounds(first, self.coverage(), modes, has_weights=has_weights))
        self.add(steering.at_sizes(first, self.coverage(), modes))
        layers = len(objects_in(self.original.source))
        tried, budget = (
            set[Site](),
            max(_MOST_GUESSES_IN_ALL * _FEW_LAYERS // max(layers, _FEW_LAYERS), _LEAST_GUESSES),
        )
        for _ in range(_ROUNDS):
            known = self.coverage()
            for site in sorted(
                set(known.open_sites()) - tried, key=lambda x: (x.kind == "mask", x)
            ):
                tried.add(site)
                guesses = steering.towards(site, first, known, self._counters(), modes)
                for probe in islice(guesses, min(_MOST_GUESSES, budget)):
                    if site not in known.open_sites():
                        break
                    budget -= 1
                    if (found := self.of(probe)) is not None and found.coverage.adds_to(known):
                        self.found.append(found)
                        known = self.coverage()
        self._seek_ties(first, modes)
        self._find_tests_on_gradient(first, modes)

    def _seek_ties(self, first: Arguments, modes: tuple[bool, ...]) -> None:
        for probe in steering.on_grids(first, modes):
            untied = self.coverage().untied_sites()
            if not untied:
                return
            found = self.of(probe)
            if found is not None and found.coverage.adds_to(self.coverage()):
                self.found.append(found)

    def _find_tests_on_gradient(self, first: Arguments, modes: tuple[bool, ...]) -> None:
        """Run one input with two gradients. Only such a test can tell the runs apart."""
        for training in modes if self.coverage() else ():
            usual, other = (self.of(Probe("", (Call(first, training, x),))) for x in (1, 1.7))
            if usual is not None and other is not None:
                self.on_gradient += usual.coverage.differing_from(other.coverage)

    def _counters(self) -> dict[str, float]:
        """The saved numbers that keep changing from call to call."""
        found, source = {}, self.original.source
        for expected in self.found:
            for key, saved in source.fields.items():
                values = {
                    x.fields.get(key)
                    for x in expected.outcomes
                    if not torch.is_tensor(x.fields.get(key))
                }
                if type(saved) in (int, float) and len(values - {saved, None}) > 1:
                    found[key] = saved
        return found


def _blank_unwritten(outcomes: list[Outcome]) -> None:
    """What the first call leaves as NaN is fresh memory, and so undefined in later calls too."""
    for later in outcomes[1:]:
        for y, first in zip(leaves(later.output), leaves(outcomes[0].output), strict=False):
            if y.shape == first.shape and first.isnan().any():
                y.masked_fill_(first.isnan(), torch.nan)
