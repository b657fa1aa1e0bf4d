"""Copying, resizing, and new or random content."""

from dataclasses import replace
from typing import Any

import torch

from migrate.lua.translate import numbers
from migrate.lua.translate.code import Expression, code, same
from migrate.lua.translate.context import Context
from migrate.lua.translate.memory import (
    FLOAT,
    counts,
    dtype_of,
    held,
    numel,
    read,
    resize,
    scalar,
    shape_of,
    value_of,
    write,
)
from migrate.lua.translate.operations.rules import is_constant, rule, sizes_in
from migrate.lua.translate.values import Content, Number, Ref

rule("clone", "T", results=0)(lambda cx, x: read(cx, x, to_keep=True))


@rule("repeatTensor", "T (n+|S)")
def _repeat(cx: Context, x: Ref, *given: Any) -> Content:
    times, content = sizes_in(cx, given), read(cx, x, to_keep=True)
    old = (*[1] * (len(times) - len(content.shape)), *content.shape)
    shape = tuple(numbers.arithmetic(cx, "*", a, b) for a, b in zip(old, times, strict=True))
    if content.node is None:
        return replace(content, shape=shape)
    only_spreads = all(
        is_constant(size, 1) or is_constant(count, 1)
        for size, count in zip(old, times, strict=True)
    )
    made = held(cx, code("{0}.repeat(*{1})", content.node, times), shape)
    return replace(made, loose=content.node) if only_spreads else made


@rule("copy", "T T", "direct")
def _copy(cx: Context, x: Ref, source: Ref) -> Ref:
    is_part = any(method == "index" for method, _ in x["view"].steps)
    return write(
        cx, x, read(cx, source, to_keep=not is_part or source["view"].cell is x["view"].cell)
    )


@rule("fill", "T n", "direct")
@rule("zero", "T", "direct")
def _fill(cx: Context, x: Ref, value: Any = 0) -> Ref:
    value = value if dtype_of(x) == FLOAT else numbers.whole(cx, value)
    return write(cx, x, Content(shape_of(x), dtype_of(x), fill=value))


rule("zeros", "n+|S")(lambda cx, *sizes: Content(sizes_in(cx, sizes), FLOAT, fill=0))
rule("ones", "n+|S")(lambda cx, *sizes: Content(sizes_in(cx, sizes), FLOAT, fill=1))
rule("eye", "n n?")(
    lambda cx, *sizes: held(
        cx, cx.make("eye", list(sizes_in(cx, sizes)), FLOAT), (sizes[0], sizes[-1])
    )
)
rule("linspace", "n n n")(
    lambda cx, a, b, n: held(cx, cx.make("linspace", [a, b, numbers.whole(cx, n)], FLOAT))
)
rule("randperm", "n")(
    lambda cx, n: held(cx, code("{0} + 1", cx.make("randperm", [n], FLOAT)), (n,))
)
rule("resize", "T (n+|S)", "direct")(lambda cx, x, *sizes: resize(cx, x, sizes_in(cx, sizes)))
rule("resizeAs", "T T", "direct")(lambda cx, x, other: resize(cx, x, shape_of(other)))


@rule("range", "n n n?")
def _range(cx: Context, first: Any, last: Any, step: Any = 1) -> Content:
    gap = numbers.arithmetic(cx, "/", numbers.arithmetic(cx, "-", last, first), step)
    count = numbers.whole(cx, numbers.arithmetic(cx, "+", gap, 1))
    if is_constant(step, 1) and type(numbers.example(first)) is int:
        bounds = [first, numbers.arithmetic(cx, "+", first, count)]
        return held(cx, cx.make("arange", bounds[is_constant(first, 0) :], FLOAT), (count,))
    return held(
        cx, code("{0} + {1} * {2}", first, step, cx.make("arange", [count], FLOAT)), (count,)
    )


def _drawn(cx: Context, name: str, shape: tuple[Any, ...], *settings: Any) -> Expression:
    noise = cx.make("randn" if name == "normal" else "rand", list(shape) or [()], FLOAT)
    if name == "bernoulli":
        odds = settings[0] if settings else 0.5
        return code("{0} <= {1}", noise, value_of(cx, odds) if isinstance(odds, Ref) else odds)
    first, second = [*settings, *[0, 1][len(settings) :]][:2]
    spread = second if name == "normal" else numbers.arithmetic(cx, "-", second, first)
    noise = noise if is_constant(spread, 1) else code("{0} * {1}", noise, spread)
    return noise if is_constant(first, 0) else code("{0} + {1}", noise, first)


for _name in ("uniform", "normal", "bernoulli"):
    rule(_name, "T n? n?|T T", "direct")(
        lambda cx, x, *given, name=_name: (
            write(cx, x, held(cx, _drawn(cx, name, shape_of(x), *given), shape_of(x)))
            if numel(shape_of(x))
            else x
        )
    )
    rule(_name, "n? n?", "direct")(
        lambda cx, *given, name=_name: scalar(cx, _drawn(cx, name, (), *given))
    )
rule("rand", "n+|S")(
    lambda cx, *n: held(cx, _drawn(cx, "uniform", sizes_in(cx, n)), sizes_in(cx, n))
)
rule("randn", "n+|S")(
    lambda cx, *n: held(cx, _drawn(cx, "normal", sizes_in(cx, n)), sizes_in(cx, n))
)


def _whole_draw(cx: Context, shape: tuple[Any, ...], *bounds: Any) -> Expression:
    low, high = (numbers.whole(cx, bound) for bound in (1, *bounds)[-2:])
    return cx.make("randint", [low, numbers.arithmetic(cx, "+", high, 1), shape], torch.long)


rule("random", "n n?", "direct")(lambda cx, *bounds: scalar(cx, _whole_draw(cx, (), *bounds)))
rule("random", "T n n?", "direct")(
    lambda cx, x, *bounds: write(
        cx, x, held(cx, _whole_draw(cx, shape_of(x), *bounds), shape_of(x))
    )
)


@rule("isSameSizeAs", "T T", "direct")
def _same_size(cx: Context, a: Ref, b: Ref) -> Any:
    left, right = shape_of(a), shape_of(b)
    if -1 in counts((*left, *right)):
        return False
    if len(left) != len(right) or all(map(same, left, right)):
        return len(left) == len(right)
    return Number(code("{0} == {1}", tuple(left), tuple(right)), counts(left) == counts(right))
