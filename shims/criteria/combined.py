"""Criteria made of other criteria, those of the rnn package included."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor, nn

from migrate.shims.base import Criterion, Shim
from migrate.shims.criteria.reduction import read_reduction
from migrate.shims.fields import Fields, Unsupported, as_list
from migrate.shims.input_hints import InputHint, item_of, merged
from migrate.shims.layers.containers import expected_by
from migrate.shims.registry import register
from migrate.shims.values import Table, Value, leaves, mapped

# The length of the sequences in hints.
SOME_STEPS = 2


def without_gradient(target: Value) -> Value:
    return mapped(lambda item: item.detach() if isinstance(item, Tensor) else item, target)


def _read_terms(lua: Fields) -> tuple[list[Shim], list[float]]:
    criteria, stored = lua.children("criterions"), lua.raw("weights", [])
    weights = lua.tensor("weights").tolist() if isinstance(stored, Tensor) else as_list(stored)
    if not criteria or len(weights) < len(criteria):
        raise Unsupported(f"it has {len(criteria)} criteria and {len(weights)} weights")
    return criteria, [float(weight) for weight in weights[: len(criteria)]]


def _input_and_target(criterion: nn.Module) -> tuple[InputHint, InputHint]:
    hint = expected_by(criterion, None)
    return item_of(hint, 0), item_of(hint, 1)


@register("nn.MultiCriterion")
class MultiCriterion(Criterion):
    """The weighted sum of several criteria on one input and target."""

    def __init__(self, criteria: Sequence[nn.Module], weights: Sequence[float]) -> None:
        super().__init__()
        self.criteria = nn.ModuleList(criteria)
        self.weights = weights

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(*_read_terms(lua))

    def forward(self, x: Value, target: Value = None) -> Value:
        terms = zip(self.weights, self.criteria, strict=True)
        return sum(weight * criterion(x, target) for weight, criterion in terms)

    def expects(self, after: InputHint) -> InputHint:
        return reduce(merged, [expected_by(criterion, None) for criterion in self.criteria])


@register("nn.ModuleFromCriterion")
class ModuleFromCriterion(Shim):
    """A criterion as a node of a graph. It takes [input, target], and gives one element."""

    def __init__(self, criterion: nn.Module) -> None:
        super().__init__()
        self.criterion = criterion

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.child("criterion"))

    def forward(self, x: Table) -> Tensor:
        loss: Tensor = self.criterion(x[0], without_gradient(x[1]))
        return loss.reshape(1)

    def expects(self, after: InputHint) -> InputHint:
        return expected_by(self.criterion, None)


@register("nn.ParallelCriterion")
class ParallelCriterion(Criterion):
    """The weighted sum of criterion i on input i, and on target i or the one repeated target."""

    def __init__(
        self, criteria: Sequence[nn.Module], weights: Sequence[float], repeat_target: bool = False
    ) -> None:
        super().__init__()
        self.criteria = nn.ModuleList(criteria)
        self.weights = weights
        self.repeat_target = repeat_target

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(*_read_terms(lua), lua.flag("repeatTarget"))

    def forward(self, x: Table, target: Value) -> Value:
        if len(x) < len(self.criteria):
            raise ValueError(f"there are {len(x)} inputs for {len(self.criteria)} criteria")
        # As in Lua, the list of targets may stop short of criteria that take none.
        targets = [target] * len(x) if self.repeat_target else [*target, *[None] * len(x)]
        terms = zip(self.weights, self.criteria, x, targets, strict=False)
        return sum(weight * criterion(item, wanted) for weight, criterion, item, wanted in terms)

    def expects(self, after: InputHint) -> InputHint:
        inputs, targets = zip(*map(_input_and_target, self.criteria), strict=True)
        return [list(inputs), reduce(merged, targets) if self.repeat_target else list(targets)]


@register("nn.ModuleCriterion")
class ModuleCriterion(Criterion):
    """A criterion whose input and target first pass through modules."""

    def __init__(
        self,
        criterion: nn.Module,
        input_module: nn.Module | None = None,
        target_module: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.criterion = criterion
        self.input_module = input_module
        self.target_module = target_module

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        names = "inputModule", "targetModule"
        modules = [lua.child(name) if lua.flag(name) else None for name in names]
        return cls(lua.child("criterion"), *modules)

    def forward(self, x: Value, target: Value = None) -> Value:
        if self.input_module is not None:
            x = self.input_module(x)
        if self.target_module is not None:
            target = without_gradient(self.target_module(target))
        return self.criterion(x, target)

    def expects(self, after: InputHint) -> InputHint:
        modules = self.input_module, self.target_module
        return [
            hint if module is None else expected_by(module, hint)
            for module, hint in zip(modules, _input_and_target(self.criterion), strict=True)
        ]


@register("nn.CriterionTable")
class CriterionTable(Shim):
    """A criterion as a layer that takes `[input, target]`. The target gets no gradient."""

    def __init__(self, criterion: nn.Module) -> None:
        super().__init__()
        self.criterion = criterion

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        lua.warn(
            "Torch7 ignored the gradient that arrives at it. Here that scales the result, which "
            "differs if its loss is weighted or feeds another layer."
        )
        return cls(lua.child("criterion"))

    def forward(self, x: Table) -> Value:
        return self.criterion(x[0], without_gradient(x[1]) if len(x) > 1 else None)

    def expects(self, after: InputHint) -> InputHint:
        return expected_by(self.criterion, None)


@register("nn.SequencerCriterion")
class SequencerCriterion(Criterion):
    """The sum or mean of a criterion over steps, given as lists or as tensors with time first."""

    def __init__(self, criterion: nn.Module, reduction: str = "sum") -> None:
        super().__init__()
        self.criterion = criterion
        self.reduction = reduction

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.child("criterion"), read_reduction(lua, averaged=False))

    def forward(self, x: Value, target: Value) -> Value:
        if len(x) != len(target):
            raise ValueError(f"the input has {len(x)} steps, but the target {len(target)}")
        total = sum(self.criterion(step, wanted) for step, wanted in zip(x, target, strict=True))
        return total / len(x) if self.reduction == "mean" else total

    def expects(self, after: InputHint) -> InputHint:
        return [[hint] * SOME_STEPS for hint in _input_and_target(self.criterion)]


@register("nn.RepeaterCriterion")
class RepeaterCriterion(Criterion):
    """The sum of a criterion over the steps of a sequence, all with the same target."""

    def __init__(self, criterion: nn.Module) -> None:
        super().__init__()
        self.criterion = criterion

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.child("criterion"))

    def forward(self, x: Value, target: Value) -> Value:
        return sum(self.criterion(step, target) for step in x)

    def expects(self, after: InputHint) -> InputHint:
        step, target = _input_and_target(self.criterion)
        return [[step] * SOME_STEPS, target]


@register("nn.MaskZeroCriterion")
class MaskZeroCriterion(Criterion):
    """A criterion on only those samples whose (first) input is not all zeros."""

    def __init__(self, criterion: nn.Module, sample_rank: int) -> None:
        super().__init__()
        self.criterion = criterion
        self.sample_rank = sample_rank

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.child("criterion"), lua.integer("nInputDim"))

    def forward(self, x: Value, target: Value) -> Value:
        first = next(leaves(x))
        if first.dim() != self.sample_rank + 1:
            raise ValueError(
                f"expected a batch of {self.sample_rank}-d samples, not {list(first.shape)}"
            )
        # A meta tensor has no values to choose by.
        if first.is_meta:
            return self.criterion(x, target)
        kept = (first != 0).reshape(len(first), -1).any(1)
        if not torch.any(kept):
            return first.sum() * 0
        return self.criterion(*mapped(lambda batch: batch[kept], [x, target]))

    def expects(self, after: InputHint) -> InputHint:
        return expected_by(self.criterion, None)
