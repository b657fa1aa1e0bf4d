"""Where the value of a parameter or an attribute can have come from, anywhere in the project."""

import ast

from migrate.codemods.index.dispatch import subclasses
from migrate.codemods.index.module import ParsedModule, is_decorated, is_name, literal, positional
from migrate.codemods.index.project import Definition, Project

Source = tuple[ParsedModule, ast.AST]
Calls = list[tuple[ParsedModule, ast.Call]]

# A name in more files than this is too common to follow, and following it would not scale.
MOST_FILES = 25


def bind(call: ast.Call, names: list[str]) -> dict[str, ast.expr] | None:
    """A call's arguments by parameter name, or None if stars or spare arguments hide them."""
    has_star = any(isinstance(argument, ast.Starred) for argument in call.args)
    if has_star or len(call.args) > len(names) or any(k.arg is None for k in call.keywords):
        return None
    return dict(zip(names, call.args, strict=False)) | {k.arg or "": k.value for k in call.keywords}


def defaults(function: ast.FunctionDef) -> dict[str, ast.expr]:
    names = [parameter.arg for parameter in reversed(positional(function))]
    return dict(zip(names, reversed(function.args.defaults), strict=False))


def class_of_self(
    module: ParsedModule, function: ast.FunctionDef, parameter: ast.arg
) -> Definition | None:
    cls = module.parent(function)
    is_pass = function.name in ("forward", "backward")  # its `ctx` holds what `self` used to
    is_static = is_decorated(function, "staticmethod", "classmethod")
    if not isinstance(cls, ast.ClassDef) or (is_static and not is_pass):
        return None
    return Definition(module, cls) if parameter in positional(function)[:1] else None


def arguments_for(function: Definition, calls: Calls, parameter: ast.arg) -> list[Source]:
    """Everything passed for a parameter; nothing if a star hides some of it."""
    module, node = function
    assert isinstance(node, ast.FunctionDef)
    owner = module.parent(node)
    names = [p.arg for p in positional(node)]
    if isinstance(owner, ast.ClassDef) and not is_decorated(node, "staticmethod"):
        names = names[1:]
    sources: list[Source] = []
    for caller, call in calls:
        bound = bind(call, names)
        if bound is None:
            return []
        if parameter.arg in bound:
            sources.append((caller, bound[parameter.arg]))
    default = defaults(node).get(parameter.arg)
    return [*sources, (module, default)] if calls and default else sources


def calls_of(project: Project, callee: Definition) -> Calls:
    """Every call that may reach a function; none if a caller may be out of sight."""
    owner = callee.module.parent(callee.node)
    if isinstance(owner, ast.ClassDef) and callee.node.name == "__init__":
        callee = Definition(callee.module, owner)
    name = callee.node.name
    if len(project.mentions(name)) > MOST_FILES:
        return []
    calls = []
    for module, node in project.named(name):
        target = project.resolve(module, node)
        is_variable = isinstance(node, ast.Name) and module.bindings(module.scope(node), name)
        if target != callee and (target or is_variable):
            continue
        if call := module.call_of(node):
            calls.append((module, call))
        elif not is_argument_of(module, node, "super", "isinstance"):
            return []
    is_renamed = any(
        alias.name == name and alias.asname
        for path in project.mentions(name)
        for alias in project.module(path).nodes(ast.alias)
    )
    return [] if is_renamed else calls


def is_argument_of(module: ParsedModule, node: ast.AST, *functions: str) -> bool:
    parent = module.parent(node)
    return (
        isinstance(parent, ast.Call)
        and node is not parent.func
        and any(is_name(parent.func, function) for function in functions)
    )


def attribute_stores(project: Project, cls: Definition, name: str) -> list[Source]:
    """The targets that set `instance.name`: in the class, its relatives, and from outside."""
    family = [base for base in project.lineage(cls) if isinstance(base, Definition)]
    sources: list[Source] = []
    for module, node in [*family, *subclasses(project, cls)]:
        sources += [(module, binding) for binding in module.bindings(node, name)]
        for found in module.named("register_buffer"):
            call = module.call_of(found)
            if call and [*map(literal, call.args[:1])] == [name] and module.contains(node, call):
                sources.append((module, call.args[-1]))
    paths = project.mentions(name)
    if len(paths) > MOST_FILES:
        paths = list(dict.fromkeys(base.module.path for base in family))
    for module in map(project.module, paths):
        for call in filter(None, map(module.call_of, module.named("setattr"))):
            if [*map(literal, call.args[1:2])] == [name]:
                sources.append((module, call.args[-1]))
        for store in module.named(name):
            if not isinstance(store, ast.Attribute) or not isinstance(store.ctx, ast.Store):
                continue
            owner = module.enclosing(store, ast.ClassDef)
            if owner and (is_name(store.value, "self") or is_name(store.value, "ctx")):
                setter = Definition(module, owner)
                if setter not in family and cls not in project.lineage(setter):
                    continue
            sources.append((module, store))
    return sources
