"""Whether a value's gradient can be asked for: where the value and what is computed from it go."""

import ast
from collections.abc import Iterator
from enum import IntEnum

from migrate.codemods.analysis.arguments import callers_of
from migrate.codemods.index.flow import definitions, uses
from migrate.codemods.index.module import ParsedModule, last_name, literal
from migrate.codemods.index.project import Definition, Project
from migrate.codemods.index.tensors import words

LEAVES_AUTOGRAD = words(
    "data size shape dim item numpy numel is_cuda requires_grad detach volatile"
)
ONLY_LOOK = words("print len format isinstance type float int str Variable")
STORES = words("append extend insert put")
# Following further would not scale, and counts as out of sight.
_MOST_PLACES = 300


class Fate(IntEnum):
    DROPPED = 0
    OUT_OF_SIGHT = 1
    BACKWARD = 2


def fate(project: Project, module: ParsedModule, node: ast.AST) -> Fate:
    """The furthest that a value gets towards a backward pass, also through a `return`."""
    places, seen, found = [(module, node)], {node}, Fate.DROPPED
    for holder, place in places:
        for step in _steps(project, holder, place):
            if isinstance(step, Fate):
                found = max(found, step)
            elif step[1] not in seen:
                seen.add(step[1])
                places.append(step)
        if found is Fate.BACKWARD or len(places) > _MOST_PLACES:
            return max(found, Fate.OUT_OF_SIGHT)
    return found


def _steps(
    project: Project, module: ParsedModule, node: ast.AST
) -> Iterator[Fate | tuple[ParsedModule, ast.AST]]:
    parent = module.parent(node)
    holders: list[ast.expr] = []
    match parent:
        case ast.Attribute(attr="backward"):
            yield Fate.BACKWARD
        case ast.Attribute():
            yield from [] if parent.attr in LEAVES_AUTOGRAD else [(module, parent)]
        case ast.Call() if parent.func is not node:
            name = last_name(parent.func)
            if name in ("backward", "grad"):
                yield Fate.BACKWARD
            elif name in STORES and isinstance(parent.func, ast.Attribute):
                holders = [parent.func.value]
            elif name not in ONLY_LOOK:
                yield module, parent
        case ast.Assign():
            target = module.target_of(node)
            holders = [target] if target else parent.targets
        case ast.AugAssign() | ast.For() | ast.comprehension():
            holders = [parent.target]
        case ast.Tuple() if target := module.target_of(node):
            holders = [target]
        case ast.Return() if isinstance(function := module.scope(parent), ast.FunctionDef):
            is_pass = function.name in ("forward", "__call__")
            calls = [] if is_pass else callers_of(project, Definition(module, function))
            yield from calls
            if not calls:
                yield Fate.OUT_OF_SIGHT
        case ast.Yield():
            yield Fate.OUT_OF_SIGHT
        case ast.expr() | ast.keyword() if not isinstance(parent, ast.Compare):
            yield module, parent
    for holder in holders:
        yield from _held_by(module, holder)


def _held_by(
    module: ParsedModule, holder: ast.expr
) -> Iterator[Fate | tuple[ParsedModule, ast.AST]]:
    if isinstance(holder, ast.Tuple | ast.List):
        for part in holder.elts:
            yield from _held_by(module, part)
    elif isinstance(holder, ast.Subscript | ast.Starred):
        yield from _held_by(module, holder.value)
    elif isinstance(holder, ast.Name):
        is_bound_here = isinstance(holder.ctx, ast.Store)
        for binding in [holder] if is_bound_here else definitions(module, holder):
            yield from ((module, read) for read in reads_with_history(module, binding, holder.id))
            yield from ((module, update) for update in _updates(module, binding, holder.id))
    else:
        yield Fate.OUT_OF_SIGHT
        reads = module.named_in(module.scope(holder), last_name(holder))
        yield from ((module, read) for read in reads if isinstance(read.ctx, ast.Load))


def _updates(module: ParsedModule, binding: ast.AST, name: str) -> Iterator[ast.AST]:
    """The targets of `name += ...` that start from a binding."""
    for node in module.named_in(module.scope(binding), name):
        is_updated = getattr(module.parent(node), "target", None) is node
        if is_updated and isinstance(node, ast.Name) and binding in definitions(module, node):
            yield from [node] if isinstance(module.parent(node), ast.AugAssign) else []


def reads_with_history(module: ParsedModule, binding: ast.AST, name: str) -> Iterator[ast.Name]:
    """The reads of a binding up to any `name.volatile = False`, which started a new history."""
    for read in uses(module, binding, name):
        is_cleared = literal(getattr(module.statement(read), "value", None)) is False
        if module.attribute_of(read) == "volatile" and is_cleared:
            return
        yield read
