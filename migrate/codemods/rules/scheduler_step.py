"""Before PyTorch 1.1 a scheduler's first `step()` started epoch 0; now its constructor does."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.editing.editor import is_plain
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import bind
from migrate.codemods.index.flow import definitions
from migrate.codemods.index.module import FUNCTIONS, LOOPS, is_name, last_name, positional
from migrate.codemods.index.project import Definition
from migrate.codemods.registry import Example, if_old, rule

_SCHEDULERS = "torch.optim.lr_scheduler."
_MESSAGE = (
    "A scheduler's first `step()` changed nothing before PyTorch 1.1, "
    "so the schedule now runs one step ahead."
)
_TRAINS = re.compile(r"step|backward|train|fit|epoch")


@rule(
    "NUM007",
    Example(
        """
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 30)
        for epoch in range(90):
            scheduler.step()
            train()
        """,
        """
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 30)
        for epoch in range(90):
            if epoch > 0:
                scheduler.step()
            train()
        """,
    ),
    when=if_old,
    prefilter=("step", "get_lr"),
)
def check(file: File) -> Iterator[Match]:
    """`scheduler.step()`, which now runs one step ahead.

    The first step is skipped, which gives every epoch its old rate however the loop is left. A loop
    that steps at its end lagged by an epoch, perhaps by mistake, so it is changed only with
    `--unsafe-fixes`. Where the first step cannot be told from the others it is reported.
    `get_lr()` becomes `get_last_lr()`.
    """
    for call, method in file.method_calls("step", "get_lr"):
        if call.args or call.keywords or not _is_scheduler(file, method.value):
            continue
        if method.attr == "step":
            yield from _step(file, call, method.value)
        elif not is_name(method.value, "self"):
            message = "`get_lr` gives the next rate now, and `get_last_lr` the present one."
            yield Match(call, message, [file.rename(method, "get_last_lr")])


def _step(file: File, call: ast.Call, scheduler: ast.expr) -> Iterator[Match]:
    was_behind, statement = file.torch.predates(Change.SCHEDULER_START), file.module.statement(call)
    if was_behind is False or _skips_first_step(file, statement, scheduler):
        return
    is_first = _comes_first(file, statement)
    test = _after_first_step(file, statement, scheduler)
    if was_behind and test and file.has_own_lines(statement):
        yield Match(call, _MESSAGE, file.nest(statement, f"if {test}:"), unsafe=not is_first)
    elif was_behind:
        yield Match(call, f"{_MESSAGE} Skip its first call.")
    elif is_first:
        yield Match(call, f"{_MESSAGE} Pass --from-torch.")


def _is_scheduler(file: File, node: ast.expr) -> bool:
    cls, project = file.value(node).cls, file.project
    if cls is None:
        is_named_so = "sched" in last_name(node).lower() and project.mentions("lr_scheduler")
        return bool(is_named_so) and not project.has_method("step")
    bases = map(str, project.lineage(cls) if isinstance(cls, Definition) else [cls])
    return any(base.startswith(_SCHEDULERS) and "Plateau" not in base for base in bases)


def _skips_first_step(file: File, statement: ast.stmt, scheduler: ast.expr) -> bool:
    around = file.module.parent(statement)
    if not isinstance(around, ast.If):
        return False
    return ast.unparse(around.test) == _after_first_step(file, around, scheduler)


def _comes_first(file: File, statement: ast.stmt) -> bool:
    """Whether no training comes before the step in its loop or function."""
    module = file.module
    around = [up for up in module.ancestors(statement) if isinstance(up, (*LOOPS, *FUNCTIONS))]
    return bool(around) and not any(
        _TRAINS.search(last_name(call.func)) and not ast.unparse(call).endswith(".train()")
        for call in ast.walk(around[0])
        if isinstance(call, ast.Call) and module.span(call) < module.span(statement)
    )


def _after_first_step(file: File, statement: ast.stmt, scheduler: ast.expr) -> str | None:
    """A test that fails the first time that the statement is reached, and only then."""
    module, name = file.module, ast.unparse(scheduler)
    if sum(ast.unparse(method.value) == name for _, method in file.method_calls("step")) > 1:
        return None
    made = definitions(module, scheduler) if isinstance(scheduler, ast.Name) else []
    tests: list[str] = []
    for around in module.ancestors(statement):
        if any(isinstance(b, ast.Name) and module.contains(around, b) for b in made):
            break
        if isinstance(around, ast.FunctionDef):
            outer = _in_caller(file, around)
            return None if outer is None else " or ".join([*outer, *tests]) or None
        asks_for_it = isinstance(around, ast.If) and ast.unparse(around.test) in (
            name,
            f"{name} is not None",
        )
        if counter := _counter(file, around):
            tests.insert(0, " > ".join(counter))
        elif not (asks_for_it or isinstance(around, ast.With | ast.Try | ast.Module)):
            return None
    return " or ".join(tests) or None


def _in_caller(file: File, function: ast.FunctionDef) -> list[str] | None:
    """The test to add for the loop, if any, around the only call of a function."""
    module = file.module
    references = [
        module.call_of(node) if holder is module else None
        for holder, node in file.project.named(function.name)
        if isinstance(node, ast.Name) or is_name(node.value, "self")
    ]
    if len(references) != 1 or not (call := references[0]):
        return None
    loops = [up for up in module.ancestors(call) if isinstance(up, LOOPS)]
    if not loops:
        return []
    counter = _counter(file, loops[0])
    if not counter or len(loops) > 1 or module.statement(call) not in loops[0].body:
        return None
    name, start = counter
    parameters = [parameter.arg for parameter in positional(function)]
    is_method = isinstance(call.func, ast.Attribute)
    bound = bind(call, parameters[1:] if is_method else parameters) or {}
    inside = [parameter for parameter, node in bound.items() if is_name(node, name)]
    if module.scope(loops[0]) is module.tree and not module.bindings(function, name):
        inside.append(name)
    return [f"{inside[0]} > {start}"] if inside and start.isdigit() else None


def _counter(file: File, loop: ast.AST) -> tuple[str, str] | None:
    """The name that counts a loop's rounds, and its first value."""
    if not isinstance(loop, ast.For):
        return None
    rounds = loop.iter
    if isinstance(rounds, ast.Call) and last_name(rounds.func) == "tqdm" and rounds.args:
        rounds = rounds.args[0]
    if not isinstance(rounds, ast.Call) or rounds.keywords or len(rounds.args) > 2:
        return None
    maker, counter = last_name(rounds.func), getattr(loop.target, "elts", [loop.target])[0]
    if not isinstance(counter, ast.Name) or maker not in ("range", "trange", "enumerate"):
        return None
    if len(rounds.args) < 2:
        return counter.id, "0"
    start = rounds.args[1 if maker == "enumerate" else 0]
    stores = (n for n in ast.walk(loop) if isinstance(getattr(n, "ctx", None), ast.Store))
    is_changed = not set(map(last_name, stores)).isdisjoint(
        filter(None, map(last_name, ast.walk(start)))
    )
    return (counter.id, ast.unparse(start)) if is_plain(start) and not is_changed else None
