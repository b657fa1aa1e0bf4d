"""Since PyTorch 2.0, `zero_grad()` sets gradients to None, and optimizers skip those."""

import ast
from collections.abc import Callable, Iterator
from functools import cache

from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import assigned_value
from migrate.codemods.index.module import last_name
from migrate.codemods.index.project import Definition, Project
from migrate.codemods.registry import Example, rule, unless_current

_TORCH = ("torch.", "torchvision.")


@rule(
    "NUM008",
    Example("optimizer.zero_grad()", "optimizer.zero_grad(set_to_none=False)"),
    when=unless_current,
    prefilter=("zero_grad",),
)
def check(file: File) -> Iterator[Match]:
    """`zero_grad()`, which used to leave zeros.

    With zeros, momentum and weight decay kept moving a parameter that a step did not use.
    """
    if not file.torch.predates(Change.ZEROED_GRADIENTS):
        return
    for call, method in file.method_calls("zero_grad"):
        if not call.args and not call.keywords and _is_torchs(file, method.value):
            edit = file.add_argument(call, "set_to_none=False")
            message = "`zero_grad()` left zeros, where it now leaves None."
            is_open = not file.value(method.value).cls
            unsafe = is_open and _may_be_foreign(file, last_name(method.value))
            yield Match(call, message, [edit], unsafe=unsafe)


def _is_torchs(file: File, owner: ast.expr) -> bool:
    cls = file.value(owner).cls
    if isinstance(cls, Definition):
        is_inherited = any(str(base).startswith("torch.") for base in file.project.lineage(cls))
        return is_inherited and not file.project.method(cls, "zero_grad")
    if cls:
        return str(cls).startswith(_TORCH)
    return not file.project.has_method("zero_grad")


def _may_be_foreign(file: File, name: str) -> bool:
    """Whether a name can hold another library's wrapper, which need not take the argument."""
    return file.project.remembered(_wrapped_names)(name)


def _wrapped_names(project: Project) -> Callable[[str], bool]:
    @cache
    def is_wrapped(name: str) -> bool:
        for module, node in project.named(name):
            value = assigned_value(module, node) if isinstance(node.ctx, ast.Store) else None
            if isinstance(value, ast.Call) and any(last_name(a) == name for a in value.args):
                maker = project.resolve(module, value.func)
                is_class = isinstance(maker, str) and last_name(value.func)[:1].isupper()
                if is_class and not str(maker).startswith(_TORCH):
                    return True
        return False

    return is_wrapped
