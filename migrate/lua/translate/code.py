"""Python syntax trees from templates. Text of the user's only ever enters as a constant."""

import ast
import functools
import math
import re
from typing import Any

from migrate.support.python_source import identifier

Expression = Any  # an ast.expr


class Untranslatable(Exception):
    """The evaluator adds the file and the line."""

    place = ""
    # The saved numbers that the pass had changed by then. They may be the keys of a cache.
    changed: tuple[Any, ...] = ()


def node_of(value: Any) -> Expression:
    if isinstance(value, ast.AST):
        return value
    if isinstance(value, list | tuple):
        kind: Any = ast.List if isinstance(value, list) else ast.Tuple
        return kind(list(map(node_of, value)), ast.Load())
    if isinstance(value, float) and not math.isfinite(value):
        return code("math.nan" if math.isnan(value) else "math.inf" if value > 0 else "-math.inf")
    if value == math.pi:
        return code("math.pi")
    if isinstance(value, int | float) and value < 0:
        return ast.UnaryOp(ast.USub(), ast.Constant(-value))
    return ast.Constant(value) if isinstance(value, int | float | str | None) else value.node


@functools.cache
def _template(text: str) -> ast.stmt:
    return ast.parse(re.sub(r"\{(\d+)\}", r"_\1", text)).body[0]


def _filled(node: Any, holes: tuple[Any, ...]) -> Any:
    if isinstance(node, list):
        items: list[Any] = []
        for item in node:
            is_spread = isinstance(item, ast.Starred) and _hole(item.value) is not None
            items += map(node_of, holes[_hole(item.value)]) if is_spread else [_filled(item, holes)]
        return items
    if (number := _hole(node)) is not None:
        return node_of(holes[number])
    if not isinstance(node, ast.AST):
        return node
    return type(node)(**{name: _filled(value, holes) for name, value in ast.iter_fields(node)})


def _hole(node: Any) -> Any:
    return (
        int(node.id[1:]) if isinstance(node, ast.Name) and re.fullmatch(r"_\d+", node.id) else None
    )


def code(template: str, *holes: Any) -> Expression:
    """`code("{0}.sum({1})", x, 1)`. `*{0}` spreads a list."""
    return statement(template, *holes).value


def statement(template: str, *holes: Any) -> Any:
    return _filled(_template(template), holes)


def snake_case(text: str) -> str:
    return identifier(re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[0-9])(?=[A-Z][a-z])", "_", text).lower())


def name(text: str) -> ast.Name:
    return ast.Name(text, ast.Load())


def assign(target: Any, value: Any) -> Any:
    return ast.Assign([name(target) if isinstance(target, str) else target], node_of(value))


def text_of(node: Any) -> str:
    return ast.unparse(ast.fix_missing_locations(node))


def same(a: Any, b: Any) -> bool:
    return a is b or ast.dump(node_of(a)) == ast.dump(node_of(b))


def names_in(node: Any) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def constant_of(node: Any) -> Any:
    """The number that a node is, or None."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        inner = constant_of(node.operand)
        return None if inner is None else -inner
    return (
        node.value if isinstance(node, ast.Constant) and type(node.value) in (int, float) else None
    )


def simplified(node: Expression) -> Expression:
    """A sum of whole numbers with its like terms gathered, so that `i + 1 - 1` is `i`."""
    terms: dict[str, list[Any]] = {}

    def gather(part: Any, factor: int) -> int:
        if isinstance(value := constant_of(part), int):
            return factor * value
        if isinstance(part, ast.UnaryOp) and isinstance(part.op, ast.USub):
            return gather(part.operand, -factor)
        if isinstance(part, ast.BinOp) and isinstance(part.op, ast.Add | ast.Sub):
            sign = 1 if isinstance(part.op, ast.Add) else -1
            return gather(part.left, factor) + gather(part.right, sign * factor)
        if isinstance(part, ast.BinOp) and isinstance(part.op, ast.Mult):
            for number, other in ((part.left, part.right), (part.right, part.left)):
                if isinstance(value := constant_of(number), int):
                    return gather(other, factor * value)
        terms.setdefault(ast.dump(part), [part, 0])[1] += factor
        return 0

    rest, total = gather(node, 1), None
    parts = [(part, factor) for part, factor in terms.values() if factor] + [(None, rest)] * bool(
        rest
    )
    for part, factor in sorted(parts, key=lambda term: term[1] < 0):
        size = abs(factor)
        term = (
            node_of(size) if part is None else part if size == 1 else code("{0} * {1}", size, part)
        )
        template = (
            ("{1}" if factor > 0 else "-{1}")
            if total is None
            else "{0} + {1}"
            if factor > 0
            else "{0} - {1}"
        )
        total = code(template, total, term)
    return node_of(0) if total is None else total
