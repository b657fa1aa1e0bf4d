"""Runs each call with its old meaning, and logs the habits that it shows."""

import copy
from collections.abc import Sequence

from torch import nn
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from migrate.audit import habits
from migrate.audit.calls import Call, Function, Place
from migrate.audit.habits import Habit
from migrate.audit.records import Sighting, Visit
from migrate.audit.remedies import Remedy, Report
from migrate.audit.running import naming
from migrate.audit.running.aliases import Aliases
from migrate.audit.running.gradients import Gradients
from migrate.audit.running.graphs import Graphs
from migrate.audit.running.judge import Judge
from migrate.audit.running.restoring import restored
from migrate.support.text import describe_error

Told = list[tuple[Habit, list[Remedy]]]
_REFUSED = "Today's PyTorch refuses this."


class Watcher:
    def __init__(self, judge: Judge, graphs: Graphs) -> None:
        self._judge = judge
        self._graphs = graphs
        self._gradients = Gradients(judge)
        self._aliases = Aliases(judge)
        self._makers = WeakIdKeyDictionary()  # the place that made each layer or optimizer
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
            return self.visit(call, is_for_maker=True)

        setattr(nn.Module, "__call__", call_layer)  # noqa: B010

    def visit(self, call: Call, *, is_for_maker: bool = False) -> object:
        if not is_for_maker:
            self._gradients.before(call)
        if call.name == "Optimizer.step":
            return self._step(call)
        result = self._run(call, is_for_maker)
        self._note_maker(call, result)
        self._aliases.after(call, result)
        return result

    def _step(self, call: Call) -> object:
        if maker := self._makers.get(call.get(0)):
            name = f"{type(call.get(0)).__name__}.step"
            self._run(Call(maker, name, id, call.arguments[:1]), is_for_maker=True)
        decays = self._gradients.stepping(call, maker)
        result = self._run(call, is_for_maker=False)
        self._gradients.stepped(decays)
        return result

    def _run(self, call: Call, is_for_maker: bool) -> object:
        known = habits.for_name(call.name, is_for_maker)
        harmless = frozenset(habit.name for habit in known if habit.harmless(call))
        tensors = frozenset(key for key, _ in call.tensors())
        seen: dict[str, Sighting] = {}
        try:
            call = self._with_old_meaning(call, known, seen, is_for_maker)
            result = self._graphs.run(call, is_for_maker)
        except Exception as error:
            rescued = self._rescue(call, known, seen, error, is_for_maker)
            if not rescued:
                raise
            (result,) = rescued
        finally:
            self.sightings += len(seen)
            site, sightings = call.place.site, tuple(seen.values())
            has_receiver = call.has_receiver and call.place.supplied is None
            self._judge.log(Visit(site, sightings, harmless, tensors, has_receiver, is_for_maker))
        return result

    def _with_old_meaning(
        self, call: Call, known: Sequence[Habit], seen: dict[str, Sighting], is_for_maker: bool
    ) -> Call:
        """Ask the habits with which the call would run today, and mean something else."""
        judge, place = self._judge, call.place
        for habit in known:
            holds = False if habit.fails else judge.holds(habit, place)
            if holds is False:
                continue
            remedies = _told(habit, call)
            if not remedies or judge.is_settled(habit, place):
                continue
            error = _REFUSED if habit.raises_later else None
            seen[habit.name] = judge.sighting(habit, place, remedies, error)
            if habit.raises_later:
                judge.learn_from(habit, place)
            # What will not be edited keeps today's meaning, as it will after the audit.
            if habit.raises_later or (holds and place.script.is_editable):
                call = _restored(call, [(habit, remedies)], is_for_maker)
        return call

    def _rescue(
        self,
        call: Call,
        known: Sequence[Habit],
        seen: dict[str, Sighting],
        error: Exception,
        is_for_maker: bool,
    ) -> list[object]:
        """Try a call again with each habit that its arguments show, and then with all of them.

        Return its result in a list, which is empty if nothing helped.
        """
        judge, place = self._judge, call.place
        told = self._behind(call, known, error)
        usable = [(h, r) for h, r in told if judge.may_mend(h, place) and r != [Report()]]
        attempts = [[one] for one in usable]
        if len(usable) > 1:
            attempts.append(usable)
        for attempt in attempts:
            try:
                result = self._graphs.run(_restored(call, attempt, is_for_maker), is_for_maker)
            except Exception:
                continue
            for habit, remedies in attempt:
                seen[habit.name] = judge.sighting(habit, place, remedies, describe_error(error))
                judge.learn_from(habit, place)
            return [result]
        self._name(place, [one[0] for one in told if one not in usable], seen, error)
        return []

    def _behind(self, call: Call, known: Sequence[Habit], error: Exception) -> Told:
        """The habits that may be behind an error, and whose old meaning has not been tried."""
        told, script = [], call.place.script
        for habit in known:
            is_old = self._judge.holds(habit, call.place)
            if not habit.fails and (habit.raises_later or (is_old and script.is_editable)):
                continue
            if isinstance(error, habit.error or Exception) and (remedies := _told(habit, call)):
                told.append((habit, remedies))
        return told

    def _name(
        self, place: Place, untried: list[Habit], seen: dict[str, Sighting], error: Exception
    ) -> None:
        """Say which habit is behind an error that stays."""
        judge = self._judge
        # A habit for any function is only a guess, until a second try confirms it.
        habit = next((habit for habit in untried if habit.fails and habit.names), None)
        if habit:
            sighting = judge.sighting(habit, place, [Report()], describe_error(error))
            self.unmended = error, sighting
            if judge.holds(habit, place) is not False and not judge.is_settled(habit, place):
                seen[habit.name] = sighting
        elif refused := next((sighting for sighting in seen.values() if sighting.error), None):
            self.unmended = error, refused

    def _note_maker(self, call: Call, result: object) -> None:
        if not issubclass(type(result), nn.Module | Optimizer):
            return
        if call.function is type(result):
            self._makers[result] = call.place
        elif call.function is copy.deepcopy and isinstance(original := call.get(0), nn.Module):
            assert isinstance(result, nn.Module)
            for old, new in zip(original.modules(), result.modules(), strict=False):
                if old in self._makers:
                    self._makers[new] = self._makers[old]


def _told(habit: Habit, call: Call) -> list[Remedy]:
    try:
        return list(habit.tell(call))
    except (RuntimeError, LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
        return []  # the arguments are wrong, and the call itself will say how


def _restored(call: Call, told: Told, is_for_maker: bool) -> Call:
    for _, remedies in told:
        for remedy in remedies:
            call = restored(call, remedy, is_for_maker=is_for_maker)
    return call
