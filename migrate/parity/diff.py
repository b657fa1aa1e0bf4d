"""`migrate diff`: compares two files of tensors."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from torch import Tensor

from migrate.errors import MigrateError
from migrate.loaders.describe import describe
from migrate.loaders.objects import TorchObject
from migrate.loaders.tensor_files import load_tensors
from migrate.numerics.compare import check_tolerance, compare
from migrate.numerics.findings import TensorFinding, examine, finite_or_none
from migrate.parity.capture.nested import as_tensor, leaves_by_path
from migrate.parity.report.html import finding_cards, write_page
from migrate.parity.report.text import show_finding
from migrate.support.files import refuse_to_replace
from migrate.support.terminal import one_line
from migrate.support.text import counted

FORMAT_VERSION = 1
_MAX_DETAILED = 20
_WHOLE = "the tensor"


@dataclass(frozen=True)
class DiffEntry:
    # The path to it, such as "output/0". List positions count from 0.
    name: str
    error: float
    finding: TensorFinding | None = None


@dataclass(frozen=True)
class DiffReport:
    old: Path
    new: Path
    entries: list[DiffEntry]

    @property
    def findings(self) -> list[TensorFinding]:
        return [entry.finding for entry in self.entries if entry.finding is not None]

    @property
    def exit_status(self) -> int:
        return 1 if self.findings else 0

    def verdict(self) -> str:
        values, wrong = counted(len(self.entries), "value"), len(self.findings)
        if wrong:
            return f"Different: {wrong:,} of {values} {'differs' if wrong == 1 else 'differ'}."
        error = max(entry.error for entry in self.entries)
        if error:
            return f"Same: rounding only, an error of at most {error:.2g} in {values}."
        return f"Same: no difference in {values}."

    def to_json(self) -> dict[str, Any]:
        tensors = [
            {
                "name": entry.name,
                "ok": entry.finding is None,
                "error": finite_or_none(entry.error),
                "finding": entry.finding and entry.finding.to_json(),
            }
            for entry in self.entries
        ]
        files = {"old": str(self.old), "new": str(self.new)}
        return {
            "format_version": FORMAT_VERSION,
            "ok": not self.findings,
            **files,
            "tensors": tensors,
        }

    def show(self, console: Console) -> None:
        console.print(one_line(f"{self.new} (new) against {self.old} (old)"))
        for finding in self.findings[:_MAX_DETAILED]:
            show_finding(finding, console)
        if len(self.findings) > _MAX_DETAILED:
            console.print("The others are in --format json.")
        console.print(self.verdict(), style="bold red" if self.findings else "green")

    def write_html(self, path: Path) -> None:
        refuse_to_replace(path, [self.old, self.new])
        facts = {"New": str(self.new), "Old": str(self.old)}
        sections = {"Differences": finding_cards(self.findings)}
        write_page(path, not self.findings, self.verdict(), facts, sections)


def diff_files(old: Path, new: Path, tolerance: float | None = None) -> DiffReport:
    check_tolerance(tolerance)
    olds, news = (dict(leaves_by_path(load_tensors(path))) for path in (old, new))
    for path, found in ((old, olds), (new, news)):
        if not any(
            _is_numeric(value) and torch.as_tensor(value).numel() for value in found.values()
        ):
            raise MigrateError(f"{path}: it holds no numbers to compare. Name a file of tensors.")
    # A .npy cannot name its one tensor, and a .safetensors must.
    if len(olds) == len(news) == 1:
        news = dict(zip(olds, news.values(), strict=True))
    entries = [_entry(name, olds, news, tolerance) for name in olds | news]
    return DiffReport(old, new, entries)


def _is_numeric(value: Any) -> bool:
    return isinstance(value, Tensor | float) or (isinstance(value, int) and abs(value) < 2**63)


def _entry(
    name: str, olds: dict[str, Any], news: dict[str, Any], tolerance: float | None
) -> DiffEntry:
    subject = name or _WHOLE
    if name not in olds or name not in news:
        problem = f"only the {'old' if name in olds else 'new'} file has it"
        return DiffEntry(name, torch.inf, TensorFinding(subject, problem=problem))
    old, new = olds[name], news[name]
    if not (_is_numeric(old) and _is_numeric(new)):
        is_plain = isinstance(old, str | bytes | int | None) and type(old) is type(new)
        if is_plain and old == new:
            return DiffEntry(name, 0.0)
        problem = f"{describe(new)}, not {describe(old)}"
        if isinstance(old, TorchObject) or describe(old) == describe(new):
            problem = f"{describe(old)}, which differs or cannot be compared"
        return DiffEntry(name, torch.inf, TensorFinding(subject, problem=problem))
    old, new = as_tensor(old), as_tensor(new)
    # Torch7 has no 0-d tensors.
    new = new.reshape(old.shape) if old.numel() == new.numel() == 1 else new
    difference = compare(old, new, tolerance)
    finding = None if difference.ok else examine(subject, old, new, difference)
    return DiffEntry(name, difference.error, finding)
