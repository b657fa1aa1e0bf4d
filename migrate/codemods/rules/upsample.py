"""PyTorch 0.4 stopped aligning the corners, and 0.4.1 renamed `upsample` to `interpolate`."""

import ast
from collections.abc import Iterator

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
    `recompute_scale_factor=True`, which was the only behaviour before 1.6.
    """
    for call, name in file.calls(*_FIXED_MODES):
        edits = [
            *file.respell(call.func, f"{_F}.interpolate"),
            file.add_argument(call, _FIXED_MODES[name]),
        ]
        yield Match(call, f"`{last_name(call.func)}` is `interpolate` now.", edits)
    for call, name in file.calls("torch.nn.Upsample", f"{_F}.upsample", f"{_F}.interpolate"):
        bound = bind(call, _SIZES if name == "torch.nn.Upsample" else ["input", *_SIZES])
        corners = _corners(file, call, bound) if not name.endswith("interpolate") else None
        if corners:
            yield corners
        elif name.endswith(".upsample"):
            edits = file.respell(call.func, f"{_F}.interpolate")
            yield Match(call, "`upsample` is `interpolate` now.", edits)
        elif (
            bound
            and file.torch.predates(Change.RECOMPUTED_SCALE)
            and "recompute_scale_factor" not in bound
        ):
            scale = literal(bound.get("scale_factor"))
            if isinstance(scale, float) and not scale.is_integer():
                edit = file.add_argument(call, "recompute_scale_factor=True")
                yield Match(call, "The scale used to follow from the rounded output size.", [edit])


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
