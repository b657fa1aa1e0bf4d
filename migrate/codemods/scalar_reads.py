"""Finds `x[0]` and `x.data[0]` on scalars, which worked only before PyTorch 0.4."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.context import File, keyword
from migrate.codemods.index.flow import definitions, origins
from migrate.codemods.index.module import is_name, is_same, last_name, literal

_LOSS = re.compile(r"(?i)(^|_)(loss|err|cost|criterion|crit)(?!es|s$|ors)|(loss|criterion)$")
_HAS_SCALAR = re.compile(r"(?i)loss|err|cost|crit|^(sum|mean|norm)$")


def first_element_reads(file: File) -> Iterator[tuple[ast.Subscript, ast.expr, bool]]:
    """Each `x[0]`, with `x` less any `.data`, `.cpu()` and `.numpy()`, and if it had `.data`."""
    for node in file.module.nodes(ast.Subscript):
        if literal(node.slice) != 0 or not isinstance(node.ctx, ast.Load):
            continue
        tensor, has_data = node.value, False
        if isinstance(tensor, ast.Call) and is_name(tensor.func, "list") and len(tensor.args) == 1:
            continue
        while isinstance(step := getattr(tensor, "func", tensor), ast.Attribute):
            if step.attr not in (("data",) if step is tensor else ("cpu", "numpy", "tolist")):
                break
            tensor, has_data = step.value, has_data or step.attr == "data"
        yield node, tensor, has_data


def scalar_reads(file: File, *, by_name: bool) -> Iterator[ast.Subscript]:
    by_name = by_name and bool(file.project.mentions("torch")) and not _has_unreduced_loss(file)
    for node, tensor, has_data in first_element_reads(file):
        if not has_data:
            if file.torch.is_old and last_name(tensor) != "shape":
                value = file.value(tensor)
                yield from [node] if value.is_tensor and value.rank == 0 else []
            continue
        value = file.value(tensor)
        if not value.may_be_tensor:
            continue
        is_open = value.rank is None and not file.module.step_from(node)
        is_loss = is_open and (
            _is_backed(file, tensor) or (by_name and _is_named_loss(file, tensor))
        )
        if value.rank == 0 or is_loss:
            yield node


def _is_backed(file: File, tensor: ast.expr) -> bool:
    """`backward()` without a gradient works on a single element only."""
    module = file.module
    return any(
        (call := module.call_of(method))
        and not call.args
        and not keyword(call, "gradient")
        and is_same(getattr(method, "value", method), tensor)
        and module.scope(call) is module.scope(tensor)
        for method in module.named_in(module.scope(tensor), "backward")
    )


def _has_unreduced_loss(file: File) -> bool:
    options = ((option.arg, literal(option.value)) for option in file.module.nodes(ast.keyword))
    return any(option in (("reduce", False), ("reduction", "none")) for option in options)


def _is_named_loss(file: File, tensor: ast.expr) -> bool:
    """Safe to go by, since `.item()` raises on more than one element."""
    sources = [tensor, *origins(file.module, tensor)]
    for formula in (source for source in sources if isinstance(source, ast.BinOp)):
        if not any(_HAS_SCALAR.search(last_name(part)) for part in ast.walk(formula)):
            return False  # as in `loss = (output - target) ** 2`
    names = [last_name(getattr(source, "func", source)) for source in sources]
    holders = [tensor.value] if isinstance(tensor, ast.Subscript) else []
    for binding in definitions(file.module, tensor) if isinstance(tensor, ast.Name) else ():
        loop = next(up for up in file.module.ancestors(binding) if not isinstance(up, ast.Tuple))
        if isinstance(loop, ast.For | ast.comprehension):
            rows = getattr(loop.iter, "func", None)
            holders.append(rows.value if isinstance(rows, ast.Attribute) else loop.iter)
    names += [last_name(holder).removesuffix("es") for holder in holders if _is_many(holder)]
    if isinstance(tensor, ast.Subscript) and isinstance(key := literal(tensor.slice), str):
        names.append(key if file.value(tensor.value).is_dict else "")
    return any(map(_LOSS.search, names))


def _is_many(holder: ast.expr) -> bool:
    return bool(re.search(r"(?i)(losses|_dict|_list)$", last_name(holder)))
