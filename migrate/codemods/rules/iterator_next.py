"""Python 3 calls `__next__`, and torch 1.13 dropped the `next` of its loaders' iterators."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods import python2
from migrate.codemods.context import File
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import origins
from migrate.codemods.index.project import Definition
from migrate.codemods.registry import Example, always, rule
from migrate.codemods.versions import Python

_MAKERS = ("builtins.enumerate", "builtins.reversed", "builtins.zip", "itertools.", "csv.reader")


@rule(
    "PY007",
    Example("images = iter(loader).next()", "images = next(iter(loader))"),
    when=always,
    prefilter=("next",),
)
def check(file: File) -> Iterator[Match]:
    """`iterator.next()`.

    An iterator class of Python 2 gains `__next__` and keeps its `next`. Outside Python 2, what is
    only named like an iterator is changed with `--unsafe-fixes`.
    """
    for call, method in file.method_calls("next"):
        if call.args or call.keywords or python2.is_guarded(file.module, method):
            continue
        is_known = _is_iterator(file, method.value)
        if is_known or _is_named_iterator(file, method.value):
            edit = file.replace(call, f"{file.builtin('next', call)}({file.code(method.value)})")
            # In Python 2 the builtin called that very method.
            is_safe = is_known or file.python is Python.TWO
            yield Match(call, "Iterators have no `next` method now.", [edit], unsafe=not is_safe)
    for cls in file.module.nodes(ast.ClassDef) if file.python is not Python.THREE else ():
        old, new, start = (file.module.bindings(cls, n) for n in ("next", "__next__", "__iter__"))
        if old and start and not new:
            indent, end = file.indent_of(cls.body[-1]), file.line_end(cls)
            edit = Edit(end, end, f"\n\n{indent}__next__ = next")
            yield Match(old[0], "Python 3 calls `__next__`.", [edit])


def _is_iterator(file: File, node: ast.expr) -> bool:
    value = file.value(node)
    if value.cls == "builtins.iter":
        return not file.project.has_method("next") or not file.torch.is_current
    return all(
        isinstance(origin, ast.GeneratorExp)
        or (isinstance(origin, ast.Call) and file.name(origin.func).startswith(_MAKERS))
        for origin in origins(file.module, node)
    )


def _is_named_iterator(file: File, node: ast.expr) -> bool:
    is_old = file.torch.is_past or file.python is Python.TWO
    return (
        is_old
        and bool(re.search("iter|gen|cycle|reader", ast.unparse(node), re.IGNORECASE))
        and not isinstance(file.value(node).cls, Definition)
        and not file.project.has_method("next")
    )
