"""PyTorch 0.4 merged Variable into Tensor."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.file import File
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import bind, is_argument_of
from migrate.codemods.index.flow import assigned_value, definitions, is_changed_in_place
from migrate.codemods.index.module import is_name, literal
from migrate.codemods.index.tensors import CASTS, words
from migrate.codemods.registry import Example, rule

VARIABLE = "torch.autograd.Variable"
_BATCHES = re.compile(r"loader|batches|dataset", re.IGNORECASE)
_MOVES = CASTS | words("cuda cpu type view contiguous squeeze unsqueeze")


@rule(
    "API002",
    Example(
        """
        weight = Variable(torch.zeros(3), requires_grad=True)
        batch = Variable(torch.from_numpy(rows))
        state = Variable(state)
        """,
        """
        weight = torch.zeros(3).requires_grad_()
        batch = torch.from_numpy(rows)
        state = state.detach()
        """,
    ),
    needles=("Variable",),
)
def check(file: File) -> Iterator[Match]:
    """`Variable(...)`, and tests for it.

    `Variable(t)` detaches, so it becomes plain `t` only where `t` can have no history.
    `type(x) == Variable` is never true now, and becomes `isinstance(x, torch.Tensor)`.
    """
    if not file.torch.is_old:
        return
    for node, _ in file.references(VARIABLE):
        if call := file.module.call_of(node):
            yield from _unwrapped(file, call)
        else:
            yield from _type_test(file, node)


def _unwrapped(file: File, call: ast.Call) -> Iterator[Match]:
    bound = bind(call, ["data", "requires_grad"])
    if not bound or "data" not in bound or not set(bound) <= {"data", "requires_grad"}:
        return
    data, wanted = bound["data"], bound.get("requires_grad")
    needs_grad = wanted is not None and literal(wanted) is not False
    code = file.atom(data)
    if not _can_stand_in(file, call, data, needs_grad):
        code += ".detach()"
    if wanted and needs_grad:
        code += f".requires_grad_({'' if literal(wanted) is True else file.code(wanted)})"
    yield Match(call, "A tensor needs no `Variable` around it.", [file.replace(call, code)])


def _can_stand_in(file: File, call: ast.Call, data: ast.expr, needs_grad: bool) -> bool:
    """Whether the tensor itself will do: it has no history, and sharing it can do no harm."""
    module = file.module
    if isinstance(data, ast.Attribute) and data.attr == "data":
        return True
    names = [node for node in ast.walk(data) if isinstance(node, ast.Name)]
    core = _without_moves(data)
    if isinstance(core, ast.Call) and file.name(core.func).startswith("torch."):
        return file.value(data).needs_grad is False
    target = module.target_of(call)
    is_changed = isinstance(target, ast.Name) and is_changed_in_place(module, target)
    is_new = isinstance(core, ast.BinOp | ast.Call) or file.code(core) == (
        target and file.code(target)
    )
    if (needs_grad or is_changed) and not isinstance(core, ast.BinOp | ast.Call):
        return False
    if isinstance(core, ast.Name) and _is_resized(file, core):
        return not needs_grad  # the Variable followed the tensor's size
    if any(is_changed_in_place(module, name) for name in names if name.id != "self") and not is_new:
        return False
    if any(_gains_history(file, name) for name in names):
        return False
    return file.value(data).needs_grad is False or _is_batch(file, core, set())


def _gains_history(file: File, name: ast.Name) -> bool:
    return file.value(name).is_tensor and is_changed_in_place(file.module, name)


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
