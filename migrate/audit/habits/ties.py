"""Which of several equal values was chosen, and which got the gradient."""

import ast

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


@habit(Change.TIED_INDEX, "max min argmax argmin", if_open=False)
def tied_index(call: Call) -> Remedies:
    """Some values tied here, so the indices may differ. A GPU never promised either."""
    tensor, axis = call.tensor(0), call.get(1, "dim")
    if tensor is None or (call.name in ("max", "min") and _drops_indices(call)):
        return
    if isinstance(axis, int) or (axis is None and call.name.startswith("arg")):
        if _is_tied(call, tensor, axis):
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


@habit(Change.TIED_REDUCTION_GRADIENT, "max min", if_open=False)
def tied_extreme(call: Call) -> Remedies:
    """Some values tied here, so the gradient differs."""
    tensor = call.tensor(0)
    if tensor is not None and len(call.arguments) == 1 and not call.keywords:
        if _needs_gradient(call) and _is_tied(call, tensor, None):
            yield Report()


@habit(Change.L1_GRADIENT, "l1_loss L1Loss.forward", if_open=False)
def l1_at_zero(call: Call) -> Remedies:
    """Some elements were equal here, so the gradient differs."""
    guess, target = call.tensor(0, "input"), call.tensor(1, "target")
    if guess is not None and target is not None and guess.shape == target.shape:
        # With a gradient for the target, the loss was computed from `abs`, as it is now.
        if _needs_gradient(call) and not target.requires_grad and (guess == target).any():
            yield Report()
