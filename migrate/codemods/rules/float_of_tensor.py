"""Recent releases warn when a tensor that needs a gradient is turned into a Python number."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.functions.classes import is_function
from migrate.codemods.index.project import Definition
from migrate.codemods.registry import Example, if_old, rule


@rule(
    "API016",
    Example("log(float(F.mse_loss(a, b)))", "log(float(F.mse_loss(a, b).detach()))"),
    when=if_old,
    prefilter=("float",),
)
def check(file: File) -> Iterator[Match]:
    """`float(x)` of a tensor that may need a gradient, which warns."""
    for call, _ in file.calls("builtins.float"):
        value = file.value(call.args[0]) if len(call.args) == 1 else None
        if not value or not value.is_always_tensor:
            continue
        if value.is_integer_tensor or value.needs_grad is False:
            continue
        cls = file.module.enclosing(call, ast.ClassDef)
        if not (cls and is_function(file.project, Definition(file.module, cls))):
            message = "`float` warns about a tensor that needs a gradient."
            yield Match(call, message, file.append(call.args[0], ".detach()"))
