"""Totals, extremes and sorting."""

import ast
import math
from functools import partial

import torch

from migrate.lua.ir.expressions import code
from migrate.lua.translate import numbers
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.tensors.contents import (
    converted,
    emit_value,
    materialise,
    read,
    scalar,
    value_of,
)
from migrate.lua.translate.tensors.rules import Style, axis, counting, operands, rule
from migrate.lua.translate.tensors.shapes import counts, with_size
from migrate.lua.translate.values import FLOAT, Content, Num, Ref, Shape, Truth

# Torch7's sort kept equal values in their order on an axis up to this long, and not beyond.
_LONGEST_STABLE_SORT = 11


def _total(method: str, cx: Context, x: Ref) -> Num:
    """One that keeps a whole type."""
    return scalar(cx, code(f"{{0}}.{method}()", value_of(cx, x)), x.dtype)


def _statistic(method: str, cx: Context, x: Ref, *rest: Num) -> Num:
    values = materialise(cx, converted(cx, read(cx, x), FLOAT))
    return scalar(cx, code(f"{{0}}.{method}(*{{1}})", values, rest))


def _truth(method: str, cx: Context, x: Ref) -> Truth:
    node = code(f"{{0}}.{method}()", value_of(cx, x))
    variable = cx.bind(code("bool({0})", node), stand_in=True)
    return Truth(variable, bool(cx.examples.of(variable)))


for _name in ("sum", "prod", "max", "min", "trace"):
    rule(_name, "T", Style.DIRECT)(partial(_total, _name))
for _name in ("mean", "std", "var"):
    rule(_name, "T", Style.DIRECT)(partial(_statistic, _name))
for _name in ("all", "any"):
    rule(_name, "T", Style.DIRECT)(partial(_truth, _name))


@rule("dot", "T T", Style.DIRECT)
def _dot(cx: Context, a: Ref, b: Ref) -> Num:
    """Unlike a sum, that of whole numbers overflows in their own type."""
    first, parts = operands(cx, a, b)
    options = "" if first.dtype in (FLOAT, torch.long) else f"dtype={first.dtype}"
    return scalar(cx, code(f"({{0}} * {{1}}).sum({options})", *parts), first.dtype)


def _finite(p: Num) -> Num:
    if math.isinf(numbers.example(p)):
        raise Untranslatable("Torch7's norm for an infinite `p` was not the largest element")
    return p


@rule("norm", "T n?", Style.DIRECT)
def _whole_norm(cx: Context, x: Ref, *p: Num) -> Num:
    return _statistic("norm", cx, x, *map(_finite, p))


@rule("dist", "T T n?", Style.DIRECT)
def _distance(cx: Context, a: Ref, b: Ref, *p: Num) -> Num:
    first, parts = operands(cx, a, b)
    return scalar(cx, code("({0} - {1}).norm(*{2})", *parts, list(map(_finite, p))), first.dtype)


@rule("equal", "T T", Style.DIRECT)
def _equal(cx: Context, a: Ref, b: Ref) -> Truth:
    variable = cx.bind(code("torch.equal({0}, {1})", value_of(cx, a), value_of(cx, b)))
    return Truth(variable, counts(a.shape) == counts(b.shape) and bool(cx.examples.of(variable)))


def _along(method: str, cx: Context, x: Ref, dimension: Num = 1) -> Content:
    """A sum or a product. That of bytes is a byte, and so may overflow."""
    d, content = axis(cx, x, dimension), counting(read(cx, x))
    is_running = method in ("cumsum", "cumprod")
    options = "" if is_running else ", keepdim=True"
    if content.dtype not in (FLOAT, torch.long):
        options += f", dtype={content.dtype}"
    node = code(f"{{0}}.{method}({{1}}{options})", materialise(cx, content), d)
    return emit_value(cx, node, x.shape if is_running else with_size(x.shape, d, 1))


def _spread(method: str, cx: Context, x: Ref, dimension: Num, is_biased: bool = False) -> Content:
    d, options = axis(cx, x, dimension), ", correction=0" if is_biased else ""
    node = code(f"{{0}}.{method}({{1}}{options}, keepdim=True)", value_of(cx, x), d)
    return emit_value(cx, node, with_size(x.shape, d, 1))


@rule("norm", "T n n")
def _norm(cx: Context, x: Ref, p: Num, dimension: Num) -> Content:
    d = axis(cx, x, dimension)
    node = code("{0}.norm({1}, {2}, keepdim=True)", value_of(cx, x), _finite(p), d)
    return emit_value(cx, node, with_size(x.shape, d, 1))


for _name, _pattern in {"sum": "T n", "prod": "T n", "cumsum": "T n?", "cumprod": "T n?"}.items():
    rule(_name, _pattern)(partial(_along, _name))
for _name, _pattern in {"mean": "T n", "std": "T n b?", "var": "T n b?"}.items():
    rule(_name, _pattern)(partial(_spread, _name))


def _positions(cx: Context, indices: ast.expr, shape: Shape) -> Content:
    cx.positions.add(node := code("{0} + 1", indices))
    return emit_value(cx, node, shape, dtype=torch.long)


def _with_positions(cx: Context, node: ast.expr, shape: Shape) -> tuple[Content, Content]:
    both = cx.bind(node)
    values = emit_value(cx, code("{0}.values", both), shape)
    return values, _positions(cx, code("{0}.indices", both), shape)


def _extreme(method: str, cx: Context, x: Ref, dimension: Num) -> tuple[Content, Content]:
    d, values = axis(cx, x, dimension), materialise(cx, counting(read(cx, x)))
    node = code(f"{{0}}.{method}({{1}}, keepdim=True)", values, d)
    return _with_positions(cx, node, with_size(x.shape, d, 1))


for _name in ("max", "min"):
    rule(_name, "T n", results=2)(partial(_extreme, _name))


def _axis_and_flag(cx: Context, x: Ref, options: tuple[Num | bool, ...]) -> tuple[int, bool]:
    """The axis, which is the last unless one is given, and the first of the flags."""
    dimensions = [option for option in options if not isinstance(option, bool)]
    cx.asked_rank |= not dimensions

    flags = [option for option in options if isinstance(option, bool)]
    return axis(cx, x, [*dimensions, len(x.shape)][0]), [*flags, False][0]


def _by_rank(
    cx: Context, x: Ref, d: int, ranks: tuple[Num, Num], *options: bool | int
) -> tuple[Content, Content]:
    """The values from one rank on, so many of them, and their positions."""
    (first, count), values = ranks, materialise(cx, counting(read(cx, x)))
    shape, cx.sorts = with_size(x.shape, d, count), True
    node = code("ranked({0}, {1}, *{2})", values, d, options)
    if not numbers.is_same(count, x.shape[d]):
        node = code("{0}.narrow({1}, {2}, {3})", node, d, first, count)
    indices = code("ranking({0}, {1}, {2}, {3}, *{4})", values, d, first, count, options)
    return emit_value(cx, node, shape), _positions(cx, indices, shape)


@rule("sort", "T n? b?", results=2)
def _sort(cx: Context, x: Ref, *options: Num | bool) -> tuple[Content, Content]:
    d, descending = _axis_and_flag(cx, x, options)
    return _by_rank(cx, x, d, (0, x.shape[d]), descending, _LONGEST_STABLE_SORT)


@rule("topk", "T n n? b? b?", results=2)
def _topk(cx: Context, x: Ref, count: Num, *options: Num | bool) -> tuple[Content, Content]:
    """The smallest, unless told otherwise."""
    d, largest = _axis_and_flag(cx, x, options)
    cx.has_open_order |= not any([option for option in options if isinstance(option, bool)][1:])
    return _by_rank(cx, x, d, (0, numbers.whole(cx, count)), largest)


@rule("kthvalue", "T n n?", results=2)
def _kthvalue(cx: Context, x: Ref, k: Num, *dimension: Num) -> tuple[Content, Content]:
    d, _ = _axis_and_flag(cx, x, dimension)
    return _by_rank(cx, x, d, (numbers.minus(cx, numbers.whole(cx, k), 1), 1))


@rule("median", "T n?", results=2)
def _median(cx: Context, x: Ref, *dimension: Num) -> tuple[Content, Content]:
    """Of an even number of values, the lower of the two in the middle."""
    d, _ = _axis_and_flag(cx, x, dimension)
    middle = numbers.arithmetic(cx, "//", numbers.minus(cx, x.shape[d], 1), 2)
    return _by_rank(cx, x, d, (middle, 1))
