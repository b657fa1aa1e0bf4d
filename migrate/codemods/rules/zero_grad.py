"""Since PyTorch 2.0, `zero_grad()` sets gradients to None, and optimizers skip those."""

import ast
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.project import Definition
from migrate.codemods.registry import Example, rule, unless_current


@rule(
    "NUM008",
    Example("optimizer.zero_grad()", "optimizer.zero_grad(set_to_none=False)"),
    when=unless_current,
    prefilter=("zero_grad",),
)
def check(file: File) -> Iterator[Match]:
    """`zero_grad()`, which used to leave zeros.

    With zeros, momentum and weight decay kept moving a parameter that a step did not use.
    """
    if not file.torch.predates(Change.ZEROED_GRADIENTS):
        return
    for call, method in file.method_calls("zero_grad"):
        if not call.args and not call.keywords and _is_torchs(file, method.value):
            edit = file.add_argument(call, "set_to_none=False")
            yield Match(call, "`zero_grad()` left zeros, where it now leaves None.", [edit])


def _is_torchs(file: File, owner: ast.expr) -> bool:
    cls = file.value(owner).cls
    if isinstance(cls, Definition):
        is_inherited = any(str(base).startswith("torch.") for base in file.project.lineage(cls))
        return is_inherited and not file.project.method(cls, "zero_grad")
    if cls:
        return str(cls).startswith("torch")
    return not file.project.has_method("zero_grad")
