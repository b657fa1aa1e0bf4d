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


def verdict(report: CheckResult) -> str:
    if not report.ok:
        names = list(dict.fromkeys(map(display_name, report.faults)))
        verb = "is" if len(names) == 1 else "are"
        return f"Mismatch: {counted(len(names), 'layer')} {verb} wrong: {listed(names)}."
    compared = sum(not layer.is_random for layer in report.layers if layer.name)
    has_gradients = any(run.gradient_error is not None for run in report.runs)
    passes = "forward and backward" if has_gradients else "forward"
    if not compared:
        return f"Parity: the model agrees as a whole, {passes}."
    return f"Parity: the model and its {counted(compared, 'layer')} agree, {passes}."
