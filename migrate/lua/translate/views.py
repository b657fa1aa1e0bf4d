"""The sizes, types, views and indexing of tensors. A view is a list of steps from its storage."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from migrate.lua.translate import memory, numbers, tables
from migrate.lua.translate.code import Untranslatable, code, same
from migrate.lua.translate.context import Context
from migrate.lua.translate.memory import FLOAT, counts, dtype_of, indexed, shape_of, stepped
from migrate.lua.translate.operations import axis, call, rule, sizes_in
from migrate.lua.translate.values import (
    Content,
    Number,
    Ref,
    Sizes,
    Table,
    View,
    items_of,
    table_of,
)

Finder = Callable[..., View]

_WHOLE_TYPES = {
    "Long": torch.long,
    "Byte": torch.uint8,
    "Int": torch.int32,
    "Short": torch.int32,
    "Char": torch.int32,
}


def dtype_named(name: str) -> torch.dtype:
    kind = name.removeprefix("torch.").removesuffix("Tensor").removeprefix("Cuda")
    return _WHOLE_TYPES.get(kind, FLOAT)


def type_name(cx: Context, x: Ref) -> str:
    dtype = torch.uint8 if dtype_of(x) == torch.bool else dtype_of(x)
    kind = next((kind for kind, known in _WHOLE_TYPES.items() if known == dtype), cx.instance.kind)
    return f"torch.{kind}Tensor"


def new(cx: Context, dtype: torch.dtype, *arguments: Any) -> Ref:
    first = arguments[0] if arguments else None
    if isinstance(first, Ref):
        return Ref(view=first["view"])
    if isinstance(first, Sizes) and dtype == torch.long:  # it holds them
        first = first.items
    if isinstance(first, Table):
        values = tables.to_python(cx, first)
        if any(map(torch.is_tensor, cx.example(values))):
            return memory.ref_to(memory.held(cx, code("torch.stack({0})", values)))
        made = memory.held(cx, cx.make("tensor", [values], dtype))
        return memory.ref_to(replace(made, shape=counts(made.shape)))
    if not all(numbers.is_number(x) or isinstance(x, Sizes) for x in arguments) or (
        isinstance(first, Sizes) and arguments[1:]
    ):
        raise Untranslatable("a tensor is made over a raw storage")
    return memory.resize(cx, memory.empty(dtype), sizes_in(cx, arguments))


@rule("type", "T s?", "direct")
def _type(cx: Context, x: Ref, name: str | None = None) -> Any:
    if name is None:
        return type_name(cx, x)
    if name == type_name(cx, x):
        return x
    return memory.put(
        cx, None, memory.converted(cx, memory.read(cx, x, to_keep=True), dtype_named(name))
    )


_KINDS = "Float Double Half Long Byte Int Short Char"
for _kind in [*_KINDS.split(), *(f"Cuda{kind.removeprefix('Float')}" for kind in _KINDS.split())]:
    rule(_kind[0].lower() + _kind[1:], "T", "direct")(
        lambda cx, x, kind=_kind: _type(cx, x, f"torch.{kind}Tensor")
    )
rule("typeAs", "T T", "direct")(lambda cx, x, other: _type(cx, x, type_name(cx, other)))
rule("contiguous cdata", "T", "direct")(lambda cx, x: x)
rule("isContiguous", "T", "direct")(lambda cx, x: True)
rule("getDevice", "T", "direct")(lambda cx, x: 1)
rule("size", "T", "direct")(lambda cx, x: _all_sizes(cx, x))


@rule("size", "T n", "direct")
def _size(cx: Context, x: Ref, dimension: Any) -> Any:
    cx.asked_sizes.append(x)
    return shape_of(x)[axis(cx, x, dimension)]


def _all_sizes(cx: Context, x: Ref) -> Sizes:
    return Sizes(table_of(shape_of(x)))


@rule("dim nDimension", "T", "direct")
def _rank(cx: Context, x: Ref) -> Any:
    if any(map(memory.may_be_zero, shape_of(x))):
        return numbers.computed(cx, "{0} * ({1} > 0)", len(shape_of(x)), _count(cx, x))
    cx.asked_rank = True
    return len(shape_of(x))


@rule("numel nElement", "T", "direct")
def _count(cx: Context, x: Ref) -> Any:
    shape = shape_of(x)
    found = shape and memory.shape_argument(shape)
    if found and cx.example(found[0]).dim() == len(shape):
        return Number(
            code("{0}.numel()", found[0]),
            memory.numel(shape),
            least=0 if any(map(memory.may_be_zero, shape)) else 1,
        )
    return numbers.product(cx, shape) if shape else 0


@rule("set", "T T?", "direct")
def _set(cx: Context, x: Ref, other: Ref | None = None) -> Ref:
    cx.set(x, "view", (other or memory.empty(dtype_of(x)))["view"])
    return x


def _viewing(names: str, pattern: str, takes_result: bool = False) -> Callable[[Finder], Finder]:
    def add(find: Finder) -> Finder:
        def run(cx: Context, x: Ref, *rest: Any) -> Any:
            view = find(cx, x, *rest)
            return Ref(view=view) if view.shape else memory.element(cx, view)

        rule(names, pattern, "direct")(run)
        if takes_result:
            rule(names, f"T{pattern}", "direct")(
                lambda cx, into, *rest: _set(cx, into, run(cx, *rest))
            )
        return find

    return add


def _from_zero(cx: Context, index: Any, size: Any) -> Any:
    """A negative index counts from the end."""
    index = numbers.whole(cx, index)
    is_from_end = numbers.is_fixed(index) and numbers.example(index) < 0
    return (
        numbers.arithmetic(cx, "+", size, index)
        if is_from_end
        else numbers.arithmetic(cx, "-", index, 1)
    )


@_viewing("narrow", "T n n n")
def _narrow(cx: Context, x: Ref, dimension: Any, first: Any, length: Any) -> View:
    d = axis(cx, x, dimension)
    return indexed(
        cx, x["view"], d, _from_zero(cx, first, shape_of(x)[d]), numbers.whole(cx, length)
    )


@_viewing("select", "T n n")
def _select(cx: Context, x: Ref, dimension: Any, index: Any) -> View:
    d = axis(cx, x, dimension)
    return indexed(cx, x["view"], d, _from_zero(cx, index, shape_of(x)[d]))


def _between(cx: Context, view: View, d: int, first: Any, last: Any = None) -> View:
    start, end = (
        _from_zero(cx, i, view.shape[d]) for i in (first, first if last is None else last)
    )
    return indexed(
        cx, view, d, start, numbers.arithmetic(cx, "+", numbers.arithmetic(cx, "-", end, start), 1)
    )


@_viewing("sub", "T (nn)+")
def _sub(cx: Context, x: Ref, *ends: Any) -> View:
    view: View = x["view"]
    for d, pair in enumerate(zip(ends[::2], ends[1::2], strict=True)):
        view = _between(cx, view, d, *pair)
    return view


@_viewing("view", "T (n+|S)", takes_result=True)
def view_of(cx: Context, x: Ref, *given: Any) -> View:
    view, sizes = x["view"], sizes_in(cx, given)
    shape, old = list(sizes), view.shape
    if -1 in counts(sizes):
        free = counts(sizes).index(-1)
        sizes = (*sizes[:free], numbers.fixed(cx, sizes[free]), *sizes[free + 1 :])
        left, divisors = list(old), []
        for size in (*sizes[:free], *sizes[free + 1 :]):
            match = next((i for i, other in enumerate(left) if same(size, other)), None)
            if match is None:
                divisors.append(size)
            else:
                left.pop(match)
        total, divisor = numbers.product(cx, left), numbers.product(cx, divisors)
        shape[free] = total if divisor == 1 else numbers.arithmetic(cx, "//", total, divisor)
    if memory.numel(tuple(shape)) != memory.numel(old):
        raise Untranslatable("a view does not fit on the example")
    if len(shape) == len(old) and all(map(same, shape, old)):
        return view  # type: ignore[no-any-return]
    for d, size in enumerate(shape if len(shape) == len(old) + 1 else ()):
        if size == 1 and all(map(same, [*shape[:d], *shape[d + 1 :]], old)):
            return stepped(view, "unsqueeze", (d,), shape)
    return memory.reshaped(view, sizes, tuple(shape))


@_viewing("expand", "T (n+|S)", takes_result=True)
def _expand(cx: Context, x: Ref, *given: Any) -> View:
    shape = sizes_in(cx, given)
    if all(map(same, shape, shape_of(x))):
        return x["view"]  # type: ignore[no-any-return]
    return stepped(x["view"], "expand", shape, shape)


@_viewing("transpose", "T n n")
@_viewing("t", "T")
def _transpose(cx: Context, x: Ref, a: Any = 1, b: Any = 2) -> View:
    a, b, shape = axis(cx, x, a), axis(cx, x, b), list(shape_of(x))
    shape[a], shape[b] = shape[b], shape[a]
    if len(shape) == 2 and a != b:
        return stepped(x["view"], "t", (), shape)
    return stepped(x["view"], "transpose", (a, b), shape)


@_viewing("permute", "T n+")
def _permute(cx: Context, x: Ref, *dimensions: Any) -> View:
    order = tuple(axis(cx, x, d) for d in dimensions)
    return stepped(x["view"], "permute", order, [shape_of(x)[d] for d in order])


@_viewing("unfold", "T n n n")
def _unfold(cx: Context, x: Ref, dimension: Any, size: Any, step: Any) -> View:
    d, shape = axis(cx, x, dimension), list(shape_of(x))
    size, step = numbers.whole(cx, size), numbers.whole(cx, step)
    room = numbers.arithmetic(cx, "-", shape[d], size)
    shape[d] = numbers.arithmetic(
        cx, "+", room if step == 1 else numbers.arithmetic(cx, "//", room, step), 1
    )
    return stepped(x["view"], "unfold", (d, size, step), [*shape, size])


@_viewing("squeeze", "T n?", takes_result=True)
def _squeeze(cx: Context, x: Ref, dimension: Any = None) -> View:
    view, shape = x["view"], shape_of(x)
    ones = [d for d, size in enumerate(counts(shape)) if size == 1]
    if dimension is not None:
        ones = [d for d in ones if d == axis(cx, x, dimension) and len(shape) > 1]
    elif len(ones) == len(shape):
        return View(view.cell, (), (*view.steps, ("reshape", ((),))))
    for d in reversed(ones):
        view = stepped(view, "squeeze", (d,), [*view.shape[:d], *view.shape[d + 1 :]])
    return view  # type: ignore[no-any-return]


_viewing("viewAs", "T T", True)(lambda cx, x, other: view_of(cx, x, *shape_of(other)))
_viewing("expandAs", "T T", True)(lambda cx, x, other: _expand(cx, x, *shape_of(other)))
rule("reshape", "T (n+|S)")(
    lambda cx, x, *sizes: memory.read(cx, Ref(view=view_of(cx, x, *sizes)), to_keep=True)
)


@rule("split", "T n n?", "direct")
def _split(cx: Context, x: Ref, size: Any, dimension: Any = 1) -> Table:
    d, size = axis(cx, x, dimension), numbers.whole(cx, size)
    node = code("{0}.split({1}, {2})", memory.value_of(cx, x, to_keep=True), size, d)
    parts: Table = tables.from_python(cx, cx.bind(node))
    content, view = x["view"].cell["value"], x["view"]
    if content.node is None or content.is_owned:  # a buffer, whose pieces may be written to

        def piece(i: Any) -> Ref:
            start = numbers.arithmetic(cx, "*", numbers.arithmetic(cx, "-", i, 1), size)
            return Ref(view=indexed(cx, view, d, start, size))

        parts.update(
            {i: piece(i) for i in parts if counts(shape_of(parts[i]))[d] == numbers.example(size)}
        )
        parts.piece, parts.first = piece, dict(parts)
    return parts


@rule("chunk", "T n n?", "direct")
def _chunk(cx: Context, x: Ref, count: Any, dimension: Any = 1) -> Table:
    node = code(
        "{0}.chunk({1}, {2})", memory.value_of(cx, x, to_keep=True), count, axis(cx, x, dimension)
    )
    parts: Table = tables.from_python(cx, cx.bind(node))
    return parts


def _part(cx: Context, x: Ref, key: Any) -> View:
    view, d = x["view"], 0
    steps = (
        [key.get(i) for i in range(1, max(key, default=0) + 1)] if isinstance(key, Table) else [key]
    )
    for step in steps:
        if d >= len(view.shape):
            raise Untranslatable("there are too many indices")
        if isinstance(step, Table) or step is None:
            view, d = _between(cx, view, d, *items_of(step)) if step and len(step) else view, d + 1
        else:
            view = indexed(cx, view, d, _from_zero(cx, step, view.shape[d]))
    return view  # type: ignore[no-any-return]


def get(cx: Context, x: Ref, key: Any) -> Any:
    if isinstance(key, Ref):
        return call(cx, "maskedSelect", False, [x, key])[0]
    view = _part(cx, x, key)
    return Ref(view=view) if view.shape else memory.element(cx, view)


def put(cx: Context, x: Ref, key: Any, value: Any) -> None:
    if isinstance(key, Ref):
        call(cx, "maskedCopy" if isinstance(value, Ref) else "maskedFill", True, [x, key, value])
        return
    view = _part(cx, x, key)
    part = Ref(view=view if view.shape else replace(view, shape=(1,)))
    if not view.shape and all(type(size) is int and size == 1 for size in shape_of(x)):
        part = x
    part.name = x.name
    call(cx, "copy" if isinstance(value, Ref) else "fill", True, [part, value])


@rule("apply", "T f|T t", "direct")
@rule("map", "T T f", "direct")
def _apply(cx: Context, x: Ref, *rest: Any) -> Ref:
    """The function is evaluated once, on all elements at a time."""
    *others, function = rest
    contents = [memory.fitted(cx, memory.read(cx, y), shape_of(x)) for y in (x, *others)]
    nodes = [cx.bind(memory.realised(cx, content)) for content in contents]
    result = cx.evaluator.elementwise(function, [Number(node, cx.example(node)) for node in nodes])
    is_whole = numbers.is_tensor_valued(result) and result.example.dim()
    return memory.write(
        cx,
        x,
        memory.held(cx, result.node, shape_of(x))
        if is_whole
        else Content(shape_of(x), dtype_of(x), fill=result),
    )


@rule("totable", "T", "direct")
def _to_table(cx: Context, x: Ref) -> Any:
    return tables.from_python(cx, cx.bind(code("{0}.tolist()", memory.value_of(cx, x))))
