"""What most criteria share: a mean or a sum, class weights, and Torch7's rules for targets."""

import torch
from torch import Tensor

from migrate.shims.base import Criterion, Shim
from migrate.shims.fields import Fields
from migrate.shims.input_hints import InputHint, shaped

# Stands in for the number of classes in hints, where a criterion takes any.
SOME_CLASSES = 5


def paired_with(x: Tensor, other: Tensor | float) -> Tensor:
    """`other` in the shape and type of `x`. Elements pair up in order; nothing is broadcast."""
    if not isinstance(other, Tensor):
        other = x.new_full((), other)
    if other.numel() != x.numel():
        raise ValueError(f"cannot pair the elements of {list(x.shape)} and {list(other.shape)}")
    return other.reshape(x.shape).to(x.dtype)


def class_indices(x: Tensor, labels: Tensor | float) -> Tensor:
    """Labels that count from 1, as indices that count from 0."""
    if not isinstance(labels, Tensor):
        return x.new_full((), int(labels) - 1, dtype=torch.long)
    return labels.long() - 1


def read_reduction(lua: Fields, averaged: bool = True) -> str:
    return "mean" if lua.flag("sizeAverage", averaged) else "sum"


def count_weights(lua: Fields) -> int | None:
    return lua.tensor("weights").numel() if "weights" in lua else None


class ReducedLoss(Criterion):
    """A loss whose terms are averaged or summed."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = reduction

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(read_reduction(lua))

    def reduce(self, terms: Tensor) -> Tensor:
        return terms.mean() if self.reduction == "mean" else terms.sum()

    def expects(self, after: InputHint) -> InputHint:
        return [shaped(None, None), shaped(None, None)]


class ClassWeightedLoss(ReducedLoss):
    """A loss that has a weight for each class, if `num_weights` is given."""

    weight: Tensor | None

    def __init__(self, num_weights: int | None = None, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.num_weights = num_weights
        self.register_buffer("weight", torch.ones(num_weights) if num_weights else None)

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        shim = cls(count_weights(lua), read_reduction(lua))
        return lua.fill(shim, weight=lua.optional_tensor("weights"))

    def class_weights(self, x: Tensor, classes: int) -> Tensor | None:
        if self.weight is None:
            return None
        if classes != self.num_weights:
            raise ValueError(f"there are {self.num_weights} weights for {classes} classes")
        return self.weight.to(x.dtype)

    def expects(self, after: InputHint) -> InputHint:
        classes = self.num_weights or SOME_CLASSES
        labels = shaped(None, ids=classes) if self.takes_labels else shaped(None, classes)
        return [shaped(None, classes), labels]
