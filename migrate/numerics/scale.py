"""The size against which each element's difference is judged."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from migrate.numerics.tolerances import (
    MARKER_AT_LEAST,
    MARKER_GAP,
    MARKER_SPREAD,
    SCALE_IN_MEDIANS,
    WHOLE_BY_CHANCE,
)

# The median of a larger tensor is that of about this many elements, spread over it.
_SAMPLE = 4096
_MIN_SAMPLE = 256
_MAX_MARKERS = 4


@dataclass(frozen=True)
class Scale:
    # A robust measure of the tensor's magnitudes. Zeros and markers have no part in it.
    typical: float
    # Its largest finite magnitude.
    largest: float

    def sizes(self, old: Tensor) -> Tensor:
        """Each element's own magnitude plus the typical one, but at most the largest."""
        return magnitudes(old).add_(self.typical).clamp_(max=self.largest)


def scale_of(tensor: Tensor) -> Scale:
    flat = tensor.detach().reshape(-1)
    if not len(flat):
        return Scale(0.0, 0.0)
    largest = _largest(flat)
    sizes = _ordinary(_sample(flat))
    if len(sizes) < _MIN_SAMPLE and len(flat) > _SAMPLE:
        sizes = _ordinary(flat)
    typical = SCALE_IN_MEDIANS * sizes.median().item() if len(sizes) else largest
    return Scale(min(typical, largest), largest)


def magnitudes(tensor: Tensor) -> Tensor:
    """A new tensor of absolute values, in float32 or float64."""
    return (tensor if tensor.dtype == torch.float32 else widened(tensor)).abs()


def widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def holds_whole_numbers(old: Tensor, new: Tensor) -> bool:
    """Whether `old` holds ids, counts or the like, whatever its type."""
    if old.is_complex() or new.is_complex():
        return False
    if not old.is_floating_point():
        return True
    flat = old.reshape(-1)
    if not (_is_whole(_sample(flat)) and _is_whole(flat)):
        return False
    if not new.is_floating_point():
        return True
    sides = [old, new] if _is_whole(new) else [old]
    return math.prod(map(_chance_of_being_whole, sides)) < WHOLE_BY_CHANCE


def _is_whole(tensor: Tensor) -> bool:
    return not tensor.frac().nan_to_num(0).any()


def _chance_of_being_whole(tensor: Tensor) -> float:
    """A rounded result is whole with a chance of about the spacing of floats at its size."""
    sizes = _nonzero(_sample(tensor.reshape(-1))).unique().double()
    return float((sizes * torch.finfo(tensor.dtype).eps).clamp(max=1).prod())


def _largest(flat: Tensor) -> float:
    if flat.dtype in (torch.float32, torch.float64):
        low, high = (end.item() for end in flat.aminmax())
        if math.isfinite(low) and math.isfinite(high):
            return float(max(-low, high))
    return magnitudes(flat).nan_to_num(0, 0).max().item()


def _sample(flat: Tensor) -> Tensor:
    """With a step that shares no factor with the length, so that it meets every column."""
    step = max(len(flat) // _SAMPLE, 1)
    while math.gcd(step, len(flat)) > 1:
        step += 1
    return flat[::step]


def _nonzero(flat: Tensor) -> Tensor:
    sizes = magnitudes(flat).nan_to_num(0, 0)
    return sizes[sizes > 0]


def _ordinary(flat: Tensor) -> Tensor:
    """The finite magnitudes that are neither zero nor a marker."""
    ordinary = rest = _nonzero(flat)
    # Masks that were added to each other make a few markers, with no gap between them.
    for _ in range(_MAX_MARKERS):
        if not len(rest) or (top := rest.max().item()) < MARKER_AT_LEAST:
            break
        rest = rest[rest < top * (1 - MARKER_SPREAD)]
        if len(rest) and rest.max().item() * MARKER_GAP <= top:
            ordinary = rest
    return ordinary
