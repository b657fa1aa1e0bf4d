"""An outline of nested tables that stays short however much they hold."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from torch import Tensor

from migrate.loaders.describe import describe
from migrate.loaders.keys import entries, joined, step_name
from migrate.loaders.limits import MAX_KEY_DEPTH
from migrate.loaders.objects import LuaFunction, TorchObject
from migrate.loaders.pytorch.state_dicts import is_pickled_module
from migrate.loaders.views import is_expanded
from migrate.shims.lookup import is_module
from migrate.support.text import shortened

MAX_ROWS = 80
MAX_DEPTH = 8
# A table with more entries than the first shows as many as the second.
MAX_ENTRIES, FIRST_ENTRIES = 64, 10
# For tensors, and for tables of numbers.
MAX_SHOWN_VALUES = 8


@dataclass
class Row:
    key: str
    label: str
    depth: int
    description: str
    # The entries of this table that have no row.
    left_out: int = 0
    children: list["Row"] = field(default_factory=list)


def outline(root: Any, key: str, full: bool) -> list[Row]:
    """Rows in reading order. The nearest tables are opened first, and each only once."""
    top = Row(key, key, 0, _summary(root))
    places, queue, rows = {id(root): key or "the whole file"}, deque([(top, root)]), 0
    while queue:
        row, value = queue.popleft()
        count = (
            len(value.fields if isinstance(value, TorchObject) else value) if _opens(value) else 0
        )
        shown = count if full else _share(value, count, MAX_ROWS - rows)
        shown = shown if row.depth < (MAX_KEY_DEPTH if full else MAX_DEPTH) else 0
        row.left_out, rows = count - shown, rows + shown
        for step, item in islice(_entries(value), shown):
            child = Row(joined(row.key, step), step_name(step), row.depth + 1, _summary(item))
            row.children.append(child)
            if _opens(item) and id(item) in places:
                child.description = f"the same as {shortened(places[id(item)])}"
            elif _opens(item):
                places[id(item)] = child.key
                queue.append((child, item))
    return list(_in_order(top))


def _share(table: Any, count: int, room: int) -> int:
    """How many entries get a row. The start of a series of numbers says enough."""
    is_series = isinstance(table, list) and count and isinstance(table[0], int | float)
    if count <= min(room, MAX_ENTRIES) and not (is_series and count > FIRST_ENTRIES):
        return count
    return min(count, room, FIRST_ENTRIES // 3 if is_series else FIRST_ENTRIES)


def _in_order(row: Row) -> Iterator[Row]:
    yield row
    for child in row.children:
        yield from _in_order(child)


def _entries(value: Any) -> Iterator[tuple[Any, Any]]:
    """Lua's tables come in no order, so short ones are sorted."""
    if type(value) is dict and len(value) <= MAX_ENTRIES:
        yield from sorted(value.items(), key=lambda entry: _order(entry[0]))
    else:
        yield from entries(value)


def _order(step: Any) -> tuple[int, float | str]:
    return (0, step) if isinstance(step, int | float) else (1, step_name(step))


def _opens(value: Any) -> bool:
    is_table = isinstance(value, dict | list | tuple | TorchObject)
    return is_table and not (is_module(value) or is_pickled_module(value) or _is_brief(value))


def _is_brief(value: Any) -> bool:
    is_short = isinstance(value, list | tuple) and len(value) <= MAX_SHOWN_VALUES
    return is_short and all(isinstance(item, int | float | str) for item in value)


def _summary(value: Any) -> str:
    if is_module(value) or is_pickled_module(value):
        return shortened(value.typename)
    if _is_brief(value):
        return f"[{', '.join(map(describe, value))}]"
    if isinstance(value, Tensor) and is_expanded(value):
        return f"{describe(value)}, expanded from far fewer elements"
    if isinstance(value, Tensor) and 0 < value.numel() <= MAX_SHOWN_VALUES:
        return f"{describe(value)} [{', '.join(f'{n:.6g}' for n in value.flatten().tolist())}]"
    if isinstance(value, LuaFunction) and value.named_upvalues:
        upvalues = islice(entries(value.upvalues), MAX_SHOWN_VALUES)
        named = [item for _, item in upvalues if isinstance(item, dict) and "value" in item]
        shown = (f"; {step_name(item.get('name'))} = {describe(item['value'])}" for item in named)
        return describe(value) + "".join(shown)
    return describe(value)
