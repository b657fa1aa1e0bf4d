"""PyTorch 0.4 merged Variable into Tensor."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import bind, is_argument_of
from migrate.codemods.index.flow import assigned_value, definitions, is_changed_in_place
from migrate.codemods.index.module import is_name, last_name, literal
from migrate.codemods.index.tensors import CASTS, words
from migrate.codemods.registry import Example, if_old, rule

VARIABLE = "torch.autograd.Variable"
_BATCHES = re.compile(r"loader|batches|dataset", re.IGNORECASE)
_MOVES = CASTS | words("cuda cpu type view contiguous squeeze unsqueeze")


@rule(
    "API002",
    Example(
        """
        weight = Variable(torch.zeros(3), requires_grad=True)
        batch = Variable(torch.from_numpy(rows))
        hidden = Variable(state)
        """,
        """
        weight = torch.zeros(3).requires_grad_()
        batch = torch.from_numpy(rows)
        hidden = state.detach()
        """,
    ),
    when=if_old,
    prefilter=("Variable",),
)
def check(file: File) -> Iterator[Match]:
    """`Variable(...)`, and tests for it.

    `Variable(t)` detaches, so it becomes plain `t` only where `t` can have no history.
    `type(x) == Variable` is never true now, and becomes `isinstance(x, torch.Tensor)`.
    """
    for node, _ in file.references(VARIABLE):
        call = file.module.call_of(node)
        if not call:
            yield from _type_test(file, node)
        elif code := _unwrapped(file, call):
            statement = file.module.statement(call)
            edit = file.remove(statement) if _is_idle(file, statement) else file.replace(call, code)
            yield Match(call, "A tensor needs no `Variable` around it.", [edit])


def _unwrapped(file: File, call: ast.Call) -> str | None:
    bound = bind(call, ["data", "requires_grad"])
    if not bound or "data" not in bound or not set(bound) <= {"data", "requires_grad"}:
        return None
    data, wanted = bound["data"], bound.get("requires_grad")
    needs_grad = wanted is not None and literal(wanted) is not False
    code = file.atom(data)
    if not _can_stand_in(file, call, data, needs_grad):
        code += ".detach()"
    if wanted and needs_grad:
        code += f".requires_grad_({'' if literal(wanted) is True else file.code(wanted)})"
    return code


def _is_idle(file: File, statement: ast.stmt) -> bool:
    """Whether the statement would come to `a, b = a, b`."""
    if not isinstance(statement, ast.Assign) or len(statement.targets) > 1:
        return False
    targets, values = (getattr(n, "elts", [n]) for n in (statement.targets[0], statement.value))
    results = [
        _unwrapped(file, value)
        if isinstance(value, ast.Call) and file.name(value.func) == VARIABLE
        else file.code(value)
        for value in values
    ]
    return results == [file.code(target) for target in targets]


def _can_stand_in(file: File, call: ast.Call, data: ast.expr, needs_grad: bool) -> bool:
    """Whether the tensor itself will do: it has no history, and sharing it can do no harm."""
    module, core = file.module, _without_moves(data)
    is_detached = last_name(data) == "data" and isinstance(data, ast.Attribute)
    if is_detached or (module.attribute_of(call) == "detach" and not needs_grad):
        return True
    if isinstance(core, ast.Name) and _is_resized(file, core):
        return not needs_grad  # the Variable followed the tensor's size
    if not _is_new(file, core) and (needs_grad or _may_be_changed(file, call, core)):
        return False
    # From 0.4 on, filling a plain tensor in place can give it a history.
    parts = [node for node in ast.walk(data) if isinstance(node, ast.Name | ast.Attribute)]
    if not file.torch.before("0.4") and any(_may_be_filled(file, part) for part in parts):
        return False
    return file.value(data).needs_grad is False or _is_batch(file, core, set())


def _is_new(file: File, node: ast.expr) -> bool:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        is_in_place = node.func.attr.endswith("_")
        return _is_new(file, node.func.value) if is_in_place else True
    return isinstance(node, ast.BinOp) or (
        isinstance(node, ast.Call) and bool(file.name(node.func))
    )


def _may_be_changed(file: File, call: ast.Call, core: ast.expr) -> bool:
    """Whether the Variable may later get a flag or a history, which the tensor must not share."""
    module = file.module
    holder: ast.AST = call
    while module.attribute_of(holder) in _MOVES and (
        moved := module.call_of(module.parent(holder))
    ):
        holder = moved
    target = module.target_of(holder)
    if isinstance(target, ast.Name):
        would_empty_block = (
            is_name(core, target.id) and len(module.block(module.statement(call))) == 1
        )
        return would_empty_block or is_changed_in_place(module, target)
    return not isinstance(module.parent(holder), ast.Call | ast.keyword | ast.BinOp)


def _may_be_filled(file: File, node: ast.Name | ast.Attribute) -> bool:
    is_name_only = isinstance(node, ast.Name) and not is_changed_in_place(file.module, node)
    return file.value(node).is_tensor and not is_name_only and last_name(node) != "data"


def _without_moves(node: ast.expr) -> ast.expr:
    while (
        isinstance(node, ast.Call)
        and isinstance(node.func, ast.Attribute)
        and node.func.attr in _MOVES
    ):
        node = node.func.value
    return node


def _is_resized(file: File, name: ast.Name) -> bool:
    resizes = (file.module.attribute_of(node) for node in file.module.named(name.id))
    return file.value(name).needs_grad is False and any(r.startswith("resize") for r in resizes)


def _is_batch(file: File, node: ast.expr, seen: set[ast.AST]) -> bool:
    """Whether a name comes from a loop over a data loader."""
    module = file.module
    if not isinstance(node, ast.Name) or not (bindings := definitions(module, node)):
        return False
    for binding in set(bindings) - seen:
        seen.add(binding)
        statement, value = module.statement(binding), assigned_value(module, binding)
        if isinstance(statement, ast.For) and module.contains(statement.target, binding):
            if not _BATCHES.search(file.code(statement.iter)):
                return False
        elif not value or not _is_batch(file, _without_moves(value), seen):
            return False
    return True


def _type_test(file: File, node: ast.expr) -> Iterator[Match]:
    module = file.module
    parent = module.parent(node)
    tensor = file.imports.spell("torch.Tensor", node)
    message = "Every tensor counts as a `Variable` now."
    if is_argument_of(module, parent if isinstance(parent, ast.Tuple) else node, "isinstance"):
        yield Match(node, message, [file.replace(node, tensor)])
    elif isinstance(parent, ast.Compare) and len(parent.ops) == 1:
        other = parent.left if parent.left is not node else parent.comparators[0]
        if isinstance(other, ast.Call) and is_name(other.func, "type") and len(other.args) == 1:
            negation = "not " if isinstance(parent.ops[0], ast.NotEq | ast.IsNot) else ""
            test = f"{negation}isinstance({file.code(other.args[0])}, {tensor})"
            yield Match(parent, message, [file.replace(parent, test)])
