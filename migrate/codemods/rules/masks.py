"""Comparisons gave uint8 before PyTorch 1.2, and uint8 is no longer taken as a mask."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import assigned_value, definitions, origins
from migrate.codemods.index.module import last_name, literal
from migrate.codemods.index.project import Project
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
    tensor that serves as a mask gets `.bool()`. One that goes to NumPy, or is given other values
    than 0 and 1, becomes uint8 again. Only values known to be masks are changed; one that is merely
    named like a mask is reported.
    """
    yield from _bytes_as_masks(file)
    was_byte = file.torch.predates(Change.BYTE_MASKS)
    if was_byte is False:
        return
    module = file.module
    for node in module.nodes(ast.BinOp):
        if isinstance(node.op, ast.Add | ast.Sub):
            yield from _sum(file, node, node.left, node.right)
    for operation in file.operations("add"):
        if len(operation.arguments) == 1:
            yield from _sum(file, operation.call, operation.tensor, operation.arguments[0])
    for update in module.nodes(ast.AugAssign):
        yield from _update(file, update)
    yield from _masks_given_values(file)
    if not file.torch.is_old:
        return
    yield from _masks_stored_in_bytes(file)
    for call, method in file.method_calls("numpy"):
        if file.value(method.value).dtype == "mask" and file.module.attribute_of(call) not in _ASK:
            message = "A mask became a uint8 array, which counts when added; now it is a bool one."
            if was_byte:
                yield Match(call, message, file.append(method.value, ".byte()"))
            else:
                yield Match(call, f"{message} {ASK_FOR_VERSION}")


def _masks_stored_in_bytes(file: File) -> Iterator[Match]:
    """An assignment through a tensor of indices needs equal dtypes."""
    for node in file.module.nodes(ast.Assign):
        target = node.targets[0]
        if len(node.targets) > 1 or not isinstance(target, ast.Subscript):
            continue
        if not isinstance(target.slice, ast.Name) or not _is_mask(file, node.value, node):
            continue
        owner, index = file.value(target.value), file.value(target.slice)
        if owner.is_tensor and owner.dtype == "byte" and index.may_be_tensor:
            edits = file.append(node.value, ".byte()")
            yield Match(node.value, "A mask is bool now, and what it goes into is uint8.", edits)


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
    elif masks:
        yield Match(node, f"{_COUNTED} {ASK_FOR_VERSION}")
    elif file.torch.is_old and _may_be_mask(file, left) and _may_be_mask(file, right):
        yield Match(node, f"{_COUNTED} If these come from comparisons, call `.byte()` on them.")


def _update(file: File, node: ast.AugAssign) -> Iterator[Match]:
    if not isinstance(node.op, ast.Add | ast.Sub) or not _is_mask(file, node.value, node):
        return
    before = file.inference.before(file.module, node)
    if before.dtype not in _MASKS or not before.is_tensor:
        if before.dtype is None and file.torch.is_old and _may_be_mask(file, node.target):
            yield Match(node, f"{_COUNTED} If this starts as a comparison, call `.byte()` on it.")
        return
    if not file.torch.predates(Change.BYTE_MASKS) or not isinstance(node.target, ast.Name):
        yield Match(node, f"{_COUNTED} If it should count, start from `.byte()`.")
        return
    name, sign = node.target.id, "+" if isinstance(node.op, ast.Add) else "-"
    code = f"{name} = {name}.byte() {sign} {file.atom(node.value)}.byte()"
    yield Match(node, _COUNTED, [file.replace(node, code)])


def _masks_given_values(file: File) -> Iterator[Match]:
    """As in `kind = overlap > 0.3`, and then `kind[best] = 2`."""
    module = file.module
    writes: list[tuple[ast.expr, ast.expr]] = [
        (target.value, statement.value)
        for statement in module.nodes(ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Subscript)
    ]
    fills = file.operations("fill_", "masked_fill_", "index_fill_", "mul_")
    writes += [(fill.tensor, fill.arguments[-1]) for fill in fills if fill.arguments]
    sources = {
        source: None
        for tensor, value in writes
        if isinstance(number := literal(value), int | float) and number not in (0, 1)
        if _is_mask(file, tensor, tensor)
        for source in origins(module, tensor)
        if file.value(source).dtype == "mask"
    }
    message = "This mask is given values other than 0 and 1, which a bool tensor cannot hold."
    for source in sources:
        # `.byte()` copies, so it goes only on a mask that is made right here.
        is_new = isinstance(source, ast.Compare | ast.BinOp) or (
            last_name(getattr(source, "func", None)) in ("eq", "ne", "lt", "le", "gt", "ge")
        )
        if is_new and file.torch.predates(Change.BYTE_MASKS):
            yield Match(source, message, file.append(source, ".byte()"))
        else:
            yield Match(source, f"{message} If they should stay, make it with `.byte()`.")


def _bytes_as_masks(file: File) -> Iterator[Match]:
    message = "A mask has to be bool now."
    required = [operation.argument(0, "mask") for operation in file.operations(*_TAKE_A_MASK)]
    required += [call.args[0] for call, _ in file.calls("torch.where") if len(call.args) == 3]
    makes_bytes = any(map(file.project.mentions, ("ByteTensor", "byte")))
    # Where nothing shows the code's age, a mask of unknown type needs a clearer sign.
    for mask in filter(None, required):
        if isinstance(mask, ast.UnaryOp) or _is_inversion(file, mask):
            continue
        if _is_byte(file, mask):
            yield Match(mask, message, file.append(mask, ".bool()"))
        elif (
            makes_bytes
            and file.value(mask).dtype is None
            and (file.torch.is_past or file.project.remembered(_makes_byte_masks))
        ):
            yield Match(mask, message, file.append(mask, ".bool()"), unsafe=not file.torch.is_past)
    if file.torch.is_past and (makes_bytes or file.project.mentions("uint8")):
        for node in file.module.nodes(ast.Subscript):
            for index in node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]:
                is_other = isinstance(index, ast.Slice | ast.Constant | ast.UnaryOp)
                if not is_other and not _is_inversion(file, index) and _is_byte(file, index):
                    yield Match(index, message, file.append(index, ".bool()"))
                elif isinstance(node.ctx, ast.Store) and _is_sometimes_byte(file, index):
                    yield Match(index, message, file.append(index, ".bool()"), unsafe=True)
    yield from _inverted_bytes(file, required)


def _inverted_bytes(file: File, masks: list[ast.expr | None]) -> Iterator[Match]:
    was_logical = file.torch.predates(Change.BYTE_INVERSION)
    for node in file.module.nodes(ast.UnaryOp):
        if not isinstance(node.op, ast.Invert) or not _is_byte(file, node.operand):
            continue
        message = Change.BYTE_INVERSION.description
        if was_logical or (was_logical is None and file.torch.is_old):
            yield Match(node.operand, message, file.append(node.operand, ".bool()"))
        elif was_logical is None or node in masks:
            yield Match(node, f"{message} If this is a mask, call `.bool()` before `~`.")


def _is_byte(file: File, node: ast.expr) -> bool:
    value = file.value(node)
    return value.is_always_tensor and value.dtype in ("byte", "mask or byte") and value.rank != 0


def _is_sometimes_byte(file: File, node: ast.expr) -> bool:
    """Whether a name of unknown type holds uint8 on one of the ways here, or a copy of that."""
    if not isinstance(node, ast.Name) or file.value(node).dtype is not None:
        return False
    sources: list[ast.expr] = [node]
    for source in sources:
        found = []
        if isinstance(source, ast.Name):
            found = [assigned_value(file.module, b) for b in definitions(file.module, source)]
        elif last_name(getattr(source, "func", None)) in ("clone", "cuda", "cpu", "detach"):
            found = [getattr(getattr(source, "func", None), "value", None)]
        sources += [value for value in found if value and value not in sources]
    return any(_is_byte(file, source) for source in sources)


def _makes_byte_masks(project: Project) -> bool:
    """Whether there is a statement such as `mask = x.byte()` or `future = ones.triu().byte()`."""
    return any(
        last_name(part) in ("triu", "tril") or _NAMED_MASK.search(last_name(part))
        for word in ("byte", "ByteTensor")
        for module, node in project.named(word)
        if isinstance(statement := module.statement(node), ast.Assign | ast.Return)
        for part in ast.walk(statement)
    )
