"""Loops whose rounds are only counted at run time.

The body is evaluated until it is known which boxes it carries from one round to the next, and what
they can hold. Each of those gets a variable.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from migrate.lua.ir.expressions import code, name, node_of
from migrate.lua.ir.statements import Block, Break, For, Statement, While
from migrate.lua.translate import numbers
from migrate.lua.translate.choices import Site
from migrate.lua.translate.context import Context, Round
from migrate.lua.translate.control import joins
from migrate.lua.translate.control.branches import older_boxes, run_again
from migrate.lua.translate.control.exits import Breaks, PathEnds, Returns, RoundEnds
from migrate.lua.translate.control.samples import Sample, sample
from migrate.lua.translate.failures import Obstacle, Untranslatable
from migrate.lua.translate.forms import Atom, Form, clock
from migrate.lua.translate.values import Box, Facts, Num, Number, Storage

_MOST_TRIALS = 8
# The example of a `while` has just ended in the sandbox, but its trial values may not.
_MOST_ROUNDS = 10_000


@dataclass
class _Trial:
    """One evaluation of the body."""

    joiner: joins.Joiner
    joins: dict[Box, joins.Join]
    opening: Block
    body: Block = field(default_factory=list)
    # What each box held at the start, and at each end of a round.
    firsts: dict[Box, Sample] = field(default_factory=dict)
    ends: list[dict[Box, Sample]] = field(default_factory=list)


def counted(
    cx: Context, site: Site, hint: str, bounds: tuple[Num, Num, int], body: Callable[[Num], None]
) -> None:
    """`for i = first, last, step`. Python's variable counts from 0, so Lua's is that plus 1."""
    first, last, step = bounds
    shift = 0 if numbers.is_constant(first, 0) or numbers.is_constant(last, 0) else 1
    start = numbers.minus(cx, first, shift)
    stop = numbers.plus(cx, last, (1 if step > 0 else -1) - shift)
    variable = cx.variables.new(hint)
    lowest = numbers.least(start if step > 0 else numbers.minus(cx, last, shift))
    own = Number(
        name(variable), numbers.count(start), form=Form.of(Atom(name(variable), least=lowest))
    )
    index = numbers.plus(cx, own, shift)
    assert isinstance(index, Number)
    arguments = [start, stop, step] if step != 1 else [start, stop][numbers.is_constant(start, 0) :]
    is_from_one = step == 1 and numbers.is_constant(first, 1)
    plan = Round(site, 0, 0, 0, [], index, last if is_from_one else None, variable)

    def round_of() -> None:
        cx.examples.values[variable] = own.example
        is_taken = (numbers.count(stop) - numbers.count(start)) * step > 0
        with cx.assuming(Facts(), is_taken=is_taken):
            body(index)

    def statement(block: Block) -> Statement:
        return For(code("range(*{0})", arguments), block, variable, plan.spanning)

    _loop(cx, plan, round_of, statement, statement)


def endless(cx: Context, site: Site, body: Callable[[], None]) -> None:
    """A loop that only a `break` ends."""

    def round_of() -> None:
        with cx.assuming(Facts(), is_taken=True):
            body()

    def bounded(block: Block) -> Statement:
        return For(code("range({0})", _MOST_ROUNDS), block, "_")

    _loop(
        cx, Round(site, 0, 0, 0, []), round_of, lambda block: While(node_of(True), block), bounded
    )


def _loop(
    cx: Context,
    plan: Round,
    body: Callable[[], None],
    statement: Callable[[Block], Statement],
    on_example: Callable[[Block], Statement],
) -> None:
    if cx.elementwise_since is not None:
        raise Untranslatable("it loops inside `apply`", Obstacle.NOT_ELEMENTWISE)
    plan = replace(plan, start=next(clock))
    before, seen = cx.examples.snapshot(), dict[Box, list[Sample]]()
    for _ in range(_MOST_TRIALS):
        cx.examples.values.update(before)
        before, mark = cx.examples.snapshot(), cx.mark()
        trial = _enter(cx, plan, seen)
        entered = len(cx.journal)
        _run(cx, replace(plan, entered=next(clock), changes=entered, body=trial.body), trial, body)
        if _is_settled(cx, plan, trial, seen):
            break
        cx.back_to(mark)
    else:
        raise Untranslatable("what its loop carries from one round to the next does not settle")
    cx.undo(entered)
    cx.block += [*trial.opening, statement(trial.body)]
    run_again(cx, [*trial.opening, on_example(trial.body)], before)
    trial.joiner.refresh()
    for box, join in trial.joins.items():
        cx.set(box, join.value(cx))


def _enter(cx: Context, plan: Round, seen: dict[Box, list[Sample]]) -> _Trial:
    trial = _Trial(joins.Joiner(cx, plan.start, None, is_loop=True), {}, [])
    boxes = sorted(seen, key=lambda box: not isinstance(box, Storage))
    with cx.writing(trial.opening):
        trial.firsts = {box: sample(cx, box.held) for box in boxes}
        for box, first in trial.firsts.items():
            trial.joins[box] = trial.joiner.join([first, *seen[box]], box, box.name)
        _carry(cx, trial, trial.firsts)
    for box, join in trial.joins.items():
        cx.set(box, join.value(cx))
    return trial


def _carry(cx: Context, trial: _Trial, samples: dict[Box, Sample]) -> None:
    pairs = trial.joins.items()
    joins.assign_all(cx, [x for box, join in pairs for x in join.assignments(cx, samples[box])])


def _run(cx: Context, loop: Round, trial: _Trial, body: Callable[[], None]) -> None:
    def end_round() -> None:
        boxes = [*trial.joins, *older_boxes(cx.journal[loop.changes :], loop.start)]
        samples = {box: sample(cx, box.held) for box in dict.fromkeys(boxes)}
        trial.ends.append(samples)
        _carry(cx, trial, samples)

    def leave() -> None:
        end_round()
        cx.block.append(Break())

    outer, cx.leave_loop = cx.leave_loop, leave
    cx.loops.append(loop)
    try:
        with cx.writing(trial.body):
            try:
                body()
                end_round()
            except RoundEnds:
                end_round()
            except Breaks:
                leave()
            except PathEnds:
                pass
            except Returns:
                raise Untranslatable("it returns from inside a loop over a size") from None
    finally:
        cx.leave_loop = outer
        cx.loops.pop()


def _is_settled(cx: Context, plan: Round, trial: _Trial, seen: dict[Box, list[Sample]]) -> bool:
    """Add what the trial has shown to `seen`, and say whether its variables can hold all that."""
    is_settled = True
    for end in trial.ends:
        for box, one in end.items():
            seen.setdefault(box, []).append(one)
    for box, samples in seen.items():
        if box not in trial.joins:
            return False
        joiner = joins.Joiner(cx, plan.start, None, is_loop=True)
        wider = joiner.join([trial.firsts[box], *samples], box, "")
        is_settled &= wider.signature() == trial.joins[box].signature()
    return is_settled
