"""Since PyTorch 0.4 a reduction gives a tensor without axes, which cannot be indexed."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.analysis.gradient_paths import Fate, fate
from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import is_argument_of
from migrate.codemods.index.flow import definitions, lineage, origins
from migrate.codemods.index.module import last_name, literal
from migrate.codemods.registry import Example, rule, unless_current
from migrate.codemods.scalar_reads import first_element_reads, scalar_reads

_MESSAGE = "A scalar is read with `.item()` now."
_PER_SAMPLE = re.compile(r"(?i)model|net|coder|gener|^(max|min|topk|sort|multinomial|.*softmax)$")
_BATCH = re.compile(r"(?i)im(age|g)|^(in|out)puts?$|batch|feat|box|[^s]s$")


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
    prefilter=("0",),
)
def check(file: File) -> Iterator[Match]:
    """`.data[0]` and `[0]` on a scalar.

    It becomes `.item()` on a full reduction, a loss, or a value whose `backward()` is called, also
    after a way through lists, dicts and attributes. On a row or a batch it is an index and stays.
    Where the shape is unknown, `--unsafe-fixes` writes `.item()`, which raises on anything longer.
    A scalar whose gradient is needed only loses its index.
    """
    may_be_old = file.torch.predates(Change.SCALARS) is not False and file.project.mentions("torch")
    # Code that ran on a release which refuses to index a scalar means an index.
    by_name = file.torch.is_old and file.torch.predates(Change.SCALAR_INDEX) is not False
    scalars = set(scalar_reads(file, by_name=by_name))
    for node, tensor, _ in first_element_reads(file):
        if node in scalars and _stays_a_tensor(file, node, tensor):
            yield Match(node, "A scalar has no index now.", file.replace_steps(tensor, node, ""))
        elif node in scalars:
            edits = file.replace_steps(tensor, node, ".item()")
            yield Match(node, _MESSAGE, edits, retypes=True)
        elif last_name(node.value) == "data" and node.value is not tensor and may_be_old:
            yield from _element(file, node, tensor)
        elif may_be_old and file.torch.is_old and _is_unwrapped_number(file, node):
            yield Match(node, f"If `{ast.unparse(tensor)}` is a scalar, read it with `.item()`.")
    for call, _ in file.calls("builtins.list") if file.torch.is_old else ():
        first = file.module.parent(call)
        if isinstance(first, ast.Subscript) and literal(first.slice) == 0 and len(call.args) == 1:
            value = file.value(call.args[0])
            is_likely = value.rank is None and value.is_data and _is_used_as_number(file, first)
            if is_likely or (value.rank == 0 and (value.is_tensor or value.is_data)):
                edit = file.replace(first, f"{file.atom(call.args[0])}.item()")
                yield Match(first, _MESSAGE, [edit], unsafe=is_likely, retypes=True)


def _stays_a_tensor(file: File, node: ast.Subscript, tensor: ast.expr) -> bool:
    """The element of a Variable was a Variable, with the gradient that `.item()` would lose."""
    if node.value is not tensor or file.value(tensor).is_data:
        return False
    module = file.module
    is_result = isinstance(module.statement(node), ast.Return) and (
        getattr(module.scope(node), "name", "") == "forward"
    )
    return (
        is_result
        or any(map(module.attribute_of, file.reads_of(node)))
        or fate(file.project, module, node) is Fate.BACKWARD
    )


def _is_unwrapped_number(file: File, node: ast.Subscript) -> bool:
    """As in `error = f().data`, and later `error[0] > 0`."""
    value = file.value(node.value)
    if _is_loss_in_numpy(file, node.value):
        return True
    is_open = value.is_data and value.rank is None and value.may_be_tensor
    return isinstance(node.value, ast.Name) and is_open and _is_used_as_number(file, node)


def _is_loss_in_numpy(file: File, array: ast.expr) -> bool:
    """As in `total += loss.data`, and later `total.cpu().numpy()[0]`."""
    if last_name(getattr(array, "func", None)) != "numpy" or file.value(array).rank:
        return False
    module = file.module
    parts = lineage(module, array)
    for name in [part for part in parts if isinstance(part, ast.Name)]:
        updates = map(module.parent, definitions(module, name))
        parts += [update.value for update in updates if isinstance(update, ast.AugAssign)]
    return any(
        isinstance(part, ast.Attribute) and part.attr == "data" and "loss" in last_name(part.value)
        for part in parts
    )


def _is_used_as_number(file: File, node: ast.expr) -> bool:
    is_compared = isinstance(file.module.parent(node), ast.Compare)
    return is_compared or is_argument_of(file.module, node, "print", "format")


def _element(file: File, node: ast.Subscript, tensor: ast.expr) -> Iterator[Match]:
    value = file.value(tensor)
    if file.module.step_from(node) or not value.may_be_tensor:
        return
    was_number = value.rank == 1 and value.is_tensor and file.torch.predates(Change.SCALARS)
    is_converted = is_argument_of(file.module, node, "float", "int")
    if was_number and not is_converted:
        yield Match(
            node, "An element was a Python number.", file.append(node, ".item()"), retypes=True
        )
    if value.rank is not None or last_name(tensor) in ("weight", "bias", "self"):
        return
    if not (value.is_tensor or file.is_about_torch):
        return
    message = f"If `{ast.unparse(tensor)}` is a scalar, read it with `.item()`."
    if not file.torch.is_old:
        yield Match(node, message)
    elif is_converted:  # right for a scalar and for a vector, and nothing else could be converted
        edits = file.replace_steps(tensor, node, ".flatten()[0]")
        yield Match(node, message, edits, unsafe=not value.is_tensor)
    elif _may_be_batch(file, node, tensor):
        yield Match(node, message)
    else:
        edits = file.replace_steps(tensor, node, ".item()")
        yield Match(node, message, edits, unsafe=True, retypes=True)


def _may_be_batch(file: File, node: ast.Subscript, tensor: ast.expr) -> bool:
    """Whether the element is used as a tensor, or comes from what gives a row for each sample."""
    module = file.module
    for read in file.reads_of(node):
        callee = getattr(module.parent(read), "func", None)
        if module.step_from(read) or (callee and file.name(callee).startswith("torch")):
            return True
    sources = (
        getattr(o, "value", o) if isinstance(o, ast.Subscript) else o
        for o in origins(module, tensor)
    )
    return bool(_BATCH.search(last_name(tensor))) or any(
        _PER_SAMPLE.search(last_name(getattr(source, "func", None)))
        or isinstance(getattr(source, "op", None), ast.Pow | ast.Sub)
        for source in sources
    )
