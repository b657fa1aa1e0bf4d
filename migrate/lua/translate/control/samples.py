"""What a box holds at the end of one path, taken while that path's changes are in force."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace

from migrate.lua.translate import passage
from migrate.lua.translate.context import Context
from migrate.lua.translate.tensors import contents
from migrate.lua.translate.values import Content, Held, Maybe, Ref, Sizes, Table, Truth, Value, View

_DEEPEST = 6


@dataclass(eq=False)
class Sample:
    held: Held
    # For a tensor: what it holds, and the view through which it does.
    content: Content | None = None
    view: View | None = None
    items: dict[Value, Sample] | None = None
    # For an open list.
    listed: ast.expr | None = None
    # If it may be absent: the test for its presence, and the value as a whole.
    test: Truth | None = None
    maybe: Maybe | None = None
    was_read: bool = False

    @property
    def identity(self) -> Held:
        return self.maybe or self.held


def sample(cx: Context, held: Held, depth: int = 0) -> Sample:
    if isinstance(held, Content):
        return Sample(held, held, was_read=held in cx.consumed)
    if isinstance(held, View):
        return _tensor(cx, held, held)
    value = cx.resolved(held)
    if isinstance(value, Maybe):
        inner = sample(cx, value.value, depth)
        return inner if value.if_tested else replace(inner, test=value.test, maybe=value)
    if isinstance(value, Ref):
        return _tensor(cx, value, value.view)
    table = value.table if isinstance(value, Sizes) else value
    if not isinstance(table, Table) or table.typename or table.library or depth > _DEEPEST:
        return Sample(value)
    cx.heap.fill(table)
    items = {key: sample(cx, item, depth + 1) for key, item in table.entries().items()}
    is_open = table.open is not None and passage.is_open(table)
    return Sample(value, items=items, listed=table.open.whole() if table.open and is_open else None)


def _tensor(cx: Context, held: Ref | View, view: View) -> Sample:
    content = view.storage.content
    was_read = content in cx.consumed
    if not view.shape:
        found = Content((), content.dtype)
    elif not view.steps or content.lost is not None or content.node is None:
        found = replace(content, shape=view.shape, as_written=None)
    else:
        found = replace(
            contents.read(cx, Ref(view), to_keep=True), is_inherited=content.is_inherited
        )
    return Sample(held, found, view, was_read=was_read)
