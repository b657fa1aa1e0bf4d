"""Before PyTorch 1.1 the first `step()` of a scheduler started epoch 0; now its constructor does."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.editing import is_plain
from migrate.codemods.file import File
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import bind
from migrate.codemods.index.flow import definitions
from migrate.codemods.index.module import FUNCTIONS, LOOPS, is_name, last_name, positional
from migrate.codemods.index.project import Definition
from migrate.codemods.registry import Example, if_old, rule
from migrate.codemods.rules.upsample import ASK_FOR_VERSION

_SCHEDULERS = "torch.optim.lr_scheduler."
_MESSAGE = "The first `step()` of a scheduler changed nothing before PyTorch 1.1, so the schedule now runs one step ahead."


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
    needles=(".step(",),
)
def check(file: File) -> Iterator[Match]:
    """`scheduler.step()`, which now runs one step ahead.

    The first step is skipped, which gives every epoch its old rate however the loop is left. A loop
    that steps at its end lagged by an epoch, perhaps by mistake, so it is changed only with
    `--unsafe-fixes`. Where the first step cannot be told from the others it is reported.
    """
    was_behind = file.torch.before("1.1")
    for call, method in file.method_calls("step") if was_behind is not False else ():
        statement = file.module.statement(call)
        if (
            call.args
            or call.keywords
            or not _is_scheduler(file, method.value)
            or _is_guarded(file, statement)
        ):
            continue
        is_first = _comes_first(file, statement)
        test = _after_first_step(file, statement, method.value)
        if not was_behind:
            yield from [Match(call, f"{_MESSAGE} {ASK_FOR_VERSION}")] * is_first
        elif test and file.has_own_lines(statement):
            yield Match(call, _MESSAGE, file.nest(statement, f"if {test}:"), unsafe=not is_first)
        else:
            yield Match(call, f"{_MESSAGE} Skip its first call.")


def _is_scheduler(file: File, node: ast.expr) -> bool:
    cls = file.value(node).cls
    bases = file.project.lineage(cls) if isinstance(cls, Definition) else [cls]
    if cls is None:
        is_named_so = "sched" in last_name(node).lower()
        return (
            is_named_so
            and bool(file.project.mentions("lr_scheduler"))
            and not file.project.defines("step")
        )
    return any(str(base).startswith(_SCHEDULERS) and "Plateau" not in str(base) for base in bases)


def _is_guarded(file: File, statement: ast.stmt) -> bool:
    around = file.module.parent(statement)
    tests = getattr(around.test, "values", [around.test]) if isinstance(around, ast.If) else []
    return any(isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Gt) for test in tests)


def _comes_first(file: File, statement: ast.stmt) -> bool:
    """Whether no training comes before the step in its loop or function."""
    module = file.module
    around = next(
        (up for up in module.ancestors(statement) if isinstance(up, (*LOOPS, *FUNCTIONS))), None
    )
    calls = [node for node in ast.walk(around) if isinstance(node, ast.Call)] if around else []
    earlier = (call for call in calls if module.span(call) < module.span(statement))
    return not any(
        re.search("step|backward|train|fit|epoch", last_name(call.func))
        and not (
            last_name(call.func) == "train"
            and isinstance(call.func, ast.Attribute)
            and len(call.args) < 2
        )
        for call in earlier
    )


def _after_first_step(file: File, statement: ast.stmt, scheduler: ast.expr) -> str | None:
    """A test that fails the first time that the statement is reached, and only then."""
    module = file.module
    steps = [c for c, m in file.method_calls("step") if file.code(m.value) == file.code(scheduler)]
    if len(steps) > 1:
        return None
    made = definitions(module, scheduler) if isinstance(scheduler, ast.Name) else []
    tests = []
    for around in module.ancestors(statement):
        is_made_here = any(module.contains(around, b) and isinstance(b, ast.Name) for b in made)
        if is_made_here or around is module.tree:
            break
        if isinstance(around, ast.FunctionDef):
            outer = _in_caller(file, around)
            if outer is None:
                return None
            return " or ".join([*outer, *tests]) or None
        if isinstance(around, ast.For) and (test := _past_first_round(file, around)):
            tests.insert(0, " > ".join(test))
        elif not isinstance(around, ast.With | ast.Try) and not _is_constant_test(
            file, around, scheduler
        ):
            return None
    return " or ".join(tests) or None


def _is_constant_test(file: File, around: ast.AST, scheduler: ast.expr) -> bool:
    """As in `if scheduler is not None:`."""
    name = file.code(scheduler)
    return isinstance(around, ast.If) and file.code(around.test) in (name, f"{name} is not None")


def _in_caller(file: File, function: ast.FunctionDef) -> list[str] | None:
    """The tests to add for the loop, if any, around the only call of a function."""
    module = file.module
    references = [
        n
        for _, n in file.project.named(function.name)
        if isinstance(n, ast.Name) or is_name(n.value, "self")
    ]
    call = (
        module.call_of(references[0])
        if len(references) == 1 and references[0] in module.named(function.name)
        else None
    )
    loops = [up for up in module.ancestors(call) if isinstance(up, LOOPS)] if call else []
    if not loops:
        has_own_loop = any(
            isinstance(node, ast.For) and "epoch" in file.code(node.target)
            for node in ast.walk(function)
        )
        return [] if has_own_loop else None
    assert call
    loop = loops[0]
    test = _past_first_round(file, loop) if isinstance(loop, ast.For) and len(loops) == 1 else None
    if not test or module.statement(call) not in loop.body or not test[1].isdigit():
        return None
    names = [parameter.arg for parameter in positional(function)]
    bound = bind(call, names[isinstance(call.func, ast.Attribute) :]) or {}
    counter = next((name for name, node in bound.items() if is_name(node, test[0])), None)
    if not counter and module.scope(loop) is module.tree and not module.bindings(function, test[0]):
        counter = test[0]
    return [f"{counter} > {test[1]}"] if counter else None


def _past_first_round(file: File, loop: ast.For) -> tuple[str, str] | None:
    """The loop's counter and its first value."""
    rounds = loop.iter
    if isinstance(rounds, ast.Call) and last_name(rounds.func) == "tqdm" and rounds.args:
        rounds = rounds.args[0]
    if not isinstance(rounds, ast.Call) or rounds.keywords:
        return None
    maker, counter = last_name(rounds.func), getattr(loop.target, "elts", [loop.target])[0]
    if (
        not isinstance(counter, ast.Name)
        or len(rounds.args) > 2
        or maker not in ("range", "xrange", "trange", "enumerate")
    ):
        return None
    start = rounds.args[maker == "enumerate"] if len(rounds.args) == 2 else None
    if start and not is_plain(start):
        return None
    stores = (n for n in ast.walk(loop) if isinstance(getattr(n, "ctx", None), ast.Store))
    if start and any(
        file.code(store)
        in map(file.code, (n for n in ast.walk(start) if isinstance(n, ast.Name | ast.Attribute)))
        for store in stores
    ):
        return None
    return counter.id, file.code(start) if start else "0"
