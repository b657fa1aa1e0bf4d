"""`volatile` has had no effect since PyTorch 0.4, which brought `torch.no_grad`."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.context import File, keyword
from migrate.codemods.editing.editor import is_plain
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.index.module import is_name, last_name, literal
from migrate.codemods.index.project import Definition
from migrate.codemods.registry import Example, rule, unless_current
from migrate.codemods.rules.variable import VARIABLE

_MODEL = re.compile(r"(?i)model|net|encoder|decoder|generator|critic|policy")
_COSTS_MEMORY = "Put the inference that follows under `torch.no_grad()` to save memory."


@rule(
    "API003",
    Example(
        """
        batch = Variable(images, volatile=True)
        scores = model(batch)
        """,
        """
        batch = Variable(images)
        with torch.no_grad():
            scores = model(batch)
        """,
    ),
    when=unless_current,
    prefilter=("volatile",),
)
def check(file: File) -> Iterator[Match]:
    """`volatile=` and `.volatile`.

    The flag goes, and the calls of a model that directly take the variable move under
    `torch.no_grad()`. Where there is none the numbers stay, but a graph may be kept in memory.
    `y.volatile = False` cut `y` off from its history, so it becomes `y = y.detach()`.
    """
    for call, _ in file.calls(VARIABLE):
        if flag := keyword(call, "volatile"):
            holder = _holder(file, call)
            yield _dropped(file, call, holder, flag, file.remove_argument(call, flag))
    for node in file.module.named("volatile"):
        if isinstance(node, ast.Attribute) and _is_on_tensor(file, node):
            yield _assigned(file, node) if isinstance(node.ctx, ast.Store) else _read(file, node)


def _is_on_tensor(file: File, node: ast.Attribute) -> bool:
    value = file.value(node.value)
    if value.is_tensor:
        return True
    has_own = any(
        "self.volatile" in file.project.texts[p] for p in file.project.mentions("volatile")
    )
    return (
        value.may_be_tensor
        and file.torch.is_old
        and not has_own
        and not is_name(node.value, "args")
    )


def _holder(file: File, node: ast.expr) -> ast.expr:
    """The name that the variable gets, perhaps after `.cuda()` and the like."""
    module = file.module
    while module.attribute_of(node) and (call := module.call_of(module.parent(node))):
        node = call
    return module.target_of(node) or node


def _dropped(file: File, node: ast.AST, holder: ast.expr, flag: ast.expr, edit: Edit) -> Match:
    message = "`volatile` has no effect now."
    is_passed_on = isinstance(flag, ast.Attribute) and flag.attr == "volatile"
    if literal(flag) is False or is_passed_on or file.torch.before("0.4") is False:
        return Match(node, message, [edit])
    users = _model_calls(file, file.module.statement(node), holder) if is_plain(flag) else []
    if not users:
        return Match(node, f"{message} {_COSTS_MEMORY}", [edit], notable=True)
    header, edits = _header(file, flag), [edit]
    for user in (user for user in users if not _is_guarded(file, user)):
        block = file.module.block(user)
        before = block[block.index(user) - 1] if user is not block[0] else None
        continues = before in users or (before and file.code(before).startswith(header))
        # The empty edit defers wrapping the next statement by a pass, so it can share this block.
        end = file.lines_of(user)[1]
        edits += [*file.nest(user, None if continues else header), Edit(end, end, "")]
    return Match(node, message, edits)


def _header(file: File, flag: ast.expr) -> str:
    if literal(flag) is True:
        return f"with {file.imports.spell('torch.no_grad', flag)}():"
    wanted = f"not {file.atom(flag)}"
    if isinstance(flag, ast.UnaryOp) and isinstance(flag.op, ast.Not):
        wanted = f"bool({file.code(flag.operand)})"
    return f"with {file.imports.spell('torch.set_grad_enabled', flag)}({wanted}):"


def _is_guarded(file: File, statement: ast.stmt) -> bool:
    around = file.module.enclosing(statement, ast.With)
    return bool(
        around and re.search("no_grad|grad_enabled", file.code(around.items[0].context_expr))
    )


def _model_calls(file: File, start: ast.stmt, holder: ast.expr) -> list[ast.stmt]:
    """The statements from `start` on whose whole result was volatile because of the holder."""
    block, name = file.module.block(start), file.code(holder)
    found: list[ast.stmt] = []
    for statement in block[block.index(start) :]:
        if statement is not start and f"{name}.volatile" in file.code(statement):
            break
        if isinstance(statement, ast.Assign | ast.Return) and file.has_own_lines(statement):
            call = _innermost_call(statement.value)
            if call and _is_model(file, call.func) and name in map(file.code, call.args):
                found.append(statement)
        stores = (n for n in ast.walk(statement) if isinstance(getattr(n, "ctx", None), ast.Store))
        if statement is not start and name in map(file.code, stores):
            break
    return found


def _innermost_call(node: ast.expr | None) -> ast.Call | None:
    """`model(x)`, from `model(x).max(1)[0].data`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        inner = node.func if isinstance(node, ast.Call) else node.value
        if isinstance(node, ast.Call) and not any(isinstance(n, ast.Call) for n in ast.walk(inner)):
            return node
        node = inner
    return None


def _is_model(file: File, callee: ast.expr) -> bool:
    value = file.value(callee)
    if isinstance(value.cls, Definition):
        return "torch.nn.Module" in file.project.lineage(value.cls)
    if (
        value.kind in ("unknown", "instance")
        and not value.cls
        and not file.project.resolve(file.module, callee)
    ):
        return bool(_MODEL.search(last_name(callee))) and not file.project.has_method(
            last_name(callee)
        )
    return value.kind == "instance" and value.is_instance_of("torch.nn.")


def _assigned(file: File, node: ast.Attribute) -> Match:
    statement = file.module.statement(node)
    if not isinstance(statement, ast.Assign) or statement.targets != [node]:
        return Match(node, f"`volatile` has no effect now, so remove it. {_COSTS_MEMORY}")
    name = file.code(node.value)
    is_result = file.value(node.value).needs_grad is None and isinstance(node.value, ast.Name)
    if literal(statement.value) is False and is_result and file.torch.before("0.4") is not False:
        message = "A volatile result had no history, so this is `detach()` now."
        return Match(node, message, [file.replace(statement, f"{name} = {name}.detach()")])
    return _dropped(file, node, node.value, statement.value, file.remove(statement))


def _read(file: File, node: ast.Attribute) -> Match:
    parent = file.module.parent(node)
    is_negated = isinstance(parent, ast.UnaryOp) and isinstance(parent.op, ast.Not)
    whole = parent if is_negated else node
    test = file.module.parent(whole)
    if is_negated and isinstance(test, ast.If) and "register_hook" in file.code(test.body[0]):
        edit = file.replace(whole, f"{file.atom(node.value)}.requires_grad")
        return Match(node, "`volatile` is always False now; a hook needs `requires_grad`.", [edit])
    enabled = f"{file.imports.spell('torch.is_grad_enabled', node)}()"
    edit = file.replace_by_operation(whole, enabled if is_negated else f"not {enabled}")
    message = (
        "`volatile` is always False now. Ask `torch.is_grad_enabled()` under `no_grad` instead."
    )
    return Match(node, message, [edit], unsafe=True)
