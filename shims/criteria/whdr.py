"""The ranking loss of intrinsic images, whose target is a file of human judgements."""

import csv
import math
import os
import warnings
from pathlib import Path

import torch
from torch import Tensor

from migrate.errors import MigrateError
from migrate.shims.base import Criterion, Shim
from migrate.shims.fields import Fields
from migrate.shims.registry import register

JUDGEMENT_COLUMNS = ("weight", "verdict", "x1", "y1", "x2", "y2")


class BadJudgements(MigrateError, ValueError):
    """The target of a ranking loss cannot be used."""


def parse_judgement(cells: list[str], height: int, width: int) -> list[float]:
    """A row as weight, verdict, and the two points as pixels that count from 0."""
    if len(cells) != len(JUDGEMENT_COLUMNS):
        raise ValueError(f"it needs 6 values, but has {len(cells)}")
    numbers = []
    for name, cell in zip(JUDGEMENT_COLUMNS, cells, strict=True):
        try:
            numbers.append(float(cell))
        except ValueError:
            numbers.append(math.nan)
        if not math.isfinite(numbers[-1]):
            raise ValueError(f"{name} is {cell[:40]!r}, which is not a number")
    weight, verdict, *points = numbers
    if weight < 0:
        raise ValueError(f"the weight {weight:g} is negative")
    if verdict not in (0, 1, 2):
        raise ValueError(f"the verdict {verdict:g} is not 0, 1 or 2")
    sizes = (width, height) * 2
    for name, share, size in zip(JUDGEMENT_COLUMNS[2:], points, sizes, strict=True):
        if not 1 <= size * share < size + 1:
            raise ValueError(
                f"{name} is {share:g}, so floor({size} * {name}) is not a pixel from 1 to {size}"
            )
    pixels = [math.floor(size * share) - 1 for share, size in zip(points, sizes, strict=True)]
    return [weight, verdict, *pixels]


def read_judgements(path: str | os.PathLike[str], height: int, width: int) -> list[list[float]]:
    advice = f"Give a UTF-8 file with rows of `{','.join(JUDGEMENT_COLUMNS)}` and no header."
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "it is not UTF-8 text"
        raise ValueError(f"{path}: cannot read the judgements: {cause}. {advice}") from None
    judgements = []
    for number, line in enumerate(lines, 1):
        # Spreadsheets save empty rows and columns as bare separators.
        if row := line.rstrip(",; \t"):
            separator = next((mark for mark in ";,\t" if mark in row), ",")
            try:
                cells = next(csv.reader([row], delimiter=separator, skipinitialspace=True))
                judgements.append(parse_judgement(cells, height, width))
            except (ValueError, csv.Error) as error:
                raise ValueError(f"{path}, line {number}: {error}. {advice}") from None
    if not any(weight for weight, *_ in judgements):
        raise ValueError(f"{path}: no judgement has a weight above 0. {advice}")
    return judgements


@register("nn.WHDRHingeLossPara")
class WHDRHingeLossPara(Criterion):
    """The weighted share of wrong verdicts on which of two pixels is darker.

    The input is (1, channels, height, width). The target is the path of a file with rows
    `weight,verdict,x1,y1,x2,y2`; a point is the pixel `floor(width * x), floor(height * y)`,
    counted from 1. With r the first pixel over the second, the verdict should be 2 above
    `1 + delta`, 1 below its inverse, and else 0. That share has no slope, so the gradient is that
    of a hinge on r, whose bounds are stricter by `epsilon`.
    """

    target_error: type[ValueError] = ValueError

    def __init__(self, delta: float = 0.1, epsilon: float = 0.0, average: bool = False) -> None:
        super().__init__()
        self.delta = delta
        self.epsilon = epsilon
        self.average = average

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        shim = cls(lua.number("delta", 0.1), lua.number("epsilon", 0), _averages(lua))
        # Generated code cannot import MigrateError, so it keeps the plain ValueError.
        shim.target_error = BadJudgements
        return shim

    def forward(self, x: Tensor, target: str | os.PathLike[str]) -> Tensor:
        if x.dim() != 4:
            raise ValueError(f"expected (1, channels, height, width), not {list(x.shape)}")
        if not isinstance(target, str | os.PathLike):
            raise self.target_error(
                f"the target is a {type(target).__name__}. Give the path of a file of judgements."
            )
        try:
            rows = read_judgements(target, x.size(2), x.size(3))
        except ValueError as error:
            raise self.target_error(str(error)) from None
        table = torch.tensor(rows, dtype=torch.float64, device=x.device)
        weight, verdict, pixels = table[:, 0] / table[:, 0].sum(), table[:, 1], table[:, 2:].long()
        first, second = self.intensity(x[:, :, pixels[:, 1::2], pixels[:, 0::2]]).unbind(1)
        ratio = first / second
        darker = ratio < 1 / (1 + self.delta)
        wrong = verdict != torch.where(ratio > 1 + self.delta, 2, darker.long())
        hinge = (weight * self.hinge(ratio, verdict)).sum()
        return ((weight * wrong).sum() + (hinge - hinge.detach())).to(x.dtype)

    def intensity(self, points: Tensor) -> Tensor:
        """The floored values of (batch, channels, ...) points. The floor keeps the gradient."""
        if points.size(0) > 1 or (points.size(1) > 1 and not self.average):
            warnings.warn(
                "As in Torch7, this loss reads only the first image, and without `average` only "
                "its first channel, but gives that gradient to all of them.",
                stacklevel=2,
            )
        value = points[0].sum(0) / 3 if self.average else points[0, 0]
        carrier = points.double().sum((0, 1)) / (3 if self.average else 1)
        return value.detach().clamp(min=1e-10).double() + (carrier - carrier.detach())

    def hinge(self, ratio: Tensor, verdict: Tensor) -> Tensor:
        near, far = 1 + self.delta - self.epsilon, 1 + self.delta + self.epsilon
        equal = torch.where(ratio < 1 / near, 1 / near - ratio, (ratio - near).relu())
        unequal = torch.where(verdict == 1, ratio - 1 / far, far - ratio).relu()
        return torch.where(verdict == 0, equal, unequal)


def _averages(lua: Fields) -> bool:
    """The original tests `average == 1`, which is false for Lua's `true`."""
    average = lua.raw("average", 0)
    return average is not True and average == 1
