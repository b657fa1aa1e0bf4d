"""Branches whose test is only known at run time. Each side is evaluated, and then taken back."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

from migrate.lua.ir.statements import Block, If, Raise
from migrate.lua.translate import numbers
from migrate.lua.translate.choices import Site
from migrate.lua.translate.context import Change, Context
from migrate.lua.translate.control import joins
from migrate.lua.translate.control.exits import Breaks, Exit, PathEnds, Returns, RoundEnds
from migrate.lua.translate.control.samples import Sample, sample
from migrate.lua.translate.failures import Obstacle, Untranslatable
from migrate.lua.translate.forms import clock
from migrate.lua.translate.program import Gap
from migrate.lua.translate.values import Box, Storage, Table, Truth, Value

Side = Callable[[], list[Value] | None]


@dataclass
class _Path:
    outcome: bool
    block: Block = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    # The values that it gives, or None if it ends.
    values: list[Value] | None = None
    exit: type[Exit] | None = None


def older_boxes(changes: list[Change], time: int) -> list[Box]:
    """The boxes that were there before, with storages first, since views are joined after them."""
    found = dict.fromkeys(box for box, _ in changes if box.born < time)
    return sorted(found, key=lambda box: not isinstance(box, Storage))


def branch(cx: Context, test: Truth, then: Side, otherwise: Side, site: Site | None) -> list[Value]:
    """The joined values of the two sides. With a site, a failure to join can split the branch."""
    time, before = next(clock), cx.examples.snapshot()
    paths = [_walk(cx, test, True, then), _walk(cx, test, False, otherwise)]
    alive = [path for path in paths if path.values is not None]
    if not alive:
        cx.block.append(If(test.node, paths[0].block, paths[1].block))
        raise PathEnds
    if len(alive) == 1:  # what follows an exit needs no `else`
        [path], ending = alive, paths[alive[0].outcome]
        condition = numbers.negation(test) if path.outcome else test
        cx.block += [leaving := If(condition.node, ending.block), *path.block]
        cx.guards.append(leaving)
        cx.redo(path.changes)
        cx.known = cx.known | dict(test.facts(path.outcome).known)
        return _left(path, path.values or [])
    if paths[0].exit is not paths[1].exit:
        raise Untranslatable("it returns from inside a loop, depending on the input")
    return _left(paths[0], _joined(cx, test, paths, joins.Joiner(cx, time, site), before))


def _left(path: _Path, values: list[Value]) -> list[Value]:
    if path.exit is Returns:
        raise Returns(values)
    if path.exit is RoundEnds:
        raise RoundEnds
    return values


def _walk(cx: Context, test: Truth, outcome: bool, side: Side) -> _Path:
    path, mark = _Path(outcome), len(cx.journal)
    is_taken = bool(test.example) == outcome
    with (
        cx.writing(path.block),
        cx.assuming(test.facts(outcome), is_taken=is_taken or test.is_mode),
    ):
        try:
            path.values = side() or []
        except Returns as done:
            path.values, path.exit = done.values, Returns
        except RoundEnds:
            path.values, path.exit = [], RoundEnds
        except Breaks:
            if cx.leave_loop is None:
                raise Untranslatable("it leaves an unrolled loop depending on the input") from None
            cx.leave_loop()
        except PathEnds:
            pass
        except Untranslatable as error:
            is_needed = is_taken and not (cx.is_hypothetical or test.is_mode or test.is_state)
            if is_needed or error.obstacle is Obstacle.NOT_ELEMENTWISE:
                raise
            # If the cause is a field that the other side fills, the next evaluation knows that.
            cx.gaps.append(Gap(error, is_required=not cx.is_hypothetical))
            path.block[:] = [
                Raise(NotImplementedError, f"{error.place} is not translated: {error}")
            ]
    path.changes = cx.undo(mark)
    return path


def _joined(
    cx: Context, test: Truth, paths: list[_Path], joiner: joins.Joiner, before: dict[str, object]
) -> list[Value]:
    boxes = older_boxes([*paths[0].changes, *paths[1].changes], joiner.time)
    samples = [_samples(cx, test, path, boxes) for path in paths]
    # The example's own side first, since its sizes are the true ones.
    ordered = samples if test.example else samples[::-1]
    found = [
        joiner.join(pair, box, "" if box is None else box.name)
        for box, *pair in zip([*boxes, None], *ordered, strict=True)
    ]
    for path, own in zip(paths, samples, strict=True):
        with cx.writing(path.block):
            pairs = zip(found, own, strict=True)
            joins.assign_all(cx, [x for join, one in pairs for x in join.assignments(cx, one)])
        for box, held in path.changes:  # only this path can reach what it made
            if box not in boxes:
                box.held = held
    cx.block.append(choice := If(test.node, paths[0].block, paths[1].block))
    run_again(cx, [choice], before)
    for box, join in zip(boxes, found, strict=False):
        cx.set(box, join.value(cx))
    results = found[-1].value(cx)
    assert isinstance(results, Table)
    return [results.get(i + 1) for i in range(max(len(path.values or ()) for path in paths))]


def _samples(cx: Context, test: Truth, path: _Path, boxes: list[Box]) -> list[Sample]:
    mark = len(cx.journal)
    cx.redo(path.changes)
    with cx.writing(path.block), cx.assuming(test.facts(path.outcome), is_taken=False):
        found = [
            sample(cx, held) for held in (*(box.held for box in boxes), Table(path.values or ()))
        ]
    cx.undo(mark)
    return found


def run_again(cx: Context, block: Block, before: dict[str, object]) -> None:
    """Give the variables the example's true values. If dead code fails, the trial values stay."""
    trial = cx.examples.values
    cx.examples.values = trial | before
    with contextlib.suppress(Untranslatable):
        cx.examples.run(block)
        for variable, value in cx.examples.values.items():
            if _is_alike(trial.get(variable), value):
                trial[variable] = value
    cx.examples.values = trial


def _is_alike(old: object, new: object) -> bool:
    """Whether a true value can stand for the trial's, which is never None or without axes."""
    if new is None:
        return False
    if isinstance(old, int | float) and isinstance(new, int | float):
        return True
    return type(old) is type(new) and getattr(old, "ndim", 0) == getattr(new, "ndim", 0)
