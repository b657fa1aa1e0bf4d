"""Without `dim`, softmax runs over axis 0 of 1-D and 3-D input and over axis 1 of any other."""

import ast
from collections.abc import Iterator

from migrate.codemods.analysis.layer_inputs import input_of
from migrate.codemods.context import File
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.index.values import Value
from migrate.codemods.registry import Example, rule, unless_current

_FUNCTIONS = [f"torch.nn.functional.{name}" for name in ("softmax", "log_softmax", "softmin")]
_LAYERS = [f"torch.nn.{name}" for name in ("Softmax", "LogSoftmax", "Softmin")]
_ALWAYS_EVALUATED = (
    *(ast.Assign, ast.AugAssign, ast.Return, ast.Expr),
    *(ast.Call, ast.keyword, ast.Attribute, ast.Subscript, ast.BinOp, ast.UnaryOp, ast.Tuple),
)
_MESSAGE = "Softmax without `dim` is deprecated."
_ADVICE = "Pass `dim=0` for 1-D and 3-D input and `dim=1` for any other; it is not `-1`."


@rule(
    "API008",
    Example(
        """
        p = F.softmax(scores.view(-1, 10))
        q = F.log_softmax(x)
        """,
        """
        p = F.softmax(scores.view(-1, 10), dim=1)
        q = F.log_softmax(x, dim=0 if x.dim() in (0, 1, 3) else 1)
        """,
    ),
    when=unless_current,
    prefilter=("oftmax", "oftmin"),
)
def check(file: File) -> Iterator[Match]:
    """Softmax without `dim`.

    The old axis was 0 for 1-D and 3-D input, and otherwise 1. Where the rank is unknown the call
    spells that out. A layer whose input is of unknown rank is reported; its numbers are unchanged.
    """
    for call, _ in file.calls(*_FUNCTIONS):
        if len(call.args) == 1 and not call.keywords and not isinstance(call.args[0], ast.Starred):
            edits = _with_dim(file, call, call.args[0])
            yield Match(call, _MESSAGE if edits else f"{_MESSAGE} {_ADVICE}", edits)
    for call, _ in file.calls(*_LAYERS):
        if not call.args and not call.keywords:
            if (axis := _axis(input_of(file, call))) is not None:
                yield Match(call, _MESSAGE, [file.add_argument(call, f"dim={axis}")])
            else:
                yield Match(call, f"{_MESSAGE} {_ADVICE}")


def _axis(x: Value) -> int | None:
    return None if x.rank is None else int(x.rank not in (0, 1, 3))


def _with_dim(file: File, call: ast.Call, x: ast.expr) -> list[Edit]:
    if (axis := _axis(file.value(x))) is not None:
        return [file.add_argument(call, f"dim={axis}")]
    edits, name = [], file.atom(x)
    if not isinstance(x, ast.Name | ast.Attribute):
        statement = file.module.statement(call)
        if not _runs_first(file, call, statement):
            return []
        name = file.imports.fresh_name("logits")
        code = file.whole(x)
        edits = [file.insert_before(statement, f"{name} = {code}"), file.replace(x, name)]
    return [*edits, file.add_argument(call, f"dim=0 if {name}.dim() in (0, 1, 3) else 1")]


def _runs_first(file: File, call: ast.Call, statement: ast.stmt) -> bool:
    """Whether the call always runs, and before any other in its statement."""
    module = file.module
    between = [node for node in module.ancestors(call) if module.contains(statement, node)]
    is_certain = all(isinstance(node, _ALWAYS_EVALUATED) for node in between)
    others = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    return is_certain and all(module.span(node)[1] > module.span(call)[0] for node in others)
