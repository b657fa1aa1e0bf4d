"""How far one tensor is from another, judged against the reference's largest magnitude."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from migrate.errors import MigrateError
from migrate.numerics.tolerances import BY_DTYPE, SENTINEL

_CHUNK = 1 << 18


@dataclass(frozen=True)
class Difference:
    # The largest absolute difference. Infinite for another shape, or a NaN or Inf on one side.
    largest: float
    # The Euclidean distance.
    distance: float
    # The reference's largest magnitude.
    scale: float
    tolerance: float

    @property
    def error(self) -> float:
        """The least tolerance that would pass."""
        if self.largest == 0:
            return 0.0
        return self.largest / self.scale if self.scale else math.inf

    @property
    def ok(self) -> bool:
        return self.error <= self.tolerance


def check_tolerance(tolerance: float | None) -> None:
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise MigrateError(f"The tolerance is {tolerance}. Give a number of at least 0, like 1e-3.")


def tolerance_for(*tensors: Tensor) -> float:
    """That of the coarsest type."""
    return max(BY_DTYPE.get(tensor.dtype, 0.0) for tensor in tensors)


def compare(old: Tensor, new: Tensor, tolerance: float | None = None) -> Difference:
    tolerance = tolerance_for(old, new) if tolerance is None else tolerance
    if old.shape != new.shape:
        return Difference(math.inf, math.inf, 0.0, tolerance)
    largest = squares = scale = 0.0
    if old.numel():
        flat = (x.detach().reshape(-1).split(_CHUNK) for x in (old, new))
        for wanted, got in zip(*flat, strict=True):
            got, scale = got.to(wanted.device), max(scale, scale_of(wanted))
            if got.dtype != wanted.dtype or not torch.equal(got, wanted):
                gaps = gaps_between(wanted, got)
                largest = max(largest, gaps.max().item())
                squares += gaps.dot(gaps).item()
    return Difference(largest, math.sqrt(squares), scale, tolerance)


def gaps_between(old: Tensor, new: Tensor) -> Tensor:
    """Absolute differences in float64. Equal infinities and two NaNs count as equal."""
    gaps = (_wide(new) - _wide(old)).abs()
    if not (old.is_floating_point() or new.is_floating_point() or old.is_complex()):
        # float64 cannot tell the largest integers apart.
        return torch.maximum(gaps, old != new)
    if math.isfinite(gaps.sum()):
        return gaps
    equal = (old == new) | (old.isnan() & new.isnan())
    return gaps.nan_to_num(math.inf, math.inf).masked_fill(equal, 0)


def scale_of(tensor: Tensor) -> float:
    sizes = (tensor if tensor.dtype == torch.float32 else _wide(tensor)).abs()
    largest = sizes.max().item()
    return largest if largest < SENTINEL else sizes.where(sizes < SENTINEL, 0).max().item()


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)
