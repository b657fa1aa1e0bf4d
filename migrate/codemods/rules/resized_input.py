"""Up to PyTorch 0.3, the passes of a Function worked on plain tensors, which could be resized."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.functions.classes import SAVED, function_classes
from migrate.codemods.index.flow import definitions
from migrate.codemods.index.module import last_name
from migrate.codemods.registry import Example, if_old, rule

_EXAMPLE = """
        class RowSums(Function):
            @staticmethod
            def forward(ctx, x):{}
                return x.resize_(2, 2).sum(1)
"""
_MESSAGE = "A tensor that needs a gradient cannot be resized now."


@rule(
    "FN008",
    Example(_EXAMPLE.format(""), _EXAMPLE.format("\n                x = x.data")),
    when=if_old,
    prefilter=("resize_",),
)
def check(file: File) -> Iterator[Match]:
    """A Function that resizes an input or a saved tensor.

    The pass works on `.data`, which has a shape of its own, so the caller's tensor keeps its shape.
    """
    module = file.module
    for cls in function_classes(file.project, module):
        for method in filter(None, (cls.method("forward"), cls.method("backward"))):
            resized: dict[ast.AST, ast.Name] = {}
            for node in (
                n for name in ("resize_", "resize_as_") for n in module.named_in(method, name)
            ):
                if isinstance(tensor := getattr(node, "value", None), ast.Name):
                    resized |= dict.fromkeys(definitions(module, tensor), tensor)
            for binding, tensor in resized.items():
                code, statement = f"{tensor.id} = {tensor.id}.data", module.statement(binding)
                if module.named_in(method, "mark_dirty") and isinstance(binding, ast.arg):
                    yield Match(tensor, f"{_MESSAGE} Return a new tensor instead.")
                elif statement is method and method.name == "forward":
                    start = method.body[ast.get_docstring(method) is not None]
                    yield Match(tensor, _MESSAGE, [file.insert_before(start, code)])
                elif statement is not method and any(
                    last_name(n) in SAVED for n in ast.walk(statement)
                ):
                    yield Match(tensor, _MESSAGE, [file.insert_after(statement, code)])
