"""Criteria that ask for a margin: between classes, or between the two halves of a pair."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from migrate.shims.base import Criterion, Shim
from migrate.shims.criteria.reduction import (
    SOME_CLASSES,
    ClassWeightedLoss,
    ReducedLoss,
    class_indices,
    count_weights,
    paired_with,
    read_reduction,
)
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, shaped
from migrate.shims.registry import register


def matched_pair(pair: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    if len(pair) != 2:
        raise ValueError("the input must be a list of two tensors")
    return pair[0], paired_with(pair[0], pair[1])


class MarginLoss(ReducedLoss):
    """A loss with a margin, whose targets are 1 or -1."""

    def __init__(self, margin: float = 1.0, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.margin = margin

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.number("margin", 1), read_reduction(lua))

    def expects(self, after: InputHint) -> InputHint:
        return [shaped(None), shaped(None, ids=1)]


@register("nn.MarginCriterion")
class MarginCriterion(MarginLoss):
    """`max(0, margin - target * x)`."""

    def forward(self, x: Tensor, target: Tensor | float) -> Tensor:
        return self.reduce(F.relu(self.margin - x * paired_with(x, target)))


@register("nn.SoftMarginCriterion")
class SoftMarginCriterion(ReducedLoss):
    """`log(1 + exp(-target * x))`, which `soft_margin_loss` lets overflow in float32."""

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        return self.reduce(-F.logsigmoid(x * paired_with(x, target)))


@register("nn.HingeEmbeddingCriterion")
class HingeEmbeddingCriterion(MarginLoss):
    """`x` where the target is 1, and `max(0, margin - x)` where it is -1."""

    def forward(self, x: Tensor, target: Tensor | float) -> Tensor:
        signs = paired_with(x, target)
        return F.hinge_embedding_loss(x, signs, self.margin, reduction=self.reduction)


@register("nn.L1HingeEmbeddingCriterion")
class L1HingeEmbeddingCriterion(Criterion):
    """The hinge embedding loss of one L1 distance, over all elements of a pair of tensors.

    Where two elements are equal the slope is 0; Torch7 drew 1 or -1 at random.
    """

    def __init__(self, margin: float = 1.0) -> None:
        super().__init__()
        self.margin = margin

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.number("margin", 1))

    def forward(self, x: Sequence[Tensor], target: Tensor | float) -> Tensor:
        first, second = matched_pair(x)
        distance = (first - second).abs().sum()
        apart = paired_with(distance, target) == -1
        return torch.where(apart, (self.margin - distance).clamp(min=0), distance)

    def expects(self, after: InputHint) -> InputHint:
        return [[shaped(None, None)] * 2, shaped(1, ids=1)]


@register("nn.CosineEmbeddingCriterion")
class CosineEmbeddingCriterion(MarginLoss):
    """`1 - cos` for rows whose target is 1, and `max(0, cos - margin)` for those with -1.

    On the margin the slope is 0, unlike that of `cosine_embedding_loss`.
    """

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.number("margin", 0), read_reduction(lua, averaged=False))

    def forward(self, x: Sequence[Tensor], target: Tensor | float) -> Tensor:
        a, b = matched_pair(x)
        if a.dim() not in (1, 2):
            raise ValueError(f"expected (features) or (batch, features), not {list(a.shape)}")
        squares = (a.square().sum(-1) + 1e-12) * (b.square().sum(-1) + 1e-12)
        cos = (a * b).sum(-1) / squares.sqrt()
        signs = paired_with(cos, target)
        apart = torch.where(signs == -1, F.relu(cos - self.margin), cos)
        return self.reduce(torch.where(signs == 1, 1 - cos, apart))

    def expects(self, after: InputHint) -> InputHint:
        return [[shaped(None, None)] * 2, shaped(None, ids=1)]


@register("nn.MarginRankingCriterion")
class MarginRankingCriterion(MarginLoss):
    """`max(0, margin - target * (x[0] - x[1]))`. The mean divides by rows, not by elements."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.number("margin", 1), read_reduction(lua, averaged=False))

    def forward(self, x: Sequence[Tensor], target: Tensor | float) -> Tensor:
        first, second = matched_pair(x)
        signs = paired_with(first, target)
        total = F.margin_ranking_loss(first, second, signs, self.margin, reduction="sum")
        rows = target.size(0) if isinstance(target, Tensor) and target.dim() else 1
        return total / rows if self.reduction == "mean" else total

    def expects(self, after: InputHint) -> InputHint:
        return [[shaped(None)] * 2, shaped(None, ids=1)]


@register("nn.DistanceRatioCriterion")
class DistanceRatioCriterion(ReducedLoss):
    """`log(1 + exp(near - far))` for distances `[near, far]`. The mean divides by rows."""

    def forward(self, x: Sequence[Tensor], target: object = None) -> Tensor:
        near, far = matched_pair(x)
        total = -F.logsigmoid(far - near).sum()
        return total / near.size(0) if self.reduction == "mean" else total

    def expects(self, after: InputHint) -> InputHint:
        return [[shaped(None)] * 2, shaped(None)]


@register("nn.MultiMarginCriterion")
class MultiMarginCriterion(ClassWeightedLoss):
    """`multi_margin_loss`, with labels that count from 1.

    It is written out because the compiler cannot trace that function's backward pass.
    """

    takes_labels = True

    def __init__(
        self,
        num_weights: int | None = None,
        reduction: str = "mean",
        p: int = 1,
        margin: float = 1.0,
    ) -> None:
        super().__init__(num_weights, reduction)
        self.p = p
        self.margin = margin

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        p = lua.integer("p", 1)
        if p not in (1, 2):
            raise Unsupported(f"'p' is {p}, not 1 or 2")
        shim = cls(count_weights(lua), read_reduction(lua), p, lua.number("margin", 1))
        return lua.fill(shim, weight=lua.optional_tensor("weights"))

    def forward(self, x: Tensor, target: Tensor | float) -> Tensor:
        scores, labels = torch.atleast_2d(x), torch.atleast_1d(class_indices(x, target))
        if scores.dim() != 2 or labels.shape != scores.shape[:1]:
            raise ValueError(f"labels {list(labels.shape)} do not fit the input {list(x.shape)}")
        column = labels.unsqueeze(1)
        shortfall = F.relu(self.margin - scores.gather(1, column) + scores).scatter(1, column, 0)
        terms = (shortfall**self.p).mean(1)
        weight = self.class_weights(x, x.size(-1))
        return self.reduce(terms if weight is None else terms * weight[labels])


@register("nn.MultiLabelMarginCriterion")
class MultiLabelMarginCriterion(ReducedLoss):
    """`multilabel_margin_loss`, with rows of labels that count from 1 and end at the first 0.

    It is written out because the compiler cannot trace that function's backward pass.
    """

    takes_labels = True

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        if x.dim() not in (1, 2) or target.shape != x.shape:
            raise ValueError(f"labels {list(target.shape)} do not fit the input {list(x.shape)}")
        scores, labels = torch.atleast_2d(x), torch.atleast_2d(target.long())
        listed = (labels != 0).cumprod(1)
        # A spare column in front serves label 0.
        padded = F.pad(scores, (1, 0))
        bars = padded.gather(1, labels) - 1
        is_label = torch.zeros_like(padded).scatter(1, labels * listed, 1)[:, 1:] > 0
        # A label's loss sums over the classes within its margin. Sorting avoids forming all pairs.
        rivals = scores.masked_fill(is_label, -torch.inf).sort(descending=True).values
        passing = torch.searchsorted(-rivals.contiguous(), -bars.contiguous())
        excess = F.pad(rivals.cumsum(1), (1, 0)).gather(1, passing) - passing * bars
        return self.reduce((excess * listed).mean(1))

    def expects(self, after: InputHint) -> InputHint:
        return [shaped(None, SOME_CLASSES), shaped(None, SOME_CLASSES, ids=SOME_CLASSES)]
