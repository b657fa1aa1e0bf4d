"""Decides which Python each file of a project ran on.

A Python 2 file can be valid Python 3, so a file that does not say goes with its project. A
project that ran on Python 3 can hold a leftover of Python 2 in code that never runs, so one such
name decides nothing.
"""

import ast
import re
from collections import Counter, defaultdict
from enum import Enum, auto
from pathlib import Path

from migrate.codemods import python2
from migrate.codemods.context import File, imports_future
from migrate.codemods.index.module import ParsedModule, is_name
from migrate.codemods.index.project import Project
from migrate.codemods.source import Source
from migrate.codemods.versions import Python, TorchVersion

_OLD_NAMES = (*python2.BUILTINS, *python2.DICT_METHODS, *python2.MODULES, "has_key")
_MAY_SHOW_3 = re.compile(
    r"""\b[rR]?[fF][rR]?['"]|->|:=|super\(\)|\bprint\(|nonlocal|yield from|async |python3"""
    r"|(?:^|[(,])\s*[\w.]+: *[A-Za-z]",
    re.MULTILINE,
)
_ONLY_IN_3 = (ast.JoinedStr, ast.AnnAssign, ast.Nonlocal, ast.YieldFrom, ast.AsyncFunctionDef)


class _Sign(Enum):
    """What a file shows."""

    TWO = auto()  # Python 3 cannot even import it
    OLD_NAME = auto()  # such as `xrange`, where it may never run
    NONE = auto()
    PRINT_CALL = auto()  # `print(a)`, which both take
    PRINT_ROW = auto()  # `print(a, b)`, which Python 2 would garble
    THREE = auto()  # syntax that Python 2 lacks


def pythons(project: Project, sources: list[Source], torch: TorchVersion) -> dict[Path, Python]:
    """The Python of each of the files, which were written together."""
    paths = [source.path for source in sources]
    old = _signs_of_2(project, sources, torch)
    if not old and not (torch.is_old and any(_imports_sibling(project, path) for path in paths)):
        return dict.fromkeys(paths, Python.THREE)
    signs = {source.path: _sign_of_3(project, source) for source in sources}
    signs |= {path: sign for path, sign in old.items() if signs[path] is not _Sign.THREE}
    rest = Python.THREE if torch.is_current else _by_votes(Counter(signs.values()))
    unless_three = Python.THREE if rest is Python.THREE else Python.EITHER
    own = {
        _Sign.TWO: Python.TWO,
        _Sign.OLD_NAME: Python.TWO if rest is Python.TWO else unless_three,
        _Sign.PRINT_ROW: unless_three,
        _Sign.THREE: Python.THREE,
    }
    found = {path: own.get(sign, rest) for path, sign in signs.items()}
    if not torch.is_current and rest is not Python.TWO:
        found |= dict.fromkeys(_bound_to_2(project, signs), Python.TWO)
    return found


def _by_votes(votes: Counter[_Sign]) -> Python:
    """The Python of the files that do not say."""
    twos = votes[_Sign.TWO] + votes[_Sign.OLD_NAME]
    if votes[_Sign.THREE] > twos:
        return Python.THREE
    is_shown = votes[_Sign.TWO] > 0 or votes[_Sign.OLD_NAME] > 1
    calls_print = votes[_Sign.PRINT_CALL] + votes[_Sign.PRINT_ROW]
    if is_shown and not votes[_Sign.THREE] and calls_print < twos:
        return Python.TWO
    return Python.EITHER


def _signs_of_2(project: Project, sources: list[Source], torch: TorchVersion) -> dict[Path, _Sign]:
    signs = {source.path: _Sign.TWO for source in sources if source.was_python_2}
    if torch.is_current:
        return signs
    telling = {path for word in _OLD_NAMES for path in project.mentions(word)} - signs.keys()
    for source in sources:
        if source.path in telling and not source.suppresses("any rule"):
            module = project.module(source.path)
            if names := _old_names(project, module):
                fails = any(_runs_on_import(module, node) for node in names)
                signs[source.path] = _Sign.TWO if fails else _Sign.OLD_NAME
    return signs


def shows_python_2(project: Project, source: Source) -> bool:
    """Whether a file has any syntax or name of Python 2."""
    return source.was_python_2 or bool(_old_names(project, project.module(source.path)))


def _old_names(project: Project, module: ParsedModule) -> list[ast.AST]:
    file = File(project, module, {})
    calls = [call for call, _ in python2.old_dict_calls(file)]
    return [*python2.old_builtins(file), *python2.old_module_imports(file), *calls]


def _runs_on_import(module: ParsedModule, node: ast.AST) -> bool:
    may_be_skipped = (ast.FunctionDef, ast.Lambda, ast.If, ast.IfExp, ast.BoolOp, ast.Try)
    return not any(isinstance(around, may_be_skipped) for around in module.ancestors(node))


def _bound_to_2(project: Project, signs: dict[Path, _Sign]) -> list[Path]:
    """The files that Python 3 cannot import, for their own sake or for what they import."""
    found = [path for path, sign in signs.items() if sign is _Sign.TWO]
    importers = defaultdict(list)
    for path, sign in signs.items() if found else ():
        if sign not in (_Sign.TWO, _Sign.THREE):
            for imported in _imported_files(project, project.module(path)):
                importers[imported].append(path)
    seen = set(found)
    for path in found:
        found += [other for other in importers[path] if other not in seen]
        seen.update(importers[path])
    return found


def _imported_files(project: Project, module: ParsedModule) -> set[Path]:
    locations: list[object] = []
    for statement in module.tree.body:
        if isinstance(statement, ast.ImportFrom):
            locations.append(project.imported_from(module, statement))
        if isinstance(statement, ast.Import | ast.ImportFrom):
            locations += [project.bound_by(module, alias) for alias in statement.names]
    files = (project.file_of(location) for location in locations if isinstance(location, Path))
    return set(filter(None, files))


def _imports_sibling(project: Project, path: Path) -> bool:
    imported = re.findall(r"(?m)^\s*(?:from|import) +(\w+)", project.texts[path])
    if not any(project.file_of(path.parent / name) for name in imported):
        return False
    imports = python2.sibling_imports(project, project.module(path))
    return any(not python2.is_standard(name) for _, name in imports) and python2.runs_in_package(
        project, path
    )


def has_syntax_of_3(project: Project, source: Source) -> bool:
    module = project.module(source.path)
    return (
        any(module.nodes(kind) for kind in (*_ONLY_IN_3, ast.NamedExpr))
        or any(argument.annotation for argument in module.nodes(ast.arg))
        or any(function.returns for function in module.nodes(ast.FunctionDef))
    )


def _sign_of_3(project: Project, source: Source) -> _Sign:
    if not _MAY_SHOW_3.search(source.text):
        return _Sign.NONE
    module = project.module(source.path)
    calls = module.nodes(ast.Call)
    prints = [call for call in calls if is_name(call.func, "print")]
    if imports_future(module, "print_function") or source.was_python_2:
        prints = []
    if (
        has_syntax_of_3(project, source)
        or any(is_name(call.func, "super") and not call.args for call in calls)
        or any(call.keywords for call in prints)
        or re.match(r"#!.*python3", module.text)
    ):
        return _Sign.THREE
    if any(len(call.args) > 1 for call in prints):
        return _Sign.PRINT_ROW
    return _Sign.PRINT_CALL if prints else _Sign.NONE
