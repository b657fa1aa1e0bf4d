"""PyTorch 1.0 removed `torch.utils.serialization`."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.editing.imports import is_passed_on, is_used
from migrate.codemods.findings import Match
from migrate.codemods.registry import Example, always, rule
from migrate.codemods.rules.renamed import renames

_NAMES = ("torch.utils.serialization.load_lua", "torch.utils.serialization.read_lua_file.load_lua")


@rule(
    "API011",
    Example(
        """
        from torch.utils.serialization import load_lua
        vgg = load_lua("vgg.t7")
        """,
        """
        from migrate import load_lua
        vgg = load_lua("vgg.t7")
        """,
    ),
    when=always,
    prefilter=("serialization", "load_lua"),
)
def check(file: File) -> Iterator[Match]:
    """`load_lua`, which `migrate.load_lua` stands in for.

    The project then needs `t7-migrate` installed when it runs.
    """
    yield from renames(file, dict.fromkeys(_NAMES, "migrate.load_lua"))
    for statement in file.module.nodes(ast.ImportFrom):
        (alias, *others) = statement.names
        is_only = not others and f"{statement.module}.{alias.name}" in _NAMES
        if (
            is_only
            and not is_used(file.module, alias)
            and is_passed_on(file.project, file.module, alias)
        ):
            edit = file.replace(statement, f"from migrate import {ast.unparse(alias)}")
            yield Match(statement, "`load_lua` is `migrate.load_lua` now.", [edit])
