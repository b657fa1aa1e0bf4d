"""Elementwise operations and matrix products."""

import ast
from dataclasses import replace
from typing import Any

import torch

from migrate.lua.translate import numbers
from migrate.lua.translate.code import Expression, code, node_of
from migrate.lua.translate.context import Context
from migrate.lua.translate.memory import (
    FLOAT,
    converted,
    counts,
    dtype_of,
    fitted,
    held,
    put,
    read,
    realised,
    shape_of,
    value_of,
)
from migrate.lua.translate.operations.rules import (
    Update,
    axis,
    is_constant,
    operands,
    pointwise,
    rule,
)
from migrate.lua.translate.values import Content, Number, Ref


def _constant(x: Ref) -> Any:
    content = x["view"].cell["value"]
    return content.fill if content.node is None else None


def _scaled(scale: Any, term: Expression) -> tuple[str, Expression]:
    """The sign and the size of `scale * term`."""
    if type(scale) in (int, float) and scale < 0:
        return "-", _scaled(-scale, term)[1]
    return "+", term if is_constant(scale, 1) else code("{0} * {1}", scale, term)


def summed(cx: Context, x: Ref, scale: Any, template: str, *others: Any) -> Any:
    """`x + scale * template(others)`."""
    if len(others) == 1 and (
        is_constant(others[0], 0)
        or (isinstance(others[0], Ref) and is_constant(_constant(others[0]), 0))
    ):
        return read(cx, x, to_keep=True)
    if _constant(x) is not None and not any(isinstance(other, Ref) for other in others):
        total = numbers.arithmetic(
            cx, "+", _constant(x), numbers.arithmetic(cx, "*", scale, others[0])
        )
        return replace(read(cx, x), fill=total)
    first, (base, *parts) = operands(cx, x, *others)
    if (
        template == "{0}"
        and type(parts[0]) in (int, float)
        and is_constant(scale, 1)
        and parts[0] < 0
    ):
        scale, parts = -1, [-parts[0]]
    sign, term = _scaled(scale, code(template, *parts))
    if is_constant(base, 0):
        is_copy = sign == "+" and isinstance(others[0], Ref) and term is parts[0]
        kept = fitted(cx, read(cx, others[0], to_keep=True), first.shape) if is_copy else None
        return kept or held(cx, code("{0}" if sign == "+" else "-{0}", term), first.shape)
    node = code(f"{{0}} {sign} {{1}}", base, term)
    return Update(
        Content(first.shape, torch.uint8 if first.dtype == torch.bool else first.dtype, node),
        (sign, term),
    )


def _negative(cx: Context, value: Any) -> Any:
    return numbers.arithmetic(cx, "*", -1, value)


rule("add", "T (n|T)", "in place")(lambda cx, x, y: summed(cx, x, 1, "{0}", y))
rule("add", "T n T", "in place")(lambda cx, x, v, y: summed(cx, x, v, "{0}", y))
rule("csub", "T (n|T)", "in place")(lambda cx, x, y: summed(cx, x, -1, "{0}", y))
rule("csub", "T n T", "in place")(lambda cx, x, v, y: summed(cx, x, _negative(cx, v), "{0}", y))
rule("addcmul", "T T T", "in place")(lambda cx, x, a, b: summed(cx, x, 1, "{0} * {1}", a, b))
rule("addcmul", "T n T T", "in place")(lambda cx, x, v, a, b: summed(cx, x, v, "{0} * {1}", a, b))
rule("addcdiv", "T T T", "in place")(lambda cx, x, a, b: summed(cx, x, 1, "{0} / {1}", a, b))
rule("addcdiv", "T n T T", "in place")(lambda cx, x, v, a, b: summed(cx, x, v, "{0} / {1}", a, b))


@rule("mul", "T n", "in place")
@rule("cmul", "T T", "in place")
def multiplied(cx: Context, x: Ref, y: Any) -> Content:
    if is_constant(y, 1) or (isinstance(y, Ref) and is_constant(_constant(y), 1)):
        return read(cx, x, to_keep=True)
    if _constant(x) is not None and not isinstance(y, Ref):
        return replace(read(cx, x), fill=numbers.arithmetic(cx, "*", _constant(x), y))
    if is_constant(_constant(x), 1):
        return fitted(cx, converted(cx, read(cx, y, to_keep=True), dtype_of(x)), shape_of(x))
    if isinstance(y, Ref) and dtype_of(x) == dtype_of(y) == torch.bool:
        return held(
            cx,
            code("{0} & {1}", value_of(cx, x), fitted(cx, read(cx, y), shape_of(x)).node),
            shape_of(x),
        )
    if (
        isinstance(y, Ref)
        and dtype_of(x) == FLOAT
        and (mask := read(cx, y)).mask
        and counts(mask.shape) == counts(shape_of(x))
    ):
        return held(cx, code("{0} * {1}", value_of(cx, x), mask.mask), shape_of(x))
    return pointwise(cx, "-{0}" if is_constant(y, -1) else "{0} * {1}", x, y)


@rule("div", "T n", "in place")
@rule("cdiv", "T T", "in place")
def _divide(cx: Context, x: Ref, y: Any) -> Content:
    if is_constant(y, 1):
        return read(cx, x, to_keep=True)
    return pointwise(
        cx, "{0} / {1}" if dtype_of(x) == FLOAT else "{0}.div({1}, rounding_mode='trunc')", x, y
    )


def _elementwise(names: str, pattern: str, template: str, style: str = "in place") -> None:
    rule(names, pattern, style)(lambda cx, *given: pointwise(cx, template, *given))


_UNARY = (
    "abs acos asin atan ceil cos cosh exp floor frac lgamma log log1p rsqrt sigmoid sign sin sinh "
    "sqrt tan tanh trunc"
)
for _name in _UNARY.split():
    _elementwise(_name, "T", f"{{0}}.{_name}()")
    rule(_name, "n", "direct")(lambda cx, x, name=_name: scalar_function(cx, name, x))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _elementwise(_name, "T (n|T)", f"{{0}} {_sign} {{1}}", "new")
for _name, _pattern, _template in (
    ("neg", "T", "-{0}"),
    ("cinv", "T", "1 / {0}"),
    ("pow", "T n|n T", "{0} ** {1}"),
    ("cpow", "T T", "{0} ** {1}"),
    ("fmod cfmod mod", "T (n|T)", "{0}.fmod({1})"),
    ("remainder cremainder", "T (n|T)", "{0} % {1}"),
    ("atan2", "T T", "{0}.atan2({1})"),
    ("cmax", "T n", "{0}.clamp(min={1})"),
    ("cmin", "T n", "{0}.clamp(max={1})"),
    ("cmax", "T T", "{0}.clamp(min={1})"),
    ("cmin", "T T", "{0}.clamp(max={1})"),
    ("clamp", "T n n", "{0}.clamp({1}, {2})"),
    ("lerp", "T T n", "{0}.lerp({1}, {2})"),
):
    _elementwise(_name, _pattern, _template)
rule("pow", "n n", "direct")(lambda cx, a, b: numbers.arithmetic(cx, "**", a, b))


_elementwise("round", "T", "round_away({0})")


def scalar_function(cx: Context, name: str, x: Any) -> Any:
    if numbers.is_tensor_valued(x):
        return numbers.computed(cx, f"{{0}}.{name}()", x)
    node = node_of(x)
    if name in ("floor", "ceil") and type(numbers.example(x)) is int:
        return x
    if name == "floor" and isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        return numbers.derived(
            node := code("{0} // {1}", node.left, node.right), cx.example(node), x
        )
    if type(x) in (int, float) and name in ("log", "sqrt", "exp") and x > 0:
        node = code(f"math.{name}({{0}})", x)  # it says more than its digits
        return Number(node, cx.example(node), frozenset())
    return numbers.computed(cx, "abs({0})" if name == "abs" else f"math.{name}({{0}})", x)


def product(cx: Context, a: Ref, b: Ref, template: str = "{0} @ {1}") -> Content:
    left, right = shape_of(a), shape_of(b)
    shape = (*left, *right) if "outer" in template else (*left[:-1], *right[-1:] * (len(right) > 1))
    factors = (realised(cx, converted(cx, read(cx, x), FLOAT)) for x in (a, b))
    return held(cx, code(template, *factors), shape)


def _accumulating(plain: str, adding: str, template: str) -> None:
    def combine(cx: Context, beta: Any, base: Ref, alpha: Any, a: Ref, b: Ref) -> Any:
        term = put(cx, None, product(cx, a, b, template))
        if is_constant(beta, 0):
            return multiplied(cx, term, alpha)
        scaled = base if is_constant(beta, 1) else put(cx, None, multiplied(cx, base, beta))
        found = summed(cx, scaled, alpha, "{0}", term)
        return found.content if isinstance(found, Update) and scaled is not base else found

    rule(plain, "T T")(lambda cx, a, b: product(cx, a, b, template))
    rule(adding, "T T T", "in place")(lambda cx, base, a, b: combine(cx, 1, base, 1, a, b))
    rule(adding, "T n T T", "in place")(lambda cx, base, *rest: combine(cx, 1, base, *rest))
    rule(adding, "n T T T")(lambda cx, beta, base, a, b: combine(cx, beta, base, 1, a, b))
    rule(adding, "n T n T T")(combine)
    rule(adding, "T n n T T", "in place", 0)(
        lambda cx, base, beta, *rest: combine(cx, beta, base, *rest)
    )


_accumulating("mm", "addmm", "{0} @ {1}")
_accumulating("mv", "addmv", "{0} @ {1}")
_accumulating("bmm", "baddbmm", "{0} @ {1}")
_accumulating("ger", "addr", "torch.outer({0}, {1})")
_accumulating("", "addbmm", "({0} @ {1}).sum(0)")


def _plain(names: str, pattern: str, template: str) -> None:
    def run(cx: Context, *given: Any) -> Content:
        return held(
            cx, code(template, *(value_of(cx, x) if isinstance(x, Ref) else x for x in given))
        )

    rule(names, pattern)(run)


for _name in ("diag", "tril", "triu"):
    _plain(_name, "T", f"{{0}}.{_name}()")
    _plain(_name, "T n", f"{{0}}.{_name}({{1}})")
_plain("inverse", "T", "{0}.inverse()")
_plain("nonzero", "T", "{0}.nonzero() + 1")
_plain("multinomial", "T n", "{0}.multinomial({1}) + 1")
_plain("multinomial", "T n b", "{0}.multinomial({1}, {2}) + 1")
rule("renorm", "T n n n", "in place")(
    lambda cx, x, p, d, most: held(
        cx, code("{0}.renorm({1}, {2}, {3})", value_of(cx, x), p, axis(cx, x, d), most), shape_of(x)
    )
)


@rule("cross", "T T n?")
def _cross(cx: Context, a: Ref, b: Ref, dimension: Any = None) -> Content:
    d = axis(cx, a, dimension or counts(shape_of(a)).index(3) + 1)
    return held(
        cx, code("torch.cross({0}, {1}, {2})", value_of(cx, a), value_of(cx, b), d), shape_of(a)
    )
