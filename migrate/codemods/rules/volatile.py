"""`volatile` has had no effect since PyTorch 0.4, which brought `torch.no_grad`."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from migrate.codemods.analysis.volatility import Flow, follow
from migrate.codemods.changes import Change
from migrate.codemods.context import File, keyword
from migrate.codemods.editing.editor import is_plain
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import origins
from migrate.codemods.index.module import is_name, literal
from migrate.codemods.index.project import Project
from migrate.codemods.registry import Example, rule, unless_current
from migrate.codemods.rules.variable import VARIABLE

_MESSAGE = "`volatile` has no effect now."
_TODO = "# TODO: this was volatile"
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

    The flag goes, and the statements that would now build a graph from the variable move under
    `torch.no_grad()`. Where the variable cannot be followed, as when it is returned, the numbers
    stay but a graph may be kept in memory: a `TODO` comment marks the place, and the finding is
    open until that is removed. `y.volatile = False` cut `y` off from its history, so it becomes
    `y = y.detach()`. A statement whose result reaches a backward pass is never moved.
    """
    module = file.module
    flags = [
        _Flag(call, call, flag, [file.remove_argument(call, flag)])
        for call, _ in file.calls(VARIABLE)
        if (flag := keyword(call, "volatile"))
    ]
    for node in module.named("volatile"):
        if not (isinstance(node, ast.Attribute) and _is_on_tensor(file, node)):
            continue
        statement = module.statement(node)
        if not isinstance(node.ctx, ast.Store):
            yield _read(file, node)
        elif not isinstance(statement, ast.Assign) or statement.targets != [node]:
            yield Match(node, f"`volatile` has no effect now, so remove it. {_COSTS_MEMORY}")
        elif detached := _detached(file, node, statement):
            yield detached
        else:
            flags.append(_Flag(node, node.value, statement.value, file.remove(statement)))
    groups = defaultdict(list)
    for found in flags:
        is_passed_on = isinstance(found.value, ast.Attribute) and found.value.attr == "volatile"
        if (
            literal(found.value) is False
            or is_passed_on
            or file.torch.predates(Change.VOLATILE) is False
        ):
            yield Match(found.node, _MESSAGE, found.removal)
        else:
            groups[module.scope(found.node), ast.unparse(found.value)].append(found)
    for group in groups.values():
        yield from _guarded(file, group)
    yield from _reminders(file)


class _Flag(NamedTuple):
    node: ast.expr
    source: ast.expr
    value: ast.expr
    removal: list[Edit]


def _guarded(file: File, flags: list[_Flag]) -> Iterator[Match]:
    value = flags[0].value
    flow = follow(file, [flag.source for flag in flags], is_always=literal(value) is True)
    if not is_plain(value):
        flow = Flow(escaped={flag.source for flag in flags})
    shared, guarded, header = [], set(flow.to_guard), _header(file, value)
    for statement in flow.to_guard:
        before = file.module.sibling(statement, -1)
        is_next = before in guarded and before and statement.lineno == (before.end_lineno or 0) + 1
        shared += file.nest(statement, None if is_next else header)
    condition = "" if literal(value) is True else f" if `{ast.unparse(value)}`"
    escaped = (file.module.statement(flag.node) for flag in flags if flag.source in flow.escaped)
    for statement in dict.fromkeys(escaped):
        start = file.module.line_start(statement.lineno)
        note = f"{_TODO}{condition}; run what uses it under torch.no_grad()."
        shared.insert(0, Edit(start, start, f"{file.indent_of(statement)}{note}\n"))
    for flag in flags:
        mends = flag.source not in flow.escaped
        yield Match(flag.node, _MESSAGE, flag.removal, shared=shared, mends=mends)


def _reminders(file: File) -> Iterator[Match]:
    module = file.module
    for start, end in module.tokens.comments if _TODO in module.text else ():
        if module.text.startswith(_TODO, start):
            line = module.line_of(min(module.tokens.next_start(end), len(module.text) - 1))
            place = ast.Pass(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
            yield Match(place, f"{_MESSAGE} {_COSTS_MEMORY} Then remove the TODO comment.")


def _is_on_tensor(file: File, node: ast.Attribute) -> bool:
    value = file.value(node.value)
    if value.is_tensor:
        return True
    has_own = file.project.remembered(_has_own_flag)
    return (
        value.may_be_tensor
        and file.torch.is_old
        and not has_own
        and not is_name(node.value, "args")
    )


def _has_own_flag(project: Project) -> bool:
    return any(
        is_name(getattr(other, "value", None), "self") for _, other in project.named("volatile")
    )


def _header(file: File, flag: ast.expr) -> str:
    if literal(flag) is True:
        return f"with {file.imports.spell('torch.no_grad', flag)}():"
    wanted = f"not {file.atom(flag)}"
    if isinstance(flag, ast.UnaryOp) and isinstance(flag.op, ast.Not):
        wanted = f"{file.builtin('bool', flag)}({file.code(flag.operand)})"
    return f"with {file.imports.spell('torch.set_grad_enabled', flag)}({wanted}):"


def _detached(file: File, node: ast.Attribute, statement: ast.Assign) -> Match | None:
    name = file.code(node.value)
    is_result = file.value(node.value).needs_grad is None and isinstance(node.value, ast.Name)
    if (
        literal(statement.value) is False
        and is_result
        and file.torch.predates(Change.VOLATILE) is not False
    ):
        message = "A volatile result had no history, so this is `detach()` now."
        edit = file.replace(statement, f"{name} = {name}.detach()")
        # On a leaf that needs a gradient, such as an argument may be, it did nothing.
        is_computed = node.value not in origins(file.module, node.value)
        is_shown = is_computed and file.torch.predates(Change.VOLATILE)
        return Match(node, message, [edit], unsafe=not is_shown)
    return None


def _read(file: File, node: ast.Attribute) -> Match:
    parent = file.module.parent(node)
    is_negated = isinstance(parent, ast.UnaryOp) and isinstance(parent.op, ast.Not)
    whole = parent if is_negated else node
    test = file.module.parent(whole)
    if is_negated and isinstance(test, ast.If) and "register_hook" in ast.unparse(test.body[0]):
        edit = file.replace(whole, f"{file.atom(node.value)}.requires_grad")
        return Match(node, "`volatile` is always False now; a hook needs `requires_grad`.", [edit])
    enabled = f"{file.imports.spell('torch.is_grad_enabled', node)}()"
    edit = file.replace_by_operation(whole, enabled if is_negated else f"not {enabled}")
    message = (
        "`volatile` is always False now. Ask `torch.is_grad_enabled()` under `no_grad` instead."
    )
    return Match(node, message, [edit], unsafe=True)
