"""Deprecated in PyTorch 0.4, when tensors and Variables became one."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.functions.classes import function_classes
from migrate.codemods.registry import Example, rule, unless_current


@rule(
    "FN004",
    Example(
        """
        class Square(Function):
            @staticmethod
            def backward(ctx, grad):
                return 2 * grad * ctx.saved_variables[0]
        """,
        """
        class Square(Function):
            @staticmethod
            def backward(ctx, grad):
                return 2 * grad * ctx.saved_tensors[0]
        """,
    ),
    when=unless_current,
    prefilter=("saved_variables", "mark_shared_storage"),
)
def check(file: File) -> Iterator[Match]:
    """`saved_variables`, which is `saved_tensors` now.

    `mark_shared_storage` has no effect any more, and is removed.
    """
    for cls in function_classes(file.project, file.module):
        for access in (access for method in cls.methods for access in cls.accesses(method)):
            if access.attr == "saved_variables":
                edit = file.rename(access, "saved_tensors")
                yield Match(access, "`saved_variables` is `saved_tensors` now.", [edit])
            elif access.attr == "mark_shared_storage":
                statement = file.module.statement(access)
                edits = file.remove(statement) if isinstance(statement, ast.Expr) else []
                yield Match(access, "Autograd sees shared storage by itself now.", edits)
