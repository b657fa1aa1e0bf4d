"""Since PyTorch 2.6, `torch.load` refuses any object but tensors and plain containers."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.context import File, keyword
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import origins, uses
from migrate.codemods.index.module import last_name, literal
from migrate.codemods.index.project import Definition
from migrate.codemods.index.tensors import words
from migrate.codemods.registry import Example, always, rule
from migrate.codemods.rules.instance_statistics import LOADER

_MODEL = re.compile(
    r"(?i)model|net(?!s)|module|coder|generator|discriminator|critic|policy|rnn|cnn"
)
_NOT_A_MODEL = re.compile(r"(?i)state|dict|weight|param|opt|path|name|arg|checkpoint|ckpt|config")
_OF_MODULES = words(
    "eval train parameters named_parameters children modules forward module features"
)


@rule(
    "API010",
    Example(
        """
        checkpoint = torch.load(path)
        model = torch.load(other)
        """,
        """
        checkpoint = torch.load(path, weights_only=False)
        model = migrate.load_upgraded(other, weights_only=False)
        """,
    ),
    when=always,
    prefilter=("torch",),
)
def check(file: File) -> Iterator[Match]:
    """`torch.load` of a file that may hold more than tensors.

    `weights_only=False` loads it as before, and runs any code that the file contains, so only
    `--unsafe-fixes` adds it. A file that goes straight into `load_state_dict` needs nothing. What
    is used as a module is read by `migrate.load_upgraded`, since a pickled layer lacks the
    attributes that later releases added. The project then needs `t7-migrate` to run.
    """
    for call, _ in file.calls("torch.load"):
        is_settled = keyword(call, "weights_only") or keyword(call, None)
        if (
            is_settled
            or _is_state_dict(file, call)
            or not (file.torch.is_past or _saves_objects(file))
        ):
            continue
        message = (
            "`torch.load` refuses pickled objects now. For a file that you trust, "
            "`weights_only=False` loads them, and runs any code in the file."
        )
        edits = [file.add_argument(call, "weights_only=False")]
        if file.torch.is_past and _may_be_module(file, call):
            message += " An old module also needs `migrate.load_upgraded` in its place."
            edits += file.respell(call.func, "migrate.load_upgraded")
        if len(call.args) == 1 and not keyword(call, "map_location"):
            message += " A file that was saved on a GPU needs `map_location='cpu'` without one."
        yield Match(call, message, edits, unsafe=True)


def _may_be_module(file: File, node: ast.AST, depth: int = 0) -> bool:
    """Whether the value or a part of it is called, treated as a module, or named like one."""
    module = file.module
    if depth > 4 or _is_state_dict(file, node):
        return False
    parent, step, target = module.parent(node), module.step_from(node), module.target_of(node)
    if module.call_of(node) or module.attribute_of(node) in _OF_MODULES:
        return True
    if module.attribute_of(node) in ("cuda", "cpu", "to", "float"):
        return _may_be_module(file, module.parent(parent), depth + 1)
    if isinstance(step, ast.Subscript):
        return _may_be_module(file, step, depth + 1)
    if isinstance(parent, ast.Return):
        return _is_named_so(getattr(module.scope(parent), "name", ""))
    if last_name(getattr(parent, "func", None)) == "DataParallel":
        return True
    for part in getattr(target, "elts", [target] if target else []):
        reads = uses(module, part, part.id) if isinstance(part, ast.Name) else []
        is_dict = any(_is_used_as_dict(file, read) for read in reads)
        if _is_named_so(last_name(part)) and not is_dict:
            return True
        if any(_may_be_module(file, read, depth + 1) for read in reads):
            return True
    return False


def _is_named_so(name: str) -> bool:
    return bool(_MODEL.search(name)) and not _NOT_A_MODEL.search(name)


def _is_used_as_dict(file: File, read: ast.Name) -> bool:
    step = file.module.step_from(read)
    is_looked_up = isinstance(literal(getattr(step, "slice", None)), str)
    return is_looked_up or last_name(step) in ("items", "keys") or _is_state_dict(file, read)


def _is_state_dict(file: File, node: ast.AST) -> bool:
    module = file.module
    if isinstance(node, ast.Call) and isinstance(target := module.target_of(node), ast.Name):
        reads = uses(module, target, target.id)
        return bool(reads) and all(_is_state_dict(file, read) for read in reads)
    return last_name(getattr(module.parent(node), "func", None)) in ("load_state_dict", LOADER)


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
