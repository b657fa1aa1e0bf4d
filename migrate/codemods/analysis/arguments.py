"""What may be passed to a call, and what the callee may do to it."""

import ast
from collections.abc import Callable
from functools import cache, partial

from migrate.codemods.context import File
from migrate.codemods.index.callers import Calls, arguments_for, calls_of, defaults
from migrate.codemods.index.flow import assigned_value, definitions, is_changed_in_place, lineage
from migrate.codemods.index.module import ParsedModule, is_same, last_name, literal, positional
from migrate.codemods.index.project import Definition, Project

_LOOKS_ONLY = ("torch.", "builtins.", "numpy.", "torchvision.")
_WEIGHTS = ("parameters", "named_parameters", "weight", "bias")


def may_be_none(project: Project, module: ParsedModule, node: ast.AST, depth: int = 0) -> bool:
    """Whether the source shows a way for `None` to get here."""
    if depth > 4 or (isinstance(node, ast.Name | ast.Attribute) and _is_tested(module, node)):
        return False
    sources: list[tuple[ParsedModule, ast.AST | None]] = []
    match node:
        case ast.Constant():
            return node.value is None
        case ast.IfExp():
            sources = [(module, node.body), (module, node.orelse)]
        case ast.Name():
            sources = [
                (
                    module,
                    binding if isinstance(binding, ast.arg) else assigned_value(module, binding),
                )
                for binding in definitions(module, node)
            ]
        case ast.arg() if isinstance(function := module.scope(node), ast.FunctionDef):
            callee = Definition(module, function)
            sources = [(module, defaults(function).get(node.arg))]
            sources += arguments_for(callee, callers_of(project, callee), node)
        case ast.Attribute(attr="grad") | ast.Call(func=ast.Attribute(attr="get"), args=[_]):
            return True
        case ast.Attribute() if cls := module.enclosing(node, ast.ClassDef):
            stores = (n for n in module.named_in(cls, node.attr) if isinstance(n.ctx, ast.Store))
            sources = [(module, assigned_value(module, store)) for store in stores]
        case ast.Call() if isinstance(made := project.resolve(module, node.func), Definition):
            sources = [(made.module, r.value) for r in made.module.returns(made.node)]
    return any(found and may_be_none(project, m, found, depth + 1) for m, found in sources)


def callers_of(project: Project, function: Definition) -> Calls:
    """Every call that may reach a function; none if a caller may be out of sight."""
    return project.remembered(_callers)(function)


def _callers(project: Project) -> Callable[[Definition], Calls]:
    return cache(partial(calls_of, project))


def _is_tested(module: ParsedModule, node: ast.expr) -> bool:
    """Whether a condition around the node asks about it."""
    tests = (up.test for up in module.ancestors(node) if isinstance(up, ast.If | ast.IfExp))
    return any(
        part is not node and is_same(part, node) for test in tests for part in ast.walk(test)
    )


def may_be_marked(file: File, read: ast.AST) -> bool:
    """Whether a use hands a tensor to code that may set `requires_grad` on it, or change it."""
    module = file.module
    parent = module.parent(read)
    if module.attribute_of(read) in ("cuda", "cpu", "to", "float", "contiguous", "type", "type_as"):
        return may_be_marked(file, module.parent(parent))  # these may return the tensor itself
    if module.step_from(read) or isinstance(parent, ast.BinOp | ast.Compare | ast.Expr):
        return False
    call = module.parent(parent) if isinstance(parent, ast.keyword) else parent
    if not isinstance(call, ast.Call):  # it is stored, returned or renamed
        return file.project.remembered(_marks_inputs)
    callee = file.project.resolve(module, call.func)
    if isinstance(callee, str):
        return not callee.startswith(_LOOKS_ONLY)
    if isinstance(cls := file.value(call.func).cls, Definition):
        callee = file.project.method(cls, "forward")
    if isinstance(callee, Definition) and isinstance(callee.node, ast.FunctionDef):
        parameters = [p for p in positional(callee.node) if p.arg != "self"]
        index = next((i for i, argument in enumerate(call.args) if argument is read), None)
        reached = parameters[index:][:1] if index is not None else parameters
        if any(is_changed_in_place(callee.module, parameter) for parameter in reached):
            return True
    return file.project.remembered(_marks_inputs)


def _marks_inputs(project: Project) -> bool:
    """Whether any function sets `requires_grad` on what it may have been given, weights aside."""
    for name in ("requires_grad", "requires_grad_"):
        for module, node in project.named(name):
            if not isinstance(node, ast.Attribute) or (
                name == "requires_grad" and isinstance(node.ctx, ast.Load)
            ):
                continue
            if literal(assigned_value(module, node)) is not False and _may_be_given(
                module, node.value
            ):
                return True
    return False


def _may_be_given(module: ParsedModule, tensor: ast.expr) -> bool:
    if last_name(getattr(tensor, "func", tensor)) in ("detach", "clone", "data"):
        return False
    parts = lineage(module, tensor)
    bindings = [
        b for part in parts if isinstance(part, ast.Name) for b in definitions(module, part)
    ]
    for loop in map(module.statement, bindings):
        parts += ast.walk(loop.iter) if isinstance(loop, ast.For) else ()
    is_made_here = (
        isinstance(tensor, ast.Call) and last_name(getattr(tensor.func, "value", None)) == "torch"
    )
    return (
        not is_made_here
        and not any(last_name(part) in _WEIGHTS for part in parts)
        and bool(bindings)
    )
