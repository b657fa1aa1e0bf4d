"""Turns the evaluator's one statement for each operation into what a person would write."""

from collections.abc import Set

from migrate.lua.ir.liveness import pruned
from migrate.lua.ir.printing import INDENT, lines_of
from migrate.lua.ir.statements import Block, with_expressions
from migrate.lua.translate.program import Program
from migrate.lua.writing.passes.batching import without_batch_loops
from migrate.lua.writing.passes.clones import with_needed_clones
from migrate.lua.writing.passes.finishing import finished
from migrate.lua.writing.passes.idioms import apply_idioms
from migrate.lua.writing.passes.inlining import inline
from migrate.lua.writing.passes.names import named
from migrate.lua.writing.passes.spelling import shorter
from migrate.lua.writing.passes.stores import drop_overwritten

BODY = 2 * INDENT


def tidied(block: Block, program: Program, stored_later: Set[str] = frozenset()) -> Block:
    block = pruned(block)
    drop_overwritten(block)
    block = with_needed_clones(pruned(block), stored_later)
    for is_first in (True, False):
        block = with_expressions(pruned(block), shorter)
        inline(block, program.variables.hints)
        if is_first and not program.choices.keeps_loops:
            without_batch_loops(block, program)
    block = pruned(block)
    apply_idioms(block, program)
    inline(block, program.variables.hints)
    return block


def body_of(block: Block, program: Program, names: dict[str, str], indent: str = BODY) -> list[str]:
    """The lines of a tidied block. `names` are those of its arguments."""
    return lines_of(finished(named(block, program.variables.hints, names)), indent)
