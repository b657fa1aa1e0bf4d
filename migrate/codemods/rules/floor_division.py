"""In Python 2, `/` between integers rounded down (PEP 238)."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import uses
from migrate.codemods.index.module import last_name
from migrate.codemods.index.tensors import words
from migrate.codemods.registry import Example, if_python_2, rule

_TAKES_INTEGERS = words(
    "range xrange view narrow expand repeat reshape resize_ chunk split unfold zeros ones randn "
    "rand topk"
)
_SIZED_LAYERS = tuple(
    f"torch.nn.{name}" for name in words("Conv Linear MaxPool AvgPool LSTM GRU Embedding BatchNorm")
)
_SIZE_KEYWORDS = words("padding kernel_size stride dilation groups hidden_size batch_size")


@rule(
    "PY006",
    Example(
        """
        print "middle"
        middle = taps[len(taps) / 2]
        """,
        """
        print("middle")
        middle = taps[len(taps) // 2]
        """,
    ),
    when=if_python_2,
    prefilter=("/",),
)
def check(file: File) -> Iterator[Match]:
    """`/` between integers in Python 2.

    It becomes `//` where both sides are provably integers, or where only an integer would do, as
    in an index or a size. Where a side is of unknown type it is reported: if both are integers,
    write `//`.
    """
    if file.floors is False:
        return
    for division in file.divisions(ast.Div):
        node, sides = division.node, [division.left, division.right]
        if any(side.is_float or side.is_tensor for side in sides):
            continue
        are_whole = all(side.kind == "int" or side.dtype == "int" for side in sides)
        # In a file that is ported already, a division of integers may well be a new one.
        if (are_whole and file.floors and not file.is_python_ported) or _must_be_integer(
            file, node
        ):
            at = file.operator_start(division.dividend)
            yield Match(node, "`/` rounded down in Python 2.", [Edit(at, at, "/")])
        elif are_whole or (file.floors and all(side.kind != "instance" for side in sides)):
            yield Match(node, "If both sides are integers, Python 2 rounded down: write `//`.")


def _must_be_integer(file: File, node: ast.AST, *, follow: bool = True) -> bool:
    module = file.module
    parent = module.parent(node)
    if isinstance(parent, ast.BinOp):
        keeps_type = isinstance(parent.op, ast.Add | ast.Sub | ast.Mult | ast.Div)
        return keeps_type and _must_be_integer(file, parent, follow=follow)
    if isinstance(target := module.target_of(node), ast.Name):
        reads = uses(module, target, target.id) if follow else []
        return any(_must_be_integer(file, read, follow=False) for read in reads)
    if isinstance(parent, ast.Tuple | ast.UnaryOp):
        return _must_be_integer(file, parent, follow=follow)
    if isinstance(parent, ast.keyword):
        return parent.arg in _SIZE_KEYWORDS
    if isinstance(parent, ast.Call) and node in parent.args:
        is_first_two = node in parent.args[:2] or "Norm" not in last_name(parent.func)
        is_layer = file.name(parent.func).startswith(_SIZED_LAYERS) and is_first_two
        is_shape = len(parent.args) > 1 and file.name(parent.func).endswith("Tensor")
        return is_layer or is_shape or last_name(parent.func) in _TAKES_INTEGERS
    if isinstance(parent, ast.Subscript) and parent.slice is node:
        return file.value(parent.value).kind != "instance"
    return isinstance(parent, ast.Slice)
