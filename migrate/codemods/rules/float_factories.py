"""`arange` has followed the type of its arguments since PyTorch 0.4.1, and `full` since 1.7."""

import ast
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File, keyword
from migrate.codemods.findings import Match
from migrate.codemods.index.tensors import CASTS
from migrate.codemods.registry import Example, rule, unless_current
from migrate.codemods.versions import ASK_FOR_VERSION

_CHANGES = {"torch.arange": Change.INTEGER_ARANGE, "torch.full": Change.INTEGER_FULL}


@rule(
    "NUM009",
    Example(
        """
        labels = torch.full((8,), 1)
        steps = torch.arange(0, 3)
        """,
        """
        labels = torch.full((8,), 1, dtype=torch.float)
        steps = torch.arange(0, 3, dtype=torch.float)
        """,
    ),
    when=unless_current,
    prefilter=("range", "full"),
)
def check(file: File) -> Iterator[Match]:
    """`torch.arange` and `torch.full` on integers, which gave floats.

    A result that is cast at once is left alone. `torch.range` becomes `torch.arange` where it
    counts in whole steps.
    """
    for call, name in file.calls(*_CHANGES):
        numbers = (
            call.args
            if name == "torch.arange"
            else [*call.args[1:], *filter(None, [keyword(call, "fill_value")])]
        )
        is_typed = any(keyword(call, option) for option in ("dtype", "out", None))
        is_cast = file.module.attribute_of(call) in {*CASTS, "type", "type_as"}
        was_float = file.torch.predates(_CHANGES[name])
        if (
            is_typed
            or is_cast
            or was_float is False
            or not (was_float or file.torch.is_old)
            or any(file.value(n).is_float for n in numbers)
        ):
            continue
        message = _CHANGES[name].description
        if was_float:
            yield Match(call, message, [file.add_argument(call, _dtype(file, call))])
        else:
            yield Match(call, f"{message} {ASK_FOR_VERSION}")
    for call, _ in file.calls("torch.range"):
        if not call.keywords and [file.value(node).kind for node in call.args] == ["int", "int"]:
            start, end = call.args
            arguments = [file.code(start), f"{file.atom(end)} + 1", _dtype(file, call)]
            edits = [*file.respell(call.func, "torch.arange"), file.set_arguments(call, arguments)]
            yield Match(call, "`torch.range` is deprecated, and included its end.", edits)


def _dtype(file: File, at: ast.AST) -> str:
    if any(map(file.project.mentions, ("set_default_tensor_type", "set_default_dtype"))):
        return f"dtype={file.imports.spell('torch.get_default_dtype', at)}()"
    return f"dtype={file.imports.spell('torch.float', at)}"
