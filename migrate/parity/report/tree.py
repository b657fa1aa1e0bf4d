"""What the terminal's and the browser's reports share: the module tree and the wording."""

import itertools
import math
from dataclasses import dataclass, field

from migrate.parity.results import CheckResult, LayerResult
from migrate.support.text import counted, listed


@dataclass
class TreeNode:
    """A layer, or a module that holds the `children`."""

    label: str
    layer: LayerResult | None = None
    children: list["TreeNode"] = field(default_factory=list)

    def layers(self) -> list[LayerResult]:
        if self.layer is not None:
            return [self.layer]
        return [layer for child in self.children for layer in child.layers()]


def outline(layers: list[LayerResult], depth: int = 0) -> list[TreeNode]:
    """Nest the layers by their names, keeping them in execution order."""

    def step(layer: LayerResult) -> str:
        return "".join(layer.name.split(".")[depth : depth + 1])

    nodes = []
    for label, group in itertools.groupby(layers, step):
        members = list(group)
        if len(members) == 1 and members[0].name.count(".") > depth:
            nodes.append(TreeNode(members[0].name.split(".", depth)[-1], members[0]))
        elif any(layer.name.count(".") > depth for layer in members):
            nodes.append(TreeNode(label, children=outline(members, depth + 1)))
        else:
            # A fault in a module's own code has no further step in its name.
            own = "forward()" if depth or len(layers) > 1 else "the model"
            nodes += [TreeNode(label or own, layer) for layer in members]
    return nodes


def display_name(layer: LayerResult) -> str:
    return layer.name or "the model's forward()"


def error_text(error: float | None) -> str:
    if error is None:
        return "-"
    return "0" if error == 0 else f"{error:.1e}" if math.isfinite(error) else "inf"


def layer_status(layers: list[LayerResult]) -> str:
    """Of one layer, or of several of which none is wrong or random."""
    if not all(layer.ok for layer in layers):
        return "WRONG"
    if any(layer.is_random for layer in layers):
        return "not compared"
    if any(layer.is_rounded for layer in layers):
        return "rounding"
    return "ok" if any(layer.is_compared for layer in layers) else "with the next"


def summary_rows(report: CheckResult) -> list[tuple[str, str, float | None, float | None, str]]:
    """The runs of the whole model, and then the probes."""
    rows = []
    for run in report.runs:
        passed = "not compared" if not run.is_compared else "rounding" if run.is_rounded else "ok"
        rows.append((run.title, "", run.error, run.gradient_error, passed if run.ok else "differs"))
    statuses = {"match": "ok", "mismatch": "differs", "inconclusive": "inconclusive"}
    return rows + [
        (f"Probe: {p.title}", p.input, p.error, p.gradient_error, statuses[p.verdict])
        for p in report.probes
    ]


def input_text(report: CheckResult) -> str:
    is_probe = report.inputs is not None and (report.probes or report.inputs.amplified)
    probe = f" ({report.inputs.title})" if report.inputs and is_probe else ""
    return f"{report.input}{probe}, {report.mode} mode, on {report.device}"


def verdict(report: CheckResult) -> str:
    if report.verdict == "inconclusive":
        return f"Inconclusive: {' '.join(report.doubts)}"
    if report.verdict == "mismatch":
        if not report.has_layers:
            return "Mismatch: the model differs as a whole. The old side has no layers to name."
        names = list(dict.fromkeys(map(display_name, report.faults)))
        verb = "is" if len(names) == 1 else "are"
        return f"Mismatch: {counted(len(names), 'layer')} {verb} wrong: {listed(names)}."
    compared = sum(layer.is_compared for layer in report.layers if layer.name)
    subject = f"the model and its {counted(compared, 'layer')} agree"
    if not compared:
        subject = "the model agrees as a whole"
    has_gradients = any(run.gradient_error is not None for run in report.runs)
    parts = [subject, "forward and backward" if has_gradients else "forward"]
    if report.probes:
        parts.append(f"on {counted(len(report.probes), 'probe')}")
    if report.rounding:
        parts.append("with the rounding noted above")
    return f"Parity: {', '.join(parts)}."
