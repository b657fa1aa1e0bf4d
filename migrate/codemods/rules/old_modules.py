"""Python 3 reorganised its standard library."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from migrate.codemods import python2
from migrate.codemods.context import File
from migrate.codemods.editing.imports import without
from migrate.codemods.editing.spans import Edit, between
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import definitions, uses
from migrate.codemods.index.module import bound_name, last_name
from migrate.codemods.registry import Example, if_python_2, rule, unless_current

_MESSAGE = "Python 3 has this under another name."
_URLLIB = ("urlretrieve", "urlopen", "urlencode", "quote", "unquote")
_RENAMED = {
    "itertools.izip": "builtins.zip",
    "itertools.imap": "builtins.map",
    "itertools.ifilter": "builtins.filter",
    "itertools.izip_longest": "itertools.zip_longest",
    "itertools.ifilterfalse": "itertools.filterfalse",
    "sys.maxint": "sys.maxsize",
}
# fissix's fixers, each with the words that call for it.
_FIXERS = {
    ("metaclass",): ("__metaclass__",),
    ("nonzero",): ("__nonzero__",),
    ("execfile",): ("execfile",),
}


@rule(
    "PY003",
    Example(
        """
        import cPickle
        boxes = cPickle.load(stream)
        """,
        """
        import pickle
        boxes = pickle.load(stream)
        """,
    ),
    when=lambda age: if_python_2(age) or unless_current(age),
    prefilter=(
        *python2.MODULES,
        "urllib",
        *(name.partition(".")[2] for name in _RENAMED),
        *(word for names in _FIXERS.values() for word in names),
    ),
)
def check(file: File) -> Iterator[Match]:
    """Modules that Python 3 renamed.

    `cPickle`, `Queue`, `urllib2`, `itertools.izip`, `sys.maxint` and their like. A pickle that
    Python 2 wrote may also need `encoding="latin1"` when it is loaded.
    """
    for match in _matches(file):
        yield replace(match, unsafe=not file.is_old_code)


def _matches(file: File) -> Iterator[Match]:
    module = file.module
    for node, old in file.references(*_RENAMED):
        if file.is_imported_name(node) and not python2.is_guarded(module, node):
            yield Match(node, _MESSAGE, file.respell(node, _RENAMED[old]))
    for alias in module.nodes(ast.alias):
        is_old = file.project.bound_by(module, alias) in _RENAMED
        is_dead = is_old and not (
            module.named(bound_name(alias)) or python2.is_guarded(module, alias)
        )
        statement = module.statement(alias)
        if is_dead and isinstance(statement, ast.ImportFrom):
            yield Match(alias, _MESSAGE, without(file, statement, [alias]))
    left: dict[ast.AST, tuple[str, ...]] = {}
    for alias in python2.old_module_imports(file):
        if edits := _renamed(file, alias):
            yield Match(alias, _MESSAGE, edits)
        else:
            left[alias] = ("imports", "urllib")
    left |= {
        node: fixers for node, fixers in _old_names(file) if not python2.is_guarded(module, node)
    }
    if left:
        chosen = dict.fromkeys(fixer for fixers in left.values() for fixer in fixers)
        try:
            mended = python2.run_fixers(module.text, *chosen, print_is_function=True)
        except SyntaxError:
            mended = module.text
        yield Match(next(iter(left)), _MESSAGE, between(module.text, mended))


def _renamed(file: File, alias: ast.alias) -> list[Edit]:
    module = file.module
    statement = module.statement(alias)
    old = getattr(statement, "module", alias.name)
    if not (new := python2.RENAMED_MODULES.get(old)):
        return []
    if isinstance(statement, ast.ImportFrom):
        start = file.after_token(statement, "from")
        return [Edit(start, start + len(old), new)]
    if alias.asname == new:
        return [file.replace(alias, new)]
    is_taken = any(
        isinstance(node, ast.Name) and file.name(node) != new for node in module.named(new)
    )
    if alias.asname or is_taken:
        return [file.replace(alias, f"{new} as {bound_name(alias)}")]
    return [file.replace(node, new) for node in [alias, *uses(module, alias, old)]]


def _old_names(file: File) -> Iterator[tuple[ast.AST, tuple[str, ...]]]:
    module = file.module
    for node, _ in file.references(*(f"urllib.{name}" for name in _URLLIB)):
        yield node, ("urllib",)
    for fixers, names in _FIXERS.items():
        for name in names:
            yield from ((node, fixers) for node in module.named(name) if _is_old(file, node))
    for method in module.nodes(ast.FunctionDef):
        if method.name == "__nonzero__" and "__bool__" not in module.text:
            yield method, ("nonzero",)


def _is_old(file: File, node: ast.Name | ast.Attribute) -> bool:
    if last_name(node) == "__metaclass__":
        return isinstance(file.module.scope(node), ast.ClassDef)
    return (
        isinstance(node, ast.Name) and node.id == "execfile" and not definitions(file.module, node)
    )
