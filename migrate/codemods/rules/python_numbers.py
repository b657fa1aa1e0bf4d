"""Up to PyTorch 0.3, an element or a full reduction of a plain tensor was a Python number."""

import ast
import re
from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.context import File
from migrate.codemods.findings import Match
from migrate.codemods.index.callers import is_argument_of
from migrate.codemods.index.flow import definitions, is_changed_in_place
from migrate.codemods.index.module import last_name, literal
from migrate.codemods.index.tensors import REDUCTIONS
from migrate.codemods.registry import Example, if_old, rule

_NAMED_TABLE = re.compile(r"(?i)dict|vocab|_map$|^map_|[a-z]2[a-z]|_to_|^itos$")
_TAKE_A_KEY = ("get", "setdefault", "add", "pop", "discard", "has_key")


@rule(
    "NUM014",
    Example(
        """
        correct += output.data.max(1)[1].eq(target).sum()
        names = {0: "cat", 1: "dog"}
        print([names[label] for label in torch.LongTensor([1, 0])])
        """,
        """
        correct += output.data.max(1)[1].eq(target).sum().item()
        names = {0: "cat", 1: "dog"}
        print([names[label.item()] for label in torch.LongTensor([1, 0])])
        """,
    ),
    when=if_old,
    prefilter=("torch", "data"),
)
def check(file: File) -> Iterator[Match]:
    """Sums that were Python numbers, and elements that serve as keys.

    Both get `.item()`. A sum counts if it comes from `.data` and can have no gradient. A tensor is
    hashed by identity, so as the key of a dict or set it is never found. An element gets it too if
    it is written as text, or kept in a list while its tensor changes in place.
    """
    if file.torch.predates(Change.PYTHON_NUMBERS) is False:
        return
    for operation in file.operations(*REDUCTIONS):
        if file.value(operation.call).is_number:
            edits = file.append(operation.call, ".item()")
            yield Match(operation.call, "This was a Python number.", edits, retypes=True)
    if file.torch.predates(Change.PYTHON_NUMBERS):
        yield from _kept_elements(file)
        yield from _written_elements(file)
    for table, key in _lookups(file) if file.is_about_torch else ():
        if not isinstance(key, ast.Name | ast.Subscript | ast.Call) or not _is_table(file, table):
            continue
        value = file.value(key)
        is_element = value.rank == 0 or (value.rank is None and value.is_integer_tensor)
        # What is only named like a table may be a tensor, and `add` its sum.
        if file.value(table).kind == "unknown" and not value.is_integer_tensor:
            is_element &= isinstance(file.module.parent(key), ast.Subscript)
        if value.is_tensor and is_element and not is_argument_of(file.module, key, "int"):
            message = "An element was a Python number, and as a key it has to be one."
            edits = file.append(key, ".item()")
            if value.may_be_number:  # it may be one already, or get to be one in another file
                kind = file.builtin("int" if value.is_integer_tensor else "float", key)
                edits = file.wrap(key, f"{kind}(", ")")
            yield Match(key, message, edits, unsafe=value.rank is None, retypes=True)


def _kept_elements(file: File) -> Iterator[Match]:
    """An element that is put into a list, while its tensor goes on changing in place."""
    module = file.module
    for call, _ in file.method_calls("append"):
        element = call.args[0] if len(call.args) == 1 else None
        if not isinstance(element, ast.Subscript) or not isinstance(element.value, ast.Name):
            continue
        value = file.value(element)
        if not value.is_always_tensor or value.rank != 0 or value.needs_grad:
            continue
        bindings = [b for b in definitions(module, element.value) if isinstance(b, ast.Name)]
        if any(is_changed_in_place(module, binding) for binding in bindings):
            message = (
                "An element was a Python number. Now it is a view, which changes with its tensor."
            )
            # The element of a Variable was a view then too, and `Variable` may be gone by now.
            edits = file.append(element, ".item()")
            yield Match(element, message, edits, unsafe=not value.is_data, retypes=True)


def _written_elements(file: File) -> Iterator[Match]:
    """An element in `str(x)` or `'%s' % x`, which would now give `tensor(2)`."""
    written = [call.args[0] for call, _ in file.calls("builtins.str") if len(call.args) == 1]
    for node in file.module.nodes(ast.BinOp):
        if isinstance(node.op, ast.Mod) and "%s" in str(literal(node.left)):
            written += node.right.elts if isinstance(node.right, ast.Tuple) else [node.right]
    for element in written:
        value = file.value(element)
        if value.is_always_tensor and value.rank == 0:
            message = "An element was a Python number, and was written as one."
            yield Match(element, message, file.append(element, ".item()"), retypes=True)


def _lookups(file: File) -> Iterator[tuple[ast.expr, ast.expr]]:
    for node in file.module.nodes(ast.Subscript):
        yield node.value, node.slice
    for test in file.module.nodes(ast.Compare):
        if isinstance(test.ops[0], ast.In | ast.NotIn):
            yield test.comparators[0], test.left
    for call, method in file.method_calls(*_TAKE_A_KEY):
        if call.args:
            yield method.value, call.args[0]


def _is_table(file: File, node: ast.expr) -> bool:
    value = file.value(node)
    is_named_so = value.kind == "unknown" and _NAMED_TABLE.search(last_name(node))
    return (
        value.is_dict or value.cls in ("builtins.set", "collections.Counter") or bool(is_named_so)
    )
