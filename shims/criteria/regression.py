"""Criteria that measure the distance from the input to a target of the same size."""

import torch
import torch.nn.functional as F
from torch import Tensor

from migrate.shims.base import Criterion, Shim
from migrate.shims.criteria.reduction import (
    ReducedLoss,
    class_indices,
    paired_with,
    read_reduction,
)
from migrate.shims.fields import Fields
from migrate.shims.input_hints import InputHint, shaped
from migrate.shims.registry import register


@register("nn.MSECriterion")
class MSECriterion(ReducedLoss):
    """`(x - target) ** 2`."""

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        return F.mse_loss(x, paired_with(x, target), reduction=self.reduction)


@register("nn.AbsCriterion")
class AbsCriterion(ReducedLoss):
    """`|x - target|`. At zero its slope is 1, where that of `l1_loss` is 0."""

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        error = x - paired_with(x, target)
        return self.reduce(torch.where(error >= 0, error, -error))


@register("nn.SmoothL1Criterion")
class SmoothL1Criterion(ReducedLoss):
    """Half the squared error up to 1, and linear beyond."""

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        return F.smooth_l1_loss(x, paired_with(x, target), reduction=self.reduction)


@register("nn.L1Cost")
class L1Cost(Criterion):
    """The sum of `|x|`. There is no target."""

    def forward(self, x: Tensor, target: object = None) -> Tensor:
        return x.abs().sum()

    def expects(self, after: InputHint) -> InputHint:
        return [shaped(None, None), shaped(None, None)]


@register("nn.DistKLDivCriterion")
class DistKLDivCriterion(ReducedLoss):
    """`target * (log(target) - x)` where the target is above 0. The mean is over all elements."""

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        if x.shape != target.shape:
            raise ValueError(f"the input is {list(x.shape)}, but the target {list(target.shape)}")
        counted = target > 0
        chance = target.to(x.dtype).where(counted, 1)
        return self.reduce(F.kl_div(x.where(counted, 0), chance, reduction="none"))


@register("nn.WeightedMSECriterion")
class WeightedMSECriterion(ReducedLoss):
    """`(x - weight * target) ** 2`: the weights scale the target, not the error."""

    weight: Tensor

    def __init__(self, shape: tuple[int, ...], reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.register_buffer("weight", torch.ones(shape))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        weight = lua.tensor("weight")
        return lua.fill(cls(tuple(weight.shape), read_reduction(lua)), weight=weight)

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        sample = x[0] if x.dim() == self.weight.dim() + 1 else x
        scaled = paired_with(x, target) * paired_with(sample, self.weight)
        return F.mse_loss(x, scaled, reduction=self.reduction)

    def expects(self, after: InputHint) -> InputHint:
        return [shaped(None, *self.weight.shape)] * 2


@register("nn.SpatialAutoCropMSECriterion")
class SpatialAutoCropMSECriterion(ReducedLoss):
    """The squared error against the centre of a target that may be taller and wider."""

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        if x.dim() not in (3, 4) or target.dim() != x.dim():
            raise ValueError(f"expected images, not {list(x.shape)} and {list(target.shape)}")
        for axis in (-2, -1):
            spare = target.size(axis) - x.size(axis)
            if spare < 0:
                raise ValueError(f"the input {list(x.shape)} is larger than its target")
            target = target.narrow(axis, spare // 2, x.size(axis))
        return F.mse_loss(x, paired_with(x, target), reduction=self.reduction)

    def expects(self, after: InputHint) -> InputHint:
        return [shaped(None, None, None, None)] * 2


@register("nn.ClassSimplexCriterion")
class ClassSimplexCriterion(ReducedLoss):
    """The squared error against the label's corner of a simplex. Labels count from 1."""

    takes_labels = True
    simplex: Tensor

    def __init__(self, num_classes: int, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.register_buffer("simplex", torch.empty(num_classes, num_classes))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        simplex = lua.tensor("simplex")
        return lua.fill(cls(len(simplex), read_reduction(lua)), simplex=simplex)

    def forward(self, x: Tensor, target: Tensor | float) -> Tensor:
        corners = F.embedding(class_indices(x, target), self.simplex)
        return F.mse_loss(x, paired_with(x, corners), reduction=self.reduction)

    def expects(self, after: InputHint) -> InputHint:
        return [shaped(None, len(self.simplex)), shaped(None, ids=len(self.simplex))]
