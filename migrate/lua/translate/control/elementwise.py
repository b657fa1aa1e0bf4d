"""`apply` and `map`: the function on all elements at a time, or else on one after another."""

from dataclasses import replace

import torch

from migrate.lua.ir.expressions import code
from migrate.lua.translate import numbers
from migrate.lua.translate.context import Context
from migrate.lua.translate.control import branches, loops
from migrate.lua.translate.control.exits import Exit, Returns
from migrate.lua.translate.failures import Obstacle, Untranslatable
from migrate.lua.translate.forms import clock
from migrate.lua.translate.tensors import contents, properties, views, writes
from migrate.lua.translate.tensors.rules import Style, rule
from migrate.lua.translate.values import FLOAT, Box, Content, Maybe, Num, Ref, Truth, Value


@rule("apply", "T f", Style.DIRECT)
@rule("map", "T T f", Style.DIRECT)
@rule("map2", "T T T f", Style.DIRECT)
def _apply(cx: Context, x: Ref, *rest: Value) -> Ref:
    tensors, function = [x, *(y for y in rest if isinstance(y, Ref))], rest[-1]
    if not x.shape:
        return x
    if cx.elementwise_since is not None:
        raise _not_elementwise()
    mark = cx.mark()
    try:
        return writes.write(cx, x, _all_at_once(cx, tensors, function))
    except Untranslatable:
        cx.back_to(mark)
    return _one_by_one(cx, tensors, function)


def _not_elementwise() -> Untranslatable:
    return Untranslatable(
        "its function for `apply` is more than a formula", Obstacle.NOT_ELEMENTWISE
    )


def _all_at_once(cx: Context, tensors: list[Ref], function: Value) -> Content:
    shape, elements = tensors[0].shape, []
    for tensor in tensors:
        content = contents.fitted(cx, contents.read(cx, tensor, to_keep=True), shape)
        node = contents.in_variable(cx, contents.converted(cx, content, FLOAT))
        elements.append(numbers.number(node, cx.examples.of(node)))
    cx.elementwise_since = next(clock)
    try:
        result = cx.resolved([*cx.caller.call(function, elements), None][0])
    finally:
        cx.elementwise_since = None
    if isinstance(result, Maybe):  # nil leaves an element as it is
        result = _where(cx, result.test, result.value, elements[0])
    value = elements[0] if result is None else numbers.as_number(result, "an element")
    if is_many(value):
        assert numbers.is_tensor_valued(value)
        return contents.emit_value(cx, value.node, shape)
    return Content(shape, FLOAT, fill=value)


def is_many(value: Value) -> bool:
    """Whether a number or a truth stands for all the elements of a tensor."""
    example = getattr(value, "example", None)
    return isinstance(example, torch.Tensor) and example.dim() > 0


def _where(cx: Context, test: Truth, a: Value, b: Value) -> Value:
    """What is `a` where the test holds, and `b` elsewhere."""
    if a is b:
        return a
    if all(isinstance(x, bool | Truth) for x in (a, b)):
        assert isinstance(a, bool | Truth) and isinstance(b, bool | Truth)
        node = cx.bind(code("torch.where({0}, {1}, {2})", test, a, b))
        return Truth(node, cx.examples.tensor(node))
    (has_a, a), (has_b, b) = _presence(a), _presence(b)
    first, second = (b if a is None else a), (a if b is None else b)
    if not (numbers.is_number(first) and numbers.is_number(second)):
        raise _not_elementwise()
    value: Num = first
    if first is not second:
        is_typed = numbers.is_tensor_valued(first) or numbers.is_tensor_valued(second)
        given = first if is_typed else contents.as_tensor(cx, first)
        node = cx.bind(code("torch.where({0}, {1}, {2})", test, given, second))
        value = numbers.number(node, cx.examples.of(node))
    if has_a is True and has_b is True:
        return value
    present = _where(cx, test, has_a, has_b)
    assert isinstance(present, Truth)
    return Maybe(present, value)


def _presence(value: Value) -> tuple[bool | Truth, Value]:
    if isinstance(value, Maybe):
        return value.test, value.value
    return (False, None) if value is None or value is False else (True, value)


def chosen(cx: Context, test: Truth, then: branches.Side, otherwise: branches.Side) -> list[Value]:
    """A branch inside `apply`, which is a choice for each element."""
    time, results, changes, returns = next(clock), [], list[dict[Box, Value]](), set()
    for side in (then, otherwise):
        mark = len(cx.journal)
        try:
            results.append([*(side() or []), None][0])
            returns.add(False)
        except Returns as done:
            results.append([*done.values, None][0])
            returns.add(True)
        except Exit:
            raise _not_elementwise() from None
        boxes = branches.older_boxes(cx.journal[mark:], time)
        changes.append({box: _value_in(box) for box in boxes})
        cx.undo(mark)
    if len(returns) > 1:
        raise _not_elementwise()
    for box in changes[0] | changes[1]:
        cx.set(box, _where(cx, test, *(side.get(box, _value_in(box)) for side in changes)))
    result = _where(cx, test, results[0], results[1])
    if True in returns:
        raise Returns([result])
    return [result]


def _value_in(box: Box) -> Value:
    if (
        box.held is None
        or isinstance(box.held, bool | Truth | Maybe)
        or numbers.is_number(box.held)
    ):
        return box.held
    raise _not_elementwise()


def _one_by_one(cx: Context, tensors: list[Ref], function: Value) -> Ref:
    x, count = tensors[0], properties.count_of(cx, tensors[0])
    flat = []
    for tensor in tensors:
        content = contents.read(cx, tensor, to_keep=True, is_base=tensor is x)
        node = content.node and code("{0}.flatten()", content.node)
        flat.append(
            writes.put(cx, None, replace(content, shape=(count,), node=node, loose=None, mask=None))
        )

    def one(position: Num) -> None:
        given = [views.get(cx, tensor, position) for tensor in flat]
        result = cx.resolved([*cx.caller.call(function, given), None][0])

        def store() -> None:
            views.put(cx, flat[0], position, cx.usable(result))

        if isinstance(result, Maybe):
            branches.branch(cx, result.test, store, lambda: None, None)
        elif result is not None:
            store()

    loops.counted(cx, function, "i", (1, count, 1), one)
    return writes.write(cx, x, contents.read(cx, flat[0], to_keep=True))
