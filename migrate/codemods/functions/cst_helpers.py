"""Small libcst helpers for taking a class apart and putting it together."""

from collections.abc import Sequence
from textwrap import dedent

import libcst as cst


def is_name(node: cst.CSTNode, name: str) -> bool:
    return isinstance(node, cst.Name) and node.value == name


def called_method(node: cst.CSTNode) -> cst.Attribute | None:
    """`a.b`, if the node is the statement `a.b(...)`."""
    call = node.value if isinstance(node, cst.Expr) else None
    return (
        call.func if isinstance(call, cst.Call) and isinstance(call.func, cst.Attribute) else None
    )


def statement(code: str, *, blank_lines: int = 0) -> cst.BaseStatement:
    parsed = cst.parse_statement(dedent(code).strip("\n") + "\n")
    return parsed.with_changes(leading_lines=[cst.EmptyLine(indent=False)] * blank_lines)


def body_of(node: cst.FunctionDef | cst.ClassDef) -> list[cst.BaseStatement]:
    """The statements of a definition, also of one written on a single line."""
    if isinstance(node.body, cst.IndentedBlock):
        return list(node.body.body)
    suite = cst.ensure_type(node.body, cst.SimpleStatementSuite)
    return [cst.SimpleStatementLine(suite.body, trailing_whitespace=suite.trailing_whitespace)]


def block(node: cst.FunctionDef | cst.ClassDef, body: Sequence[cst.BaseStatement]) -> cst.BaseSuite:
    is_block = isinstance(node.body, cst.IndentedBlock)
    return node.body.with_changes(body=body) if is_block else cst.IndentedBlock(body)


def with_prologue(method: cst.FunctionDef, lines: Sequence[str]) -> cst.FunctionDef:
    if not lines:
        return method
    body = body_of(method)
    start = int(bool(body) and _is_docstring(body[0]))
    body[start:start] = map(statement, lines)
    return method.with_changes(body=block(method, body))


def _is_docstring(line: cst.BaseStatement) -> bool:
    """libcst's `get_docstring` evaluates the string, and warns about old escapes in it."""
    first = line.body[0] if isinstance(line, cst.SimpleStatementLine) else None
    return isinstance(first, cst.Expr) and isinstance(first.value, cst.BaseString)


def comments_in(node: cst.CSTNode) -> list[cst.EmptyLine]:
    if isinstance(node, cst.Comment):
        return [cst.EmptyLine(comment=node)]
    return [line for child in node.children for line in comments_in(child)]


def leading_lines(node: cst.BaseStatement) -> list[cst.EmptyLine]:
    return list(getattr(node, "leading_lines", ()))


def spaced(
    node: cst.BaseStatement, blank_lines: int, extra: Sequence[cst.EmptyLine] = ()
) -> cst.BaseStatement:
    """The statement after exactly so many blank lines, with its comments and any extra ones."""
    lines = leading_lines(node)
    while lines and not lines[0].comment:
        del lines[0]
    return node.with_changes(
        leading_lines=[*[cst.EmptyLine(indent=False)] * blank_lines, *extra, *lines]
    )
