"""What only Python 2 has, and the way to fissix, which knows its grammar."""

import ast
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from migrate.codemods.context import File, imports_future
from migrate.codemods.index.callers import is_argument_of
from migrate.codemods.index.flow import definitions
from migrate.codemods.index.module import ParsedModule
from migrate.codemods.index.project import Project
from migrate.codemods.index.tensors import words
from migrate.codemods.versions import Python
from migrate.errors import MigrateError

BUILTINS = {
    "xrange": "range",
    "unicode": "str",
    "basestring": "str",
    "unichr": "chr",
    "long": "int",
    "raw_input": "input",
    "StandardError": "Exception",
    "reduce": "functools.reduce",
    "reload": "importlib.reload",
}
DICT_METHODS = {
    f"{prefix}{view}": view for prefix in ("iter", "view") for view in ("items", "keys", "values")
}
RENAMED_MODULES = {
    "cPickle": "pickle",
    "cStringIO": "io",
    "StringIO": "io",
    "Queue": "queue",
    "ConfigParser": "configparser",
    "copy_reg": "copyreg",
    "__builtin__": "builtins",
    "SocketServer": "socketserver",
    "Tkinter": "tkinter",
}
MODULES = {
    *RENAMED_MODULES,
    *words(
        "urllib2 urlparse httplib HTMLParser BaseHTTPServer SimpleHTTPServer xmlrpclib cookielib"
    ),
}
_ASKS_FOR_VERSION = re.compile(r"(?i)version_info|(?<![a-z])py(thon)?_?[23]|(sys\.|python_)version")
_MISSING = re.compile("NameError|AttributeError|ImportError")


def run_fixers(text: str, *fixers: str, print_is_function: bool = False) -> str:
    """Apply fissix's fixers. Raises SyntaxError if the text is not Python 2 either."""
    try:
        from fissix.pgen2.parse import ParseError
        from fissix.pgen2.tokenize import TokenError
    except OSError as error:  # on import it makes a folder for its grammar
        raise MigrateError(
            f"{error.filename}: the Python 2 parser cannot keep its cache there: {error.strerror}. "
            "Set XDG_CACHE_HOME to a writable folder."
        ) from error

    try:
        return str(_tool(fixers, print_is_function).refactor_string(text + "\n", "<source>"))[:-1]
    except ParseError as error:
        line, column = error.context[1]
        raise SyntaxError("invalid syntax", ("", line, column + 1, "")) from error
    except (TokenError, RecursionError) as error:
        raise SyntaxError("invalid syntax") from error


@cache
def _tool(fixers: tuple[str, ...], print_is_function: bool) -> Any:
    from fissix.refactor import RefactoringTool

    names = [f"{__package__ if name == 'print' else 'fissix.fixes'}.fix_{name}" for name in fixers]
    return RefactoringTool(names, {"print_function": print_is_function}, explicit=names)


def is_guarded(module: ParsedModule, node: ast.AST) -> bool:
    """Whether code that serves both Pythons may be keeping the node from running."""
    return any(_guards(module, around, node) for around in module.ancestors(node))


def is_fallback(file: File, node: ast.AST) -> bool:
    """Whether code that may be current keeps the node for other releases of torch.

    In code for a past release a guard does not help, since its other branch may be gone too.
    """
    return not file.torch.is_past and is_guarded(file.module, node)


def _guards(module: ParsedModule, around: ast.AST, node: ast.AST) -> bool:
    if isinstance(around, ast.Try):
        caught = " ".join(ast.unparse(h.type) for h in around.handlers if h.type)
        is_probe = len(around.body) == 1 and not module.call_of(node)
        is_import = isinstance(node, ast.alias | ast.Import | ast.ImportFrom)
        return is_import or is_probe or bool(_MISSING.search(caught))
    if isinstance(around, ast.If | ast.IfExp) and "hasattr(" in ast.unparse(around.test):
        return True
    asking = around if isinstance(around, ast.FunctionDef) else getattr(around, "test", None)
    return bool(asking and _ASKS_FOR_VERSION.search(module.code(asking)))


def is_advanced(module: ParsedModule, node: ast.AST) -> bool:
    """Whether a value is asked for its next item."""
    return is_argument_of(module, node, "next") or module.attribute_of(node) == "next"


def old_builtins(file: File) -> Iterator[ast.Name]:
    module = file.module
    stars = [module.parent(alias) for alias in module.bindings(module.tree, "*")]
    for name in BUILTINS:
        for node in module.named(name):
            if not isinstance(node, ast.Name) or definitions(module, node):
                continue
            may_be_starred = stars and (
                name in ("long", "reduce") or _is_bound_elsewhere(file, name)
            )
            if not may_be_starred and not is_guarded(module, node):
                yield node


def _is_bound_elsewhere(file: File, name: str) -> bool:
    modules = map(file.project.module, file.project.mentions(name))
    return any(module.bindings(module.tree, name) for module in modules)


def old_dict_calls(file: File) -> Iterator[tuple[ast.Call, ast.Attribute]]:
    for call, method in file.method_calls(*DICT_METHODS, "has_key"):
        is_foreign = method.attr == "iteritems" and file.project.mentions("pandas")
        if (
            len(call.args) == (method.attr == "has_key")
            and not (is_foreign and file.python is not Python.TWO)
            and (not file.project.has_method(method.attr) or file.value(method.value).is_dict)
            and not is_guarded(file.module, call)
        ):
            yield call, method


def old_module_imports(file: File) -> Iterator[ast.alias]:
    module = file.module
    for alias in module.nodes(ast.alias):
        statement = module.parent(alias)
        is_from = isinstance(statement, ast.ImportFrom)
        name = (getattr(statement, "module", "") or "") if is_from else alias.name
        is_old = name in MODULES and not getattr(statement, "level", 0)
        is_foreign = is_old and isinstance(file.project.bound_by(module, alias), str)
        if is_foreign and not is_guarded(module, alias):
            yield alias


def sibling_imports(
    project: Project, module: ParsedModule
) -> Iterator[tuple[ast.Import | ast.ImportFrom, str]]:
    """The imports that Python 2 looked up in the file's own package first, and the name of each."""
    folder = module.path.parent
    if folder / "__init__.py" not in project.texts or imports_future(module, "absolute_import"):
        return
    imports: list[tuple[ast.Import | ast.ImportFrom, str]] = [
        *((s, alias.name) for s in module.nodes(ast.Import) for alias in s.names),
        *((s, s.module) for s in module.nodes(ast.ImportFrom) if s.module and not s.level),
    ]
    for statement, dotted in imports:
        name = dotted.partition(".")[0]
        sibling = project.file_of(folder / name)
        if sibling not in (None, module.path) and name not in ("torch", "numpy"):
            yield statement, dotted


def is_standard(dotted: str) -> bool:
    return dotted.partition(".")[0] in sys.stdlib_module_names


def importers(project: Project, path: Path) -> Iterator[tuple[ParsedModule, bool]]:
    """The files that import one, each with whether it goes by way of the package."""
    location = path.with_suffix("")
    for module in map(project.module, project.mentions(path.stem)):
        for alias in module.nodes(ast.alias):
            statement = module.parent(alias)
            if isinstance(statement, ast.ImportFrom):
                source = project.imported_from(module, statement)
                if source == location:
                    yield module, bool(statement.level) or "." in (statement.module or "")
                elif isinstance(source, Path) and source / alias.name == location:
                    yield module, True
            elif alias.name.endswith(f".{path.stem}"):
                yield module, True
            elif alias.name == path.stem and project.bound_by(module, alias) == location:
                yield module, False


def runs_in_package(project: Project, path: Path, seen: frozenset[Path] = frozenset()) -> bool:
    """Whether a file is imported as part of its package, rather than run or found on the path."""
    if path.name == "__init__.py":
        return True
    seen |= {path}
    found = list(importers(project, path))
    beside = {m.path for m, _ in found if m.path.parent == path.parent} - seen
    return any(through_package for _, through_package in found) or any(
        runs_in_package(project, other, seen | beside) for other in beside
    )
