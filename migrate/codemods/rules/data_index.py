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
    needles=("[0]",),
)
def check(file: File) -> Iterator[Match]:
    """`.data[0]` on a scalar.

    It becomes `.item()` on a full reduction, a loss, or a value whose `backward()` is called. On a
    row or a batch it is an index and stays. Where the shape is unknown it is reported.
    """
    scalars = set(scalar_reads(file))
    for node, tensor in _reads(file):
        value = file.value(tensor)
        if node in scalars:
            start, end = file.outer_span(tensor)[1], file.module.span(node)[1]
            yield Match(node, "A scalar is read with `.item()` now.", [Edit(start, end, ".item()")])
        elif not file.torch.before("0.4") or _is_settled(file, node) or node.value is tensor:
            continue
        elif value.rank == 1 and value.is_tensor and _is_direct(node):
            yield Match(node, "An element was a Python number.", file.append(node, ".item()"))
        elif value.rank is None and value.may_be_tensor and not _is_known_otherwise(file, tensor):
            yield Match(node, f"If `{ast.unparse(tensor)}` is a scalar, read it with `.item()`.")


def _is_direct(node: ast.Subscript) -> bool:
    return last_name(node.value) == "data"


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


def scalar_reads(file: File) -> Iterator[ast.Subscript]:
    for node, tensor in _reads(file):
        is_unwrapped = ".data" in file.code(node)[len(file.code(tensor)) :]
        if not is_unwrapped and not file.torch.before("0.4"):
            continue
        value = file.value(tensor)
        if value.rank == 0 and (value.is_tensor or (is_unwrapped and value.may_be_tensor)):
            yield node
        elif (
            is_unwrapped
            and value.rank is None
            and value.may_be_tensor
            and not _is_settled(file, node, casts=False)
        ):
            if _is_backed(file, tensor) or _is_named_loss(file, tensor):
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
    for binding in definitions(file.module, tensor) if isinstance(tensor, ast.Name) else ():
        if isinstance(loop := file.module.parent(binding), ast.For | ast.comprehension):
            sources.append(ast.Name(last_name(loop.iter).removesuffix("es")))
    return any(_LOSS.search(last_name(getattr(source, "func", source))) for source in sources)


def _is_settled(file: File, node: ast.Subscript, *, casts: bool = True) -> bool:
    """Whether the result is used as a tensor, or turned into a number anyway."""
    parent = file.module.parent(node)
    is_indexed = isinstance(parent, ast.Subscript) and parent.value is node
    is_cast = (
        casts
        and is_argument_of(file.module, node, "float", "int")
        and file.value(node.value).rank == 1
    )
    return is_indexed or is_cast or isinstance(parent, ast.Attribute)


def _is_known_otherwise(file: File, tensor: ast.expr) -> bool:
    return last_name(tensor) in ("weight", "bias", "self") or not file.project.mentions("torch")
