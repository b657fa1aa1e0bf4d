"""Symbolic sizes, and the constraints that one pass through a model puts on them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

from migrate.inputs.inference.oddities import Oddity, oddness

Result = TypeVar("Result")
Dim: TypeAlias = "int | Size"

OPERATIONS = {"+": operator.add, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
# One unit is about the time of one layer on symbolic shapes. benchmarks/inference.py times it.
MAX_WORK = 20_000
# The lengths that are tried, in turn, for a list that is split off a free axis.
_LENGTHS = (3, 2, 1, *range(4, 65))


class Contradiction(Exception):
    """No sizes can meet the constraints."""


class OutOfWork(Exception):
    pass


class Budget:
    """It counts work and not seconds, so that the result is the same on every machine."""

    def __init__(self, share: float = 1.0) -> None:
        self.left = share * MAX_WORK

    def spend(self, work: float) -> None:
        self.left -= work
        if self.left < 0:
            raise OutOfWork


class Size:
    """A free size of the input, or arithmetic on some. Equal expressions are one object.

    A shim may compare sizes. It is answered for `typical` values, and the trial run at the end
    shows whether that held.
    """

    def __init__(self, problem: Problem, symbol: str, operands: tuple[Dim, ...], typical: int):
        self.problem = problem
        self.number = len(problem.sizes)
        problem.sizes.append(self)
        # Empty for a variable.
        self.symbol = symbol
        self.operands = operands
        self.typical = typical
        inner = (x.variables for x in operands if isinstance(x, Size))
        self.variables: frozenset[int] = frozenset(() if symbol else [self.number]).union(*inner)

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, int):
            return self.problem.made("+", self, other)
        if self.symbol == "+" and isinstance(self.operands[1], int):
            return self.operands[0] + (self.operands[1] + other)
        return self.problem.made("+", self, other) if other else self

    def __mul__(self, other: Any) -> Any:
        return product([self, other]) if isinstance(other, int | Size) else NotImplemented

    def __sub__(self, other: Any) -> Any:
        return 0 if other is self else self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __neg__(self) -> Any:
        return self * -1

    def __floordiv__(self, other: Any) -> Any:
        exact = quotient(self, other)
        return self.problem.made("//", self, other) if exact is None else exact

    def __mod__(self, other: Any) -> Any:
        return self.problem.made("%", self, other) if quotient(self, other) is None else 0

    __radd__, __rmul__ = __add__, __mul__

    def __index__(self) -> int:
        return self.problem.fixed(self)

    def __eq__(self, other: object) -> bool:
        return bool(self.typical == typical(other))

    def __lt__(self, other: Dim) -> bool:
        return bool(self.typical < typical(other))

    def __gt__(self, other: Dim) -> bool:
        return bool(self.typical > typical(other))

    def __le__(self, other: Dim) -> bool:
        return not self > other

    def __ge__(self, other: Dim) -> bool:
        return not self < other

    def __hash__(self) -> int:
        return id(self)


def typical(size: Any) -> Any:
    return size.typical if isinstance(size, Size) else size


def is_same(first: Dim, second: Dim) -> bool:
    """Whatever the variables are."""
    return first is second or (type(first) is type(second) is int and first == second)


def factors(size: Dim) -> tuple[int, list[Size]]:
    if not isinstance(size, Size):
        return size, []
    if size.symbol != "*":
        return 1, [size]
    (a, left), (b, right) = map(factors, size.operands)
    return a * b, left + right


def product(sizes: Iterable[Dim]) -> Dim:
    """In one order, so that equal products are one object."""
    parts = list(map(factors, sizes))
    result: Dim = math.prod(constant for constant, _ in parts)
    for size in sorted((x for _, found in parts for x in found), key=lambda x: x.number):
        result = size if is_same(result, 1) else size.problem.made("*", result, size)
    return result


def quotient(size: Dim, divisor: Dim) -> Dim | None:
    """None unless the divisor's factors cancel."""
    (constant, left), (by, right) = factors(size), factors(divisor)
    if not by or constant % by:
        return None
    for factor in right:
        position = next((i for i, x in enumerate(left) if x is factor), None)
        if position is None:
            return None
        del left[position]
    return product([constant // by, *left])


class Problem:
    """The constraints that one pass puts on the sizes, and the choices that it makes.

    `overrides` say which option to take at each choice, by its number. The default is 0.
    """

    # Whether to try the likeliest meaning of a reshape first, or the one that assumes the least.
    prefers_likely = True

    def __init__(
        self,
        overrides: dict[int, int],
        budget: Budget,
        lengths: Sequence[int],
        max_oddness: float = math.inf,
    ) -> None:
        self.overrides = overrides
        self.budget = budget
        self.lengths = list(dict.fromkeys([*lengths, *_LENGTHS]))
        self.sizes: list[Size] = []
        self._expressions: dict[tuple[Any, ...], Size] = {}
        self.equalities: list[tuple[Dim, Dim]] = []
        # Each is at least 1.
        self.positive: list[Size] = []
        # Each is positive where a layer leaves that many rows unread.
        self.ignored: list[Size] = []
        # By the number of a padded size. It is no loss to leave those rows unread.
        self.padding_at_end: dict[int, Any] = {}
        # The sizes of the axes that some window slides along.
        self.windowed: list[Size] = []
        # The option that was taken at each choice, and how many there were.
        self.choices: list[tuple[int, int]] = []
        self.oddities: list[Oddity] = []
        self.max_oddness = max_oddness
        # The shapes of tensors whose elements a layer pairs, until that layer has returned.
        self.paired: list[tuple[tuple[Dim, ...], tuple[Dim, ...]]] = []
        self._known: dict[int, int] = {}

    def variable(self, typical: int) -> Size:
        return Size(self, "", (), typical)

    def made(self, symbol: str, first: Dim, second: Dim) -> Size:
        if not isinstance(second, int | Size):
            raise TypeError("a size takes only whole numbers")
        key = (symbol, *((x.number,) if isinstance(x, Size) else x for x in (first, second)))
        if key not in self._expressions:
            value = OPERATIONS[symbol](typical(first), typical(second))
            self._expressions[key] = Size(self, symbol, (first, second), value)
        return self._expressions[key]

    def resolved(self, size: Dim) -> Dim:
        return self._known.get(size.number, size) if isinstance(size, Size) else size

    def equate(self, first: Dim, second: Dim) -> Dim:
        """Require that they are equal, and give the simpler of the two."""
        first, second = self.resolved(first), self.resolved(second)
        if is_same(first, second):
            return first
        if isinstance(first, Size) and isinstance(second, Size):
            self.equalities.append((first, second))
            return first if first.number < second.number else second
        size, wanted = (first, second) if isinstance(first, Size) else (second, first)
        constant, parts = factors(size)
        if not (isinstance(size, Size) and isinstance(wanted, int)) or wanted % constant:
            raise Contradiction
        if len(parts) == 1:
            self._known[size.number] = wanted
            size, wanted = parts[0], wanted // constant
        else:
            # These each bind one variable, long before the last of the product is chosen.
            self.equalities += [(self.made("%", wanted // constant, x), 0) for x in parts]
        self.equalities.append((size, wanted))
        self._known[size.number] = wanted
        return second if isinstance(first, Size) else first

    def at_least(self, size: Dim, least: Dim) -> None:
        margin = self.resolved(size) - least + 1
        if isinstance(margin, Size):
            self.positive.append(margin)
        elif margin < 1:
            raise Contradiction

    def avoid_ignoring(self, rows: Dim) -> None:
        if isinstance(rows, Size):
            self.ignored.append(rows)

    def note_oddity(self, kind: Oddity) -> None:
        if kind not in self.oddities:
            self.oddities.append(kind)
        if oddness(self.oddities) > self.max_oddness:
            raise Contradiction

    def choose(self, options: Sequence[Callable[[], Result]]) -> Result:
        """The first option that is not contradicted at once. Another pass may ask for a later."""
        undo = self.checkpoint()
        for number in range(self.overrides.get(len(self.choices), 0), len(options)):
            try:
                self.choices.append((number, len(options)))
                return options[number]()
            except Contradiction:
                undo()
        raise Contradiction

    def fixed(self, size: Dim) -> int:
        """A number, for a shim that counts with this size."""
        if isinstance(known := self.resolved(size), int):
            return known
        lengths = [2, *self.lengths] if known.typical == 2 else self.lengths
        return int(self.choose([partial(self.equate, known, length) for length in lengths]))

    def checkpoint(self) -> Callable[[], None]:
        """A function that undoes all that is required and chosen from now on."""
        lists: list[list[Any]] = [self.equalities, self.positive, self.ignored, self.choices]
        lists += [self.oddities, self.paired]
        lengths, known = list(map(len, lists)), len(self._known)

        def undo() -> None:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            while len(self._known) > known:
                self._known.popitem()

        return undo
