"""The arguments of a pass, and what the Lua does with them."""

import ast
from collections.abc import Iterator

import torch

from migrate.lua.ir.expressions import code, name
from migrate.lua.translate import passage
from migrate.lua.translate.context import Context
from migrate.lua.translate.forms import Origin
from migrate.lua.translate.tensors import contents
from migrate.lua.translate.values import Ref, Table, Value, View
from migrate.shims.values import Value as PyValue
from migrate.shims.values import is_table


def leaf_nodes(node: ast.expr, value: PyValue) -> list[tuple[ast.expr, PyValue]]:
    """The code and the example of each tensor and number in nested lists."""
    if not is_table(value):
        return [(node, value)]
    return [pair for i, x in enumerate(value) for pair in leaf_nodes(code("{0}[{1}]", node, i), x)]


def list_nodes(node: ast.expr, value: PyValue) -> list[tuple[ast.expr, int]]:
    """The code and the length of each of the nested lists."""
    if not is_table(value):
        return []
    inner = (list_nodes(code("{0}[{1}]", node, i), x) for i, x in enumerate(value))
    return [(node, len(value)), *(pair for pairs in inner for pair in pairs)]


def leaves_of(value: Value) -> Iterator[Value]:
    if isinstance(value, Table):
        for item in value.open.first if value.open else value.items():
            yield from leaves_of(item)
    else:
        yield value


def kind_test(value: PyValue) -> str:
    """A template for the test that a target is of the same kind as this one."""
    if torch.is_tensor(value):
        return "torch.is_tensor({0})"
    return "isinstance({0}, (list, tuple))" if is_table(value) else "isinstance({0}, (int, float))"


def declare(cx: Context) -> None:
    """Make the variables of the arguments."""
    cx.inputs = [cx.variables.new(hint) for hint in cx.task.names]
    cx.examples.values.update(zip(cx.inputs, cx.task.arguments, strict=True))
    given = [
        pair
        for v, x in zip(cx.inputs, cx.task.arguments, strict=True)
        for pair in leaf_nodes(name(v), x)
    ]
    tensors = [(node, x) for node, x in given if torch.is_tensor(x)]
    floats = (node for node, x in tensors if x.is_floating_point())
    cx.take_type_from(next(floats, None), next((node for node, _ in tensors), None))


def argument(cx: Context, place: int) -> Value:
    task, node = cx.task, name(cx.inputs[place])
    if (
        place == 1
        and task.target_form
        and not (cx.choices.splits_targets or cx.lessons.measures_target)
    ):
        node = cx.bind(code(task.target_form, *map(name, cx.inputs)), "target")
        first = argument(cx, 0)
        assert isinstance(first, Ref)
        return contents.ref_to(contents.emit_value(cx, node, first.shape))
    if place not in cx.arguments:
        cx.arguments[place] = passage.from_python(
            cx, node, Origin.INPUT_SIZE, title=task.names[place]
        )
        for number, leaf in enumerate(leaves_of(cx.arguments[place])):
            if isinstance(leaf, Ref):
                leaf.view.storage.is_input = True
                _detach(cx, leaf, is_wanted=place == 0 and number in cx.choices.detached)
    return cx.arguments[place]


def _detach(cx: Context, leaf: Ref, *, is_wanted: bool) -> None:
    if is_wanted and leaf.shape:
        node = code("{0}.detach()", contents.value_of(cx, leaf))
        leaf.view.storage.held = contents.emit_value(cx, node, leaf.shape)


def written(cx: Context) -> dict[int, ast.expr]:
    """What the Lua has written into the leaves of its input, if another layer may see that."""
    found: dict[int, ast.expr] = {}
    for number, leaf in enumerate(leaves_of(cx.arguments[0]) if cx.task.has_siblings else ()):
        if isinstance(leaf, Ref) and leaf.first_storage.writers:
            storage = leaf.first_storage
            now = contents.value_of(cx, Ref(View(storage, storage.content.shape)), to_keep=True)
            found[number] = cx.bind(now, "written")
    return found
