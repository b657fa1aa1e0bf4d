"""Drops a store that the next one repeats before anything has read it.

Before:  y[0] = a;  y[0] = a * 2
After:   y[0] = a * 2
"""

from migrate.lua.ir.expressions import names_in, same
from migrate.lua.ir.statements import Block, Statement, Store, all_blocks


def drop_overwritten(block: Block) -> None:
    for inner in all_blocks(block):
        inner[:] = [x for i, x in enumerate(inner) if not _is_overwritten(x, inner, i + 1)]


def _is_overwritten(first: Statement, block: Block, start: int) -> bool:
    if not isinstance(first, Store) or first.sign or first.effects:
        return False
    owner = first.stores()
    for place in range(start, len(block)):
        later = block[place]
        if isinstance(later, Store) and later.stores() == owner and not later.sign:
            return same(later.place, first.place) and owner not in names_in(later.value)
        if later.blocks() or owner in later.reads() or names_in(first.place) & {*later.sets()}:
            return False
    return False
