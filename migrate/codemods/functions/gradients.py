"""How many gradients each `return` of a backward gives."""

import ast

from migrate.codemods.context import File
from migrate.codemods.index.flow import origins
from migrate.codemods.index.module import is_name, last_name, literal

SEVERAL = -1  # a tuple whose length shows only at run time


def count(file: File, value: ast.expr | None, inputs: int | None) -> int | None:
    """A number, SEVERAL, or None if even that is open. `inputs` is None for `*inputs`."""
    if value is None or literal(value) is None:
        return 1
    if isinstance(value, ast.Tuple):
        return SEVERAL if any(isinstance(e, ast.Starred) for e in value.elts) else len(value.elts)
    sources = origins(file.module, value)
    if isinstance(value, ast.IfExp):
        sources = [value.body, value.orelse]
    verdicts = {_is_tuple(file, source) for source in sources}
    if verdicts == {True} or file.value(value).kind == "sequence":
        return SEVERAL
    if True in verdicts:
        return None
    return 1 if verdicts == {False} or inputs == 1 else None


def _is_tuple(file: File, node: ast.expr) -> bool | None:
    value = file.value(node)
    if value.kind == "sequence" or isinstance(node, ast.Tuple):
        return True
    if isinstance(node, ast.Call) and (
        is_name(node.func, "tuple") or last_name(node.func) == "grad"
    ):
        return True
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Mult):
        sides = {_is_tuple(file, node.left), _is_tuple(file, node.right)}
        if sides == {None} and isinstance(node.op, ast.Add):
            return None  # two tensors, or two rows of them
        return True in sides
    is_arithmetic = isinstance(node, ast.BinOp | ast.UnaryOp)
    return False if is_arithmetic or value.is_tensor or value.kind == "none" else None
