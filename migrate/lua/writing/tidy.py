"""Turns the evaluator's one statement for each operation into what a person would write."""

import ast
from collections import Counter
from typing import Any

from migrate.lua.translate.code import names_in, text_of
from migrate.lua.translate.context import Context
from migrate.lua.writing import idioms
from migrate.lua.writing.batching import without_batch_loops
from migrate.lua.writing.idioms import shorter
from migrate.lua.writing.statements import (
    Block,
    all_blocks,
    blocks_of,
    count_reads,
    head_of,
    is_comment,
    prune,
    read_by,
    rewritten,
    set_by,
    set_by_any,
    stored_by,
    walk,
)

# A longer expression keeps a line of its own, and so does one that the author named.
_LONGEST = 70


def tidied(block: Block, cx: Context) -> Block:
    for is_last in (False, True):
        block = prune(block, set())[0]
        for inner in all_blocks(block):
            _drop_overwritten(inner)
        block = _without_needless_clones(rewritten(prune(block, set())[0], shorter), set())
        _inline_all(block, cx)
        if not is_last and not cx.plan.keeps_loops:
            without_batch_loops(block, cx)
    block = idioms.applied(block, cx)
    _inline_all(block, cx)
    return block


def _inline_all(block: Block, cx: Context) -> None:
    while _inline(
        block,
        count_reads(block),
        Counter(v for s in walk(block) for v in set_by_any(s) if not isinstance(s, ast.For)),
        cx,
    ):
        pass


def _drop_overwritten(block: Block) -> None:
    """A store that the next one to that tensor repeats, before anything has read it."""
    for first in [s for s in block if isinstance(s, ast.Assign) and stored_by(s)]:
        owner, place = stored_by(first), first.targets[0]
        for later in block[block.index(first) + 1 :]:
            if stored_by(later) == owner and isinstance(later, ast.Assign):
                if text_of(later.targets[0]) == text_of(place) and owner not in names_in(
                    later.value
                ):
                    block.remove(first)
                break
            if blocks_of(later) or owner in names_in(later) or set_by(later) in names_in(place):
                break


def _without_needless_clones(block: Block, later: set[str]) -> Block:
    """`later` holds the variables that are stored into after the block."""
    result, stored = [], set(later)
    for statement in reversed(block):
        inner = set(filter(None, map(stored_by, walk([statement]))))
        if isinstance(statement, ast.If | ast.For):
            within = stored | inner if isinstance(statement, ast.For) else stored
            statement.body, statement.orelse = (
                _without_needless_clones(b, within) for b in blocks_of(statement)
            )
        else:
            is_needed = stored | inner
            statement = rewritten(
                statement,
                lambda n, s=is_needed: (
                    n.func.value if getattr(n, "guards", None) not in (None, *s) else n
                ),
            )
        stored |= inner
        result.append(statement)
    return result[::-1]


def _inline(block: Block, counts: Counter[str], sets: Counter[str], cx: Context) -> bool:
    """Put a value where its one reader is, if nothing in between can change it."""
    changed, hints = False, cx.hints
    for i in reversed(range(len(block))):
        statement = block[i]
        for inner in blocks_of(statement):
            changed |= _inline(inner, counts, sets, cx)
        target = set_by(statement)
        if not target or sets[target] != 1:
            continue
        value, reads = statement.value, read_by(statement)
        is_copy = (
            isinstance(value, ast.Name)
            and sets[value.id] <= 1
            and not any(stored_by(s) == target for s in walk(block))
        )
        if (
            is_copy
            and sum(target in names_in(s) for s in block[i + 1 :])
            and counts[target] == count_reads(block[i + 1 :])[target]
        ):
            block[i:] = rewritten(
                block[i + 1 :], lambda n, t=target, v=value: v if getattr(n, "id", None) == t else n
            )
            hints[value.id] = hints.get(value.id) or hints[target]
            counts[value.id] += counts[target] - 1
            changed = True
            continue
        for j in range(i + 1, len(block)) if counts[target] == 1 else ():
            reader = block[j]
            if target in read_by(reader) and stored_by(reader) != target:
                merged = _substituted(reader, target, value)
                is_kept = (
                    hints[target]
                    and not _continues(reader, hints[target], hints)
                    and (len(text_of(value)) > 12 or isinstance(value, ast.Subscript))
                )
                is_whole = getattr(getattr(reader, "value", None), "id", None) == target
                length = sum(len(text_of(part)) for part in head_of(merged))
                if is_whole or (not is_kept and length <= _LONGEST):
                    if (
                        (own := set_by(reader))
                        and not hints[own]
                        and isinstance(reader.value, ast.Name)
                    ):
                        hints[own] = hints[target]
                    block[j], changed = merged, True
                    del block[i]
                break
            is_random = "rand" in text_of(value) or (
                "self." in text_of(value) and isinstance(value, ast.Call)
            )
            is_harmless = is_comment(reader) or (
                set_by(reader)
                and set_by(reader) not in reads
                and not (is_random and ("rand" in text_of(reader) or "self." in text_of(reader)))
            )
            if not (
                is_harmless
                or (
                    stored_by(reader)
                    and not is_random
                    and not reads & cx.owned
                    and stored_by(reader) not in reads
                )
            ):
                break
    return changed


def _continues(reader: Any, hint: str, hints: dict[str, str]) -> bool:
    """Whether the reader only goes on with the same buffer, or hands it out."""
    own = set_by(reader)
    return (
        hints.get(own or "") == hint
        or isinstance(getattr(reader, "value", None), ast.Name)
        or hint in ("output", "gradInput", "buffer")
    )


def _substituted(reader: Any, target: str, value: Any) -> Any:
    def change(node: Any) -> Any:
        return value if getattr(node, "id", None) == target else shorter(node)

    if isinstance(reader, ast.If):
        return ast.If(rewritten(reader.test, change), reader.body, reader.orelse)
    if isinstance(reader, ast.For):
        return ast.For(reader.target, rewritten(reader.iter, change), reader.body, [])
    return rewritten(reader, change)
