"""Before PyTorch 0.2, two tensors could be added if they had equally many elements."""

import ast
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import origins
from migrate.codemods.index.module import is_same, literal
from migrate.codemods.registry import Example, if_old, rule

_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div)
_MESSAGE = (
    "These two seem to differ in shape. PyTorch 0.1 paired their elements, and later releases "
    "broadcast them. If they have equally many, write `b.view_as(a)`."
)


@rule(
    "NUM016",
    Example("error = nn.Linear(8, 1)(x) - torch.ones(4)", from_torch="0.1"),
    when=if_old,
    prefilter=("torch",),
)
def check(file: File) -> Iterator[Match]:
    """Arithmetic on two shapes that 0.1 paired element by element.

    Reported where the source shows it: a column against a vector, and a batch that is repeated on
    one side only. `migrate audit` finds the others. Up to 0.3 a mask could have any shape too, so
    one that fills a column is given the column's shape.
    """
    yield from _masks_on_columns(file)
    yield from _columns_into_rows(file)
    if file.torch.predates(Change.EQUAL_COUNTS) is False:
        return
    pairs: list[tuple[ast.expr, ast.expr, ast.expr]] = [
        (node, node.left, node.right)
        for node in file.module.nodes(ast.BinOp)
        if isinstance(node.op, _OPERATORS)
    ]
    for operation in file.operations("add", "sub", "mul", "div", "eq"):
        pairs += [(operation.call, operation.tensor, other) for other in operation.arguments[:1]]
    for node, a, b in pairs:
        has_number = isinstance(a, ast.Constant) or isinstance(b, ast.Constant)
        if not has_number and (_differs(file, a, b) or _differs(file, b, a)):
            yield Match(node, _MESSAGE)


def _columns_into_rows(file: File) -> Iterator[Match]:
    """N x 1 assigned to a row of N, which can only raise today."""
    if file.torch.predates(Change.EQUAL_COUNTS_FALLBACK) is False:
        return
    for statement in file.module.nodes(ast.Assign):
        row = statement.targets[0]
        if isinstance(row, ast.Subscript) and len(statement.targets) == 1:
            value = file.value(statement.value)
            if value.is_always_tensor and value.is_column and value.rank == 2:
                place = file.value(row.value)
                is_index = (
                    not isinstance(row.slice, ast.Tuple | ast.Slice)
                    and file.value(row.slice).kind == "int"
                )
                if is_index and place.is_tensor and place.rank == 2:
                    message = "A column was copied into this row element by element."
                    yield Match(
                        statement.value, message, file.append(statement.value, ".squeeze(1)")
                    )


def _masks_on_columns(file: File) -> Iterator[Match]:
    for node in (
        file.module.nodes(ast.Subscript)
        if file.torch.predates(Change.EQUAL_COUNTS_FALLBACK) is not False
        else ()
    ):
        if not (isinstance(node.ctx, ast.Store) and isinstance(node.slice, ast.Name)):
            continue
        mask, filler = file.value(node.slice), getattr(file.module.parent(node), "value", node)
        if mask.dtype != "mask" or mask.is_column or not file.value(filler).is_number:
            continue
        parts = [
            part
            for origin in origins(file.module, node.value)
            for part in ([origin.left, origin.right] if isinstance(origin, ast.BinOp) else [origin])
        ]
        if isinstance(node.value, ast.Name) and any(file.value(p).is_column for p in parts):
            edits = file.append(node.slice, f".reshape_as({node.value.id})")
            was_allowed = file.torch.predates(Change.EQUAL_COUNTS_FALLBACK)
            is_sure = file.value(node.value).is_column and was_allowed
            yield Match(node, "A mask needs the tensor's shape now.", edits, unsafe=not is_sure)


def _differs(file: File, a: ast.expr, b: ast.expr) -> bool:
    x, y = file.value(a), file.value(b)
    if not (x.is_tensor and y.is_tensor):
        return False
    if x.is_column and x.rank != 1 and y.rank == 1:
        return bool(file.torch.predates(Change.EQUAL_COUNTS)) or not _adds_axis(file, a)
    return _repeats_batch(file, a) and not _joins(file, b)


def _adds_axis(file: File, node: ast.expr) -> bool:
    """Then broadcasting is meant."""
    callees = (getattr(origin, "func", None) for origin in origins(file.module, node))
    return any(getattr(callee, "attr", "") in ("view", "unsqueeze") for callee in callees)


def _joins(file: File, node: ast.expr) -> list[ast.Call]:
    calls = (origin for origin in origins(file.module, node) if isinstance(origin, ast.Call))
    return [call for call in calls if file.name(call.func) == "torch.cat" and call.args]


def _repeats_batch(file: File, node: ast.expr) -> bool:
    for call in _joins(file, node):
        parts = getattr(call.args[0], "elts", [])
        axis = [*map(literal, call.args[1:]), *(literal(k.value) for k in call.keywords), 0][0]
        if axis == 0 and len(parts) > 1 and all(is_same(part, parts[0]) for part in parts):
            return True
    return False
