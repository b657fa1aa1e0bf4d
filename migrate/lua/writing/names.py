"""Gives the variables the author's names, and writes the statements as lines."""

import ast
import builtins
import itertools
import keyword
from collections.abc import Container
from typing import Any

from migrate.lua.translate.code import code, name, snake_case, text_of
from migrate.lua.writing.statements import (
    Block,
    blocks_of,
    is_comment,
    is_loop,
    prune,
    rewritten,
    set_by,
    set_by_any,
    walk,
)

_TAKEN = {
    *dir(builtins),
    "self",
    "ctx",
    "torch",
    "math",
    "nn",
    "layer",
    "value",
    "l",
    "step",
    "round_away",
} - {"input"}


def plain_name(hint: str) -> str:
    base = snake_case(hint or "y").strip("_") or "y"
    return base + "_" * (base in _TAKEN or keyword.iskeyword(base))


def first_free(base: str, taken: Container[str | None]) -> str:
    """The name itself, or it with the least number from 2 that makes it new."""
    numbered = (f"{base}{i}" for i in itertools.count(2))
    return next(option for option in itertools.chain([base], numbered) if option not in taken)


def named(block: Block, hints: dict[str, str], fixed: dict[str, str]) -> Block:
    """Give the variables the author's names. Those that are never live together share one."""
    clashes: dict[str, set[str]] = {variable: set() for variable in hints}

    def note(variable: str, live: set[str], source: str | None) -> None:
        for other in (live & hints.keys()) - {variable, source} if variable in hints else ():
            clashes[variable].add(other)
            clashes[other].add(variable)

    prune(block, set(), note=note)
    names = dict(fixed)
    for statement in walk(block):  # a copy takes the name of where it goes
        if set_by(statement) and getattr(statement.value, "id", None) in hints:
            pair = statement.targets[0].id, statement.value.id
            hints[pair[0]] = hints[pair[1]] = hints[pair[0]] or hints[pair[1]]
    for statement in walk(block):
        for variable in (v for v in set_by_any(statement) if v in hints and v not in names):
            base, taken = plain_name(hints[variable]), {names.get(v) for v in clashes[variable]}
            names[variable] = first_free(base, taken)
    block = rewritten(
        block, lambda n: name(names.get(n.id, n.id)) if isinstance(n, ast.Name) else n
    )
    return _finished(block, set())


def _finished(block: Block, shown: set[str]) -> Block:
    """Without `x = x`, empty branches, and comments on code that has gone."""
    result: Block = []
    for statement in block:
        if blocks_of(statement):
            statement.body, statement.orelse = (_finished(b, shown) for b in blocks_of(statement))
            if isinstance(statement, ast.If):
                test: Any = statement.test
                is_negated = isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not)
                if not statement.body or (is_negated and statement.orelse):
                    test = test.operand if is_negated else code("not {0}", test)
                    statement = ast.If(test, statement.orelse, statement.body)
            result += [statement] if statement.body else []
        elif getattr(statement, "is_trailing", False):
            if result and not is_comment(result[-1]) and not blocks_of(result[-1]):
                result.insert(-1, statement)
        elif is_comment(statement) or not (
            isinstance(statement, ast.Pass)
            or (set_by(statement) and set_by(statement) == getattr(statement.value, "id", None))
        ):
            result.append(statement)
    runs = [list(run) for _, run in itertools.groupby(result, is_comment)]
    runs = runs[:-1] if runs and is_comment(runs[-1][0]) else runs
    return [s for run in runs for s in (_last_remark(run, shown) if is_comment(run[0]) else run)]


def _last_remark(comments: Block, shown: set[str]) -> Block:
    """The others were about code that has gone. An unrolled loop says each thing once."""
    kept = [c for i, c in enumerate(comments) if comments[-1].row - c.row == len(comments) - 1 - i]
    kept = [comment for comment in kept if comment.comment not in shown]
    shown.update(comment.comment for comment in kept)
    return kept


def lines_of(block: Block, indent: str) -> list[str]:
    lines: list[str] = []
    for statement in block:
        if is_comment(statement):
            # No comment may be a directive to a tool, or hold a control character.
            text = "".join(c for c in statement.comment if c.isprintable())[:200]
            lines += (
                []
                if any(word in text for word in ("coding", "noqa", "type:", "fmt:", "ruff:"))
                else [f"{indent}# {text}"]
            )
        elif is_loop(statement):
            lines += [
                f"{indent}for {statement.target.id} in {text_of(statement.iter)}:",
                *lines_of(statement.body, indent + "    "),
            ]
        elif isinstance(statement, ast.If):
            lines += [
                f"{indent}if {text_of(statement.test)}:",
                *lines_of(statement.body, indent + "    "),
            ]
            if len(statement.orelse) == 1 and isinstance(statement.orelse[0], ast.If):
                first, *others = lines_of(statement.orelse, indent)
                lines += [f"{indent}el{first.lstrip()}", *others]
            elif statement.orelse:
                lines += [f"{indent}else:", *lines_of(statement.orelse, indent + "    ")]
        else:
            text = text_of(statement)
            is_several = (
                isinstance(statement, ast.Return) and len(getattr(statement.value, "elts", ())) > 1
            )
            lines.append(
                indent + (f"return {text[8:-1]}" if is_several and text[7] == "(" else text)
            )
    return lines
