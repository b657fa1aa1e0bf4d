"""Finds `x[0]` and `x.data[0]` on scalars, which worked only before PyTorch 0.4."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.context import File, keyword
from migrate.codemods.index.flow import definitions, origins
from migrate.codemods.index.module import last_name, literal

_LOSS = re.compile(r"(?i)(^|_)(loss|err|cost|criterion|crit)(?!es|s$|ors)|(loss|criterion)$")
_HAS_SCALAR = re.compile(r"(?i)loss|err|cost|crit|sum\(|mean\(|norm\(")
_UNREDUCED = re.compile(r"""reduce\s*=\s*False|reduction\s*=\s*['"]none""")


def first_element_reads(file: File) -> Iterator[tuple[ast.Subscript, ast.expr]]:
    """Each `x[0]`, with `x` less any `.data`, `.cpu()` and `.numpy()`."""
    for node in file.module.nodes(ast.Subscript):
        if literal(node.slice) != 0 or not isinstance(node.ctx, ast.Load):
            continue
        tensor = node.value
        while isinstance(step := getattr(tensor, "func", tensor), ast.Attribute):
            if step.attr not in (("data",) if step is tensor else ("cpu", "numpy", "tolist")):
                break
            tensor = step.value
        yield node, tensor


def scalar_reads(file: File, *, by_name: bool) -> Iterator[ast.Subscript]:
    for node, tensor in first_element_reads(file):
        if ".data" not in file.code(node)[len(file.code(tensor)) :]:
            is_worth_asking = tensor is not node.value or _is_named_loss(file, tensor)
            if file.torch.is_old and is_worth_asking:
                value = file.value(tensor)
                yield from [node] if value.is_tensor and value.rank == 0 else []
            continue
        value = file.value(tensor)
        if not value.may_be_tensor:
            continue
        is_open = value.rank is None and not is_used_as_tensor(file, node)
        is_loss = is_open and (
            _is_backed(file, tensor) or (by_name and _is_named_loss(file, tensor))
        )
        if value.rank == 0 or is_loss:
            yield node


def _is_backed(file: File, tensor: ast.expr) -> bool:
    """`backward()` without a gradient works on a single element only."""
    module = file.module
    return any(
        not call.args
        and not keyword(call, "gradient")
        and module.scope(call) is module.scope(tensor)
        and file.code(method.value) == file.code(tensor)
        for call, method in file.method_calls("backward")
    )


def _is_named_loss(file: File, tensor: ast.expr) -> bool:
    """Safe to go by, since `.item()` raises on more than one element."""
    if _UNREDUCED.search(file.module.text) or not file.project.mentions("torch"):
        return False
    sources = [tensor, *origins(file.module, tensor)]
    formulas = (source for source in sources if isinstance(source, ast.BinOp))
    if not all(_HAS_SCALAR.search(file.code(formula)) for formula in formulas):
        return False  # as in `loss = (output - target) ** 2`
    for binding in definitions(file.module, tensor) if isinstance(tensor, ast.Name) else ():
        if isinstance(loop := file.module.parent(binding), ast.For | ast.comprehension):
            sources.append(ast.Name(last_name(loop.iter).removesuffix("es")))
    return any(_LOSS.search(last_name(getattr(source, "func", source))) for source in sources)


def is_used_as_tensor(file: File, node: ast.Subscript) -> bool:
    parent = file.module.parent(node)
    return isinstance(parent, ast.Attribute | ast.Subscript) and parent.value is node
