"""Says whether a habit's old meaning holds at a place, and logs what the run sees."""

import ast
from collections.abc import Sequence
from dataclasses import replace

from migrate.audit import records
from migrate.audit.calls import Place
from migrate.audit.habits import Habit
from migrate.audit.records import Aftermath, Plan, Proof, Record, Sighting
from migrate.audit.remedies import Convert, Option, Remedy, Report, Result
from migrate.codemods.index.module import last_name
from migrate.codemods.versions import Release, TorchVersion, parse_release

_NEVER_PROVEN = "0.0"


class Judge:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._logged: set[Record] = set()
        # The earliest release that code of each version was seen not to run on.
        self._limits: dict[TorchVersion, Release] = {}

    def log(self, record: Record) -> None:
        if record not in self._logged:
            self._logged.add(record)
            records.append(self._plan.log, record)

    def holds(self, habit: Habit, place: Place) -> bool | None:
        """Whether the code is old enough for a habit; None if that is open."""
        is_old = habit.is_old(place.script)
        limit = self._limits.get(place.script.torch)
        if is_old is None and limit and (release := habit.doubt(place.script)):
            return limit <= parse_release(release) or None
        return is_old

    def is_settled(self, habit: Habit, place: Place) -> bool:
        """Whether the settings or a comment turn the habit's rule off."""
        module = place.script.module
        statement = module.statement(place.node)
        offsets = module.span(place.node)[: 1 if hasattr(place.node, "body") else 2]
        if not hasattr(statement, "body"):
            offsets += module.span(statement)
        is_ignored = habit.code in self._plan.ignored
        return is_ignored or place.script.source.suppresses(habit.code, *offsets)

    def may_mend(self, habit: Habit, place: Place) -> bool:
        """Whether a site that raises may be run again with the old meaning."""
        holds = self.holds(habit, place)
        if (
            holds is False
            or (holds is None and _is_guarded(place))
            or self.is_settled(habit, place)
        ):
            return False
        return self._plan.unsafe_fixes or not habit.unsafe

    def sighting(
        self, habit: Habit, place: Place, remedies: Sequence[Remedy], error: str | None = None
    ) -> Sighting:
        """With an error, the habit is what the code relied on, whatever its version may be."""
        doubt = None
        if error is None and self.holds(habit, place) is None:
            doubt = habit.doubt(place.script) or _NEVER_PROVEN
        if place.supplied is not None:
            remedies = [_for_indirect_call(remedy, place) for remedy in remedies]
        return Sighting(
            habit.name, habit.code, habit.message, tuple(remedies), doubt, error, habit.if_open
        )

    def learn_from(self, habit: Habit, place: Place) -> None:
        """A site raised without a habit's old meaning, so its code is older than that change."""
        if habit.change and place.script.is_editable and not _is_guarded(place):
            release, version = habit.change.release, place.script.torch
            limit = parse_release(release)
            self._limits[version] = min(limit, self._limits.get(version, limit))
            self.log(Proof(place.site.path, release))

    def log_aftermath(
        self, habit: Habit, place: Place, remedy: Remedy, has_receiver: bool, error: str | None
    ) -> None:
        sighting = self.sighting(habit, place, [remedy], error)
        self.log(Aftermath(place.site, sighting, has_receiver))


def _for_indirect_call(remedy: Remedy, place: Place) -> Remedy:
    """The site shows neither the function's name nor all arguments, so few edits fit there."""
    if isinstance(remedy, Result) and not remedy.others:
        return remedy
    if not place.supplied:
        return remedy if isinstance(remedy, Option | Convert | Result) else Report()
    given = place.supplied + len(getattr(place.node, "args", ()))
    if isinstance(remedy, Option) and (remedy.position is None or remedy.position >= given):
        return replace(remedy, position=None)
    return Report()


def _is_guarded(place: Place) -> bool:
    """Whether a `try` stands right around the site, so that the author may count on its error."""
    module = place.script.module
    statement = module.statement(place.node)
    parent = module.parent(statement)
    if not isinstance(parent, ast.Try) or statement not in parent.body:
        return False
    return any(last_name(handler.type) != "KeyboardInterrupt" for handler in parent.handlers)
