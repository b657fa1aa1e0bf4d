"""Making tensors, and asking for their types and sizes."""

import ast
from functools import partial

import torch

from migrate.lua.ir.expressions import code
from migrate.lua.translate import numbers, passage
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.tensors import shapes, steps
from migrate.lua.translate.tensors.contents import (
    MASK,
    as_tensor,
    converted,
    emit_value,
    empty,
    read,
    ref_to,
    value_of,
)
from migrate.lua.translate.tensors.rules import Style, axis, rule, sizes_in
from migrate.lua.translate.tensors.writes import put, resize
from migrate.lua.translate.values import (
    FLOAT,
    Collection,
    Content,
    Facts,
    Num,
    Ref,
    Shape,
    Sizes,
    Table,
    Truth,
    Value,
)

DIRECT = Style.DIRECT
_WHOLE_TYPES = {
    "Long": torch.long,
    "Byte": torch.uint8,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
}
# Not Half: the code keeps all floats in one type, and so would not round.
_KINDS = ["Float", "Double", *_WHOLE_TYPES]
_KINDS += [f"Cuda{kind.removeprefix('Float')}" for kind in _KINDS]
# The type of each of Torch7's classes of tensors.
TYPES = {f"torch.{k}Tensor": _WHOLE_TYPES.get(k.removeprefix("Cuda"), FLOAT) for k in ("", *_KINDS)}


def type_name(cx: Context, x: Ref) -> str:
    dtype = torch.uint8 if x.dtype == MASK else x.dtype
    kinds = (kind for kind, known in _WHOLE_TYPES.items() if known == dtype)
    return f"torch.{next(kinds, cx.task.float_kind)}Tensor"


def new(cx: Context, dtype: torch.dtype, arguments: list[Value]) -> Ref:
    dtype = torch.uint8 if dtype == MASK else dtype
    first = arguments[0] if arguments else None
    if isinstance(first, Ref):
        return Ref(first.view)
    if isinstance(first, Sizes) and dtype == torch.long:  # it holds them
        first = first.table
    if isinstance(first, Table) and not passage.is_open(first):
        return ref_to(_from_table(cx, first, dtype))
    if isinstance(first, Table | Collection):
        listed = passage.to_python(cx, first)
        template = "torch.stack([torch.as_tensor(item) for item in {0}])"
        is_stacked = isinstance(cx.examples.of(code("{0}[0]", listed)), torch.Tensor)
        made = cx.cast(code(template, listed), dtype) if is_stacked else None
        return ref_to(emit_value(cx, made or cx.make("tensor", [listed], dtype)))
    if isinstance(first, Sizes) and arguments[1:]:
        raise Untranslatable("a tensor is made over a raw storage")
    return resize(cx, empty(dtype), sizes_in(cx, arguments))


def _from_table(cx: Context, table: Table, dtype: torch.dtype) -> Content:
    flat, shape = _flattened(cx, table)
    if not flat:
        return Content((), dtype)
    if not any(map(numbers.is_tensor_valued, flat)):
        return emit_value(cx, cx.make("tensor", [passage.to_python(cx, table)], dtype), shape)
    node: ast.expr = code("torch.stack({0})", [as_tensor(cx, item) for item in flat])
    node = node if len(shape) == 1 else code("{0}.view(*{1})", node, shape)
    return converted(cx, emit_value(cx, node, shape), dtype)


def _flattened(cx: Context, table: Table) -> tuple[list[Num], Shape]:
    cx.heap.note_keys(table)
    items = [cx.usable(item) for item in table.items()]
    rows = [_flattened(cx, item) for item in items if isinstance(item, Table)]
    if rows:
        return [item for row, _ in rows for item in row], (len(rows), *rows[0][1])
    return [numbers.as_number(item, "an element") for item in items], (len(items),)


@rule("type", "T s?", DIRECT)
def _type(cx: Context, x: Ref, name: str | None = None) -> str | Ref:
    if name is None:
        return type_name(cx, x)
    if name not in TYPES:
        raise Untranslatable("it casts a tensor to a type that is not translated")
    if name == type_name(cx, x) or (name == "torch.Tensor" and x.dtype == FLOAT):
        return x
    return put(cx, None, converted(cx, read(cx, x, to_keep=True), TYPES[name]))


for _kind in _KINDS:
    rule(_kind[0].lower() + _kind[1:], "T", DIRECT)(partial(_type, name=f"torch.{_kind}Tensor"))


@rule("typeAs", "T T", DIRECT)
def _type_as(cx: Context, x: Ref, other: Ref) -> str | Ref:
    return _type(cx, x, type_name(cx, other))


@rule("contiguous", "T", DIRECT)
def _contiguous(cx: Context, x: Ref) -> Ref:
    """The tensor itself or a copy, which matters to whoever then writes into it."""
    return x if steps.is_contiguous(x.view) else put(cx, None, read(cx, x, to_keep=True))


rule("isContiguous", "T", DIRECT)(lambda cx, x: steps.is_contiguous(x.view))
rule("cdata", "T", DIRECT)(lambda cx, x: x)
rule("getDevice", "T", DIRECT)(lambda cx, x: 1)


@rule("size", "T", DIRECT)
def _sizes(cx: Context, x: Ref) -> Sizes:
    return Sizes(Table(x.shape))


@rule("size", "T n", DIRECT)
def _size(cx: Context, x: Ref, dimension: Num) -> Num:
    cx.asked_sizes.append(x)
    return x.shape[axis(cx, x, dimension)]


@rule("dim nDimension", "T", DIRECT)
def _rank(cx: Context, x: Ref) -> Num:
    if x.rank is not None and x.rank[0] is x.view:
        return x.rank[1]
    if shapes.may_be_empty(x.shape):
        return numbers.computed(cx, "{0} if {1} else 0", len(x.shape), count_of(cx, x))
    cx.asked_rank |= bool(x.shape) and not shapes.is_saved(x.shape)
    return len(x.shape)


@rule("numel nElement", "T", DIRECT)
def count_of(cx: Context, x: Ref) -> Num:
    if not x.shape:
        return 0
    total, owner = numbers.times(cx, *x.shape), shapes.owner_of(cx, x.shape)
    return total if owner is None else numbers.respelled(total, code("{0}.numel()", owner))


def _has_sizes(cx: Context, x: Ref, sizes: Shape) -> bool | Truth:
    rank_varies = x.rank is not None and x.rank[0] is x.view
    if len(x.shape) != len(sizes) and not rank_varies:
        return False
    if shapes.is_same(x.shape, sizes):
        return True
    node = code("{0} == {1}", shapes.as_argument(cx, x.shape), shapes.as_argument(cx, sizes))
    facts = Facts(equal=tuple(zip(x.shape, sizes, strict=False)))
    return Truth(node, shapes.counts(x.shape) == shapes.counts(sizes), if_true=facts)


@rule("isSameSizeAs", "T T", DIRECT)
def _same_size(cx: Context, a: Ref, b: Ref) -> bool | Truth:
    return _has_sizes(cx, b, a.shape) if b.rank else _has_sizes(cx, a, b.shape)


@rule("isSize", "T S", DIRECT)
def _is_size(cx: Context, x: Ref, sizes: Sizes) -> bool | Truth:
    return _has_sizes(cx, x, sizes_in(cx, [sizes]))


@rule("set", "T T?", DIRECT)
def set_to(cx: Context, x: Ref, other: Ref | None = None) -> Ref:
    cx.assign(x, (other or empty(x.dtype)).view)
    return x


@rule("totable", "T", DIRECT)
def _to_table(cx: Context, x: Ref) -> Value:
    """Its floats stay tensors, and so keep their gradients."""
    if len(x.shape) != 1:
        raise Untranslatable("`totable` is translated only for a vector")
    method = "unbind" if x.dtype == FLOAT else "tolist"
    found = cx.bind(code(f"list({{0}}.{method}())", value_of(cx, x, to_keep=True)))
    return passage.from_python(cx, found, is_data=True)
