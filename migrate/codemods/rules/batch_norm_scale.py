"""PyTorch 1.2 changed the first scale of batch normalisation from uniform values to ones."""

import ast
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File, keyword
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import is_argument_of
from migrate.codemods.index.module import ParsedModule, literal
from migrate.codemods.index.project import Project
from migrate.codemods.registry import Example, if_old, rule

_NAMES = [f"BatchNorm{rank}d" for rank in (1, 2, 3)]
_SPELLINGS = ("BatchNorm", "_BatchNorm", *_NAMES)


@rule(
    "NUM018",
    Example("norm = nn.BatchNorm2d(64)"),
    when=if_old,
    prefilter=("BatchNorm",),
    once=True,
)
def check(file: File) -> Iterator[Match]:
    """The initial scale of batch normalisation, which was uniform in 0 to 1.

    It matters only for training from scratch. Reported once for a project. A file is passed over
    if it picks out such layers, as it does to initialise them, and all are if a file does so that
    makes none itself. Put the code under `ignore` when settled.
    """
    if file.torch.predates(Change.BATCH_NORM_SCALE) is False:
        return
    if _picks_them_out(file.module) or file.project.remembered(_has_a_shared_initialiser):
        return
    message = (
        "Before PyTorch 1.2, a new batch normalisation had a scale uniform in 0 to 1, and now it "
        "is 1. To train as before, call `nn.init.uniform_` on each such weight in the project."
    )
    for call, _ in file.calls(*(f"torch.nn.{name}" for name in _NAMES)):
        if literal(keyword(call, "affine")) is not False:
            yield Match(call, message)


def _has_a_shared_initialiser(project: Project) -> bool:
    """Whether a file picks out the layers of other files, and not those of a model of its own."""
    paths = {path for name in _SPELLINGS for path in project.mentions(name)}
    for module in map(project.module, paths):
        makes_some = any(module.call_of(node) for name in _NAMES for node in module.named(name))
        if not makes_some and _picks_them_out(module):
            return True
    return False


def _picks_them_out(module: ParsedModule) -> bool:
    if any(literal(text) in _SPELLINGS for text in module.nodes(ast.Constant)):
        return True
    for node in (node for name in _SPELLINGS for node in module.named(name)):
        parent = module.parent(node)
        if is_argument_of(module, parent if isinstance(parent, ast.Tuple) else node, "isinstance"):
            return True
    return False
