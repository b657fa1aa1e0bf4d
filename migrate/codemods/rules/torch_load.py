"""Since PyTorch 2.6, `torch.load` refuses any object but tensors and plain containers."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File, keyword
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import origins, uses
from migrate.codemods.index.module import last_name
from migrate.codemods.index.project import Definition
from migrate.codemods.registry import Example, always, rule


@rule(
    "API010",
    Example("checkpoint = torch.load(path)", "checkpoint = torch.load(path, weights_only=False)"),
    when=always,
    prefilter=("torch",),
)
def check(file: File) -> Iterator[Match]:
    """`torch.load` of a file that may hold more than tensors.

    `weights_only=False` loads it as before, and runs any code that the file contains, so only
    `--unsafe-fixes` adds it. A file that goes straight into `load_state_dict` needs nothing.
    """
    for call, _ in file.calls("torch.load"):
        is_settled = keyword(call, "weights_only") or keyword(call, None)
        if (
            is_settled
            or _is_state_dict(file, call)
            or not (file.torch.is_old or _saves_objects(file))
        ):
            continue
        message = (
            "`torch.load` refuses pickled objects now. For a file that you trust, "
            "`weights_only=False` loads them, and runs any code in the file."
        )
        yield Match(call, message, [file.add_argument(call, "weights_only=False")], unsafe=True)


def _is_state_dict(file: File, node: ast.expr) -> bool:
    module = file.module
    if isinstance(node, ast.Call) and isinstance(target := module.target_of(node), ast.Name):
        reads = uses(module, target, target.id)
        return bool(reads) and all(_is_state_dict(file, read) for read in reads)
    return last_name(getattr(module.parent(node), "func", None)) == "load_state_dict"


def _saves_objects(file: File) -> bool:
    """Whether the file writes what it could not load today, whatever its age seems to be."""
    if (file.torch.is_given and file.torch.is_current) or "safe_globals" in file.module.text:
        return False
    saved = [call.args[0] for call, _ in file.calls("torch.save") if call.args]
    wholes = [origin for node in saved for origin in origins(file.module, node)]
    parts = [part for whole in wholes for part in getattr(whole, "values", [whole])]
    classes = (file.value(part).cls for part in parts if file.value(part).kind == "instance")
    return any(
        isinstance(c, Definition) or str(c).startswith(("argparse.", "torch.nn.")) for c in classes
    )
