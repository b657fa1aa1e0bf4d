"""What is put into lists and dicts after they are made, and what a Function saves."""

import ast
from collections.abc import Iterable

from migrate.codemods.index.callers import MOST_FILES, Source
from migrate.codemods.index.module import ParsedModule, is_name, last_name, literal
from migrate.codemods.index.project import Definition, Project


def added_to(module: ParsedModule, reads: Iterable[ast.AST]) -> list[Source]:
    """The items that these reads of a container put into it."""
    added: list[ast.AST] = []
    for read in reads:
        parent, method = module.parent(read), module.attribute_of(read)
        call = module.call_of(parent)
        if call and method in ("append", "insert", "setdefault", "extend", "update"):
            added += [call] if method in ("extend", "update") else call.args[-1:]
        elif isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Store):
            added += [parent] if parent.value is read else []
    return [(module, item) for item in added]


def added_to_attribute(project: Project, name: str) -> list[Source]:
    paths = project.mentions(name)
    return [
        source
        for module in map(project.module, paths if len(paths) <= MOST_FILES else ())
        for source in added_to(module, (n for n in module.named(name) if not is_name(n, name)))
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
