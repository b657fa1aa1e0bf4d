"""Which assignments a name can have come from."""

import ast
from bisect import bisect_right
from operator import itemgetter

from migrate.codemods.index.module import COMPREHENSIONS, LOOPS, ParsedModule

_ASSIGNMENTS = (ast.Assign, ast.AugAssign, ast.AnnAssign)
_ALWAYS_BINDING = (*_ASSIGNMENTS, ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)


def definitions(module: ParsedModule, use: ast.Name) -> list[ast.AST]:
    """The bindings that can reach a use; none for a builtin or a name from a star import."""
    if use not in module.reaching:
        module.reaching[use] = _definitions(module, use)
    return module.reaching[use]


def _definitions(module: ParsedModule, use: ast.Name) -> list[ast.AST]:
    scope = own_scope = module.scope(use)
    runs_in_place = True
    while True:
        visible = scope is own_scope or not isinstance(scope, ast.ClassDef)
        if visible and (bindings := module.bindings(scope, use.id)):
            if len(bindings) == 1 or not runs_in_place or isinstance(scope, COMPREHENSIONS):
                return bindings
            return _reaching(module, use, scope, bindings) or bindings
        if scope is module.tree:
            return []
        runs_in_place &= isinstance(scope, (*COMPREHENSIONS, ast.ClassDef))
        scope = module.scope(scope)


def uses(module: ParsedModule, binding: ast.AST, name: str) -> list[ast.Name]:
    """The reads that a binding can reach."""
    if name not in module.readers:
        found = module.readers[name] = {}
        for node in module.named(name):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                for reaching in definitions(module, node):
                    found.setdefault(reaching, []).append(node)
    return module.readers[name].get(binding, [])


def assigned_value(module: ParsedModule, binding: ast.AST) -> ast.expr | None:
    """`value`, if the binding is `binding = value`, alone or in a row of assignments."""
    parent = module.parent(binding)
    if isinstance(parent, ast.Assign | ast.AnnAssign | ast.NamedExpr):
        return parent.value
    if isinstance(parent, ast.Tuple | ast.List):
        row = assigned_value(module, parent)
        if isinstance(row, ast.Tuple) and len(row.elts) == len(parent.elts):
            return next(v for t, v in zip(parent.elts, row.elts, strict=True) if t is binding)
    return None


def origins(module: ParsedModule, node: ast.expr) -> list[ast.expr]:
    """What was assigned to a name; anything that cannot be followed stands for itself."""
    if not isinstance(node, ast.Name):
        return [node]
    found = [assigned_value(module, binding) or node for binding in definitions(module, node)]
    return found or [node]


def lineage(module: ParsedModule, node: ast.expr, most: int = 200) -> list[ast.AST]:
    """The parts of an expression, and of the nearest assignments that it is computed from."""
    found = list(ast.walk(node))
    seen = set(found)
    for part in found:
        if isinstance(part, ast.Name) and len(found) < most:
            for origin in origins(module, part):
                found += [] if origin in seen else ast.walk(origin)
                seen.add(origin)
    return found


def is_changed_in_place(module: ParsedModule, name: ast.Name | ast.arg) -> bool:
    """Whether what a name is bound to meets `+= `, `[i] = `, `.a = ` or `.op_()`."""
    spelling = name.id if isinstance(name, ast.Name) else name.arg
    key = module.scope(name), spelling
    if key not in module.changed:
        nodes = module.named_in(*key)
        module.changed[key] = any(isinstance(n, ast.Name) and _changes(module, n) for n in nodes)
    return module.changed[key]


def _changes(module: ParsedModule, node: ast.Name) -> bool:
    parent, method = module.parent(node), module.attribute_of(node)
    if isinstance(parent, ast.Attribute | ast.Subscript) and parent.value is node:
        return isinstance(parent.ctx, ast.Store) or (method.endswith("_") and method[0] != "_")
    return isinstance(parent, ast.AugAssign) and parent.target is node


def _reaching(
    module: ParsedModule, use: ast.Name, scope: ast.AST, bindings: list[ast.AST]
) -> list[ast.AST]:
    if (scope, use.id) not in module.in_effect:
        # One that comes through `global` takes effect at any time, and sorts first.
        places = [
            (_takes_effect(module, b) if module.scope(b) is scope else -1, b) for b in bindings
        ]
        module.in_effect[scope, use.id] = sorted(places, key=itemgetter(0))
    local = module.in_effect[scope, use.id]

    def before(offset: int) -> int:
        return bisect_right(local, offset, key=itemgetter(0))

    around = list(module.ancestors(use))
    found = [binding for _, binding in local[: before(-1)]]
    barrier: ast.AST | None = None
    for index in reversed(range(len(found), before(module.span(use)[0]))):
        if not _in_other_branch(module, binding := local[index][1], around):
            found.append(binding)
            if _always_runs_before(module, binding, around):
                barrier = binding
                break
    for loop in around:
        if isinstance(loop, LOOPS) and not (barrier and module.contains(loop, barrier)):
            start, end = module.span(loop)
            found += [binding for _, binding in local[before(start) : before(end)]]
    return list(dict.fromkeys(found))


def _takes_effect(module: ParsedModule, binding: ast.AST) -> int:
    statement = module.statement(binding)
    if isinstance(statement, _ASSIGNMENTS):
        return module.span(statement)[1]
    if isinstance(statement, ast.For):
        return module.span(statement.iter)[1]
    return module.span(binding)[0]


def _always_runs_before(module: ParsedModule, binding: ast.AST, around: list[ast.AST]) -> bool:
    statement = module.statement(binding)
    if isinstance(statement, ast.For):
        return _is_inside(module, around, statement.body)
    # The body of a `with` runs whenever the `with` does.
    holder = statement
    while not _is_inside(module, around, module.block(holder)):
        if not isinstance(parent := module.parent(holder), ast.With):
            return False
        holder = parent
    return isinstance(statement, _ALWAYS_BINDING)


def _is_inside(module: ParsedModule, around: list[ast.AST], block: list[ast.stmt]) -> bool:
    return any(isinstance(node, ast.stmt) and module.block(node) is block for node in around)


def _in_other_branch(module: ParsedModule, binding: ast.AST, around: list[ast.AST]) -> bool:
    below = binding
    for node in module.ancestors(binding):
        if node in around:
            if not isinstance(node, ast.If) or not isinstance(below, ast.stmt):
                return False
            return module.block(below) is node.body and _is_inside(module, around, node.orelse)
        below = node
    return False
