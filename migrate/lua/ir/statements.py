"""The statements of a translation. Each says what it reads, what it sets and what else it does."""

from __future__ import annotations

import ast
import enum
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from migrate.lua.ir.expressions import Rewrite, method_call, name, names_in, rewritten


class Effect(enum.Flag):
    """What a statement does besides giving a value. One with an effect keeps its place."""

    NONE = 0
    DRAWS = enum.auto()
    # It runs an inner layer that draws, or that keeps something.
    CALLS = enum.auto()
    # It changes the layer itself.
    WRITES = enum.auto()


@dataclass(eq=False)
class Statement:
    effects: Effect = field(default=Effect.NONE, kw_only=True)

    def heads(self) -> list[ast.expr]:
        """The expressions that it reads itself, without those of its blocks."""
        return []

    def blocks(self) -> list[Block]:
        return []

    def sets(self) -> list[str]:
        return []

    def stores(self) -> str | None:
        """The variable whose elements it changes."""
        return None

    def with_heads(self, change: Rewrite) -> Statement:
        """A copy with `change` applied to each head as a whole."""
        return self

    def with_blocks(self, *blocks: Block) -> Statement:
        return self

    def reads(self) -> set[str]:
        return set().union(*map(names_in, self.heads()))


Block = list[Statement]


@dataclass(eq=False)
class Valued(Statement):
    value: ast.expr

    def heads(self) -> list[ast.expr]:
        return [self.value]

    def with_heads(self, change: Rewrite) -> Statement:
        return replace(self, value=change(self.value))


@dataclass(eq=False)
class Assign(Valued):
    target: str
    # The value is to be cloned if this variable is stored into later.
    unless_stored: str | None = None

    def sets(self) -> list[str]:
        return [self.target]


@dataclass(eq=False)
class Unpack(Valued):
    targets: list[str]

    def sets(self) -> list[str]:
        return self.targets


@dataclass(eq=False)
class Store(Valued):
    """`place = value`, or with a sign `place += value`. The place is part of a variable."""

    place: ast.expr
    sign: str = ""

    def heads(self) -> list[ast.expr]:
        return [self.value, self.place]

    def stores(self) -> str:
        node = self.place
        while not isinstance(node, ast.Name):
            if call := method_call(node):
                node = call.owner
            else:
                assert isinstance(node, ast.Subscript)
                node = node.value
        return node.id

    def with_heads(self, change: Rewrite) -> Statement:
        return replace(self, value=change(self.value), place=change(self.place))


@dataclass(eq=False)
class Update(Valued):
    """A call that changes the list or dict in a variable, as `rows.append(row)` does."""

    owner: str

    def stores(self) -> str:
        return self.owner


@dataclass(eq=False)
class SetField(Valued):
    """`owner.key = value`, where the owner is the layer or a Function's context."""

    owner: ast.expr
    key: str
    # A parameter keeps its identity, and only gets other values.
    is_parameter: bool = False
    effects: Effect = field(default=Effect.WRITES, kw_only=True)

    def heads(self) -> list[ast.expr]:
        return [self.value, self.owner]

    def with_heads(self, change: Rewrite) -> Statement:
        return replace(self, value=change(self.value), owner=change(self.owner))


@dataclass(eq=False)
class Do(Valued):
    """A call that is made for its effect."""

    effects: Effect = field(default=Effect.WRITES, kw_only=True)


@dataclass(eq=False)
class Return(Valued):
    pass


@dataclass(eq=False)
class If(Valued):
    then: Block
    otherwise: Block = field(default_factory=list)

    def blocks(self) -> list[Block]:
        return [self.then, self.otherwise]

    def with_blocks(self, *blocks: Block) -> Statement:
        return replace(self, then=blocks[0], otherwise=blocks[1])


@dataclass(eq=False)
class Loop(Valued):
    body: Block

    def blocks(self) -> list[Block]:
        return [self.body]

    def with_blocks(self, *blocks: Block) -> Statement:
        return replace(self, body=blocks[0])


@dataclass(eq=False)
class For(Loop):
    target: str
    # The uses of the target that index an axis which the loop is known to span.
    spanning: set[ast.expr] = field(default_factory=set)

    def sets(self) -> list[str]:
        return [self.target]


@dataclass(eq=False)
class While(Loop):
    pass


@dataclass(eq=False)
class Break(Statement):
    pass


@dataclass(eq=False)
class Raise(Statement):
    error: type[Exception]
    message: str


@dataclass(eq=False)
class Comment(Statement):
    text: str
    line: int = 0
    is_trailing: bool = False


def guard(failing: ast.expr, message: str) -> If:
    """The statement that rejects an input."""
    return If(failing, [Raise(ValueError, message)])


def walk(block: Block) -> Iterator[Statement]:
    for statement in block:
        yield statement
        for inner in statement.blocks():
            yield from walk(inner)


def all_blocks(block: Block) -> list[Block]:
    return [block, *(inner for statement in walk(block) for inner in statement.blocks())]


def all_heads(block: Block) -> Iterator[ast.expr]:
    return (head for statement in walk(block) for head in statement.heads())


def code_in(block: Block) -> Block:
    """The statements that are no comments."""
    return [statement for statement in block if not isinstance(statement, Comment)]


def effects_of(block: Block) -> Effect:
    found = Effect.NONE
    for statement in walk(block):
        found |= statement.effects
    return found


def count_reads(block: Block) -> Counter[str]:
    parts = (part for head in all_heads(block) for part in ast.walk(head))
    return Counter(part.id for part in parts if isinstance(part, ast.Name))


def count_sets(block: Block) -> Counter[str]:
    return Counter(variable for statement in walk(block) for variable in statement.sets())


def stored_in(block: Block) -> set[str]:
    return set(filter(None, (statement.stores() for statement in walk(block))))


def with_expressions(block: Block, change: Rewrite) -> Block:
    """A copy with `change` applied to every part of every expression, from the leaves up."""
    found = []
    for statement in block:
        statement = statement.with_heads(lambda head: rewritten(head, change))
        inner = (with_expressions(part, change) for part in statement.blocks())
        found.append(statement.with_blocks(*inner))
    return found


def renamed(block: Block, names: dict[str, str]) -> Block:
    """A copy in which variables have other names, where they are set and where they are read."""

    def change(node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Name) and node.id in names:
            return name(names[node.id])
        return node

    found = with_expressions(block, change)
    for statement in walk(found):
        if isinstance(statement, Assign | For):
            statement.target = names.get(statement.target, statement.target)
        elif isinstance(statement, Unpack):
            statement.targets = [names.get(target, target) for target in statement.targets]
        elif isinstance(statement, Update):
            statement.owner = names.get(statement.owner, statement.owner)
    return found
