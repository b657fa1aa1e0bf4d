"""Since PyTorch 1.1, `x.data` has a shape of its own."""

import ast
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.editing.editor import is_plain
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.index.module import is_same
from migrate.codemods.registry import Example, rule, unless_after
from migrate.codemods.versions import Age

_RESHAPES = ("resize_", "resize_as_", "set_", "squeeze_", "unsqueeze_", "t_", "transpose_")


def _applies(age: Age) -> bool | None:
    """It raised from 1.1 to 1.12, so old code that has it is older than its pin says."""
    return age.torch.is_old or unless_after(Change.DATA_RESIZE)(age)


@rule(
    "NUM006",
    Example(
        "holder.data.resize_(batch.size()).copy_(batch)",
        "holder.data = holder.data.resize_(batch.size()).copy_(batch)",
    ),
    when=_applies,
    prefilter=("data",),
)
def check(file: File) -> Iterator[Match]:
    """`x.data.resize_(...)`, which no longer resizes `x`.

    The result is assigned to `x.data`, which also works where `x` needs a gradient. The same goes
    for `resize_as_`, `set_`, `squeeze_`, `unsqueeze_` and `transpose_`.
    """
    module = file.module
    for call, method in file.method_calls(*_RESHAPES):
        data = method.value
        if (
            not isinstance(data, ast.Attribute)
            or data.attr != "data"
            or not file.value(data.value).may_be_tensor
        ):
            continue
        chain = call
        while module.attribute_of(chain).endswith("_") and (
            outer := module.call_of(module.parent(chain))
        ):
            chain = outer
        target = module.target_of(chain)
        if (target and is_same(target, data)) or not is_plain(data):
            continue
        message = (
            f"`.data.{method.attr}` no longer changes the shape of `{ast.unparse(data.value)}`."
        )
        if isinstance(module.parent(chain), ast.Expr):
            start = module.span(module.parent(chain))[0]
            yield Match(call, message, [Edit(start, start, f"{ast.unparse(data)} = ")])
        else:
            yield Match(call, f"{message} If it should, assign the result to `.data`.")
