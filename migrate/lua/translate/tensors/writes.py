"""Writing into tensors and resizing them. Every write is modelled here, or refused."""

import ast
from dataclasses import replace

from migrate.lua.ir.expressions import code, name, name_of, names_in, node_of, same
from migrate.lua.ir.statements import Store
from migrate.lua.translate import numbers
from migrate.lua.translate.choices import Site
from migrate.lua.translate.context import Context, LastStore
from migrate.lua.translate.failures import Obstacle, Untranslatable
from migrate.lua.translate.tensors import contents, shapes, steps
from migrate.lua.translate.tensors.shapes import counts, numel
from migrate.lua.translate.values import (
    Content,
    Expand,
    Link,
    Ref,
    Shape,
    Storage,
    Unknown,
    View,
)

# A sign and a term, which spell a write as `+= term`.
Increment = tuple[str, ast.expr]

_SHARED = "it writes into a tensor that on some paths is also another one"


def write(cx: Context, ref: Ref, content: Content, increment: Increment | None = None) -> Ref:
    """Write into the tensor as it is shaped now."""
    view, storage = ref.view, ref.view.storage
    if not view.shape:
        return ref
    if steps.repeats_elements(view):
        return _add_into_expanded(cx, ref, content, increment)
    _before_write(cx, view)
    content = contents.converted(cx, content, storage.content.dtype)
    content = contents.fitted(cx, content, view.shape)
    if steps.is_whole(view):
        _replace(cx, ref, content)
    else:
        _store(cx, ref, content, increment)
    if storage.on_write is not None:
        storage.on_write()
    return ref


def _before_write(cx: Context, view: View) -> None:
    storage = view.storage
    if storage.sealed:
        raise Untranslatable(storage.sealed)
    cx.assign(storage, storage.content)
    for link in storage.links:
        if link.is_earlier_part and not steps.is_whole(view):
            continue
        if link.other.sealed:
            raise Untranslatable(link.other.sealed)
        old = link.other.content
        lost = Unknown(_SHARED, Obstacle.PATHS_DIFFER, link.site)
        cx.assign(link.other, Content(old.shape, old.dtype, lost=lost))


def lose(cx: Context, ref: Ref, reason: Unknown) -> None:
    """Note a write whose result the code does not know. Only a later read is then refused."""
    old = ref.view.storage.content
    if ref.shape:
        _before_write(cx, ref.view)
        cx.set(ref.view.storage, Content(old.shape, old.dtype, lost=reason))


def link(
    a: Storage, b: Storage, site: Site | None = None, *, is_earlier_part: bool = False
) -> None:
    """Note that two storages may be one, so that a write to either makes the other unknown."""
    a.links.append(Link(b, site, is_earlier_part))
    b.links.append(Link(a, site, is_earlier_part))


def _replace(cx: Context, ref: Ref, content: Content) -> None:
    view, storage = ref.view, ref.view.storage
    if content.node is not None:
        node = content.node
        if not isinstance(node, ast.Name):
            node = contents.in_variable(cx, content, ref.name)
        cx.variables.suggest(node.id, ref.name)
        content = Content(
            content.shape, content.dtype, node, loose=content.loose, mask=content.mask
        )
    if not view.steps:
        # The sizes of what is written are the same, and keep no buffer alive.
        shape = content.shape if shapes.is_saved(view.shape) else view.shape
        cx.set(storage, replace(content, shape=shape))
        if not shapes.is_same(shape, view.shape):
            cx.set(ref, View(storage, shape))
    elif content.node is None:
        cx.set(storage, replace(content, shape=storage.content.shape))
    else:
        shape = storage.content.shape
        whole = Content(shape, content.dtype, shapes.shaped(cx, "reshape", content.node, shape))
        node = contents.in_variable(cx, whole, ref.name)
        cx.set(storage, replace(whole, node=node, as_written=(view.steps, content)))


def _add_into_expanded(cx: Context, ref: Ref, content: Content, increment: Increment | None) -> Ref:
    """Torch7 went element by element, so adding to an expanded view sums into what it expands."""
    view = ref.view
    base = View(view.storage, (), view.steps[:-1])
    if not isinstance(last := view.steps[-1], Expand) or steps.repeats_elements(base):
        raise Untranslatable("it writes through a view that repeats elements")
    small = Ref(replace(base, shape=last.before), ref.name)
    if content.node is None:
        write(cx, small, replace(content, shape=last.before))
        return ref
    if increment is None:
        raise Untranslatable("it writes through an expanded view, which only adding may do")
    term = shapes.shaped(cx, "expand", increment[1], view.shape)
    total = code("{0}.sum_to_size(*{1})", term, last.before)
    node = code(f"{{0}} {increment[0]} {{1}}", contents.value_of(cx, small), total)
    write(cx, small, Content(last.before, ref.dtype, node))
    return ref


def own(cx: Context, storage: Storage, hint: str) -> ast.Name:
    """The variable of a storage, made ours to store into."""
    content = contents.current(cx, storage, is_base=True)
    if not content.is_owned:
        is_new = content.node is None and not numbers.is_tensor_valued(content.fill)
        variable = cx.variables.next_name()
        node = contents.in_variable(cx, content, hint, None if is_new else variable)
        cx.owned.add(node.id)
        cx.set(storage, content := Content(content.shape, content.dtype, node, is_owned=True))
    return name(name_of(content.node) or "")


def _store(cx: Context, ref: Ref, content: Content, increment: Increment | None) -> None:
    view, old = ref.view, ref.view.storage.content
    if old.fill is not None and content.fill is not None and same(old.fill, content.fill):
        return
    if old.dtype != content.dtype:  # one is a mask, and the other holds bytes
        dtype = max(old.dtype, content.dtype, key=lambda kind: kind != contents.MASK)
        whole = contents.current(cx, view.storage, is_base=True)
        if whole.node is not None and whole.dtype != dtype:
            node = contents.in_variable(cx, Content(old.shape, dtype, cx.cast(whole.node, dtype)))
            cx.set(view.storage, Content(old.shape, dtype, node))
    owner = own(cx, view.storage, view.storage.name or ref.name)
    place, as_read = (steps.through(cx, owner, view.steps, to_store=flag) for flag in (True, False))
    if not isinstance(place, ast.Subscript):
        place = code("{0}[...]", place)
    last = cx.last_store
    goes_on = last is not None and same(last.place, as_read) and last.statement in cx.block
    if increment and old.node is not None and not cx.choices.clones_reads and not goes_on:
        cx.emit(Store(increment[1], place, increment[0]))
        cx.last_store = None
        return
    if content.node is None:
        cx.emit(Store(node_of(content.fill or 0), place))
        cx.last_store = LastStore(cx.block[-1], as_read, content)
        return
    # The next operation often goes on with what is stored, and can then take it from here.
    is_fresh = isinstance(content.node, ast.BinOp) or not names_in(content.node) & cx.owned
    if is_fresh and content.loose is None:
        content = Content(content.shape, content.dtype, contents.in_variable(cx, content))
    cx.emit(Store(content.loose or contents.materialise(cx, content), place))
    cx.last_store = LastStore(cx.block[-1], as_read, content) if is_fresh else None


def resize(cx: Context, ref: Ref, sizes: Shape) -> Ref:
    """Torch7's `resize`, which keeps the memory and so what lies in it."""
    view, old = ref.view, ref.view.storage.content
    shape = tuple(numbers.whole(cx, size) for size in sizes)
    if 0 in counts(shape) and not (shapes.may_be_empty(shape) or cx.is_hypothetical):
        shape = shape[: counts(shape).index(0)]
    is_alike = counts(shape) == counts(view.shape)
    if shapes.is_same(shape, view.shape) or (is_alike and view.steps):
        return ref
    is_this_call = not (old.is_inherited or old.is_unwritten)
    if (
        shape
        and numel(shape) == numel(view.shape)
        and not is_alike
        and (is_this_call or view.steps)
    ):
        cx.assign(ref, steps.reshaped(view, shape, shape))
        return ref
    content = _after_resize(old, shape) if view.shape else Content(shape, old.dtype)
    if is_alike:
        cx.set(view.storage, content)
        cx.assign(ref, View(view.storage, shape))
    else:
        _move(cx, ref, content)
    return ref


def _after_resize(old: Content, shape: Shape) -> Content:
    if old.node is None and old.lost is None:
        return replace(old, shape=shape)
    return Content(shape, old.dtype, leftover=old)


def _move(cx: Context, ref: Ref, content: Content) -> None:
    """Give a tensor a storage of another size. In Torch7 its old views still see the new values."""
    old, storage = ref.view, Storage(content, ref.name)
    storage.on_write, storage.path = ref.on_write, old.storage.path
    if old.shape:
        if old.steps:
            lost = Unknown("it reads what lay beyond a view that it has resized")
            storage.held = replace(content, leftover=Content(old.shape, content.dtype, lost=lost))
        storage.sealed = old.storage.sealed
        link(storage, old.storage)
    cx.assign(ref, View(storage, content.shape))


def put(cx: Context, into: Ref | None, content: Content) -> Ref:
    """A result goes into the given tensor, which takes its shape, or into a new one."""
    into = into or contents.empty(content.dtype)
    view = into.view
    if counts(view.shape) != counts(content.shape) and not view.steps:
        _move(cx, into, Content(content.shape, into.dtype))
    return write(cx, resize(cx, into, content.shape), content)


def fill_in_order(cx: Context, into: Ref, vector: Content) -> Ref:
    """A tensor with as many elements as the vector keeps its shape. Any other becomes a vector."""
    if len(into.shape) < 2:
        return put(cx, into, vector)
    fits = numbers.compare(cx, "==", numbers.times(cx, *into.shape), vector.shape[0])
    if not isinstance(fits, bool):
        if numbers.is_setting(fits):
            numbers.decided(cx, fits)
        elif shapes.is_saved(into.shape):  # a buffer, whose shape the last call left
            return put(cx, into, vector)
        else:
            failing = numbers.negation(fits) if fits.example else fits
            numbers.require(cx, failing.node, "a range in a tensor of this size is not translated")
        fits = bool(fits.example)
    return write(cx, into, vector) if fits else put(cx, into, vector)
