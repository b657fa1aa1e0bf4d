"""Arithmetic and comparison of Lua's numbers, which may be known now or only at run time."""

import ast
import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeGuard

import torch
from torch import Tensor

from migrate.loaders.objects import plain_number
from migrate.lua.ir.expressions import code, gathered, name, negated, operands_of, same
from migrate.lua.ir.statements import guard
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.forms import Atom, Form, Origin
from migrate.lua.translate.values import (
    FLOAT,
    Facts,
    Length,
    Num,
    Number,
    Pin,
    Setting,
    Truth,
    Unknown,
    Value,
)

_ARITHMETIC: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": operator.mod,
    "**": operator.pow,
    "//": operator.floordiv,
}
_ON_FORMS: dict[str, Callable[[Form, Form], Form]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
}
_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<=", "==": "==", "!=": "!="}
_OPPOSITE = {ast.Lt: ">=", ast.GtE: "<", ast.Gt: "<=", ast.LtE: ">"}


def is_number(value: object) -> TypeGuard[Num]:
    return type(value) in (int, float) or isinstance(value, Number)


def is_constant(value: object, number: float) -> bool:
    return type(value) in (int, float) and value == number


def is_tensor_valued(value: object) -> TypeGuard[Number]:
    return isinstance(value, Number) and isinstance(value.example, Tensor)


def as_number(value: Value, role: str = "a number") -> Num:
    if not is_number(value):
        raise Untranslatable(f"it uses something as {role} that is no number")
    return value


def example(value: Num) -> int | float:
    found = value.example if isinstance(value, Number) else value
    if isinstance(found, Tensor):
        return float(found.flatten()[0]) if found.numel() else 0.0
    return found


def count(value: Num) -> int:
    """The example of a size or an index."""
    found = example(value)
    return int(found) if math.isfinite(found) else 0


def form_of(value: Num) -> Form | None:
    if isinstance(value, Number):
        return value.form
    return Form.of(value) if isinstance(value, int) else None


def is_same(a: Num, b: Num) -> bool:
    """Whether they are equal on every input."""
    if (form := form_of(a)) is not None and form_of(b) is not None:
        return form == form_of(b)
    return same(a, b)


def least(value: Num) -> int | None:
    form = form_of(value)
    return None if form is None else form.least()


def is_never_below(a: Num, b: Num) -> bool:
    left, right = form_of(a), form_of(b)
    bound = None if left is None or right is None else (left - right).least()
    return bound is not None and bound >= 0


def number(node: ast.expr, value: object, *operands: Num | Truth) -> Number:
    """A run-time number that follows from the operands, if any are given, and from nothing else."""
    if not isinstance(value, int | float | Tensor):
        raise Untranslatable("its arithmetic gives no real number on the example")
    form = Form.of(Atom(node)) if type(value) is int else None
    is_data = isinstance(value, Tensor) or any(
        isinstance(x, Number) and x.is_data for x in operands
    )
    return Number(node, value, _pins(operands) if operands else None, form, is_data)


def _pins(operands: Iterable[Num | Truth]) -> frozenset[Pin] | None:
    found: frozenset[Pin] = frozenset()
    for operand in operands:
        if isinstance(operand, Number | Truth):
            if operand.pins is None:
                return None
            found |= operand.pins
    return found


def computed(cx: Context, template: str, *operands: Num) -> Num:
    """The value of some code on numbers, as a constant if they all are."""
    node = code(template, *operands)
    try:
        value = cx.examples.of(node)
    except Untranslatable:
        if not cx.is_hypothetical:
            raise
        value = math.nan
    if isinstance(value, int | float) and not any(isinstance(x, Number) for x in operands):
        return plain_number(float(value))
    return _remembered(cx, number(node, value, *operands), template, operands)


def _remembered(cx: Context, found: Number, template: str, operands: tuple[Num, ...]) -> Number:
    """A function of one or two whole numbers is the same atom wherever it is computed."""
    forms = [form for operand in operands if (form := form_of(operand)) is not None]
    if found.form is None or len(forms) != len(operands) or len(forms) > 2:
        return found
    key = template, forms[0], forms[-1]
    if key not in cx.atoms:
        parts = frozenset(atom for form in forms for atom in form.atoms())
        is_natural = all(is_never_below(x, 0) for x in operands)
        cx.atoms[key] = Atom(code(template, *forms), least=0 if is_natural else None, parts=parts)
    return replace(found, form=Form.of(cx.atoms[key]))


def can_fix(value: Num | Truth) -> bool:
    """Whether the code can be written for its present value."""
    return not isinstance(value, Number | Truth) or value.pins is not None


def is_setting(value: Num | Truth) -> bool:
    """Whether it follows from what the layer saved, and not from the input."""
    if not isinstance(value, Number | Truth):
        return True
    return value.pins is not None and not any(isinstance(pin, Length) for pin in value.pins)


def fixed(cx: Context, value: Num, role: str = "a number") -> int | float:
    """The value as a constant. The code is then right only for what that follows from."""
    if not isinstance(value, Number):
        return value
    if value.pins is None:
        raise Untranslatable(f"{role} depends on the input, or on an earlier call")
    pin_down(cx, value.pins)
    return plain_number(float(example(value)))


def pin_down(cx: Context, pins: Iterable[Pin]) -> None:
    for pin in pins:
        cx.pins.add(pin)
        if isinstance(pin, Length):
            failing = code("{0} != {1}", pin.node, pin.count)
            require(cx, failing, f"{pin.title} must have {pin.count} items")


def require(cx: Context, failing: ast.expr, message: str) -> None:
    """Emit a guard, unless the same one has run."""
    if not any(same(old.heads()[0], failing) and cx.has_run(old) for old in cx.guards):
        cx.guards.append(guard(failing, message))
        cx.block.append(cx.guards[-1])


def decided(cx: Context, test: Truth) -> bool:
    """A test of the settings. The code is right for all that give the same answer."""
    pins = test.pins or frozenset()
    names = {part.id for part in ast.walk(test.node) if isinstance(part, ast.Name)}
    is_plain = names == {"self"} and all(isinstance(pin, Setting) for pin in pins)
    if is_plain and not test.facts(bool(test.example)).equal:
        holding = test.node if test.example else negation(test).node
        if not any(same(holding, old) for old in cx.assumed):
            cx.assumed.append(holding)
    else:
        pin_down(cx, pins)
    return bool(test.example)


def arithmetic(cx: Context, sign: str, a: Num, b: Num) -> Num:
    if not (isinstance(a, Number) or isinstance(b, Number)):
        return plain_number(_in_doubles(sign, a, b))
    if is_constant(b, 0 if sign in ("+", "-") else 1) and sign not in ("%", "//"):
        return a
    if (sign == "+" and is_constant(a, 0)) or (sign == "*" and is_constant(a, 1)):
        return b
    left, right = form_of(a), form_of(b)
    if left is not None and right is not None:
        if sign == "//" and is_constant(b, 1):
            return a
        if sign in _ON_FORMS:
            node = gathered(code(f"{{0}} {sign} {{1}}", a, b))
            return _with_form(
                node, _ON_FORMS[sign](left, right), int(_in_doubles(sign, a, b)), a, b
            )
        if sign in ("/", "//") and (quotient := left.divided(right)) is not None and count(b):
            is_short = len(quotient.atoms()) < 2 and len(quotient.terms) < 2
            node = quotient.node if is_short else code("{0} // {1}", a, b)
            return _with_form(node, quotient, count(a) // count(b), a, b)
    if sign == "*" and is_constant(a, -1):
        return number(code("-{0}", b), -_example_of(b), b)
    node = code(f"{{0}} {sign} {{1}}", a, b)
    if is_tensor_valued(a) or is_tensor_valued(b):
        return number(node, _ARITHMETIC[sign](_as_tensor(a), _as_tensor(b)), a, b)
    value = _in_doubles(sign, a, b)
    if left is not None and right is not None and sign in ("%", "//"):
        found = number(node, int(value) if math.isfinite(value) else 0, a, b)
        return _remembered(cx, found, f"{{0}} {sign} {{1}}", (a, b))
    if left is not None and right is not None and sign == "/":
        return replace(number(node, value, a, b), ratio=(a, b))
    return number(node, value, a, b)


def _example_of(value: Num) -> int | float | Tensor:
    return value.example if isinstance(value, Number) else value


def _as_tensor(value: Num) -> Tensor:
    return torch.as_tensor(_example_of(value), dtype=FLOAT)


def _in_doubles(sign: str, a: Num, b: Num) -> float:
    """As Lua computes it, with infinities and NaN in the place of errors."""
    return float(_ARITHMETIC[sign](_as_tensor(a), _as_tensor(b)))


def _with_form(node: ast.expr, form: Form, value: int, *operands: Num) -> Num:
    if (constant := form.constant()) is not None:
        return constant
    return replace(number(node, value, *operands), form=form)


def plus(cx: Context, a: Num, b: Num) -> Num:
    return arithmetic(cx, "+", a, b)


def minus(cx: Context, a: Num, b: Num) -> Num:
    return arithmetic(cx, "-", a, b)


def times(cx: Context, *factors: Num) -> Num:
    total: Num = 1
    for factor in factors:
        total = arithmetic(cx, "*", total, factor)
    return total


def compare(cx: Context, sign: str, a: Num, b: Num) -> bool | Truth:
    if not isinstance(a, Number):
        if isinstance(b, Number):
            return compare(cx, _MIRRORED[sign], b, a)
        return _COMPARISONS[sign](a, b)
    if (known := _by_bounds(sign, a, b)) is not None:
        return known
    node = code(f"{{0}} {sign} {{1}}", a, b)
    if cx.elementwise_since is not None and (is_tensor_valued(a) or is_tensor_valued(b)):
        return Truth(node, cx.examples.tensor(node))
    forms = filter(None, map(form_of, (a, b)))
    is_state = any(atom.origin is Origin.STATE for form in forms for atom in form.roots())
    found = Truth(
        node, _COMPARISONS[sign](example(a), example(b)), _pins([a, b]), is_state=is_state
    )
    if sign == "==":
        return replace(found, if_true=Facts(equal=((a, b),)))
    if sign == "!=":
        return replace(found, if_false=Facts(equal=((a, b),)))
    return found


def _by_bounds(sign: str, a: Num, b: Num) -> bool | None:
    """The outcome of a comparison of whole numbers, if it is the same on every input."""
    left, right = form_of(a), form_of(b)
    if left is None or right is None:
        return None
    low, above = (left - right).least(), (right - left).least()
    high = None if above is None else -above
    gaps = [gap for gap in (-1, 0, 1) if _may_have_sign(gap, low, high)]
    outcomes = {_COMPARISONS[sign](gap, 0) for gap in gaps}
    return outcomes.pop() if len(outcomes) == 1 else None


def _may_have_sign(sign: int, low: int | None, high: int | None) -> bool:
    reaches_down = low is None or low <= sign
    reaches_up = high is None or high >= sign
    return (reaches_down or sign > 0) and (reaches_up or sign < 0)


def negation(test: Truth) -> Truth:
    node = negated(test.node)
    if isinstance(test.example, Tensor):
        return Truth(code("~{0}", test), ~test.example)
    is_order = isinstance(test.node, ast.Compare) and type(test.node.ops[0]) in _OPPOSITE
    if is_order and test.pins is not None:  # a setting is no NaN
        assert isinstance(test.node, ast.Compare)
        sign = _OPPOSITE[type(test.node.ops[0])]
        node = code(f"{{0}} {sign} {{1}}", test.node.left, test.node.comparators[0])
    if_true, if_false = test.facts(False), test.facts(True)
    return replace(
        test,
        node=node,
        example=not test.example,
        if_true=if_true,
        if_false=if_false,
        may_be_nil=False,
    )


def whole(cx: Context, value: Num) -> Num:
    """The number as a size or an index, which Torch7 truncated."""
    if not isinstance(value, Number):
        if not math.isfinite(value):
            raise Untranslatable("it uses infinity as a whole number")
        return int(value)
    if value.form is not None:
        return value
    if value.ratio and all(is_never_below(x, 0) for x in value.ratio):
        return arithmetic(cx, "//", *value.ratio)
    return number(code("int({0})", value), count(value), value)


def loop_bounds(cx: Context, first: Num, last: Num, step: float) -> tuple[Num, Num, int]:
    """The bounds of a `for` as whole numbers, which give the same rounds."""
    if not isinstance(step, int) or not float(example(first)).is_integer():
        raise Untranslatable("a loop over a size counts in fractions")
    if isinstance(first, Number) and first.form is None and not first.is_data:
        require(cx, code("{0} % 1", first), "a loop that counts in fractions is not translated")
    if form_of(last) is None and not (isinstance(last, Number) and last.ratio and step > 0):
        last = computed(cx, "math.floor({0})" if step > 0 else "math.ceil({0})", last)
    elif isinstance(last, Number) and last.ratio:
        last = arithmetic(cx, "//", *last.ratio)
    return whole(cx, first), whole(cx, last), step


def size_number(
    cx: Context, owner: ast.expr, axis: int, size: int, origin: Origin = Origin.OTHER, low: int = 1
) -> Number:
    """The size of a tensor on one axis, as an atom of its own."""
    atom = Atom(node := code("{0}.size({1})", owner, axis), origin, low, axis)
    cx.measures[node] = frozenset([atom])
    return Number(node, size, form=Form.of(atom))


def undefined_size(cx: Context, reason: Unknown) -> Number:
    """The size of a tensor that the code has lost. Any live code that needs it is refused."""
    variable = cx.variables.new()
    cx.examples.values[variable], cx.undefined[variable] = 1, reason
    atom = Atom(name(variable), Origin.STATE, 0, 0)
    return Number(atom.node, 1, form=Form.of(atom))


def is_offset(node: ast.expr) -> bool:
    """Whether it is like `i + 1`, which is best left open, since an index takes the 1 off again."""
    pair = operands_of(node, ast.Add) or operands_of(node, ast.Sub)
    return pair is not None and isinstance(pair[0], ast.Name) and same(pair[1], 1)


def respelled(value: Num, node: ast.expr) -> Num:
    """The same number, with other code."""
    return replace(value, node=node) if isinstance(value, Number) else value
