"""PyTorch 0.4 stopped aligning the corners, and 0.4.1 renamed `upsample` to `interpolate`."""

import ast
from collections.abc import Iterator

from migrate.codemods.analysis.handed_on import HANDED_ON, as_values, later_calls, partial_of
from migrate.codemods.changes import Change
from migrate.codemods.context import File, keyword
from migrate.codemods.editing.editor import is_plain
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import bind
from migrate.codemods.index.flow import origins
from migrate.codemods.index.module import last_name, literal
from migrate.codemods.registry import Example, rule, unless_current
from migrate.codemods.versions import ASK_FOR_VERSION

_F = "torch.nn.functional"
_SIZES = ["size", "scale_factor", "mode", "align_corners"]
_PARAMETERS = {
    "torch.nn.Upsample": _SIZES,
    f"{_F}.upsample": ["input", *_SIZES],
    f"{_F}.interpolate": ["input", *_SIZES],
}
_FIXED_MODES = {
    f"{_F}.upsample_nearest": "mode='nearest'",
    f"{_F}.upsample_bilinear": "mode='bilinear', align_corners=True",
}


@rule(
    "NUM001",
    Example(
        """
        up = nn.Upsample(scale_factor=2, mode='bilinear')
        y = F.upsample_nearest(x, scale_factor=2)
        """,
        """
        up = nn.Upsample(scale_factor=2, mode='bilinear', align_corners=True)
        y = F.interpolate(x, scale_factor=2, mode='nearest')
        """,
    ),
    when=unless_current,
    prefilter=("psample", "interpolate"),
)
def check(file: File) -> Iterator[Match]:
    """Upsampling, whose linear modes aligned the corners up to 0.3.

    Code for 0.3 or older gets `align_corners=True`; if the version is open the call is reported.
    `F.upsample` and its like become `F.interpolate`. A fractional `scale_factor` gets
    `recompute_scale_factor=True`, which was the only behaviour before 1.6. The same goes for a
    `partial` of these. One that is passed on out of sight is reported.
    """
    for call, name in file.calls(*_FIXED_MODES):
        edits = [
            *file.respell(call.func, f"{_F}.interpolate"),
            file.add_argument(call, _FIXED_MODES[name]),
        ]
        yield Match(call, f"`{last_name(call.func)}` is `interpolate` now.", edits)
    for call, name in file.calls(*_PARAMETERS):
        yield from _call(file, call, call.func, name, bind(call, _PARAMETERS[name]))
    for node, name in as_values(file, *_PARAMETERS):
        yield from _handed_on(file, node, name)


def _call(
    file: File, call: ast.Call, function: ast.expr, name: str, bound: dict[str, ast.expr] | None
) -> Iterator[Match]:
    corners = _corners(file, call, bound) if not name.endswith("interpolate") else None
    if corners:
        yield corners
    elif name.endswith(".upsample"):
        edits = file.respell(function, f"{_F}.interpolate")
        yield Match(call, "`upsample` is `interpolate` now.", edits)
    elif bound and file.torch.predates(Change.RECOMPUTED_SCALE):
        scale = literal(bound.get("scale_factor"))
        is_fraction = isinstance(scale, float) and not scale.is_integer()
        if is_fraction and "recompute_scale_factor" not in bound:
            edit = file.add_argument(call, "recompute_scale_factor=True")
            yield Match(call, "The scale used to follow from the rounded output size.", [edit])


def _handed_on(file: File, function: ast.expr, name: str) -> Iterator[Match]:
    """Mend a `partial` for what it settles, and the calls in sight for what they add."""
    partial = partial_of(file, function)
    settled = bind(partial, ["function", *_PARAMETERS[name]]) if partial else {}
    if partial and (matches := list(_call(file, partial, function, name, settled))):
        yield from matches
        return
    settled = settled or {}
    calls = later_calls(file, partial or function)
    rest = _PARAMETERS[name][len(partial.args) - 1 :] if partial else _PARAMETERS[name]
    for call in calls:
        bound = bind(call, rest)
        yield from _call(file, call, function, name, None if bound is None else settled | bound)
    if calls:
        return
    is_mode_open = not name.endswith("interpolate") and not {"mode", "align_corners"} & {*settled}
    is_scale_open = not {"size", "scale_factor", "recompute_scale_factor"} & {*settled}
    if is_mode_open and file.torch.predates(Change.UPSAMPLE_CORNERS):
        yield Match(function, f"{Change.UPSAMPLE_CORNERS.description} {HANDED_ON}")
    elif is_scale_open and file.torch.predates(Change.RECOMPUTED_SCALE):
        yield Match(function, f"{Change.RECOMPUTED_SCALE.description} {HANDED_ON}")


def _corners(file: File, call: ast.Call, bound: dict[str, ast.expr] | None) -> Match | None:
    was_aligned = file.torch.predates(Change.UPSAMPLE_CORNERS)
    message = "Linear upsampling had `align_corners=True` up to PyTorch 0.3, and False since."
    if was_aligned is False or keyword(call, "align_corners"):
        return None
    if bound is None:
        return (
            Match(call, f"{message} State it here, if the mode is linear.") if was_aligned else None
        )
    mode = bound.get("mode")
    if not mode or "align_corners" in bound:
        return None
    modes = {literal(origin) for origin in origins(file.module, mode)}
    if not modes & {"linear", "bilinear", "trilinear", ...}:
        return None
    if not was_aligned or not is_plain(mode):
        return Match(call, f"{message} {ASK_FOR_VERSION}")
    value = (
        f"None if {file.atom(mode)} == 'nearest' else True" if modes & {"nearest", ...} else "True"
    )
    return Match(call, message, [file.add_argument(call, f"align_corners={value}")])
