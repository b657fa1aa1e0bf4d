"""PyTorch 1.4 changed the default of `align_corners` here to False."""

from collections.abc import Iterator

from migrate.codemods.analysis.handed_on import HANDED_ON, as_values, partial_of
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

    A `partial` of one is mended like a call. One that is passed on in another way is reported, as
    is each call if the version is open.
    """
    was_aligned = file.torch.predates(Change.GRID_CORNERS)
    message = Change.GRID_CORNERS.description
    if was_aligned is False:
        return
    calls = [(call, _POSITION[name]) for call, name in file.calls(*_POSITION)]
    for node, name in as_values(file, *_POSITION):
        if partial := partial_of(file, node):
            calls.append((partial, _POSITION[name] + 1))
        else:
            yield Match(node, f"{message} {HANDED_ON}")
    for call, position in calls:
        if keyword(call, "align_corners") or len(call.args) > position:
            continue
        if was_aligned:
            yield Match(call, message, [file.add_argument(call, "align_corners=True")])
        else:
            yield Match(call, f"{message} {ASK_FOR_VERSION}")
