"""The heat maps and the chart of the HTML report."""

import base64
import math
import struct
import zlib
from html import escape

import torch
from torch import Tensor

from migrate.parity.report.tree import display_name, error_text
from migrate.parity.results import LayerResult
from migrate.support.terminal import one_line

# From negative, through zero, to positive.
_COLOURS = torch.tensor(
    [[33, 76, 143], [122, 170, 212], [247, 247, 245], [238, 150, 112], [165, 24, 40]],
    dtype=torch.float64,
)
_NOT_FINITE = torch.tensor([20, 20, 20], dtype=torch.float64)

_WIDTH, _HEIGHT = 960, 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 14, 14, 30


def magnitude(*planes: Tensor) -> float:
    return max(plane.nan_to_num(0, 0, 0).abs().max().item() for plane in planes)


def heat_map(plane: Tensor, limit: float) -> str:
    """A PNG with one pixel per element, as a data URL."""
    last = len(_COLOURS) - 1
    position = ((plane.nan_to_num(0, 0, 0) / (limit or 1)).clamp(-1, 1) + 1) / 2 * last
    lower = position.long().clamp(max=last - 1)
    pixels = _COLOURS[lower].lerp(_COLOURS[lower + 1], (position - lower)[..., None])
    pixels = pixels.where(plane.isfinite()[..., None], _NOT_FINITE).round().byte()
    rows = b"".join(b"\0" + row.numpy().tobytes() for row in pixels)
    header = struct.pack(">IIBBBBB", plane.size(1), plane.size(0), 8, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    png = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def error_chart(layers: list[LayerResult], tolerance: float) -> str:
    """Each layer's own error on a log scale, in execution order, as SVG."""
    errors = [e for layer in layers for e in (layer.error, layer.gradient_error) if e]
    logs = [math.log10(error) for error in (*errors, tolerance or 1e-6) if math.isfinite(error)]
    # The lowest line stands for an error of zero.
    low, high = max(math.floor(min(logs)) - 2, -18), min(max(math.ceil(max(logs)), 0), 4)
    high = max(high, low + 2)

    def y_of(error: float) -> float:
        log = min(max(math.log10(error), low), high) if error else low
        return _TOP + (high - log) / (high - low) * (_HEIGHT - _TOP - _BOTTOM)

    parts = []
    for power in range(low, high + 1, math.ceil((high - low) / 6)):
        y, label = y_of(10.0**power), f"1e{power}" if power else "1"
        parts.append(_rule("grid", y) + _label(_LEFT - 8, y + 4, "0" if power == low else label))
    parts.append(_rule("limit", y_of(tolerance)))
    parts.append(_label(_WIDTH - _RIGHT, y_of(tolerance) - 5, f"tolerance {tolerance:.2g}"))
    parts.append(_label(_WIDTH - _RIGHT, _HEIGHT - 6, "layers in execution order →"))
    pitch = (_WIDTH - _LEFT - _RIGHT) / len(layers)
    radius = min(4.0, max(1.5, pitch / 3))
    for index, layer in enumerate(layers):
        x = _LEFT + (index + 0.5) * pitch
        # A layer that raised has no error to show.
        is_broken = not layer.ok and layer.error is None and layer.gradient_error is None
        forward = math.inf if is_broken else layer.error
        marks = [] if layer.ok else [_band(x, max(pitch, 8))]
        for kind, error in (("backward", layer.gradient_error), ("forward", forward)):
            if error is not None:
                size = radius * (1.45 if kind == "backward" else 0.9)
                marks.append(
                    f'<circle class="{kind}" cx="{x:.1f}" cy="{y_of(error):.1f}" r="{size:.1f}"/>'
                )
        title = (
            f"{display_name(layer)}: output {error_text(layer.error)}, "
            f"gradient {error_text(layer.gradient_error)}"
        )
        group = f"<title>{escape(one_line(title))}</title>{''.join(marks)}"
        parts.append(f'<g class="{"pass" if layer.ok else "fail"}">{group}</g>')
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Error by depth">'
        f"{''.join(parts)}</svg>"
    )


def _rule(kind: str, y: float) -> str:
    return f'<line class="{kind}" x1="{_LEFT}" x2="{_WIDTH - _RIGHT}" y1="{y:.1f}" y2="{y:.1f}"/>'


def _label(x: float, y: float, text: str) -> str:
    return f'<text x="{x}" y="{y:.1f}" text-anchor="end">{text}</text>'


def _band(x: float, width: float) -> str:
    width, height = min(width, 24), _HEIGHT - _TOP - _BOTTOM
    return f'<rect x="{x - width / 2:.1f}" y="{_TOP}" width="{width:.1f}" height="{height}"/>'
