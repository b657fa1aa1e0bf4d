"""What the losses took, and what they gave at their edges."""

import torch

from migrate.audit.calls import Call
from migrate.audit.habits.registry import Remedies, always, habit
from migrate.audit.habits.shapes import are_alike, broadcast_count, fitted, have_equal_counts
from migrate.audit.remedies import Convert, Helper, Option, Report, Result
from migrate.codemods.changes import Change

_BROADCASTING = (
    "mse_loss l1_loss smooth_l1_loss kl_div "
    "MSELoss.forward L1Loss.forward SmoothL1Loss.forward KLDivLoss.forward"
)
_BCE = "binary_cross_entropy BCELoss.forward"
_WITH_LOGITS = "binary_cross_entropy_with_logits BCEWithLogitsLoss.forward"
_OF_CLASSES = "cross_entropy nll_loss CrossEntropyLoss.forward NLLLoss.forward NLLLoss2d.forward"
_SATURATED = 1e-8  # above this, 1e-12 more changes the gradient by less than 1e-4

_OLD_BCE = '''
def old_binary_cross_entropy(input, target, weight=None, reduction='mean'):
    """As before PyTorch 1.5: 1e-12 stands in for 0, and softens the gradient near it."""
    def log(chance):
        soft = torch.log(chance + 1e-12)
        return soft + (torch.log(chance.masked_fill(chance == 0, 1e-12)) - soft).detach()

    loss = -target * log(input) - (1 - target) * log(1 - input)
    if weight is not None:
        loss = loss * weight
    if reduction == 'none':
        return loss
    return loss.sum() if reduction == 'sum' else loss.mean()
'''
_OLD_BCE_FUNCTION = Helper("old_binary_cross_entropy", _OLD_BCE)
_OLD_BCE_LAYER = Helper(
    "OldBCELoss",
    """
    class OldBCELoss(torch.nn.BCELoss):
        def forward(self, input, target):
            return old_binary_cross_entropy(input, target, self.weight, self.reduction)
    """,
    needs=_OLD_BCE_FUNCTION,
)


def _pair(call: Call) -> tuple[torch.Tensor, torch.Tensor] | None:
    guess, target = call.tensor(0, "input"), call.tensor(1, "target")
    return None if guess is None or target is None else (guess, target)


def _fitted_target(call: Call) -> Convert:
    return fitted(call, call.key(1, "target"), call.key(0, "input"))


@habit(
    Change.LOSS_SHAPES,
    f"{_BROADCASTING} soft_margin_loss SoftMarginLoss.forward",
    harmless=are_alike,
)
def paired_loss(call: Call) -> Remedies:
    """Give the target the shape of the input."""
    pair = _pair(call)
    if pair and have_equal_counts(*pair) and broadcast_count(*pair) != pair[0].numel():
        yield _fitted_target(call)


@habit(Change.LOSS_SHAPES, _WITH_LOGITS, fails=True, harmless=are_alike)
def paired_logits(call: Call) -> Remedies:
    """Give the target the shape of the input."""
    if (pair := _pair(call)) and have_equal_counts(*pair):
        yield _fitted_target(call)


@habit(Change.BCE_SHAPES, _BCE, harmless=are_alike, raises_later=True)
def paired_bce(call: Call) -> Remedies:
    """Give the target the shape of the input."""
    if (pair := _pair(call)) and have_equal_counts(*pair):
        yield _fitted_target(call)


@habit(Change.SCALARS, _OF_CLASSES, fails=True, harmless=always)
def scalar_class(call: Call) -> Remedies:
    """Give the target an axis with `torch.atleast_1d`."""
    if (pair := _pair(call)) and pair[1].dim() == 0:
        yield Convert(call.key(1, "target"), "torch.atleast_1d({x})")


@habit(Change.INTEGER_FULL, f"{_BCE} {_WITH_LOGITS}", fails=True, harmless=always)
def integer_target(call: Call) -> Remedies:
    """This target holds integers now: call `.float()` on it."""
    if (pair := _pair(call)) and not pair[1].is_floating_point():
        yield Convert(call.key(1, "target"), "{x}.float()")


@habit(
    Change.RANKING_SHAPES,
    "margin_ranking_loss MarginRankingLoss.forward",
    fails=True,
)
def ranking_target(call: Call) -> Remedies:
    """Add the axes that broadcasting added."""
    rank = max((tensor.dim() for _, tensor in call.tensors()), default=0)
    for key, tensor in call.tensors():
        if tensor.dim() == rank - 1:
            yield Convert(key, "{x}.unsqueeze(0)")


@habit(Change.RANKING_SHAPES, "cosine_embedding_loss CosineEmbeddingLoss.forward", fails=True)
def cosine_target(call: Call) -> Remedies:
    """Flatten the target."""
    target = call.tensor(2, "target")
    if target is not None and target.dim() > 1:
        # With equal signs, the mean over all pairs is that over the rows.
        is_same = target.unique().numel() == 1 and call.setting(6, "reduction") in (None, "mean")
        yield Convert(call.key(2, "target"), "{x}.reshape(-1)") if is_same else Report()


def _is_mean(call: Call) -> bool:
    is_old_style = call.layer is None and {"size_average", "reduce"} & call.keywords.keys()
    return call.setting(6, "reduction") in (None, "mean") and not is_old_style


@habit(Change.IGNORED_BATCH, _OF_CLASSES, harmless=_is_mean)
def ignored_batch(call: Call) -> Remedies:
    """Give 0 where no target counts."""
    pair, ignored = _pair(call), call.setting(4, "ignore_index")
    if not pair or not _is_mean(call) or call.next_step == "where" or not pair[1].numel():
        return
    weight = call.setting(2, "weight")
    counted = pair[1][pair[1] != (ignored if isinstance(ignored, int) else -100)]
    if not counted.numel():
        target, code = call.key(1, "target"), "{{x}}.where({{0}}.ne({}).any(), 0)"
        if call.layer is not None:
            yield Result(code.format("{callee}.ignore_index"), (target,))
        elif ignored is None:
            yield Result(code.format(-100), (target,))
        else:
            yield Result(code.format("{1}"), (target, call.key(4, "ignore_index")))
    elif isinstance(weight, torch.Tensor) and not weight[counted].any():
        yield Report()


def _is_saturated(call: Call) -> bool:
    pair = _pair(call)
    if not pair or pair[0].numel() != pair[1].numel():
        return False
    guess, target = (tensor.detach().reshape(-1) for tensor in pair)
    at_zero, at_one = (guess < _SATURATED) & (target > 0), (1 - guess < _SATURATED) & (target < 1)
    return bool((at_zero | at_one).any())


def _is_out_of_range(call: Call) -> bool:
    pair = _pair(call)
    return bool(pair and ((pair[1] < 0) | (pair[1] > 1)).any())


def _old_formula(call: Call) -> Helper | Report:
    if call.layer is not None:
        return _OLD_BCE_LAYER
    is_plain = len(call.arguments) <= 3 and not {"size_average", "reduce"} & call.keywords.keys()
    return _OLD_BCE_FUNCTION if is_plain else Report()


@habit(Change.SATURATED_BCE, "binary_cross_entropy", harmless=always)
@habit(Change.SATURATED_BCE, "BCELoss.forward", at_maker=True, harmless=always)
def saturated_bce(call: Call) -> Remedies:
    """Compute it by the old formula."""
    if _is_saturated(call):
        yield _old_formula(call)


@habit(Change.BCE_TARGET_RANGE, "binary_cross_entropy", harmless=always, fails=True)
@habit(Change.BCE_TARGET_RANGE, "BCELoss.forward", at_maker=True, harmless=always, fails=True)
def bce_target_out_of_range(call: Call) -> Remedies:
    """Compute it by the old formula."""
    if _is_out_of_range(call):
        yield _old_formula(call)


@habit(Change.KL_NEGATIVE_TARGET, "kl_div KLDivLoss.forward", harmless=always)
def negative_target(call: Call) -> Remedies:
    """Clamp the target at 0."""
    pair = _pair(call)
    if not pair or call.setting(5, "log_target"):
        return
    guess, target = pair
    if (target < 0).any():
        yield Convert(call.key(1, "target"), "{x}.clamp(min=0)")
    if (target <= 0).any() and (target.requires_grad or guess.isinf().any()):
        yield Report()  # a target of 0 gives NaN too


_DISTANCES = (
    "pairwise_distance triplet_margin_loss PairwiseDistance.forward TripletMarginLoss.forward"
)


def _is_moved(call: Call) -> bool:
    node = call.node((0,))
    return getattr(getattr(node, "func", None), "attr", "") == "movedim"


@habit(
    Change.PAIRWISE_AXIS, _DISTANCES, harmless=lambda c: all(t.dim() > 1 for _, t in c.tensors())
)
def distance_of_maps(call: Call) -> Remedies:
    """Move axis 1 to the end."""
    ranks = {tensor.dim() for _, tensor in call.tensors()}
    if ranks and max(ranks) > 2 and not _is_moved(call):
        is_kept = "istance" in call.name and call.setting(4, "keepdim")
        if len(ranks) > 1 or is_kept:
            yield Report()
        else:
            yield from (Convert(key, "{x}.movedim(1, -1)") for key, _ in call.tensors())


@habit(Change.IMPLICIT_SOFTMAX_AXIS, "softmax log_softmax softmin", if_open=False)
@habit(
    Change.IMPLICIT_SOFTMAX_AXIS,
    "Softmax.forward LogSoftmax.forward Softmin.forward",
    at_maker=True,
    if_open=False,
)
def softmax_without_axis(call: Call) -> Remedies:
    """Pass `dim`."""
    tensor = call.tensor(0, "input")
    if tensor is not None and call.setting(1, "dim") is None:
        yield Option(
            "dim", "0" if tensor.dim() in (0, 1, 3) else "1", 1 if call.layer is None else 0
        )


@habit(Change.COSINE_EPSILON, "cosine_similarity CosineSimilarity.forward")
def cosine_of_tiny_vectors(call: Call) -> Remedies:
    """A vector is near zero here, so the result or the gradient differs."""
    a, b, axis, eps = call.tensor(0), call.tensor(1), call.setting(2, "dim"), call.setting(3, "eps")
    if a is not None and b is not None:
        norms = [t.detach().norm(dim=1 if axis is None else axis) for t in (a, b)]
        limit = eps if isinstance(eps, float) else 1e-8
        if any((norm < limit).any() for norm in [*norms, norms[0] * norms[1]]):
            yield Report()


@habit(Change.COSINE_BROADCAST, "cosine_similarity CosineSimilarity.forward")
def cosine_with_broadcast(call: Call) -> Remedies:
    """The two differ in length along `dim`, so the result differs."""
    a, b, axis = call.tensor(0), call.tensor(1), call.setting(2, "dim")
    axis = axis if isinstance(axis, int) else 1
    if a is not None and b is not None and a.size(axis) != b.size(axis):
        yield Report()


@habit(Change.SIZE_AVERAGE_ATTRIBUTE, f"{_OF_CLASSES} {_BROADCASTING} {_BCE}")
def size_average_set_later(call: Call) -> Remedies:
    """Set `reduction = 'sum'` where `size_average` is set."""
    if getattr(call.layer, "size_average", None) is False and _is_mean(call):
        yield Report()
