"""A static method has no `self`, which a port by hand easily leaves behind."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.functions.classes import CONTEXT_API, function_classes, unbound_selves
from migrate.codemods.index.module import positional
from migrate.codemods.registry import Example, always, rule

_EXAMPLE = """
        class Square(Function):
            @staticmethod
            def backward(ctx, grad):
                return 2 * grad * {}.saved_tensors[0]
"""


@rule(
    "FN010",
    Example(_EXAMPLE.format("self"), _EXAMPLE.format("ctx")),
    when=always,
    prefilter=("Function",),
)
def check(file: File) -> Iterator[Match]:
    """`self` in a pass whose first parameter has another name.

    It becomes that name where the attribute is the context's own, or one that the class assigns.
    """
    module = file.module
    for cls in function_classes(file.project, module) if unbound_selves(module) else ():
        nodes = (node for node in ast.walk(cls.node) if isinstance(node, ast.Attribute))
        known = CONTEXT_API | {node.attr for node in nodes if isinstance(node.ctx, ast.Store)}
        for method in filter(None, (cls.method("forward"), cls.method("backward"))):
            for node in set(unbound_selves(module)).intersection(module.named_in(method, "self")):
                is_known = module.attribute_of(node) in known and len(positional(method)) > 1
                edits = [file.replace(node, positional(method)[0].arg)] if is_known else []
                yield Match(node, f"`{method.name}` has no `self`. Use its context.", edits)
