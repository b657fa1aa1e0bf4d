"""What the generated statements read and write, and which of them matter."""

import ast
from collections import Counter
from collections.abc import Iterator
from typing import Any

from migrate.lua.translate.code import names_in

Block = list[Any]


def is_loop(statement: Any) -> bool:
    return isinstance(statement, ast.For)


def blocks_of(statement: Any) -> list[Block]:
    return [statement.body, statement.orelse] if isinstance(statement, ast.If | ast.For) else []


def walk(block: Block) -> Iterator[Any]:
    for statement in block:
        yield statement
        for inner in blocks_of(statement):
            yield from walk(inner)


def head_of(statement: Any) -> list[Any]:
    """The expressions of a statement itself, without its blocks and the name that it sets."""
    if isinstance(statement, ast.If | ast.For):
        return [statement.test if isinstance(statement, ast.If) else statement.iter]
    return [statement.value] if set_by_any(statement) else [statement]


def set_by(statement: Any) -> str | None:
    is_plain = isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)
    return statement.targets[0].id if is_plain else None


def set_by_any(statement: Any) -> list[str]:
    """Also by a loop, or by unpacking."""
    target = (
        statement.targets[0]
        if isinstance(statement, ast.Assign)
        else getattr(statement, "target", None)
    )
    return [part.id for part in getattr(target, "elts", [target]) if isinstance(part, ast.Name)]


def stored_by(statement: Any) -> str | None:
    """The variable whose elements a statement changes."""
    target = (
        statement.targets[0]
        if isinstance(statement, ast.Assign)
        else getattr(statement, "target", None)
    )
    owner: Any = target
    while isinstance(target, ast.Subscript) and not isinstance(owner, ast.Name):
        owner = owner.func if isinstance(owner, ast.Call) else owner.value
    return owner.id if isinstance(target, ast.Subscript) else None


def read_by(statement: Any) -> set[str]:
    return set().union(*map(names_in, head_of(statement)))


def is_comment(statement: Any) -> bool:
    return hasattr(statement, "comment")


def _has_code(block: Block) -> bool:
    return any(not isinstance(statement, ast.Pass) for statement in block)


def prune(
    block: Block, live: set[str], at_break: set[str] | None = None, note: Any = None
) -> tuple[Block, set[str]]:
    """The statements that matter, and the variables that are live before them.

    `note` is told each variable that is set, and those that are live then.
    """
    kept: Block = []
    for statement in reversed(block):
        if isinstance(statement, ast.If):
            (then, a), (otherwise, b) = (
                prune(inner, live, at_break, note) for inner in blocks_of(statement)
            )
            if not (_has_code(then) or _has_code(otherwise)):
                continue
            statement, live = (
                ast.If(statement.test, then, otherwise if _has_code(otherwise) else []),
                a | b,
            )
        elif is_loop(statement):
            around = set(live)
            while (
                not (found := prune(statement.body, around, live)[1] - {statement.target.id})
                <= around
            ):
                around |= found
            body, _ = prune(statement.body, around, live, note)
            if not _has_code([s for s in walk(body) if not isinstance(s, ast.If | ast.Break)]):
                continue
            note and note(statement.target.id, around, None)
            statement, live = ast.For(statement.target, statement.iter, body, []), around
        elif isinstance(statement, ast.Break):
            live = set(at_break or ())
        elif target := set_by(statement):
            if target not in live:
                continue
            note and note(target, live, getattr(statement.value, "id", None))
            live = live - {target}
        elif targets := set_by_any(statement):
            for target in targets:
                note and note(target, live | set(targets), None)
            live = live - set(targets)
        elif (target := stored_by(statement)) and target not in live:
            continue
        live = live | read_by(statement)
        kept.append(statement)
    return kept[::-1], live


def rewritten(node: Any, change: Any) -> Any:
    """A copy, with `change` applied from the leaves up."""
    if isinstance(node, list):
        return [rewritten(item, change) for item in node]
    if not isinstance(node, ast.AST):
        return node
    copy = type(node)(**{key: rewritten(value, change) for key, value in ast.iter_fields(node)})
    vars(copy).update({key: value for key, value in vars(node).items() if key not in node._fields})
    return change(copy)


def count_reads(block: Block) -> Counter[str]:
    heads = (part for statement in walk(block) for part in head_of(statement))
    return Counter(
        node.id for part in heads for node in ast.walk(part) if isinstance(node, ast.Name)
    )


def all_blocks(block: Block) -> list[Block]:
    return [block, *(inner for statement in walk(block) for inner in blocks_of(statement))]


def replaced(node: Any, variable: str, value: Any) -> Any:
    return rewritten(node, lambda part: value if getattr(part, "id", None) == variable else part)
