"""`ModuleDict` sorted a plain dict, since Python did not promise its order."""

import ast
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.module import literal
from migrate.codemods.registry import Example, rule, unless_current


@rule(
    "NUM023",
    Example(
        "heads = nn.ModuleDict({'width': a, 'angle': b})",
        "heads = nn.ModuleDict(sorted({'width': a, 'angle': b}.items()))",
        from_torch="1.0",
    ),
    when=unless_current,
    prefilter=("ModuleDict",),
)
def check(file: File) -> Iterator[Match]:
    """A `ModuleDict` made from a plain dict, whose keys it used to sort.

    The order is that of a loop over it, and of the parameters in an optimizer's saved state.
    """
    if not file.torch.predates(Change.MODULE_DICT_ORDER):
        return
    for call, _ in file.calls("torch.nn.ModuleDict"):
        if len(call.args) == 1 and _is_unsorted_dict(file, call.args[0]):
            table = call.args[0]
            opening, closing = ("(", ")") if isinstance(table, ast.IfExp | ast.BoolOp) else ("", "")
            edits = file.wrap(table, f"sorted({opening}", f"{closing}.items())")
            yield Match(call, Change.MODULE_DICT_ORDER.description, edits)


def _is_unsorted_dict(file: File, node: ast.expr) -> bool:
    if isinstance(node, ast.Dict):
        keys = [key for key in map(literal, node.keys) if isinstance(key, str)]
        return len(keys) < len(node.keys) or keys != sorted(keys)
    return isinstance(node, ast.DictComp) or file.value(node).cls == "builtins.dict"
