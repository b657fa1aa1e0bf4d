"""Clones a value only if the variable that it comes from is stored into later.

Before:  kept = rows[0]  (unless rows is stored into);  rows[0] = 1
After:   kept = rows[0].clone();  rows[0] = 1
"""

from collections.abc import Set
from dataclasses import replace

from migrate.lua.ir.expressions import code, name_of
from migrate.lua.ir.statements import Assign, Block, Loop, stored_in, walk


def with_needed_clones(block: Block, later: Set[str] = frozenset()) -> Block:
    """`later` holds the variables that are stored into after the block."""
    return _resolved(block, set(later))


def _resolved(block: Block, stored: set[str]) -> Block:
    """It adds the block's own stores to `stored`."""
    found: Block = []
    for statement in reversed(block):
        if isinstance(statement, Loop):
            stored |= stored_in(statement.body)
            for inner in reversed(list(walk(statement.body))):
                _follow_move(inner, stored)
        sides = [set(stored) for _ in statement.blocks()]
        statement = statement.with_blocks(*map(_resolved, statement.blocks(), sides))
        stored.update(*sides, filter(None, [statement.stores()]))
        _follow_move(statement, stored)
        if isinstance(statement, Assign) and statement.unless_stored is not None:
            is_needed = statement.unless_stored in stored
            value = code("{0}.clone()", statement.value) if is_needed else statement.value
            statement = replace(statement, value=value, unless_stored=None)
        found.append(statement)
    return found[::-1]


def _follow_move(statement: object, stored: set[str]) -> None:
    """After `a = b`, a store into `a` is one into `b`."""
    if not isinstance(statement, Assign) or statement.unless_stored is not None:
        return
    if statement.target in stored and (source := name_of(statement.value)):
        stored.add(source)
