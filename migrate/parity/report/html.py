"""Reports as one self-contained HTML page, with no script and nothing to fetch."""

import html
import os
from importlib import resources

from torch import Tensor

from migrate.numerics.findings import Planes, TensorFinding
from migrate.parity.report.charts import error_chart, heat_map, magnitude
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
from migrate.support.files import replacing
from migrate.support.terminal import one_line
from migrate.support.text import counted, listed

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MAX_PICTURED = 24
_LEGEND = (
    '<p class="legend"><i class="forward"></i> output <i class="backward"></i> gradients. '
    "Each layer is fed the old side's tensors, so the error is its own. It is relative to each "
    "element's size plus the tensor's typical one.</p>"
)


def write_report(report: CheckResult, path: str | os.PathLike[str]) -> None:
    facts = {
        "New": report.new,
        "Old": report.old,
        "Reference": report.reference,
        "Input": input_text(report),
    }
    unpaired = (("new", report.unpaired_new), ("old", report.unpaired_old))
    notes = [
        f"Not paired on the {side} side: {listed(names, 40)}" for side, names in unpaired if names
    ]
    notes += [f"Rounding: {excuse}" for excuse in report.rounding]
    items = "".join(f"<li>{_text(note)}</li>" for note in (*notes, *report.notes))
    faults = [_fault(layer, i < _MAX_PICTURED) for i, layer in enumerate(report.faults)]
    runs = [_row(*row) for row in summary_rows(report)]
    heading = '<div class="row head"><span>layer</span><span>legacy</span>' + (
        "<span>output</span><span>gradient</span><span></span></div>"
    )
    tree = f'<div class="tree">{heading}{_tree(outline(report.layers), 0)}{"".join(runs)}</div>'
    chart = error_chart(report.layers, report.tolerance)
    sections = {
        "Error by depth": f'<div class="card">{chart}{_LEGEND}</div>',
        "Faulty layers": "".join(faults),
        "Modules": tree,
        "Notes": items and f"<ul>{items}</ul>",
    }
    write_page(path, report.ok, verdict(report), facts, sections)


def write_page(
    path: str | os.PathLike[str],
    ok: bool,
    title: str,
    facts: dict[str, str],
    sections: dict[str, str],
) -> None:
    style = (
        resources.files("migrate.parity.report").joinpath("page.css").read_text(encoding="utf-8")
    )
    terms = "".join(f"<dt>{name}</dt><dd>{_text(fact)}</dd>" for name, fact in facts.items())
    body = "".join(f"<h2>{name}</h2>{part}\n" for name, part in sections.items() if part)
    page = (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>{_text(title)}</title><style>\n{style}</style></head>\n<body>"
        f'<header class="{"pass" if ok else "fail"}"><h1>{_text(title)}</h1>'
        f"<dl>{terms}</dl></header>\n{body}</body></html>\n"
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _text(text: object) -> str:
    return html.escape(one_line(text))


def _fault(layer: LayerResult, pictured: bool) -> str:
    place = f" at {layer.legacy_path}" if layer.legacy_path else ""
    title = f"<h3>{_text(display_name(layer))} <small>{_text(layer.legacy + place)}</small></h3>"
    findings = "".join(_finding(finding, pictured) for finding in layer.findings)
    return f'<section class="card">{title}{findings}</section>'


def _finding(finding: TensorFinding, pictured: bool) -> str:
    first, *details = finding.lines()
    lines = [f"<p><b>{_text(finding.subject)}</b>{_text(first.removeprefix(finding.subject))}</p>"]
    for line in details:
        kind = "cause" if finding.cause and line is details[-1] else "detail"
        lines.append(f'<p class="{kind}">{_text(line[0].upper() + line[1:])}</p>')
    maps = _maps(finding.planes) if pictured and finding.planes else ""
    return f'<div class="finding"><div>{"".join(lines)}</div>{maps}</div>'


def _maps(planes: Planes) -> str:
    limit = magnitude(planes.old, planes.new)
    rows, columns = map(min, zip(planes.old.shape, planes.new.shape, strict=True))
    gap = planes.new[:rows, :columns] - planes.old[:rows, :columns]
    figures = (
        _figure(f"old {planes.index}", planes.old, limit),
        _figure("new", planes.new, limit),
        _figure("new - old", gap, magnitude(gap)),
    )
    return f'<div class="maps">{"".join(figures)}</div>'


def _figure(caption: str, plane: Tensor, limit: float) -> str:
    ratio = min(max(plane.size(1) / plane.size(0), 1), 4)
    return (
        f'<figure><figcaption>{_text(caption)}</figcaption><img alt="{_text(caption)}" '
        f'style="aspect-ratio:{ratio:.2f}" src="{heat_map(plane, limit)}">'
        f'<div class="scale"><span>{-limit:.2g}</span><i></i><span>{limit:.2g}</span></div>'
        "</figure>"
    )


def _tree(nodes: list[TreeNode], depth: int) -> str:
    parts = []
    for node in nodes:
        layers = node.layers()
        ok = all(layer.ok for layer in layers)
        forward = [layer.error for layer in layers if layer.error is not None]
        backward = [layer.gradient_error for layer in layers if layer.gradient_error is not None]
        errors = max(forward, default=None), max(backward, default=None)
        status = layer_status(layers)
        if node.layer is not None:
            parts.append(_row(node.label, node.layer.legacy, *errors, status, depth))
            continue
        row = _row(node.label, counted(len(layers), "layer"), *errors, status if ok else "", depth)
        children = _tree(node.children, depth + 1)
        parts.append(
            f"<details{'' if ok else ' open'}><summary>{row}</summary>{children}</details>"
        )
    return "".join(parts)


def _row(
    label: str,
    what: str,
    error: float | None,
    gradient_error: float | None,
    status: str,
    depth: int = 0,
) -> str:
    cells = (what, error_text(error), error_text(gradient_error), status.lower())
    kind = {"ok": "pass", "WRONG": "fail"}.get(status, "other")
    return (
        f'<span class="row {kind}"><span style="padding-left:{1 + 1.2 * depth:.1f}em">'
        f"{_text(label)}</span>{''.join(f'<span>{_text(cell)}</span>' for cell in cells)}</span>"
    )


def finding_cards(findings: list[TensorFinding]) -> str:
    return "".join(
        f'<div class="card">{_finding(finding, i < _MAX_PICTURED)}</div>'
        for i, finding in enumerate(findings)
    )
