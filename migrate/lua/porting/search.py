"""Tries the plainest translation first, and then the one that the witness's objection suggests.

The author's backward pass is written out unless autograd's is shown to be the same: equal on every
probe, with each of the Lua's tests gone both ways and tied, with no test of the incoming gradient,
and with no state that only backward touches.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from migrate.errors import MigrateError
from migrate.lua.porting import remedies
from migrate.lua.porting.ports import Gradient, Made, NoPort, Port, load_class
from migrate.lua.translate.choices import Choices, Lessons
from migrate.lua.translate.failures import OverLimit, TranslatorBug, Untranslatable
from migrate.lua.translate.program import Program, Role
from migrate.lua.translate.task import Subject, Task
from migrate.lua.translate.translator import evaluate
from migrate.lua.witness.evidence import Evidence, Failure, Objection
from migrate.lua.witness.originals import Original
from migrate.lua.witness.probes import Aim, Arguments
from migrate.lua.writing.layer import LayerWriter, MemoryUse, Translation
from migrate.shims.base import Shim
from migrate.support.text import describe_error

_MOST_TRIES = 30

# Judges a class, given the attributes in which it leaves results and the fields that the Lua does.
Judge = Callable[[type[Shim], Sequence[tuple[str, str]]], Evidence]


@dataclass(frozen=True)
class Attempt:
    choices: Choices
    # Which of the search's examples it is evaluated on.
    example: int = 0


@dataclass(frozen=True)
class _Complaint:
    # The one that came furthest says most.
    rank: int
    place: str
    cause: str
    is_our_fault: bool = False


class Search:
    def __init__(self, original: Original, task: Task, name: str) -> None:
        self.original, self.tasks, self.name = original, [task], name
        self._complaints: list[_Complaint] = []
        self._programs: dict[Attempt, Program] = {}
        self.lessons, self.memory = Lessons(), MemoryUse()
        # A stock container runs as Lua only if the layers in it reach each other.
        typename, repo = original.source.typename, original.repo
        is_own = (
            task.subject is Subject.FUNCTION
            or repo.index.find("class", typename)
            or repo.patches(typename)
        )
        self.first = Attempt(Choices(inlines=not is_own))
        self.survey = self._surveyed()

    def _surveyed(self) -> Program | None:
        """The evaluation with the backward pass, which tells what that reads and keeps."""
        if self.tasks[0].subject is Subject.FUNCTION:
            return None
        for unrolls in (False, True):
            attempt = Attempt(replace(self.first.choices, is_function=True, unrolls=unrolls))
            with suppress(Untranslatable, TranslatorBug):
                found = self._programs[attempt] = self._evaluated(attempt, Lessons())
                self.lessons = Lessons(read_by_backward=found.lessons.read_by_backward)
                return found
        return None

    def overview(self) -> Program | None:
        """Any evaluation of the class."""
        with suppress(Untranslatable, TranslatorBug):
            if self.survey is None and self.first not in self._programs:
                self._programs[self.first] = self._evaluated(self.first, self.lessons)
            return self.survey or self._programs[self.first]
        return None

    def _evaluated(self, attempt: Attempt, lessons: Lessons) -> Program:
        try:
            return evaluate(self.tasks[attempt.example], attempt.choices, lessons)
        except OverLimit as error:
            raise NoPort(self.original.source, self.original.place, str(error)) from None
        except (Untranslatable, TranslatorBug, MigrateError):
            raise
        except Exception as error:
            raise TranslatorBug(self.original.place) from error

    def find(self, judge: Judge, is_true_gradient: Callable[[], bool], memory: MemoryUse) -> Port:
        self.memory = memory
        pending, tried, judged = [self.first], set[Attempt](), dict[str, Evidence]()
        # One that matches on every probe, though a better one may still be found.
        fallback: Port | None = None
        while pending and len(tried) < _MOST_TRIES:
            if (attempt := pending.pop(0)) in tried:
                continue
            tried.add(attempt)
            choices = attempt.choices
            if (written := self._written(attempt, pending)) is None:
                continue
            program, translation = written
            split = replace(attempt, choices=replace(choices, splits_targets=True))
            if (
                program.asks_for_kind_of_target
                and self.tasks[0].other_targets
                and split not in tried
            ):
                tried.remove(attempt)
                pending[:0] = [split, attempt]
                continue
            shim = load_class(text := translation.text(None), translation.name)
            results = [(key, str(program.attributes[key].path[0])) for key in program.results]
            if text not in judged:
                judged[text] = judge(shim, results)
            evidence = judged[text]
            if evidence.objection is not None:
                cause = f"the translation was rejected, since {evidence.objection}"
                if switches := [x for x in self.left_out(program) if x in ("training", "evaluate")]:
                    cause += f". Its `{switches[0]}` could not be translated"
                if program.has_open_order:
                    cause += ". It may need the order of `topk`, which Torch7 left open"
                self._complain(attempt, 0, self.original.place, cause)
                sooner, later = self._remedies(attempt, program, evidence.objection)
                pending = [*sooner, *pending, *(later if fallback is None else ())]
                continue
            port = self._port(shim, translation, program, evidence, is_true_gradient)
            better = self._improvements(attempt, program, evidence)
            if self._drops_state(program, evidence):
                self._complain(
                    attempt,
                    0,
                    self.original.place,
                    "its backward pass keeps a state, and is not translated",
                )
            elif not [x for x in better if x not in tried]:
                return port if fallback is None or self._is_better(port, fallback) else fallback
            elif fallback is None or self._is_better(port, fallback):
                fallback = port
            pending = better
        if fallback is not None:
            return fallback
        worst = max(self._complaints, key=lambda complaint: complaint.rank)
        raise NoPort(
            self.original.source, worst.place, worst.cause, is_our_fault=worst.is_our_fault
        )

    @staticmethod
    def _is_better(port: Port, other: Port) -> bool:
        def flaws(one: Port) -> tuple[int, int]:
            is_kept = one.gradient in (Gradient.CUSTOM, Gradient.WRITTEN_OUT)
            return not is_kept and one.evidence.doubts_autograd(), len(one.rejected())

        return flaws(port) < flaws(other)

    def _drops_state(self, program: Program, evidence: Evidence) -> bool:
        """Whether the author's backward pass keeps or reads a state that this code lacks."""
        if program.backward is not None or self.survey is None or not evidence.with_gradients:
            return False
        kept, needed = ({x.attributes[key].path for key in x.state} for x in (program, self.survey))
        return bool(self.survey.backward_state or self.survey.backward_acts or needed - kept)

    def _improvements(
        self, attempt: Attempt, program: Program, evidence: Evidence
    ) -> list[Attempt]:
        found = []
        is_unproven = evidence.with_gradients and evidence.doubts_autograd()
        if program.backward is None and (is_unproven or self._drops_state(program, evidence)):
            found.append(replace(attempt, choices=remedies.as_function(attempt.choices)))
        for objection in evidence.raised[:1] if not attempt.choices.unit_axes else ():
            found += self._on_its_probe(attempt, objection)
        return found

    def _remedies(
        self, attempt: Attempt, program: Program, objection: Objection
    ) -> tuple[list[Attempt], list[Attempt]]:
        """Those to try next, and those to try when all else has failed."""
        choices = attempt.choices
        sooner = list(remedies.guards_for(choices, objection))
        survey = self.survey
        keeps_more = survey is not None and (survey.backward_state or survey.backward_acts)
        is_later = objection.call or objection.failure is Failure.NOT_BUILT
        if keeps_more and is_later and not choices.is_function:
            return [replace(attempt, choices=remedies.as_function(choices))], []
        if objection.failure in (Failure.GRADIENT, Failure.BACKWARD_RAISES) and not sooner:
            sooner += remedies.for_gradient(choices, objection, program.possible_slopes)
            if (
                not choices.is_function
                and not choices.slopes
                and self.tasks[0].subject is not Subject.FUNCTION
            ):
                sooner.append(remedies.as_function(choices))
            if not choices.is_function:
                sooner += remedies.without_growth(choices, objection)
            if not choices.is_function and objection.failure is Failure.GRADIENT:
                return [replace(attempt, choices=x) for x in sooner], []
        resorts = (
            *remedies.last_resorts(choices, objection),
            *remedies.without_growth(choices, objection),
        )
        later = [replace(attempt, choices=x) for x in resorts]
        return [replace(attempt, choices=x) for x in sooner], [
            *self._on_its_probe(attempt, objection),
            *later,
        ]

    def _on_its_probe(self, attempt: Attempt, objection: Objection) -> list[Attempt]:
        """Take the probe as the example. The first may have had equal sizes, or missed a branch."""
        probe = objection.probe
        if (
            attempt.example
            or probe is None
            or probe.aim not in (Aim.SIZES, Aim.GROWN, Aim.EXTREMES)
            or self.tasks[2:]
        ):
            return []
        call: Arguments = probe.calls[objection.call].arguments
        is_spread = len(call) < len(self.tasks[0].names)
        self.tasks.append(replace(self.tasks[0], arguments=call[0] if is_spread else call))
        return [replace(attempt, example=len(self.tasks) - 1)]

    def _complain(
        self, attempt: Attempt, rank: int, place: str, cause: str, *, is_our_fault: bool = False
    ) -> None:
        choices = attempt.choices
        is_detour = (
            choices.splits_targets
            or choices.unrolls
            or attempt.example
            or choices.inlines != self.first.choices.inlines
        )
        rank += 2 * choices.is_function - 4 * bool(is_detour or choices.keeps_buffers)

        self._complaints.append(_Complaint(rank, place, cause, is_our_fault))

    def _written(
        self, attempt: Attempt, pending: list[Attempt]
    ) -> tuple[Program, Translation] | None:
        try:
            return self._for_both_modes(attempt)
        except Untranslatable as error:
            self._complain(attempt, 1, error.place or self.original.place, str(error))
            pending[:0] = [
                replace(attempt, choices=x) for x in remedies.for_refusal(attempt.choices, error)
            ]
        except TranslatorBug as bug:
            cause = f"the translator itself failed here ({describe_error(bug.__cause__ or bug)})"
            self._complain(attempt, 1, bug.place, cause, is_our_fault=True)
        return None

    def _for_both_modes(self, attempt: Attempt) -> tuple[Program, Translation]:
        """Many classes branch on the mode only to pick their buffers, and then need no branch."""
        try:
            found = self._write(attempt, self.lessons)
        except Untranslatable:
            if (
                attempt.choices.splits_modes
                or (same := self._if_modes_agree(attempt, self.lessons)) is None
            ):
                raise
            return same
        if not found[0].reads_mode or attempt.choices.splits_modes:
            return found
        return (
            self._if_modes_agree(attempt, replace(self.lessons, carried=found[0].lessons.carried))
            or found
        )

    def _if_modes_agree(
        self, attempt: Attempt, lessons: Lessons
    ) -> tuple[Program, Translation] | None:
        found = []
        with suppress(Untranslatable):
            for mode in (False, True, False):
                found.append(
                    self._write(
                        replace(attempt, choices=replace(attempt.choices, mode=mode)), lessons
                    )
                )
                is_known = lessons.carried == found[-1][0].lessons.carried
                lessons = replace(lessons, carried=found[-1][0].lessons.carried)
                if mode and is_known:
                    break
            (a, first), (b, second) = found[-2:]
            if (first.helpers, first.forward) == (second.helpers, second.forward):
                a.requirements |= b.requirements
                return self._finish(attempt, a)
        return None

    def _write(self, attempt: Attempt, lessons: Lessons) -> tuple[Program, Translation]:
        program = self._programs.pop(attempt, None) or self._evaluated(attempt, lessons)
        if self.survey is not None and program.backward is None:
            self._require_what_backward_read(program, self.survey)
        return self._finish(attempt, program)

    def _finish(self, attempt: Attempt, program: Program) -> tuple[Program, Translation]:
        place = "".join(c if c.isalnum() or c in "./_-:" else "?" for c in self.original.place)
        try:
            writer = LayerWriter(
                self.tasks[attempt.example],
                program,
                self.name,
                f"Translated from {place}.",
                self.memory,
            )
            translation = writer.write()
            compile(translation.text(None), self.name, "exec")
        except Untranslatable:
            raise
        except Exception as error:
            raise TranslatorBug(self.original.place) from error
        return program, translation

    @staticmethod
    def _require_what_backward_read(program: Program, survey: Program) -> None:
        """Autograd's gradient is shown to be the author's only for the settings that it had."""
        used = {program.attributes[key].path for key in program.used}
        program.requirements = survey.requirements | program.requirements
        program.writes_gradient = survey.writes_gradient
        for key in dict.fromkeys([*survey.used, *survey.tested]):
            attribute = survey.attributes[key]
            is_setting = (
                attribute.role is Role.PLAIN and attribute.path not in survey.lessons.carried
            )
            if (
                is_setting
                and attribute.path not in used
                and isinstance(attribute.value, int | float)
            ):
                program.requirements[attribute.path] = attribute.value

    def _port(
        self,
        shim: type[Shim],
        translation: Translation,
        program: Program,
        evidence: Evidence,
        is_true_gradient: Callable[[], bool],
    ) -> Port:
        choices, gradient = program.choices, Gradient.AUTOGRAD
        if choices.is_function:
            gradient = Gradient.WRITTEN_OUT if is_true_gradient() else Gradient.CUSTOM
        elif choices.detached or choices.frozen:
            gradient = Gradient.DETACHED if choices.detached else Gradient.FROZEN
        about = self.original.source.typename, self.original.place, shim, Made.TRANSLATED, evidence
        return Port(*about, gradient, translation, program, self.left_out(program))

    def left_out(self, program: Program | None) -> list[str]:
        used = {
            name for one in (program, self.survey) if one is not None for name in one.methods_used
        }
        return sorted(
            set(self.tasks[0].reflection.extra_methods(self.original.source.typename)) - used
        )
