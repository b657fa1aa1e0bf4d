"""Comparisons gave uint8 before PyTorch 1.2, and uint8 is no longer taken as a mask."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.module import last_name, literal
from migrate.codemods.index.tensors import TORCH_ONLY
from migrate.codemods.registry import Example, rule, unless_current
from migrate.codemods.versions import ASK_FOR_VERSION

_TAKE_A_MASK = [
    name + suffix
    for name in ("masked_fill", "masked_scatter", "masked_select")
    for suffix in ("", "_")
]
_MASKS = {"mask", "mask or byte"}
_ASK = ("astype", "sum", "any", "all", "mean", "nonzero")  # the same for either type
_NAMED_MASK = re.compile(r"(?i)mask(?!ed)")
_COUNTED = "Masks were uint8, so adding them counted; on bool it is a logical or."


@rule(
    "NUM004",
    Example(
        """
        real = 1 - tokens.eq(0)
        level = x.gt(0) + x.gt(2)
        y = x.masked_fill(torch.ByteTensor([1, 0]), 0)
        """,
        """
        real = ~tokens.eq(0)
        level = x.gt(0).byte() + x.gt(2).byte()
        y = x.masked_fill(torch.ByteTensor([1, 0]).bool(), 0)
        """,
    ),
    when=unless_current,
    prefilter=("torch", "mask", "numpy", "eq", "gt", "lt", "ne", "ge", "le"),
)
def check(file: File) -> Iterator[Match]:
    """Byte masks, and arithmetic on the result of a comparison.

    `1 - mask` becomes `~mask`, masks that are added or subtracted become uint8 again, and a uint8
    tensor that serves as a mask gets `.bool()`. One that goes to NumPy becomes uint8 again. Only
    values known to be masks are changed; one that is merely named like a mask is reported.
    """
    was_byte = file.torch.predates(Change.BYTE_MASKS)
    if was_byte is False:
        return
    module = file.module
    for node in module.nodes(ast.BinOp):
        if isinstance(node.op, ast.Add | ast.Sub):
            yield from _sum(file, node, node.left, node.right)
    if not file.torch.is_old:
        return
    for operation in file.operations("add"):
        if len(operation.arguments) == 1:
            yield from _sum(file, operation.call, operation.tensor, operation.arguments[0])
    for update in module.nodes(ast.AugAssign):
        yield from _update(file, update)
    yield from _bytes_as_masks(file)
    for call, method in file.method_calls("numpy"):
        if file.value(method.value).dtype == "mask" and file.module.attribute_of(call) not in _ASK:
            message = "A mask became a uint8 array, which counts when added; now it is a bool one."
            if was_byte:
                yield Match(call, message, file.append(method.value, ".byte()"))
            else:
                yield Match(call, f"{message} {ASK_FOR_VERSION}")


def _is_mask(file: File, node: ast.expr, whole: ast.AST) -> bool:
    value = file.value(node)
    is_used_as_tensor = file.module.attribute_of(whole) in TORCH_ONLY
    if value.dtype not in _MASKS or value.may_be_number:
        return False
    return value.is_tensor or (value.may_be_tensor and is_used_as_tensor)


def _may_be_mask(file: File, node: ast.expr) -> bool:
    value = file.value(node)
    is_named_so = value.dtype is None and bool(_NAMED_MASK.search(last_name(node)))
    is_among_tensors = value.is_tensor or (value.may_be_tensor and file.is_about_torch)
    return is_among_tensors and (is_named_so or value.dtype in _MASKS)


def _is_inversion(file: File, node: ast.expr) -> bool:
    return (
        isinstance(node, ast.BinOp)
        and isinstance(node.op, ast.Sub)
        and literal(node.left) == 1
        and file.value(node.right).dtype == "mask"
        and _is_mask(file, node.right, node)
    )


def _sum(file: File, node: ast.expr, left: ast.expr, right: ast.expr) -> Iterator[Match]:
    is_difference = isinstance(getattr(node, "op", None), ast.Sub)
    if is_difference and literal(left) == 1 and file.value(right).dtype != "mask or byte":
        if _is_inversion(file, node):
            edit = file.replace_by_operation(node, f"~{file.atom(right)}")
            yield Match(node, "A mask is bool now, and is inverted with `~`.", [edit])
        elif file.torch.is_old and _may_be_mask(file, right):
            yield Match(
                node, f"If `{ast.unparse(right)}` comes from a comparison, write `~` for `1 -`."
            )
        return
    if not is_difference and (isinstance(right, ast.Constant) or not _may_be_mask(file, left)):
        return
    masks = [side for side in (left, right) if _is_mask(file, side, node)]
    if masks and {file.value(left).dtype, file.value(right).dtype} <= _MASKS:
        masks = [left, right]
    elif not is_difference:
        masks = []
    edits = [edit for mask in masks for edit in file.append(mask, ".byte()")]
    if masks and is_difference:
        yield Match(node, "Masks are bool now, which cannot be subtracted.", edits)
    elif masks and file.torch.predates(Change.BYTE_MASKS):
        yield Match(node, _COUNTED, edits)
    elif masks and file.torch.is_old:
        yield Match(node, f"{_COUNTED} {ASK_FOR_VERSION}")
    elif file.torch.is_old and _may_be_mask(file, left) and _may_be_mask(file, right):
        yield Match(node, f"{_COUNTED} If these come from comparisons, call `.byte()` on them.")


def _update(file: File, node: ast.AugAssign) -> Iterator[Match]:
    if not isinstance(node.op, ast.Add | ast.Sub) or not _is_mask(file, node.value, node):
        return
    before = file.inference.before(file.module, node)
    if before.dtype not in _MASKS or not before.is_tensor:
        if before.dtype is None and _may_be_mask(file, node.target):
            yield Match(node, f"{_COUNTED} If this starts as a comparison, call `.byte()` on it.")
        return
    if not file.torch.predates(Change.BYTE_MASKS) or not isinstance(node.target, ast.Name):
        yield Match(node, f"{_COUNTED} If it should count, start from `.byte()`.")
        return
    name, sign = node.target.id, "+" if isinstance(node.op, ast.Add) else "-"
    code = f"{name} = {name}.byte() {sign} {file.atom(node.value)}.byte()"
    yield Match(node, _COUNTED, [file.replace(node, code)])


def _bytes_as_masks(file: File) -> Iterator[Match]:
    module = file.module
    makes_bytes = any(map(file.project.mentions, ("ByteTensor", "byte")))
    required = [operation.argument(0, "mask") for operation in file.operations(*_TAKE_A_MASK)]
    required += [call.args[0] for call, _ in file.calls("torch.where") if len(call.args) == 3]
    places = [(mask, makes_bytes) for mask in required if mask]
    for node in (
        module.nodes(ast.Subscript) if makes_bytes or file.project.mentions("uint8") else ()
    ):
        indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        places += [
            (index, False) for index in indices if not isinstance(index, ast.Slice | ast.Constant)
        ]
    places += [
        (n.operand, False) for n in module.nodes(ast.UnaryOp) if isinstance(n.op, ast.Invert)
    ]
    for mask, if_unknown in places:
        value = file.value(mask)
        is_inverted = isinstance(mask, ast.UnaryOp) or _is_inversion(file, mask)
        is_byte = (
            value.is_always_tensor and value.dtype in ("byte", "mask or byte") and value.rank != 0
        )
        if not is_inverted and (is_byte or (if_unknown and value.dtype is None)):
            yield Match(mask, "A mask has to be bool now.", file.append(mask, ".bool()"))
