"""Runs the shims on symbolic shapes, which gathers the constraints on the input's free sizes."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

import torch

from migrate.inputs.inference.measuring import Rejected, measured
from migrate.inputs.inference.oddities import Oddity
from migrate.inputs.inference.operations import NoRule, Shaped
from migrate.inputs.inference.problem import Contradiction, Dim, Problem, is_same, product
from migrate.inputs.trial import INPUT_ERRORS, count_values
from migrate.shims.aliasing import Container
from migrate.shims.base import Shim
from migrate.shims.input_hints import Expected
from migrate.shims.layers.activations import PReLU
from migrate.shims.layers.containers import ParallelTable
from migrate.shims.layers.decorators import Parallel
from migrate.shims.layers.reshaping import Reshape, View
from migrate.shims.layers.scaling import Bias, Gain
from migrate.shims.layers.tables import JoinTable
from migrate.shims.values import Value, is_table, leaves


class Propagation:
    def __init__(self, model: Shim) -> None:
        self.model = model
        self.shims = [module for module in model.modules() if isinstance(module, Shim)]
        # How far the last pass got.
        self.layers_passed = 0
        # The shapes of the tensors whose elements each layer paired in that pass.
        self.paired: list[tuple[Shim, tuple[Dim, ...], tuple[Dim, ...]]] = []
        self._problem: Problem | None = None

    def run(self, problem: Problem, x: Value) -> None:
        """Contradiction if the model takes no such input, and NoRule if that cannot be told."""
        self._problem, self.layers_passed, self.paired = problem, 0, []
        problem.budget.spend(len(self.shims) / 10)
        with self._intercepting(), torch.no_grad():
            try:
                self.model(x)
            except INPUT_ERRORS:
                # A hook of the model itself has refused the rank.
                raise Contradiction from None

    @contextmanager
    def _intercepting(self) -> Iterator[None]:
        self.model.forget()
        for shim in self.shims:
            vars(shim)["forward"] = partial(self._call, shim)
        try:
            yield
        finally:
            for shim in self.shims:
                del vars(shim)["forward"]
            self.model.forget()

    def _call(self, shim: Shim, x: Value, *more: Any) -> Value:
        if (problem := self._problem) is None:
            return type(shim).forward(shim, x, *more)
        problem.budget.spend(1)
        _note_oddities(problem, shim, x)
        undo, paired_before = problem.checkpoint(), len(problem.paired)
        try:
            y = self._symbolic(problem, shim, x, *more)
        except (NoRule, *INPUT_ERRORS) as error:
            # A container only routes values, so another try would fail in the same layer.
            if isinstance(shim, Container):
                raise NoRule if isinstance(error, NoRule) else Contradiction from None
            undo()
            try:
                y = measured(problem, partial(self._concrete, shim), x, shim.expects(None))
            except Rejected:
                # Only a shim that objects to symbolic and to real sizes alike is sure to mean it.
                raise Contradiction if isinstance(error, ValueError) else NoRule from None
        if is_table(y):
            problem.budget.spend(count_values(shim, y) / 100)
        self.paired += [(shim, *shapes) for shapes in problem.paired[paired_before:]]
        del problem.paired[paired_before:]
        self.layers_passed += 1
        return y

    def _symbolic(self, problem: Problem, shim: Shim, x: Value, *more: Any) -> Value:
        if isinstance(shim, View | Reshape) and shim.sample_size and isinstance(x, Shaped):
            return _reshaped(shim, x)
        if isinstance(shim, Bias | Gain) and isinstance(x, Shaped):
            values = next(shim.parameters())
            if values.numel() > 1 and x.dim() == values.dim() + 1:
                return _covered(x, values.shape)
        if isinstance(shim, PReLU) and shim.weight.numel() > 1 and x.dim() == 3:
            _count_channels(shim, x)
        if isinstance(shim, Parallel) and isinstance(x, Shaped):
            _count_slices(shim, x)
        if isinstance(shim, JoinTable) and is_table(x) and len({item.dim() for item in x}) > 1:
            # Torch7 asks only for equal counts here, but no model means to mix its samples.
            reduce(problem.equate, (item.size(0) for item in x))
        return type(shim).forward(shim, x, *more)

    def _concrete(self, shim: Shim, x: Value) -> Value:
        problem, self._problem = self._problem, None
        try:
            shim.forget()
            return shim(x)
        finally:
            self._problem = problem


def _note_oddities(problem: Problem, shim: Shim, x: Value) -> None:
    """Note where a layer gets an input that it takes, but was hardly built for."""
    if isinstance(shim, ParallelTable) and is_table(x) and len(x) > len(shim):
        problem.note_oddity(Oddity.UNUSED_PARTS)
    first = next(leaves(x), None)
    if shim._modules or not isinstance(first, Shaped):
        return
    # `dim()` would mark the tensor as read, and so as worth trying in other ranks.
    rank, sample_rank = len(first.declared), getattr(shim, "sample_rank", None)
    if sample_rank is not None:
        if rank != sample_rank + 1:
            is_sample = first.dim() == sample_rank
            problem.note_oddity(Oddity.NO_BATCH if is_sample else Oddity.OTHER_RANK)
    elif isinstance(hint := shim.expects(None), Expected) and rank < len(hint.shape):
        first.was_read = True
        problem.note_oddity(Oddity.NO_BATCH)


def _covered(x: Shaped, shape: tuple[int, ...]) -> Shaped:
    """A batch whose samples are each paired with a learned tensor of this shape."""
    x.reshape_as(x.like([x.size(0), *shape]))
    return x.like(x.shape)


def _count_slices(layer: Parallel, x: Shaped) -> None:
    """nn.Parallel leaves its last layers out if it gets too few slices."""
    problem, size = x.problem, x.shape[layer.input_dim]

    def with_fewer() -> Dim:
        problem.note_oddity(Oddity.UNUSED_PARTS)
        return size

    problem.choose([lambda: problem.equate(size, len(layer)), with_fewer])


def _count_channels(layer: PReLU, x: Shaped) -> None:
    """Three axes are a batch to nn.PReLU if the second counts its slopes."""
    problem, size = x.problem, x.shape[1]

    def as_one_sample() -> Dim:
        problem.note_oddity(Oddity.NO_BATCH)
        return size

    problem.choose([lambda: problem.equate(size, layer.weight.numel()), as_one_sample])


def _reshaped(layer: View | Reshape, x: Shaped) -> Shaped:
    """These two tell from the count whether there is a batch axis. Each option fixes that count."""
    problem, shape, count = x.problem, layer.shape, math.prod(layer.shape)
    if isinstance(layer, View):
        needs_batch = x.dim() > (layer.sample_rank or x.dim())
    else:
        needs_batch = bool(layer.batched)

    def keeping_the_batch(axes: int = 1) -> Shaped:
        if x.dim() < 2 and count > 1:
            raise Contradiction
        problem.equate(product(x.shape[axes:]), count)
        return x.like([product(x.shape[:axes]), *shape])

    def as_one_sample() -> Shaped:
        if needs_batch:
            raise Contradiction
        problem.note_oddity(Oddity.NO_BATCH)
        problem.equate(x.numel(), count)
        return x.like(shape)

    def with_the_batch_size_built_in() -> Shaped:
        if len(shape) < 2:
            raise Contradiction
        problem.equate(x.size(0), shape[0])
        return as_one_sample()

    def folding_into_the_batch() -> Shaped:
        problem.note_oddity(Oddity.MIXED_SAMPLES)
        problem.equate(x.numel() % count, 0)
        return x.like([x.numel() // count, *shape])

    options: list[Callable[[], Shaped]]
    options = [keeping_the_batch, with_the_batch_size_built_in, as_one_sample]
    if isinstance(layer, View):
        whole_axes = (i for i in range(2, x.dim()) if is_same(product(x.shape[i:]), count))
        folds = [partial(keeping_the_batch, axes) for axes in whole_axes]
        options = [*folds[:1], *options, folding_into_the_batch]
    return problem.choose(options)
