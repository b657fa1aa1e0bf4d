"""Which code a call may run: a subclass's method, or what a decorator put in its place."""

import ast
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from migrate.codemods.index.module import last_name
from migrate.codemods.index.project import Definition, Project

# These hand on the arguments and the result as they are.
_PLAIN_DECORATORS = frozenset(
    (
        *("staticmethod", "classmethod", "abstractmethod", "override", "wraps", "lru_cache"),
        *("cache", "no_grad", "enable_grad", "inference_mode", "once_differentiable", "script"),
        *("script_method", "weak_script", "weak_script_method"),
    )
)


def is_wrapped(function: ast.FunctionDef | ast.ClassDef) -> bool:
    """Whether a decorator may change what a function is given, or what it returns."""
    names = (last_name(getattr(node, "func", node)) for node in function.decorator_list)
    return not _PLAIN_DECORATORS.issuperset(names)


def methods(project: Project, cls: Definition, name: str) -> list[Definition]:
    """A class's method and those that override it; none if the class has no such method."""
    if not project.method(cls, name):
        return []
    found = (project.method(member, name) for member in [cls, *subclasses(project, cls)])
    return list(dict.fromkeys(filter(None, found)))


def subclasses(project: Project, cls: Definition) -> list[Definition]:
    found = [cls]
    for base in found:
        direct = project.remembered(_heirs)(base.node.name).get(base.module.path, [])
        found += [heir for heir in direct if heir not in found]
    return found[1:]


def _heirs(project: Project) -> Callable[[str], dict[Path, list[Definition]]]:
    return cache(partial(_heirs_by_file, project))


def _heirs_by_file(project: Project, name: str) -> dict[Path, list[Definition]]:
    """The direct subclasses of each class of this name, by the file that defines it."""
    found = defaultdict(list)
    for module in map(project.as_read, project.mentions(name)):
        for heir in module.nodes(ast.ClassDef):
            for base in (project.resolve(module, node) for node in heir.bases):
                if isinstance(base, Definition) and base.node.name == name:
                    found[base.module.path].append(Definition(module, heir))
    return found
