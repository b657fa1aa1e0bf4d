"""PyTorch 1.4 changed the default of `align_corners` here to False."""

from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File, keyword
from migrate.codemods.findings import Match
from migrate.codemods.registry import Example, rule, unless_current
from migrate.codemods.versions import ASK_FOR_VERSION

_POSITION = {"torch.nn.functional.grid_sample": 4, "torch.nn.functional.affine_grid": 2}


@rule(
    "NUM002",
    Example(
        "warped = F.grid_sample(image, grid)",
        "warped = F.grid_sample(image, grid, align_corners=True)",
    ),
    when=unless_current,
    prefilter=("grid_sample", "affine_grid"),
)
def check(file: File) -> Iterator[Match]:
    """`grid_sample` and `affine_grid`, which aligned the corners before 1.4.

    If the version is open the call is reported.
    """
    was_aligned = file.torch.predates(Change.GRID_CORNERS)
    message = Change.GRID_CORNERS.description
    for call, name in file.calls(*_POSITION) if was_aligned is not False else ():
        if keyword(call, "align_corners") or len(call.args) > _POSITION[name]:
            continue
        if was_aligned:
            yield Match(call, message, [file.add_argument(call, "align_corners=True")])
        else:
            yield Match(call, f"{message} {ASK_FOR_VERSION}")
