"""Tables whose keys are only known at run time. In the code each is a list, or else a dict."""

import ast
from dataclasses import replace
from typing import NoReturn

from torch import Tensor

from migrate.lua.ir.expressions import code, name, node_of
from migrate.lua.ir.statements import Store, Update
from migrate.lua.translate import numbers, passage
from migrate.lua.translate.choices import Layout, Lessons, Site
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Restart, Untranslatable
from migrate.lua.translate.tensors import contents, writes
from migrate.lua.translate.values import (
    FLOAT,
    Collection,
    Content,
    Maybe,
    Num,
    Ref,
    Table,
    Truth,
    Unknown,
    Value,
)

_LISTED = "it writes into a tensor that it has already put into a list"
_LISTED_TABLE = "it changes a table that it has already put into a list"


def _with_layout(cx: Context, site: Site, layout: Layout) -> Lessons:
    return replace(cx.lessons, layouts={**cx.lessons.layouts, site: layout})


def start_again_with(cx: Context, table: Table, *, is_kept: bool = False) -> NoReturn:
    """Have the next evaluation make this table a collection from the start."""
    if table.site is None or cx.forbids_collections or table.site in cx.lessons.layouts:
        raise Untranslatable("a table is filled by keys that depend on the input")
    kept = cx.lessons.kept_tables | {table.site} if is_kept else cx.lessons.kept_tables
    raise Restart(replace(_with_layout(cx, table.site, Layout.LIST), kept_tables=kept))


def _need_dict(cx: Context, collection: Collection) -> None:
    if collection.layout is Layout.LIST:
        raise Restart(_with_layout(cx, collection.site, Layout.DICT))


def new(cx: Context, site: Site) -> Collection:
    layout = cx.lessons.layouts[site]
    variable = cx.bind(code("[]" if layout is Layout.LIST else "{}"))
    del cx.definitions[variable.id]
    return Collection(variable.id, layout, site)


def _example(cx: Context, collection: Collection) -> dict[object, object]:
    """The example's items, by Lua's keys."""
    found = cx.examples.values[collection.variable]
    assert isinstance(found, dict | list)
    return found if isinstance(found, dict) else dict(enumerate(found, 1))


def is_dense(cx: Context, collection: Collection) -> bool:
    """Whether its keys are 1, 2 and so on."""
    keys = set(_example(cx, collection))
    return collection.layout is not Layout.SPARSE and keys == set(range(1, len(keys) + 1))


def length(cx: Context, collection: Collection) -> Num:
    count = sum(isinstance(key, int) and key > 0 for key in _example(cx, collection))
    template = "len({0})" if collection.layout is Layout.LIST else "sum(key > 0 for key in {0})"
    node = code(template, name(collection.variable))
    if collection.leftovers is not None:
        node = code("max({0}, len({1}))", node, collection.leftovers)
    collection.length = numbers.number(cx.bind(node, stand_in=count), count)
    return collection.length


def _place(cx: Context, collection: Collection, key: Num) -> ast.expr:
    index = numbers.minus(cx, key, 1) if collection.layout is Layout.LIST else key
    return code("{0}[{1}]", name(collection.variable), index)


def get(cx: Context, collection: Collection, key: Num) -> Value:
    key, site = numbers.whole(cx, key), collection.site
    item = _example(cx, collection).get(numbers.count(key))
    for other, table, statement in collection.tables:
        if numbers.is_same(key, other) and cx.has_run(statement):
            return table
    for other, buffer in collection.buffers:
        if item is None and numbers.is_same(key, other):
            return buffer
    if item is None and collection.leftovers is not None:
        return _leftover(cx, collection, collection.leftovers, key)
    if item is None and site not in cx.lessons.items:
        cx.itemless.add(site)
        return None
    is_sparse, variable = collection.layout is Layout.SPARSE, name(collection.variable)
    held = cx.bind(
        code("{0}.get({1})", variable, key) if is_sparse else _place(cx, collection, key),
        stand_in=0,
    )
    cx.examples.values[held.id] = cx.lessons.items[site] if item is None else item
    found = passage.from_python(cx, held)
    if isinstance(found, Ref):
        _keep_up_to_date(cx, collection, key, found)
    else:
        passage.seal(found, "it changes a table that is an item of a list")
    if site not in cx.lessons.ragged:
        passage.with_fixed_length(found)
    test = Truth(code("{0} is not None", held), item is not None)
    return Maybe(
        test, found, if_tested=None if is_sparse else _with_layout(cx, site, Layout.SPARSE)
    )


def _leftover(cx: Context, collection: Collection, attribute: ast.expr, key: Num) -> Value:
    """What an earlier call may have left at a key. If it matters, the table is kept after all."""
    example = cx.lessons.items.get(collection.site)
    if example is None:
        cx.itemless.add(collection.site)
        return None
    held = cx.bind(code("{0}.get({1})", attribute, key), stand_in=0)
    cx.examples.values[held.id] = example
    found = passage.from_python(cx, held)
    if isinstance(found, Ref):
        found = contents.ref_to(replace(found.view.storage.content, is_inherited=True))
        _keep_up_to_date(cx, collection, key, found)
    return Maybe(Truth(code("{0} is not None", held), True), found)


def lacks(cx: Context, collection: Collection, key: Num) -> bool:
    """Whether only an earlier call can have put something at this key."""
    is_known = numbers.count(key) in _example(cx, collection)
    return collection.leftovers is not None and not is_known


def put_buffer(cx: Context, collection: Collection, key: Num, empty: Ref) -> None:
    """`items[key] = items[key] or empty`. The item is stored once it is written.

    Code that depends on what it held before makes the table a kept one.
    """
    left = Unknown("it reads what an earlier call left in a table", kept=collection.site)
    size = numbers.undefined_size(cx, left)
    buffer = contents.ref_to(Content((size,), empty.dtype, lost=left, is_inherited=True))
    buffer.rank = buffer.view, size
    collection.buffers.append((key, buffer))
    _keep_up_to_date(cx, collection, key, buffer)


def _keep_up_to_date(cx: Context, collection: Collection, key: Num, ref: Ref) -> None:
    """Make a write into a tensor reach the item that it stands for."""

    def store() -> None:
        _store(cx, collection, key, contents.value_of(cx, ref, is_base=True))
        for other_key, other in collection.fetched:
            if other is not ref and numbers.is_same(key, other_key):
                cx.set(other, ref.view)
            elif other is not ref and numbers.compare(cx, "==", key, other_key) is not False:
                stale = Unknown("it writes into an item of a list while it holds another")
                cx.set(other.view.storage, Content(other.shape, other.dtype, lost=stale))

    ref.on_write = ref.view.storage.on_write = store
    collection.fetched.append((key, ref))


def put(cx: Context, collection: Collection, key: Num, value: Value) -> None:
    key, value = numbers.whole(cx, key), cx.resolved(value)
    if value is None:
        _remove_key(cx, collection, key)
        return
    for other_key, other in collection.fetched:
        if numbers.is_same(key, other_key):
            other.on_write = other.view.storage.on_write = None
    collection.fetched = [pair for pair in collection.fetched if pair[1].on_write]
    for other_key, table, _ in collection.tables:
        if numbers.compare(cx, "==", key, other_key) is not False:
            table.sealed = Unknown(_LISTED_TABLE)
    collection.tables = [entry for entry in collection.tables if entry[1].sealed is None]
    _note_length(cx, collection, value)
    _store(cx, collection, key, _as_item(cx, value))
    _follow(cx, collection, key, cx.usable(value))


def _note_length(cx: Context, collection: Collection, value: Value) -> None:
    """Learn that the items may differ in length, if this one shows that."""
    site, value = collection.site, cx.usable(value)
    known = cx.lessons.items.get(site)
    is_ragged = isinstance(value, Collection)
    if isinstance(value, Table):
        is_ragged = passage.is_open(value) or (
            isinstance(known, list) and len(known) != len(value.items())
        )
    if is_ragged and site not in cx.lessons.ragged:
        raise Restart(replace(cx.lessons, ragged=cx.lessons.ragged | {site}))


def _as_item(cx: Context, value: Value) -> ast.expr:
    if isinstance(value, Ref) and value.view.storage.content.leftover:
        return contents.value_of(cx, value, is_base=True)
    return passage.to_python(cx, cx.usable(value))


def _follow(cx: Context, collection: Collection, key: Num | None, value: Value) -> None:
    """Lua's item is the tensor itself, and the code's is what the tensor held just now."""
    since = cx.loops[-1].entered if cx.loops else -1
    is_own = isinstance(value, Ref) and value.view.storage.born > since and not value.view.steps
    if isinstance(value, Ref) and key is not None and is_own:
        _keep_up_to_date(cx, collection, key, value)
    elif isinstance(value, Ref) and is_own:
        passage.seal(value, _LISTED)
    elif isinstance(value, Ref):
        _follow_buffer(cx, value)
    elif isinstance(value, Table | Collection):
        _follow_table(cx, collection, key if value.born > since else None, value)


def _follow_table(
    cx: Context, collection: Collection, key: Num | None, table: Table | Collection
) -> None:
    """With a key, a change to the table reaches the item. Without one it is refused."""

    def store() -> None:
        assert key is not None
        _note_length(cx, collection, table)
        _store(cx, collection, key, _as_item(cx, table))
        follow_items()

    def follow_items() -> None:
        for item in table.items() if isinstance(table, Table) else ():
            _follow(cx, collection, None, item)

    follow_items()
    if key is None or table.on_write is not None:
        table.sealed = Unknown(_LISTED_TABLE)
    else:
        table.on_write = store
        collection.tables.append((key, table, cx.block[-1]))


def _changed(cx: Context, collection: Collection) -> None:
    if collection.sealed is not None:
        raise cx.refusal(collection.sealed)
    if collection.on_write is not None:
        collection.on_write()


def _follow_buffer(cx: Context, ref: Ref) -> None:
    """A buffer that outlives the round may be written again, unless each round has its own part."""
    storage = ref.view.storage
    if ref.view.steps:
        writes.link(storage, listed := contents.empty(FLOAT).view.storage, is_earlier_part=True)
        listed.sealed = _LISTED
    elif cx.loops and any(box is storage for box, _ in cx.journal[cx.loops[-1].changes :]):
        raise Untranslatable("it puts one buffer into a list in each round, and not a copy")
    else:
        storage.sealed = _LISTED


def _store(cx: Context, collection: Collection, key: Num, item: ast.expr) -> None:
    variable = name(collection.variable)
    if collection.layout is Layout.LIST and _is_next(cx, collection, key):
        cx.emit(statement := Update(code("{0}.append({1})", variable, item), variable.id))
        if cx.loops and collection.is_empty:
            collection.filler = cx.loops[-1].site, statement
    else:
        if not _has_key(cx, collection, key):
            _need_dict(cx, collection)
        cx.emit(Store(item, _place(cx, collection, key)))
    collection.is_empty, collection.length = False, None
    _learn_item(cx, collection, item)
    _changed(cx, collection)


def _is_next(cx: Context, collection: Collection, key: Num) -> bool:
    """Whether the key is one past the end, on every input."""
    if not cx.loops:
        return collection.is_empty and numbers.is_constant(key, 1)
    loop = cx.loops[-1]
    is_counter = (
        loop.count is not None and loop.index is not None and numbers.is_same(key, loop.index)
    )
    is_inner = len(cx.loops) > 1 and collection.born < cx.loops[-2].start
    if not is_counter or cx.block is not loop.body or is_inner or collection.born > loop.start:
        return False
    if collection.filler is None:
        return collection.is_empty
    return collection.filler[0] is loop.site and not cx.has_run(collection.filler[1])


def _has_key(cx: Context, collection: Collection, key: Num) -> bool:
    """Whether this round has just added the item."""
    if collection.filler is None or not cx.loops or cx.loops[-1].index is None:
        return False
    return cx.has_run(collection.filler[1]) and numbers.is_same(key, cx.loops[-1].index)


def _learn_item(cx: Context, collection: Collection, item: ast.expr) -> None:
    site, example = collection.site, cx.examples.of(item)
    is_blank = (
        example == []
        if isinstance(example, list)
        else isinstance(example, Tensor) and not example.numel()
    )
    if site in cx.itemless and site not in cx.lessons.items and not is_blank:
        raise Restart(replace(cx.lessons, items={**cx.lessons.items, site: example}))
    if site not in cx.lessons.items and not is_blank:
        cx.lessons = replace(cx.lessons, items={**cx.lessons.items, site: example})


def _remove_key(cx: Context, collection: Collection, key: Num) -> None:
    if collection.leftovers is not None and numbers.count(key) not in _example(cx, collection):
        return  # it tidies what an earlier call left
    _need_dict(cx, collection)
    cx.emit(Update(code("{0}.pop({1}, None)", name(collection.variable), key), collection.variable))
    _changed(cx, collection)


def insert(cx: Context, collection: Collection, position: Num | None, value: Value) -> None:
    """`table.insert`, which without a position appends."""
    if collection.layout is not Layout.LIST or collection.leftovers is not None:
        if position is not None:
            raise Untranslatable("it inserts into a table that is no plain list")
        put(cx, collection, numbers.plus(cx, length(cx, collection), 1), value)
        return
    _note_length(cx, collection, value)
    variable, item = name(collection.variable), _as_item(cx, value)
    if position is None:
        node = code("{0}.append({1})", variable, item)
    else:
        node = code("{0}.insert({1}, {2})", variable, numbers.minus(cx, position, 1), item)
    cx.emit(Update(node, variable.id))
    collection.is_empty, collection.filler, collection.length = False, None, None
    _learn_item(cx, collection, item)
    _follow(cx, collection, None, cx.usable(value))
    _changed(cx, collection)


def remove(cx: Context, collection: Collection, position: Num | None) -> Value:
    """`table.remove`, which without a position takes the last."""
    if collection.leftovers is not None:
        raise Restart(replace(cx.lessons, kept_tables=cx.lessons.kept_tables | {collection.site}))
    if collection.layout is not Layout.LIST:
        raise Untranslatable("it removes from a table that is no plain list")
    position = length(cx, collection) if position is None else position
    removed, index = get(cx, collection, position), numbers.minus(cx, position, 1)
    cx.emit(
        Update(code("{0}.pop({1})", name(collection.variable), node_of(index)), collection.variable)
    )
    for _, ref in collection.fetched:
        passage.seal(ref, _LISTED)
    collection.fetched, collection.filler, collection.length = [], None, None
    _changed(cx, collection)
    return removed
