"""PyTorch 1.1 moved a scheduler's first step into its constructor, and chained the rates."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.analysis import schedules
from migrate.codemods.analysis.schedules import OLD_BASE, SCHEDULERS
from migrate.codemods.changes import Change
from migrate.codemods.context import File, keyword
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import is_argument_of
from migrate.codemods.index.module import FUNCTIONS, LOOPS, last_name, literal
from migrate.codemods.index.project import Definition
from migrate.codemods.registry import Example, rule, unless_current

_AHEAD = (
    "A scheduler's first `step()` changed nothing before PyTorch 1.1, "
    "so the schedule now runs one step ahead."
)
_CHAINED = (
    "Before PyTorch 1.1 a scheduler computed each rate from the initial rate and the epoch. Now "
    "it goes on from the optimizer's present rate, and runs one step ahead."
)
_TRAINS = re.compile(r"step|backward|train|fit|epoch")
# Where `last_epoch` stands among each scheduler's arguments.
_LAST_EPOCH = {
    **dict.fromkeys(("ExponentialLR", "LambdaLR", "MultiplicativeLR"), 2),
    **dict.fromkeys(("StepLR", "MultiStepLR", "CosineAnnealingLR", "PolynomialLR"), 3),
    **dict.fromkeys(("LinearLR", "CosineAnnealingWarmRestarts"), 4),
}
_RESTARTED = ("ExponentialLR", "CosineAnnealingLR", "MultiplicativeLR")
_RESUMED_AT_ONCE = (*_RESTARTED, "LinearLR", "PolynomialLR")
_BASE = '''
class _OldScheduler({base}):
    """Schedules as PyTorch 1.0 did: the first step() starts epoch 0, and rates are not chained."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.last_epoch -= 1

    def step(self, epoch=None):
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        for group, rate in zip(self.optimizer.param_groups, self.get_lr()):
            group['lr'] = rate
'''
_CLASS = """
class _Old{name}(_OldScheduler, {base}):
    def get_lr(self):
        {first}
        return [{rate} for rate{more}]
"""
_EACH = " in self.base_lrs"
# The first statement of `get_lr`, the rate that it gives, and the rest of its loop.
_FORMULAS = {
    "StepLR": ("drops = self.last_epoch // self.step_size", "rate * self.gamma ** drops", _EACH),
    "MultiStepLR": (
        "drops = sum(at <= self.last_epoch for at in {Counter}(self.milestones).elements())",
        "rate * self.gamma ** drops",
        _EACH,
    ),
    "ExponentialLR": ("factor = self.gamma ** self.last_epoch", "rate * factor", _EACH),
    "CosineAnnealingLR": (
        "share = (1 + {math}.cos({math}.pi * self.last_epoch / self.T_max)) / 2",
        "self.eta_min + (rate - self.eta_min) * share",
        _EACH,
    ),
    "LambdaLR": (
        "factors = [factor_of(self.last_epoch) for factor_of in self.lr_lambdas]",
        "rate * factor",
        ", factor in zip(self.base_lrs, factors)",
    ),
}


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
    when=unless_current,
    prefilter=("step", "LR"),
)
def check(file: File) -> Iterator[Match]:
    """Learning rate schedulers, which now run one step ahead and chain their rates.

    Where the code shows that nothing else differs, the first `step()` is skipped. Any other
    scheduler becomes a short subclass that computes the old rates: one that is passed on or
    resumed, has a milestone that may be fractional, or shares its optimizer with a rate that is
    set by hand. A loop that steps at its end lagged by an epoch, perhaps by mistake, so it is
    changed only with `--unsafe-fixes`. A step under `if epoch > 0:` is taken to be ported.

    In code for 1.1 to 1.13, a scheduler is reported if it now starts at another rate: one that is
    resumed with `last_epoch`, or made in a loop or after another for the same optimizer.
    """
    was_behind = file.torch.predates(Change.SCHEDULER_START)
    if was_behind is None:
        yield from _doubtful_steps(file)
    if not was_behind:
        yield from _first_rates(file) if file.torch.is_past else ()
        return
    for node, dotted in file.references(*(SCHEDULERS + n for n in (*_FORMULAS, "_LRScheduler"))):
        name, parent = dotted.removeprefix(SCHEDULERS), file.module.parent(node)
        tested = parent if isinstance(parent, ast.Tuple) else node
        if is_argument_of(file.module, tested, "isinstance", "issubclass"):
            if name not in _FORMULAS:
                edits = file.respell(node, f"{SCHEDULERS}LRScheduler")
                yield Match(node, "The base of torch's schedulers is `LRScheduler` now.", edits)
        elif not _is_in_helper(file, node) and file.is_imported_name(node):
            yield from _scheduler(file, node, name)


def _scheduler(file: File, node: ast.expr, name: str) -> Iterator[Match]:
    call = file.module.call_of(node)
    use = schedules.use_of(file, call, name) if call else schedules.Use()
    steps = [file.module.statement(step) for step in use.steps]
    is_late = bool(steps) and not any(_comes_first(file, step) for step in steps)
    if use.is_skipped and not use.is_plain:
        yield Match(node, f"{_CHAINED} Skipping the first step is not enough for this one.")
    elif not use.is_plain:
        edit = file.replace(node, _old_class(file, name))
        yield Match(node, _CHAINED, [edit], unsafe=is_late)
    else:
        if use.after_first_step and not use.is_skipped:
            edits = file.nest(steps[0], f"if {use.after_first_step}:")
            yield Match(use.steps[0], _AHEAD, edits, unsafe=is_late)
        for method in use.rate_reads:
            message = "`get_lr` gives the next rate now, and `get_last_lr` the present one."
            yield Match(method, message, [file.rename(method, "get_last_lr")])


def _old_class(file: File, name: str) -> str:
    """Offer the subclass for the top of the file, and return its name."""
    imports = file.imports
    openers = (ast.Import, ast.ImportFrom, ast.Expr)
    body = file.module.tree.body
    top = next((statement for statement in body if not isinstance(statement, openers)), body[-1])
    base = imports.helper(
        OLD_BASE, _BASE.format(base=imports.spell(f"{SCHEDULERS}LRScheduler", top))
    )
    if name not in _FORMULAS:
        return base
    first, rate, more = _FORMULAS[name]
    first = first.format(
        Counter=imports.spell("collections.Counter", top), math=imports.spell("math", top)
    )
    own = imports.spell(SCHEDULERS + name, top)
    code = _CLASS.format(name=name, base=own, first=first, rate=rate, more=more)
    return imports.helper(f"_Old{name}", code)


def _is_in_helper(file: File, node: ast.AST) -> bool:
    cls = file.module.parent(node)
    return (
        isinstance(cls, ast.ClassDef)
        and last_name(cls.bases[0]) == OLD_BASE
        and node in cls.bases[1:]
    )


def _first_rates(file: File) -> Iterator[Match]:
    for call, dotted in file.calls(*(SCHEDULERS + name for name in _LAST_EPOCH)):
        name = dotted.removeprefix(SCHEDULERS)
        given = [*call.args[_LAST_EPOCH[name] :], keyword(call, "last_epoch")][0]
        if given and literal(given) != -1:
            changes = [Change.RESUMED_EPOCH, *[Change.RESUMED_RATE] * (name in _RESUMED_AT_ONCE)]
            advice = "To resume, use the `load_state_dict` of the optimizer and of the scheduler."
        elif name in _RESTARTED and schedules.may_share_optimizer(file, call, repeats=LOOPS):
            changes = [Change.SECOND_SCHEDULER]
            advice = "If the optimizer had a scheduler before, set each `lr` to its `initial_lr`."
        else:
            continue
        met = [change for change in changes if file.torch.predates(change) is not False]
        if met:
            yield Match(call, f"{met[0].description} {advice}")


def _doubtful_steps(file: File) -> Iterator[Match]:
    for call, method in file.method_calls("step"):
        statement = file.module.statement(call)
        is_bare = not call.args and not call.keywords
        if not is_bare or not _is_scheduler(file, method.value):
            continue
        is_ported = schedules.skips_first_step(file.module, statement, method.value)
        if _comes_first(file, statement) and not is_ported:
            yield Match(call, f"{_AHEAD} Pass --from-torch.")


def _is_scheduler(file: File, node: ast.expr) -> bool:
    cls, project = file.value(node).cls, file.project
    if cls is None:
        return "sched" in last_name(node).lower() and bool(project.mentions("lr_scheduler"))
    bases = map(str, project.lineage(cls) if isinstance(cls, Definition) else [cls])
    return any(base.startswith(SCHEDULERS) and "Plateau" not in base for base in bases)


def _comes_first(file: File, statement: ast.stmt) -> bool:
    """Whether no update of the weights comes before the step in its loop or function."""
    module = file.module
    around = [up for up in module.ancestors(statement) if isinstance(up, (*LOOPS, *FUNCTIONS))]
    if not around:
        return False
    start, end = module.span(statement)
    calls = [call for call in ast.walk(around[0]) if isinstance(call, ast.Call)]
    updates = [
        module.span(call)[0]
        for call in calls
        if isinstance(call.func, ast.Attribute)
        and call.func.attr == "step"
        and not call.args
        and not _is_scheduler(file, call.func.value)
    ]
    if updates and min(updates) >= end:
        return True
    for call in calls:
        name, is_method = last_name(call.func), isinstance(call.func, ast.Attribute)
        sets_mode = name == "train" and is_method and not file.arguments(call)
        if module.span(call)[0] < start and _TRAINS.search(name) and not sets_mode:
            return False
    return True
