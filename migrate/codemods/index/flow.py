"""Which assignments a name can have come from."""

import ast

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
    return [
        node
        for node in module.named(name)
        if isinstance(node, ast.Name)
        and isinstance(node.ctx, ast.Load)
        and binding in definitions(module, node)
    ]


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


def is_changed_in_place(module: ParsedModule, name: ast.Name) -> bool:
    """Whether anything in the scope does `name += `, `name[i] = `, `name.a = ` or `name.op_()`."""
    scope = module.scope(name)
    for node in module.named(name.id):
        if not isinstance(node, ast.Name) or not module.contains(scope, node):
            continue
        parent = module.parent(node)
        if isinstance(parent, ast.AugAssign) and parent.target is node:
            return True
        if isinstance(parent, ast.Attribute | ast.Subscript) and parent.value is node:
            method = module.attribute_of(node)
            if isinstance(parent.ctx, ast.Store) or (method.endswith("_") and method[0] != "_"):
                return True
    return False


def _reaching(
    module: ParsedModule, use: ast.Name, scope: ast.AST, bindings: list[ast.AST]
) -> list[ast.AST]:
    around = set(module.ancestors(use))
    here = module.span(use)[0]
    local = sorted(
        (binding for binding in bindings if module.scope(binding) is scope),
        key=lambda binding: _takes_effect(module, binding),
    )
    found = [binding for binding in bindings if binding not in local]  # through `global`
    barrier: ast.AST | None = None
    for binding in reversed(local):
        if _takes_effect(module, binding) > here or _in_other_branch(module, binding, around):
            continue
        found.append(binding)
        if _always_runs_before(module, binding, around):
            barrier = binding
            break
    for loop in around:
        if isinstance(loop, LOOPS) and not (barrier and module.contains(loop, barrier)):
            found += [b for b in local if b not in found and module.contains(loop, b)]
    return found


def _takes_effect(module: ParsedModule, binding: ast.AST) -> int:
    statement = module.statement(binding)
    if isinstance(statement, _ASSIGNMENTS):
        return module.span(statement)[1]
    if isinstance(statement, ast.For):
        return module.span(statement.iter)[1]
    return module.span(binding)[0]


def _always_runs_before(module: ParsedModule, binding: ast.AST, around: set[ast.AST]) -> bool:
    statement = module.statement(binding)
    if isinstance(statement, ast.For):
        return not around.isdisjoint(statement.body)
    return isinstance(statement, _ALWAYS_BINDING) and not around.isdisjoint(module.block(statement))


def _in_other_branch(module: ParsedModule, binding: ast.AST, around: set[ast.AST]) -> bool:
    below = binding
    for node in module.ancestors(binding):
        if node in around:
            in_body = isinstance(node, ast.If) and below in node.body
            return in_body and not around.isdisjoint(getattr(node, "orelse", ()))
        below = node
    return False
