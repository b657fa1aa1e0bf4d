"""Decides from all the visits to a site whether it can be edited."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from migrate.audit import remedies
from migrate.audit.records import Aftermath, Proof, Record, Sighting, Site, Visit
from migrate.audit.remedies import Remedy
from migrate.codemods.versions import Age, parse_release

BY_HAND = "Make this change by hand."
_DISAGREE = "The visits to this place do not agree, so it is left to you."
_OPEN_VERSION = "It is open whether the code is that old: see --from-torch and the settings."
_OUTSIDE = "This file is excluded or outside the project, so it is not edited."


@dataclass(frozen=True)
class Verdict:
    order: int  # in which the habits first showed
    site: Site
    sighting: Sighting
    remedies: tuple[Remedy, ...]
    has_receiver: bool
    obstacle: str | None  # why there is no edit


def decide(records: Sequence[Record], ages: Mapping[Path, Age]) -> list[Verdict]:
    """A verdict for each habit at each site."""
    visits: dict[tuple[Site, bool], list[Visit]] = defaultdict(list)
    for record in records:
        if isinstance(record, Visit):
            visits[record.site, record.is_for_maker].append(record)
    proofs = [r for r in records if isinstance(r, Proof) and r.path in ages]

    def is_proven(site: Site, release: str) -> bool:
        return site.path in ages and any(
            ages[proof.path].torch == ages[site.path].torch
            and parse_release(proof.release) <= parse_release(release)
            for proof in proofs
        )

    verdicts: list[Verdict] = []
    for (site, _), seen in _by_habit(records).items():
        first, sightings = seen[0][0], [sighting for _, sighting in seen]
        wanted = tuple(dict.fromkeys(r for sighting in sightings for r in sighting.remedies))
        # One visit that raises today settles the doubt about the others.
        sighting = min(sightings, key=lambda one: (one.error is None, one.doubt is not None))
        if isinstance(first, Visit):
            agree = _agree(visits[site, first.is_for_maker], sighting.habit, wanted)
        else:
            agree = all(_takes(visit, wanted) for visit in visits[site, False])
        is_open = sighting.doubt is not None and not is_proven(site, sighting.doubt)
        if is_open and not sighting.if_open:
            continue
        obstacle = None
        if site.path not in ages:
            obstacle = _OUTSIDE
        elif is_open:
            obstacle = _OPEN_VERSION
        elif remedies.Report() in wanted:
            obstacle = ""
        elif not agree:
            obstacle = _DISAGREE
        verdicts.append(
            Verdict(len(verdicts), site, sighting, wanted, first.has_receiver, obstacle)
        )
    return verdicts


def _by_habit(
    records: Sequence[Record],
) -> dict[tuple[Site, str], list[tuple[Visit | Aftermath, Sighting]]]:
    found: dict[tuple[Site, str], list[tuple[Visit | Aftermath, Sighting]]] = defaultdict(list)
    for record in records:
        if isinstance(record, Visit | Aftermath):
            for sighting in record.sightings if isinstance(record, Visit) else [record.sighting]:
                found[record.site, sighting.habit].append((record, sighting))
    return found


def _agree(visits: list[Visit], habit: str, wanted: tuple[Remedy, ...]) -> bool:
    slots = list(_slots(wanted))
    if len(set(slots)) < len(slots):
        return False
    for visit in visits:
        own = {r for seen in visit.sightings if seen.habit == habit for r in seen.remedies}
        if own != set(wanted) and not (habit in visit.harmless and _takes(visit, wanted)):
            return False
    return True


def _slots(wanted: tuple[Remedy, ...]) -> Iterator[object]:
    """What each remedy changes. Two that change the same thing contradict each other."""
    for remedy in wanted:
        if isinstance(remedy, remedies.Convert | remedies.Rebind | remedies.FitGradient):
            yield remedy.key
        else:
            yield remedy.name if isinstance(remedy, remedies.Option) else None


def _takes(visit: Visit, wanted: tuple[Remedy, ...]) -> bool:
    """Whether each operand that is to get a tensor's method was a tensor."""
    return all(
        remedy.key in visit.tensors
        for remedy in wanted
        if isinstance(remedy, remedies.Convert | remedies.Rebind)
        and remedy.code.startswith("{x}.")
        and len(remedy.key) == 1
    )
