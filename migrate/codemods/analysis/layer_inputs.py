"""What a layer is called on: by hand, or by the `nn.Sequential` that it is put into."""

import ast

from migrate.codemods.context import File
from migrate.codemods.index import tensors
from migrate.codemods.index.flow import definitions, uses
from migrate.codemods.index.module import is_name, is_same, last_name
from migrate.codemods.index.project import Definition, Target
from migrate.codemods.index.values import TENSOR, UNKNOWN, Value, join

_SEQUENTIAL = "torch.nn.Sequential"
_ADDS = ("add_module", "append")
_KEEP_IT = (*_ADDS, "cuda", "apply", "parameters", "weight", "bias")


def input_of(file: File, layer: ast.expr) -> Value:
    """What holds for every input of the layer that an expression makes."""
    before, container = _chain(file, layer)
    if (before or container) and not runs_in_order(file, layer):
        return UNKNOWN
    if not before and not container:
        return join(file.value(node) if node else UNKNOWN for node in _arguments(file, layer))
    x = input_of(file, container) if container else UNKNOWN
    for value in map(file.value, before):
        x = tensors.layer(value, x) if value.is_instance_of("torch.nn.") else TENSOR
    return x


def runs_in_order(file: File, layer: ast.expr) -> bool:
    """Whether the layers around one are shown to go into an `nn.Sequential`."""
    module = file.module
    parent = module.parent(layer)
    if isinstance(parent, ast.Call) and last_name(parent.func) in _ADDS:
        holder = getattr(parent.func, "value", parent.func)
        if _is_sequential(file, file.value(holder).cls):
            return True
        bindings = definitions(module, holder) if isinstance(holder, ast.Name) else []
        reads = (read for b in bindings for read in uses(module, b, last_name(holder)))
        return any(_fills_sequential(file, read) for read in reads)
    while isinstance(parent, ast.Tuple | ast.List):
        layer, parent = parent, module.parent(parent)
    return _fills_sequential(file, layer)


def _is_sequential(file: File, cls: Target | None) -> bool:
    if isinstance(cls, Definition) and not file.project.method(cls, "forward"):
        return _SEQUENTIAL in file.project.lineage(cls)
    return cls == _SEQUENTIAL


def _fills_sequential(file: File, node: ast.AST) -> bool:
    module = file.module
    parent = module.parent(node)
    if isinstance(parent, ast.Call) and file.name(parent.func) == _SEQUENTIAL:
        return True
    if isinstance(parent, ast.Starred) or last_name(getattr(parent, "func", None)) == "OrderedDict":
        return _fills_sequential(file, parent)
    target = parent.target if isinstance(parent, ast.AugAssign) else module.target_of(node)
    if isinstance(target, ast.Name):
        stars = (module.parent(read) for read in uses(module, target, target.id))
        return any(isinstance(s, ast.Starred) and _fills_sequential(file, s) for s in stars)
    return False


def layers_before(file: File, layer: ast.expr) -> list[ast.expr]:
    return _chain(file, layer)[0]


def _chain(file: File, layer: ast.expr) -> tuple[list[ast.expr], ast.expr | None]:
    """The layers that run just before one, and their container if they are the first in it."""
    module = file.module
    parent = module.parent(layer)
    if isinstance(parent, ast.Call) and layer in parent.args:
        if file.name(parent.func) == _SEQUENTIAL:
            return parent.args[: parent.args.index(layer)], parent
        if last_name(parent.func) in _ADDS:
            return _added_before(file, parent)
    if isinstance(parent, ast.Tuple) and isinstance(row := module.parent(parent), ast.List):
        pairs = row.elts[: row.elts.index(parent)]  # of an OrderedDict
        return [getattr(pair, "elts", [pair])[-1] for pair in pairs], None
    if isinstance(parent, ast.List):
        return parent.elts[: parent.elts.index(layer)], None
    return [], None


def _added_before(file: File, call: ast.Call) -> tuple[list[ast.expr], ast.expr | None]:
    before: list[ast.expr] = []
    statement: ast.stmt | None = file.module.statement(call)
    while statement and (statement := file.module.sibling(statement, -1)):
        other = getattr(statement, "value", None)
        if not isinstance(other, ast.Call):
            break
        if is_same(other.func, call.func) and other.args:
            before.insert(0, other.args[-1])
            continue
        target = file.module.target_of(other)
        is_made = target and is_same(target, getattr(call.func, "value", call.func))
        if is_made and file.name(other.func) == _SEQUENTIAL:
            return [*other.args, *before], other
        break
    return before, None


def _arguments(file: File, layer: ast.expr) -> list[ast.expr | None]:
    """None stands for a use that cannot be followed."""
    module = file.module
    target = module.target_of(layer)
    reads: list[ast.expr] = [layer]
    if isinstance(target, ast.Name):
        reads = list(uses(module, target, target.id))
    elif isinstance(target, ast.Attribute) and (cls := module.enclosing(target, ast.ClassDef)):
        if _is_reached_from_outside(file, target.attr) or _has_subclass(file, cls):
            return [None]
        reads = [
            node
            for node in module.named_in(cls, target.attr)
            if isinstance(node, ast.Attribute) and is_same(node, target) and node is not target
        ]
    calls = (module.call_of(read) for read in reads if module.attribute_of(read) not in _KEEP_IT)
    return [call.args[0] if call and call.args else None for call in calls]


def _is_reached_from_outside(file: File, attribute: str) -> bool:
    return any(
        isinstance(node, ast.Attribute)
        and not is_name(node.value, "self")
        and not file.project.resolve(module, node)
        for module, node in file.project.named(attribute)
    )


def _has_subclass(file: File, cls: ast.ClassDef) -> bool:
    return any(isinstance(m.parent(node), ast.ClassDef) for m, node in file.project.named(cls.name))
