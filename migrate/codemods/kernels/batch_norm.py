"""In-place ABN, whose wrapper keeps the statistics itself and so is known by its own text."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.functions.classes import Class
from migrate.codemods.index.module import last_name, positional
from migrate.codemods.kernels.calls import kernel_calls, spellings
from migrate.codemods.kernels.table import BATCH_NORM
from migrate.codemods.kernels.wrappers import refusal

_INPUTS = [
    "x",
    "weight",
    "bias",
    "running_mean",
    "running_var",
    "training",
    "momentum",
    "eps",
    "activation",
    "slope",
]
_STEPS = (
    "running_mean.mul_(1 - ctx.momentum).add_(ctx.momentum * mean)",
    "running_var.mul_(1 - ctx.momentum).add_(ctx.momentum * var * n / (n - 1))",
    "_act_forward(ctx, x)",
)


def replacement(file: File, cls: Class) -> list[str] | None:
    forward = cls.method("forward")
    assert forward
    names, text = [parameter.arg for parameter in positional(forward)], ast.unparse(forward)
    inputs = [name for name in names if name not in ("cls", "ctx", "extra")]
    if inputs != _INPUTS or not all(step in text for step in _STEPS):
        return None
    reason = "GPUs do not share statistics; give each process one"
    guard = refusal('training and extra["master_queue"].maxsize', reason)
    arguments = ", ".join(["x.clone()", *inputs[1:]])
    return [
        *(guard if "extra" in names else []),
        f"y = {spellings(file, cls.node)['ops']}.activated_batch_norm({arguments})",
        "return x.copy_(y)  # in place, like the kernel",
    ]


def device_lookups(file: File) -> Iterator[Match]:
    """The synchronised Module looks its input up in a list of GPUs, which a CPU is not in."""
    module, project = file.module, file.project
    for call, _ in file.method_calls("get_device") if module.named("inplace_abn_sync") else ():
        test, method = module.parent(call), module.enclosing(call, ast.FunctionDef)
        is_first = isinstance(test, ast.Compare) and ast.unparse(test).endswith(
            "== self.devices[0]"
        )
        if not (is_first and method and isinstance(module.parent(test), ast.If)):
            continue
        wrappers = map(project.module, project.mentions(BATCH_NORM.symbol))
        verdicts = [c.verdict for m in wrappers for c in kernel_calls(project, m, [BATCH_NORM])]
        is_swapped = bool(verdicts) and not any(verdict.unknown for verdict in verdicts)
        if module.named_in(method, "inplace_abn_sync") and is_swapped:
            tensor = last_name(getattr(call.func, "value", None))
            edits = file.wrap(test, f"not {tensor}.is_cuda or ", "")
            yield Match(test, "The replacement of the kernel runs on a CPU too.", edits)
