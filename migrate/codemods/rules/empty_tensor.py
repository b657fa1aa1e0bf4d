"""Up to PyTorch 0.3 only an empty tensor had no axes; since 0.4 only a scalar has none."""

import ast
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import is_argument_of
from migrate.codemods.index.module import literal
from migrate.codemods.registry import Example, if_old, rule


@rule(
    "NUM010",
    Example(
        """
        is_empty = scores.dim() == 0
        if boxes.size():
            draw(boxes)
        """,
        """
        is_empty = scores.numel() == 0
        if boxes.numel():
            draw(boxes)
        """,
    ),
    when=if_old,
    prefilter=("dim", "size"),
)
def check(file: File) -> Iterator[Match]:
    """`x.dim() == 0`, `len(x.size()) == 0` and `if x.size():` as tests for an empty tensor.

    If the version is open, `if x.size():` is reported, since it is true of any empty tensor now.
    """
    was_bare, message = file.torch.predates(Change.EMPTY_TENSOR), "An empty tensor has axes now."
    for call, method in file.method_calls("dim", "ndimension", "size"):
        if call.args or was_bare is False:
            continue
        test: ast.AST = call
        edits = [file.rename(method, "numel")]
        if method.attr == "size" and is_argument_of(file.module, call, "len"):
            test = file.module.parent(call)
            edits = [file.replace(test, f"{file.atom(method.value)}.numel()")]
        is_count = method.attr != "size" or test is not call
        if not (_is_condition(file, test) or (is_count and _meets_zero(file, test))):
            continue
        value = file.value(method.value)
        is_own = file.project.has_method(method.attr) or not (is_count or file.is_about_torch)
        if not (value.is_tensor or (value.may_be_tensor and not is_own)):
            continue
        if was_bare:
            # Queues and graphs have a `size()` too.
            yield Match(call, message, edits, unsafe=not (is_count or value.is_tensor))
        elif not is_count:
            yield Match(call, f"{message} If this asks for elements, write `numel()`.")


def _meets_zero(file: File, node: ast.AST) -> bool:
    test = file.module.parent(node)
    return isinstance(test, ast.Compare) and literal(test.comparators[0]) == 0


def _is_condition(file: File, node: ast.AST) -> bool:
    parent = file.module.parent(node)
    if isinstance(parent, ast.BoolOp):
        return _is_condition(file, parent)
    is_negated = isinstance(getattr(parent, "op", None), ast.Not)
    return is_negated or getattr(parent, "test", None) is node
