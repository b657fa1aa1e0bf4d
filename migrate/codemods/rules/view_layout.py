"""Since PyTorch 1.5 a result keeps the memory layout of its input."""

import ast
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import is_changed_in_place
from migrate.codemods.index.inference import Inference
from migrate.codemods.index.module import is_name, last_name
from migrate.codemods.index.project import Definition, Project
from migrate.codemods.registry import Example, rule, unless_after
from migrate.codemods.versions import TorchVersion


@rule(
    "API009",
    Example("hits = (ranked.t() == labels).view(-1)", "hits = (ranked.t() == labels).reshape(-1)"),
    when=unless_after(Change.CONTIGUOUS_RESULTS),
    prefilter=("view",),
)
def check(file: File) -> Iterator[Match]:
    """`.view` on a result computed from a transposed tensor.

    Such a result used to be contiguous. `.reshape` gives the same view where there is one. If any
    layer of the project hands on a transposed tensor, every layer's input may be one. A view that
    is written through is reported, since `.reshape` may copy.
    """
    inference = file.inference
    for call, method in file.method_calls("view", "view_as"):
        if not call.args or any(_is_dtype(file, node) for node in call.args):
            continue
        is_wider = inference is file.inference and file.torch.is_past
        if is_wider and file.project.remembered(_layers_transpose):
            inference = Inference(file.project, file.torch, lambda _: None, transposed_inputs=True)
        value = inference.value(file.module, method.value)
        if not (value.transposed and value.may_be_tensor):
            continue
        message = "This may no longer be contiguous, which `view` needs."
        if not is_written_through(file, call):
            yield Match(
                call, message, [file.rename(method, method.attr.replace("view", "reshape"))]
            )
        elif file.value(method.value).transposed:
            yield Match(call, f"{message} Call `.contiguous()` where the tensor is made.")


def is_written_through(file: File, view: ast.Call) -> bool:
    """Whether the view is changed in place for the sake of its base."""
    module = file.module
    step, statement = module.step_from(view), module.statement(view)
    if isinstance(step, ast.Attribute):
        return step.attr.endswith("_") and isinstance(statement, ast.Expr)
    if step:
        return isinstance(step.ctx, ast.Store)
    target, base = module.target_of(view), getattr(view.func, "value", None)
    if not isinstance(target, ast.Name) or not isinstance(base, ast.Name):
        return False
    return target.id != base.id and is_changed_in_place(module, target)


def _layers_transpose(project: Project) -> bool:
    """Whether a `forward` returns a transposed tensor, or passes one to a layer of the project."""
    inference = Inference(project, TorchVersion(), lambda _: None)
    transposing = {
        path for word in ("transpose", "permute", "t") for path in project.mentions(word)
    }
    for module in map(project.module, transposing & {*project.mentions("forward")}):
        for forward in module.functions.get("forward", ()):
            handed = [statement.value for statement in module.returns(forward) if statement.value]
            for call in (node for node in ast.walk(forward) if isinstance(node, ast.Call)):
                if call.args and is_name(getattr(call.func, "value", None), "self"):
                    is_own = isinstance(inference.value(module, call.func).cls, Definition)
                    handed += call.args if is_own else []
            values = (inference.value(module, node) for node in handed)
            if any(part.transposed for value in values for part in value.items or [value]):
                return True
    return False


def _is_dtype(file: File, node: ast.expr) -> bool:
    return bool(file.name(node)) or last_name(node) == "dtype" or file.value(node).kind == "str"
