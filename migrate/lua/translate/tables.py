"""Reading and writing Lua's tables."""

from migrate.lua.translate import collections, numbers, passage
from migrate.lua.translate.choices import Site
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.values import (
    Collection,
    Maybe,
    Num,
    Number,
    Ref,
    Table,
    Text,
    Truth,
    Value,
)


def made(cx: Context, site: Site, items: list[Value], fields: list[tuple[Value, Value]]) -> Value:
    """The table of a constructor."""
    table: Table | Collection
    if site in cx.lessons.layouts:
        table = collections.new(cx, site)
        for item in items:
            collections.insert(cx, table, None, item)
    else:
        table = Table(items)
        table.site = site
    for key, value in fields:
        put(cx, table, key, value)
    return table


def length(cx: Context, table: Table | Collection) -> Num:
    if isinstance(table, Collection):
        return collections.length(cx, table)
    if table.open is not None and passage.is_open(table):
        return table.open.length
    if table.typename and isinstance(modules := cx.heap.member(table, "modules"), Table):
        table = modules
    passage.close(cx, table)
    cx.heap.note_keys(table)
    items = [cx.resolved(item) for item in table.items()]
    if any(isinstance(item, Maybe) for item in items):  # it depends on what earlier calls left
        collections.start_again_with(cx, table)
    return len(items)


def keys(cx: Context, table: Table) -> list[Value]:
    """In the order of a list, and then by name. Lua's own order is open."""
    passage.close(cx, table)
    cx.heap.note_keys(table)
    found = list(table.entries())
    positions = sorted(key for key in found if isinstance(key, int))
    return [*positions, *sorted((key for key in found if not isinstance(key, int)), key=str)]


def _static(cx: Context, key: Value) -> Value:
    if isinstance(key, Text | Truth | bool):
        raise Untranslatable("it indexes a table by a boolean, or by a text that it has computed")
    return numbers.fixed(cx, key, "a key") if isinstance(key, Number) else key


def get(cx: Context, table: Table | Collection, key: Value) -> Value:
    if isinstance(table, Collection):
        return collections.get(cx, table, key) if numbers.is_number(key) else None
    if isinstance(key, Number) and not numbers.is_setting(key):
        if table.open is not None and passage.is_open(table):
            return table.open.item(key)
        if not numbers.can_fix(key):
            return _any_item(cx, table, key)
    found = cx.heap.member(table, _static(cx, key))
    if found is None and numbers.is_number(key):
        passage.close(cx, table)
    return cx.resolved(found)


def _layers_in(table: Table) -> list[Table]:
    items = table.items()
    layers = [item for item in items if isinstance(item, Table) and item.typename]
    return layers if len(layers) == len(items) else []


def _any_item(cx: Context, table: Table, key: Number) -> Value:
    cx.heap.note_keys(table)
    if layers := _layers_in(table):
        return cx.heap.any_clone(layers)
    items = table.items()
    is_list = bool(items) and len(items) == len(table.entries())
    # A saved list of buffers is as long as the last input was.
    has_buffers = table.path is not None and any(_is_buffer(cx, item) for item in items)
    if not is_list or has_buffers or any(isinstance(item, Maybe) for item in items):
        collections.start_again_with(cx, table)
    return passage.picked(cx, passage.to_python(cx, table), key)


def _is_buffer(cx: Context, item: Value) -> bool:
    return isinstance(item, Ref) and (not item.shape or item.path in cx.lessons.carried)


def put(cx: Context, table: Table | Collection, key: Value, value: Value) -> None:
    if isinstance(table, Collection):
        if not numbers.is_number(key):
            raise Untranslatable("it mixes names with keys that depend on the input")
        if table.length is not None and numbers.is_same(key, numbers.plus(cx, table.length, 1)):
            collections.insert(cx, table, None, value)
        else:
            collections.put(cx, table, key, value)
        return
    if table.sealed is not None:
        raise cx.refusal(table.sealed)
    cx.heap.fill(table)
    if isinstance(key, Number) and not numbers.is_setting(key):
        layers = _layers_in(table)
        if layers and isinstance(value, Table) and value.source is layers[0].source:
            return  # a clone that is made on first use, and is the same layer again
        if not (numbers.can_fix(key) and (cx.choices.unrolls or table.site is None)):
            collections.start_again_with(cx, table)
    key = _static(cx, key)
    if isinstance(key, int) and table.get(key) is None and value is not None:
        passage.close(cx, table)
        if key > 1 and cx.loops and table.born < cx.loops[-1].start and table.get(key - 1):
            collections.start_again_with(cx, table)
    if key is None:
        raise Untranslatable("it uses nil as a key")
    cx.assign(table.slot(key), value)
    if table.on_write is not None:
        table.on_write()


def insert(cx: Context, table: Table | Collection, position: Num | None, value: Value) -> None:
    if isinstance(table, Collection):
        collections.insert(cx, table, position, value)
        return
    _require_one_call(cx, table)
    count = int(numbers.fixed(cx, length(cx, table)))
    place = count + 1 if position is None else int(numbers.fixed(cx, position, "a position"))
    for key in range(count, place - 1, -1):
        put(cx, table, key + 1, table.get(key))
    put(cx, table, place, value)


def remove(cx: Context, table: Table | Collection, position: Num | None) -> Value:
    if isinstance(table, Collection):
        return collections.remove(cx, table, position)
    _require_one_call(cx, table)
    count = int(numbers.fixed(cx, length(cx, table)))
    place = count if position is None else int(numbers.fixed(cx, position, "a position"))
    removed = table.get(place)
    for key in range(max(place, 1), count + 1):
        put(cx, table, key, table.get(key + 1))
    return removed


def _require_one_call(cx: Context, table: Table) -> None:
    """A table that grows or shrinks over rounds, or over calls, has to be a collection."""
    is_kept = isinstance(table.site, tuple)  # the site of a saved table is its path
    if is_kept or (cx.loops and table.born < cx.loops[-1].start):
        collections.start_again_with(cx, table, is_kept=is_kept)
