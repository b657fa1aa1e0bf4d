"""Views: each is a list of steps from its storage. These make them, and write them as code."""

import ast
from collections.abc import Sequence

from migrate.lua.ir.expressions import code, name, name_of, node_of
from migrate.lua.translate import numbers
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.tensors import shapes
from migrate.lua.translate.values import (
    Expand,
    Method,
    Num,
    Reshape,
    Shape,
    Slices,
    Span,
    Step,
    View,
)


def keeps_order(step: Step) -> bool:
    """Whether the view has all the elements of what it views, in their order."""
    return isinstance(step, Reshape) or (isinstance(step, Method) and step.keeps_order)


def is_whole(view: View) -> bool:
    return all(map(keeps_order, view.steps))


def repeats_elements(view: View) -> bool:
    return any(
        isinstance(step, Expand) or (isinstance(step, Method) and step.name == "unfold")
        for step in view.steps
    )


def is_contiguous(view: View) -> bool:
    """Whether Torch7 found no gaps in it, as long as no size is 1."""
    for step in view.steps:
        if isinstance(step, Slices):
            kept = [item for item in step.items if item is None or isinstance(item, Span)]
            if step.items[len(step.items) - len(kept) :] != tuple(kept) or any(kept[1:]):
                return False
        elif not keeps_order(step):
            return False
    return True


def stepped(view: View, step: Step, shape: Sequence[Num]) -> View:
    return View(view.storage, tuple(shape), (*view.steps, step))


def reshaped(view: View, sizes: Shape, shape: Shape) -> View:
    """`sizes` is `shape` as it is to be written, with any -1."""
    steps = view.steps
    while steps and keeps_order(steps[-1]):
        steps = steps[:-1]
    return View(view.storage, shape, (*steps, Reshape(sizes)))


def indexed(cx: Context, view: View, axis: int, start: Num, length: Num | None = None) -> View:
    """Narrowed, or without a length selected. `start` counts from 0."""
    size, shape = view.shape[axis], list(view.shape)
    room = numbers.count(size) - numbers.count(1 if length is None else length)
    if not (cx.is_hypothetical or 0 <= numbers.count(start) <= room):
        raise Untranslatable("an index is out of range on the example")
    reaches_end = length is not None and numbers.is_same(numbers.plus(cx, start, length), size)
    if reaches_end and numbers.is_constant(start, 0):
        return view
    shape[axis : axis + 1] = [] if length is None else [length]
    steps, items = view.steps, list[Num | Span | None]([None] * len(view.shape))
    if steps and isinstance(last := steps[-1], Slices) and last.piece is None:
        steps, items = steps[:-1], list(last.items)
    place = [i for i, item in enumerate(items) if item is None or isinstance(item, Span)][axis]
    if isinstance(outer := items[place], Span):
        start, reaches_end = numbers.plus(cx, outer.start, start), reaches_end and outer.reaches_end
    if length is None:
        items[place] = _noted_if_spanning(cx, start, size)
    else:
        items[place] = Span(start, length, reaches_end)
    return View(view.storage, tuple(shape), (*steps, Slices(tuple(items))))


def _noted_if_spanning(cx: Context, index: Num, size: Num) -> Num:
    """A loop's counter gets a node of its own where the loop is known to cover the axis."""
    for loop in cx.loops:
        is_counter = name_of(node_of(index)) == loop.variable
        if is_counter and loop.count is not None and numbers.is_same(loop.count, size):
            loop.spanning.add(node := name(loop.variable))
            return numbers.respelled(index, node)
    return index


def through(
    cx: Context, node: ast.expr, steps: Sequence[Step], *, to_store: bool = False
) -> ast.expr:
    """The code for a view of the tensor in `node`."""
    for step in steps:
        if isinstance(step, Slices) and step.piece and not to_store:
            node = code(step.piece[0], node, *step.piece[1])
        elif isinstance(step, Slices):
            node = _subscript(cx, node, step.items)
        elif isinstance(step, Reshape):
            node = shapes.shaped(cx, "view" if to_store else "reshape", node, step.sizes)
        elif isinstance(step, Expand):
            node = shapes.shaped(cx, "expand", node, step.sizes)
        else:
            node = code(f"{{0}}.{step.name}(*{{1}})", node, step.arguments)
    return node


def _subscript(cx: Context, node: ast.expr, items: Sequence[Num | Span | None]) -> ast.expr:
    parts: list[ast.expr] = []
    for item in items[: max(i for i, item in enumerate(items) if item is not None) + 1]:
        if isinstance(item, Span):
            start = None if numbers.is_constant(item.start, 0) else node_of(item.start)
            stop = None if item.reaches_end else node_of(numbers.plus(cx, item.start, item.length))
            parts.append(ast.Slice(start, stop, None))
        else:
            parts.append(ast.Slice(None, None, None) if item is None else node_of(item))
    if len(parts) == len(items) > 2 and all(item is None for item in items[:-1]):
        parts[:-1] = [ast.Constant(...)]
    return ast.Subscript(node, parts[0] if len(parts) == 1 else node_of(tuple(parts)), ast.Load())
