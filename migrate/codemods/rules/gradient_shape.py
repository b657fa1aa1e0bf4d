"""Early releases gave a gradient the shape of its input, if the number of elements was right."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.functions.classes import SAVED, Class, function_classes, inputs_of
from migrate.codemods.index.containers import saves
from migrate.codemods.index.flow import definitions, lineage
from migrate.codemods.index.module import is_name, last_name
from migrate.codemods.index.tensors import words
from migrate.codemods.registry import Example, if_old, rule

_MAY_ADD_AXES = words(
    "view view_as reshape reshape_as resize_ resize_as_ unsqueeze stack expand expand_as repeat "
    "zeros zeros_like ones ones_like new clone size mm bmm ger"
)


@rule(
    "FN011",
    Example(
        """
        class Margin(Function):
            @staticmethod
            def forward(ctx, scores):
                ctx.save_for_backward(scores)
                return scores[:, 1].pow(2).sum()

            @staticmethod
            def backward(ctx, grad):
                scores, = ctx.saved_tensors
                slope = 2 * scores[:, 1]
                return torch.cat((0 * slope, slope), 0)
        """
    ),
    when=if_old,
    prefilter=("saved_",),
)
def check(file: File) -> Iterator[Match]:
    """A gradient with fewer axes than its input.

    Reported where backward computes it from a column of the input and never restores the axis.
    `view_as(input)` gives the old numbers; check that the author meant that order of elements.
    """
    for cls in function_classes(file.project, file.module):
        forward, backward = cls.method("forward"), cls.method("backward")
        if not (forward and backward):
            continue
        for statement in file.module.returns(backward):
            gradients = getattr(statement.value, "elts", [statement.value])
            for name, gradient in zip(inputs_of(forward), gradients, strict=False):
                if gradient and _lacks_an_axis(file, cls, name, gradient):
                    yield Match(
                        statement,
                        f"The gradient for `{name}` seems to have fewer axes than `{name}`, which "
                        "is an error now. `view_as` gives the old numbers.",
                    )


def _lacks_an_axis(file: File, cls: Class, name: str, gradient: ast.expr) -> bool:
    module, parts = file.module, lineage(file.module, gradient)
    if any(last_name(part) in _MAY_ADD_AXES for part in parts):
        return False
    reads = [
        part for part in parts if isinstance(part, ast.Name) and _is_saved(file, cls, name, part)
    ]
    steps = [module.step_from(read) for read in reads]
    return bool(reads) and all(
        isinstance(index := getattr(step, "slice", None), ast.Tuple)
        and any(
            isinstance(axis, ast.Constant) and isinstance(axis.value, int) for axis in index.elts
        )
        for step in steps
    )


def _is_saved(file: File, cls: Class, name: str, read: ast.Name) -> bool:
    """Whether a name in backward stands for an input of forward."""
    for binding in definitions(file.module, read):
        row, statement = file.module.parent(binding), file.module.statement(binding)
        if isinstance(row, ast.Tuple) and last_name(getattr(statement, "value", None)) in SAVED:
            index = [item is binding for item in row.elts].index(True)
            return any(is_name(a, name) for c in saves(cls.definition) for a in c.args[index:][:1])
    return False
