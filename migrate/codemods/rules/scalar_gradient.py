"""A loss had one axis up to PyTorch 0.3, and its gradient could have one until 1.2."""

import ast
from collections.abc import Iterator

from migrate.codemods.analysis.arguments import may_be_none
from migrate.codemods.context import File, keyword
from migrate.codemods.editing.editor import is_plain
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import lineage
from migrate.codemods.index.module import last_name, literal
from migrate.codemods.registry import Example, if_old, rule

_FITTED = ("squeeze", "view_as", "ones_like")


@rule(
    "API017",
    Example(
        """
        one = torch.FloatTensor([1])
        critic(x).view(-1).mean().backward(one)
        score.backward(-one)
        """,
        """
        one = torch.FloatTensor([1])
        critic(x).view(-1).mean().backward(one.squeeze())
        score.backward((-one).view_as(score))
        """,
    ),
    when=if_old,
    prefilter=("backward",),
)
def check(file: File) -> Iterator[Match]:
    """`backward(one)`, where the gradient is a vector of one element.

    The gradient has to have the very shape of the output now.
    """
    message = "A gradient must have the shape of its output, and a scalar has no axis."
    for call, method in file.method_calls("backward"):
        gradient, output = next(iter(call.args), keyword(call, "gradient")), method.value
        if not gradient or last_name(getattr(gradient, "func", None)) in _FITTED:
            continue
        given, wanted = file.value(gradient), file.value(output)
        if not given.may_be_tensor or given.rank == 0:
            continue
        if wanted.rank == 0 and may_be_none(file.project, file.module, gradient):
            yield from [Match(gradient, message)] if given.rank else []
        elif wanted.rank == 0:
            edits = file.append(gradient, ".squeeze()")
            yield Match(gradient, message, edits, unsafe=not given.is_always_tensor)
        elif wanted.may_be_tensor and _has_one_element(file, gradient):
            edits = file.append(gradient, f".view_as({file.code(output)})")
            unsafe = not wanted.is_tensor and file.project.has_method("backward")
            yield Match(gradient, message, edits if is_plain(output) else [], unsafe=unsafe)


def _has_one_element(file: File, node: ast.expr) -> bool:
    makers = [
        part
        for part in lineage(file.module, node)
        if isinstance(part, ast.Call) and last_name(part.func) not in ("cuda", "to", "Variable")
    ]
    return bool(makers) and all(
        len(call.args) == 1
        and file.name(call.func).startswith("torch.")
        and (literal(call.args[0]) == 1 or len(getattr(call.args[0], "elts", ())) == 1)
        and (last_name(call.func).endswith("Tensor") or literal(call.args[0]) == 1)
        for call in makers
    )
