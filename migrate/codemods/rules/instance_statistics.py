"""Up to PyTorch 0.3, instance normalisation saved running statistics that it did not use."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.module import last_name
from migrate.codemods.registry import Example, if_before, rule

LOADER = "_load_state_dict"
_LOAD = '''
def _load_state_dict(model, state_dict, *args, **kwargs):
    """Old weights have running statistics for instance norms, which never used them."""
    state_dict = {copy}(state_dict)
    norms = ({torch}.nn.InstanceNorm1d, {torch}.nn.InstanceNorm2d, {torch}.nn.InstanceNorm3d)
    layers = model.named_modules(remove_duplicate=False) if hasattr(model, 'named_modules') else ()
    for name, layer in layers:
        if isinstance(layer, norms) and not layer.track_running_stats:
            for key in ('running_mean', 'running_var'):
                state_dict.pop(name + '.' + key if name else key, None)
    return model.load_state_dict(state_dict, *args, **kwargs)
'''
_NOT_A_MODULE = re.compile(r"(?i)optim|(^|_)opt($|_)|sched|solver")
_LAYERS = [f"InstanceNorm{rank}d" for rank in (1, 2, 3)]


@rule(
    "API027",
    Example("norm = nn.InstanceNorm2d(3)\nnorm.use_running_stats(True)"),
    when=if_before(Change.INSTANCE_STATISTICS),
    prefilter=("load_state_dict", "use_running_stats"),
)
def check(file: File) -> Iterator[Match]:
    """Old weights of a model with instance normalisation.

    They hold running statistics, which today's layer refuses. `load_state_dict` goes through a
    short helper that leaves them out. A layer that was told to use them is reported.
    """
    if not any(map(file.project.mentions, _LAYERS)):
        return
    for call, _ in file.method_calls("use_running_stats"):
        advice = "Build the layer with `track_running_stats=True`, and call `eval()` on it."
        yield Match(call, f"`use_running_stats` is gone. {advice}")
    for call, method in file.method_calls("load_state_dict"):
        is_own = getattr(file.module.scope(call), "name", "") in (LOADER, "load_state_dict")
        if not is_own and _may_be_module(file, method.value):
            top = file.module.tree.body[-1]
            helper = file.imports.torch_helper(
                LOADER, _LOAD.replace("{copy}", file.imports.spell("copy.copy", top))
            )
            arguments = ", ".join(map(file.code, [method.value, *file.arguments(call)]))
            edit = file.replace(call, f"{helper}({arguments})")
            yield Match(call, Change.INSTANCE_STATISTICS.description, [edit])


def _may_be_module(file: File, node: ast.expr) -> bool:
    """The helper works on anything, so this only keeps it away from where it is idle."""
    is_optimizer = file.value(node).is_instance_of("torch.optim") or _NOT_A_MODULE.search(
        last_name(node)
    )
    return not is_optimizer and last_name(getattr(node, "func", None)) != "super"
