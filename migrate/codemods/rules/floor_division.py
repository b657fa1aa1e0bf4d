"""In Python 2, `/` between integers rounded down (PEP 238)."""

import ast
from collections.abc import Iterator

from migrate.codemods.analysis.integers import may_be_integer, must_be_integer
from migrate.codemods.context import Division, File
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import is_argument_of
from migrate.codemods.registry import Example, if_python_2, rule, unless_current


@rule(
    "PY006",
    Example(
        """
        print "middle"
        middle = taps[len(taps) / 2]
        """,
        """
        print("middle")
        middle = taps[len(taps) // 2]
        """,
    ),
    when=lambda age: if_python_2(age) or unless_current(age),
    prefilter=("/",),
)
def check(file: File) -> Iterator[Match]:
    """`/` between integers in Python 2.

    It becomes `//` where both sides are provably integers, or where only an integer would do, as
    in an index or a size. In any other project that is not current, it takes both. A division of
    settings or arguments of unknown type is reported: if both are integers, write `//`.
    """
    updates = file.module.nodes(ast.AugAssign) if file.floors is not False else []
    nodes: list[ast.BinOp | ast.AugAssign] = [*file.module.nodes(ast.BinOp), *updates]
    for node in nodes:
        if not isinstance(node.op, ast.Div):
            continue
        is_needed = must_be_integer(file, node)
        if file.floors is False and not is_needed:
            continue
        division = file.division(node)
        sides = [division.left, division.right]
        if any(side.is_float or side.is_tensor for side in sides):
            continue
        are_whole = all(side.kind == "int" or side.dtype == "int" for side in sides)
        if file.floors is False:
            is_floor = are_whole
        else:  # in a file that is ported already, a division of integers may well be a new one
            is_floor = is_needed or bool(are_whole and file.floors and not file.is_python_ported)
        if is_floor:
            at = file.operator_start(division.dividend)
            message = "`/` rounded down in Python 2."
            yield Match(node, message, [Edit(at, at, "/")], unsafe=not file.is_old_code)
        elif (are_whole or _is_doubtful(file, division)) and not _is_rounded(file, node):
            yield Match(node, "If both sides are integers, Python 2 rounded down: write `//`.")


def _is_doubtful(file: File, division: Division) -> bool:
    if not file.floors:
        return False
    return may_be_integer(file, division.dividend) and may_be_integer(file, division.divisor)


def _is_rounded(file: File, node: ast.AST) -> bool:
    return is_argument_of(file.module, node, "int")
