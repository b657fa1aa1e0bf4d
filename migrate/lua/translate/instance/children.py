"""The layers inside: which become attributes, and whether the Lua leaves them fit to be called."""

import ast
import contextlib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from torch import Tensor

from migrate.loaders.keys import entries
from migrate.loaders.objects import TorchObject
from migrate.lua.contents import Steps, contents, objects_in, tensors_in
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Restart, Untranslatable
from migrate.lua.translate.instance.attributes import Attributes, Field
from migrate.lua.translate.instance.tensors import SavedTensors, overlap
from migrate.lua.translate.program import Attribute, Role
from migrate.lua.translate.values import Maybe, Ref, Table, Value, Variable
from migrate.shims.lookup import is_module

# What each call of a layer sets anew.
PER_CALL = ("output", "gradInput", "(call)")
_WEIGHTS = ("weight", "bias")
# These are the same tensors in the layer's shim.
_TIED = (*_WEIGHTS, "running_mean", "running_var")


def weights_of(source: object) -> list[Tensor]:
    found = (layer.get(key) for _, layer in objects_in(source) for key in _WEIGHTS)
    return [x for x in found if isinstance(x, Tensor) and x.numel()]


class _Likeness(NamedTuple):
    """Equal for clones that share their weights."""

    typename: str
    weights: frozenset[tuple[int, int]]
    layers: int


# Every evaluation asks again, and a graph is slow to walk.
_likenesses: WeakKeyDictionary[TorchObject, _Likeness] = WeakKeyDictionary()


def _likeness(layer: Table) -> _Likeness:
    source = layer.source
    assert isinstance(source, TorchObject)
    if source not in _likenesses:
        weights = frozenset((x.data_ptr(), x.numel()) for x in weights_of(source))
        count = sum(is_module(x) for _, x in objects_in(source))
        _likenesses[source] = _Likeness(source.typename, weights, count)
    return _likenesses[source]


class _Watched(dict[object, object]):
    """Fields that remember which of them were asked for."""

    def __init__(self, fields: Mapping[object, object]) -> None:
        super().__init__(fields)
        self.asked: set[object] = set()

    def get(self, key: object, default: object = None) -> object:
        self.asked.add(key)
        return super().get(key, default)


class Children:
    def __init__(self, cx: Context, attributes: Attributes, tensors: SavedTensors) -> None:
        self._cx, self._attributes, self._tensors = cx, attributes, tensors
        self._nodes: dict[Hashable, ast.Attribute] = {}
        self._parts: dict[Hashable, list[object]] = {}
        self._called: list[Table] = []
        self._reads: list[tuple[Table, Hashable]] = []

    def attribute(self, layer: Table, typename: str) -> ast.Attribute:
        """The attribute for an inner layer, or with another class for a layer's stock parent."""
        source, path = layer.source, layer.path or ()
        assert isinstance(source, TorchObject)
        is_parent = typename != layer.typename and self._cx.task.reflection.is_custom(
            source.typename
        )
        is_parent |= not path
        key = (path, typename) if is_parent or not _likeness(layer).weights else _likeness(layer)
        if key not in self._nodes:
            wanted = typename.partition(".")[2] if is_parent else ""
            if path and all(step == "modules" or isinstance(step, int) for step in path):
                wanted = "layer_" + "_".join(str(step) for step in path if step != "modules")
            if is_parent:
                source = TorchObject(typename, source.fields, source.version)
            attribute = Attribute(Role.PARENT if is_parent else Role.CHILD, path, source)
            self._nodes[key] = self._attributes.add(attribute, self._cx.task.build(source), wanted)
        return self._nodes[key]

    def require_alike(self, layers: list[Table]) -> None:
        is_same = len(set(map(_likeness, layers))) == 1
        if not is_same or not (
            _likeness(layers[0]).weights or len({id(x.source) for x in layers}) == 1
        ):
            raise Untranslatable(
                "it picks among different layers by an index that depends on the input"
            )

    def _parts_of(
        self, layer: Table, typename: str | None
    ) -> tuple[list[object], set[object] | None]:
        """The tables and tensors that a call reads, and for a stock parent also its fields."""
        source = layer.source
        assert isinstance(source, TorchObject)
        if typename is None or (typename == layer.typename and layer.path != ()):
            if id(source) not in self._parts:
                self._parts[id(source)] = [part for _, part in contents(source)]
            return self._parts[id(source)], None
        asked = self._asked(source, typename)
        return [source, *(part for _, part in contents([source.get(k) for k in asked]))], asked

    def _asked(self, source: TorchObject, typename: str) -> set[object]:
        """The fields that the shim of a stock parent reads."""
        if (key := (id(source.fields), typename)) not in self._parts:
            watched = TorchObject(typename, version=source.version)
            watched.fields = fields = _Watched(source.fields)
            with contextlib.suppress(Untranslatable):
                self._cx.task.build(watched)
            self._parts[key] = [*fields.asked - {*PER_CALL, "train"}, *_WEIGHTS]
        return set(self._parts[key])

    def is_changed(
        self,
        layer: Table,
        typename: str | None,
        tables: Iterable[Table],
        fields: Mapping[Variable, Field],
    ) -> bool:
        """Whether this call or an earlier one may have changed what the layer's shim has read."""
        parts, asked = self._parts_of(layer, typename)
        inside = set(map(id, parts))
        for table in tables:
            if id(table.source) not in inside:
                continue
            if table.is_pending and table is not layer and self._holds_state(table.path):
                return True
            for key, slot in table.slots.items():
                is_asked = asked is None or table is not layer or key in asked
                if is_asked and key not in PER_CALL and self._differs(slot, fields.get(slot)):
                    return True
        owned = (x for _, one in objects_in(parts[0]) for x in map(one.get, _TIED))
        return any(
            isinstance(x, Tensor) and id(x) in inside and self._tensors.has_changed(x)
            for x in owned
        )

    def _holds_state(self, path: Steps | None) -> bool:
        """Whether a pass changes a field below this path, other than what each call sets anew."""
        if path is None:
            return False
        below = (x for x in self._cx.lessons.carried if x[: len(path)] == path != x)
        return any(set(PER_CALL).isdisjoint(x) for x in below)

    def _differs(self, slot: Variable, field: Field | None) -> bool:
        if field is None:
            return bool(slot.writers)
        if field.attribute is not None or slot.value is not field.first:
            return not set(PER_CALL) & set(field.path)
        ref = slot.value
        return isinstance(ref, Ref) and bool(ref.writers) and not ref.view.storage.is_gradient

    def note_call(self, layer: Table) -> None:
        if not any(layer.source is old.source for old in self._called):
            self._called.append(layer)
            for table, key in self._reads:
                self._check(layer, table, key)

    def note_read(self, table: Table, key: Hashable, value: Value) -> None:
        """A call hides what it leaves inside a layer, so one whose parts are read is opened."""
        value = value.value if isinstance(value, Maybe) else value
        if not table.typename or key in (*_TIED, "train"):
            return
        is_custom = self._cx.task.reflection.is_custom(table.typename) and table.path != ()
        is_setting = not (is_custom or isinstance(value, Ref) or key in PER_CALL)
        if is_setting or (isinstance(value, Table) and (value.typename or key == "modules")):
            return
        self._reads.append((table, key))
        for layer in self._called:
            self._check(layer, table, key)

    def _check(self, layer: Table, table: Table, key: Hashable) -> None:
        if table.source is layer.source and (key in PER_CALL or layer.path == ()):
            return
        if layer.path == () and not (table.path and table.path[0] == "modules"):
            return
        parts = self._parts_of(layer, None)[0]
        if table.path != () and any(table.source is part for part in parts):
            lessons = self._cx.lessons
            if layer.path is None or layer.path in lessons.opened:
                raise Untranslatable(f"it reads `{key}` of a layer inside its {layer.typename}")
            raise Restart(replace(lessons, opened=lessons.opened | {layer.path}))

    def spare(self, used: Iterable[str]) -> list[str]:
        """New attributes for the saved weights that those in use do not hold."""
        held = [x for key in used for _, x in tensors_in(self._held_by(key)) if x.numel()]
        found: list[str] = []
        self._collect(self._cx.task.source, (), held, found, set())
        return found

    def _held_by(self, key: str) -> object:
        attribute = self._attributes[key]
        if attribute.role is Role.PARENT and isinstance(source := attribute.value, TorchObject):
            return [source.get(name) for name in self._asked(source, source.typename)]
        return attribute.value

    def _collect(
        self, value: object, path: Steps, held: list[Tensor], found: list[str], seen: set[int]
    ) -> None:
        if id(value) in seen or path in self._cx.lessons.carried:
            return
        seen.add(id(value))
        if isinstance(value, Tensor):
            is_weight = path[-1] in _WEIGHTS or self._cx.task.is_trained(value)
            if is_weight and value.numel() and not any(overlap(value, x) for x in held):
                held.append(value)
                found.append(self._kept(Attribute(Role.TENSOR, path, value)))
            return
        weights = weights_of(value) if path and is_module(value) else []
        if (
            weights
            and not any(overlap(x, y) for x in weights for y in held)
            and self._is_stock(value)
        ):
            held += weights
            found.append(self._kept(Attribute(Role.CHILD, path, value)))
            return
        for key, item in entries(value):
            if isinstance(key, int | str) and isinstance(item, Tensor | TorchObject | dict | list):
                self._collect(item, (*path, key), held, found, seen)

    def _kept(self, attribute: Attribute) -> str:
        for key, known in self._attributes.items():
            if known.value is attribute.value and known.role is attribute.role:
                return key
        return self._attributes.add(attribute, None).attr

    def _is_stock(self, layer: object) -> bool:
        assert isinstance(layer, TorchObject)
        if any(self._cx.task.reflection.is_custom(x.typename) for _, x in objects_in(layer)):
            return False
        try:
            self._cx.task.build(layer)
        except Untranslatable:
            return False
        return True
