"""Since PyTorch 0.4, the passes of a Function run with autograd off."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.functions.classes import function_classes
from migrate.codemods.registry import Example, if_old, rule

_BUILDS_GRAPH = re.compile(r"requires_grad(\s*=\s*True|_\(\))")
_ENABLES_IT = re.compile("enable_grad|grad_enabled")


@rule(
    "FN007",
    Example(
        """
        class Recompute(Function):
            @staticmethod
            def backward(ctx, grad):
                x = Variable(ctx.saved_tensors[0], requires_grad=True)
                ctx.block(x).backward(grad)
                return x.grad
        """,
        """
        class Recompute(Function):
            @staticmethod
            @torch.enable_grad()
            def backward(ctx, grad):
                x = Variable(ctx.saved_tensors[0], requires_grad=True)
                ctx.block(x).backward(grad)
                return x.grad
        """,
    ),
    when=if_old,
    prefilter=("requires_grad",),
)
def check(file: File) -> Iterator[Match]:
    """A Function that builds a graph of its own inside a pass.

    Up to 0.3 that worked as written. A backward gets `torch.enable_grad()`. A forward is reported,
    since only the lines that build the inner graph may go into `with torch.enable_grad():`.
    """
    for cls in function_classes(file.project, file.module):
        for method in filter(None, (cls.method("forward"), cls.method("backward"))):
            code = ast.unparse(method)
            if method.name == "backward" and not _runs_autograd(file, method):
                continue
            if _BUILDS_GRAPH.search(code) and not _ENABLES_IT.search(code):
                message = f"`{method.name}` builds a graph, which needs `torch.enable_grad()` now."
                yield Match(
                    method, message, _decorated(file, method) if method.name == "backward" else []
                )


def _runs_autograd(file: File, method: ast.FunctionDef) -> bool:
    module = file.module
    return any(
        module.call_of(node)
        for name in ("backward", "grad")
        for node in module.named_in(method, name)
    )


def _decorated(file: File, method: ast.FunctionDef) -> list[Edit]:
    start, name = file.module.span(method)[0], file.imports.spell("torch.enable_grad", method)
    return [Edit(start, start, f"@{name}()\n{file.indent_of(method)}")]
