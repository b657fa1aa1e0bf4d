"""Lua's tables, and the passage between Lua's values and Python's."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from migrate.lua.translate import memory, numbers
from migrate.lua.translate.code import (
    Expression,
    Untranslatable,
    assign,
    code,
    constant_of,
    name,
    node_of,
    text_of,
)
from migrate.lua.translate.context import Context
from migrate.lua.translate.flow import Return
from migrate.lua.translate.values import (
    Again,
    Content,
    Number,
    Ref,
    Sizes,
    Table,
    Text,
    items_of,
)


class Length(NamedTuple):
    """The code is right only for a list of this length."""

    code: str
    length: int


@dataclass(frozen=True, eq=False)
class Either(Number):
    """`test and value`, which waits for its `or`. By itself it is as true as the test."""

    test: Any = None
    value: Any = None


def is_offset(node: Expression) -> bool:
    """As `i + 1`, which is better left open, since an index takes the 1 off again."""
    return (
        isinstance(node, ast.BinOp)
        and isinstance(node.left, ast.Name)
        and constant_of(node.right) == 1
    )


def from_python(cx: Context, node: Expression) -> Any:
    example = cx.example(node)
    if isinstance(example, list | tuple):
        table = Table(
            {i + 1: from_python(cx, code("{0}[{1}]", node, i)) for i in range(len(example))}
        )
        table.node, table.first = node, dict(table)
        return table
    if torch.is_tensor(example) and example.dim():
        dtype = memory.type_of(example)
        return memory.ref_to(Content(memory.sizes_of(node, example), dtype, node))
    if isinstance(example, str):
        return Text(node)
    return None if example is None else Number(node, example)


def _is_untouched(table: Table) -> bool:
    return (
        table.node is not None
        and table.keys() == table.first.keys()
        and all(table[k] is v for k, v in table.first.items())
    )


def to_python(cx: Context, value: Any) -> Expression:
    value = cx.evaluator.usable(value)
    if isinstance(value, Ref):
        return memory.value_of(cx, value, to_keep=True)
    if isinstance(value, Sizes):
        value = value.items
    if not isinstance(value, Table):
        if not isinstance(value, int | float | Number | Text | None):
            raise Untranslatable("it passes on something that is no tensor, number or list")
        return node_of(value)
    if value.variable:
        keys = list(cx.examples[value.variable])
        template = "list({0}.values())" if keys == sorted(keys) else "[{0}[i] for i in sorted({0})]"
        return code(template, name(value.variable))
    cx.instance.fill(value)
    items = [
        to_python(cx, value.get(i))
        for i in range(1, max((k for k in value if type(k) is int), default=0) + 1)
    ]
    if value.node is not None and all(
        text_of(item) == text_of(code("{0}[{1}]", value.node, i)) for i, item in enumerate(items)
    ):
        return value.node if _is_untouched(value) or items == [] else node_of(items)
    return node_of(items)


def made(cx: Context, table: Table, site: Any) -> Table:
    """A table whose keys depend on the input is a Python dict from the start."""
    table.site = site
    if site not in cx.plan.dynamic:
        for key in [key for key in table if isinstance(key, Number) or table[key] is None]:
            if (
                any(isinstance(c, Length) for c in getattr(key, "fixed_by", None) or ())
                and not cx.plan.unrolls
            ):
                make_dynamic(cx, table)
            value = table.pop(key)
            put(cx, table, key, value)
        return table
    pairs = [(node_of(key), to_python(cx, value)) for key, value in table.items()]
    table.clear()
    table.variable = cx.bind(ast.Dict([k for k, _ in pairs], [v for _, v in pairs])).id
    return table


def make_dynamic(cx: Context, table: Table) -> None:
    if table.site is None or cx.forbids_dicts or table.site in cx.plan.dynamic:
        raise Untranslatable("a table is filled by keys that depend on the input")
    cx.plan.dynamic.add(table.site)
    raise Again


def length(cx: Context, table: Any) -> Any:
    if not isinstance(table, Table):
        raise Untranslatable("it takes the length of something that is no table")
    if table.variable:
        keys = cx.examples[table.variable]
        return Number(
            code("len({0}) - 1" if 0 in keys else "len({0})", name(table.variable)),
            len(keys) - (0 in keys),
        )
    cx.instance.fill(table)
    if table.typename and isinstance(table.get("modules"), Table):
        table = table["modules"]
    count = len(items_of(table))
    if not _is_untouched(table):
        return count
    return Number(
        code("len({0})", table.node),
        count,
        frozenset([Length(text_of(table.node), count)]),
        least=1,
    )


def keys(cx: Context, table: Table) -> list[Any]:
    cx.instance.fill(table)
    return sorted(
        table, key=lambda key: (type(key) is not int, key if type(key) is int else str(key))
    )


def get(cx: Context, table: Table, key: Any) -> Any:
    if table.variable and numbers.is_number(key):
        key = numbers.whole(cx, key)
        if numbers.example(key) not in cx.examples[table.variable]:
            return None
        return from_python(cx, cx.bind(code("{0}[{1}]", name(table.variable), key)))
    if isinstance(key, Number) and not numbers.is_fixed(key):
        return _any_item(cx, table, numbers.whole(cx, key))
    return cx.instance.member(table, numbers.plain(numbers.fixed(cx, key)))


def _any_item(cx: Context, table: Table, key: Any) -> Any:
    if table.piece:
        return table.piece(key)
    cx.instance.fill(table)
    items = items_of(table)
    if items and all(isinstance(item, Table) and item.typename for item in items):
        return cx.instance.any_clone(items)
    if table.site is not None and len(items) != len(table):
        make_dynamic(cx, table)
    listed = to_python(cx, table)
    examples = cx.example(listed)
    if len({getattr(x, "ndim", type(x)) for x in examples}) != 1:
        raise Untranslatable("it picks among unlike things by an index that depends on the input")
    return from_python(cx, cx.bind(code("{0}[{1}]", listed, numbers.arithmetic(cx, "-", key, 1))))


def put(cx: Context, table: Table, key: Any, value: Any) -> None:
    if table.variable and numbers.is_number(key):
        if value is None:
            raise Untranslatable("it removes an item whose place depends on the input")
        target = code("{0}[{1}]", name(table.variable), numbers.whole(cx, key))
        cx.emit(assign(target, to_python(cx, value)))
        return
    cx.instance.fill(table)
    layers = [item for item in items_of(table) if isinstance(item, Table) and item.typename]
    if layers and not numbers.is_fixed(key) and getattr(value, "source", None) is layers[0].source:
        return  # a clone that is made on first use, and is the same layer again
    is_appended = type(key) is int and key > 1 and key not in table and key - 1 in table
    if not numbers.is_fixed(key) or (is_appended and cx.loops and table.born < cx.loops[-1]):
        make_dynamic(cx, table)
    cx.set(table, numbers.plain(numbers.fixed(cx, key)), value)


def where(
    cx: Context, test: Number, then: Callable[[], Any], otherwise: Callable[[], Any]
) -> list[Any]:
    """A branch inside `apply`. Both sides must do nothing but give a number."""
    values, returns = [], False
    for side in (then, otherwise):
        mark = len(cx.journal)
        try:
            values.append([*(side() or []), None][0])
        except Return as done:
            values, returns = [*values, [*done.values, None][0]], True
        cx.undo(mark)
    if not all(map(numbers.is_number, values)):
        raise Untranslatable("a branch inside `apply` does more than give a number")
    node = code("torch.where({0}, {1}, {2})", test, *values)
    node = cx.bind(
        node if any(map(numbers.is_tensor_valued, values)) else cx.cast(node, memory.FLOAT)
    )
    if returns:
        raise Return([Number(node, cx.example(node))])
    return [Number(node, cx.example(node))]
