"""How a learning rate scheduler is used, and whether chained rates equal the old ones there."""

import ast
from dataclasses import dataclass, field

from migrate.codemods.context import File, keyword
from migrate.codemods.editing.editor import is_plain
from migrate.codemods.index.callers import bind
from migrate.codemods.index.flow import assigned_value, definitions, uses
from migrate.codemods.index.module import (
    FUNCTIONS,
    LOOPS,
    ParsedModule,
    is_same,
    last_name,
    literal,
)
from migrate.codemods.index.project import Project

SCHEDULERS = "torch.optim.lr_scheduler."
OLD_BASE = "_OldScheduler"  # the class that a port adds
# The parameters before `last_epoch`.
_PARAMETERS = {
    "StepLR": ["optimizer", "step_size", "gamma"],
    "MultiStepLR": ["optimizer", "milestones", "gamma"],
    "ExponentialLR": ["optimizer", "gamma"],
    "CosineAnnealingLR": ["optimizer", "T_max", "eta_min"],
    "LambdaLR": ["optimizer", "lr_lambda"],
}


@dataclass
class Use:
    steps: list[ast.Call] = field(default_factory=list)
    rate_reads: list[ast.Attribute] = field(default_factory=list)  # its `get_lr`
    after_first_step: str = ""  # a test for that, where the only step has no argument
    is_skipped: bool = False  # the step stands under that test already
    is_plain: bool = False  # but for the first step, today's class gives the old rates


def use_of(file: File, construction: ast.Call, name: str) -> Use:
    module, use = file.module, Use()
    target = module.target_of(construction)
    if not isinstance(target, ast.Name):
        return use
    is_in_sight = not _is_imported(file, target)
    for read in uses(module, target, target.id):
        method = module.parent(read)
        call = module.call_of(method)
        is_in_sight &= module.scope(read) is module.scope(target)
        is_in_sight &= definitions(module, read) == [target]
        if call and module.attribute_of(read) == "step":
            use.steps.append(call)
        elif call and isinstance(method, ast.Attribute) and method.attr == "get_lr":
            use.rate_reads.append(method)
        elif module.attribute_of(read) != "get_last_lr":
            is_in_sight = False
    if len(use.steps) != 1:
        use.is_plain = is_in_sight and not use.steps and not use.rate_reads
        return use
    (step,) = use.steps
    statement = module.statement(step)
    is_in_sight &= all(module.span(read) > module.span(step) for read in use.rate_reads)
    if not step.args and not step.keywords:  # with an epoch, the rates are still not chained
        scheduler = getattr(step.func, "value", step)
        use.is_skipped = skips_first_step(file.module, statement, scheduler)
        use.after_first_step = _after_first_step(file.module, statement, scheduler)
        is_in_sight &= use.is_skipped or bool(
            use.after_first_step and file.has_own_lines(statement)
        )
        is_in_sight &= _is_chained_alike(file, construction, name)
    bound = bind(construction, [*_PARAMETERS.get(name, ()), "last_epoch"]) or {}
    is_fresh = "optimizer" in bound and (
        "last_epoch" not in bound or literal(bound["last_epoch"]) == -1
    )
    is_shared = may_share_optimizer(file, construction, repeats=(*LOOPS, *FUNCTIONS))
    use.is_plain = is_in_sight and is_fresh and not is_shared
    return use


def may_share_optimizer(
    file: File, construction: ast.Call, repeats: tuple[type[ast.AST], ...]
) -> bool:
    """Whether an earlier scheduler, made here or elsewhere, may have lowered the rate.

    `repeats` has the kinds of block that are taken to run more than once.
    """
    module = file.module
    optimizer = construction.args[0] if construction.args else keyword(construction, "optimizer")
    if optimizer is None:
        return False
    made = definitions(module, optimizer) if isinstance(optimizer, ast.Name) else []
    for read in module.named(last_name(optimizer)):
        call = module.parent(read)
        call = module.parent(call) if isinstance(call, ast.keyword) else call
        is_other = isinstance(call, ast.Call) and call is not construction
        if is_other and file.name(getattr(call, "func", call)).startswith(SCHEDULERS):
            is_apart = (
                made
                and isinstance(read, ast.Name)
                and {*made}.isdisjoint(definitions(module, read))
            )
            if not is_apart and not _are_alternatives(file, call, construction):
                return True
    around = (up for up in module.ancestors(construction) if isinstance(up, repeats))
    repeated = next(around, None)
    return repeated is not None and not (
        made
        and all(
            module.contains(repeated, binding)
            and isinstance(assigned_value(module, binding), ast.Call)
            for binding in made
        )
    )


def _are_alternatives(file: File, a: ast.AST, b: ast.AST) -> bool:
    """Whether they are in different branches of one `if`."""
    module = file.module
    fork = next(up for up in module.ancestors(a) if module.contains(up, b))
    if not isinstance(fork, ast.If):
        return False
    return len({any(module.contains(s, node) for s in fork.body) for node in (a, b)}) == 2


def _is_imported(file: File, name: ast.Name) -> bool:
    """Whether another file may step it."""
    if file.module.scope(name) is not file.module.tree:
        return False
    return any(
        module.path != file.module.path
        and isinstance(node, ast.Name)
        and not any(isinstance(b, ast.Name | ast.arg) for b in definitions(module, node))
        for module, node in file.project.named(name.id)
    )


def _is_chained_alike(file: File, construction: ast.Call, name: str) -> bool:
    """Chaining needs whole epochs, and that nothing else changes the optimizer's rate."""
    bound = bind(construction, [*_PARAMETERS.get(name, ()), "last_epoch"]) or {}
    periods = [file.value(bound[key]) for key in ("step_size", "T_max") if key in bound]
    if "milestones" in bound:
        periods.append(file.value(bound["milestones"]).item())
    if "optimizer" not in bound or any(period.kind != "int" for period in periods):
        return False
    optimizer = bound["optimizer"]
    for read in file.module.named(last_name(optimizer)):
        call = file.module.parent(read)
        is_other = isinstance(call, ast.Call) and call is not construction
        if is_other and "scheduler" in file.name(getattr(call, "func", call)):
            return False
        if file.module.attribute_of(read) == "load_state_dict":
            return False
    return not file.project.remembered(_sets_rates)


def _sets_rates(project: Project) -> bool:
    """Whether any code may set a rate: by hand, from a checkpoint, or in a new parameter group."""
    if any(project.named("add_param_group")):
        return True
    for module, node in project.named("param_groups"):
        if module.attribute_of(node) in ("append", "extend", "insert"):
            return True
    for module, node in project.named("load_state_dict"):
        if isinstance(node, ast.Attribute) and "opt" in module.code(node.value).lower():
            return True
    for module in map(project.module, project.mentions("param_groups")):
        for item in module.nodes(ast.Subscript):
            if isinstance(item.ctx, ast.Store) and literal(item.slice) in ("lr", "initial_lr"):
                cls = module.enclosing(item, ast.ClassDef)
                if not cls or cls.name != OLD_BASE:
                    return True
        for option in module.nodes(ast.keyword):
            callee = getattr(module.parent(option), "func", None)
            if option.arg == "lr" and last_name(callee) == "update":
                return True
    return False


def skips_first_step(module: ParsedModule, statement: ast.stmt, scheduler: ast.expr) -> bool:
    around = module.parent(statement)
    if not isinstance(around, ast.If):
        return False
    return ast.unparse(around.test) == _after_first_step(module, around, scheduler)


def _after_first_step(module: ParsedModule, statement: ast.stmt, scheduler: ast.expr) -> str:
    """A test that fails the first time that the statement is reached, and only then; or nothing."""
    made = definitions(module, scheduler) if isinstance(scheduler, ast.Name) else []
    tests: list[str] = []
    for around in module.ancestors(statement):
        if any(module.contains(around, binding) for binding in made):
            break
        if counter := _counter(module, around, statement):
            tests.insert(0, " > ".join(counter))
        elif not isinstance(around, ast.With | ast.Try | ast.Module):
            return ""
    return " or ".join(tests)


def _counter(module: ParsedModule, loop: ast.AST, statement: ast.stmt) -> tuple[str, str] | None:
    """The name that counts a loop's rounds and its first value, if every round gets here."""
    if not isinstance(loop, ast.For):
        return None
    jumps = (jump for jump in module.jumps.get(loop, ()) if isinstance(jump, ast.Continue))
    if any(module.span(jump) < module.span(statement) for jump in jumps):
        return None
    rounds = loop.iter
    if isinstance(rounds, ast.Call) and last_name(rounds.func) == "tqdm" and rounds.args:
        rounds = rounds.args[0]
    if not isinstance(rounds, ast.Call) or rounds.keywords or len(rounds.args) > 2:
        return None
    maker, counter = last_name(rounds.func), getattr(loop.target, "elts", [loop.target])[0]
    if not isinstance(counter, ast.Name) or maker not in ("range", "xrange", "trange", "enumerate"):
        return None
    start = rounds.args[1 if maker == "enumerate" else 0] if len(rounds.args) == 2 else None
    read = [counter, *(ast.walk(start) if start else ())]
    stores = (n for n in ast.walk(loop) if isinstance(getattr(n, "ctx", None), ast.Store))
    if any(store is not counter and is_same(store, part) for store in stores for part in read):
        return None
    if start is None:
        return counter.id, "0"
    return (counter.id, ast.unparse(start)) if is_plain(start) else None
