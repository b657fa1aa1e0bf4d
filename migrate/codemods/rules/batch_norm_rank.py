"""Up to PyTorch 0.3, batch normalisation took an input of any rank."""

import ast
from collections.abc import Iterator

from migrate.codemods.analysis.layer_inputs import input_of, layers_before, runs_in_order
from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.module import is_name, last_name, literal
from migrate.codemods.index.project import Project
from migrate.codemods.index.tensors import is_pointwise
from migrate.codemods.registry import Example, if_old, rule

_FOR_RANK = {2: "BatchNorm1d", 3: "BatchNorm1d", 4: "BatchNorm2d", 5: "BatchNorm3d"}


@rule(
    "API018",
    Example(
        "head = nn.Sequential(nn.Linear(64, 32), nn.BatchNorm2d(32))",
        "head = nn.Sequential(nn.Linear(64, 32), nn.BatchNorm1d(32))",
    ),
    when=if_old,
    prefilter=("BatchNorm",),
)
def check(file: File) -> Iterator[Match]:
    """Batch normalisation of the wrong rank, such as `BatchNorm2d` after `Linear`.

    It gets the class that takes its input. If the project picks layers by that class, as to
    initialise them, the new one would be passed over, so the change needs `--unsafe-fixes`.
    A call of `_BatchNorm._check_input_dim`, which now raises, is removed.
    """
    classes = {f"torch.nn.{name}" for name in _FOR_RANK.values()}
    for call, name in (
        file.calls(*classes) if file.torch.predates(Change.BATCH_NORM_RANK) is not False else ()
    ):
        old = name.rpartition(".")[2]
        new = _FOR_RANK.get(_rank(file, call) or 0, old)
        if new != old:
            is_picked = old in file.project.remembered(picked_classes)
            message = f"`{old}` no longer takes an input of this rank, which needs `{new}`."
            message += f" Let the code that looks for `{old}` find it too." if is_picked else ""
            edits = file.respell(call.func, f"torch.nn.{new}")
            yield Match(call, message, edits, unsafe=is_picked or not _is_shown(file, call))
    for call, method in file.method_calls("_check_input_dim"):
        cls, statement = file.module.enclosing(call, ast.ClassDef), file.module.parent(call)
        is_super = is_name(getattr(method.value, "func", None), "super")
        if cls and is_super and [*map(last_name, cls.bases)] == ["_BatchNorm"]:
            edits = file.remove(statement) if isinstance(statement, ast.Expr) else []
            yield Match(call, "The base class checks nothing now, and raises instead.", edits)


def _rank(file: File, layer: ast.Call) -> int | None:
    names = [last_name(getattr(node, "func", None)) for node in layers_before(file, layer)]
    follows_linear = [name for name in names if not is_pointwise(name)][-1:] == ["Linear"]
    return input_of(file, layer).rank or (2 if follows_linear else None)


def _is_shown(file: File, layer: ast.Call) -> bool:
    """`Linear` takes any rank, so the layer after it may be right as it is in a later release."""
    if input_of(file, layer).rank:
        return True
    return runs_in_order(file, layer) and bool(file.torch.predates(Change.BATCH_NORM_RANK))


def picked_classes(project: Project) -> set[str]:
    """The classes that are used in any other way than to make a layer."""
    return {
        name
        for name in _FOR_RANK.values()
        for module in map(project.module, project.mentions(name))
        if name in map(literal, module.nodes(ast.Constant))
        or not all(map(module.call_of, module.named(name)))
    }
