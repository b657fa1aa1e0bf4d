"""Until PyTorch 1.5, clipping returned the norm as a Python float."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import is_argument_of
from migrate.codemods.index.flow import uses
from migrate.codemods.registry import Example, rule, unless_current


@rule(
    "API015",
    Example(
        "norm = nn.utils.clip_grad_norm_(parameters, 5)",
        "norm = float(nn.utils.clip_grad_norm_(parameters, 5))",
    ),
    when=unless_current,
    prefilter=("clip_grad_norm",),
)
def check(file: File) -> Iterator[Match]:
    """The result of `clip_grad_norm`, which is a tensor now."""
    for call, name in file.calls("torch.nn.utils.clip_grad_norm", "torch.nn.utils.clip_grad_norm_"):
        module = file.module
        was_float = file.torch.is_old or not name.endswith("_")
        target = module.target_of(call)
        reads = uses(module, target, target.id) if isinstance(target, ast.Name) else [call]
        is_dropped = isinstance(module.parent(call), ast.Expr)
        is_handled = is_argument_of(module, call, "float") or any(map(module.attribute_of, reads))
        if was_float and not is_dropped and not is_handled:
            edits = file.wrap(call, f"{file.builtin('float', call)}(", ")")
            yield Match(call, "The norm was a float.", edits, retypes=True)
