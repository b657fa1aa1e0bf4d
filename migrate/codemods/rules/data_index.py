"""Since PyTorch 0.4 a reduction gives a tensor without axes, which cannot be indexed."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.edits import Edit
from migrate.codemods.file import File, keyword
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import is_argument_of
from migrate.codemods.index.flow import definitions, origins
from migrate.codemods.index.module import last_name, literal
from migrate.codemods.registry import Example, rule, unless_current

_LOSS = re.compile(r"(?i)(^|_)(loss|err|cost|criterion|crit)(?!es|s$|ors)|(loss|criterion)$")
_HAS_SCALAR = re.compile(r"(?i)loss|err|cost|crit|sum\(|mean\(|norm\(")
_UNREDUCED = re.compile(r"""reduce\s*=\s*False|reduction\s*=\s*['"]none""")


@rule(
    "API004",
    Example(
        """
        loss = F.mse_loss(output, target)
        total += loss.data[0]
        """,
        """
        loss = F.mse_loss(output, target)
        total += loss.item()
        """,
    ),
    when=unless_current,
    needles=(".data", ".cpu()", ".numpy()", "loss[0]", "Loss"),
)
def check(file: File) -> Iterator[Match]:
    """`.data[0]` on a scalar.

    It becomes `.item()` on a full reduction, a loss, or a value whose `backward()` is called. On a
    row or a batch it is an index and stays. Where the shape is unknown it is reported.
    """
    may_be_old = file.torch.before("0.4") is not False and file.project.mentions("torch")
    scalars = set(scalar_reads(file, by_name=file.torch.is_old))
    for node, tensor in _reads(file):
        if node in scalars:
            start, end = file.outer_span(tensor)[1], file.module.span(node)[1]
            yield Match(node, "A scalar is read with `.item()` now.", [Edit(start, end, ".item()")])
        elif last_name(node.value) == "data" and node.value is not tensor and may_be_old:
            yield from _element(file, node, tensor)


def _element(file: File, node: ast.Subscript, tensor: ast.expr) -> Iterator[Match]:
    value = file.value(tensor)
    if _is_used_as_tensor(file, node) or not value.may_be_tensor:
        return
    was_number = value.rank == 1 and value.is_tensor and file.torch.before("0.4")
    if was_number and not is_argument_of(file.module, node, "float", "int"):
        yield Match(node, "An element was a Python number.", file.append(node, ".item()"))
    elif value.rank is None and last_name(tensor) not in ("weight", "bias", "self"):
        yield Match(node, f"If `{ast.unparse(tensor)}` is a scalar, read it with `.item()`.")


def _reads(file: File) -> Iterator[tuple[ast.Subscript, ast.expr]]:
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
    for node, tensor in _reads(file):
        if ".data" not in file.code(node)[len(file.code(tensor)) :]:
            is_worth_asking = tensor is not node.value or _is_named_loss(file, tensor)
            if file.torch.is_old and is_worth_asking:
                value = file.value(tensor)
                yield from [node] if value.is_tensor and value.rank == 0 else []
            continue
        value = file.value(tensor)
        if not value.may_be_tensor:
            continue
        is_open = value.rank is None and not _is_used_as_tensor(file, node)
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


def _is_used_as_tensor(file: File, node: ast.Subscript) -> bool:
    parent = file.module.parent(node)
    return isinstance(parent, ast.Attribute | ast.Subscript) and parent.value is node
