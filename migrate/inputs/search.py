"""Works out an input that a model accepts.

The layers' hints give the number of inputs, their ranks and their fixed sizes. The free sizes
are then found by trial runs on shapes alone.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from migrate.inputs.trial import Outcome, trial_run
from migrate.loaders.objects import TorchObject
from migrate.shims.base import Shim
from migrate.shims.input_hints import Expected, InputHint, item_of
from migrate.shims.values import Value, leaves, mapped

BATCH = 2
# The search gives up after this many layer calls or trials.
MAX_LAYER_CALLS = 60_000
MAX_TRIALS = 3000
MAX_INPUTS = 256
MAX_SIZE = 1 << 17
MAX_INPUT_ELEMENTS = 1 << 23
# Beyond this, even a tensor without data overflows its size.
MAX_META_ELEMENTS = 1 << 48
_USUAL_SIZES = (64, 224, 32, 28, 128, 256, 227, 299, 96, 112, 48, 16, 512)
# For one free axis and for three, where the usual picture sizes would be slow to verify.
_FIRST_SIZES = {1: (8,), 3: (16,)}
_RANKS_IF_UNKNOWN = (2, 4, 3)
_SCANNED_SIZES = range(1, 700)

Sizes = tuple[int, ...]


@dataclass(frozen=True)
class FoundInput:
    # Meta tensors.
    example: Value
    hint: InputHint
    # False if no layer fixes the rank, so that it was merely one that works.
    rank_is_known: bool


def find_input(model: Shim, source: TorchObject, dtype: torch.dtype) -> FoundInput | None:
    hint = model.expects(None)
    if len(list(itertools.islice(leaves(hint), MAX_INPUTS + 1))) > MAX_INPUTS:
        return None
    for example in _cached_inputs(source, hint, dtype):
        if trial_run(model, example).failure is None:
            return FoundInput(example, hint, rank_is_known=True)
    known = [bool(item and item.shape) for item in leaves(hint)]
    search = _Search(model, dtype)
    # A model may fold samples into its batch on purpose, or take no batch at all.
    for strict, batched in ((True, True), (False, True), (False, False)):
        for rank in _RANKS_IF_UNKNOWN[: 1 if all(known) else None]:
            example = search.run(mapped(_completion(hint, rank, batched), hint), strict)
            if example is not None:
                return FoundInput(example, hint, any(known))
    return None


def shaped_like(shapes: Value, hint: InputHint, dtype: torch.dtype) -> Value:
    """Meta tensors of these `torch.Size`s, which are whole numbers where the hint has ids."""
    if not isinstance(shapes, torch.Size):
        return [shaped_like(item, item_of(hint, i), dtype) for i, item in enumerate(shapes)]
    has_ids = isinstance(hint, Expected) and hint.ids is not None
    return torch.empty(shapes, dtype=torch.long if has_ids else dtype, device="meta")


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


def _completion(hint: InputHint, rank: int, batched: bool) -> Callable[[Expected | None], Expected]:
    """Gives each input a rank and a batch size."""

    def complete(item: Expected | None) -> Expected:
        shape = item.shape if item and item.shape else (None,) * rank
        if shape[0] is None:
            shape = (BATCH, *shape[1:]) if batched or len(shape) == 1 else shape[1:]
        return Expected(shape, item.ids if item else None)

    return complete


class _Search:
    def __init__(self, model: Shim, dtype: torch.dtype) -> None:
        self.model = model
        self.dtype = dtype
        self.calls_left = MAX_LAYER_CALLS
        self.trials_left = MAX_TRIALS
        self.inputs: Any = None
        self.strict = True
        self.outcomes: dict[Sizes, Outcome] = {}

    def run(self, inputs: Any, strict: bool) -> Value:
        """Find the free sizes of `inputs`. The n-th free axes of all inputs get one size."""
        self.inputs, self.strict, self.outcomes = inputs, strict, {}
        axes = max((item.shape.count(None) for item in leaves(inputs)), default=0)
        for sizes in self.candidates(axes):
            if self.largest_input(sizes) <= MAX_INPUT_ELEMENTS and not self.trial(sizes).failure:
                return self.example(sizes)
        return None

    def candidates(self, axes: int) -> Iterator[Sizes]:
        yield from ((size,) * axes for size in (*_FIRST_SIZES.get(axes, ()), *_USUAL_SIZES))
        if not axes:
            return
        square = self.least(lambda size: self.suffices((size,) * axes))
        if square:
            # Such a length is likelier a sound's than a picture's side.
            if square > max(_USUAL_SIZES):
                yield from self.oblong(axes, square)
            yield from ((size,) * axes for size in range(square, square + 3))
            yield from self.oblong(axes, square)
        if self.strict:
            yield from ((size,) * axes for size in _SCANNED_SIZES)

    def oblong(self, axes: int, square: int) -> Iterator[Sizes]:
        """Unequal sizes, for a layer that wants a count which no square gives."""

        def reaches(sizes: Sizes) -> bool:
            return self.trial(sizes).failure is None or self.trial(sizes).got > 0

        smallest = (square,) * axes
        for axis in range(axes):
            smallest = self.grown(smallest, axis, reaches) or smallest
        yield smallest
        outcome = self.trial(smallest)
        if not outcome.got:
            return
        for factors in _factorings(outcome.wanted // outcome.got, axes)[:20]:
            sizes: Sizes | None = smallest
            for axis, count in enumerate(itertools.accumulate(factors[:-1], int.__mul__)):
                sizes = sizes and self.grown(sizes, axis, self.giving(outcome.got * count))
            if sizes := sizes and self.grown(sizes, axes - 1, self.suffices):
                yield sizes

    def giving(self, count: int) -> Callable[[Sizes], bool]:
        return lambda sizes: self.suffices(sizes) or self.trial(sizes).got >= count

    def suffices(self, sizes: Sizes) -> bool:
        return self.trial(sizes).failure is None or self.trial(sizes).too_large

    def grown(self, sizes: Sizes, axis: int, enough: Callable[[Sizes], bool]) -> Sizes | None:
        """`sizes` with the least size on `axis` that is enough."""
        size = self.least(lambda size: enough((*sizes[:axis], size, *sizes[axis + 1 :])))
        return (*sizes[:axis], size, *sizes[axis + 1 :]) if size else None

    @staticmethod
    def least(enough: Callable[[int], bool]) -> int | None:
        low, high = 0, 1
        while not enough(high):
            low, high = high, high * 2
            if high > MAX_SIZE:
                return None
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if enough(middle) else (middle, high)
        return high

    def trial(self, sizes: Sizes) -> Outcome:
        if sizes not in self.outcomes:
            is_spent = self.calls_left <= 0 or self.trials_left <= 0
            if is_spent or self.largest_input(sizes) > MAX_META_ELEMENTS:
                return Outcome("the search gave up")
            self.outcomes[sizes] = trial_run(self.model, self.example(sizes), strict=self.strict)
            self.calls_left -= self.outcomes[sizes].layer_calls
            self.trials_left -= 1
        return self.outcomes[sizes]

    def example(self, sizes: Sizes) -> Value:
        return mapped(lambda item: shaped_like(_shape(item, sizes), item, self.dtype), self.inputs)

    def largest_input(self, sizes: Sizes) -> int:
        return max((math.prod(_shape(item, sizes)) for item in leaves(self.inputs)), default=0)


def _shape(item: Expected, sizes: Sizes) -> torch.Size:
    free = iter(sizes)
    return torch.Size(next(free) if size is None else abs(size) for size in item.shape)


def _factorings(number: int, parts: int) -> list[Sizes]:
    """The ways to write `number` as a product, the most even first."""
    if parts == 1 or number < 1:
        return [(1,) * (parts - 1) + (number,)]
    low = [factor for factor in range(1, math.isqrt(number) + 1) if number % factor == 0]
    found = [
        (factor, *rest)
        for factor in sorted({*low, *(number // factor for factor in low)})
        for rest in _factorings(number // factor, parts - 1)
    ]
    return sorted(found, key=sum)
