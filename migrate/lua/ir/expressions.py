"""Builds and takes apart Python expressions. Text of the user's only ever enters as a constant."""

from __future__ import annotations

import ast
import functools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeAlias


class Coded(Protocol):
    @property
    def node(self) -> ast.expr: ...


Hole: TypeAlias = "ast.expr | Coded | int | float | str | Sequence[Hole] | None"
Rewrite = Callable[[ast.expr], ast.expr]


def node_of(value: Hole) -> ast.expr:
    if isinstance(value, ast.expr):
        return value
    if value is None or isinstance(value, bool | str):
        return ast.Constant(value)
    if isinstance(value, int | float):
        return _number(value)
    if isinstance(value, tuple):
        return ast.Tuple(list(map(node_of, value)), ast.Load())
    if isinstance(value, Sequence):
        return ast.List(list(map(node_of, value)), ast.Load())
    return value.node


def _number(value: float) -> ast.expr:
    if value < 0:
        return ast.UnaryOp(ast.USub(), _number(-value))
    if math.isnan(value):
        return code("math.nan")
    if math.isinf(value):
        return code("math.inf")
    return code("math.pi") if value == math.pi else ast.Constant(value)


@functools.cache
def _template(text: str) -> ast.expr:
    return ast.parse(re.sub(r"\{(\d+)\}", r"_\1", text), mode="eval").body


def _hole_number(node: ast.AST) -> int | None:
    if isinstance(node, ast.Name) and node.id[0] == "_" and node.id[1:].isdigit():
        return int(node.id[1:])
    return None


def _filled(node: ast.AST, holes: Sequence[Hole]) -> ast.AST:
    if (number := _hole_number(node)) is not None:
        return node_of(holes[number])
    fields: dict[str, object] = {}
    for key, part in ast.iter_fields(node):
        if isinstance(part, list):
            fields[key] = [item for old in part for item in _spread(old, holes)]
        else:
            fields[key] = _filled(part, holes) if isinstance(part, ast.AST) else part
    return type(node)(**fields)


def _spread(node: ast.AST, holes: Sequence[Hole]) -> list[ast.AST]:
    if isinstance(node, ast.Starred) and (number := _hole_number(node.value)) is not None:
        items = holes[number]
        if isinstance(items, Sequence):
            return list(map(node_of, items))
    return [_filled(node, holes)]


def code(template: str, *holes: Hole) -> ast.expr:
    """Fill a template, as in `code("{0}.sum({1})", x, 1)`. `*{0}` spreads a list."""
    found = _filled(_template(template), holes)
    assert isinstance(found, ast.expr)
    return found


def name(text: str) -> ast.Name:
    return ast.Name(text, ast.Load())


def own_field(key: str) -> ast.Attribute:
    return ast.Attribute(name("self"), key, ast.Load())


def text_of(node: ast.expr) -> str:
    return ast.unparse(node)


def same(a: Hole, b: Hole) -> bool:
    """Whether two expressions are built alike."""
    return a is b or ast.dump(node_of(a)) == ast.dump(node_of(b))


def name_of(node: ast.AST | None) -> str | None:
    """The variable that a node is, or None."""
    return node.id if isinstance(node, ast.Name) else None


def field_name(node: ast.AST | None) -> str | None:
    """`key` for the node `self.key`, and None for any other."""
    if isinstance(node, ast.Attribute) and name_of(node.value) == "self":
        return node.attr
    return None


def names_in(node: ast.expr) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def fields_in(nodes: Iterable[ast.expr]) -> list[str]:
    """The attributes of `self` that the nodes read, each once."""
    found = (field_name(part) for node in nodes for part in ast.walk(node))
    return list(dict.fromkeys(filter(None, found)))


def constant_of(node: ast.AST | None) -> int | float | None:
    """The number that a node is, or None."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        inner = constant_of(node.operand)
        return None if inner is None else -inner
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return None if isinstance(node.value, bool) else node.value
    return None


class MethodCall(NamedTuple):
    owner: ast.expr
    method: str
    arguments: list[ast.expr]
    keywords: list[ast.keyword]


def method_call(node: ast.AST | None, *methods: str) -> MethodCall | None:
    """The parts of `owner.method(...)`, if it calls one of `methods`, or any if none is given."""
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
        return None
    if methods and node.func.attr not in methods:
        return None
    return MethodCall(node.func.value, node.func.attr, node.args, node.keywords)


def arguments_of(node: ast.AST | None, function: str) -> list[ast.expr] | None:
    """The arguments, if the node calls the plain function of this name."""
    if isinstance(node, ast.Call) and name_of(node.func) == function:
        return node.args
    return None


def operands_of(node: ast.AST | None, sign: type[ast.operator]) -> tuple[ast.expr, ast.expr] | None:
    if isinstance(node, ast.BinOp) and isinstance(node.op, sign):
        return node.left, node.right
    return None


def negated(test: ast.expr) -> ast.expr:
    """`not test`, in its shortest spelling. An order is not turned round, because of NaN."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return test.operand
    if isinstance(test, ast.Compare) and len(test.ops) == 1:
        for pair in ((ast.Eq, ast.NotEq), (ast.Is, ast.IsNot), (ast.In, ast.NotIn)):
            for sign, opposite in (pair, pair[::-1]):
                if isinstance(test.ops[0], sign):
                    return ast.Compare(test.left, [opposite()], test.comparators)
    return code("not {0}", test)


def rewritten(node: ast.expr, change: Rewrite) -> ast.expr:
    """Apply `change` from the leaves up. A part in which nothing changes stays the same object."""
    found = _rewritten(node, change)
    assert isinstance(found, ast.expr)
    return found


def _rewritten(node: object, change: Rewrite) -> object:
    if isinstance(node, list):
        items = [_rewritten(item, change) for item in node]
        return node if items == node else items
    if not isinstance(node, ast.AST):
        return node
    fields = {key: _rewritten(part, change) for key, part in ast.iter_fields(node)}
    if any(part is not getattr(node, key) for key, part in fields.items()):
        node = type(node)(**fields)
    return change(node) if isinstance(node, ast.expr) else node


def substitution(values: dict[str, ast.expr]) -> Rewrite:
    """The rewrite that puts these values in the place of their variables."""
    return lambda node: values.get(name_of(node) or "", node)


def gathered(node: ast.expr) -> ast.expr:
    """A sum of whole numbers with its like terms gathered, so that `i + 1 - 1` is `i`."""
    terms: dict[str, tuple[ast.expr, int]] = {}
    rest = _gather(node, 1, terms)
    parts = [(_times(abs(n), part), n > 0) for part, n in terms.values() if n]
    if rest:
        parts.append((node_of(abs(rest)), rest > 0))
    if not parts:
        return node_of(0)
    (total, is_added), *others = sorted(parts, key=lambda part: not part[1])
    total = total if is_added else code("-{0}", total)
    for term, is_added in others:
        total = code("{0} + {1}" if is_added else "{0} - {1}", total, term)
    return total


def _times(factor: int, node: ast.expr) -> ast.expr:
    return node if factor == 1 else code("{0} * {1}", factor, node)


def _gather(node: ast.expr, factor: int, terms: dict[str, tuple[ast.expr, int]]) -> int:
    """Add `factor * node` to the terms, and give its constant part."""
    if isinstance(value := constant_of(node), int):
        return factor * value
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return _gather(node.operand, -factor, terms)
    if pair := operands_of(node, ast.Add):
        return _gather(pair[0], factor, terms) + _gather(pair[1], factor, terms)
    if pair := operands_of(node, ast.Sub):
        return _gather(pair[0], factor, terms) + _gather(pair[1], -factor, terms)
    if pair := operands_of(node, ast.Mult):
        for number, other in (pair, pair[::-1]):
            if isinstance(value := constant_of(number), int):
                return _gather(other, factor * value, terms)
    first, count = terms.get(key := ast.dump(node), (node, 0))
    terms[key] = first, count + factor
    return 0
