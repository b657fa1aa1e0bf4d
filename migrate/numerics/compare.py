"""How far one tensor is from another. docs/parity.md states the rule."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from migrate.errors import MigrateError
from migrate.numerics.scale import Scale, holds_whole_numbers, scale_of, widened
from migrate.numerics.tolerances import BY_DTYPE

_CHUNK = 1 << 18


@dataclass(frozen=True)
class Difference:
    # The least tolerance that would pass. Infinite for another shape, or a NaN or Inf on one side.
    error: float
    tolerance: float
    # The largest absolute difference.
    largest: float = 0.0
    # Whether whole numbers differ, which only a tolerance that the user gives can allow.
    changes_whole_numbers: bool = False

    @property
    def ok(self) -> bool:
        return self.error <= self.tolerance and not self.changes_whole_numbers


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise MigrateError(f"The tolerance is {tolerance}. Give a number of at least 0, like 1e-3.")


def tolerance_for(*tensors: Tensor) -> float:
    """That of the coarsest type."""
    return max(BY_DTYPE.get(tensor.dtype, 0.0) for tensor in tensors)


def compare(
    old: Tensor, new: Tensor, tolerance: float | None = None, *, strictness: float = 1.0
) -> Difference:
    """Without a `tolerance`, it is `strictness` times the type's, and whole numbers are exact."""
    allowed = tolerance_for(old, new) * strictness if tolerance is None else tolerance
    if old.shape != new.shape:
        return Difference(math.inf, allowed, math.inf)
    old, new = old.detach(), new.detach().to(old.device)
    if not old.numel() or (old.dtype == new.dtype and torch.equal(old, new)):
        return Difference(0.0, allowed)
    scale, error, largest = scale_of(old), 0.0, 0.0
    parts = list(zip(old.reshape(-1).split(_CHUNK), new.reshape(-1).split(_CHUNK), strict=True))
    for wanted, got in parts:
        gaps = gaps_between(wanted, got)
        largest = max(largest, gaps.max().item())
        error = max(error, _relative(gaps, wanted, scale).max().item())
    is_changed = (
        tolerance is None
        and largest >= 0.5
        and holds_whole_numbers(old, new)
        and any(_changed_numbers(wanted, got).any() for wanted, got in parts)
    )
    return Difference(error, allowed, largest, is_changed)


def relative_gaps(old: Tensor, new: Tensor) -> Tensor:
    """Each element's error."""
    return _relative(gaps_between(old, new), old, scale_of(old))


def wrong_elements(old: Tensor, new: Tensor, difference: Difference) -> Tensor:
    wrong = relative_gaps(old, new) > difference.tolerance
    return wrong | _changed_numbers(old, new) if difference.changes_whole_numbers else wrong


def gaps_between(old: Tensor, new: Tensor) -> Tensor:
    """Absolute differences. Equal infinities and two NaNs count as equal."""
    is_single = old.dtype == new.dtype == torch.float32
    gaps = (new - old if is_single else widened(new) - widened(old)).abs()
    if not (old.is_floating_point() or new.is_floating_point() or old.is_complex()):
        # float64 cannot tell the largest integers apart.
        return torch.maximum(gaps, old != new)
    if math.isfinite(gaps.sum()):
        return gaps
    equal = (old == new) | (old.isnan() & new.isnan())
    return gaps.nan_to_num(math.inf, math.inf).masked_fill(equal, 0)


def _relative(gaps: Tensor, old: Tensor, scale: Scale) -> Tensor:
    errors = gaps / scale.sizes(old)
    if math.isfinite(errors.sum()):
        return errors
    return errors.nan_to_num(math.inf, math.inf).masked_fill(gaps == 0, 0)


def _changed_numbers(old: Tensor, new: Tensor) -> Tensor:
    """Where `new` rounds to another whole number, among those that both types can hold exactly."""
    changed = gaps_between(old, new) >= 0.5
    for side in (old, new):
        if side.is_floating_point():
            changed &= widened(old).abs() <= 2 / torch.finfo(side.dtype).eps
    return changed
