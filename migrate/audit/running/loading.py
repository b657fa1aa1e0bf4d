"""Instruments the user's files as Python compiles them: on import, in `runpy` and for `exec`."""

import ast
import builtins
import os
import sys
import sysconfig
from collections.abc import Callable
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

import migrate
from migrate.audit.calls import Place, Script
from migrate.audit.records import Plan, Site
from migrate.audit.running.instrumenting import Instrumenter
from migrate.codemods.context import floors
from migrate.codemods.index.module import ParsedModule, syntax_error
from migrate.codemods.source import Source
from migrate.codemods.versions import Python

OURS = Path(migrate.__file__).resolve().parent
_LIBRARIES = (OURS, Path(sysconfig.get_path("stdlib")).resolve())
_FOLDERS_OF_PACKAGES = frozenset(("site-packages", "dist-packages"))
_IS_PYTHON_2 = {Python.TWO: True, Python.EITHER: None, Python.THREE: False}


def users_file(name: str) -> Path | None:
    """The file, if it is there and belongs to no library."""
    path = Path(os.path.realpath(name))
    if not _FOLDERS_OF_PACKAGES.isdisjoint(path.parts) or not os.path.isfile(path):
        return None
    places = (path, Path(os.path.abspath(name)))  # parts of `migrate` are links
    return None if any(p.is_relative_to(top) for p in places for top in _LIBRARIES) else path


class Loader:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.places: list[Place] = []
        self._tree = cache(self._instrument)

    def install(self) -> None:
        plain_compile: Callable[..., object] = builtins.compile
        plain_get_code = SourceFileLoader.get_code

        def compile(
            source: object,
            filename: object,
            mode: str,
            flags: int = 0,
            *rest: object,
            **named: object,
        ) -> object:
            is_code = mode == "exec" and not flags & ast.PyCF_ONLY_AST
            if is_code and isinstance(filename, str | Path) and (path := users_file(str(filename))):
                source = self._instrumented(path, source)
            return plain_compile(source, filename, mode, flags, *rest, **named)

        def get_code(loader: SourceFileLoader, fullname: str | None) -> CodeType | None:
            """Neither read nor write a cached file."""
            if users_file(loader.path):
                return loader.source_to_code(loader.get_data(loader.path), loader.path)
            return plain_get_code(loader, fullname or loader.name)

        vars(builtins)["compile"] = compile
        setattr(SourceFileLoader, "get_code", get_code)  # noqa: B010

    def _instrumented(self, path: Path, given: object) -> object:
        """The file's tree, if what is being compiled is that file. Else what was given."""
        try:
            source = Source.decode(path, path.read_bytes(), is_target=True)
        except (OSError, SyntaxError, ValueError, LookupError):
            return given  # Python says what is wrong with it
        if isinstance(given, str):
            is_same = given.removeprefix("\ufeff").splitlines() == source.text.splitlines()
        else:
            is_same = given == source.data
        return (is_same and self._tree(path, source.data)) or given

    def _instrument(self, path: Path, data: bytes) -> ast.Module | None:
        source = Source.decode(path, data, is_target=True)
        module = ParsedModule(path, source.text) if not syntax_error(source.text) else None
        if module is None:
            return None
        age = self._plan.ages.get(path, self._plan.other_age)
        script = Script(
            source,
            module,
            age.torch,
            floors({path: age}, module),
            _IS_PYTHON_2[age.python],
            is_editable=path in self._plan.ages,
        )
        nodes = list(ast.walk(module.tree))

        def register(index: int) -> int:
            site = Site(path, getattr(nodes[index], "lineno", 1), index)
            self.places.append(Place(script, nodes[index], site))
            return len(self.places) - 1

        tree, limit = ParsedModule(path, source.text).tree, sys.getrecursionlimit()
        sys.setrecursionlimit(10 * limit)  # a long sum is a deep tree
        try:
            Instrumenter(tree, register).visit(tree)
            return ast.fix_missing_locations(tree)
        finally:
            sys.setrecursionlimit(limit)
