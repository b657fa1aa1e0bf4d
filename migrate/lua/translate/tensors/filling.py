"""Copying, resizing, and new content."""

from dataclasses import replace

from migrate.lua.ir.expressions import code
from migrate.lua.translate import numbers
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.numbers import is_constant
from migrate.lua.translate.tensors import overlap, steps
from migrate.lua.translate.tensors.contents import emit_value, read
from migrate.lua.translate.tensors.rules import Style, rule, sizes_in
from migrate.lua.translate.tensors.writes import resize, write
from migrate.lua.translate.values import FLOAT, Content, Num, Ref, Sizes


@rule("clone", "T", results=0)
def _clone(cx: Context, x: Ref) -> Content:
    content = x.view.storage.content
    if content.is_unwritten and not x.view.steps:  # a buffer of the same size
        return content
    return read(cx, x, to_keep=True)


@rule("repeatTensor", "T (n+|S)")
def _repeat(cx: Context, x: Ref, *given: Num | Sizes) -> Content:
    times, content = sizes_in(cx, given), read(cx, x, to_keep=True)
    if len(times) < len(content.shape):
        raise Untranslatable("`repeatTensor` is given fewer counts than the tensor has axes")
    pairs = list(zip((*[1] * (len(times) - len(x.shape)), *x.shape), times, strict=True))
    shape = tuple(numbers.times(cx, size, count) for size, count in pairs)
    if content.node is None:
        return replace(content, shape=shape)
    made = emit_value(cx, code("{0}.repeat(*{1})", content.node, times), shape, dtype=x.dtype)
    only_spreads = all(is_constant(size, 1) or is_constant(count, 1) for size, count in pairs)
    return replace(made, loose=content.node) if only_spreads else made


@rule("copy", "T T T?", Style.DIRECT)
def _copy(cx: Context, x: Ref, source: Ref, *ignored: Ref) -> Ref:
    """`y:copy(x:max(2))` also hands over the positions."""
    overlap.check(cx, x, source)
    to_keep = steps.is_whole(x.view) or source.view.storage is x.view.storage
    return write(cx, x, read(cx, source, to_keep=to_keep))


@rule("fill", "T n", Style.DIRECT)
@rule("zero", "T", Style.DIRECT)
def _fill(cx: Context, x: Ref, value: Num = 0) -> Ref:
    value = value if x.dtype == FLOAT else numbers.whole(cx, value)
    return write(cx, x, Content(x.shape, x.dtype, fill=value))


@rule("zeros", "n+|S")
def _zeros(cx: Context, *sizes: Num | Sizes) -> Content:
    return Content(sizes_in(cx, sizes), FLOAT, fill=0)


@rule("ones", "n+|S")
def _ones(cx: Context, *sizes: Num | Sizes) -> Content:
    return Content(sizes_in(cx, sizes), FLOAT, fill=1)


@rule("eye", "n n?")
def _eye(cx: Context, *given: Num) -> Content:
    sizes = sizes_in(cx, given)
    return emit_value(cx, cx.make("eye", sizes, FLOAT), (sizes[0], sizes[-1]))


@rule("linspace", "n n n?", Style.FILLS)
def _linspace(cx: Context, first: Num, last: Num, count: Num = 100) -> Content:
    count = numbers.whole(cx, count)
    return emit_value(cx, cx.make("linspace", [first, last, count], FLOAT), (count,))


@rule("range", "n n n?", Style.FILLS)
def _range(cx: Context, first: Num, last: Num, step: Num = 1) -> Content:
    rounds = numbers.arithmetic(cx, "/", numbers.minus(cx, last, first), step)
    if None in map(numbers.form_of, (first, last, step)):  # adding 1 may round up
        count = numbers.whole(cx, numbers.plus(cx, rounds, 1))
    else:
        count = numbers.plus(cx, numbers.whole(cx, rounds), 1)
    if is_constant(step, 1) and numbers.form_of(first) is not None:
        bounds = [count] if is_constant(first, 0) else [first, numbers.plus(cx, first, count)]
        return emit_value(cx, cx.make("arange", bounds, FLOAT), (count,))
    if is_constant(step, -1) and None not in map(numbers.form_of, (first, last)):
        bounds = [first, numbers.minus(cx, last, 1), -1]
        return emit_value(cx, cx.make("arange", bounds, FLOAT), (count,))
    node = code("{0} + {1} * {2}", first, step, cx.make("arange", [count], FLOAT))
    return emit_value(cx, node, (count,))


@rule("resize", "T (n+|S)", Style.DIRECT)
def _resize(cx: Context, x: Ref, *sizes: Num | Sizes) -> Ref:
    return resize(cx, x, sizes_in(cx, sizes))


@rule("resizeAs", "T T", Style.DIRECT)
def _resize_as(cx: Context, x: Ref, other: Ref) -> Ref:
    return resize(cx, x, other.shape)
