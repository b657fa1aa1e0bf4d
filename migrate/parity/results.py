"""What `migrate check` found, as data."""

from dataclasses import dataclass, field
from typing import Any, Literal

from migrate.numerics.findings import TensorFinding, finite_or_none
from migrate.parity.capture.trace import Inputs
from migrate.parity.sources.cached_outputs import CachedEvidence
from migrate.support.files import StrPath

FORMAT_VERSION = 2

Verdict = Literal["match", "mismatch", "inconclusive"]


@dataclass
class LayerResult:
    # The dotted path of the module on the new side. Empty for the model itself.
    name: str
    # The class and the place of the old layer.
    legacy: str
    legacy_path: str
    # The largest errors, as `numerics.compare` measures them. None if not measured.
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

    @property
    def is_compared(self) -> bool:
        """False too for a layer that was judged only together with the code after it."""
        return not self.is_random and (self.error is not None or self.is_rounded or not self.ok)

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
            "ok": self.ok and self.is_compared,
            "error": finite_or_none(self.error),
            "gradient_error": finite_or_none(self.gradient_error),
            "rounding_only": self.is_rounded and self.ok,
            "compared": self.is_compared,
            "findings": [finding.to_json() for finding in self.findings],
        }


@dataclass(frozen=True)
class Run:
    """The model run from end to end, with nothing fed to its layers."""

    title: str
    error: float | None
    gradient_error: float | None
    findings: list[TensorFinding]
    is_compared: bool = True
    is_rounded: bool = False

    @property
    def ok(self) -> bool:
        return not self.findings

    def to_json(self) -> dict[str, Any]:
        return {
            "title": self.title,
            "ok": self.ok and self.is_compared,
            "error": finite_or_none(self.error),
            "gradient_error": finite_or_none(self.gradient_error),
            "rounding_only": self.is_rounded and self.ok,
            "compared": self.is_compared,
            "findings": [finding.to_json() for finding in self.findings],
        }


@dataclass(frozen=True)
class ProbeResult:
    title: str
    # Its shapes.
    input: str
    verdict: Verdict
    # The largest of any layer or run.
    error: float | None
    gradient_error: float | None

    def to_json(self) -> dict[str, Any]:
        errors = {name: finite_or_none(getattr(self, name)) for name in ("error", "gradient_error")}
        return {"title": self.title, "input": self.input, "verdict": self.verdict, **errors}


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
    # What the layers and runs above were compared on: the probe that failed, or else the first.
    inputs: Inputs | None = None
    # Every input that was tried, if `check` chose them.
    probes: list[ProbeResult] = field(default_factory=list)
    # Each use of rounding as an excuse.
    rounding: list[str] = field(default_factory=list)
    # Why agreement would prove too little, each with the next step.
    doubts: list[str] = field(default_factory=list)
    # Whether the old side has layers, to which a fault could be put down.
    has_layers: bool = True
    # The files that were read, which no output may replace.
    files: list[StrPath] = field(default_factory=list)

    @property
    def faults(self) -> list[LayerResult]:
        """The layers that are wrong in themselves, earliest first."""
        return [layer for layer in self.layers if not layer.ok]

    @property
    def verdict(self) -> Verdict:
        return "mismatch" if self.faults else "inconclusive" if self.doubts else "match"

    @property
    def ok(self) -> bool:
        return self.verdict == "match"

    @property
    def exit_status(self) -> int:
        return 0 if self.ok else 1

    def __bool__(self) -> bool:
        return self.ok

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "ok": self.ok,
            "verdict": self.verdict,
            "reasons": self.doubts if self.verdict == "inconclusive" else [],
            "reference": self.reference,
            "old": self.old,
            "new": self.new,
            "input": self.input,
            "mode": self.mode,
            "device": self.device,
            "tolerance": self.tolerance,
            "layers": [layer.to_json() for layer in self.layers],
            "runs": [run.to_json() for run in self.runs],
            "probes": [probe.to_json() for probe in self.probes],
            "rounding": self.rounding,
            "unpaired": {"new": self.unpaired_new, "old": self.unpaired_old},
            "cached": self.cached and vars(self.cached),
            "notes": self.notes,
        }
