"""What there is to say about one tensor that differs."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from migrate.loaders.describe import dimensions
from migrate.numerics.causes import likely_cause
from migrate.numerics.compare import Difference, relative_gaps, wrong_elements
from migrate.support.text import counted

_MAX_SIDE = 96


@dataclass(frozen=True)
class Planes:
    """The 2-D slices around the worst element, for heat maps."""

    old: Tensor
    new: Tensor
    # The slice, as an index such as "[0, 3, :, :]".
    index: str


@dataclass(frozen=True)
class TensorFinding:
    # Which tensor, such as "output" or "gradient of weight".
    subject: str
    # The least tolerance that would pass. Infinite if none would.
    error: float = math.inf
    tolerance: float = 0.0
    # Why the two could not be compared element by element.
    problem: str | None = None
    shape: tuple[int, ...] = ()
    wrong: int = 0
    are_whole_numbers: bool = False
    worst_index: tuple[int, ...] = ()
    worst_values: tuple[float, float] | None = None
    # NaNs and infinities, on the old side and on the new.
    nans: tuple[int, int] = (0, 0)
    infinities: tuple[int, int] = (0, 0)
    cause: str | None = None
    planes: Planes | None = field(default=None, repr=False, compare=False)

    def lines(self) -> list[str]:
        """The first says what differs, and the others give details."""
        lines = [f"{self.subject}: {self.problem or self._extent()}"]
        if self.worst_values is not None:
            old, new = self.worst_values
            place = f"worst at {list(self.worst_index)}: " if self.worst_index else ""
            lines.append(f"{place}old {old:.7g}, new {new:.7g}")
        for kind, (old, new) in (("NaN", self.nans), ("Inf", self.infinities)):
            if old or new:
                lines.append(f"{kind}: {old:,} on the old side, {new:,} on the new")
        return lines + ([f"likely cause: {self.cause}"] if self.cause else [])

    def _extent(self) -> str:
        count = f"{self.wrong:,} of {counted(math.prod(self.shape), 'element')} wrong"
        if self.are_whole_numbers and self.error <= self.tolerance:
            return f"{count}; whole numbers must be equal"
        if not math.isfinite(self.error):
            return f"{count}; no tolerance would pass"
        return f"{count}; a tolerance of {rounded_up(self.error):.2g} would pass"

    def to_json(self) -> dict[str, Any]:
        worst = None
        if self.worst_values is not None:
            old, new = map(finite_or_none, self.worst_values)
            worst = {"index": list(self.worst_index), "old": old, "new": new}
        return {
            "subject": self.subject,
            "problem": self.problem,
            "error": finite_or_none(self.error),
            "tolerance": self.tolerance,
            "shape": list(self.shape),
            "wrong": self.wrong,
            "worst": worst,
            "nan": dict(zip(("old", "new"), self.nans, strict=True)),
            "inf": dict(zip(("old", "new"), self.infinities, strict=True)),
            "cause": self.cause,
        }


def examine(subject: str, old: Tensor, new: Tensor, difference: Difference) -> TensorFinding:
    tolerance = difference.tolerance
    common: dict[str, Any] = {
        "error": difference.error,
        "tolerance": tolerance,
        "shape": tuple(old.shape),
        "nans": (int(old.isnan().sum()), int(new.isnan().sum())),
        "infinities": (int(old.isinf().sum()), int(new.isinf().sum())),
        "cause": likely_cause(old, new, tolerance),
    }
    if old.shape != new.shape:
        problem = f"its shape is {dimensions(new.shape)}, not {dimensions(old.shape)}"
        return TensorFinding(subject, problem=problem, planes=_planes(old, new, (0,) * 8), **common)
    wrong = wrong_elements(old, new, difference)
    gaps = relative_gaps(old, new).where(wrong, 0)
    worst = tuple(map(int, torch.unravel_index(gaps.argmax(), gaps.shape))) if gaps.dim() else ()
    return TensorFinding(
        subject,
        wrong=int(wrong.sum()),
        are_whole_numbers=difference.changes_whole_numbers,
        worst_index=worst,
        worst_values=(_number(old[worst]), _number(new[worst])),
        planes=_planes(old, new, worst),
        **common,
    )


def rounded_up(error: float) -> float:
    """To two digits, so that the printed tolerance does pass."""
    step = 10.0 ** (math.floor(math.log10(error)) - 1) if error > 1e-300 else 1.0
    return math.ceil(error / step) * step


def finite_or_none(number: float | None) -> float | None:
    """JSON has no NaN and no infinity."""
    return number if number is not None and math.isfinite(number) else None


def _number(element: Tensor) -> float:
    return float(element.abs() if element.is_complex() else element)


def _planes(old: Tensor, new: Tensor, worst: tuple[int, ...]) -> Planes | None:
    if old.dim() != new.dim() or min(old.numel(), new.numel()) < 2 or old.is_complex():
        return None
    # The last two axes that are worth a picture.
    sizes = [max(pair) for pair in zip(old.shape, new.shape, strict=True)]
    long = [axis for axis, size in enumerate(sizes) if size > 1]
    shown = long[-2:] if math.prod(sizes[axis] for axis in long[-2:]) >= 16 else long[:2]
    index = tuple(
        _window(size, worst[axis]) if axis in shown else worst[axis]
        for axis, size in enumerate(sizes)
    )

    def plane(tensor: Tensor) -> Tensor:
        return tensor[index].reshape(-1, tensor[index].size(-1)).to(torch.float64, copy=True)

    parts = (_slice_text(part, size) for part, size in zip(index, sizes, strict=True))
    return Planes(plane(old), plane(new), f"[{', '.join(parts)}]")


def _window(size: int, centre: int) -> slice:
    start = max(0, min(centre - _MAX_SIDE // 2, size - _MAX_SIDE))
    return slice(start, min(size, start + _MAX_SIDE))


def _slice_text(part: int | slice, size: int) -> str:
    if isinstance(part, int):
        return str(part)
    return ":" if part == slice(0, size) else f"{part.start}:{part.stop}"
