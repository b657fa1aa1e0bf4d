"""Which assignments a name can have come from."""

import ast

from migrate.codemods.index.module import COMPREHENSIONS, ParsedModule, is_same
from migrate.codemods.index.reaching import reaching_definitions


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


def is_same_value(module: ParsedModule, a: ast.AST, b: ast.AST) -> bool:
    """Whether `a` reads as `b` does, and each binding that reaches it reaches `b` too."""
    return is_same(a, b) and all(
        set(definitions(module, first)) <= set(definitions(module, second))
        for first, second in zip(ast.walk(a), ast.walk(b), strict=True)
        if isinstance(first, ast.Name) and isinstance(second, ast.Name)
    )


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


def lineage(module: ParsedModule, node: ast.AST, most: int = 200) -> list[ast.AST]:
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
    key = scope, use.id
    if key not in module.in_effect:
        # One that comes through `global` or `nonlocal` can take effect at any time.
        from_inside = [binding for binding in bindings if module.scope(binding) is not scope]
        module.in_effect[key] = reaching_definitions(module, *key), from_inside
    states, from_inside = module.in_effect[key]
    return [*from_inside, *sorted(states.get(use, ()), key=module.span, reverse=True)]
