"""A static Function is called through `apply`; calling an instance of it is an error."""

import ast
from collections.abc import Iterator

from migrate.codemods.file import File
from migrate.codemods.findings import Match
from migrate.codemods.functions import call_sites
from migrate.codemods.functions.classes import Class, function_classes, inputs_of, is_old_style
from migrate.codemods.functions.uses import Built
from migrate.codemods.index.callers import defaults
from migrate.codemods.index.module import last_name
from migrate.codemods.index.project import Definition
from migrate.codemods.registry import Example, always, rule

_DEFINITION = """
        class Double(Function):
            @staticmethod
            def forward(ctx, x, offset):
                return 2 * x + offset
"""


@rule(
    "FN002",
    Example(
        f"{_DEFINITION}\n        y = Double(3)(x)", f"{_DEFINITION}\n        y = Double.apply(x, 3)"
    ),
    when=always,
    needles=lambda project: project.function_names,
)
def check(file: File) -> Iterator[Match]:
    """A Function that is static already, with callers that still build an instance.

    The constructor's arguments become the last arguments of `apply`.
    """
    for name in file.project.function_names:
        for node in file.module.named(name):
            construction = file.module.call_of(node)
            target = construction and file.project.resolve(file.module, node)
            if construction and isinstance(target, Definition) and (cls := _static(file, target)):
                yield from _check(file, cls, construction)


def _static(file: File, target: Definition) -> Class | None:
    classes = function_classes(file.project, target.module)
    lineage = file.project.lineage(target)
    forward = file.project.method(target, "forward")
    if (
        not forward
        or not any(cls.node is target.node for cls in classes)
        or file.project.method(target, "__call__")
    ):
        return None
    family = [
        Class(*base)
        for base in lineage
        if isinstance(base, Definition) and isinstance(base.node, ast.ClassDef)
    ]
    if any(is_old_style(file.project, cls) for cls in family):
        return None
    return next(cls for cls in family if forward.node in cls.methods)


def _check(file: File, cls: Class, construction: ast.Call) -> Iterator[Match]:
    module, name = file.module, file.code(construction.func)
    message = f"`{name}` is static, so it is called as `{name}.apply(...)`, not built."
    built = Built(module, construction, module.call_of(construction))
    has_arguments = bool(construction.args or construction.keywords)
    holder = last_name(module.target_of(construction))
    is_applied = any(
        module.attribute_of(n) == "apply" for n in [construction, *module.named(holder)]
    )
    if is_applied and file.torch.is_current:
        return
    if built.call:
        extra = _extra(cls, built, len(built.call.args))
        yield Match(
            construction, message, [] if extra is None else call_sites.to_apply(built, extra)
        )
    elif not has_arguments:
        edit = file.replace(construction, name if is_applied else f"{name}.apply")
        yield Match(construction, message, [edit])
    elif (
        is_applied
        or construction.keywords
        or any(isinstance(a, ast.Starred) for a in construction.args)
    ):
        yield Match(construction, message)
    else:
        helper = file.imports.helper("_with_settings", _WITH_SETTINGS)
        arguments = ", ".join(map(file.code, [construction.func, *construction.args]))
        yield Match(construction, message, [file.replace(construction, f"{helper}({arguments})")])


_WITH_SETTINGS = """
def _with_settings(function, *settings):
    return lambda *inputs: function.apply(*inputs, *settings)
"""


def _extra(cls: Class, built: Built, inputs: int) -> list[str] | None:
    forward = cls.method("forward")
    assert forward and built.call
    if not (built.construction.args or built.construction.keywords):
        return []
    if built.call.keywords or any(isinstance(node, ast.Starred) for node in built.call.args):
        return None
    return call_sites.settings(built, inputs_of(forward)[inputs:], defaults(forward))
