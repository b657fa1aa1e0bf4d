"""Joins what a box holds on several paths, through variables that each path assigns."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field, replace
from itertools import combinations

import torch

from migrate.lua.ir.expressions import code, name, name_of, names_in, node_of, same
from migrate.lua.ir.statements import Assign
from migrate.lua.translate import numbers, passage
from migrate.lua.translate.choices import Site
from migrate.lua.translate.context import Context
from migrate.lua.translate.control.samples import Sample
from migrate.lua.translate.failures import Obstacle
from migrate.lua.translate.forms import Origin
from migrate.lua.translate.tensors import contents, shapes, writes
from migrate.lua.translate.values import (
    Box,
    Content,
    Held,
    Maybe,
    Num,
    Number,
    Opaque,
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


class Join:
    """How the samples of one box become one value. This one is for a value that all agree on."""

    def __init__(self, held: Held = None) -> None:
        self.held = held

    def assignments(self, cx: Context, one: Sample) -> list[Assign]:
        """What the path of this sample has to do."""
        return []

    def value(self, cx: Context) -> Held:
        """The joined value, with the examples that the variables have now."""
        return self.held

    def signature(self) -> object:
        """Equal for two joins that would give the same code."""
        return type(self.held)


class _Scalar(Join):
    """A number, a truth, a text or a Python object."""

    def __init__(self, cx: Context, values: list[Held], hint: str) -> None:
        self.variable = cx.variables.new(hint)
        self.kind = _scalar_kind(values[0])
        examples = [_example(cx, value) for value in values]
        self.is_data = any(isinstance(value, Number) and value.is_data for value in values)
        self.may_be_nil = any(x is None or (isinstance(x, Truth) and x.may_be_nil) for x in values)
        self.widest = next(
            t for t in (torch.Tensor, float, object) if any(isinstance(x, t) for x in examples)
        )
        cx.examples.values[self.variable] = examples[0]

    def assignments(self, cx: Context, one: Sample) -> list[Assign]:
        held = one.held
        if numbers.is_number(held) and self.widest is torch.Tensor:
            return [Assign(contents.as_tensor(cx, held), self.variable)]
        is_alike = _scalar_kind(held) is self.kind
        if is_alike and isinstance(held, int | float | str | Number | Truth | Text | Opaque):
            return [Assign(node_of(held), self.variable)]
        return [Assign(node_of(None), self.variable)]

    def value(self, cx: Context) -> Held:
        node, example = name(self.variable), cx.examples.values[self.variable]
        if self.kind is Truth:
            return Truth(node, bool(example), may_be_nil=self.may_be_nil)
        if self.kind is not Number:
            return Text(node) if self.kind is Text else Opaque(node)
        if self.widest is torch.Tensor:
            example = cx.examples.values[self.variable] = torch.as_tensor(
                example, dtype=torch.float64
            )
        elif self.widest is float and isinstance(example, int):
            example = float(example)
        found = numbers.number(node, example)
        return replace(found, is_data=found.is_data or self.is_data)

    def signature(self) -> object:
        return self.kind, self.widest, self.is_data, self.may_be_nil


def _scalar_kind(value: Held) -> type | None:
    if value is None or isinstance(value, bool | Truth):
        return Truth
    if numbers.is_number(value):
        return Number
    if isinstance(value, str | Text):
        return Text
    return Opaque if isinstance(value, Opaque) else None


def _example(cx: Context, value: Held) -> object:
    if isinstance(value, Number | Truth):
        return value.example
    return cx.examples.of(value.node) if isinstance(value, Text | Opaque) else value


class _Tensor(Join):
    def __init__(self, joiner: Joiner, samples: list[Sample], hint: str) -> None:
        cx, self.joiner, self.first = joiner.cx, joiner, samples[0].held
        found = [one.content for one in samples if one.content is not None]
        filled = [content for content in found if content.shape]
        self.variable, self.hint = cx.variables.new(hint), hint
        self.dtype = next((c.dtype for c in filled if c.dtype != contents.MASK), filled[0].dtype)
        self.is_owned = any(content.is_owned for content in filled)
        self.may_be_empty = len(filled) < len(found) or any(
            shapes.may_be_empty(c.shape) for c in filled
        )
        self.is_inherited = all(c.is_inherited or c.is_unwritten for c in filled)
        self.is_unwritten = self.is_inherited and any(c.is_unwritten for c in filled)
        self.was_read = any(one.was_read for one in samples)
        axes = list(zip(*(content.shape for content in filled), strict=True))
        self.sizes = [joiner.common(axis) if len(filled) == len(found) else None for axis in axes]
        self.is_state = [any(a.origin is Origin.STATE for a in shapes.roots_of(*x)) for x in axes]
        self.sources = [one.view for one in samples if one.view is not None and one.view.shape]
        self.made: Ref | Content | None = None
        cx.examples.values[self.variable] = self._example(cx, filled[0])
        if self.is_owned:
            cx.owned.add(self.variable)

    def _example(self, cx: Context, content: Content) -> torch.Tensor:
        sizes = [max(size, 0) for size in shapes.counts(content.shape)]
        cx.examples.reserve(shapes.numel(content.shape))
        example = cx.examples.values.get(name_of(content.node) or "")
        if isinstance(example, torch.Tensor) and list(example.shape) == sizes:
            return example.to(self.dtype, copy=True)
        return torch.ones(sizes, dtype=self.dtype)

    def assignments(self, cx: Context, one: Sample) -> list[Assign]:
        content = one.content
        if content is None or content.lost is not None:
            return [Assign(node_of(None), self.variable)]
        # If another path stores into parts of it, parts are taken to cover it here too.
        if content.leftover is not None and not (self.joiner.is_loop or self.is_owned):
            node = contents.with_leftover(cx, content)
        else:
            node = contents.materialise(cx, content)
        if content.dtype != self.dtype and content.shape:
            node = cx.cast(node, self.dtype)
        is_new = content.node is None and not numbers.is_tensor_valued(content.fill)
        is_moved = content.is_owned and isinstance(one.held, Content)
        needs_copy = self.is_owned and not (is_new or is_moved) and name_of(node) != self.variable
        if needs_copy and content.is_owned and self.joiner.is_last_use(one):
            needs_copy = False
        return [Assign(node, self.variable, self.variable if needs_copy else None)]

    def value(self, cx: Context) -> Held:
        self.made = self.made or self._made(cx)
        if isinstance(self.made, Ref) and isinstance(self.first, View):
            return self.made.view
        return self.made

    def _made(self, cx: Context) -> Ref | Content:
        node = name(self.variable)
        example, shape = cx.examples.tensor(node), []
        for axis, size in enumerate(self.sizes):
            origin = Origin.STATE if self.is_state[axis] else Origin.OTHER
            count, low = example.size(axis), 0 if self.may_be_empty else 1
            shape.append(
                numbers.size_number(cx, node, axis, count, origin, low) if size is None else size
            )
        content = Content(
            tuple(shape), self.dtype, node, is_owned=self.is_owned, is_inherited=self.is_inherited
        )
        if self.is_unwritten:
            content = Content(content.shape, self.dtype, leftover=content)
        if self.was_read:
            cx.consumed.add(content)
        if isinstance(self.first, Content):
            return content
        ref = contents.ref_to(content, self.hint)
        self.joiner.link(ref.view.storage, self.sources)
        return ref

    def signature(self) -> object:
        fixed = [size is not None for size in self.sizes]
        return self.dtype, self.is_owned, self.may_be_empty, self.is_inherited, fixed


class _SameStorage(Join):
    """Views of all of one storage, whose content is joined by itself."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    def value(self, cx: Context) -> Held:
        return View(self.storage, self.storage.content.shape)

    def signature(self) -> object:
        return "same storage"


class _List(Join):
    """Lists of any length."""

    def __init__(self, cx: Context, first: ast.expr, hint: str) -> None:
        self.variable = cx.variables.new(hint)
        cx.examples.values[self.variable] = cx.examples.of(first)

    def assignments(self, cx: Context, one: Sample) -> list[Assign]:
        return [Assign(one.listed or node_of(None), self.variable)]

    def value(self, cx: Context) -> Held:
        return passage.from_python(cx, name(self.variable))

    def signature(self) -> object:
        return "list"


class _Table(Join):
    def __init__(self, joiner: Joiner, samples: list[Sample], box: Box | None, hint: str) -> None:
        keys = dict.fromkeys(key for one in samples for key in one.items or ())
        self.parts = {
            key: joiner.join(
                [_item(one, key) for one in samples], None, key if isinstance(key, str) else hint
            )
            for key in keys
        }
        self.is_sizes = isinstance(samples[0].held, Sizes)
        held = (one.held.table if isinstance(one.held, Sizes) else one.held for one in samples)
        tables = [table for table in held if isinstance(table, Table)]
        self.site = next((table.site for table in tables if isinstance(table.site, tuple)), None)
        home = None if box is None else box.path
        is_shared = any(t.born < joiner.time and t.path not in (None, home) for t in tables)
        is_shared |= not joiner.is_loop and any(
            t.born < joiner.time and t.path is None for t in tables
        )
        reason = "it changes a table that on some paths is also another one"
        self.sealed = Unknown(reason, Obstacle.PATHS_DIFFER, joiner.site) if is_shared else None

    def assignments(self, cx: Context, one: Sample) -> list[Assign]:
        if isinstance(one.held, Table):
            passage.close(cx, one.held)
        return [
            x for key, part in self.parts.items() for x in part.assignments(cx, _item(one, key))
        ]

    def value(self, cx: Context) -> Held:
        table = Table()
        table.site, table.sealed = self.site, self.sealed
        for key, part in self.parts.items():
            table.slot(key).held = part.value(cx)
        return Sizes(table) if self.is_sizes else table

    def signature(self) -> object:
        return {key: part.signature() for key, part in self.parts.items()}


def _item(one: Sample, key: Value) -> Sample:
    return (one.items or {}).get(key, Sample(None))


class _Optional(Join):
    """A value that some paths lack."""

    def __init__(
        self, cx: Context, inner: Join, first: Sample, absent: bool | None, hint: str
    ) -> None:
        self.inner, self.absent = inner, absent
        self.is_present = not _is_absent(first.held)
        # A variable of the value's own says it by holding None.
        self.own: str | None = getattr(inner, "variable", None)
        self.flag = self.own or cx.variables.new(f"has_{hint or 'value'}")
        cx.examples.values.setdefault(self.flag, self.is_present)

    def assignments(self, cx: Context, one: Sample) -> list[Assign]:
        found = self.inner.assignments(cx, one)
        if self.own is None:
            return [*found, Assign(node_of(one.test or not _is_absent(one.held)), self.flag)]
        if one.test is None:
            return found
        [given] = found
        if given.unless_stored is None and same(one.test, code("{0} is not None", given.value)):
            return found
        value = given.value if given.unless_stored is None else code("{0}.clone()", given.value)
        return [Assign(code("{0} if {1} else None", value, one.test), given.target)]

    def value(self, cx: Context) -> Held:
        node = code("{0} is not None" if self.own else "{0}", name(self.flag))
        inner = self.inner.value(cx)
        assert not isinstance(inner, Content | View)
        return Maybe(Truth(node, self.is_present), inner, self.absent)

    def signature(self) -> object:
        return "optional", self.inner.signature()


class _Again(Join):
    """The same objects as another box holds, which thus stay one."""

    def __init__(self, first: Join) -> None:
        self.first = first

    def value(self, cx: Context) -> Held:
        return self.first.value(cx)

    def signature(self) -> object:
        return self.first.signature()


def _is_absent(held: Held) -> bool:
    return held is None or held is False


def _is_same(a: Held, b: Held) -> bool:
    if isinstance(a, Table) and isinstance(b, Table) and a.typename and a.source is not None:
        return a.source is b.source  # clones
    is_plain = type(a) is type(b) and isinstance(a, int | float | str)
    return a is b or (is_plain and a == b)


@dataclass
class Joiner:
    """Joins the boxes of one branch or loop, which began at `time`."""

    cx: Context
    time: int
    site: Site | None
    is_loop: bool = False
    _done: dict[tuple[int, ...], Join] = field(default_factory=dict)
    _tensors: list[_Tensor] = field(default_factory=list)
    _made: list[tuple[Storage, list[View]]] = field(default_factory=list)

    def join(self, samples: list[Sample], box: Box | None, hint: str) -> Join:
        """The sample of the path that the example takes comes first."""
        first = samples[0].identity
        if all(_is_same(first, one.identity) for one in samples) and not self._has_changed(samples):
            return Join(first)
        key = tuple(id(one.view if isinstance(one.held, View) else one.identity) for one in samples)
        if key in self._done and any(one.view or one.items for one in samples):
            return _Again(self._done[key])
        self._done[key] = self._join(samples, box, hint)
        return self._done[key]

    def _has_changed(self, samples: list[Sample]) -> bool:
        """Whether the one object that they all are was made by the loop, and so is not carried."""
        held = samples[0].held
        return self.is_loop and isinstance(held, Ref | Table) and held.born > self.time

    def _join(self, samples: list[Sample], box: Box | None, hint: str) -> Join:
        held = [one.held for one in samples]
        if all(_scalar_kind(value) is Truth for value in held):
            return _Scalar(self.cx, held, hint)
        present = [one for one in samples if not _is_absent(one.held)]
        found = self._present(present, box, hint)
        if len(present) == len(samples) and not any(one.test for one in samples):
            return found
        absent = [one.maybe.absent if one.maybe else one.held for one in samples]
        return _Optional(
            self.cx, found, samples[0], False if any(x is False for x in absent) else None, hint
        )

    def _present(self, samples: list[Sample], box: Box | None, hint: str) -> Join:
        cx, held = self.cx, [one.held for one in samples]
        if all(one.content is not None for one in samples):
            return self._tensor(samples, hint)
        if all(one.listed is not None for one in samples) and samples[0].listed is not None:
            return _List(cx, samples[0].listed, hint)
        if all(one.items is not None for one in samples):
            return _Table(self, samples, box, hint)
        whole = [value for value in held if numbers.is_number(value)]
        if len(whole) == len(held) > 1 and (common := self.common(tuple(whole))) is not None:
            return Join(common)
        kinds = set(map(_scalar_kind, held))
        if len(kinds) == 1 and None not in kinds:
            return _Scalar(cx, held, hint)
        if all(_is_same(held[0], value) for value in held):
            return Join(held[0])
        unknown = next((value for value in held if isinstance(value, Unknown)), None)
        return Join(unknown or self._unknown("a variable holds different kinds of things"))

    def _unknown(self, reason: str) -> Unknown:
        return Unknown(f"{reason} on different paths", Obstacle.PATHS_DIFFER, self.site)

    def _tensor(self, samples: list[Sample], hint: str) -> Join:
        found = [one.content for one in samples if one.content is not None]
        filled, first = [content for content in found if content.shape], samples[0].held
        views = [one.view for one in samples if one.view is not None]
        is_one_storage = len(views) > 1 and all(
            v.storage is views[0].storage and not v.steps for v in views
        )
        if isinstance(first, View) and is_one_storage and views[0].storage.born < self.time:
            return _SameStorage(views[0].storage)
        lost = next((content.lost for content in filled if content.lost), None)
        if len({len(content.shape) for content in filled}) > 1:
            lost = self._unknown("a tensor has different ranks")
        if len({content.dtype.is_floating_point for content in filled}) > 1:
            lost = self._unknown("a tensor has different types")
        if filled and lost is None:
            self._tensors.append(_Tensor(self, samples, hint))
            return self._tensors[-1]
        content = Content((), found[0].dtype)
        if filled:
            sizes = (self.common(axis) for axis in zip(*(c.shape for c in filled), strict=False))
            unknown = lost or self._unknown("a tensor has different ranks")
            shape = tuple(
                numbers.undefined_size(self.cx, unknown) if n is None else n for n in sizes
            )
            content = Content(shape, filled[0].dtype, lost=lost, is_inherited=True)
        if isinstance(first, Content):
            return Join(content)
        ref = contents.ref_to(content, hint)
        return Join(ref.view if isinstance(first, View) else ref)

    def common(self, sizes: tuple[Num, ...]) -> Num | None:
        """The number that they all are, in code that is valid after the paths have met."""
        first = sizes[0]
        if not isinstance(first, Number) or first.form is None:
            return first if all(size is first or _is_same(size, first) for size in sizes) else None
        if not all(numbers.is_same(first, size) for size in sizes):
            return None
        for atom in first.form.roots():
            is_fixed = atom.origin is Origin.SETTING or bool(atom.path)
            if atom.born > self.time and not is_fixed:
                return None
        is_old = len(sizes) > 1 and all(size is first for size in sizes)
        return first if is_old else replace(first, node=first.form.node)

    def is_last_use(self, one: Sample) -> bool:
        """Whether nothing else goes on storing into the sample's variable."""
        if one.view is None or one.view.steps:
            return False
        return one.view.storage.born > self.time or isinstance(one.held, View)

    def link(self, storage: Storage, sources: list[View]) -> None:
        """A joined tensor is a copy, where Lua's is the very memory of one of its sources."""
        for view in sources:
            storage.sealed = storage.sealed or view.storage.sealed
            storage.path = storage.path or view.storage.path
            storage.sources |= {view.storage, *view.storage.sources}
            if view.storage.born < self.time:
                is_part = self.is_loop and bool(view.steps)
                writes.link(storage, view.storage, self.site, is_earlier_part=is_part)
        self._made.append((storage, sources))
        for (a, left), (b, right) in combinations(self._made, 2):
            shared = [(x, y) for x in left for y in right if x.storage is y.storage]
            if b is storage and shared:
                is_part = self.is_loop and any(x.steps or y.steps for x, y in shared)
                writes.link(a, b, self.site, is_earlier_part=is_part)

    def refresh(self) -> None:
        """Forget the values made so far, since the variables now have other examples."""
        self._made.clear()
        for join in self._tensors:
            join.made = None


def assign_all(cx: Context, assignments: list[Assign]) -> None:
    """Emit them as if they happened at once. The examples are left as they are."""
    needed = [x for x in assignments if name_of(x.value) != x.target]
    targets, late = {x.target for x in needed}, []
    for statement in needed:
        if names_in(statement.value) & (targets - {statement.target}):
            held = cx.variables.new()
            cx.examples.values[held] = cx.examples.values[statement.target]
            cx.block.append(Assign(statement.value, held))
            statement = replace(statement, value=name(held))
        late.append(statement)
    cx.block += late
