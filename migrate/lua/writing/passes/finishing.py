"""Drops `x = x`, empty branches, and comments on code that has gone.

Before:  if not a: x = x  else: x = y
After:   if a: x = y
"""

import ast
from itertools import groupby

from migrate.lua.ir.expressions import name_of, negated
from migrate.lua.ir.statements import Assign, Block, Comment, Do, If, Statement, code_in


def finished(block: Block) -> Block:
    return _finished(block, set())


def _finished(block: Block, shown: set[str]) -> Block:
    kept: Block = []
    for statement in block:
        statement = statement.with_blocks(
            *(_finished(inner, shown) for inner in statement.blocks())
        )
        if isinstance(statement, If):
            kept += _branch(statement)
        elif isinstance(statement, Comment) and statement.is_trailing:
            if kept and not isinstance(kept[-1], Comment) and not kept[-1].blocks():
                kept.insert(-1, statement)
        elif not (isinstance(statement, Assign) and name_of(statement.value) == statement.target):
            kept.append(statement)
    while kept and isinstance(kept[-1], Comment):
        kept.pop()
    found: Block = []
    for is_comment, group in groupby(kept, lambda statement: isinstance(statement, Comment)):
        run = list(group)
        found += _last_remark(run, shown) if is_comment else run
    return found


def _branch(statement: If) -> list[Statement]:
    test, then, otherwise = statement.value, statement.then, statement.otherwise
    if not (code_in(then) or code_in(otherwise)):
        return [Do(test)] if statement.effects else []
    is_negated = isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not)
    if not then or (is_negated and otherwise):
        return [If(negated(test), otherwise, then, effects=statement.effects)]
    return [statement]


def _last_remark(run: Block, shown: set[str]) -> Block:
    """The others were about code that has gone. An unrolled loop says each thing once."""
    comments = [statement for statement in run if isinstance(statement, Comment)]
    last, count = comments[-1].line, len(comments)
    kept = [
        x for i, x in enumerate(comments, 1) if last - x.line == count - i and x.text not in shown
    ]
    shown.update(comment.text for comment in kept)
    return list(kept)
