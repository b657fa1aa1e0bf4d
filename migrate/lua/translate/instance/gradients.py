"""Evaluates the author's backward pass, on the heap that the forward pass left."""

import ast
from collections.abc import Iterator

import torch

from migrate.lua import reflection
from migrate.lua.ir.expressions import code, name, node_of
from migrate.lua.ir.statements import Assign, Update, walk
from migrate.lua.translate import numbers, passage, tables
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.instance.heap import SavedHeap
from migrate.lua.translate.instance.inputs import leaf_nodes, leaves_of
from migrate.lua.translate.program import Backward
from migrate.lua.translate.task import Subject
from migrate.lua.translate.tensors import contents, shapes
from migrate.lua.translate.values import (
    FLOAT,
    Builtin,
    Collection,
    Content,
    Ref,
    Shape,
    Table,
    Value,
    View,
)
from migrate.shims.values import Value as PyValue
from migrate.shims.values import is_table


def evaluate(
    cx: Context, heap: SavedHeap, arguments: list[Value], output: Value, result: ast.expr
) -> Backward:
    example = cx.examples.of(result)
    is_open = isinstance(example, list) and not isinstance(result, ast.List) and _is_flat(example)
    outputs = [result] if is_open else _leaves(result, example)
    grad_outputs = [cx.variables.new("grad_outputs" if is_open else "grad_output") for _ in outputs]
    for variable, node in zip(grad_outputs, outputs, strict=True):
        found = cx.examples.of(node)
        if not isinstance(found, list | torch.Tensor):
            raise Untranslatable(
                "it gives a number among its outputs, and has a gradient of its own"
            )
        cx.examples.values[variable] = (
            [*map(torch.ones_like, found)] if isinstance(found, list) else torch.ones_like(found)
        )
    first = cx.examples.values[grad_outputs[0]]
    cx.types_of_forward = cx.like, cx.device
    if isinstance(first, torch.Tensor) and first.is_floating_point() and cx.like is not None:
        cx.take_type_from(name(grad_outputs[0]), None)  # so that the input need not be kept
    cx.is_backward = True
    with cx.writing([Assign(code("{}"), cx.totals)]) as body:
        is_loss = cx.task.subject is Subject.CRITERION
        if is_loss:
            second = arguments[1]
        elif is_open:
            second = passage.from_python(cx, name(grad_outputs[0]), title="the gradient")
        else:
            second = _incoming(cx, output, example, iter(grad_outputs))
        found_gradient = cx.resolved(_run(cx, heap, arguments[0], second))
        given = (x for x in leaves_of(second) if isinstance(x, Ref) and not is_loss)
        cx.writes_gradient = any(x.first_storage.writers for x in given)
        scale = name(grad_outputs[0]) if is_loss else None
        has_open_input = isinstance(found_gradient, Collection) and _is_flat(cx.task.arguments[0])
        if has_open_input:
            listed = passage.to_python(cx, found_gradient)
            input_grads = [
                listed if scale is None else code("[grad * {1} for grad in {0}]", listed, scale)
            ]
        else:
            input_grads = _input_grads(
                cx, found_gradient, arguments[0], name(cx.inputs[0]), cx.task.arguments[0], scale
            )
        parameter_grads = _parameter_grads(cx, heap, scale)
    has_totals = any(isinstance(x, Update) and x.owner == cx.totals for x in walk(body))
    totals = cx.totals if has_totals else None
    return Backward(
        body, outputs, grad_outputs, input_grads, parameter_grads, has_open_input, is_open, totals
    )


def _is_flat(value: PyValue) -> bool:
    return is_table(value) and len(value) > 0 and all(map(torch.is_tensor, value))


def _leaves(node: ast.expr, example: PyValue) -> list[ast.expr]:
    if isinstance(node, ast.List):
        return [
            leaf for item, x in zip(node.elts, example, strict=True) for leaf in _leaves(item, x)
        ]
    return [leaf for leaf, _ in leaf_nodes(node, example)]


def _incoming(cx: Context, output: Value, example: PyValue, variables: Iterator[str]) -> Value:
    """The gradient of the output, which has its tables and its sizes."""
    output = cx.usable(output)
    if is_table(example):
        items = (
            output.get(i + 1) if isinstance(output, Table) else None for i in range(len(example))
        )
        return Table(
            [_incoming(cx, item, x, variables) for item, x in zip(items, example, strict=True)]
        )
    found = passage.from_python(cx, node := name(next(variables)))
    if not (
        isinstance(found, Ref) and isinstance(output, Ref) and len(found.shape) == len(output.shape)
    ):
        return found
    # They are spelled as its own, so that the output need not be kept for them.
    pairs = zip(output.shape, found.shape, strict=True)
    shape = tuple(numbers.respelled(size, node_of(own)) for size, own in pairs)
    return contents.ref_to(Content(shape, found.dtype, node))


def _run(cx: Context, heap: SavedHeap, x: Value, second: Value) -> Value:
    def call(method: str, *more: Value) -> Value:
        return [*cx.caller.method(heap.own, method, [x, second, *more]), None][0]

    if cx.task.subject is Subject.CRITERION:
        found = call("backward")
        adding = cx.task.reflection.method(cx.task.source.typename, "accGradParameters")
        if isinstance(adding, reflection.LoadedFunction):
            call("accGradParameters", 1)
    elif cx.task.manner == "graph":
        found = call("updateGradInput")
        call("accGradParameters", 1)
        return found
    else:
        found = call("backward", 1)
    return found or _field(cx, heap)


def _field(cx: Context, heap: SavedHeap) -> Value:
    """A `backward` that returns nothing has still left its gradient, if it has written one."""
    return cx.caller.call(Builtin("nn.Module.updateGradInput"), [heap.own])[0]


def _input_grads(
    cx: Context, grad: Value, given: Value, node: ast.expr, x: PyValue, scale: ast.expr | None
) -> list[ast.expr]:
    grad = cx.usable(grad)
    if is_table(x):
        assert isinstance(given, Table) and given.open is not None
        passage.close(cx, given)
        parts = grad if isinstance(grad, Table | Collection) else Table([grad])
        found = []
        for i, (item, value) in enumerate(zip(given.open.first, x, strict=True)):
            found += _input_grads(
                cx, tables.get(cx, parts, i + 1), item, code("{0}[{1}]", node, i), value, scale
            )
        return found
    grad = cx.usable(grad.get(1)) if isinstance(grad, Table) else grad
    is_float = torch.is_tensor(x) and x.is_floating_point()
    if not (is_float and isinstance(grad, Ref) and shapes.numel(grad.shape) == x.numel() > 0):
        return [node_of(None)]
    stored = grad.view.storage.content
    if stored.is_inherited and not grad.view.storage.writers:  # what the file had there
        return [node_of(None)]
    content = contents.converted(cx, contents.read(cx, grad, is_base=True), FLOAT)
    is_left_out = not cx.task.sends_zeros and numbers.is_constant(content.fill, 0)
    if content.node is None and (content.fill is None or is_left_out):
        return [node_of(None)]
    shape = given.first_storage.content.shape if isinstance(given, Ref) else ()
    found_node = contents.materialise(cx, _shaped_like(cx, content, shape or (1,), node))
    return [found_node if scale is None else code("{0} * {1}", found_node, scale)]


def _shaped_like(cx: Context, content: Content, shape: Shape, node: ast.expr) -> Content:
    if len(content.shape) == len(shape) and shapes.counts(content.shape) == shapes.counts(shape):
        return content
    return Content(
        shape, FLOAT, code("{0}.reshape_as({1})", contents.materialise(cx, content), node)
    )


def _parameter_grads(cx: Context, heap: SavedHeap, scale: ast.expr | None) -> dict[str, ast.expr]:
    found: dict[str, ast.expr] = {}
    for key, total in heap.tensors.totals:
        storage = total.first_storage
        if storage.content.node is None and numbers.is_constant(storage.content.fill, 0):
            continue
        node = contents.value_of(cx, Ref(View(storage, storage.content.shape)))
        node = node if scale is None else code("{0} * {1}", node, scale)
        found[key] = code("{0} + {1}", found[key], node) if key in found else node
    return found
