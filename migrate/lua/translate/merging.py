"""Joins what a slot holds on several paths, through variables that each path assigns."""

import ast
from dataclasses import dataclass, replace
from typing import Any

from migrate.lua.translate import memory, numbers
from migrate.lua.translate.code import assign, name, node_of, same
from migrate.lua.translate.context import Context
from migrate.lua.translate.values import (
    Cell,
    Content,
    Number,
    Ref,
    Sizes,
    Slots,
    Table,
    Unknown,
    Variable,
    View,
)

Slot = tuple[Slots, Any]


@dataclass(eq=False)
class Sample:
    """A value, with what it held at the end of one path."""

    value: Any
    content: Content | None = None
    items: dict[Any, "Sample"] | None = None


def sample(cx: Context, value: Any, depth: int = 0) -> Sample:
    if isinstance(value, Content):
        return Sample(value, value)
    if isinstance(value, View | Ref):
        view = value["view"] if isinstance(value, Ref) else value
        is_whole = view.shape and not view.steps
        return Sample(
            value,
            replace(view.cell["value"], shape=view.shape)
            if is_whole
            else memory.read(cx, Ref(view=view), to_keep=True),
        )
    table = value.items if isinstance(value, Sizes) else value
    if (
        isinstance(table, Table)
        and not (table.typename or table.handle or table.variable)
        and depth < 6
    ):
        return Sample(
            value, items={key: sample(cx, item, depth + 1) for key, item in table.items()}
        )
    return Sample(value)


@dataclass(eq=False)
class Joined:
    """The joined value, and which variable each part of a sample goes to."""

    value: Any
    variable: str | None = None
    is_owned: bool = False
    items: dict[Any, "Joined"] | None = None


def is_same(a: Any, b: Any) -> bool:
    if isinstance(a, Number) and isinstance(b, Number):
        return same(a, b)
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str) and a == b)


def join(cx: Context, samples: list[Sample], hint: str, done: dict[Any, Joined]) -> Joined:
    values = [one.value for one in samples]
    if all(is_same(values[0], value) for value in values):
        return Joined(values[0])
    if (key := tuple(map(id, values))) in done and all(
        isinstance(v, Slots | View | None) for v in values
    ):
        return Joined(done[key].value)
    present = [one for one in samples if one.value is not None]
    found = Joined(Unknown("a variable holds different kinds of things on different paths"))
    if all(one.content for one in present):
        found = _tensor(cx, present, hint)
    elif all(one.items is not None for one in present):
        keys = dict.fromkeys(key for one in present for key in one.items or ())
        parts = {
            k: join(cx, [(one.items or {}).get(k, Sample(None)) for one in samples], hint, done)
            for k in keys
        }
        table = Table({k: part.value for k, part in parts.items()})
        found = Joined(Sizes(table) if isinstance(present[0].value, Sizes) else table, items=parts)
    elif all(isinstance(one.value, int | float | Number) for one in present):
        examples = [numbers.example(one.value) for one in present]
        example = next((x for x in examples if not isinstance(x, int | float)), None)
        example = (
            next((x for x in examples if isinstance(x, float)), examples[0])
            if example is None
            else example
        )
        cx.examples[variable := cx.variable(hint)] = example
        found = Joined(Number(name(variable), example), variable)
    elif len(present) == 1 or all(is_same(one.value, present[0].value) for one in present):
        found = Joined(present[0].value)
    done[key] = found
    return found


def _tensor(cx: Context, samples: list[Sample], hint: str) -> Joined:
    contents = [one.content for one in samples if one.content and one.content.shape]
    if len({len(content.shape) for content in contents}) > 1:
        return Joined(Unknown("a tensor has different ranks on different paths"))
    last, variable, is_owned = contents[-1] if contents else samples[0].content, None, False
    assert last is not None
    joined = Content((), last.dtype)
    if contents:
        variable, is_owned = cx.variable(hint), any(content.is_owned for content in contents)
        cx.owned |= {variable} if is_owned else set()
        example = cx.examples[variable] = cx.example(memory.realised(cx, contents[0])).clone()
        own = memory.sizes_of(name(variable), example)
        sizes = zip(own, *(content.shape for content in contents), strict=True)
        # A size that is computed on only one path is not there on the others.
        is_everywhere = len(contents) > 1
        shape = tuple(
            a if is_everywhere and all(same(a, b) for b in others) else size
            for size, a, *others in sizes
        )
        joined = Content(shape, last.dtype, name(variable), is_owned=is_owned)
    value: Any = joined
    if not isinstance(samples[0].value, Content):
        value = View(Cell(value=joined), joined.shape)
        value = value if isinstance(samples[0].value, View) else Ref(view=value)
    return Joined(value, variable, is_owned)


def assignments(cx: Context, joined: Joined, one: Sample) -> list[tuple[str, Any]]:
    if joined.items is not None:
        given = one.items or {}
        return [
            pair
            for key, part in joined.items.items()
            for pair in assignments(cx, part, given.get(key, Sample(None)))
        ]
    if not joined.variable:
        return []
    content = one.content
    if content is None or not content.shape:
        is_scalar = isinstance(one.value, int | float | Number)
        return [(joined.variable, node_of(one.value if is_scalar else None))]
    node = memory.realised(cx, content)
    if (
        joined.is_owned
        and not content.is_owned
        and (content.node is not None or numbers.is_tensor_valued(content.fill))
    ):
        node = memory.guarding(node, name(joined.variable))
    elif content.is_owned and not isinstance(one.value, Content) and not joined.is_owned:
        node = memory.guarding(node, content.node)
    return [(joined.variable, node)]


def assign_all(cx: Context, pairs: list[tuple[str, Any]]) -> None:
    """As if at once. The examples are left as they are."""
    pairs = [(v, node) for v, node in pairs if not (isinstance(node, ast.Name) and node.id == v)]
    targets, late = {variable for variable, _ in pairs}, []
    for variable, node in pairs:
        if any(getattr(part, "id", None) in targets - {variable} for part in ast.walk(node)):
            cx.block.append(assign(held := cx.variable(), node))
            node = name(held)
        late.append(assign(variable, node))
    cx.block += late


def hint_of(slot: Slot) -> str:
    slots, key = slot
    if isinstance(slots, Variable | Ref | Cell):
        return str(getattr(slots, "name", ""))
    if key == "(pass)":
        return f"{(getattr(slots, 'path', None) or ['layer'])[-1]}_pass"
    return key if isinstance(key, str) else ""
