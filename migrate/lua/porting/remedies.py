"""What to try next, for each thing that can be wrong with a translation."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from migrate.lua.translate.choices import Choices, Slope
from migrate.lua.translate.failures import Obstacle, Untranslatable
from migrate.lua.witness.evidence import Failure, Objection
from migrate.lua.witness.probes import Aim

_ALL_INPUTS = 1000


def for_refusal(choices: Choices, error: Untranslatable) -> Iterator[Choices]:
    if error.obstacle is Obstacle.PATHS_DIFFER:
        yield replace(choices, splits_modes=True)
    yield replace(choices, unrolls=True)


def guards_for(choices: Choices, objection: Objection) -> Iterator[Choices]:
    """Choices that reject an input which the code misreads, and which the caller can do without."""
    probe = objection.probe
    if probe is None:
        return
    if probe.aim is Aim.RANK:
        yield replace(choices, checked_ranks=_ALL_INPUTS if choices.checked_ranks else 1)
    if probe.aim is Aim.LENGTH:
        if objection.call:  # the Lua has left the end of the longer list in its table
            yield replace(choices, keeps_buffers=True)
        yield replace(choices, checks_lengths=True)
    if probe.aim is Aim.UNIT_SIZE and objection.failure is Failure.SHAPE:
        yield replace(choices, squeezed_axes=choices.squeezed_axes | {probe.axis})


def for_gradient(
    choices: Choices, objection: Objection, slopes: frozenset[Slope]
) -> Iterator[Choices]:
    """The plainest first."""
    owners = frozenset(name.partition(".")[0] for name in objection.parameters)
    if objection.failure is Failure.BACKWARD_RAISES and not choices.is_function:
        yield replace(choices, clones_reads=True)
    is_at_a_kink = objection.probe is not None and objection.probe.aim is not Aim.EXAMPLE
    if objection.is_zero and not is_at_a_kink and (owners or not choices.is_function):
        detached = frozenset() if choices.is_function else choices.detached | objection.inputs
        yield replace(choices, detached=detached, frozen=choices.frozen | owners)
    if (
        not (choices.is_function or choices.slopes)
        and objection.failure is Failure.GRADIENT
        and is_at_a_kink
    ):
        ordered = sorted(slopes, key=lambda slope: slope.value)
        for count in range(1, len(ordered) + 1):
            for chosen in combinations(ordered, count):
                yield replace(choices, slopes=frozenset(chosen))


def without_growth(choices: Choices, objection: Objection) -> Iterator[Choices]:
    if objection.probe is not None and objection.probe.grown:
        yield replace(choices, unit_axes=choices.unit_axes | objection.probe.grown)


def as_function(choices: Choices) -> Choices:
    return replace(
        choices,
        is_function=True,
        slopes=frozenset(),
        detached=frozenset(),
        frozen=frozenset(),
        clones_reads=False,
    )


def last_resorts(choices: Choices, objection: Objection) -> Iterator[Choices]:
    """Each gives longer code, which relies on less."""
    if not (choices.keeps_loops or choices.keeps_buffers or choices.unrolls):
        yield replace(choices, keeps_loops=True)
        yield replace(choices, keeps_buffers=True)
        yield replace(choices, inlines=True)
        yield replace(choices, unrolls=True)
    elif choices.unrolls:
        yield replace(choices, keeps_buffers=True)
    if objection.probe is not None and objection.probe.aim is Aim.UNIT_SIZE:
        yield replace(choices, squeezed_axes=choices.squeezed_axes | {objection.probe.axis})
