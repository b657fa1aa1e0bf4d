"""The result of `migrate inspect`, as text and as JSON."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rich.console import Console

from migrate.inspection.contents import Row
from migrate.inspection.layers import LayerRow, Model
from migrate.loaders.describe import dimensions
from migrate.loaders.load import LoadedFile
from migrate.lua.index import folder_defining
from migrate.support.terminal import one_line
from migrate.support.text import counted, listed, shortened

FORMAT_VERSION = 1
# Rows of module trees, for all the models of a file together.
MAX_ROWS = 100
MIN_ROWS = 12
NO_SHIM = "there is no shim for this class"


@dataclass(frozen=True)
class StateDictSummary:
    """A state dict."""

    key: str
    tensors: int
    elements: int


@dataclass(frozen=True)
class Inspection:
    path: Path
    loaded: LoadedFile
    contents: list[Row]
    models: list[Model]
    models_left_out: int
    weights: list[StateDictSummary]
    full: bool
    exit_status: int = 0

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "ok": True,
            "file": str(self.path),
            "format": self.loaded.format,
            "size": self.loaded.size,
            "unread_bytes": self.loaded.unread_bytes,
            "contents": [
                {"key": row.key, "description": row.description, "left_out": row.left_out}
                for row in self.contents
            ],
            "models": list(map(_model_json, self.models)),
            "models_left_out": self.models_left_out,
            "state_dicts": list(map(asdict, self.weights)),
            "embedded_source": list(self.loaded.sources),
            "unsupported": sorted({p.origin.typename for m in self.models for p in m.problems}),
        }

    def show(self, console: Console) -> None:
        for line in self._lines():
            console.file.write(one_line(line).rstrip() + "\n")

    def _lines(self) -> Iterator[str]:
        yield f"{self.path}: {self.loaded.format}, {counted(self.loaded.size, 'byte')}"
        if self.loaded.unread_bytes:
            yield f"{counted(self.loaded.unread_bytes, 'byte')} of unread data follow this value."
        if self.contents:
            yield from ["", *_contents(self.contents)]
        is_cut = any(row.left_out for row in self.contents)
        room = max(MIN_ROWS, MAX_ROWS // (len(self.models) or 1))
        for model in self.models:
            shown = model.layers if self.full else _abridged(model.layers, room)
            is_cut |= len(shown) < len(model.layers)
            yield from ["", *self._model(model, shown)]
        if self.models_left_out:
            yield f"{counted(self.models_left_out, 'more model')} not examined; --key names one."
        if self.weights:
            yield ""
        for weights in self.weights[: None if self.full else MIN_ROWS]:
            size = f"{counted(weights.tensors, 'tensor')}, {counted(weights.elements, 'element')}"
            yield f"State dict{_at(weights.key)}: {size}"
        if is_cut and not self.full:
            yield from ["", "Some rows are left out. --key narrows the view, and --all shows all."]

    def _model(self, model: Model, shown: list[LayerRow]) -> Iterator[str]:
        top = model.layers[0]
        facts = [top.typename, counted(len(model.layers), "module")]
        dtype = f" ({model.dtype})" if model.dtype else ""
        facts.append(counted(top.parameters, "parameter") + dtype)
        yield f"Model{_at(model.key)}: {', '.join(facts)}"
        yield from _table(model.layers, shown)
        if len(shown) < len(model.layers):
            yield "Classes: " + listed([f"{name} x{n}" for name, n in model.classes.items()], 25)
        if model.kind == "pytorch":
            if own := [name for name in model.classes if not name.startswith("torch.nn.")]:
                has_source = all(name in self.loaded.sources for name in own)
                embedded = " The source is embedded." if has_source else ""
                yield f"A whole PyTorch module. It needs {listed(own, 25)}.{embedded}"
            return
        if model.guessed_input:
            yield f"Outputs are not cached. The shapes are for an input of {model.guessed_input}."
        else:
            yield "Outputs are cached." if model.outputs_cached else "Outputs are not cached."
        yield from (f"Note: {note}" for note in model.notes)
        yield from self._support(model)

    def _support(self, model: Model) -> Iterator[str]:
        yield "Not supported:" if model.problems else "Every class is supported."
        for (typename, reason), paths in _grouped(model).items():
            yield f"  {typename} at {listed([path or 'the top' for path in paths])}: {reason}"
        if any(problem.reason is None for problem in model.problems):
            unknown = [problem.origin.typename for problem in model.problems]
            folder = folder_defining(unknown, self.path)
            where = shlex.quote(os.path.relpath(folder)) if folder else "DIR"
            yield f"With `--lua {where}`, the author's Lua defines such classes."
            yield f"`migrate skeleton {shlex.quote(str(self.path))} -o layers.py` starts a plug-in."


def _at(key: str) -> str:
    return f" at {key}" if key else ""


def _grouped(model: Model) -> dict[tuple[str, str], list[str]]:
    places = defaultdict(list)
    for problem in model.problems:
        places[problem.origin.typename, problem.reason or NO_SHIM].append(problem.origin.path)
    return places


def _model_json(model: Model) -> dict[str, Any]:
    return {
        "key": model.key,
        "kind": model.kind,
        "parameters": model.layers[0].parameters,
        "dtype": model.dtype,
        "outputs_cached": model.outputs_cached,
        "guessed_input": model.guessed_input,
        "classes": model.classes,
        "unsupported": [
            {"class": typename, "reason": reason, "paths": paths}
            for (typename, reason), paths in _grouped(model).items()
        ],
        "notes": model.notes,
        "layers": [
            {"class" if name == "typename" else name: value for name, value in vars(layer).items()}
            for layer in model.layers
        ],
    }


def _contents(rows: list[Row]) -> Iterator[str]:
    """Each table ends with a count of the entries that it leaves out."""
    unfinished: list[Row] = []
    for row in [*rows, None]:
        while unfinished and (row is None or row.depth <= unfinished[-1].depth):
            table = unfinished.pop()
            yield "  " * (table.depth + 1) + f"... and {table.left_out:,} more"
        if row is not None:
            label = shortened(row.label) if row.depth else f"Contents{_at(row.key)}"
            yield "  " * row.depth + f"{label or repr('')}: {row.description}"
            if row.left_out and row.children:
                unfinished.append(row)


def _abridged(layers: list[LayerRow], room: int) -> list[LayerRow]:
    """The levels of the tree that fit, or else both ends of its first level."""
    for depth in range(max(layer.depth for layer in layers), 0, -1):
        shown = [layer for layer in layers if layer.depth <= depth]
        if len(shown) <= room and (len(shown) > MIN_ROWS or len(shown) == len(layers)):
            return shown
        if len(shown) <= MIN_ROWS:
            shown = [layer for layer in layers if layer.depth <= depth + 1]
            break
    else:
        shown = [layer for layer in layers if layer.depth <= 1]
    return shown if len(shown) <= room else shown[: room // 3] + shown[-(room // 6) :]


def _table(layers: list[LayerRow], shown: list[LayerRow]) -> Iterator[str]:
    cells = [("path", "class", "parameters", "output", "own parameters"), *map(_cells, shown)]
    columns = [column for column in zip(*cells, strict=True) if any(column[1:])]
    lines = ["  " + "  ".join(row).rstrip() for row in zip(*map(_aligned, columns), strict=True)]
    yield lines[0]
    positions = {id(layer): position for position, layer in enumerate(layers)}
    for index, layer in enumerate(shown):
        after = positions[id(shown[index - 1])] + 1 if index else 0
        skipped = layers[after : positions[id(layer)]]
        if any(other.depth <= layer.depth for other in skipped):
            yield f"  ... {len(skipped):,} more"
        yield lines[index + 1]


def _aligned(column: Sequence[str]) -> list[str]:
    width = max(map(len, column))
    align = str.rjust if column[0] == "parameters" else str.ljust
    return [align(cell, width) for cell in column]


def _cells(layer: LayerRow) -> tuple[str, ...]:
    name = shortened(layer.typename.removeprefix("torch.nn.modules."))
    name += f" ({shortened(layer.name, 30)})" if layer.name else ""
    name += "" if layer.supported else " [not supported]"
    shapes = listed([f"{key} {dimensions(shape)}" for key, shape in layer.shapes.items()], 3)
    return (
        shortened(layer.path),
        "  " * layer.depth + name,
        f"{layer.parameters:,}" if layer.parameters else "",
        shortened(layer.output or ""),
        shapes if layer.same_as is None else f"the same as {layer.same_as}",
    )
