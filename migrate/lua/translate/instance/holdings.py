"""What a field may hold between calls, and the value that stands for it when a call starts."""

import ast
from dataclasses import replace

import torch
from torch import Tensor

from migrate.loaders.objects import TorchObject
from migrate.loaders.tensors import is_storage
from migrate.lua.contents import Steps
from migrate.lua.ir.expressions import code, name_of
from migrate.lua.translate import numbers
from migrate.lua.translate.choices import Holding, Kind
from migrate.lua.translate.context import Context
from migrate.lua.translate.forms import Atom, Form, Origin
from migrate.lua.translate.instance.tensors import kept
from migrate.lua.translate.tensors import contents, shapes
from migrate.lua.translate.values import (
    Content,
    Facts,
    Maybe,
    Number,
    Ref,
    Sizes,
    Table,
    Text,
    Truth,
    Unknown,
    Value,
)

ABSENT = frozenset([Kind.NIL, Kind.FALSE])
NUMBERS = frozenset([Kind.WHOLE, Kind.FRACTION])
TENSORS = frozenset([Kind.EMPTY, Kind.TENSOR])


def _one(kind: Kind, example: object = None) -> Holding:
    return Holding(frozenset([kind]), example=example)


def of_saved(saved: object) -> Holding:
    if saved is None or isinstance(saved, bool):
        return _one({None: Kind.NIL, False: Kind.FALSE, True: Kind.TRUE}[saved])
    if isinstance(saved, int | float | str):
        return _one({int: Kind.WHOLE, float: Kind.FRACTION}.get(type(saved), Kind.TEXT), saved)
    if isinstance(saved, Tensor) and is_storage(saved):
        return _one(Kind.SIZES)
    if isinstance(saved, Tensor):
        dtype = shapes.type_of(saved)
        if not saved.numel():
            return Holding(frozenset([Kind.EMPTY]), dtype=dtype)
        return Holding(frozenset([Kind.TENSOR]), frozenset([saved.dim()]), dtype, saved.to(dtype))
    if isinstance(saved, TorchObject):
        return _one(Kind.LAYER)
    return _one(Kind.TABLE if isinstance(saved, dict | list) else Kind.OTHER)


def of_value(cx: Context, value: Value) -> Holding:
    if isinstance(value, Maybe):
        return of_saved(value.absent).widened(of_value(cx, value.value))
    if isinstance(value, Truth):
        return Holding(frozenset([Kind.TRUE, Kind.FALSE, *[Kind.NIL][: value.may_be_nil]]))
    if isinstance(value, Number):
        return _one(Kind.FRACTION if value.form is None else Kind.WHOLE, numbers.example(value))
    if isinstance(value, Text):
        return _one(Kind.TEXT, cx.examples.of(value.node))
    if isinstance(value, Ref):
        return _of_tensor(cx, value)
    if (isinstance(value, Table) and value.typename) or (
        isinstance(value, Unknown) and value.is_layer
    ):
        return _one(Kind.LAYER)
    if isinstance(value, Sizes):
        return _one(Kind.SIZES)
    if isinstance(value, Table) and not (value.typename or value.library):
        return _one(Kind.TABLE)
    return (
        of_saved(value)
        if value is None or isinstance(value, int | float | str)
        else _one(Kind.OTHER)
    )


def _of_tensor(cx: Context, ref: Ref) -> Holding:
    dtype = torch.uint8 if ref.dtype == contents.MASK else ref.dtype
    if not ref.shape:
        return Holding(frozenset([Kind.EMPTY]), dtype=dtype)
    sizes = [max(size, 1) for size in shapes.counts(ref.shape)]
    known = cx.examples.values.get(name_of(ref.view.storage.content.node) or "")
    is_at_hand = isinstance(known, Tensor) and list(known.shape) == sizes
    example = known if isinstance(known, Tensor) and is_at_hand else torch.ones(()).expand(sizes)
    kinds = TENSORS if shapes.may_be_empty(ref.shape) else frozenset([Kind.TENSOR])
    return Holding(kinds, frozenset([len(sizes)]), dtype, example.to(dtype))


def is_table(holding: Holding) -> bool:
    """`output` starts as an empty tensor, even if the layer only ever puts a table there."""
    return holding.kinds - ABSENT - {Kind.EMPTY} == {Kind.TABLE}


def is_tensor(holding: Holding) -> bool:
    return bool(holding.kinds - ABSENT) and holding.kinds - ABSENT <= TENSORS


def example_for(holding: Holding, saved: object) -> object:
    if is_tensor(holding) and holding.example is None:
        return torch.zeros(0, dtype=holding.dtype)
    if holding.kinds <= ABSENT | {Kind.TRUE}:
        return saved
    return True if holding.example is None else holding.example


def entered(
    cx: Context, holding: Holding, node: ast.Attribute, path: Steps, saved: object, table: Table
) -> Value:
    """The value of a field that earlier calls may have changed. `table` serves if it is one."""
    filled, present = Facts(filled=(path,)), holding.kinds - ABSENT
    if present <= {Kind.TRUE}:
        return Truth(
            node, bool(saved), if_true=filled, may_be_nil=Kind.NIL in holding.kinds, is_state=True
        )
    value: Value
    if is_table(holding):
        value = table
    elif present == {Kind.SIZES}:
        cx.heap.fill(table)
        value = Sizes(table)
    elif is_tensor(holding):
        value = _tensor(cx, holding, node, path, saved)
    elif present <= NUMBERS:
        value = _number(cx, holding, node, path, saved)
    elif present == {Kind.TEXT}:
        value = Text(node)
    else:
        reason = f"it reads what an earlier call left in `{path[-1]}`, which is no tensor or number"
        value = Unknown(reason, is_present=True, is_layer=present == {Kind.LAYER})
    if not holding.kinds & ABSENT:
        return value
    test = Truth(code("{0} is not None", node), True, if_true=filled, is_state=True)
    return Maybe(test, value, None if Kind.NIL in holding.kinds else False)


def _number(
    cx: Context, holding: Holding, node: ast.Attribute, path: Steps, saved: object
) -> Number:
    assert isinstance(holding.example, int | float)
    if Kind.FRACTION in holding.kinds:
        return Number(node, float(holding.example))
    atom = Atom(node, Origin.STATE, path=path)
    if isinstance(saved, int):
        cx.saved_sizes[atom] = saved
    return Number(node, int(holding.example), form=Form.of(atom))


def _tensor(cx: Context, holding: Holding, node: ast.Attribute, path: Steps, saved: object) -> Ref:
    assert holding.dtype is not None
    if not isinstance(example := holding.example, Tensor):
        return kept(contents.empty(holding.dtype), path)
    shape = []
    for axis, size in enumerate(example.shape):
        low = 0 if Kind.EMPTY in holding.kinds else 1
        atom = Atom(code("{0}.size({1})", node, axis), Origin.STATE, low, axis, path)
        shape.append(Number(atom.node, size, form=Form.of(atom)))
        if isinstance(saved, Tensor) and saved.numel() and axis < saved.dim():
            cx.saved_sizes[atom] = saved.size(axis)
    ref = kept(contents.ref_to(Content(tuple(shape), holding.dtype, node, is_inherited=True)), path)
    if len(holding.ranks) > 1 or Kind.EMPTY in holding.kinds:
        rank = numbers.number(code("{0}.dim() if {0}.numel() else 0", node), example.dim())
        ref.rank = ref.view, replace(rank, form=Form.of(Atom(rank.node, Origin.STATE)))
    return ref
