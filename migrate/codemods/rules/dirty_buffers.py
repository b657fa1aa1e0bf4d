"""Old releases let a Function mark a tensor as dirty that it did not return."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.functions.classes import function_classes, inputs_of, is_static
from migrate.codemods.index.flow import lineage
from migrate.codemods.index.module import last_name
from migrate.codemods.registry import Example, always, rule

_EXAMPLE = """
        class Centre(Function):
            @staticmethod
            def forward(ctx, x, running_mean):
                running_mean.lerp_(x.mean(0), 0.1)
                x.sub_(running_mean)
                ctx.mark_dirty({})
                return x
"""


@rule(
    "FN012",
    Example(_EXAMPLE.format("x, running_mean"), _EXAMPLE.format("x"), "1.0"),
    when=always,
    prefilter=("mark_dirty",),
)
def check(file: File) -> Iterator[Match]:
    """`mark_dirty` of an input that the Function does not return, such as running statistics.

    It raises now. The mark only made autograd notice the change, which it does anyway for torch's
    own in-place methods.
    """
    module = file.module
    for cls in function_classes(file.project, module):
        forward = cls.method("forward")
        if not forward or not is_static(cls):
            continue
        results = [result.value for result in module.returns(forward) if result.value]
        parts = [part for result in results for part in getattr(result, "elts", [result])]
        # Anything but a name may be one of the inputs under another name.
        if not all(isinstance(part, ast.Name) for part in parts):
            continue
        returned = {last_name(node) for part in parts for node in lineage(module, part)}
        unreturned = set(inputs_of(forward)) - returned
        for call in filter(None, map(module.call_of, module.named_in(forward, "mark_dirty"))):
            idle = [a for a in call.args if isinstance(a, ast.Name) and a.id in unreturned]
            if idle:
                kept = [file.code(argument) for argument in call.args if argument not in idle]
                message = "A tensor that is marked as dirty has to be returned now."
                yield Match(idle[0], message, [file.set_arguments(call, kept)])
