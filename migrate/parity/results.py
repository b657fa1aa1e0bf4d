"""What `migrate check` found, as data."""

from dataclasses import dataclass, field
from typing import Any

from migrate.numerics.findings import TensorFinding, finite_or_none
from migrate.parity.sources.cached_outputs import CachedEvidence

FORMAT_VERSION = 1


@dataclass
class LayerResult:
    # The dotted path of the module on the new side. Empty for the model itself.
    name: str
    # The class and the place of the old layer.
    legacy: str
    legacy_path: str
    # The largest errors, relative to each tensor's largest magnitude. None if not measured.
    error: float | None = None
    gradient_error: float | None = None
    findings: list[TensorFinding] = field(default_factory=list)
    # It missed the tolerance, but only through rounding.
    is_rounded: bool = False
    # It draws random numbers, so its result could not be compared.
    is_random: bool = False

    @property
    def ok(self) -> bool:
        return not self.findings

    def note(self, is_forward: bool, error: float) -> None:
        if is_forward:
            self.error = max(self.error or 0.0, error)
        else:
            self.gradient_error = max(self.gradient_error or 0.0, error)

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "legacy": self.legacy,
            "legacy_path": self.legacy_path,
            "ok": self.ok,
            "error": finite_or_none(self.error),
            "gradient_error": finite_or_none(self.gradient_error),
            "rounding_only": self.is_rounded and self.ok,
            "compared": not self.is_random,
            "findings": [finding.to_json() for finding in self.findings],
        }


@dataclass(frozen=True)
class Run:
    """The model run from end to end, with nothing fed to its layers."""

    title: str
    error: float | None
    gradient_error: float | None
    findings: list[TensorFinding]

    @property
    def ok(self) -> bool:
        return not self.findings

    def to_json(self) -> dict[str, Any]:
        return {
            "title": self.title,
            "ok": self.ok,
            "error": finite_or_none(self.error),
            "gradient_error": finite_or_none(self.gradient_error),
            "findings": [finding.to_json() for finding in self.findings],
        }


@dataclass(repr=False)
class CheckResult:
    old: str
    new: str
    # What the port was held to.
    reference: str
    input: str
    mode: str
    device: str
    # In execution order.
    layers: list[LayerResult]
    runs: list[Run]
    # What a layer's error may be before rounding has to explain it.
    tolerance: float
    unpaired_new: list[str] = field(default_factory=list)
    unpaired_old: list[str] = field(default_factory=list)
    cached: CachedEvidence | None = None
    notes: list[str] = field(default_factory=list)
    # Whether `show` lists the layers that pass.
    shows_all: bool = False

    @property
    def faults(self) -> list[LayerResult]:
        """The layers that are wrong in themselves, earliest first."""
        return [layer for layer in self.layers if not layer.ok]

    @property
    def ok(self) -> bool:
        return not self.faults

    @property
    def exit_status(self) -> int:
        return 0 if self.ok else 1

    def __bool__(self) -> bool:
        return self.ok

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "ok": self.ok,
            "reference": self.reference,
            "old": self.old,
            "new": self.new,
            "input": self.input,
            "mode": self.mode,
            "device": self.device,
            "tolerance": self.tolerance,
            "layers": [layer.to_json() for layer in self.layers],
            "runs": [run.to_json() for run in self.runs],
            "unpaired": {"new": self.unpaired_new, "old": self.unpaired_old},
            "cached": self.cached and vars(self.cached),
            "notes": self.notes,
        }
