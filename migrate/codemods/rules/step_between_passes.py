"""Since PyTorch 1.5, autograd notices that an optimizer has changed a weight that it saved."""

import ast
from collections import defaultdict
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File, keyword
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import definitions
from migrate.codemods.index.module import last_name, literal
from migrate.codemods.registry import Example, rule, unless_after

_MESSAGE = (
    "This goes back through weights that `{}.step()` has changed since the forward pass, which is "
    "an error now. Step after both backward passes, or run the forward pass again. The old "
    "gradient mixed new weights with old activations, so either way the numbers change."
)


@rule(
    "API022",
    Example(
        """
        score = judge(maker(noise))
        score.backward(retain_graph=True)
        for_judge.step()
        (-score).backward()
        """
    ),
    when=unless_after(Change.STEP_BETWEEN_PASSES),
    prefilter=("retain_",),
)
def check(file: File) -> Iterator[Match]:
    """An optimizer's step between two backward passes through one graph."""
    module = file.module
    events = defaultdict(list)
    for call, method in file.method_calls("backward", "step"):
        events[module.scope(call)].append((call, method))
    for found in events.values():
        is_kept, steps = False, []
        for call, method in sorted(found, key=lambda event: module.span(event[0])):
            if method.attr == "step":
                steps += [method] if is_kept else []
                continue
            if stale := next((s for s in steps if _is_stale(file, method.value, s)), None):
                yield Match(call, _MESSAGE.format(ast.unparse(stale.value)))
            flag = keyword(call, "retain_graph") or keyword(call, "retain_variables")
            is_kept |= bool(flag and literal(flag) is not False)


def _is_stale(file: File, loss: ast.expr, step: ast.Attribute) -> bool:
    """Whether the loss comes from a call, before the step, of a model that the step changes."""
    module = file.module
    owners = (
        getattr(n, "value", None)
        for o in _made_by(file, step.value)
        for n in ast.walk(o)
        if last_name(n) == "parameters"
    )
    models = {last_name(owner) for owner in owners}
    parts, seen = [loss], {loss}
    for part in parts:
        if last_name(getattr(part, "func", part)) in ("data", "detach"):
            continue
        is_early = module.span(part) < module.span(step)
        if is_early and isinstance(part, ast.Call) and last_name(part.func) in models:
            return True
        inner = [*ast.iter_child_nodes(part)]
        if isinstance(part, ast.Name):  # also one of several results
            bound = map(module.statement, definitions(module, part))
            inner = [s.value for s in bound if isinstance(s, ast.Assign | ast.AugAssign)]
        new = [node for node in inner if isinstance(node, ast.expr) and node not in seen]
        seen.update(new)
        parts += new
    # Without knowing the model, only a loss that was complete before the step is sure enough.
    return not models and not any(
        isinstance(part, ast.Call) and module.span(part) > module.span(step) for part in parts
    )


def _made_by(file: File, optimizer: ast.expr) -> list[ast.AST]:
    stores = (n for n in file.module.named(last_name(optimizer)) if isinstance(n.ctx, ast.Store))
    return [file.module.statement(store) for store in stores]
