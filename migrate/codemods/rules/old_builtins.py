"""Python 3 renamed or dropped these."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from migrate.codemods import python2
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.module import last_name
from migrate.codemods.registry import Example, rule, unless_current


@rule(
    "PY002",
    Example(
        """
        for name, size in sizes.iteritems():
            rows = [row for row in xrange(size)]
        """,
        """
        for name, size in sizes.items():
            rows = [row for row in range(size)]
        """,
    ),
    when=unless_current,
    prefilter=(*python2.BUILTINS, *python2.DICT_METHODS, "has_key", "cmp", "setdefaultencoding"),
)
def check(file: File) -> Iterator[Match]:
    """Builtins and dict methods of Python 2.

    `xrange`, `unicode`, `long`, `reduce`, `iteritems`, `has_key` and their like. Code that first
    asks which Python it runs on is left alone. If nothing else shows that the project is old, the
    change needs `--unsafe-fixes`.
    """
    for match in chain(_builtins(file), _dict_methods(file), _comparisons(file), _encodings(file)):
        yield replace(match, unsafe=not file.is_old_code)


def _builtins(file: File) -> Iterator[Match]:
    for node in python2.old_builtins(file):
        new = python2.BUILTINS[node.id]
        if "." in new:
            spelled = file.imports.spell(new, node, from_import=True)
        else:
            spelled = file.builtin(new, node)
        yield Match(node, f"`{node.id}` is `{new}` now.", [file.replace(node, spelled)])


def _dict_methods(file: File) -> Iterator[Match]:
    for call, method in python2.old_dict_calls(file):
        if method.attr == "has_key":
            test = f"{file.atom(call.args[0])} in {file.atom(method.value)}"
            yield Match(call, "`has_key` is `in` now.", [file.replace_by_operation(call, test)])
            continue
        new = python2.DICT_METHODS[method.attr]
        edits = [file.rename(method, new)]
        is_returned = isinstance(file.module.parent(call), ast.Return)  # as by `__iter__`
        is_advanced = any(python2.is_advanced(file.module, read) for read in file.reads_of(call))
        if method.attr.startswith("iter") and (is_returned or is_advanced):
            edits += file.wrap(call, f"{file.builtin('iter', call)}(", ")")
        yield Match(call, f"`{method.attr}` is `{new}` now.", edits)


def _encodings(file: File) -> Iterator[Match]:
    for call, _ in file.calls("sys.setdefaultencoding"):
        statement = file.module.statement(call)
        if isinstance(statement, ast.Expr) and not python2.is_guarded(file.module, call.func):
            yield Match(call, "Python 3 has no default encoding to set.", file.remove(statement))


def _comparisons(file: File) -> Iterator[Match]:
    for option in file.module.nodes(ast.keyword):
        callee = last_name(getattr(file.module.parent(option), "func", None))
        if (
            option.arg == "cmp"
            and callee in ("sort", "sorted")
            and not file.project.has_method(callee)
        ):
            to_key = file.imports.spell("functools.cmp_to_key", option)
            key = f"key={to_key}({file.code(option.value)})"
            yield Match(option, "Sorting takes `key=` now.", [file.replace(option, key)])
