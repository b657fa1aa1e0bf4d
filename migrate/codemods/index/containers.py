"""What is put into lists and dicts after they are made, and what a Function saves."""

import ast
from collections.abc import Iterable

from migrate.codemods.index.callers import MOST_FILES, Source, bind
from migrate.codemods.index.flow import uses
from migrate.codemods.index.module import ParsedModule, is_name, last_name, literal, positional
from migrate.codemods.index.project import Definition, Project


def added_to(project: Project, module: ParsedModule, reads: Iterable[ast.AST]) -> list[Source]:
    """The items that these reads of a container put into it, also under another name."""
    places: list[Source] = [(module, read) for read in reads]
    followed: set[ast.AST] = set()
    for place in places:
        for other, binding, name in _other_names(project, *place):
            if binding not in followed:
                followed.add(binding)
                places += [(other, use) for use in uses(other, binding, name)]
    return [(other, item) for other, read in places for item in _added_at(other, read)]


def _other_names(
    project: Project, module: ParsedModule, read: ast.AST
) -> list[tuple[ParsedModule, ast.AST, str]]:
    """The variable that a value is assigned to, or the parameters that it is passed for."""
    if isinstance(target := module.target_of(read), ast.Name):
        return [(module, target, target.id)]
    call = module.parent(read)
    call = module.parent(call) if isinstance(call, ast.keyword) else call
    if not isinstance(call, ast.Call):
        return []
    callee = project.resolve(module, call.func)
    callees = [callee] if isinstance(callee, Definition) else []
    name = last_name(call.func)
    if callee is None and len(project.mentions(name)) <= MOST_FILES:
        callees = project.functions(name)
    found: list[tuple[ParsedModule, ast.AST, str]] = []
    for other, function in callees:
        if isinstance(function, ast.FunctionDef):
            parameters = [p for p in positional(function) if p.arg not in ("self", "cls")]
            bound = bind(call, [p.arg for p in parameters]) or {}
            found += [(other, p, p.arg) for p in parameters if bound.get(p.arg) is read]
    return found


def _added_at(module: ParsedModule, read: ast.AST) -> list[ast.AST]:
    step, method = module.step_from(read), module.attribute_of(read)
    call = module.call_of(step) if step else None
    if call and method in ("append", "insert", "setdefault", "extend", "update"):
        return [call] if method in ("extend", "update") else [*call.args[-1:]]
    return [step] if isinstance(step, ast.Subscript) and isinstance(step.ctx, ast.Store) else []


def has_written_key(item: ast.AST) -> bool:
    """Whether `stored_under` finds this item of `added_to`, or all of this dict."""
    match item:
        case ast.Subscript(ctx=ast.Store()):
            return isinstance(literal(item.slice), str)
        case ast.Call(func=ast.Attribute(attr="update")):
            return all(map(has_written_key, item.args)) and all(k.arg for k in item.keywords)
        case ast.Dict():
            return all(isinstance(literal(key), str) for key in item.keys)
    return False


def added_to_variable(
    project: Project, module: ParsedModule, binding: ast.AST, name: str
) -> list[Source]:
    return added_to(project, module, uses(module, binding, name))


def added_to_attribute(project: Project, name: str) -> list[Source]:
    paths = project.mentions(name)
    return [
        source
        for module in map(project.module, paths if len(paths) <= MOST_FILES else ())
        for source in added_to(
            project, module, (n for n in module.named(name) if not is_name(n, name))
        )
    ]


def stored_under(project: Project, key: str) -> list[Source]:
    """The values that any dict of the project is given for a key."""
    paths = project.mentions(key)
    found: list[Source] = []
    for module in map(project.module, paths if len(paths) <= MOST_FILES else ()):
        for node in module.nodes(ast.Constant):
            parent = module.parent(node)
            if literal(node) != key:
                continue
            if isinstance(parent, ast.Dict) and node in parent.keys:
                found.append((module, parent.values[parent.keys.index(node)]))
            elif isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Store):
                found.append((module, parent))
            elif isinstance(parent, ast.Tuple) and parent.elts[:-1] == [node]:
                found.append((module, parent.elts[1]))
        for option in module.nodes(ast.keyword):
            callee = last_name(getattr(module.parent(option), "func", None))
            if option.arg == key and callee.lower().endswith(("dict", "update")):
                found.append((module, option.value))
    return found


def saves(cls: Definition) -> list[ast.Call]:
    calls = map(cls.module.call_of, cls.module.named_in(cls.node, "save_for_backward"))
    return list(filter(None, calls))
