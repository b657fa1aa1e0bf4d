"""Python 3 reorganised its standard library."""

import ast
from collections.abc import Iterator

from migrate.codemods import python2
from migrate.codemods.edits import between
from migrate.codemods.file import File
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import definitions
from migrate.codemods.index.module import last_name
from migrate.codemods.registry import Example, rule
from migrate.codemods.versions import Python

_ITERTOOLS = ("izip", "izip_longest", "imap", "ifilter", "ifilterfalse")
# fissix's fixers, each with the words that call for it.
_FIXERS = {
    ("itertools", "itertools_imports"): _ITERTOOLS,
    ("renames",): ("maxint",),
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
    needles=(*python2.MODULES, "urllib", *(word for names in _FIXERS.values() for word in names)),
)
def check(file: File) -> Iterator[Match]:
    """Modules that Python 3 renamed.

    `cPickle`, `Queue`, `urllib2`, `itertools.izip`, `sys.maxint` and their like. A pickle that
    Python 2 wrote may also need `encoding="latin1"` when it is loaded.
    """
    if file.python is Python.THREE:
        return
    module = file.module
    wanted: list[tuple[ast.AST, tuple[str, ...]]] = [
        (alias, ("imports", "urllib")) for alias in python2.old_module_imports(file)
    ]
    moved = (f"urllib.{name}" for name in ("urlretrieve", "urlopen", "urlencode", "quote"))
    found: list[tuple[ast.AST, tuple[str, ...]]] = [
        (n, ("urllib",)) for n, _ in file.references(*moved)
    ]
    for fixers, names in _FIXERS.items():
        found += [
            (node, fixers) for name in names for node in module.named(name) if _is_old(file, node)
        ]
        found += [
            (d, fixers)
            for d in module.nodes(ast.FunctionDef)
            if d.name in names and "__bool__" not in module.text
        ]
    wanted += [(node, fixers) for node, fixers in found if not python2.is_guarded(module, node)]
    if not wanted:
        return
    chosen = dict.fromkeys(fixer for _, fixers in wanted for fixer in fixers)
    try:
        edits = between(
            module.text, python2.run_fixers(module.text, *chosen, print_is_function=True)
        )
    except SyntaxError:
        edits = []
    yield Match(wanted[0][0], "Python 3 has this under another name.", edits)


def _is_old(file: File, node: ast.Name | ast.Attribute) -> bool:
    name = file.name(node)
    if last_name(node) == "__metaclass__":
        return isinstance(file.module.scope(node), ast.ClassDef)
    if last_name(node) == "execfile":
        return isinstance(node, ast.Name) and not definitions(file.module, node)
    return name == "sys.maxint" or name.startswith("itertools.")
