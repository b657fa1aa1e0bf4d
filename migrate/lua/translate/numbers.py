"""Arithmetic and comparison of Lua's numbers, which may be known now or only at run time."""

import ast
import math
import operator
from typing import Any

import torch

from migrate.lua.translate.code import (
    Untranslatable,
    code,
    constant_of,
    names_in,
    node_of,
    same,
    simplified,
    text_of,
)
from migrate.lua.translate.context import Context
from migrate.lua.translate.values import Number

_ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": operator.mod,
    "**": operator.pow,
    "//": operator.floordiv,
}
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<=", "==": "==", "!=": "!="}


def is_number(value: Any) -> bool:
    return type(value) in (int, float) or (isinstance(value, Number) and not is_truth(value))


def is_truth(value: Number) -> bool:
    return isinstance(value.example, bool) or getattr(value.example, "dtype", None) == torch.bool


def is_tensor_valued(value: Any) -> bool:
    return isinstance(value, Number) and isinstance(value.example, torch.Tensor)


def example(value: Any) -> Any:
    return value.example if isinstance(value, Number) else value


def plain(value: Any) -> Any:
    """A whole float as an int."""
    return (
        int(value)
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53
        else value
    )


def derived(node: Any, value: Any, *operands: Any, least: float | None = None) -> Any:
    if (number := constant_of(node)) is not None:
        return number
    causes = [x.fixed_by for x in operands if isinstance(x, Number)]
    fixed_by = None if None in causes else frozenset().union(*filter(None, causes))
    return Number(node, value, fixed_by, least)


def computed(cx: Context, template: str, *operands: Any) -> Any:
    node = code(template, *operands)
    value = cx.example(node)
    return (
        derived(node, value, *operands)
        if any(isinstance(x, Number) for x in operands)
        else plain(value)
    )


def is_fixed(value: Any) -> bool:
    return not isinstance(value, Number) or value.fixed_by is not None


def fixed(cx: Context, value: Any, role: str = "a number") -> Any:
    """The value as a constant. The code is then right only for these settings."""
    if not isinstance(value, Number):
        return value
    if value.fixed_by is None:
        raise Untranslatable(f"{role} depends on the input")
    cx.folded |= value.fixed_by
    return plain(value.example)


def decided(cx: Context, truth: Number) -> bool:
    """A test of the settings. The code is right for all that give the same answer."""
    is_plain = names_in(truth.node) == {"self"} and "(" not in text_of(truth.node)
    if not is_plain or (
        isinstance(truth.node, ast.Compare) and truth.example and " == " in text_of(truth.node)
    ):
        return bool(fixed(cx, truth))
    holds = truth.node if truth.example else negation(truth).node
    cx.assumed[text_of(holds)] = holds
    return bool(truth.example)


def _least(value: Any) -> Any:
    return value.least if isinstance(value, Number) else value


def arithmetic(cx: Context, sign: str, a: Any, b: Any) -> Any:
    if not (is_number(a) and is_number(b)):
        raise Untranslatable(f"`{sign}` is used on something that is no number")
    if not (isinstance(a, Number) or isinstance(b, Number)):
        doubles = (torch.tensor(x, dtype=torch.float64) for x in (a, b))
        return plain(_ARITHMETIC[sign](*doubles).item())
    if (sign in "+-" and b == 0) or (sign in ("*", "/", "**") and b == 1):
        return a
    if (sign == "+" and a == 0) or (sign == "*" and a == 1):
        return b
    node, least = code(f"{{0}} {sign} {{1}}", a, b), None
    if sign == "*" and a == -1:
        node = code("-{0}", b)
    if sign in ("+", "-", "*") and type(example(a)) is type(example(b)) is int:
        node, low, high = simplified(node), _least(a), _least(b)
        is_bounded = low is not None and high is not None
        if is_bounded and (
            sign == "+" or (sign == "*" and min(low, high) >= 0) or (type(b) is int and sign == "-")
        ):
            least = _ARITHMETIC[sign](low, high)
    try:
        value = _ARITHMETIC[sign](example(a), example(b))
    except ArithmeticError:
        value = math.nan
    return derived(node, value, a, b, least=least)


def compare(cx: Context, sign: str, a: Any, b: Any) -> Any:
    if not (isinstance(a, Number) or isinstance(b, Number)):
        return _COMPARISONS[sign](a, b)
    if not isinstance(a, Number):
        return compare(cx, _MIRRORED[sign], b, a)
    if is_truth(a) and isinstance(b, bool):
        return a if b == (sign == "==") else negation(a)
    if not is_number(b) and not isinstance(b, Number):
        return sign == "!="
    if same(a, b) and not is_tensor_valued(a):
        return _COMPARISONS[sign](0, 0)
    is_bounded = a.least is not None and not isinstance(b, Number)
    if is_bounded and (b < a.least or (b == a.least and sign in ("<", ">="))):
        return _COMPARISONS[sign](_least(a), b)
    return derived(
        code(f"{{0}} {sign} {{1}}", a, b), _COMPARISONS[sign](a.example, example(b)), a, b
    )


def negation(truth: Number) -> Number:
    node = truth.node
    opposites: dict[Any, Any] = {ast.Eq: ast.NotEq, ast.NotEq: ast.Eq}
    if not is_tensor_valued(truth) and truth.fixed_by:  # a setting is no NaN
        opposites |= {ast.Lt: ast.GtE, ast.GtE: ast.Lt, ast.Gt: ast.LtE, ast.LtE: ast.Gt}
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        node = node.operand
    elif isinstance(node, ast.Compare) and type(node.ops[0]) in opposites:
        node = ast.Compare(node.left, [opposites[type(node.ops[0])]()], node.comparators)
    else:
        node = code("not {0}", node)
    return Number(node, not truth.example, truth.fixed_by)


def whole(cx: Context, value: Any) -> Any:
    """As a size or an index, which Torch7 truncated."""
    if not is_number(value):
        raise Untranslatable("a size or an index is no number")
    if not isinstance(value, Number):
        return int(value)
    if type(value.example) is int:
        return value
    node = node_of(value)
    is_ratio = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)
    if is_ratio and type(cx.example(node.left)) is type(cx.example(node.right)) is int:
        return derived(code("{0} // {1}", node.left, node.right), int(value.example), value)
    return derived(code("int({0})", node), int(value.example), value)


def product(cx: Context, factors: Any) -> Any:
    total: Any = 1
    for factor in factors:
        total = arithmetic(cx, "*", total, factor)
    return total
