"""A parity report for the terminal."""

from rich.console import Console
from rich.text import Text

from migrate.numerics.findings import TensorFinding
from migrate.parity.report.tree import (
    TreeNode,
    display_name,
    error_text,
    input_text,
    layer_status,
    outline,
    summary_rows,
    verdict,
)
from migrate.parity.results import CheckResult, LayerResult
from migrate.support.terminal import one_line, print_table
from migrate.support.text import counted, listed

# Layers that pass are summed up where a run of them would take more lines than this.
_MAX_PASSING_LINES = 3
_MAX_DETAILED = 10
_STYLES = {"ok": "green", "WRONG": "bold red", "differs": "red"}
_VERDICT_STYLES = {"match": "green", "mismatch": "bold red", "inconclusive": "bold yellow"}

Row = tuple[str, str, str, str, str]


def show_report(report: CheckResult, console: Console) -> None:
    console.print(one_line(f"{report.new} against {report.old}"))
    console.print(one_line(f"Reference: {report.reference}"))
    console.print(one_line(f"Input {input_text(report)}"))
    console.print()
    rows = _rows(outline(report.layers), "", report.shows_all)
    for title, what, error, gradient_error, status in summary_rows(report):
        rows.append((title, what, error_text(error), error_text(gradient_error), status))
    rows.insert(0, ("layer", "legacy", "output", "gradient", ""))
    print_table(
        console, [[*row, Text(status, _STYLES.get(status, "yellow"))] for *row, status in rows]
    )
    for layer in report.faults[:_MAX_DETAILED]:
        console.print()
        place = f" at {layer.legacy_path}" if layer.legacy_path else ""
        console.print(one_line(f"{display_name(layer)} ({layer.legacy}{place})"), style="bold red")
        for finding in layer.findings:
            show_finding(finding, console)
    console.print()
    if len(report.faults) > _MAX_DETAILED:
        console.print("The details of the other layers are in --format json and --html.")
    for side, names in (("new", report.unpaired_new), ("old", report.unpaired_old)):
        if names:
            console.print(one_line(f"Not paired on the {side} side: {listed(names, 10)}"))
    for note in report.notes:
        console.print(one_line(f"Note: {note}"))
    for excuse in report.rounding:
        console.print(one_line(f"Rounding: {excuse}"))
    console.print(one_line(verdict(report)), style=_VERDICT_STYLES[report.verdict])


def show_finding(finding: TensorFinding, console: Console) -> None:
    first, *details = finding.lines()
    console.print(one_line(f"  {first}"))
    for line in details:
        console.print(one_line(f"    {line}"))


def _rows(nodes: list[TreeNode], indent: str, shows_all: bool) -> list[Row]:
    rows: list[Row] = []
    passing: list[TreeNode] = []

    def flush() -> None:
        if len(passing) > _MAX_PASSING_LINES:
            label = f"{indent}{passing[0].label} ... {passing[-1].label}"
            rows.append(_summary(label, [layer for node in passing for layer in node.layers()]))
        else:
            rows.extend(_summary(indent + node.label, node.layers()) for node in passing)
        passing.clear()

    for node in nodes:
        if not shows_all and all(layer.ok and not layer.is_random for layer in node.layers()):
            passing.append(node)
            continue
        flush()
        if node.layer is not None:
            rows.append(_summary(indent + node.label, [node.layer]))
        else:
            rows.append((indent + node.label, "", "", "", ""))
            rows += _rows(node.children, indent + "  ", shows_all)
    flush()
    return rows


def _summary(label: str, layers: list[LayerResult]) -> Row:
    forward = [layer.error for layer in layers if layer.error is not None]
    backward = [layer.gradient_error for layer in layers if layer.gradient_error is not None]
    what = layers[0].legacy if len(layers) == 1 else counted(len(layers), "layer")
    errors = (error_text(max(found, default=None)) for found in (forward, backward))
    return label, what, next(errors), next(errors), layer_status(layers)
