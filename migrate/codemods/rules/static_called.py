"""A static Function is called through `apply`; calling an instance of it is an error."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.functions import call_sites
from migrate.codemods.functions.classes import Class, ancestry, inputs_of, is_function, is_old_style
from migrate.codemods.functions.uses import Instantiation
from migrate.codemods.index.callers import defaults
from migrate.codemods.index.module import last_name
from migrate.codemods.index.project import Definition
from migrate.codemods.registry import Example, always, rule

_WITH_SETTINGS = """
def _with_settings(function, *settings):
    return lambda *inputs: function.apply(*inputs, *settings)
"""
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
    prefilter=lambda project: project.function_names,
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
    """The class that holds the forward, if the target is a static Function."""
    project = file.project
    if not is_function(project, target) or project.method(target, "__call__"):
        return None
    classes = ancestry(project, target)
    if any(is_old_style(project, cls) for cls in classes):
        return None
    return next((cls for cls in classes if cls.method("forward")), None)


def _check(file: File, cls: Class, construction: ast.Call) -> Iterator[Match]:
    module, name = file.module, ast.unparse(construction.func)
    holders = [construction, *module.named(last_name(module.target_of(construction)))]
    is_applied = "apply" in map(module.attribute_of, holders)
    if not (is_applied and file.torch.is_current):  # `Fn().apply(x)` only warns
        message = f"`{name}` is static, so it is called as `{name}.apply(...)`, not built."
        yield Match(construction, message, _edits(file, cls, construction, is_applied))


def _edits(file: File, cls: Class, construction: ast.Call, is_applied: bool) -> list[Edit]:
    name = ast.unparse(construction.func)
    if call := file.module.call_of(construction):
        built = Instantiation(file.module, construction, call)
        extra = _extra(cls, built, len(call.args))
        return [] if extra is None else call_sites.to_apply(built, extra)
    if not file.arguments(construction):
        return [file.replace(construction, name if is_applied else f"{name}.apply")]
    has_star = any(isinstance(node, ast.Starred) for node in construction.args)
    if is_applied or construction.keywords or has_star:
        return []
    helper = file.imports.helper("_with_settings", _WITH_SETTINGS)
    arguments = ", ".join([name, *map(file.code, construction.args)])
    return [file.replace(construction, f"{helper}({arguments})")]


def _extra(cls: Class, built: Instantiation, inputs: int) -> list[str] | None:
    forward = cls.method("forward")
    assert forward and built.call
    if not (built.construction.args or built.construction.keywords):
        return []
    if built.call.keywords or any(isinstance(node, ast.Starred) for node in built.call.args):
        return None
    return call_sites.settings(built, inputs_of(forward)[inputs:], defaults(forward))
