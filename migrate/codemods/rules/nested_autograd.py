"""Since PyTorch 0.4, the passes of a Function run with autograd off."""

import re
from collections.abc import Iterator

from migrate.codemods.edits import Edit
from migrate.codemods.file import File
from migrate.codemods.findings import Match
from migrate.codemods.functions.classes import function_classes
from migrate.codemods.registry import Example, if_old, rule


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
    needles=("requires_grad",),
)
def check(file: File) -> Iterator[Match]:
    """A Function that builds a graph of its own inside a pass.

    Up to 0.3 that worked as written. A backward gets `torch.enable_grad()`. A forward is reported,
    since only the lines that build the inner graph may go into `with torch.enable_grad():`.
    """
    for cls in function_classes(file.project, file.module):
        for method in filter(None, (cls.method("forward"), cls.method("backward"))):
            code = "".join(map(file.code, [*method.decorator_list, method]))
            if (
                "enable_grad" in code
                or "grad_enabled" in code
                or not re.search(r"requires_grad(=True|_\(\))", code)
            ):
                continue
            message = f"`{method.name}` builds a graph, which needs `torch.enable_grad()` now."
            start = file.module.span(method)[0]
            decorator = (
                f"@{file.imports.spell('torch.enable_grad', cls.node)}()\n{file.indent_of(method)}"
            )
            yield Match(
                method, message, [Edit(start, start, decorator)] * (method.name == "backward")
            )
