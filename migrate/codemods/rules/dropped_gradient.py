"""In Torch7 a criterion's gradient was handed to the model by the caller, not by autograd."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.editing.editor import is_plain
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.functions.classes import ancestry, is_function, is_lua_style
from migrate.codemods.index.flow import uses
from migrate.codemods.index.module import last_name
from migrate.codemods.index.project import Definition, Project
from migrate.codemods.index.tensors import words
from migrate.codemods.registry import Example, always, rule

_ONLY_LOOKS = words("print format info debug write float str repr len")
_LOSS = """
        class Hinge(Function):
            def forward(self, depth, path):
                self.slopes = read_slopes(path)
                return float((depth * self.slopes).sum())

            def backward(self):
                return self.slopes

        criterion = Hinge()
        loss = criterion.forward(depth, path)
"""


@rule(
    "FN005",
    Example(
        f"{_LOSS}        grad = criterion.backward()",
        f"{_LOSS}        grad = criterion.backward()\n        depth.backward(grad)",
    ),
    when=always,
    prefilter=("backward",),
)
def check(file: File) -> Iterator[Match]:
    """A gradient from a `backward()` called by hand that never reaches the model.

    With `--unsafe-fixes` it is sent into the input of the matching `forward`, so a model that did
    not learn begins to. A gradient that the caller already passes on is left alone.
    """
    for call, method in file.method_calls("backward"):
        forward = _forward_before(file, method.value, call)
        if not any(
            _is_lua_loss(file.project, cls) for cls in _classes(file, method.value, forward)
        ):
            continue
        if _is_passed_on(file, call) or (forward and _is_backed(file, forward)):
            continue
        statement = file.module.statement(call)
        name = ast.unparse(method.value)
        message = f"The gradient from `{name}.backward()` goes nowhere, so the model never gets it."
        edits = _send(file, statement, call, forward) if forward else []
        advice = "It belongs in forward's input: `input.backward(gradient)`."
        yield Match(call, f"{message} {advice}", edits, unsafe=True)


def _classes(file: File, criterion: ast.expr, forward: ast.Call | None) -> list[Definition]:
    """What the criterion may be. One of unknown class counts if its forward is called by hand."""
    value, project = file.value(criterion), file.project
    if isinstance(value.cls, Definition):
        return [value.cls]
    if value.cls or value.is_tensor or not forward or last_name(forward.func) != "forward":
        return []
    modules = map(project.module, project.mentions("backward"))
    return [Definition(module, node) for module in modules for node in module.nodes(ast.ClassDef)]


def _is_lua_loss(project: Project, criterion: Definition) -> bool:
    """Whether it is a Function with such a backward, or the class that FN001 made of one."""
    call = project.method(criterion, "__call__")
    is_ported = call and re.search(r"Function_*\.apply\(self", ast.unparse(call.node))
    has_such_backward = any(map(is_lua_style, ancestry(project, criterion)))
    return has_such_backward and bool(is_ported or is_function(project, criterion))


def _forward_before(file: File, criterion: ast.expr, backward: ast.Call) -> ast.Call | None:
    module, name = file.module, ast.unparse(criterion)
    calls = [
        call
        for call in module.nodes(ast.Call)
        if module.scope(call) is module.scope(backward)
        and module.span(call) < module.span(backward)
        and ast.unparse(call.func) in (name, f"{name}.forward")
        and call.args
    ]
    return max(calls, key=module.span, default=None)


def _is_passed_on(file: File, node: ast.AST) -> bool:
    """Whether a value may go anywhere but into a log."""
    module = file.module
    parent = module.parent(node)
    if isinstance(target := module.target_of(node), ast.Name):
        return any(_is_passed_on(file, read) for read in uses(module, target, target.id))
    if isinstance(parent, ast.Expr | ast.Compare | ast.FormattedValue):
        return False
    if module.attribute_of(node) in ("item", "tolist", "norm", "size", "shape"):
        return False
    if isinstance(parent, ast.Call) and parent.func is not node:
        return last_name(parent.func) not in _ONLY_LOOKS
    return not isinstance(parent, ast.expr) or _is_passed_on(file, parent)


def _is_backed(file: File, forward: ast.Call) -> bool:
    """Whether `backward` is also called on the loss, which sends the gradient by itself."""
    module = file.module
    reached: list[ast.AST] = [forward]
    for node in reached:
        statement = module.statement(node)
        if any(
            last_name(part) == "backward" and module.contains(part, node)
            for part in ast.walk(statement)
        ):
            return True
        for target in getattr(statement, "targets", ()):
            if isinstance(target, ast.Name):
                reached += [read for read in uses(module, target, target.id) if read not in reached]
    return False


def _send(file: File, statement: ast.stmt, call: ast.Call, forward: ast.Call) -> list[Edit]:
    module, source = file.module, forward.args[0]
    while last_name(getattr(source, "func", source)) in ("data", "detach"):
        attribute = getattr(source, "func", source)
        if not isinstance(attribute, ast.Attribute):
            break
        source = attribute.value
    edits = []
    if not is_plain(source):  # as in `criterion.forward(model(image), path)`
        name, first = file.imports.fresh_name("prediction"), module.statement(forward)
        if hasattr(first, "body"):
            return []
        edits = [
            file.insert_before(first, f"{name} = {file.whole(source)}"),
            file.replace(source, name),
        ]
    elif _is_rebound(file, source, call):
        return []
    else:
        name = file.atom(source)
    if isinstance(statement, ast.Expr) and statement.value is call:
        return [*edits, *file.wrap(call, f"{name}.backward(", ")")]
    if isinstance(target := module.target_of(call), ast.Name):
        return [*edits, file.insert_after(statement, f"{name}.backward({target.id})")]
    return []


def _is_rebound(file: File, source: ast.expr, backward: ast.Call) -> bool:
    module = file.module
    return any(
        isinstance(node.ctx, ast.Store)
        and module.span(source) < module.span(node) < module.span(backward)
        for name in ast.walk(source)
        for node in module.named(last_name(name))
    )
