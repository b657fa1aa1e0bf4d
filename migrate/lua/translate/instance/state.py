"""What a method leaves in the layer for later calls, and the code that stores it."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from migrate.loaders.keys import entries
from migrate.lua import reflection
from migrate.lua.contents import Steps, at
from migrate.lua.ir.expressions import code, field_name, method_call, name, name_of, node_of, same
from migrate.lua.ir.statements import Assign, Block, SetField
from migrate.lua.translate import numbers
from migrate.lua.translate.choices import Holding, Kind, Layout
from migrate.lua.translate.context import Context
from migrate.lua.translate.forms import Origin
from migrate.lua.translate.instance import holdings
from migrate.lua.translate.instance.attributes import Field, is_shared
from migrate.lua.translate.instance.children import PER_CALL
from migrate.lua.translate.instance.heap import SavedHeap
from migrate.lua.translate.instance.tensors import overlap
from migrate.lua.translate.tensors import contents, shapes, steps
from migrate.lua.translate.values import (
    Collection,
    Content,
    Maybe,
    Number,
    Ref,
    Sizes,
    Storage,
    Table,
    Text,
    Truth,
    Unknown,
    Value,
    View,
)

_DEEPEST = 6


@dataclass(frozen=True)
class Left:
    """What a method has left in one attribute."""

    # An Unknown if no attribute can hold it.
    node: ast.expr | Unknown
    # How it is stored, with {0} for the value.
    template: str = "{0}"
    storage: Storage | None = None
    # Whether it may be there for the caller, as a loss is.
    is_result: bool = False
    content: Content | None = None

    def is_same(self, other: "Left") -> bool:
        if self.content is not other.content:
            return False
        if isinstance(self.node, Unknown) or isinstance(other.node, Unknown):
            return type(self.node) is type(other.node)
        return self.content is not None or same(self.node, other.node)


def _is_changed(field: Field) -> bool:
    """Whether the slot was set, or its tensor resized. A write into a tensor is neither."""
    value, first = field.slot.value, field.first
    first_ref = first.value if isinstance(first, Maybe) else first
    if isinstance(value, Ref) and isinstance(first_ref, Ref):
        if value.view.storage.is_gradient:
            return False
        if is_shared(field.path) and first_ref.first_storage.writers:
            return True
        if field.attribute is None and isinstance(field.saved, Tensor) and field.saved.numel():
            is_own = value.view.storage.path is not None and value.view.storage.born < 0
            is_own = is_own and value.view.storage is first_ref.view.storage
            is_resized = bool(first_ref.writers) or shapes.counts(value.shape) != field.saved.shape
            return not is_own or is_resized or not (value is first or steps.is_whole(value.view))
        return field.attribute is not None or value is not first or bool(value.writers)
    return value is not first


def _changed_slots(cx: Context, heap: SavedHeap) -> Iterator[tuple[Steps, Value, object]]:
    """The path of each, what it holds, and what the file has there."""
    for table in list(heap.tables):
        for key, slot in list(table.slots.items()):
            is_new = slot not in heap.fields and slot.path is not None and slot.value is not None
            if is_new and slot.path and key != "(call)" and isinstance(key, int | float | str):
                yield from _below(cx, heap, slot.path, slot.value, None)
    for field in list(heap.fields.values()):
        if not isinstance(field.first, Collection) and _is_changed(field):
            yield from _below(cx, heap, field.path, field.slot.value, field.saved)


def _below(
    cx: Context, heap: SavedHeap, path: Steps, value: Value, saved: object
) -> Iterator[tuple[Steps, Value, object]]:
    """The slot itself, and if it holds another table than before, all that table's entries."""
    yield path, value, saved
    table = value.value if isinstance(value, Maybe) else value
    if isinstance(table, Sizes):
        table, saved = table.table, saved.tolist() if isinstance(saved, Tensor) else None
    if not isinstance(table, Table) or table.typename or table.library or table.path == path:
        return
    if len(path) > _DEEPEST:
        return
    heap.fill(table)
    old: dict[object, object] = dict(entries(saved))
    if isinstance(saved, reflection.LoadedTable):
        old = dict(cx.task.reflection.entries(saved.handle))
    carried = (other[-1] for other in cx.lessons.carried if other[:-1] == path)
    for key in dict.fromkeys([*table.entries(), *old, *carried]):
        if isinstance(key, int | float | str):
            yield from _below(cx, heap, (*path, key), table.get(key), old.get(key))


def holdings_now(cx: Context, heap: SavedHeap, known: dict[Steps, Holding]) -> None:
    """Widen `known` by what each changed field holds now."""
    for path, value, saved in _changed_slots(cx, heap):
        saved = {} if isinstance(saved, reflection.LoadedTable) else saved
        before = known.get(path) or holdings.of_saved(saved)
        known[path] = before.widened(holdings.of_value(cx, value))


def left_now(cx: Context, heap: SavedHeap) -> dict[str, Left]:
    """What each attribute has to become. Looking does not count as a read by the Lua."""
    consumed, leftovers, found = set(cx.consumed), set(cx.read_leftovers), {}
    for path in cx.lessons.carried:  # a table that was replaced has not been read yet
        if path not in cx.carried and isinstance(parent := _first_at(heap, path[:-1]), Table):
            heap.fill(parent)
    by_path = {field.path: field for field in heap.fields.values()}
    for path, value, _ in _changed_slots(cx, heap):
        field = by_path.get(path)
        if field is not None and field.attribute is not None and not _is_as_entered(field, value):
            left = _left(cx, cx.lessons.carried[path], value)
            is_result = left.is_result and len(path) == 1 and path[0] not in PER_CALL
            found[field.attribute] = replace(
                left, is_result=is_result and left.content not in consumed
            )
    for field in by_path.values():
        if isinstance(field.first, Collection) and field.attribute is not None:
            found[field.attribute] = _collection(cx, field.first, field.slot.value)
    for key, (storage, first) in heap.tensors.storages.items():
        if (
            storage.writers
            and storage.content is not first
            and not _is_copy(cx, storage.content, key)
        ):
            left = _tensor(cx, Ref(View(storage, first.shape)))
            found[key] = replace(left, is_result=False)
    cx.consumed, cx.read_leftovers = consumed, leftovers
    return found


def _first_at(heap: SavedHeap, path: Steps) -> Value:
    first = next((field.first for field in heap.fields.values() if field.path == path), None)
    first = first.value if isinstance(first, Maybe) else first
    return first.table if isinstance(first, Sizes) else first


def _is_as_entered(field: Field, value: Value) -> bool:
    ref = value.value if isinstance(value, Maybe) else value
    if value is not field.first or not isinstance(ref, Ref):
        return value is field.first
    return not ref.view.steps and field_name(ref.view.storage.content.node) == field.attribute


def _is_copy(cx: Context, content: Content, key: str) -> bool:
    """Whether it is what the attribute held. Layers swap their weights out and back in."""
    node = content.node
    while node is not None and field_name(node) is None:
        if call := method_call(node, "reshape", "reshape_as", "clone"):
            node = call.owner
        else:
            variable = name_of(node) or ""
            node = None if variable in cx.owned else cx.definitions.get(variable)
    return field_name(node) == key


def _left(cx: Context, holding: Holding, value: Value) -> Left:
    if isinstance(value, Maybe):
        inner = _left(cx, holding, value.value)
        if isinstance(inner.node, Unknown):
            return inner
        node = code("{0} if {1} else None", inner.node, value.test)
        if inner.template != "{0}":
            return replace(
                inner, node=node, template=f"None if {{0}} is None else {inner.template}"
            )
        return replace(inner, node=node)
    is_flag = holding.kinds <= holdings.ABSENT | {Kind.TRUE}
    if value is None or (value is False and not is_flag):
        return Left(node_of(None))
    if isinstance(value, Ref) and holdings.is_tensor(holding):
        return _tensor(cx, value)
    if isinstance(value, Number):
        roots = shapes.roots_of(value)
        is_size = value.form is not None and all(
            atom.origin is Origin.SETTING or atom.axis is not None or atom.least is not None
            for atom in roots
        )
        is_result = value.is_data or not (is_size or numbers.is_setting(value))
        return Left(
            value.node, "{0}.item()" if numbers.is_tensor_valued(value) else "{0}", None, is_result
        )
    if isinstance(value, Truth):
        return Left(
            value.node
            if value.may_be_nil or isinstance(value.node, ast.Name)
            else code("bool({0})", value)
        )
    if isinstance(value, int | float | str | Text):
        return Left(node_of(value))
    return Left(node_of(True))  # it only says that something is there


def _tensor(cx: Context, ref: Ref) -> Left:
    storage, content = ref.view.storage, ref.view.storage.content
    if content.lost is not None and ref.shape:
        return Left(content.lost)
    if content.leftover is not None and ref.shape:
        node = steps.through(cx, contents.with_leftover(cx, content), ref.view.steps)
    elif content.node is None or not ref.shape:
        node = contents.materialise(cx, Content(ref.shape, content.dtype, fill=content.fill))
    else:
        node = steps.through(cx, content.node, ref.view.steps)
    node = cx.cast(node, torch.uint8) if content.dtype == contents.MASK else node
    is_new = content.node is not None and not (content.is_inherited or storage.is_input)
    return Left(node, "{0}.detach().clone()", storage, is_new and not ref.view.steps, content)


def _collection(cx: Context, own: Collection, value: Value) -> Left:
    if own.leftovers is not None:
        return Left(Unknown("it reads what an earlier call left in a table", kept=own.site))
    if isinstance(value, Collection) and (value.layout is Layout.LIST) == (
        own.layout is Layout.LIST
    ):
        return Left(name(value.variable), "each_tensor(lambda x: x.detach().clone(), {0})")
    if isinstance(value, Table) and not value.entries():
        return Left(code("[]" if own.layout is Layout.LIST else "{}"))
    return Left(Unknown("it replaces a table that it keeps from one call to the next"))


def stores(
    cx: Context, heap: SavedHeap, left: dict[str, Left], keys: list[str], results: list[str]
) -> Block:
    """The statements that store these attributes. All values are worked out first."""
    first: Block = []
    then: Block = []
    for key in (key for key in (*keys, *results) if key in left):
        one = left[key]
        if isinstance(one.node, Unknown):
            raise cx.refusal(one.node)
        variable = cx.variables.new(key)
        first.append(Assign(one.node, variable))
        template = one.template
        if key in results:  # nothing waits for the device, and nothing is copied
            template = template.replace(".item()", ".detach()").replace(".clone()", "")
        is_parameter = cx.task.is_trained(heap.attributes[key].value)
        then.append(SetField(code(template, name(variable)), name("self"), key, is_parameter))
    return [*first, *then]


def check_kept(cx: Context, heap: SavedHeap, left: dict[str, Left], keys: list[str]) -> None:
    """Refuse a state that in Torch7 is the very memory of something else that changes."""
    for key in keys:
        attribute, title = heap.attributes[key], f"`{heap.attributes[key].path[-1]}`"
        is_rebound = attribute.path in cx.lessons.carried
        if is_rebound and cx.task.is_trained(attribute.value):
            raise cx.refusal(Unknown(f"it replaces or resizes its parameter {title} while it runs"))
        if attribute.path in cx.lessons.kept_tables and list(
            entries(at(cx.task.source, attribute.path))
        ):
            raise cx.refusal(
                Unknown(f"it goes on with the table {title}, which the file has filled")
            )
        storage = left[key].storage if key in left else None
        if storage is None:
            continue
        memory = {storage, *storage.sources}
        if any(one.is_input for one in memory):
            reason = f"it keeps its input in {title} without a copy, so other layers overwrite it"
            raise cx.refusal(Unknown(reason))
        for other, one in left.items() if is_rebound else ():
            path = heap.attributes[other].path
            if other == key or one.storage is None or path not in cx.lessons.carried:
                continue
            is_written = _is_written_in_place(heap, key) or _is_written_in_place(heap, other)
            if is_written and memory & {one.storage, *one.storage.sources}:
                reason = f"{title} and `{path[-1]}` are one tensor from one call to the next"
                raise cx.refusal(Unknown(reason))


def check_saved_overlaps(cx: Context, heap: SavedHeap, used: list[str], changed: list[str]) -> None:
    tensors = {key: x for key in used if isinstance(x := heap.attributes[key].value, Tensor)}
    for key in (key for key in changed if key in tensors):
        for other, x in tensors.items():
            if other != key and overlap(tensors[key], x):
                raise cx.refusal(
                    Unknown(f"it changes `{key}`, which shares its memory with `{other}`")
                )


def _is_written_in_place(heap: SavedHeap, key: str) -> bool:
    """Whether a call writes into the tensor that it finds in this attribute."""
    first = next((field.first for field in heap.fields.values() if field.attribute == key), None)
    ref = first.value if isinstance(first, Maybe) else first
    return isinstance(ref, Ref) and bool(ref.writers or ref.first_storage.writers)
