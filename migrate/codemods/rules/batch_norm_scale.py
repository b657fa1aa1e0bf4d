"""PyTorch 1.2 changed the first scale of batch normalisation from uniform values to ones."""

import ast
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File, keyword
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import is_argument_of
from migrate.codemods.index.module import literal
from migrate.codemods.index.project import Project
from migrate.codemods.registry import Example, if_old, rule

_NAMES = [f"BatchNorm{rank}d" for rank in (1, 2, 3)]


@rule(
    "NUM018",
    Example("norm = nn.BatchNorm2d(64)"),
    when=if_old,
    prefilter=("BatchNorm",),
    once=True,
)
def check(file: File) -> Iterator[Match]:
    """The initial scale of batch normalisation, which was uniform in 0 to 1.

    It matters only for training from scratch. Reported once for a project, unless the project
    picks out such layers, as it does to initialise them. Put the code under `ignore` when settled.
    """
    if file.torch.predates(Change.BATCH_NORM_SCALE) is False or file.project.remembered(
        _picks_them_out
    ):
        return
    message = (
        "Before PyTorch 1.2, a new batch normalisation had a scale uniform in 0 to 1, and now it "
        "is 1. To train as before, call `nn.init.uniform_` on each such weight in the project."
    )
    for call, _ in file.calls(*(f"torch.nn.{name}" for name in _NAMES)):
        if literal(keyword(call, "affine")) is not False:
            yield Match(call, message)


def _picks_them_out(project: Project) -> bool:
    for name in ("BatchNorm", "_BatchNorm", *_NAMES):
        for module in map(project.module, project.mentions(name)):
            tests = (
                p if isinstance(p := module.parent(n), ast.Tuple) else n for n in module.named(name)
            )
            if name in map(literal, module.nodes(ast.Constant)) or any(
                is_argument_of(module, node, "isinstance") for node in tests
            ):
                return True
    return False
