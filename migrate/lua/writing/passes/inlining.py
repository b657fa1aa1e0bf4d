"""Puts a value where its one reader is, if nothing in between can change it.

Before:  a = x.exp();  b = a * x;  return b
After:   return x.exp() * x
"""

import ast
from dataclasses import replace

from migrate.lua.ir.expressions import (
    fields_in,
    name_of,
    names_in,
    rewritten,
    substitution,
    text_of,
)
from migrate.lua.ir.statements import (
    Assign,
    Block,
    Effect,
    Statement,
    Valued,
    While,
    count_reads,
    count_sets,
    effects_of,
    stored_in,
    walk,
    with_expressions,
)
from migrate.lua.writing.passes.spelling import shorter

# A longer expression keeps a line of its own, and so does one that the author named.
_LONGEST, _LONGEST_NAMED = 70, 12
_BUFFERS = ("output", "gradInput", "buffer")
# Their parts may be evaluated never, or many times.
_CONDITIONAL = (ast.BoolOp, ast.IfExp, ast.Lambda, ast.ListComp, ast.GeneratorExp)


def inline(block: Block, hints: dict[str, str]) -> None:
    while _Inliner(block, hints).run(block):
        pass


class _Inliner:
    def __init__(self, whole: Block, hints: dict[str, str]) -> None:
        self.hints, self.reads, self.sets = hints, count_reads(whole), count_sets(whole)
        self.stored = stored_in(whole)

    def run(self, block: Block) -> bool:
        changed = False
        for place in reversed(range(len(block))):
            statement = block[place]
            for inner in statement.blocks():
                changed |= self.run(inner)
            if isinstance(statement, Assign) and self.sets[statement.target] == 1:
                changed |= self._drop_copy(block, place, statement) or self._move(
                    block, place, statement
                )
        return changed

    def _drop_copy(self, block: Block, place: int, copy: Assign) -> bool:
        """`a = b` goes, and its readers read `b`."""
        source, rest = name_of(copy.value), block[place + 1 :]
        if source is None or copy.target in self.stored:
            return False
        if self.sets[source] > 1 and source in count_sets(rest):
            return False
        if count_reads(rest)[copy.target] != self.reads[copy.target]:
            return False
        block[place:] = with_expressions(rest, substitution({copy.target: copy.value}))
        self.hints[source] = self.hints.get(source) or self.hints[copy.target]
        self.reads[source] += self.reads[copy.target] - 1
        return True

    def _move(self, block: Block, place: int, statement: Assign) -> bool:
        if self.reads[statement.target] != 1:
            return False
        for later in range(place + 1, len(block)):
            reader = block[later]
            if statement.target in reader.reads():
                merged = self._merged(statement, reader)
                if merged is not None:
                    block[later] = merged
                    del block[place]
                return merged is not None
            if not self._can_pass(statement, reader):
                return False
        return False

    def _can_pass(self, statement: Assign, other: Statement) -> bool:
        reads, effects = names_in(statement.value), effects_of([other])
        if statement.effects and (effects or other.blocks()):
            return False
        if effects & (Effect.WRITES | Effect.CALLS) and fields_in([statement.value]):
            return False
        if stored_in([other]) and reads & self.stored:
            return False
        return not any(reads.intersection(inner.sets()) for inner in walk([other]))

    def _merged(self, statement: Assign, reader: Statement) -> Statement | None:
        if reader.stores() == statement.target or isinstance(reader, While):
            return None
        if statement.effects and not _runs_first(statement.target, reader):
            return None
        change = substitution({statement.target: statement.value})
        merged = reader.with_heads(lambda head: rewritten(head, lambda x: shorter(change(x))))
        is_whole = isinstance(reader, Valued) and name_of(reader.value) == statement.target
        is_long = sum(len(text_of(head)) for head in merged.heads()) > _LONGEST
        if not is_whole and (is_long or self._is_named(statement, reader)):
            return None
        if isinstance(reader, Assign) and is_whole and not self.hints[reader.target]:
            self.hints[reader.target] = self.hints[statement.target]
        return replace(merged, effects=merged.effects | statement.effects)

    def _is_named(self, statement: Assign, reader: Statement) -> bool:
        """Whether the author's name for it says something that its reader's does not."""
        hint = self.hints[statement.target]
        if not hint or hint in _BUFFERS or hint in (self.hints.get(own) for own in reader.sets()):
            return False
        return len(text_of(statement.value)) > _LONGEST_NAMED or isinstance(
            statement.value, ast.Subscript
        )


def _runs_first(variable: str, reader: Statement) -> bool:
    """Whether a value with an effect would still run once, and before any effect of its reader."""
    if any(isinstance(part, _CONDITIONAL) for head in reader.heads() for part in ast.walk(head)):
        return False
    if not reader.effects:
        return True
    call = reader.value if isinstance(reader, Valued) else None
    return isinstance(call, ast.Call) and list(map(name_of, call.args)) == [variable]
