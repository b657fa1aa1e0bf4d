"""Since PyTorch 0.4 a reduction gives a tensor without axes, which cannot be indexed."""

import ast
from collections.abc import Iterator

from migrate.codemods.context import File
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import is_argument_of
from migrate.codemods.index.module import last_name
from migrate.codemods.registry import Example, rule, unless_current
from migrate.codemods.scalar_reads import first_element_reads, is_used_as_tensor, scalar_reads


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
    prefilter=(".data", ".cpu()", ".numpy()", "loss[0]", "Loss"),
)
def check(file: File) -> Iterator[Match]:
    """`.data[0]` on a scalar.

    It becomes `.item()` on a full reduction, a loss, or a value whose `backward()` is called. On a
    row or a batch it is an index and stays. Where the shape is unknown it is reported.
    """
    may_be_old = file.torch.before("0.4") is not False and file.project.mentions("torch")
    scalars = set(scalar_reads(file, by_name=file.torch.is_old))
    for node, tensor in first_element_reads(file):
        if node in scalars:
            start, end = file.outer_span(tensor)[1], file.module.span(node)[1]
            yield Match(node, "A scalar is read with `.item()` now.", [Edit(start, end, ".item()")])
        elif last_name(node.value) == "data" and node.value is not tensor and may_be_old:
            yield from _element(file, node, tensor)


def _element(file: File, node: ast.Subscript, tensor: ast.expr) -> Iterator[Match]:
    value = file.value(tensor)
    if is_used_as_tensor(file, node) or not value.may_be_tensor:
        return
    was_number = value.rank == 1 and value.is_tensor and file.torch.before("0.4")
    if was_number and not is_argument_of(file.module, node, "float", "int"):
        yield Match(node, "An element was a Python number.", file.append(node, ".item()"))
    elif value.rank is None and last_name(tensor) not in ("weight", "bias", "self"):
        yield Match(node, f"If `{ast.unparse(tensor)}` is a scalar, read it with `.item()`.")
