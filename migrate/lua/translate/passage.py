"""The passage between Lua's values and Python's."""

import ast
from dataclasses import replace
from pathlib import PurePath

import torch

from migrate.lua.ir.expressions import code, name, node_of, same
from migrate.lua.translate import numbers
from migrate.lua.translate.choices import Layout
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.forms import Atom, Form, Origin
from migrate.lua.translate.tensors import shapes
from migrate.lua.translate.tensors.contents import ref_to, value_of
from migrate.lua.translate.values import (
    Collection,
    Content,
    Length,
    Maybe,
    Num,
    Number,
    OpenList,
    Ref,
    Sizes,
    Table,
    Text,
    Truth,
    Unknown,
    Value,
)

_PICKED = "it changes an item that it picked by an index that depends on the input"


def from_python(
    cx: Context,
    node: ast.expr,
    origin: Origin = Origin.OTHER,
    *,
    is_data: bool = False,
    title: str = "a list",
) -> Value:
    """The Lua value for some code. `title` is what a message calls it if it is a list."""
    example = cx.examples.of(node)
    if isinstance(example, list | tuple):
        items = [
            from_python(
                cx, code("{0}[{1}]", node, i), origin, is_data=is_data, title=f"{title}[{i}]"
            )
            for i in range(len(example))
        ]
        return _open_list(cx, node, items, is_data, title)
    if isinstance(example, torch.Tensor) and example.dim():
        shape = shapes.sizes_of(cx, node, example, origin)
        return ref_to(Content(shape, shapes.type_of(example), node))
    if isinstance(example, str | PurePath):
        return Text(node)
    if isinstance(example, bool):
        return Truth(node, example)
    if example is None:
        return None
    if origin is Origin.INPUT_SIZE and isinstance(example, int | float):
        return replace(numbers.number(node, float(example)), is_data=True)
    found = numbers.number(node, example)
    return replace(found, is_data=True) if is_data else found


def _open_list(cx: Context, node: ast.expr, items: list[Value], is_data: bool, title: str) -> Table:
    def whole() -> ast.expr | None:
        is_intact = all(
            same(to_python(cx, x), code("{0}[{1}]", node, i)) for i, x in enumerate(items)
        )
        return node if is_intact else None

    def item(position: Num) -> Value:
        if whole() is None:
            raise Untranslatable("it picks from a list that it has changed")
        return picked(cx, node, position, is_data=is_data)

    table, counted = Table(items), code("len({0})", node)
    pins = frozenset([Length(counted, len(items), title)])
    length = Number(counted, len(items), pins, Form.of(Atom(counted, least=1)))
    table.open = OpenList(length, item, whole, items)
    return table


def picked(cx: Context, listed: ast.expr, position: Num, *, is_data: bool = False) -> Value:
    """The item of a Python list at a position that is only known at run time."""
    examples = cx.examples.of(listed)
    assert isinstance(examples, list | tuple)
    if len({getattr(x, "ndim", type(x) in (int, float) or type(x)) for x in examples}) != 1:
        raise Untranslatable("it picks among unlike things by an index that depends on the input")
    if isinstance(position, Number) and position.is_data:
        cx.ids.append((position.node, len(examples)))
        index = code("from_one({0}, len({1}))", position, listed)
    else:
        index = node_of(numbers.minus(cx, numbers.whole(cx, position), 1))
    variable = cx.bind(code("{0}[{1}]", listed, index), stand_in=examples[0])
    if any(isinstance(x, float) for x in examples):
        cx.examples.values[variable.id] = next(x for x in examples if isinstance(x, float))
    found = from_python(cx, variable, is_data=is_data)
    seal(found, _PICKED)
    return found


def with_fixed_length(value: Value) -> Value:
    """The value, for a list whose length is known to be the same on every input."""
    if isinstance(value, Table):
        value.open = None
    return value


def seal(value: Value, reason: str) -> None:
    """Refuse any later write into the value, since the code has a copy of it."""
    if isinstance(value, Ref):
        value.view.storage.sealed = reason
    elif isinstance(value, Table):
        value.sealed = Unknown(reason)
        for item in value.items():
            seal(item, reason)


def is_open(table: Table) -> bool:
    """Whether it still stands for a list of any length."""
    return table.open is not None and list(table.entries().values()) == table.open.first


def close(cx: Context, table: Table) -> None:
    """Make the code check that an open list has the example's length."""
    if table.open is not None:
        numbers.pin_down(cx, table.open.length.pins or ())


def to_python(cx: Context, value: Value) -> ast.expr:
    value = cx.resolved(value)
    if isinstance(value, Maybe) and value.if_tested is None:
        return code("{0} if {1} else {2}", to_python(cx, value.value), value.test, value.absent)
    value = cx.usable(value)
    if isinstance(value, Ref):
        return value_of(cx, value, to_keep=True)
    if isinstance(value, Collection):
        return _listed(cx, value)
    if isinstance(value, Sizes | Table):
        return _table(cx, value.table if isinstance(value, Sizes) else value)
    if value is None or isinstance(value, int | float | str | Number | Truth | Text):
        return node_of(value)
    raise Untranslatable("it passes on something that is no tensor, number or list")


def _listed(cx: Context, collection: Collection) -> ast.expr:
    variable = name(collection.variable)
    if collection.layout is Layout.LIST:
        return variable
    return code("[{0}[key] for key in sorted({0}) if key > 0]", variable)


def _table(cx: Context, table: Table) -> ast.expr:
    if table.open is not None and is_open(table) and (whole := table.open.whole()) is not None:
        return whole
    close(cx, table)
    cx.heap.note_keys(table)
    keys = [key for key in table.entries() if isinstance(key, int)]
    if table.typename or len(keys) < len(table.entries()):
        raise Untranslatable("it passes on a table that is no list")
    items = [table.get(key) for key in range(1, max(keys, default=0) + 1)]
    # Lua reached an item that it may lack only by putting it there.
    return node_of([to_python(cx, cx.usable(item)) for item in items])
