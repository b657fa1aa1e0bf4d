"""Finds values for the free sizes, one after another, testing all values of each at once."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from migrate.inputs.inference.problem import OPERATIONS, Dim, Problem, Size

MAX_SIZE = 1 << 21
# How many sizes are tested at once.
_SPAN = 1024
_PICTURE_SIZES = (64, 224, 32, 28, 128, 256, 227, 299, 96, 112, 48, 16, 512)
_MAX_TRIED_VALUES = 200


@dataclass(frozen=True)
class Unknown:
    """Variables that get one value, and the value that suits them best."""

    variables: frozenset[int]
    preferred: int


def solution(problem: Problem, unknowns: list[Unknown]) -> dict[int, int] | None:
    """The likeliest values, by the variables' numbers."""
    solver = _Solver(problem, _joined(unknowns, problem))
    # One unknown that has no value by itself would otherwise be met under every earlier choice.
    if all(solver.values(unknown, {}) for unknown in solver.unknowns):
        return next(solver.completions({}, 0), None)
    return None


def _joined(unknowns: list[Unknown], problem: Problem) -> list[Unknown]:
    """Variables that are required to be equal are one unknown."""
    for first, second in problem.equalities:
        if all(isinstance(x, Size) and not x.symbol for x in (first, second)):
            pair = _variables(first) | _variables(second)
            found = [unknown for unknown in unknowns if unknown.variables & pair]
            both = Unknown(pair.union(*(x.variables for x in found)), found[0].preferred)
            unknowns = [both if x is found[0] else x for x in unknowns if x not in found[1:]]
    return unknowns


def _variables(size: Dim) -> frozenset[int]:
    return size.variables if isinstance(size, Size) else frozenset()


class _Solver:
    def __init__(self, problem: Problem, unknowns: list[Unknown]) -> None:
        self.problem = problem
        self.unknowns = unknowns

    def completions(self, values: dict[int, int], position: int) -> Iterator[dict[int, int]]:
        if position == len(self.unknowns):
            yield values
            return
        unknown = self.unknowns[position]
        found = self.values(unknown, values)
        for value in found if self._affects_later(position) else found[:1]:
            chosen = values | dict.fromkeys(unknown.variables, value)
            yield from self.completions(chosen, position + 1)

    def values(self, unknown: Unknown, values: dict[int, int]) -> list[int]:
        """Those that meet every constraint which they complete, the best first."""
        assigned = unknown.variables.union(values)

        def is_completed(*sizes: Dim) -> bool:
            variables = frozenset[int]().union(*map(_variables, sizes))
            return bool(variables & unknown.variables) and variables <= assigned

        problem = self.problem
        problem.budget.spend((len(problem.equalities) + len(problem.positive)) / 20)
        equalities = [pair for pair in problem.equalities if is_completed(*pair)]
        positive = list(filter(is_completed, dict.fromkeys(problem.positive)))
        ignored = list(filter(is_completed, dict.fromkeys(problem.ignored)))
        needed = [*itertools.chain(*equalities), *positive, *ignored]

        def evaluated(candidates: Any) -> Callable[[Dim], Any]:
            known: dict[int, Any] = values | dict.fromkeys(unknown.variables, candidates)
            self._evaluate(needed, known, len(candidates))
            return lambda size: known[size.number] if isinstance(size, Size) else size

        def best(candidates: Any) -> list[int]:
            value, valid = evaluated(candidates), np.ones(len(candidates), dtype=bool)
            for first, second in equalities:
                valid &= value(first) == value(second)
            for size in positive:
                valid &= value(size) >= 1
            waste = sum(value(size) > 0 for size in ignored)
            rank = waste * 2 * MAX_SIZE + _preference(candidates, unknown.preferred)
            return list(map(int, candidates[valid][np.argsort(rank[valid])[:_MAX_TRIED_VALUES]]))

        if found := best(np.arange(1, _SPAN + 1)):
            return found
        # Sizes grow with the input's. So a coarse scan finds where to look among the large ones.
        coarse = np.arange(_SPAN, MAX_SIZE + 1, _SPAN)
        value, suffices = evaluated(coarse), np.ones(len(coarse), dtype=bool)
        for size in positive:
            suffices &= value(size) >= 1
        for first, second in equalities:
            gap = np.sign(value(first) - value(second)) * np.ones(len(coarse))
            suffices &= (gap == 0) | (gap == gap[-1]) | ("%" in _symbols(first, second))
        end = coarse[suffices.argmax()]
        return best(np.arange(end - _SPAN + 1, end + _SPAN)) if suffices.any() else []

    def _affects_later(self, position: int) -> bool:
        own = self.unknowns[position].variables
        later = frozenset[int]().union(*(x.variables for x in self.unknowns[position + 1 :]))
        linked = [_variables(a) | _variables(b) for a, b in self.problem.equalities]
        linked += [size.variables for size in self.problem.positive]
        return any(variables & own and variables & later for variables in linked)

    def _evaluate(self, sizes: list[Dim], known: dict[int, Any], count: int) -> None:
        """Without recursion, since a deep model makes deep expressions."""
        needed, pending = set(), list(sizes)
        while pending:
            size = pending.pop()
            if isinstance(size, Size) and size.number not in needed and size.symbol:
                needed.add(size.number)
                pending += size.operands
        self.problem.budget.spend(2 + len(needed) * count / 6000)
        with np.errstate(all="ignore"):
            for size in (self.problem.sizes[number] for number in sorted(needed)):
                operands = (known[x.number] if isinstance(x, Size) else x for x in size.operands)
                known[size.number] = OPERATIONS[size.symbol](*map(np.asarray, operands))


def _symbols(*sizes: Dim) -> list[str]:
    return [size.symbol for size in sizes if isinstance(size, Size)]


def _preference(sizes: Any, preferred: int) -> Any:
    """A rank for each size. The usual ones come first, and then the nearest."""
    rank = np.abs(sizes - preferred) + len(_PICTURE_SIZES)
    for place, size in enumerate(_PICTURE_SIZES if preferred == _PICTURE_SIZES[0] else ()):
        rank[sizes == size] = place
    # An axis of size 1 hides faults, and many layers take it for a missing batch.
    return rank + (sizes == 1) * (MAX_SIZE if preferred > 1 else 0)
