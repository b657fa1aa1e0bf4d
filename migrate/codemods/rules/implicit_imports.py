"""Python 2 looked for an import in the file's own package first (PEP 328)."""

import ast
from collections.abc import Iterator

from migrate.codemods import python2
from migrate.codemods.context import File
from migrate.codemods.editing.imports import without
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.index.module import bound_name
from migrate.codemods.registry import Example, if_python_2, rule
from migrate.codemods.versions import Python


@rule(
    "PY004",
    Example(
        """
        # in nets/__init__.py, beside nets/blocks.py
        from blocks import Residual
        """,
        """
        # in nets/__init__.py, beside nets/blocks.py
        from .blocks import Residual
        """,
    ),
    when=if_python_2,
    prefilter=("import",),
)
def check(file: File) -> Iterator[Match]:
    """Imports of a sibling module inside a package.

    Only files that are imported through their package are changed. A script, and a module that
    only scripts beside it import, finds its siblings as it is.
    """
    imports = [
        (statement, dotted)
        for statement, dotted in python2.sibling_imports(file.project, file.module)
        if (file.python is Python.TWO or not python2.is_standard(dotted))
        and not python2.is_guarded(file.module, statement.names[0])
    ]
    if not imports or not python2.runs_in_package(file.project, file.module.path):
        return
    for statement, dotted in imports:
        message = f"Python 3 does not look for `{dotted}` beside this file."
        yield Match(statement, message, _relative(file, statement, dotted))


def _relative(file: File, statement: ast.Import | ast.ImportFrom, dotted: str) -> list[Edit]:
    if isinstance(statement, ast.ImportFrom):
        at = file.after_token(statement, "from")
        return [Edit(at, at, ".")]
    alias = next(alias for alias in statement.names if alias.name == dotted)
    package, _, name = dotted.rpartition(".")
    code = f"from .{package} import {name}" + (f" as {alias.asname}" if alias.asname else "")
    if package and not alias.asname:  # `import a.b` loads `b` and binds `a`
        code += f" as _; from . import {bound_name(alias)}"
    if len(statement.names) == 1:
        return [file.replace(statement, code)]
    return [*without(file, statement, [alias]), file.insert_after(statement, code)]
