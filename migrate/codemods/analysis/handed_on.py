"""Functions that are not called where they are named: given to `partial`, stored or passed on."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.index.callers import is_argument_of
from migrate.codemods.index.module import is_same

HANDED_ON = "The function is handed on here, so check each call that it gets."


def as_values(file: File, *names: str) -> Iterator[tuple[ast.expr, str]]:
    """Each read of one of the dotted names whose calls `File.calls` does not find."""
    module = file.module
    for node, name in file.references(*names):
        parent = module.parent(node)
        tested = parent if isinstance(parent, ast.Tuple) else node
        if module.call_of(node) or isinstance(parent, ast.Attribute | ast.Compare | ast.ClassDef):
            continue
        is_alias = isinstance(module.target_of(node), ast.Name) and all(
            file.name(read) == name for read in file.reads_of(node)
        )
        if not is_alias and not is_argument_of(module, tested, "isinstance", "issubclass"):
            yield node, name


def partial_of(file: File, function: ast.expr) -> ast.Call | None:
    """The call `partial(function, ...)`, if that is how the function is used."""
    call = file.module.parent(function)
    if isinstance(call, ast.Call) and call.args[:1] == [function]:
        return call if file.name(call.func) == "functools.partial" else None
    return None


def later_calls(file: File, value: ast.expr) -> list[ast.Call]:
    """The calls of the variable or attribute that holds only this value; none if it gets away."""
    module, target = file.module, file.module.target_of(value)
    reads = file.reads_of(value)
    if isinstance(target, ast.Name | ast.Attribute):
        spelling = target.id if isinstance(target, ast.Name) else target.attr
        others = [n for n in module.named(spelling) if n is not target and is_same(n, target)]
        if any(isinstance(other.ctx, ast.Store) for other in others):
            return []
        if isinstance(target, ast.Attribute):
            reads = [*others]
    calls = list(filter(None, map(module.call_of, reads)))
    return calls if len(calls) == len(reads) else []
