"""A static backward owes one value for each argument of `apply`."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.functions import gradients
from migrate.codemods.functions.classes import Class, function_classes, is_old_style
from migrate.codemods.functions.uses import find_uses
from migrate.codemods.index.module import last_name, positional
from migrate.codemods.registry import Example, always, rule

_EXAMPLE = """
        class Scale(Function):
            @staticmethod
            def forward(ctx, x, gain):
                ctx.gain = gain
                return x * gain

            @staticmethod
            def backward(ctx, grad):
                return grad * ctx.gain"""


@rule("FN003", Example(_EXAMPLE, f"{_EXAMPLE}, None"), when=always, prefilter=("backward",))
def check(file: File) -> Iterator[Match]:
    """A static backward that returns too few gradients.

    It gets a `None` for each missing one.
    """
    for cls in function_classes(file.project, file.module):
        forward, backward = cls.method("forward"), cls.method("backward")
        if not forward or not backward or is_old_style(file.project, cls):
            continue
        returns = file.module.returns(backward)
        counts = [gradients.count(file, r.value, None) for r in returns]
        if not counts or min(c or gradients.SEVERAL for c in counts) == gradients.SEVERAL:
            continue
        required, passed = _arguments(file, cls, forward)
        # With optional arguments, each return may answer a different way of calling.
        owed = required if max(c or 0 for c in counts) >= passed else passed
        for statement, count in zip(returns, counts, strict=True):
            if statement.value and count and count < owed:
                message = f"`{cls.node.name}.backward` owes {owed} gradients and returns {count}."
                yield Match(statement, message, [_padded(file, statement.value, owed - count)])


def _arguments(file: File, cls: Class, forward: ast.FunctionDef) -> tuple[int, int]:
    """How many arguments `apply` must get, and the most that it does get."""
    has_context = not file.project.method(cls.definition, "setup_context")
    most = len(positional(forward)) - 1 if has_context else len(positional(forward))
    required = most - len(forward.args.defaults)
    found = find_uses(file.project, cls)
    counts = [required]
    for module, attribute in found.applied:
        holder = last_name(module.target_of(attribute))
        calls = map(module.call_of, [attribute, *module.named(holder)])
        counts += [len(call.args) for call in calls if call]
    for built in found.built:
        given = len(built.construction.args) + len(built.construction.keywords)
        counts.append(most if given else len(built.call.args) if built.call else required)
    return required, max(counts)


def _padded(file: File, value: ast.expr, missing: int) -> Edit:
    end = file.outer_span(value.elts[-1] if isinstance(value, ast.Tuple) else value)[1]
    return Edit(end, end, ", None" * missing)
