"""Criteria that take the negative log-likelihood of class labels."""

import torch.nn.functional as F
from torch import Tensor

from migrate.shims.base import Shim
from migrate.shims.criteria.combined import ModuleCriterion
from migrate.shims.criteria.reduction import (
    SOME_CLASSES,
    ClassWeightedLoss,
    class_indices,
    count_weights,
    paired_with,
    read_reduction,
)
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, shaped
from migrate.shims.registry import register


class LabelLoss(ClassWeightedLoss):
    """Minus the weighted log-probability of each label. Labels and `ignore_label` count from 1.

    "mean" divides by the labels' total weight, and "batchmean" by their number. If all are ignored
    the loss is 0, where `nll_loss` gives NaN.
    """

    takes_labels = True

    def __init__(
        self, num_weights: int | None = None, reduction: str = "mean", ignore_label: int = -100
    ) -> None:
        super().__init__(num_weights, reduction)
        self.ignore_label = ignore_label

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return _read_label_loss(cls, lua, read_reduction(lua))

    def nll(self, x: Tensor, target: Tensor | float) -> Tensor:
        labels, ignored = class_indices(x, target), self.ignore_label - 1
        if x.dim() <= 2 and labels.dim() <= 1:
            x, labels = x.reshape(-1, x.size(-1)), labels.reshape(-1)
        if labels.shape != (x.size(0), *x.shape[2:]):
            raise ValueError(f"labels {list(labels.shape)} do not fit the input {list(x.shape)}")
        weight = self.class_weights(x, x.size(1))
        total = F.nll_loss(x, labels, weight, ignore_index=ignored, reduction="sum")
        if self.reduction == "sum":
            return total
        counted = labels != ignored
        if weight is None or self.reduction == "batchmean":
            return total / counted.sum().clamp(min=1)
        total_weight = (weight[labels * counted] * counted).sum()
        return total / total_weight.where(total_weight != 0, 1)


def _read_label_loss(loss: type[LabelLoss], nll: Fields, reduction: str) -> Shim:
    weight = nll.optional_tensor("weights")
    # This field went in August 2015, when the mean began to divide by the total weight.
    if reduction == "mean" and weight is not None and "outputTensor" in nll:
        reduction = "batchmean"
    shim = loss(count_weights(nll), reduction, nll.integer("ignoreIndex", -100))
    return nll.fill(shim, weight=weight)


def _expected_maps(loss: LabelLoss, axes: int) -> InputHint:
    classes, extent = loss.num_weights or SOME_CLASSES, [None] * axes
    return [shaped(None, classes, *extent), shaped(None, *extent, ids=classes)]


@register("nn.ClassNLLCriterion")
class ClassNLLCriterion(LabelLoss):
    """Takes log-probabilities, (classes) or (batch, classes), and a label for each sample."""

    def forward(self, x: Tensor, target: Tensor | float) -> Tensor:
        if x.dim() not in (1, 2):
            raise ValueError(f"expected (classes) or (batch, classes), not {list(x.shape)}")
        return self.nll(x, target)


@register("nn.CrossEntropyCriterion")
class CrossEntropyCriterion(LabelLoss):
    """Takes scores, (classes) or (batch, classes), and labels. Axes of size 1 are dropped."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        nll = lua.inside("nll")
        outer = lua.raw("sizeAverage", None)
        overrides = outer is not None and outer != lua.raw("oldSizeAverage", None)
        return _read_label_loss(cls, nll, read_reduction(lua if overrides else nll))

    def forward(self, x: Tensor, target: Tensor | float) -> Tensor:
        scores = x.squeeze()
        if scores.dim() not in (1, 2):
            raise ValueError(f"expected (classes) or (batch, classes), not {list(x.shape)}")
        labels = target.squeeze() if isinstance(target, Tensor) else target
        return self.nll(scores.log_softmax(-1), labels)


@register("nn.SpatialClassNLLCriterion")
class SpatialClassNLLCriterion(LabelLoss):
    """Takes log-probabilities (batch, classes, height, width) and a label for each pixel."""

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        if x.dim() != 4:
            raise ValueError(f"expected (batch, classes, height, width), not {list(x.shape)}")
        return self.nll(x, target)

    def expects(self, after: InputHint) -> InputHint:
        return _expected_maps(self, 2)


@register("cudnn.SpatialCrossEntropyCriterion")
class SpatialCrossEntropyCriterion(LabelLoss):
    """Takes scores (batch, classes, height, width) and a label for each pixel."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        nll = lua.inside("nll")
        first_release = nll.typename == "nn.ClassNLLCriterion" and read_reduction(nll) == "sum"
        if first_release and read_reduction(lua) == "mean":
            raise Unsupported(
                "it has the fields of 2015, when it summed the loss but averaged the gradient. "
                "Set its nll.sizeAverage to its own sizeAverage to choose one"
            )
        return _read_label_loss(cls, nll, read_reduction(lua))

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        if x.dim() != 4:
            raise ValueError(f"expected (batch, classes, height, width), not {list(x.shape)}")
        return self.nll(x.log_softmax(1), target)

    def expects(self, after: InputHint) -> InputHint:
        return _expected_maps(self, 2)


@register("cudnn.VolumetricCrossEntropyCriterion")
class VolumetricCrossEntropyCriterion(LabelLoss):
    """Takes scores (batch, classes, time, height, width) and a label for each voxel."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        spatial = lua.inside("scec")
        return _read_label_loss(cls, spatial.inside("nll"), read_reduction(spatial))

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        if x.dim() != 5:
            raise ValueError(f"expected (batch, classes, time, height, width), not {list(x.shape)}")
        return self.nll(x.log_softmax(1), target)

    def expects(self, after: InputHint) -> InputHint:
        return _expected_maps(self, 3)


class BinaryLoss(ClassWeightedLoss):
    """A loss with one term for each class of each sample. Weights follow the target's rows."""

    def reduce_weighted(self, terms: Tensor, target: Tensor | float) -> Tensor:
        if isinstance(target, Tensor) and target.dim():
            terms = terms.reshape(target.shape)
        weight = self.class_weights(terms, terms.size(-1))
        if weight is None:
            return self.reduce(terms)
        if terms.dim() > 2:
            raise ValueError(f"weights need a vector or matrix target, not {list(terms.shape)}")
        return self.reduce(terms * weight)


@register("nn.BCECriterion")
class BCECriterion(BinaryLoss):
    """The binary cross-entropy of probabilities. A sure miss costs 27.6, not PyTorch's 100."""

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        y, eps = paired_with(x, target), 1e-12
        # With eps in the factors too, the slope is Torch7's (x - y) / ((x + eps) * (1 - x + eps)).
        terms = (y + eps) * (x + eps).log() + (1 - y + eps) * (1 - x + eps).log()
        return self.reduce_weighted(-terms, target)


@register("nn.MultiLabelSoftMarginCriterion")
class MultiLabelSoftMarginCriterion(BinaryLoss):
    """The binary cross-entropy of scores. The sum is not divided by the number of classes."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        # Until September 2016 it was a sigmoid and a BCECriterion, which saturates.
        if "nll" in lua:
            return ModuleCriterion(lua.child("nll"), lua.child("lsm"))
        return super().from_lua(lua)

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        terms = F.binary_cross_entropy_with_logits(x, paired_with(x, target), reduction="none")
        return self.reduce_weighted(terms, target)
