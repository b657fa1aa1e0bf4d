"""Lua's functions as typed syntax trees. A node is equal only to itself, so it names a place."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from tree_sitter import Node

from migrate.loaders.objects import plain_number
from migrate.lua.syntax import (
    clean_source,
    descendants,
    field_of,
    node_text,
    parse_tree,
    parts_of,
    sign_of,
)

_ESCAPES = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_TESTS = ("not", "==", "~=", "<", "<=", ">", ">=")
_KEYWORDS = {"nil": None, "true": True, "false": False}


@dataclass(frozen=True, eq=False)
class Literal:
    value: bool | int | float | str | None


@dataclass(frozen=True, eq=False)
class Name:
    """A variable, or `...`."""

    name: str


@dataclass(frozen=True, eq=False)
class Index:
    owner: Expression
    key: Expression


@dataclass(frozen=True, eq=False)
class Call:
    """`callee(arguments)`, or with a method `callee:method(arguments)`."""

    callee: Expression
    method: str | None
    arguments: list[Expression]


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    parameters: list[str]
    body: Block
    lines: range


@dataclass(frozen=True, eq=False)
class TableLiteral:
    items: list[Expression]
    fields: list[tuple[Expression, Expression]]


@dataclass(frozen=True, eq=False)
class Unary:
    sign: str
    operand: Expression


@dataclass(frozen=True, eq=False)
class Binary:
    sign: str
    left: Expression
    right: Expression


@dataclass(frozen=True, eq=False)
class Bracketed:
    """Brackets keep only the first of several results."""

    inner: Expression


Expression = Literal | Name | Index | Call | Function | TableLiteral | Unary | Binary | Bracketed


@dataclass(frozen=True, eq=False)
class Statement:
    line: int


@dataclass(frozen=True, eq=False)
class Local(Statement):
    names: list[str]
    values: list[Expression]


@dataclass(frozen=True, eq=False)
class Assignment(Statement):
    targets: list[Expression]
    values: list[Expression]


@dataclass(frozen=True, eq=False)
class CallStatement(Statement):
    call: Expression


@dataclass(frozen=True, eq=False)
class Return(Statement):
    values: list[Expression]


@dataclass(frozen=True, eq=False)
class Break(Statement):
    pass


@dataclass(frozen=True, eq=False)
class Do(Statement):
    body: Block


@dataclass(frozen=True, eq=False)
class If(Statement):
    test: Expression
    then: Block
    otherwise: Block


@dataclass(frozen=True, eq=False)
class NumericFor(Statement):
    name: str
    first: Expression
    last: Expression
    step: Expression
    body: Block


@dataclass(frozen=True, eq=False)
class GenericFor(Statement):
    names: list[str]
    sources: list[Expression]
    body: Block


@dataclass(frozen=True, eq=False)
class Loop(Statement):
    """`while` and `repeat`. Their test is an `if` in the body, which breaks."""

    body: Block


@dataclass(frozen=True, eq=False)
class Comment(Statement):
    text: str
    is_trailing: bool


@dataclass(frozen=True, eq=False)
class Unsupported(Statement):
    kind: str


Block = list[Statement]
_WithBody = Do | NumericFor | GenericFor | Loop


def is_same_place(a: Expression, b: Expression) -> bool:
    """Whether both spell one variable or field, as the two in `self.mask = self.mask or ...`."""
    if isinstance(a, Name) and isinstance(b, Name):
        return a.name == b.name
    if isinstance(a, Literal) and isinstance(b, Literal):
        return a.value == b.value
    if isinstance(a, Index) and isinstance(b, Index):
        return is_same_place(a.owner, b.owner) and is_same_place(a.key, b.key)
    return False


def is_boolean(node: Expression) -> bool:
    """Whether it is made of comparisons and negations, and so gives true or false."""
    if isinstance(node, Bracketed):
        return is_boolean(node.inner)
    if isinstance(node, Binary) and node.sign in ("and", "or"):
        return is_boolean(node.left) and is_boolean(node.right)
    return isinstance(node, Unary | Binary) and node.sign in _TESTS


def can_return(block: Block) -> bool:
    for statement in block:
        if isinstance(statement, Return):
            return True
        if isinstance(statement, If) and can_return([*statement.then, *statement.otherwise]):
            return True
        if isinstance(statement, _WithBody) and can_return(statement.body):
            return True
    return False


def function_at(file: Path, first: int, last: int, name: str = "") -> Function | None:
    """The function on these lines. Among several, `name` chooses, and else none is given."""
    found = _functions(file, file.stat().st_mtime_ns).get((first, last), [])
    named = [function for function in found if function.name == name]
    for options in (found, named):
        if len(options) == 1:
            return options[0]
    return None


@functools.cache
def _functions(file: Path, modified: int) -> dict[tuple[int, int], list[Function]]:
    """By their first and last lines. One that shares them with a function around it is left out."""
    found: dict[tuple[int, int], list[Function]] = {}
    ends: dict[tuple[int, int], int] = {}
    for node in descendants(parse_tree(clean_source(file.read_bytes()))):
        if node.type in ("function_declaration", "function_definition") and not node.has_error:
            lines = node.start_point.row + 1, node.end_point.row + 1
            if node.end_byte > ends.get(lines, 0):
                ends[lines] = node.end_byte
                found.setdefault(lines, []).append(_function(node))
    return found


def _function(node: Node) -> Function:
    parameters = [node_text(part) for part in parts_of(node.child_by_field_name("parameters"))]
    name = node.child_by_field_name("name")
    if name is not None and name.type == "method_index_expression":
        parameters.insert(0, "self")
    own_name = node_text([name, *parts_of(name)][-1]) if name is not None else ""
    lines = range(node.start_point.row + 1, node.end_point.row + 2)
    return Function(own_name, parameters, _block(node, "body"), lines)


def _block(owner: Node, field: str) -> Block:
    """With the comments above the first statement, which tree-sitter puts outside the block."""
    block = owner.child_by_field_name(field)
    if block is None:
        return []
    nodes, before = list(block.named_children), block.prev_sibling
    while before is not None and before.type == "comment":
        nodes.insert(0, before)
        before = before.prev_sibling
    return [statement for node in nodes for statement in _statements(node)]


def _statements(node: Node) -> Block:
    line, parts = node.start_point.row + 1, parts_of(node)
    match node.type:
        case "empty_statement":
            return []
        case "comment":
            before = node.prev_sibling
            is_trailing = before is not None and before.end_point.row + 1 == line
            return [Comment(line, node_text(node).strip("-[]= \t\r\n"), is_trailing)]
        case "variable_declaration" if parts[0].type == "assignment_statement":
            names, values = parts_of(parts[0])
            return [Local(line, list(map(node_text, parts_of(names))), _expressions(values))]
        case "variable_declaration":
            return [Local(line, list(map(node_text, parts_of(parts[0]))), [])]
        case "assignment_statement":
            return [Assignment(line, _expressions(parts[0]), _expressions(parts[1]))]
        case "function_declaration":
            name = field_of(node, "name")
            made = Assignment(line, [_expression(name)], [_function(node)])
            if node.children[0].type == "local":
                return [Local(line, [node_text(name)], []), made]
            return [made]
        case "function_call":
            return [CallStatement(line, _expression(node))]
        case "return_statement":
            return [Return(line, _expressions(parts[0]) if parts else [])]
        case "break_statement":
            return [Break(line)]
        case "do_statement":
            return [Do(line, _block(node, "body"))]
        case "if_statement":
            return _clauses([node, *node.children_by_field_name("alternative")])
        case "for_statement":
            return [_for(line, field_of(node, "clause"), _block(node, "body"))]
        case "while_statement":
            stop = If(line, Unary("not", _field(node, "condition")), [Break(line)], [])
            return [Loop(line, [stop, *_block(node, "body")])]
        case "repeat_statement":
            last = node.end_point.row + 1
            stop = If(last, _field(node, "condition"), [Break(last)], [])
            return [Loop(line, [*_block(node, "body"), stop])]
    return [Unsupported(line, node.type.replace("_", " "))]


def _clauses(clauses: list[Node]) -> Block:
    if not clauses:
        return []
    first = clauses[0]
    if first.type == "else_statement":
        return _block(first, "body")
    then, otherwise = _block(first, "consequence"), _clauses(clauses[1:])
    return [If(first.start_point.row + 1, _field(first, "condition"), then, otherwise)]


def _for(line: int, clause: Node, body: Block) -> Statement:
    if clause.type != "for_numeric_clause":
        names, sources = parts_of(clause)
        return GenericFor(line, list(map(node_text, parts_of(names))), _expressions(sources), body)
    step = _field(clause, "step") if clause.child_by_field_name("step") else Literal(1)
    name = node_text(field_of(clause, "name"))
    return NumericFor(line, name, _field(clause, "start"), _field(clause, "end"), step, body)


def _field(node: Node, name: str) -> Expression:
    return _expression(field_of(node, name))


def _expressions(node: Node) -> list[Expression]:
    return list(map(_expression, parts_of(node)))


def _expression(node: Node) -> Expression:
    match node.type:
        case "identifier" | "vararg_expression" | "global":  # the last is a word of Lua 5.5's
            return Name(node_text(node))
        case "dot_index_expression" | "method_index_expression":
            return Index(_field(node, "table"), Literal(node_text(parts_of(node)[-1])))
        case "bracket_index_expression":
            return Index(_field(node, "table"), _field(node, "field"))
        case "number":
            return Literal(number_in(node_text(node).rstrip("uUlL")))
        case "string":
            return Literal(_text(node))
        case "function_call":
            return _call(field_of(node, "name"), _expressions(field_of(node, "arguments")))
        case "parenthesized_expression":
            return Bracketed(_expression(parts_of(node)[0]))
        case "function_definition":
            return _function(node)
        case "table_constructor":
            return _table(parts_of(node))
        case "unary_expression":
            return Unary(sign_of(node).type, _expression(parts_of(node)[0]))
        case "binary_expression":
            return Binary(sign_of(node).type, _field(node, "left"), _field(node, "right"))
    return Literal(_KEYWORDS[node.type])


def number_in(text: str) -> int | float | None:
    """The number that Lua reads in a text, or None."""
    try:
        return plain_number(float.fromhex(text) if "x" in text.lower() else float(text))
    except ValueError:
        return None


def _call(callee: Node, arguments: list[Expression]) -> Call:
    if callee.type == "method_index_expression":
        return Call(_field(callee, "table"), node_text(field_of(callee, "method")), arguments)
    return Call(_expression(callee), None, arguments)


def _table(entries: list[Node]) -> TableLiteral:
    table = TableLiteral([], [])
    for entry in entries:
        key, value = entry.child_by_field_name("name"), _field(entry, "value")
        if key is None:
            table.items.append(value)
        elif entry.children[0].type == "[":
            table.fields.append((_expression(key), value))
        else:
            table.fields.append((Literal(node_text(key)), value))
    return table


def _text(node: Node) -> str:
    content = node.child_by_field_name("content")
    text = "" if content is None else node_text(content)
    if node_text(node).startswith("["):
        return text.removeprefix("\n")
    return re.sub(r"(?s)\\(\d{1,3}|x[0-9a-fA-F]{2}|z\s*|.)", _unescaped, text)


def _unescaped(found: re.Match[str]) -> str:
    escape = found[1]
    if escape.isdigit():
        return chr(int(escape))
    if escape[0] == "x" and escape[1:]:
        return chr(int(escape[1:], 16))
    return "" if escape[0] == "z" else _ESCAPES.get(escape, escape)
