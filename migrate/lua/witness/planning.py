"""Chooses the probes for one layer, from the calls that it got in the model."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from migrate.lua.translate.program import Program
from migrate.lua.witness import shrinking
from migrate.lua.witness.doubling import floats_as
from migrate.lua.witness.expectations import Expectations
from migrate.lua.witness.judge import Witness
from migrate.lua.witness.originals import Original
from migrate.lua.witness.probes import (
    Aim,
    Arguments,
    Call,
    Probe,
    brief_probes,
    of_size,
    probes_for,
)
from migrate.shims import registry
from migrate.shims.values import Value, mapped


@dataclass(frozen=True)
class Examples:
    # In float64. The first is the one that is translated on.
    small: list[Arguments]
    # The first call as it was, if it has been shrunk.
    large: Arguments | None
    other_targets: Sequence[Value]

    @staticmethod
    def of(
        original: Original, calls: list[Arguments], other_targets: Sequence[Value]
    ) -> "Examples":
        trial = Expectations(original, backward=False)

        def is_taken(arguments: Arguments) -> bool:
            wide = floats_as(arguments, torch.float64)
            return any(trial.of(Probe("", (Call(wide, mode),))) for mode in (False, True))

        first = shrinking.shrunk(calls[0], is_taken)
        further = [x for x in calls[1:] if shrinking.count(x) <= shrinking.SMALL]
        small = floats_as([first, *further], torch.float64)
        if first is calls[0]:
            return Examples(small, None, other_targets)
        return Examples(small, calls[0], ())


def witness_for(
    original: Original, examples: Examples, program: Program | None, *, is_brief: bool = False
) -> Witness:
    """`is_brief` is for a further instance with the same settings."""
    expectations, first = Expectations(original, program), examples.small[0]
    if is_brief:
        expectations.add(brief_probes(examples.small))
    else:
        _probe_fully(expectations, examples.small, program)
    for target in examples.other_targets:
        aim = Aim.VALUES if _form(target) == _form(first[1]) else Aim.RANK
        expectations.add([Probe("another target", (Call([first[0], target]),), aim)])
    # Lua that compares no numbers and has no loop takes the same steps at every size.
    may_differ = any(site.kind != "mask" for site in expectations.coverage())
    if examples.large is not None and (may_differ or registry.find(original.source)):
        call = Call(floats_as(examples.large, torch.float64))
        expectations.add([Probe("the example", (call,), Aim.EXAMPLE, has_backward=False)])
    return Witness(expectations)


def _probe_fully(
    expectations: Expectations, calls: list[Arguments], program: Program | None
) -> None:
    original = expectations.original
    has_modes = program is None or program.reads_mode or bool(program.methods)
    has_modes |= original.has_parts_with_modes
    expectations.add(probes_for(calls, has_weights=bool(original.parameters), has_modes=has_modes))
    for old, saved in dict.fromkeys(program.cached_sizes if program else ()):
        if saved != old and saved > 0:  # authors write -1 for none
            call = Call(of_size(calls[0], old, saved))
            expectations.add([Probe("the size that its cache was saved for", (call,), Aim.SIZES)])
    expectations.steer(calls[0], (False, True) if has_modes else (True,))


def _form(value: Value) -> Value:
    return mapped(lambda x: x.shape if torch.is_tensor(x) else None, value)
