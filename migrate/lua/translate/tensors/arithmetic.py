"""Elementwise operations."""

import ast
from dataclasses import replace
from functools import partial

from migrate.lua.ir.expressions import code, node_of
from migrate.lua.translate import numbers
from migrate.lua.translate.choices import Slope
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.numbers import is_constant
from migrate.lua.translate.tensors import shapes
from migrate.lua.translate.tensors.contents import (
    MASK,
    as_tensor,
    converted,
    emit_value,
    fitted,
    materialise,
    read,
    value_of,
)
from migrate.lua.translate.tensors.rules import Operand, Style, Sum, operands, pointwise, rule
from migrate.lua.translate.values import FLOAT, Content, Num, Number, Ref

IN_PLACE = Style.IN_PLACE
_UNARY = (
    "acos asin atan ceil cos cosh exp floor frac lgamma log log1p rsqrt sigmoid sign sin sinh tan "
    "tanh trunc"
)
_IN_MATH = {*_UNARY.split(), "sqrt", "log10"} - {"frac", "rsqrt", "sigmoid", "sign"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


def _constant(x: Ref | Num) -> Num | None:
    """The number that a tensor is filled with, or the number itself."""
    return x.view.storage.content.fill if isinstance(x, Ref) else x


def _scaled(scale: Num, term: ast.expr) -> tuple[str, ast.expr]:
    """The sign and the size of `scale * term`."""
    if not isinstance(scale, Number) and scale < 0:
        return "-", _scaled(-scale, term)[1]
    return "+", term if is_constant(scale, 1) else code("{0} * {1}", scale, term)


def summed(cx: Context, x: Ref, scale: Num, template: str, *others: Ref | Num) -> Content | Sum:
    """`x + scale * template(others)`."""
    if len(others) == 1 and is_constant(_constant(others[0]), 0):
        return read(cx, x, to_keep=True)
    scale = scale if x.dtype == FLOAT else numbers.whole(cx, scale)
    if (fill := _constant(x)) is not None and not isinstance(others[0], Ref) and x.dtype == FLOAT:
        total = numbers.plus(cx, fill, numbers.times(cx, scale, others[0]))
        return replace(read(cx, x), fill=total)
    first, (base, *parts) = operands(cx, x, *others)
    if not first.shape:
        return first
    if (
        isinstance(parts[0], int | float)
        and parts[0] < 0
        and not parts[1:]
        and is_constant(scale, 1)
    ):
        scale, parts = -1, [-parts[0]]
    sign, term = _scaled(scale, code(template, *parts))
    if is_constant(base, 0):
        if sign == "+" and isinstance(others[0], Ref) and term is parts[0]:
            return converted(cx, fitted(cx, read(cx, others[0], to_keep=True), x.shape), x.dtype)
        return emit_value(cx, term if sign == "+" else code("-{0}", term), first.shape)
    return Sum(replace(first, node=code(f"{{0}} {sign} {{1}}", base, term)), (sign, term))


def _adding(names: str, sign: int, template: str, operands: str) -> None:
    def plain(cx: Context, x: Ref, *others: Ref | Num) -> Content | Sum:
        return summed(cx, x, sign, template, *others)

    def scaled(cx: Context, x: Ref, scale: Num, *others: Ref) -> Content | Sum:
        return summed(cx, x, numbers.times(cx, sign, scale), template, *others)

    rule(names, f"T {operands}", IN_PLACE)(plain)
    rule(names, f"T n {'T' if template == '{0}' else operands}", IN_PLACE)(scaled)


_adding("add", 1, "{0}", "(n|T)")
_adding("csub", -1, "{0}", "(n|T)")
_adding("addcmul", 1, "{0} * {1}", "T T")
_adding("addcdiv", 1, "{0} / {1}", "T T")


@rule("mul", "T n", IN_PLACE)
@rule("cmul", "T T", IN_PLACE)
def multiplied(cx: Context, x: Ref, y: Ref | Num) -> Content:
    fill = _constant(x)
    if is_constant(_constant(y), 1):
        return read(cx, x, to_keep=True)
    if not isinstance(y, Ref):
        if fill is not None and x.dtype == FLOAT:
            return replace(read(cx, x), fill=numbers.times(cx, fill, y))
        return pointwise(cx, "-{0}" if is_constant(y, -1) else "{0} * {1}", x, y)
    if is_constant(fill, 1):
        return fitted(cx, converted(cx, read(cx, y, to_keep=True), x.dtype), read(cx, x).shape)
    if x.dtype == y.dtype == MASK:
        other = materialise(cx, fitted(cx, read(cx, y), x.shape))
        return emit_value(cx, code("{0} & {1}", value_of(cx, x), other), x.shape, dtype=MASK)
    is_masking = x.dtype == FLOAT and y.view.storage.content.mask is not None
    if is_masking and shapes.is_same(x.shape, y.shape) and (mask := read(cx, y).mask):
        return emit_value(cx, code("{0} * {1}", value_of(cx, x), mask), x.shape)
    return pointwise(cx, "{0} * {1}", x, y)


@rule("div", "T n", IN_PLACE)
@rule("cdiv", "T T", IN_PLACE)
def _divided(cx: Context, x: Ref, y: Ref | Num) -> Content:
    if is_constant(y, 1):
        return read(cx, x, to_keep=True)
    if x.dtype == FLOAT:
        return pointwise(cx, "{0} / {1}", x, y)
    return pointwise(cx, "{0}.div({1}, rounding_mode='trunc')", x, y, is_method=True)


def _elementwise(names: str, pattern: str, template: str, *, is_method: bool = False) -> None:
    def run(cx: Context, *given: Ref | Num) -> Content:
        return pointwise(cx, template, *given, is_method=is_method)

    rule(names, pattern, IN_PLACE)(run)


def _comparison(sign: str, cx: Context, x: Ref, y: Ref | Num) -> Content:
    first, parts = operands(cx, x, y)
    if not first.shape:
        return Content((), MASK)
    return emit_value(cx, code(f"{{0}} {sign} {{1}}", *parts), first.shape, dtype=MASK)


def scalar_function(name: str, cx: Context, x: Num) -> Num:
    """One of `math`'s functions of a single number."""
    if numbers.is_tensor_valued(x) and name in (*_IN_MATH, *_UNARY.split(), "abs"):
        return numbers.computed(cx, f"{{0}}.{name}()", x)
    if name in ("floor", "ceil", "trunc") and numbers.form_of(x) is not None:
        return x
    if name == "floor" and isinstance(x, Number) and x.ratio:
        return numbers.arithmetic(cx, "//", *x.ratio)
    if name == "ceil" and isinstance(x, Number) and x.ratio:
        return numbers.computed(cx, "math.ceil({0} / {1})", *x.ratio)
    if name == "abs":
        return numbers.computed(cx, "abs({0})", x)
    if name not in _IN_MATH:
        raise Untranslatable(f"`{name}` of a number is not translated")
    if not isinstance(x, Number) and name in ("log", "sqrt", "exp") and 0 < x < 700:
        node = code(f"math.{name}({{0}})", x)  # it says more than its digits
        return numbers.number(node, cx.examples.of(node), x)
    return numbers.computed(cx, f"math.{name}({{0}})", x)


for _name in _UNARY.split():
    _elementwise(_name, "T", f"{{0}}.{_name}()")
for _name in (*_UNARY.split(), "abs", "sqrt"):
    rule(_name, "n", Style.DIRECT)(partial(scalar_function, _name))
for _name, _sign in _COMPARISONS.items():
    rule(_name, "T (n|T)")(partial(_comparison, _sign))
_elementwise("neg", "T", "-{0}")
_elementwise("cinv", "T", "1 / {0}")
_elementwise("round", "T", "round_away({0})")
_elementwise("pow", "T n|n T", "{0} ** {1}")
_elementwise("cpow", "T T", "{0} ** {1}")
_elementwise("fmod cfmod mod", "T (n|T)", "{0}.fmod({1})", is_method=True)


@rule("remainder cremainder", "T (n|T)", IN_PLACE)
def _remainder(cx: Context, x: Ref, divisor: Ref | Num) -> Content:
    """Lua's formula gives 0 for `1 % 0.1`, where PyTorch's exact remainder is almost 0.1."""
    template = "{0} - {1} * ({0} / {1}).floor()" if x.dtype == FLOAT else "{0} % {1}"
    return pointwise(cx, template, x, divisor, is_method=True)


@rule("pow", "n n", Style.DIRECT)
def _power(cx: Context, base: Num, exponent: Num) -> Num:
    return numbers.arithmetic(cx, "**", base, exponent)


@rule("round", "n", Style.DIRECT)
def _rounded(cx: Context, x: Num) -> Num:
    if numbers.is_tensor_valued(x):
        return numbers.computed(cx, "round_away({0})", x)
    return numbers.computed(cx, "int(math.copysign(math.floor(abs({0}) + 0.5), {0}))", x)


def _of_two_tensors(template: str, cx: Context, a: Ref, b: Ref, *rest: Num) -> Content:
    other = materialise(cx, fitted(cx, read(cx, b), a.shape))
    return emit_value(cx, code(template, value_of(cx, a), other, *rest), a.shape)


rule("atan2", "T T", IN_PLACE)(partial(_of_two_tensors, "{0}.atan2({1})"))
rule("lerp", "T T n", IN_PLACE)(partial(_of_two_tensors, "{0}.lerp({1}, {2})"))


def spelling(cx: Context, slope: Slope, usual: str, other: str) -> str:
    """The usual template for a function with a kink, or the one with the slope that was chosen."""
    if cx.is_backward:
        return usual
    cx.slopes.add(slope)
    return other if slope in cx.choices.slopes else usual


@rule("abs", "T", IN_PLACE)
def _absolute(cx: Context, x: Ref) -> Content:
    rising = "torch.where({0} >= 0, {0}, -{0})"
    return pointwise(cx, spelling(cx, Slope.RISING_ABS, "{0}.abs()", rising), x)


@rule("sqrt", "T", IN_PLACE)
def _root(cx: Context, x: Ref) -> Content:
    return pointwise(cx, spelling(cx, Slope.FLAT_ROOT, "{0}.sqrt()", "guarded_sqrt({0})"), x)


@rule("cmax", "T (n|T)", IN_PLACE)
def _at_least(cx: Context, x: Ref, bound: Ref | Num) -> Content:
    flat = "{0}.relu()" if is_constant(bound, 0) else "torch.where({0} > {1}, {0}, {1})"
    template = spelling(cx, Slope.FLAT_AT_BOUNDS, "{0}.clamp(min={1})", flat)
    return pointwise(cx, template, x, bound, is_method=True)


@rule("cmin", "T (n|T)", IN_PLACE)
def _at_most(cx: Context, x: Ref, bound: Ref | Num) -> Content:
    flat = "torch.where({0} < {1}, {0}, {1})"
    template = spelling(cx, Slope.FLAT_AT_BOUNDS, "{0}.clamp(max={1})", flat)
    return pointwise(cx, template, x, bound, is_method=True)


@rule("clamp", "T n n", IN_PLACE)
def _clamped(cx: Context, x: Ref, low: Num, high: Num) -> Content:
    if numbers.example(low) > numbers.example(high) and not cx.is_hypothetical:
        raise Untranslatable("the lower bound of `clamp` is above the upper one")
    if not any(map(numbers.is_tensor_valued, (low, high))):
        flat = "F.hardtanh({0}, {1}, {2})"
        template = spelling(cx, Slope.FLAT_AT_BOUNDS, "{0}.clamp({1}, {2})", flat)
        return pointwise(cx, template, x, low, high)
    bounds: list[Operand] = [as_tensor(cx, low), as_tensor(cx, high)]
    node = code("{0}.clamp({1}, {2})", value_of(cx, x), *map(node_of, bounds))
    return emit_value(cx, node, x.shape)
