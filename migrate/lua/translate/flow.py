"""Branches and loops that depend on the input. Each side is evaluated, and then taken back."""

import ast
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from migrate.lua.translate import merging, numbers
from migrate.lua.translate.code import Untranslatable, code, name, node_of, statement
from migrate.lua.translate.context import Change, Context
from migrate.lua.translate.merging import Joined, Sample, Slot
from migrate.lua.translate.values import Number, Table, clock, table_of

_MOST_ROUNDS = 5


class Return(Exception):
    def __init__(self, values: list[Any]) -> None:
        self.values = values


class Break(Exception):
    pass


class Ends(Exception):
    """This path raises an error or leaves its loop, in code that has been written."""


@dataclass
class _Path:
    block: list[Any] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    # The values that it gives, or None if it ends.
    values: list[Any] | None = None
    returns: bool = False


def _older(changes: list[Change], time: int) -> dict[tuple[int, Any], Slot]:
    return {(id(slots), key): (slots, key) for slots, key, _ in changes if slots.born < time}


def _walk(cx: Context, run: Callable[[], Any], is_taken: bool, leave: Any) -> _Path:
    path, mark = _Path(), len(cx.journal)
    with cx.writing(path.block):
        try:
            path.values = run() or []
        except Return as done:
            path.values, path.returns = done.values, True
        except Break:
            if leave is None:
                raise Untranslatable("it leaves an unrolled loop depending on the input") from None
            leave()
        except Ends:
            pass
        except Untranslatable as error:
            if is_taken or leave is False:
                raise
            # The example does not come here, and the witness will tell if a probe does.
            message = f"{error.place} is not translated: {error}"
            path.block[:] = [statement("raise NotImplementedError({0})", message)]
    path.changes = cx.undo(mark)
    return path


def branch(
    cx: Context, test: Number, then: Callable[[], Any], otherwise: Callable[[], Any], leave: Any
) -> list[Any]:
    """The joined values of the two sides. `leave` writes a `break` of the innermost loop."""
    time, before = next(clock), cx.saved_examples()
    is_mode = "training" in ast.dump(test.node)
    sides = ((then, bool(test.example)), (otherwise, not test.example))
    paths = [_walk(cx, run, is_taken or is_mode, leave) for run, is_taken in sides]
    choice = ast.If(test.node, paths[0].block, paths[1].block)
    alive = [path for path in paths if path.values is not None]
    if len(alive) < 2:
        for path in alive:  # what follows an exit needs no `else`
            ending = paths[1 - paths.index(path)]
            condition = test if ending is paths[0] else numbers.negation(test)
            cx.block += [ast.If(condition.node, ending.block, []), *path.block]
            for change in path.changes:
                cx.set(*change)
            if path.returns:
                raise Return(path.values or [])
            return path.values or []
        cx.block.append(choice)
        raise Ends
    if paths[0].returns != paths[1].returns:
        raise Untranslatable("it returns from inside a loop, depending on the input")
    slots = list(_older([*paths[0].changes, *paths[1].changes], time).values())
    samples = [_samples(cx, path, slots) for path in paths]
    # The example's own side first, since its sizes are the true ones.
    order, done = samples if test.example else samples[::-1], dict[Any, Joined]()
    hints = [*map(merging.hint_of, slots), ""]
    joins = [
        merging.join(cx, list(pair), hint, done) for hint, *pair in zip(hints, *order, strict=True)
    ]
    for path, own in zip(paths, samples, strict=True):
        with cx.writing(path.block):
            merging.assign_all(
                cx,
                [
                    p
                    for joined, one in zip(joins, own, strict=True)
                    for p in merging.assignments(cx, joined, one)
                ],
            )
    cx.block.append(choice)
    _run_again(cx, choice, before)
    for slot, joined in zip(slots, joins, strict=False):
        cx.set(*slot, joined.value)
    results: Table = joins[-1].value
    values = [results.get(i) for i in range(1, max(len(path.values or ()) for path in paths) + 1)]
    if paths[0].returns:
        raise Return(values)
    return values


def _samples(cx: Context, path: _Path, slots: list[Slot]) -> list[Sample]:
    mark = len(cx.journal)
    for change in path.changes:
        cx.set(*change)
    with cx.writing(path.block):
        found = [
            merging.sample(cx, value)
            for value in (*(s.get(k) for s, k in slots), table_of(path.values))
        ]
    cx.undo(mark)
    return found


def _run_again(cx: Context, compound: Any, examples: dict[str, Any]) -> None:
    """For the example's true values. Dead code may fail, and then the trial values stay."""
    trial, cx.examples = cx.examples, {**cx.examples, **examples}
    with contextlib.suppress(Exception):
        for block in (
            part for node in ast.walk(compound) for part in [getattr(node, "body", None)]
        ):
            if block == []:
                block.append(ast.Pass())
        cx.run(compound)
        trial = {k: trial.get(k) if v is None else v for k, v in cx.examples.items()}
    cx.examples = trial


def loop(
    cx: Context, hint: str, bounds: tuple[Any, Any, int], body: Callable[[Number, Any], None]
) -> None:
    """`for i = first, last, step`. Python's variable counts from 0, so Lua's is that plus 1."""
    first, last, step = bounds
    variable, time, before = cx.variable(hint), next(clock), cx.saved_examples()
    shift = 0 if first == 0 or last == 0 else 1
    start = numbers.arithmetic(cx, "-", first, shift)
    stop = numbers.arithmetic(cx, "+", last, (1 if step > 0 else -1) - shift)
    own = Number(
        name(variable),
        numbers.example(start),
        least=start if step > 0 and type(start) is int else None,
    )
    index = numbers.arithmetic(cx, "+", own, shift)
    slots: dict[Any, Slot] = {}
    seen: dict[Any, list[Sample]] = {}
    for _ in range(_MOST_ROUNDS):
        cx.examples.update(before, **{variable: own.example})
        before, mark, done = cx.saved_examples(), len(cx.journal), dict[Any, Joined]()
        with cx.writing([]) as opening:
            firsts = {key: merging.sample(cx, s.get(k)) for key, (s, k) in slots.items()}
            joins = {
                key: merging.join(cx, [firsts[key], *seen[key]], merging.hint_of(slots[key]), done)
                for key in slots
            }
            merging.assign_all(
                cx, [p for key in slots for p in merging.assignments(cx, joins[key], firsts[key])]
            )
        for key, slot in slots.items():
            cx.set(*slot, joins[key].value)
        entered, ends = len(cx.journal), list[dict[Any, Sample]]()

        def carry(joins: Any = joins, entered: int = entered, ends: Any = ends) -> None:
            now = {**slots, **_older(cx.journal[entered:], time)}
            ends.append(
                {key: (slot, merging.sample(cx, slot[0].get(slot[1]))) for key, slot in now.items()}
            )
            merging.assign_all(
                cx,
                [p for key in joins for p in merging.assignments(cx, joins[key], ends[-1][key][1])],
            )

        def leave(carry: Any = carry) -> None:
            carry()
            cx.block.append(ast.Break())

        cx.loops.append(time)
        with cx.writing([]) as block:
            try:
                body(index, leave)
                carry()
            except Break:
                leave()
            except Return:
                raise Untranslatable("it returns from inside a loop over a size") from None
            finally:
                cx.loops.pop()
        known, is_settled = set(slots), True
        ended: Any = ends
        for key, (slot, one) in (pair for end in ended for pair in end.items()):
            slots[key] = slot
            if key not in known or not _fits(joins[key], one):
                seen.setdefault(key, []).append(one)
                is_settled = False
        if is_settled:
            break
        cx.undo(mark)
    else:
        raise Untranslatable("what its loop carries from one round to the next does not settle")
    cx.undo(entered)
    bounds_code = [start, stop, step] if step != 1 else [stop] if start == 0 else [start, stop]
    whole = ast.For(name(variable), code("range(*{0})", list(map(node_of, bounds_code))), block, [])
    cx.block += [*opening, whole]
    _run_again(cx, ast.If(node_of(True), [*opening, whole], []), before)


def _fits(joined: Joined, one: Sample) -> bool:
    """Whether a join has a variable for all that differs in the sample."""
    if joined.items is not None:
        given = one.items or {}
        return given.keys() <= joined.items.keys() and all(
            _fits(joined.items[k], given[k]) for k in given
        )
    if joined.variable:
        return joined.is_owned or not (one.content and one.content.is_owned)
    return merging.is_same(joined.value, one.value) or not isinstance(
        one.value, int | float | Number
    )
