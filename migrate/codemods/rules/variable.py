"""PyTorch 0.4 merged Variable into Tensor."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.analysis.arguments import may_be_marked, may_be_none
from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import bind, is_argument_of
from migrate.codemods.index.flow import assigned_value, definitions, is_changed_in_place, uses
from migrate.codemods.index.module import is_name, last_name, literal
from migrate.codemods.index.tensors import CASTS, words
from migrate.codemods.registry import Example, if_old, rule

VARIABLE = "torch.autograd.Variable"
_BATCHES = re.compile(r"loader|batches|dataset", re.IGNORECASE)
_MOVES = CASTS | words("cuda cpu to type type_as view contiguous squeeze unsqueeze")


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

    `Variable(t)` gave a new tensor without history, so it becomes plain `t` only where nothing can
    tell the two apart. One whose argument may be `None` stays, since it still runs.
    `type(x) == Variable` is never true now, and becomes `isinstance(x, torch.Tensor)`.
    """
    rows: dict[ast.stmt, list[Edit]] = {}
    for node, _ in file.references(VARIABLE):
        call = file.module.call_of(node)
        if not call:
            yield from _type_test(file, node)
        elif code := _unwrapped(file, call):
            message, statement = (
                "A tensor needs no `Variable` around it.",
                file.module.statement(call),
            )
            if statement not in rows and file.module.target_of(call):
                rows[statement] = _without_copies(file, statement)
                if rows[statement]:
                    yield Match(call, message, rows[statement])
            if not rows.get(statement):
                yield Match(call, message, [file.replace(call, code)])


def _unwrapped(file: File, call: ast.Call) -> str | None:
    bound = bind(call, ["data", "requires_grad"])
    if not bound or "data" not in bound or not set(bound) <= {"data", "requires_grad"}:
        return None
    data, wanted = bound["data"], bound.get("requires_grad")
    if may_be_none(file.project, file.module, data):
        return None
    needs_grad = wanted is not None and literal(wanted) is not False
    code = file.atom(data)
    if not _can_stand_in(file, call, data, needs_grad):
        code += ".detach()"
    if wanted and needs_grad:
        code += f".requires_grad_({'' if literal(wanted) is True else file.code(wanted)})"
    return code


def _without_copies(file: File, statement: ast.stmt) -> list[Edit]:
    """Drop each part of an assignment that would come to `a = a`, or to a mere second name."""
    if not isinstance(statement, ast.Assign) or len(statement.targets) > 1:
        return []
    targets, values = (getattr(n, "elts", [n]) for n in (statement.targets[0], statement.value))
    if len(targets) != len(values):
        return []
    kept, edits = [], []
    for target, value in zip(targets, values, strict=True):
        is_wrapped = isinstance(value, ast.Call) and file.name(value.func) == VARIABLE
        code = _unwrapped(file, value) if is_wrapped else None
        if not (code and code.isidentifier() and isinstance(target, ast.Name)):
            kept.append((target, value))
        elif code != target.id and (reads := _reads_to_rename(file, target, code)) is not None:
            edits += [file.replace(read, code) for read in reads]
        elif code != target.id:
            kept.append((target, value))
    if not kept:
        return [*file.remove(statement), *edits]
    sides = (", ".join(map(file.whole, side)) for side in zip(*kept, strict=True))
    return [file.replace(statement, " = ".join(sides)), *edits] if len(kept) < len(values) else []


def _reads_to_rename(file: File, alias: ast.Name, original: str) -> list[ast.Name] | None:
    """The reads of a local name, if the original means the same at each of them."""
    module = file.module
    scope, statement = module.scope(alias), module.statement(alias)
    if module.bindings(scope, alias.id) != [alias] or isinstance(scope, ast.ClassDef):
        return None
    if scope is module.tree and (len(file.project.mentions(alias.id)) > 1 or file.is_notebook):
        return None
    reads = uses(module, alias, alias.id)
    if len(reads) + 1 != sum(is_name(node, alias.id) for node in module.named_in(scope, alias.id)):
        return None  # as after `del`
    block, start = module.block(statement), module.span(statement)[1]
    end = start
    for read in reads:
        holders = (up for up in module.ancestors(read) if isinstance(up, ast.stmt))
        holder = next((up for up in holders if module.block(up) is block), None)
        if not holder or module.span(read)[0] < start or module.scope(read) is not scope:
            return None
        end = max(end, module.span(holder)[1])
    is_rebound = any(
        not isinstance(node.ctx, ast.Load)
        and module.span(statement)[0] <= module.span(node)[0] < end
        for node in module.named_in(scope, original)
    )
    return None if is_rebound else reads


def _can_stand_in(file: File, call: ast.Call, data: ast.expr, needs_grad: bool) -> bool:
    """Whether the tensor itself will do: it has no history, and sharing it can do no harm."""
    module, core = file.module, _without_moves(data)
    is_detached = isinstance(data, ast.Attribute) and data.attr == "data"
    is_detached &= file.value(getattr(data, "value", data)).may_be_tensor
    if is_detached or (module.attribute_of(call) == "detach" and not needs_grad):
        return True
    if isinstance(core, ast.Name) and _is_resized(file, core):
        return not needs_grad  # the Variable followed the tensor's size
    if not _is_new(file, core) and (needs_grad or _may_be_changed(file, call)):
        return False
    # From 0.4 on, filling a plain tensor in place can give it a history.
    parts = [node for node in ast.walk(data) if isinstance(node, ast.Name | ast.Attribute)]
    if not file.torch.predates(Change.VARIABLES) and any(
        _may_be_filled(file, part) for part in parts
    ):
        return False
    return file.value(data).needs_grad is False or _is_batch(file, core, set())


def _is_new(file: File, node: ast.expr) -> bool:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        is_in_place = node.func.attr.endswith("_")
        if is_in_place:
            return _is_new(file, node.func.value)
        # Any other object's method may hand out a tensor that it keeps.
        return bool(file.name(node.func)) or (
            file.value(node.func.value).may_be_tensor and file.value(node).is_tensor
        )
    return isinstance(node, ast.BinOp) or (
        isinstance(node, ast.Call) and bool(file.name(node.func))
    )


def _may_be_changed(file: File, call: ast.Call) -> bool:
    """Whether the Variable may later get a flag or a history, which the tensor must not share."""
    module = file.module
    holder: ast.AST = call
    while module.attribute_of(holder) in _MOVES and (
        moved := module.call_of(module.parent(holder))
    ):
        holder = moved
    target = module.target_of(holder)
    if isinstance(target, ast.Name):
        if is_changed_in_place(module, target):
            return True
    elif not isinstance(module.parent(holder), ast.Call | ast.keyword | ast.BinOp):
        return True
    return any(may_be_marked(file, read) for read in file.reads_of(holder))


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
    resizes = (node for method in ("resize_", "resize_as_") for node in file.module.named(method))
    is_resized = any(is_name(getattr(node, "value", None), name.id) for node in resizes)
    return is_resized and file.value(name).needs_grad is False


def _is_batch(file: File, node: ast.expr, seen: set[ast.AST]) -> bool:
    """Whether a name comes from a loop over a data loader."""
    module = file.module
    if not isinstance(node, ast.Name) or not (bindings := definitions(module, node)):
        return False
    for binding in set(bindings) - seen:
        seen.add(binding)
        statement, value = module.statement(binding), assigned_value(module, binding)
        if isinstance(statement, ast.For) and module.contains(statement.target, binding):
            if not _gives_batches(file, statement.iter):
                return False
        elif not value or not _is_batch(file, _without_moves(value), seen):
            return False
    return True


def _gives_batches(file: File, rows: ast.expr) -> bool:
    """Since 0.4, what is only named like a loader may give tensors with a history."""
    if file.torch.predates(Change.VARIABLES):
        return bool(_BATCHES.search(ast.unparse(rows)))
    while (
        isinstance(rows, ast.Call) and last_name(rows.func) in ("enumerate", "tqdm") and rows.args
    ):
        rows = rows.args[0]
    return file.value(rows).is_instance_of("torch.utils.data.")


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
            was_false = file.torch.predates(Change.VARIABLES) is False
            yield Match(parent, message, [file.replace(parent, test)], unsafe=was_false)
