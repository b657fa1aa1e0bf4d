"""Random draws. They come in the sandbox's order, so that equal seeds give equal numbers."""

import ast
from functools import partial

import torch

from migrate.lua.ir.expressions import code
from migrate.lua.ir.statements import Effect
from migrate.lua.translate import numbers
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Obstacle, Untranslatable
from migrate.lua.translate.tensors import shapes
from migrate.lua.translate.tensors.contents import (
    MASK,
    emit_value,
    fitted,
    materialise,
    read,
    scalar,
    value_of,
)
from migrate.lua.translate.tensors.rules import Style, rule, sizes_in
from migrate.lua.translate.tensors.writes import write
from migrate.lua.translate.values import FLOAT, Content, Num, Ref, Shape, Sizes


def _draw(cx: Context, node: ast.expr, shape: Shape) -> ast.Name:
    if cx.elementwise_since is not None:
        raise Untranslatable("it draws inside `apply`", Obstacle.NOT_ELEMENTWISE)
    cx.examples.reserve(shapes.numel(shape))
    cx.backward_acts |= cx.is_backward
    return cx.bind(node, effects=Effect.DRAWS)


def _sample(cx: Context, kind: str, shape: Shape, *settings: Num | Ref) -> ast.expr:
    if kind == "random":
        low, high = (numbers.whole(cx, numbers.as_number(n)) for n in (1, *settings)[-2:])
        bounds = [low, numbers.plus(cx, high, 1)]
        return _draw(cx, cx.make("randint", [*bounds, shape], torch.long), shape)
    made = cx.make("randn" if kind == "normal" else "rand", list(shape) or [()], FLOAT)
    noise: ast.expr = _draw(cx, made, shape)
    if kind == "bernoulli":
        odds = settings[0] if settings else 0.5
        if isinstance(odds, Ref):
            return code("{0} <= {1}", noise, materialise(cx, fitted(cx, read(cx, odds), shape)))
        return code("{0} <= {1}", noise, odds)
    first, second = map(numbers.as_number, [*settings, *[0, 1][len(settings) :]])
    spread = second if kind == "normal" else numbers.minus(cx, second, first)
    noise = noise if numbers.is_constant(spread, 1) else code("{0} * {1}", noise, spread)
    return noise if numbers.is_constant(first, 0) else code("{0} + {1}", noise, first)


def _filled(kind: str, cx: Context, x: Ref, *settings: Num | Ref) -> Ref:
    if not x.shape:
        return x
    return write(cx, x, emit_value(cx, _sample(cx, kind, x.shape, *settings), x.shape))


def _single(kind: str, cx: Context, *settings: Num) -> Num:
    dtype = {"random": torch.long, "bernoulli": MASK}.get(kind, FLOAT)
    return scalar(cx, _sample(cx, kind, (), *settings), dtype)


def _new(kind: str, cx: Context, *sizes: Num | Sizes) -> Content:
    shape = sizes_in(cx, sizes)
    return emit_value(cx, _sample(cx, kind, shape), shape)


for _kind, _settings in {"uniform": "n? n?", "normal": "n? n?", "random": "n n?"}.items():
    rule(_kind, f"T {_settings}", Style.DIRECT)(partial(_filled, _kind))
    rule(_kind, _settings, Style.DIRECT)(partial(_single, _kind))
rule("bernoulli", "T (n|T)?", Style.DIRECT)(partial(_filled, "bernoulli"))
rule("bernoulli", "n?", Style.DIRECT)(partial(_single, "bernoulli"))
rule("rand", "n+|S")(partial(_new, "uniform"))
rule("randn", "n+|S")(partial(_new, "normal"))


@rule("randperm", "n")
def _permutation(cx: Context, count: Num) -> Content:
    shape = (numbers.whole(cx, count),)
    return emit_value(
        cx, code("{0} + 1", _draw(cx, cx.make("randperm", shape, FLOAT), shape)), shape
    )


@rule("multinomial", "T n b?")
def _multinomial(cx: Context, odds: Ref, count: Num, *again: bool) -> Content:
    shape = (*odds.shape[:-1], numbers.whole(cx, count))
    drawn = _draw(cx, code("{0}.multinomial(*{1})", value_of(cx, odds), [shape[-1], *again]), shape)
    cx.positions.add(node := code("{0} + 1", drawn))
    return emit_value(cx, node, shape, dtype=torch.long)
