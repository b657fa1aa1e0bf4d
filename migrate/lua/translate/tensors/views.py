"""Torch7's functions that give views, and indexing."""

import ast
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from migrate.lua.ir.expressions import code
from migrate.lua.translate import numbers
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.tensors import rules, shapes, steps
from migrate.lua.translate.tensors.contents import element, read, value_of
from migrate.lua.translate.tensors.properties import set_to
from migrate.lua.translate.tensors.rules import Style, axis, rule, sizes_in
from migrate.lua.translate.tensors.shapes import counts
from migrate.lua.translate.tensors.steps import indexed, stepped
from migrate.lua.translate.values import (
    Content,
    Expand,
    Length,
    Method,
    Num,
    Number,
    OpenList,
    Ref,
    Reshape,
    Sizes,
    Slices,
    Table,
    Value,
    View,
)

Finder = TypeVar("Finder", bound=Callable[..., View])


def _as_value(cx: Context, view: View) -> Ref | Num:
    return Ref(view) if view.shape else element(cx, view)


def _viewing(names: str, pattern: str, takes_result: bool = False) -> Callable[[Finder], Finder]:
    def add(find: Finder) -> Finder:
        def run(cx: Context, x: Ref, *rest: Value) -> Ref | Num:
            return _as_value(cx, find(cx, x, *rest))

        def into(cx: Context, result: Ref, x: Ref, *rest: Value) -> Ref:
            return set_to(cx, result, Ref(find(cx, x, *rest)))

        rule(names, pattern, Style.DIRECT)(run)
        if takes_result:
            rule(names, f"T{pattern}", Style.DIRECT)(into)
        return find

    return add


def _from_zero(cx: Context, position: Num, size: Num) -> Num:
    """The index of a position. A negative one counts from the end."""
    if isinstance(position, Number) and position.is_data:
        cx.ids.append((position.node, numbers.count(size)))
        stand_in = 0 if cx.is_hypothetical else None
        index = cx.bind(code("from_one({0}, {1})", position, size), stand_in=stand_in)
        return numbers.number(index, cx.examples.of(index))
    position = numbers.whole(cx, position)
    is_negative = numbers.compare(cx, "<", position, 0)
    if not isinstance(is_negative, bool):
        if numbers.is_setting(is_negative):
            numbers.decided(cx, is_negative)
        is_negative = bool(is_negative.example) and (
            not cx.is_hypothetical or numbers.is_setting(position)
        )
    return numbers.plus(cx, size, position) if is_negative else numbers.minus(cx, position, 1)


@_viewing("narrow", "T n n n")
def _narrow(cx: Context, x: Ref, dimension: Num, first: Num, length: Num) -> View:
    d = axis(cx, x, dimension)
    if isinstance(length, Number) and length.is_data:
        start = _from_zero(cx, first, x.shape[d])
        last = _from_zero(cx, length, numbers.minus(cx, x.shape[d], start))
        cx.ids.pop()  # a length is no id
        return indexed(cx, x.view, d, start, numbers.plus(cx, last, 1))
    length = numbers.whole(cx, length)
    if isinstance(first, Number) and first.is_data:
        room = numbers.plus(cx, numbers.minus(cx, x.shape[d], length), 1)
        return indexed(cx, x.view, d, _from_zero(cx, first, room), length)
    return indexed(cx, x.view, d, numbers.minus(cx, numbers.whole(cx, first), 1), length)


@_viewing("select", "T n n")
def _select(cx: Context, x: Ref, dimension: Num, position: Num) -> View:
    d = 0 if len(x.shape) == 1 else axis(cx, x, dimension)  # a vector ignored the dimension
    return indexed(cx, x.view, d, _from_zero(cx, position, x.shape[d]))


def _between(cx: Context, view: View, d: int, first: Num, last: Num | None = None) -> View:
    if d >= len(view.shape):
        raise Untranslatable("there are too many indices")
    start = _from_zero(cx, first, view.shape[d])
    end = start if last is None else _from_zero(cx, last, view.shape[d])
    return indexed(cx, view, d, start, numbers.plus(cx, numbers.minus(cx, end, start), 1))


@_viewing("sub", "T (nn)+")
def _sub(cx: Context, x: Ref, *ends: Num) -> View:
    view = x.view
    for d, (first, last) in enumerate(zip(ends[::2], ends[1::2], strict=True)):
        view = _between(cx, view, d, first, last)
    return view


@_viewing("view", "T (n+|S)", takes_result=True)
def view_of(cx: Context, x: Ref, *given: Num | Sizes) -> View:
    view, sizes = x.view, sizes_in(cx, given)
    shape, old = sizes, view.shape
    free = [
        d for d, size in enumerate(sizes) if numbers.is_setting(size) and numbers.count(size) < 0
    ]
    for d in free[:1]:
        sizes = shapes.with_size(sizes, d, numbers.fixed(cx, sizes[d]))
        known = numbers.times(cx, *sizes[:d], *sizes[d + 1 :])
        shape = shapes.with_size(
            sizes, d, numbers.arithmetic(cx, "//", numbers.times(cx, *old), known)
        )
    if shapes.numel(shape) != shapes.numel(old) and not cx.is_hypothetical:
        raise Untranslatable("a view does not fit on the example")
    if shapes.is_same(shape, old):
        return view
    for d, size in enumerate(shape):
        if numbers.is_constant(size, 1) and shapes.is_same((*shape[:d], *shape[d + 1 :]), old):
            return stepped(view, Method("unsqueeze", (d,)), shape)
    return steps.reshaped(view, sizes, shape)


@_viewing("viewAs", "T T", takes_result=True)
def _view_as(cx: Context, x: Ref, other: Ref) -> View:
    return view_of(cx, x, *other.shape)


@rule("reshape", "T (n+|S)")
def _reshape(cx: Context, x: Ref, *sizes: Num | Sizes) -> Content:
    return read(cx, Ref(view_of(cx, x, *sizes)), to_keep=True)


@_viewing("expand", "T (n+|S)", takes_result=True)
def _expand(cx: Context, x: Ref, *given: Num | Sizes) -> View:
    shape = sizes_in(cx, given)
    if len(shape) != len(x.shape):
        raise Untranslatable("it expands a tensor to another number of axes")
    return (
        x.view if shapes.is_same(shape, x.shape) else stepped(x.view, Expand(shape, x.shape), shape)
    )


@_viewing("expandAs", "T T", takes_result=True)
def _expand_as(cx: Context, x: Ref, other: Ref) -> View:
    return _expand(cx, x, *other.shape)


@_viewing("transpose", "T n n")
@_viewing("t", "T")
def _transpose(cx: Context, x: Ref, first: Num = 1, second: Num = 2) -> View:
    a, b, shape = axis(cx, x, first), axis(cx, x, second), list(x.shape)
    if a == b:
        return x.view
    shape[a], shape[b] = shape[b], shape[a]
    return stepped(x.view, Method("t") if len(shape) == 2 else Method("transpose", (a, b)), shape)


@_viewing("permute", "T n+")
def _permute(cx: Context, x: Ref, *dimensions: Num) -> View:
    order = tuple(axis(cx, x, d) for d in dimensions)
    return stepped(x.view, Method("permute", order), [x.shape[d] for d in order])


@_viewing("unfold", "T n n n")
def _unfold(cx: Context, x: Ref, dimension: Num, size: Num, step: Num) -> View:
    d, (size, step) = axis(cx, x, dimension), sizes_in(cx, [size, step])
    room = numbers.arithmetic(cx, "//", numbers.minus(cx, x.shape[d], size), step)
    shape = shapes.with_size(x.shape, d, numbers.plus(cx, room, 1))
    return stepped(x.view, Method("unfold", (d, size, step)), [*shape, size])


@_viewing("squeeze", "T n?", takes_result=True)
def _squeeze(cx: Context, x: Ref, dimension: Num | None = None) -> View:
    """The axes that go are those of the example. The witness tries a size of 1 on the others."""
    view = x.view
    ones = [d for d, size in enumerate(counts(x.shape)) if size == 1]
    if dimension is not None:
        ones = [d for d in ones if d == axis(cx, x, dimension)]
    if len(ones) == len(x.shape):
        return stepped(view, Reshape(()), ())
    for d in reversed(ones):
        view = stepped(view, Method("squeeze", (d,)), [*view.shape[:d], *view.shape[d + 1 :]])
    return view


def _pieces(cx: Context, x: Ref, d: int, size: Num, method: str, given: Num) -> Table:
    """The views of `size` slices each, of which the last may be shorter."""
    view, total = x.view, x.shape[d]
    is_even = numbers.is_same(
        numbers.times(cx, numbers.arithmetic(cx, "//", total, size), size), total
    )
    count = numbers.arithmetic(cx, "//", total, size)
    if not is_even:
        count = numbers.computed(cx, "math.ceil({0} / {1})", total, size)

    def piece(position: Num) -> Ref:
        index = numbers.minus(cx, position, 1)
        start, length = numbers.times(cx, index, size), size
        if not is_even:
            length = numbers.computed(cx, "min({0}, {1})", size, numbers.minus(cx, total, start))
        found = indexed(cx, View(view.storage, view.shape), d, start, length)
        if not (found.steps and isinstance(step := found.steps[0], Slices)):
            return Ref(view)
        spelled = f"{{0}}.{method}({{1}}, {{2}})[{{3}}]", (given, d, index)
        return Ref(stepped(view, replace(step, piece=spelled), found.shape))

    def whole() -> ast.expr:
        values = value_of(cx, Ref(view), to_keep=True)
        return code(f"list({{0}}.{method}({{1}}, {{2}}))", values, given, d)

    table = Table([piece(i + 1) for i in range(numbers.count(count))])
    if isinstance(count, Number):
        pin = Length(count.node, numbers.count(count), "a split")
        table.open = OpenList(replace(count, pins=frozenset([pin])), piece, whole, table.items())
    return table


@rule("split", "T n n?", Style.DIRECT)
def _split(cx: Context, x: Ref, size: Num, dimension: Num = 1) -> Table:
    if numbers.form_of(size) is None:  # Torch7 moved each start by the fraction too
        reason = "a split into pieces of a size with a fraction is not translated"
        if numbers.example(size) % 1 and not cx.is_hypothetical:
            raise Untranslatable(reason)
        if isinstance(size, Number):
            numbers.require(cx, code("{0} % 1", size), reason)
    size = numbers.whole(cx, size)
    return _pieces(cx, x, axis(cx, x, dimension), size, "split", size)


@rule("chunk", "T n n?", Style.DIRECT)
def _chunk(cx: Context, x: Ref, count: Num, dimension: Num = 1) -> Table:
    d, count = axis(cx, x, dimension), numbers.whole(cx, count)
    size = numbers.computed(cx, "math.ceil({0} / {1})", x.shape[d], count)
    return _pieces(cx, x, d, size, "chunk", count)


def _part(cx: Context, x: Ref, key: Value) -> View:
    """The view that `x[key]` names. It has no axes if it is one element."""
    view, d = x.view, 0
    key = key.table if isinstance(key, Sizes) else key
    for step in _entries(cx, key) if isinstance(key, Table) else [key]:
        if isinstance(step, Table):
            given = [1 if end is None else end for end in _entries(cx, step)]
            ends = [numbers.as_number(end, "an index") for end in given]
            view, d = _between(cx, view, d, *ends[:2]) if ends else view, d + 1
        elif step is None:  # Torch7 ignored the rest
            break
        elif d >= len(view.shape):
            raise Untranslatable("there are too many indices")
        else:
            position = numbers.as_number(step, "an index")
            view = indexed(cx, view, d, _from_zero(cx, position, view.shape[d]))
    return view


def _entries(cx: Context, table: Table) -> list[Value]:
    cx.heap.note_keys(table)
    last = max((key for key in table.entries() if isinstance(key, int)), default=0)
    return [cx.usable(cx.heap.member(table, key)) for key in range(1, last + 1)]


def get(cx: Context, x: Ref, key: Value) -> Value:
    if isinstance(key, Ref):
        return rules.function(cx, "maskedSelect", x, key)
    return _as_value(cx, _part(cx, x, key))


def put(cx: Context, x: Ref, key: Value, value: Value) -> None:
    is_tensor = isinstance(value, Ref)
    if isinstance(key, Ref):
        rules.method(cx, "maskedCopy" if is_tensor else "maskedFill", x, key, value)
        return
    view = _part(cx, x, key)
    part = Ref(view if view.shape else replace(view, shape=(1,)), x.name)
    if not view.shape and all(numbers.is_constant(size, 1) for size in x.shape):
        part = x
    rules.method(cx, "copy" if is_tensor else "fill", part, value)
