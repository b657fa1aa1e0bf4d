"""Writes statements as lines of Python."""

import ast
import re

from migrate.lua.ir.expressions import text_of
from migrate.lua.ir.statements import (
    Assign,
    Block,
    Break,
    Comment,
    For,
    If,
    Raise,
    Return,
    SetField,
    Statement,
    Store,
    Unpack,
    Valued,
    While,
    code_in,
)

INDENT = "    "
_LONGEST_COMMENT = 200
# What Python or a linter would take for an order.
_DIRECTIVE = re.compile(r"(?i)coding[:=]|\bnoqa\b|\b(type|fmt|ruff|isort|yapf|mypy|pragma) *:")


def lines_of(block: Block, indent: str = "") -> list[str]:
    lines = [indent + line for statement in block for line in _lines(statement)]
    return lines if code_in(block) else [*lines, f"{indent}pass"]


def _lines(statement: Statement) -> list[str]:
    match statement:
        case Comment():
            text = "".join(filter(str.isprintable, statement.text))[:_LONGEST_COMMENT]
            return [] if _DIRECTIVE.search(text) else [f"# {text}"]
        case If():
            return _branch(statement)
        case For():
            head = f"for {statement.target} in {text_of(statement.value)}:"
            return [head, *lines_of(statement.body, INDENT)]
        case While():
            return [f"while {text_of(statement.value)}:", *lines_of(statement.body, INDENT)]
    return [_line(statement)]


def _branch(statement: If) -> list[str]:
    lines = [f"if {text_of(statement.value)}:", *lines_of(statement.then, INDENT)]
    if len(statement.otherwise) == 1 and isinstance(statement.otherwise[0], If):
        first, *others = _branch(statement.otherwise[0])
        return [*lines, f"el{first}", *others]
    if statement.otherwise:
        return [*lines, "else:", *lines_of(statement.otherwise, INDENT)]
    return lines


def _line(statement: Statement) -> str:
    match statement:
        case Break():
            return "break"
        case Raise():
            return f"raise {statement.error.__name__}({statement.message!r})"
        case Assign():
            return f"{statement.target} = {text_of(statement.value)}"
        case Unpack() if len(statement.targets) == 1:
            return f"({statement.targets[0]},) = {text_of(statement.value)}"
        case Unpack():
            return f"{', '.join(statement.targets)} = {text_of(statement.value)}"
        case Store():
            return f"{text_of(statement.place)} {statement.sign}= {text_of(statement.value)}"
        case SetField():
            key = f"{statement.key}.data" if statement.is_parameter else statement.key
            return f"{text_of(statement.owner)}.{key} = {text_of(statement.value)}"
        case Return(value=ast.Tuple(elts=[_, _, *_] as items)):
            return f"return {', '.join(map(text_of, items))}"
        case Return():
            return f"return {text_of(statement.value)}"
    assert isinstance(statement, Valued)
    return text_of(statement.value)
