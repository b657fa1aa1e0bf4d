"""Which of several equal values was chosen, and which got the gradient."""

import ast
import math

import torch

from migrate.audit.calls import Call
from migrate.audit.habits.registry import Remedies, habit
from migrate.audit.remedies import Replace, Report
from migrate.codemods.changes import Change
from migrate.codemods.index.module import literal


def _needs_gradient(call: Call) -> bool:
    return torch.is_grad_enabled() and any(t.requires_grad for _, t in call.tensors())


def _drops_indices(call: Call) -> bool:
    parent = call.place.parent
    if isinstance(parent, ast.Assign) and isinstance(row := parent.targets[0], ast.Tuple):
        return getattr(row.elts[-1], "id", "") == "_"
    return call.next_step == "values" or literal(getattr(parent, "slice", None)) == 0


def _is_tied(call: Call, tensor: torch.Tensor, axis: int | None) -> bool:
    if not tensor.numel() or not tensor.dim() or (axis is not None and axis >= tensor.dim()):
        return False
    values = tensor.detach().reshape(-1) if axis is None else tensor.detach()
    best = (values.amax if "max" in call.name else values.amin)(axis or 0, keepdim=True)
    return bool(((values == best).sum(axis or 0) > 1).any())


@habit(Change.TIED_INDEX, "max min", if_open=False)
def tied_index(call: Call) -> Remedies:
    """Some values tied here, so the indices may differ. A GPU never promised either."""
    tensor, axis = call.tensor(0), call.get(1, "dim")
    is_used = _needs_gradient(call) or not _drops_indices(call)
    if tensor is not None and isinstance(axis, int) and is_used and _is_tied(call, tensor, axis):
        yield Report()


@habit(Change.TIED_ARGMAX, "argmax argmin", if_open=False)
def tied_position(call: Call) -> Remedies:
    """Some values tied here, so the indices may differ. A GPU never promised either."""
    tensor, axis = call.tensor(0), call.get(1, "dim")
    if tensor is not None and _is_tied(call, tensor, axis if isinstance(axis, int) else None):
        yield Report()


@habit(Change.TIED_TOPK, "topk", if_open=False)
def tied_top(call: Call) -> Remedies:
    """The indices or their order may differ here. Neither was promised."""
    tensor, count, axis = call.tensor(0), call.get(1, "k"), call.get(2, "dim")
    if tensor is None or not isinstance(count, int):
        return
    axis, is_largest = axis if isinstance(axis, int) else -1, call.get(3, "largest") is not False
    best = tensor.detach().double().topk(min(count + 1, tensor.size(axis)), axis, is_largest).values
    is_tied = not _drops_indices(call) and (best.diff(dim=axis) == 0).any()
    if is_tied or (count > 1 and call.get(4, "sorted") is False):
        yield Report()


@habit(Change.UNSORTED_UNIQUE, "unique", if_open=False)
def unsorted_unique(call: Call) -> Remedies:
    """The old order cannot be had. Pass `sorted=True` if any order will do."""
    if call.get(1, "sorted") is None and call.get(4, "dim") is None:
        yield Report()


@habit(Change.TIED_SORT, "sort argsort", if_open=False)
def tied_order(call: Call) -> Remedies:
    """Some values tied here, so the indices may differ. No order was promised."""
    tensor, axis = call.tensor(0), call.get(1, "dim")
    if tensor is None or not tensor.dim() or (call.name == "sort" and _drops_indices(call)):
        return
    axis = axis if isinstance(axis, int) else -1
    if (
        axis < tensor.dim()
        and (tensor.detach().double().sort(axis).values.diff(dim=axis) == 0).any()
    ):
        yield Report()


def _compares_two(call: Call) -> bool:
    return call.tensor(0) is not None and call.tensor(1) is not None


@habit(Change.TIED_PAIR_GRADIENT, "max min", harmless=_compares_two, if_open=False)
def tied_pair(call: Call) -> Remedies:
    """Choose with `torch.where`."""
    a, b = call.tensor(0), call.tensor(1)
    if a is not None and b is not None and _needs_gradient(call) and (a == b).any():
        yield Replace(
            f"torch.where({{0}} {'>' if call.name == 'max' else '<'} {{1}}, {{0}}, {{1}})"
        )


@habit(Change.TIED_REDUCTION_GRADIENT, "max min median", if_open=False)
def tied_extreme(call: Call) -> Remedies:
    """Some values tied here, so the gradient differs."""
    tensor = call.tensor(0)
    if tensor is None or len(call.arguments) > 1 or call.keywords or not _needs_gradient(call):
        return
    values = tensor.detach()
    is_cut_off = call.next_step in ("item", "detach", "data")
    if not is_cut_off and (values == getattr(values, call.name)()).sum() > 1:
        yield Report()


@habit(Change.TIED_NORM_GRADIENT, "norm", if_open=False)
def tied_norm(call: Call) -> Remedies:
    """Some values tied here, so the gradient differs."""
    tensor, axis = call.tensor(0), call.get(2, "dim")
    if tensor is not None and call.get(1, "p") == math.inf and _needs_gradient(call):
        sizes = tensor.detach().abs()
        axes = axis if isinstance(axis, int) else tuple(range(sizes.dim()))
        if ((sizes == sizes.amax(axes, keepdim=True)).sum(axes) > 1).any():
            yield Report()


@habit(Change.L1_GRADIENT, "l1_loss L1Loss.forward", if_open=False)
def l1_at_zero(call: Call) -> Remedies:
    """Some elements were equal here, so the gradient differs."""
    guess, target = call.tensor(0, "input"), call.tensor(1, "target")
    if guess is None or target is None or guess.shape != target.shape:
        return
    # With a gradient for the target, the loss was computed from `abs`, as it is now.
    if _needs_gradient(call) and not target.requires_grad and (guess == target).any():
        yield Report()


@habit(Change.PAIR_WITH_NAN, "max min")
@habit(Change.MEDIAN_WITH_NAN, "median")
def passed_over_nan(call: Call) -> Remedies:
    """There is a NaN here: find where it comes from."""
    is_pair = call.tensor(1) is not None
    if is_pair == (call.name != "median") and any(t.isnan().any() for _, t in call.tensors()):
        yield Report()


@habit(Change.CROSSED_BOUNDS, "clamp")
def crossed_bounds(call: Call) -> Remedies:
    """Check the order of the bounds."""
    low, high = call.get(1, "min"), call.get(2, "max")
    if isinstance(low, int | float) and isinstance(high, int | float) and low > high:
        yield Report()
