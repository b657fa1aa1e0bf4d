"""Spells an expression in a shorter way.

Before:  a + -b * c;  x.unsqueeze(0).reshape(n);  (i + 1) - 1;  F.linear(x, w, None)
After:   a - b * c;   x.reshape(n);               i;            F.linear(x, w)
"""

import ast

from migrate.lua.ir.expressions import (
    arguments_of,
    code,
    constant_of,
    method_call,
    operands_of,
    same,
)

_RESHAPES = ("reshape", "reshape_as", "unsqueeze", "squeeze")
_DEFAULTS = {5: (0, 0), 4: (1, 1), 3: None}


def shorter(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        return _sum(node)
    if isinstance(node, ast.Attribute) and node.attr == "shape":
        made = method_call(node.value, "new_zeros", "new_ones")
        if made and isinstance(made.arguments[0], ast.Tuple):
            return made.arguments[0]
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return without_sign(node.operand) or node
    return _call(node) if isinstance(node, ast.Call) else node


def without_sign(node: ast.expr) -> ast.expr | None:
    """`a` for `-a`, and `a * b` for `-a * b`. None for anything else."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return node.operand
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div):
        left = without_sign(node.left)
        return left and ast.BinOp(left, node.op, node.right)
    return None


def _sum(node: ast.BinOp) -> ast.expr:
    left, right, adds = node.left, node.right, isinstance(node.op, ast.Add)
    undone = operands_of(left, ast.Sub if adds else ast.Add)
    if undone and constant_of(right) == constant_of(undone[1]) == 1 and _is_whole(undone[0]):
        return undone[0]
    if adds and (term := without_sign(right)):
        return code("{0} - {1}", left, term)
    if adds and (term := without_sign(left)):
        return code("{0} - {1}", right, term)
    return node


def _is_whole(node: ast.expr) -> bool:
    """Whether it gives positions. Adding 1 to a float and taking it off again would round."""
    is_indices = isinstance(node, ast.Attribute) and node.attr == "indices"
    return (
        is_indices
        or arguments_of(node, "ranking") is not None
        or method_call(node, "nonzero", "multinomial", "long") is not None
    )


def _call(node: ast.Call) -> ast.expr:
    call = method_call(node)
    if call is None:
        return node
    if call.method in ("conv2d", "linear"):
        arguments = list(call.arguments)
        while len(arguments) in _DEFAULTS and same(arguments[-1], _DEFAULTS[len(arguments)]):
            arguments.pop()
        return ast.Call(node.func, arguments, call.keywords)
    inner = method_call(call.owner)
    if call.method in ("reshape", "reshape_as") and inner and inner.method in _RESHAPES:
        return code(f"{{0}}.{call.method}(*{{1}})", inner.owner, call.arguments)
    if inner and inner.method == call.method and call.method in ("long", "bool", "clone"):
        return call.owner
    if call.method == "clone" and _is_new(call.owner):
        return call.owner
    return node


def _is_new(node: ast.expr) -> bool:
    """Whether it makes a tensor of its own, which autograd does not keep."""
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub | ast.Mult)
