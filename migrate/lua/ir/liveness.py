"""Finds the statements that matter: those that a result, an effect or an error depends on."""

from collections.abc import Callable, Set

from migrate.lua.ir.statements import (
    Block,
    Break,
    If,
    Loop,
    Raise,
    Statement,
    code_in,
    walk,
)

# Is told each statement that sets a variable, and the variables that are live after it.
Observer = Callable[[Statement, Set[str]], None]


def pruned(block: Block) -> Block:
    """A copy without the statements that nothing depends on."""
    return _Pruner(None).block(block, frozenset(), frozenset())[0]


def live_before(block: Block, observer: Observer | None = None) -> Set[str]:
    """The variables that the block needs from before it."""
    return _Pruner(observer).block(block, frozenset(), frozenset())[1]


class _Pruner:
    def __init__(self, observer: Observer | None) -> None:
        self._observer = observer

    def block(self, block: Block, live: Set[str], at_break: Set[str]) -> tuple[Block, Set[str]]:
        kept: Block = []
        for statement in reversed(block):
            if isinstance(statement, If):
                found = self._branch(statement, live, at_break)
            elif isinstance(statement, Loop):
                found = self._loop(statement, live)
            else:
                found = self._plain(statement, live, at_break)
            if found is not None:
                kept.append(found[0])
                live = found[1] | found[0].reads()
        return kept[::-1], live

    def _plain(
        self, statement: Statement, live: Set[str], at_break: Set[str]
    ) -> tuple[Statement, Set[str]] | None:
        if isinstance(statement, Break):
            return statement, at_break
        if isinstance(statement, Raise):
            return statement, frozenset()
        changed = {*statement.sets(), statement.stores()} - {None}
        if changed and changed.isdisjoint(live) and not statement.effects:
            return None
        self._observe(statement, live)
        return statement, live - set(statement.sets())

    def _branch(
        self, statement: If, live: Set[str], at_break: Set[str]
    ) -> tuple[Statement, Set[str]] | None:
        then, needed = self.block(statement.then, live, at_break)
        otherwise, needed_otherwise = self.block(statement.otherwise, live, at_break)
        if not (code_in(then) or code_in(otherwise) or statement.effects):
            return None
        otherwise = otherwise if code_in(otherwise) else []
        return statement.with_blocks(then, otherwise), needed | needed_otherwise

    def _loop(self, loop: Loop, live: Set[str]) -> tuple[Statement, Set[str]] | None:
        around, quiet = set(live) | loop.reads(), _Pruner(None)
        while more := quiet.block(loop.body, around, live)[1] - {*loop.sets(), *around}:
            around |= more
        body, _ = self.block(loop.body, around, live)
        if not self._has_outcome(body, live):
            return None
        self._observe(loop, around)
        return loop.with_blocks(body), around

    @staticmethod
    def _has_outcome(body: Block, live: Set[str]) -> bool:
        """Whether a loop does more than keep itself going."""
        for statement in walk(body):
            if statement.effects or isinstance(statement, Raise):
                return True
            if statement.stores() in live or not live.isdisjoint(statement.sets()):
                return True
        return False

    def _observe(self, statement: Statement, live: Set[str]) -> None:
        if self._observer is not None and statement.sets():
            self._observer(statement, live)
