"""Masks, index tensors and joining."""

import ast
from functools import partial

import torch

from migrate.lua.ir.expressions import code, names_in
from migrate.lua.translate import numbers, passage
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.tensors.contents import (
    MASK,
    converted,
    emit_value,
    fitted,
    materialise,
    read,
    value_of,
)
from migrate.lua.translate.tensors.rules import Style, axis, rule
from migrate.lua.translate.tensors.shapes import counts, with_size
from migrate.lua.translate.tensors.steps import indexed
from migrate.lua.translate.values import Collection, Content, Num, Ref, Shape, Table


def _mask_for(cx: Context, x: Ref, mask: Ref) -> ast.expr:
    content = fitted(cx, read(cx, mask), x.shape)
    node = materialise(cx, content)
    return node if content.dtype == MASK else code("{0}.bool()", node)


def _operand(cx: Context, x: Ref, value: Ref | Num, shape: Shape | None = None) -> ast.expr | Num:
    """What is put into `x`, in its type."""
    if not isinstance(value, Ref):
        return value if x.dtype.is_floating_point else numbers.whole(cx, value)
    content = converted(cx, read(cx, value), x.dtype)
    return materialise(cx, content if shape is None else fitted(cx, content, shape))


def _masked(method: str, cx: Context, x: Ref, mask: Ref, value: Ref | Num) -> Content:
    if not x.shape:
        return Content((), x.dtype)
    given = value_of(cx, x, is_base=True), _mask_for(cx, x, mask), _operand(cx, x, value)
    return emit_value(cx, code(f"{{0}}.{method}({{1}}, {{2}})", *given), x.shape, dtype=x.dtype)


rule("maskedFill", "T T n", Style.IN_PLACE, 0)(partial(_masked, "masked_fill"))
rule("maskedCopy", "T T T", Style.IN_PLACE, 0)(partial(_masked, "masked_scatter"))


def _selection(cx: Context, node: ast.expr, dtype: torch.dtype, *others: Num) -> Content:
    """A result whose first size depends on the values, and may be 0."""
    variable = cx.bind(node)
    count = numbers.size_number(cx, variable, 0, len(cx.examples.tensor(variable)), low=0)
    return Content((count, *others), dtype, variable)


@rule("maskedSelect", "T T")
def _selected(cx: Context, x: Ref, mask: Ref) -> Content:
    return _selection(cx, code("{0}[{1}]", value_of(cx, x), _mask_for(cx, x, mask)), x.dtype)


@rule("nonzero", "T")
def _nonzero(cx: Context, x: Ref) -> Content:
    cx.positions.add(node := code("{0}.nonzero() + 1", value_of(cx, x)))
    return _selection(cx, node, torch.long, len(x.shape))


def from_zero(cx: Context, index: Ref, size: Num) -> ast.expr:
    """Positions, which count from 1 in Lua. PyTorch's functions reject the -1 that a 0 becomes."""
    node = value_of(cx, index)
    cx.ids.append((node, numbers.count(size)))
    # Torch7 took ids of any type from its caller.
    is_long = index.dtype == torch.long and names_in(node).isdisjoint(cx.inputs)
    return code("{0} - 1" if is_long else "{0}.long() - 1", node)


def _first_size(index: Ref) -> Num:
    if not index.shape:
        raise Untranslatable("an index tensor is empty on the example")
    return index.shape[0]


@rule("index", "T n T")
def _index(cx: Context, x: Ref, dimension: Num, index: Ref) -> Content:
    d = axis(cx, x, dimension)
    node = code("{0}.index_select({1}, {2})", value_of(cx, x), d, from_zero(cx, index, x.shape[d]))
    return emit_value(cx, node, with_size(x.shape, d, _first_size(index)), dtype=x.dtype)


@rule("gather", "T n T")
def _gather(cx: Context, x: Ref, dimension: Num, index: Ref) -> Content:
    d = axis(cx, x, dimension)
    node = code("{0}.gather({1}, {2})", value_of(cx, x), d, from_zero(cx, index, x.shape[d]))
    return emit_value(cx, node, index.shape, dtype=x.dtype)


def _put_at(
    method: str, cx: Context, x: Ref, dimension: Num, index: Ref, new: Ref | Num
) -> Content:
    d = axis(cx, x, dimension)
    indices = from_zero(cx, index, x.shape[d])
    if method == "index_fill":  # it would take -1 for the last
        indices = code("all_from_one({0}, {1})", value_of(cx, index), x.shape[d])
    if method == "scatter" and isinstance(new, Ref) and counts(new.shape) != counts(index.shape):
        for along, size in enumerate(index.shape):  # autograd takes no larger source
            new = Ref(indexed(cx, new.view, along, 0, size))
    slices = None if method == "scatter" else with_size(x.shape, d, _first_size(index))
    base = value_of(cx, x, is_base=method != "index_add")
    node = code(
        f"{{0}}.{method}({{1}}, {{2}}, {{3}})", base, d, indices, _operand(cx, x, new, slices)
    )
    return emit_value(cx, node, x.shape, dtype=x.dtype)


rule("indexCopy", "T n T T", Style.IN_PLACE, 0)(partial(_put_at, "index_copy"))
rule("indexAdd", "T n T T", Style.IN_PLACE, 0)(partial(_put_at, "index_add"))
rule("indexFill", "T n T n", Style.IN_PLACE, 0)(partial(_put_at, "index_fill"))
rule("scatter", "T n T (n|T)", Style.IN_PLACE, 0)(partial(_put_at, "scatter"))


def _joining_axis(cx: Context, dimension: Num, rank: int) -> int:
    given = int(numbers.fixed(cx, dimension, "a dimension"))
    if given == -1:
        cx.asked_rank = True
        return rank - 1
    if not 1 <= given <= rank + 1:
        raise Untranslatable("a dimension is out of range")
    return given - 1


@rule("cat", "t n?")
def _cat(cx: Context, parts: Table | Collection, dimension: Num = -1) -> Content:
    """A dimension of -1 is the last. One past the last adds an axis."""
    if isinstance(parts, Collection) or passage.is_open(parts):
        listed = passage.to_python(cx, parts)
        rank = cx.examples.tensor(code("{0}[0]", listed)).dim()
        d = _joining_axis(cx, dimension, rank)
        return emit_value(
            cx, code(f"torch.{'stack' if d == rank else 'cat'}({{0}}, {{1}})", listed, d)
        )
    cx.heap.note_keys(parts)
    given = [cx.usable(part) for part in parts.items()]
    tensors = [part for part in given if isinstance(part, Ref) and part.shape]
    if not tensors or not all(isinstance(part, Ref) for part in given):
        raise Untranslatable("`cat` is given something other than tensors")
    rank = max(len(part.shape) for part in tensors)
    d = _joining_axis(cx, dimension, rank)
    nodes, size = [], numbers.as_number(0)
    for part in tensors:
        node = materialise(cx, converted(cx, read(cx, part), tensors[0].dtype))
        nodes.append(code("{0}.unsqueeze({1})", node, d) if len(part.shape) == d else node)
        size = numbers.plus(cx, size, (*part.shape, 1, 1)[d])
    shape = with_size(tensors[-1].shape, d, size)
    return emit_value(cx, code("torch.cat({0}, {1})", nodes, d), shape, dtype=tensors[0].dtype)


@rule("cat", "T T n?")
def _cat_pair(cx: Context, a: Ref, b: Ref, *dimension: Num) -> Content:
    return _cat(cx, Table([a, b]), *dimension)
