"""Whole numbers as polynomials, so that two sizes can be shown equal however they are spelled."""

from __future__ import annotations

import ast
import enum
import itertools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from migrate.lua.contents import Steps
from migrate.lua.ir.expressions import code, gathered, node_of

# Tells which of two things was made first.
clock = itertools.count()


class Origin(enum.Enum):
    SETTING = enum.auto()
    INPUT_SIZE = enum.auto()
    # A number, or a size, that an earlier call left.
    STATE = enum.auto()
    OTHER = enum.auto()


@dataclass(frozen=True, eq=False)
class Atom:
    """A whole number of which nothing is known but its least value."""

    node: ast.expr
    origin: Origin = Origin.OTHER
    least: int | None = None
    # For a size, its axis. For a state, its field.
    axis: int | None = None
    path: Steps = ()
    # The atoms that it is computed from, if it depends on nothing else.
    parts: frozenset[Atom] = frozenset()
    born: int = field(default_factory=clock.__next__)

    def roots(self) -> set[Atom]:
        if not self.parts:
            return {self}
        return {root for part in self.parts for root in part.roots()}


Product = tuple[Atom, ...]


@dataclass(frozen=True)
class Form:
    """A sum of products of atoms, each with a whole factor."""

    terms: frozenset[tuple[Product, int]]

    @staticmethod
    def of(value: int | Atom) -> Form:
        if isinstance(value, Atom):
            return _collected({(value,): 1})
        return _collected({(): value})

    def __add__(self, other: Form) -> Form:
        total = Counter(dict(self.terms))
        total.update(dict(other.terms))
        return _collected(total)

    def __sub__(self, other: Form) -> Form:
        return self + Form.of(-1) * other

    def __mul__(self, other: Form) -> Form:
        total = Counter[Product]()
        for (left, a), (right, b) in itertools.product(self.terms, other.terms):
            total[tuple(sorted(left + right, key=lambda atom: atom.born))] += a * b
        return _collected(total)

    def atoms(self) -> set[Atom]:
        return {atom for product, _ in self.terms for atom in product}

    def roots(self) -> set[Atom]:
        return {root for atom in self.atoms() for root in atom.roots()}

    def constant(self) -> int | None:
        return None if self.atoms() else sum(factor for _, factor in self.terms)

    def least(self) -> int | None:
        """A number that it is never below, if one is known."""
        total = 0
        for product, factor in self.terms:
            bounds = [atom.least for atom in product if atom.least is not None and atom.least >= 0]
            if len(bounds) < len(product) or (product and factor < 0):
                return None
            total += factor * math.prod(bounds)
        return total

    def divided(self, divisor: Form) -> Form | None:
        """The exact quotient by a single term, if each term has it as a factor."""
        if len(divisor.terms) != 1:
            return None
        [(common, scale)] = divisor.terms
        quotient = {}
        for product, factor in self.terms:
            if factor % scale or Counter(common) - Counter(product):
                return None
            quotient[tuple((Counter(product) - Counter(common)).elements())] = factor // scale
        return _collected(quotient)

    def substituted(self, values: Mapping[Atom, Form]) -> Form:
        total = Form.of(0)
        for product, factor in self.terms:
            term = Form.of(factor)
            for atom in product:
                term *= values.get(atom, Form.of(atom))
            total += term
        return total

    @property
    def node(self) -> ast.expr:
        total = node_of(0)
        for product, factor in sorted(self.terms, key=lambda term: [a.born for a in term[0]]):
            term = product[0].node if product else node_of(1)
            for atom in product[1:]:
                term = code("{0} * {1}", term, atom.node)
            total = code("{0} + {1} * {2}", total, factor, term)
        return gathered(total)


def _collected(terms: Mapping[Product, int]) -> Form:
    return Form(frozenset((product, factor) for product, factor in terms.items() if factor))
