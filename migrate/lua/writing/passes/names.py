"""Gives the variables the author's names. Those that are never live together share one.

Before:  v3 = x.exp();  v4 = v3 + 1;  v5 = v4 * v4
After:   gate = x.exp();  gate = gate + 1;  y = gate * gate
"""

import builtins
import keyword
from collections import defaultdict
from collections.abc import Set

from migrate.lua.ir.expressions import name_of
from migrate.lua.ir.helpers import HELPERS
from migrate.lua.ir.liveness import live_before
from migrate.lua.ir.statements import Assign, Block, Statement, renamed, walk
from migrate.lua.translate.examples import MODULES
from migrate.support.python_source import first_free, snake_case

# Templates use the last few for variables of their own.
_TAKEN = {*dir(builtins), *HELPERS, *MODULES, "self", "ctx", "layer", "l"} - {"input"}
_TAKEN |= {"value", "step", "key", "mode", "parameters", "outputs"}


def plain_name(hint: str) -> str:
    base = snake_case(hint or "y").strip("_") or "y"
    return f"{base}_" if base in _TAKEN or keyword.iskeyword(base) else base


def named(block: Block, hints: dict[str, str], fixed: dict[str, str]) -> Block:
    """`fixed` has the names that are given, such as those of the arguments."""
    clashes: dict[str, set[str]] = defaultdict(set)

    def note(statement: Statement, live: Set[str]) -> None:
        source = name_of(statement.value) if isinstance(statement, Assign) else None
        for variable in statement.sets():
            for other in {*live, *statement.sets()} - {variable, source}:
                clashes[variable].add(other)
                clashes[other].add(variable)

    live_before(block, note)
    for statement in walk(block):  # a copy takes the name of where it goes
        if isinstance(statement, Assign) and (source := name_of(statement.value) or "") in hints:
            hints[statement.target] = hints[source] = hints[statement.target] or hints[source]
    names = dict(fixed)
    for statement in walk(block):
        for variable in statement.sets():
            if variable in hints and variable not in names:
                taken = {names.get(other) for other in clashes[variable]}
                names[variable] = first_free(plain_name(hints[variable]), taken)
    return renamed(block, names)
