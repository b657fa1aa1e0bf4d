"""PyTorch 0.2 made reductions drop the axis that they reduce."""

import ast
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File, keyword
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import uses
from migrate.codemods.index.module import ParsedModule, literal
from migrate.codemods.index.tensors import REDUCTIONS
from migrate.codemods.registry import Example, if_old, rule
from migrate.codemods.versions import ASK_FOR_VERSION

_NEEDS_THE_AXIS = ("expand", "expand_as", "repeat", "squeeze")
_ARRAYS = ("numpy", "pandas", "scipy")
_MESSAGE = "A reduction kept its axis in PyTorch 0.1, and drops it since."


@rule(
    "NUM005",
    Example(
        "p = e / e.sum(1).expand_as(e)",
        "p = e / e.sum(1, keepdim=True).expand_as(e)",
        from_torch="0.1.12",
    ),
    when=if_old,
    prefilter=REDUCTIONS,
)
def check(file: File) -> Iterator[Match]:
    """Reductions over an axis, which kept it in 0.1.

    Code for 0.1 gets `keepdim=True`. If the version is open, a reduction that is followed by
    `expand`, `repeat` or `squeeze` is reported.
    """
    kept_axis = file.torch.predates(Change.KEPT_AXIS)
    for operation in file.operations(*REDUCTIONS) if kept_axis is not False else ():
        call, position = operation.call, REDUCTIONS[operation.name]
        dim = operation.argument(position, "dim")
        if not dim or operation.argument(position + 1, "keepdim") or keyword(call, None):
            continue
        axis = file.value(dim)
        is_widened = _is_widened(file, call)
        is_pairwise = (
            operation.name in ("max", "min") and axis.kind != "int" and not keyword(call, "dim")
        )
        if axis.is_tensor or (is_pairwise and not _is_taken_apart(file, call)):
            continue
        is_tensor = (
            not operation.is_method
            or keyword(call, "dim")
            or file.value(operation.tensor).is_tensor
        )
        if kept_axis and (is_tensor or is_widened or "numpy" not in file.module.text):
            edits = [file.add_argument(call, "keepdim=True")]
            unsafe = not is_tensor and _may_be_array(file, call)
            yield Match(call, _MESSAGE, edits, unsafe=unsafe)
        elif kept_axis:
            yield Match(call, f"{_MESSAGE} If this is a tensor, pass `keepdim=True`.")
        elif is_widened:
            yield Match(call, f"{_MESSAGE} {ASK_FOR_VERSION}")


def _may_be_array(file: File, call: ast.Call) -> bool:
    """Whether an array can be what is reduced. None gets into a layer's or a Function's pass."""
    module = file.module
    if any(module.attribute_of(read) in ("expand", "expand_as") for read in file.reads_of(call)):
        return False
    if getattr(module.scope(call), "name", "") in ("forward", "backward"):
        return not module.imported.isdisjoint(_ARRAYS)
    return any(map(file.project.mentions, _ARRAYS))


def _is_taken_apart(file: File, call: ast.Call) -> bool:
    module = file.module
    return isinstance(module.parent(call), ast.Subscript) or isinstance(
        module.target_of(call), ast.Tuple
    )


def _is_widened(file: File, node: ast.AST) -> bool:
    module = file.module
    parent, target = module.parent(node), module.target_of(node)
    if isinstance(parent, ast.Subscript) and literal(parent.slice) in (0, 1):
        return _is_widened(file, parent)
    if module.attribute_of(node) in ("sqrt", "add", "clamp", "float", "pow") and (
        call := module.call_of(parent)
    ):
        return _is_widened(file, call)
    names = [name for name in getattr(target, "elts", [target]) if isinstance(name, ast.Name)]
    places = [node, *(read for name in names for read in uses(module, name, name.id))]
    return any(_needs_the_axis(module, place) for place in places)


def _needs_the_axis(module: ParsedModule, node: ast.AST) -> bool:
    """A bare `squeeze()` gives the same either way."""
    call = module.call_of(module.parent(node))
    return module.attribute_of(node) in _NEEDS_THE_AXIS and bool(
        call and (call.args or call.keywords)
    )
