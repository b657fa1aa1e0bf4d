"""Proposes inputs, until a trial run on shapes alone confirms one."""

from __future__ import annotations

import heapq
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from migrate.errors import MigrateWarning
from migrate.inputs.inference.oddities import Oddity, oddness
from migrate.inputs.inference.operations import NoRule, Shaped
from migrate.inputs.inference.problem import (
    Budget,
    Contradiction,
    OutOfWork,
    Problem,
    Size,
)
from migrate.inputs.inference.propagation import Propagation
from migrate.inputs.inference.solver import Unknown, solution
from migrate.inputs.meta import shaped_like
from migrate.inputs.trial import Outcome, trial_run
from migrate.loaders.objects import TorchObject
from migrate.shims.base import Criterion, Shim
from migrate.shims.input_hints import Expected, InputHint
from migrate.shims.layers.containers import ParallelTable
from migrate.shims.values import Value, leaves, mapped

BATCH = 2
MAX_INPUTS = 256
MAX_INPUT_ELEMENTS = 1 << 23
_RANKS = (2, 4, 3, 1, 5)
# What a shim is told when it compares a free size: large, and even under many halvings.
_TYPICAL_SIZE = 3 << 12
_WORK_PER_TRIAL_LAYER = 3
# Once an input is found, these shares of the work may go into a better one, and into each rank.
_SHARE_FOR_BETTER = 1 / 2
_SHARE_PER_RANK = 1 / 16
_OTHER_SIZES = (224, 32, 28, 128, 256, 16, *range(3, 13))


@dataclass(frozen=True)
class FoundInput:
    # Meta tensors.
    example: Value
    hint: InputHint
    # False if no layer fixes the rank, so that it was merely one that works.
    rank_is_known: bool
    # The number of elements of the largest tensor in a run.
    largest_tensor: int
    # Inputs of other ranks that suit the layers as well, so that any may be the real one.
    other_ranks: tuple[Tensor, ...] = ()


@dataclass(frozen=True)
class _Candidate:
    example: Value
    oddities: frozenset[Oddity] = frozenset()

    @property
    def oddness(self) -> int:
        return oddness(self.oddities)


def infer_input(model: Shim, source: TorchObject, dtype: torch.dtype) -> FoundInput | None:
    """The input that the file remembers, or else the least odd one that the layers take."""
    hint = model.expects(None)
    if len(list(itertools.islice(leaves(hint), MAX_INPUTS + 1))) > MAX_INPUTS:
        return None
    trials, inference, budget = _Trials(model), _Inference(model, hint, dtype), Budget()
    if cached := trials.first(map(_Candidate, _cached_inputs(source, hint, dtype)), budget):
        return FoundInput(cached.example, hint, True, trials.of(cached).largest_tensor)
    best = trials.first(inference.candidates(budget), budget)
    if best is None:
        furthest = max(trials.outcomes.values(), key=lambda x: x.layer_calls, default=Outcome())
        if furthest.is_in_plugin:
            message = f"the likeliest input fails in {furthest.failure}"
            warnings.warn(message, MigrateWarning, stacklevel=2)
        return None
    best = _improved(best, inference, trials)
    is_hinted = any(item and item.shape for item in leaves(hint))
    others = _of_other_ranks(best, inference, trials) if is_hinted else ()
    return FoundInput(best.example, hint, is_hinted, trials.of(best).largest_tensor, tuple(others))


def _improved(best: _Candidate, inference: _Inference, trials: _Trials) -> _Candidate:
    """A less odd input, if there is one."""
    budget = Budget(_SHARE_FOR_BETTER)
    while best.oddities:
        candidates = inference.candidates(budget, best.oddness - 1)
        if Oddity.UNUSED_PARTS not in best.oddities:
            # Many odd shapes go away with the batch axis, which does not make that likelier.
            candidates = _batches(candidates)
        if (better := trials.first(candidates, budget)) is None:
            break
        best = better
    return best


def _batches(candidates: Iterable[_Candidate]) -> Iterator[_Candidate]:
    return (candidate for candidate in candidates if Oddity.NO_BATCH not in candidate.oddities)


def _of_other_ranks(best: _Candidate, inference: _Inference, trials: _Trials) -> Iterator[Tensor]:
    """A batch of each other rank that is no odder, if the model takes one tensor."""
    if not isinstance(best.example, Tensor) or Oddity.NO_BATCH in best.oddities:
        return
    for rank in sorted(set(_RANKS) - {1, best.example.dim()}):
        budget = Budget(_SHARE_PER_RANK)
        batches = _batches(inference.candidates(budget, best.oddness, rank))
        if other := trials.first(batches, budget):
            yield other.example


class _Trials:
    """Runs the model on the shapes of candidates, once for each."""

    def __init__(self, model: Shim) -> None:
        self.model = model
        self.outcomes: dict[str, Outcome] = {}

    def of(self, candidate: _Candidate) -> Outcome:
        key = repr([x.shape for x in leaves(candidate.example)])
        if key not in self.outcomes:
            self.outcomes[key] = trial_run(self.model, candidate.example)
        return self.outcomes[key]

    def first(self, candidates: Iterable[_Candidate], budget: Budget) -> _Candidate | None:
        """The first that the model takes, if one comes up before the budget is spent."""
        with suppress(OutOfWork):
            for candidate in candidates:
                count = len(self.outcomes)
                outcome = self.of(candidate)
                if outcome.failure is None:
                    return candidate
                if len(self.outcomes) > count:
                    budget.spend(_WORK_PER_TRIAL_LAYER * (outcome.layer_calls + 10))
        return None


def _cached_inputs(source: TorchObject, hint: InputHint, dtype: torch.dtype) -> Iterator[Value]:
    """A model saved without clearState() remembers its last input, or that input's gradient."""
    try:
        cached = source["innode"]["data"]["input"][0]
    except (LookupError, TypeError):
        cached = source.get("gradInput")
    tensors = cached if isinstance(cached, list) else [cached]
    # Old constructors preallocate vectors, which say nothing about the input.
    usable = all(isinstance(x, Tensor) and 0 < x.numel() <= MAX_INPUT_ELEMENTS for x in tensors)
    if not usable or len(tensors) > MAX_INPUTS or all(x.dim() == 1 for x in tensors):
        return
    batched_ranks = [len(item.shape) if item else 0 for item in leaves(hint)]
    if [x.dim() for x in tensors] == batched_ranks:
        yield shaped_like(mapped(lambda x: torch.Size((BATCH, *x.shape[1:])), cached), hint, dtype)
    yield shaped_like(mapped(lambda x: x.shape, cached), hint, dtype)


class _Inference:
    def __init__(self, model: Shim, hint: InputHint, dtype: torch.dtype) -> None:
        self.model = model
        self.hint = hint
        self.dtype = dtype
        self.is_loss = isinstance(model, Criterion)
        self.propagation = Propagation(model)
        # A list that is split off a free axis is likely to have an item for each such branch.
        counts = [len(shim) for shim in self.propagation.shims if isinstance(shim, ParallelTable)]
        self.lengths = [n // parts for parts in (1, 2) for n in counts if n and n % parts == 0]

    def candidates(
        self, budget: Budget, max_oddness: float = math.inf, rank: int | None = None
    ) -> Iterator[_Candidate]:
        """Inputs that meet the constraints, of any rank unless one is given.

        It revises the choices of failed passes, the least first, from the one that got furthest.
        """
        order = itertools.count()
        pending: list[tuple[int, int, dict[int, int]]] = [(0, next(order), {})]
        seen, furthest = set(), -1
        while pending:
            cost, _, overrides = heapq.heappop(pending)
            problem = Problem(overrides, budget, self.lengths, max_oddness)
            x = mapped(partial(self._symbolic, problem, rank), self.hint)
            inputs = list(leaves(x))
            for example in self._solved(problem, x):
                oddities = set(problem.oddities)
                if any(len(tensor) != BATCH for tensor in leaves(example)):
                    oddities.add(Oddity.NO_BATCH)
                if oddness(oddities) <= max_oddness:
                    yield _Candidate(example, frozenset(oddities))
            if self.propagation.layers_passed > furthest:
                cost, furthest = 0, self.propagation.layers_passed
            budget.spend(2 + sum(count for _, count in problem.choices) / 20)
            for position, (taken, count) in reversed(list(enumerate(problem.choices))):
                # The first choices are the ranks of the inputs. Others follow from those before.
                kept = {i: n for i, n in overrides.items() if i < max(position, len(inputs))}
                if position < len(inputs) and not (inputs[position].was_read or self.is_loss):
                    continue
                for option in range(taken + 1, count):
                    revised = kept | {position: option}
                    if (key := frozenset(revised.items())) not in seen:
                        seen.add(key)
                        heapq.heappush(pending, (cost + option - taken, next(order), revised))

    def _solved(self, problem: Problem, x: Value) -> Iterator[Value]:
        is_complete = not self.is_loss
        try:
            # A criterion's hints say all that is known of it.
            if not self.is_loss:
                self.propagation.run(problem, x)
        except Contradiction:
            return
        except NoRule:
            if problem.max_oddness < math.inf:
                # The oddities of the layers that were not reached are unknown.
                return
            is_complete = False
        for unknowns in _groupings(problem, list(leaves(x)), self.is_loss):
            if (example := self._example(problem, x, unknowns)) is None:
                continue
            yield example
            # The layers that were not reached may need other sizes. The trial runs tell.
            for size in () if is_complete or len(problem.overrides) > 1 else _OTHER_SIZES:
                others = [
                    u if u.preferred <= BATCH else replace(u, preferred=size) for u in unknowns
                ]
                if (example := self._example(problem, x, others)) is not None:
                    yield example
            return

    def _example(self, problem: Problem, x: Value, unknowns: list[Unknown]) -> Value:
        if (values := solution(problem, unknowns)) is None:
            return None

        def shape(item: Shaped) -> torch.Size:
            return torch.Size(values[s.number] if isinstance(s, Size) else s for s in item.declared)

        if any(math.prod(shape(item)) > MAX_INPUT_ELEMENTS for item in leaves(x)):
            return None
        return shaped_like(mapped(shape, x), self.hint, self.dtype)

    def _symbolic(self, problem: Problem, rank: int | None, hint: Expected | None) -> Shaped:
        hinted = hint.shape if hint else ()
        shapes = [hinted, (None,) * len(hinted), hinted[1:], *((None,) * n for n in _RANKS)]
        if rank is not None:
            shapes = [(None,) * rank]
        shapes = [shape for shape in dict.fromkeys(shapes) if shape]
        shape = problem.choose([partial(tuple, shape) for shape in shapes])
        has_batch = rank is not None or len(shape) == 1 or shape != hinted[1:]
        sizes = [
            abs(size)
            if size
            else problem.variable(BATCH if has_batch and not axis else _TYPICAL_SIZE)
            for axis, size in enumerate(shape)
        ]
        return Shaped(problem, sizes, torch.long if hint and hint.ids else self.dtype)


def _groupings(problem: Problem, tensors: list[Shaped], is_loss: bool) -> Iterator[list[Unknown]]:
    """Pictures of one square size, then squares of any sizes, then sizes that are all apart."""
    windowed = frozenset[int]().union(*(size.variables for size in problem.windowed))
    apart, squares = list[Unknown](), list[Unknown]()
    for x in tensors:
        free = [size for size in x.declared if isinstance(size, Size)]
        sides = [size for size in x.declared[-3 if x.dim() == 5 else -2 :] if _is_side(size)]
        slid = windowed & _numbers(sides)
        # A loss pairs the axes of its input and its target, so all of them get one size.
        is_picture = len(sides) > 1 and (x.dim() > 3 or bool(slid)) and not is_loss
        for size in free:
            preferred = BATCH if size.typical == BATCH else 8
            if is_picture and size.number in _numbers(sides):
                # An axis that no window slides along, beside one that has some, is a dummy.
                is_dummy = slid and size.number not in slid
                preferred = 1 if is_dummy else 16 if len(sides) > 2 else 64
            apart.append(Unknown(size.variables, preferred))
        if is_picture and len(square := slid or _numbers(sides)) > 1:
            squares.append(Unknown(square, 16 if len(sides) > 2 else 64))

    def tied(groups: list[Unknown]) -> list[Unknown]:
        taken = frozenset[int]().union(*(group.variables for group in groups))
        return [unknown for unknown in apart if taken.isdisjoint(unknown.variables)] + groups

    # A layer that reads an input and h joined fixes only their sum. But h is as wide as its c.
    widths = [x.declared[1] for x in tensors[1:] if x.dim() == 2]
    pairs = [_numbers(widths[end - 2 : end]) for end in range(len(widths), 1, -2)]
    if states := [Unknown(pair, 8) for pair in pairs if len(pair) == 2 and not squares]:
        yield tied(states)
    if len(squares) > 1:
        everything = frozenset[int]().union(*(square.variables for square in squares))
        yield tied([Unknown(everything, squares[0].preferred)])
    if squares:
        yield tied(squares)
    # A clip of square frames.
    if frames := [Unknown(_numbers(x.declared[-2:]), 16) for x in tensors if x.dim() == 5]:
        yield tied([frame for frame in frames if frame.variables])
    yield apart


def _is_side(size: int | Size) -> bool:
    return isinstance(size, Size) and size.typical != BATCH


def _numbers(sizes: Sequence[int | Size]) -> frozenset[int]:
    return frozenset(size.number for size in sizes if isinstance(size, Size))
