"""Runs each call with its old meaning, and logs the habits that it shows."""

import copy
from collections.abc import Sequence

from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from migrate.audit import habits
from migrate.audit.calls import Call, Function, Place
from migrate.audit.habits import Habit
from migrate.audit.records import Sighting, Visit
from migrate.audit.remedies import Remedy, Report
from migrate.audit.running import naming
from migrate.audit.running.graphs import Graphs
from migrate.audit.running.judge import Judge
from migrate.audit.running.restoring import restored
from migrate.support.text import describe_error

Told = list[tuple[Habit, list[Remedy]]]


class Watcher:
    def __init__(self, judge: Judge, graphs: Graphs) -> None:
        self._judge = judge
        self._graphs = graphs
        self._makers = WeakIdKeyDictionary()  # the place that made each layer
        self.sightings = 0  # how many there have been
        # The last error that could not be mended, and the habit behind it.
        self.unmended: tuple[BaseException, Sighting] | None = None

    def pass_over(self, place: Place) -> None:
        """Note a visit that called something else than torch, so that no edit breaks it."""
        self._judge.log(Visit(place.site))

    def watch_layers(self) -> None:
        """See each call of a layer of torch, also inside a container, at the site that made it."""
        plain_call: Function = nn.Module.__call__

        def call_layer(layer: nn.Module, /, *arguments: object, **keywords: object) -> object:
            def function(*arguments: object, **keywords: object) -> object:
                return plain_call(layer, *arguments, **keywords)

            place = self._makers.get(layer)
            if place is None:
                return plain_call(layer, *arguments, **keywords)
            name, is_in_place = naming.layer_name(type(layer)), vars(layer).get("inplace") is True
            call = Call(place, name, function, arguments, keywords, False, is_in_place, layer)
            return self.visit(call, is_of_layer=True)

        setattr(nn.Module, "__call__", call_layer)  # noqa: B010

    def visit(self, call: Call, *, is_of_layer: bool = False) -> object:
        known = habits.for_name(call.name, is_of_layer)
        judge, place = self._judge, call.place
        tensors = frozenset(key for key, _ in call.tensors())
        seen: dict[str, Sighting] = {}
        harmless = {habit.name for habit in known if habit.harmless(call)}
        for habit in known:
            holds = False if habit.fails else judge.holds(habit, place)
            if holds is False or (holds is None and not habit.if_open):
                continue
            remedies = _told(habit, call)
            if not remedies or judge.is_settled(habit, place):
                continue
            later = "Today's PyTorch refuses this." if habit.raises_later else None
            seen[habit.name] = judge.sighting(habit, place, remedies, later)
            if habit.raises_later:
                judge.learn_from(habit, place)
            if habit.raises_later or (holds and place.script.is_editable):
                call = _restored(call, [(habit, remedies)], is_of_layer)
        try:
            try:
                result = self._graphs.run(call, is_of_layer)
            except Exception as error:
                rescue = self._rescue(call, known, error, is_of_layer)
                if rescue is None:
                    raise
                told, result = rescue
                for habit, remedies in told:
                    seen[habit.name] = judge.sighting(habit, place, remedies, describe_error(error))
                    judge.learn_from(habit, place)
        finally:
            self.sightings += len(seen)
            sightings = tuple(seen.values())
            judge.log(
                Visit(
                    place.site,
                    sightings,
                    frozenset(harmless),
                    tensors,
                    call.has_receiver,
                    is_of_layer,
                )
            )
        self._note_maker(call, result)
        return result

    def _rescue(
        self, call: Call, known: Sequence[Habit], error: Exception, is_of_layer: bool
    ) -> tuple[Told, object] | None:
        """Try the call again with each habit that its arguments show, and then with all of them."""
        judge, place = self._judge, call.place
        told: Told = []
        for habit in known:
            was_restored = judge.holds(habit, place) and place.script.is_editable
            if not habit.fails and was_restored:
                continue
            if habit.error and not isinstance(error, habit.error):
                continue
            if remedies := _told(habit, call):
                told.append((habit, remedies))
        usable = [(h, r) for h, r in told if judge.may_mend(h, place) and r != [Report()]]
        attempts = [[one] for one in usable]
        for attempt in [*attempts, usable] if len(usable) > 1 else attempts:
            try:
                again = _restored(call, attempt, is_of_layer)
                return attempt, self._graphs.run(again, is_of_layer)
            except Exception:
                continue
        for habit, remedies in told:
            is_named = self.unmended and self.unmended[0] is error
            if not is_named and (habit, remedies) not in usable and habit.names:
                self.unmended = error, judge.sighting(habit, place, remedies, describe_error(error))
        return None

    def _note_maker(self, call: Call, result: object) -> None:
        if not isinstance(result, nn.Module):
            return
        if call.function is type(result):
            self._makers[result] = call.place
        elif call.function is copy.deepcopy and isinstance(original := call.get(0), nn.Module):
            for old, new in zip(original.modules(), result.modules(), strict=False):
                if old in self._makers:
                    self._makers[new] = self._makers[old]


def _told(habit: Habit, call: Call) -> list[Remedy]:
    try:
        return list(habit.tell(call))
    except (RuntimeError, IndexError, TypeError, ValueError):
        return []  # the arguments are wrong, and the call itself will say how


def _restored(call: Call, told: Told, is_of_layer: bool) -> Call:
    for _, remedies in told:
        for remedy in remedies:
            call = restored(call, remedy, is_of_layer=is_of_layer)
    return call
