"""The saved object and the loaded code as the evaluator's heap. Each part is read when needed."""

import ast
from collections.abc import Hashable
from dataclasses import replace
from functools import partial

from torch import Tensor

from migrate.loaders.keys import entries
from migrate.loaders.objects import IdentityKey, TorchObject
from migrate.loaders.tensors import is_storage
from migrate.lua import reflection
from migrate.lua.contents import Steps, contents
from migrate.lua.ir.expressions import code, own_field
from migrate.lua.translate.choices import Kind, Layout
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Restart, Untranslatable
from migrate.lua.translate.forms import Atom, Form, Origin
from migrate.lua.translate.instance import holdings
from migrate.lua.translate.instance.attributes import (
    Attributes,
    Field,
    Shared,
    is_shared,
    requirement_for,
)
from migrate.lua.translate.instance.children import Children
from migrate.lua.translate.instance.tensors import ALWAYS, SavedTensors
from migrate.lua.translate.program import Attribute, Role
from migrate.lua.translate.task import Subject
from migrate.lua.translate.tensors import contents as tensors
from migrate.lua.translate.values import (
    Builtin,
    Closure,
    Collection,
    Number,
    Ref,
    Setting,
    Sizes,
    Table,
    Truth,
    Unknown,
    Value,
    Variable,
)
from migrate.shims.fields import Requirement

_GRADIENTS = {"weight": "gradWeight", "bias": "gradBias"}
# A function's constant with more elements than this goes into its weights, and not into its code.
_FEW = 8


class SavedHeap:
    def __init__(self, cx: Context) -> None:
        self._cx, self._task = cx, cx.task
        self.attributes = Attributes(cx.examples)
        self.tensors = SavedTensors(cx, self.attributes)
        self.children = Children(cx, self.attributes, self.tensors)
        self.fields: dict[Variable, Field] = {}
        self.tables: list[Table] = []
        # The fields that the Lua has read as they were saved, and the methods that it has called.
        self.reads: dict[Steps, Requirement] = {}
        self.methods_used: set[str] = set()
        # How often the layer's own `train` has been read.
        self.reads_of_mode = 0
        self._paths = {id(value): path for path, value in contents(self._task.source)}
        self._known: dict[Hashable, Value] = {}
        self._upvalues: dict[int, Variable] = {}
        # The paths of saved storages. Their numbers are written into the code.
        self._storages: set[Steps | None] = set()
        self.mode: Truth | bool = Truth(own_field("training"), False, is_mode=True)
        if cx.choices.mode is not None:
            self.mode = cx.choices.mode
        self.globals = self._table((Shared.GLOBAL,), None)
        self.globals.handle, self.globals.library = 0, "_G"
        self.own = self._saved_table(self._task.source, ())

    # What the evaluator asks for

    def fill(self, table: Table) -> None:
        if not table.is_pending:
            return
        table.is_pending, found = False, dict[Hashable, object]()
        if table.handle and not table.library:
            found.update(self._task.reflection.entries(table.handle))
        found.update((k, x) for k, x in entries(table.source) if not isinstance(k, IdentityKey))
        carried = (p[-1] for p in self._cx.lessons.carried if p[:-1] == table.path)
        for key in dict.fromkeys([*found, *carried]):
            if isinstance(key, int | float | str):
                is_global = table is self.globals and isinstance(key, str)
                saved = self._task.reflection.member(0, str(key)) if is_global else found.get(key)
                self._settle(table.slot(key), saved)
        if table.typename and table.path is not None:
            self._fill_layer(table, table.path, found)

    def tensor_method(self, name: str) -> Value:
        """One that the repo has added, or has put in the place of Torch7's."""
        return self._imported(self._task.reflection.tensor_method(name), None)

    def member(self, table: Table, key: Value) -> Value:
        self.fill(table)
        if (
            table.library
            and table.handle is not None
            and isinstance(key, str)
            and key not in table.slots
        ):
            self._settle(table.slot(key), self._task.reflection.member(table.handle, key))
        self.reads_of_mode += table is self.own and key == "train"
        value = self.read(table.slots[key]) if key in table.slots else None
        if value is None and table.typename and isinstance(key, str):
            self.methods_used.update([key] if table is self.own else [])
            value = self._imported(self._task.reflection.method(table.typename, key), None)
            if value is not None:
                return value
        if table.path is not None and isinstance(key, int | float | str):
            self.children.note_read(table, key, value)
            if key not in table.slots and key != "train":
                self.reads.setdefault((*table.path, key), None)
        return value

    def read(self, variable: Variable) -> Value:
        field = self.fields.get(variable)
        if field is not None and field.attribute is None and variable.value is field.first:
            saved, is_literal = field.saved, field.path in self._cx.lessons.literals
            found = (
                saved if is_literal and isinstance(saved, int | float) else requirement_for(saved)
            )
            self.reads.setdefault(field.path, found)
        return variable.value

    def note_keys(self, table: Table) -> None:
        self.fill(table)
        for slot in table.slots.values():
            self.read(slot)
        if table.path and table.source is not None and not table.typename:
            keys = (key for key, _ in entries(table.source) if isinstance(key, int | float | str))
            self.reads[table.path] = frozenset(keys)

    def adopt(self, layer: object, hint: str = "layer") -> Table:
        """A layer that the code made. For a plain function it becomes a field."""
        assert isinstance(layer, TorchObject)
        return self._saved_table(layer, self._field_for(layer, hint))

    def child(self, layer: Table, typename: str) -> ast.Attribute:
        return self.children.attribute(layer, typename)

    def any_clone(self, layers: list[Table]) -> Table:
        self.children.require_alike(layers)
        return self._clone(layers[0])

    def is_changed(self, layer: Table, typename: str | None = None) -> bool:
        return self.children.is_changed(layer, typename, self.tables, self.fields)

    def is_constant(self, attribute: str) -> bool:
        found = self.attributes.get(attribute)
        if found is None or found.path in self._cx.lessons.carried:
            return False
        if found.role in (Role.CHILD, Role.PARENT):
            return not any(
                isinstance(x, Tensor) and self._task.is_trained(x) for _, x in contents(found.value)
            )
        return not self._task.is_trained(found.value)

    def is_in_storage(self, path: Steps) -> bool:
        return path[:-1] in self._storages

    def note_call(self, layer: Table) -> None:
        self.children.note_call(layer)

    def function(self, found: reflection.Described) -> Value:
        return self._imported(found, None)

    # Reading the saved values

    def _table(self, path: Steps | None, source: object) -> Table:
        table = Table()
        table.path, table.site, table.source, table.is_pending = path, path, source, True
        table.typename = source.typename if isinstance(source, TorchObject) else None
        if path is not None:
            table.born = ALWAYS
            self.tables.append(table)
        return table

    def _saved_table(self, source: object, path: Steps | None) -> Table:
        if id(source) not in self._known:
            self._known[id(source)] = self._table(
                path and self._paths.get(id(source), path), source
            )
        table = self._known[id(source)]
        assert isinstance(table, Table)
        return table

    def _fill_layer(self, table: Table, path: Steps, saved: dict[Hashable, object]) -> None:
        evaluating, training = self._task.modes.get(path, (False, True))
        mode: Value = self.mode
        if evaluating == training or isinstance(mode, bool):
            mode = training if mode is True else evaluating
        self._set_first(table.slot("train"), mode)
        for key, total in _GRADIENTS.items():
            weight, sums = saved.get(key), saved.get(total)
            has_total = any(sums is known for _, known in self._task.gradients)
            if isinstance(weight, Tensor) and self._task.is_trained(weight) and not has_total:
                self._set_first(table.slot(total), self.tensors.new_total(weight, (*path, key)))
        for field, originals in self._task.clones.items() if path == () else ():
            clones = self._table((field,), None)
            clones.is_pending, clones.site = False, None
            for position, original in originals.items():
                self._set_first(clones.slot(position), self._clone(self._at(original)))
            self._set_first(table.slot(field), clones)

    def _set_first(self, slot: Variable, value: Value) -> None:
        """Give a slot a value that is neither read from the file nor kept between calls."""
        slot.held, slot.path = value, None
        self.fields.pop(slot, None)

    def _at(self, path: Steps) -> Table:
        found: Value = self.own
        for step in path:
            assert isinstance(found, Table) and isinstance(step, int | float | str)
            found = self.member(found, step)
        assert isinstance(found, Table)
        return found

    def _clone(self, layer: Table) -> Table:
        """The same layer, with buffers of its own."""
        self.fill(layer)
        clone = Table()
        clone.typename, clone.source = layer.typename, layer.source
        shared = {
            key: x for key, x in layer.slots.items() if key not in ("output", "gradInput", "(call)")
        }
        clone.slots.update(shared)
        for key in ("output", "gradInput", "(call)"):
            clone.slot(key).held = None if key == "(call)" else tensors.empty()
        clone.path = layer.path
        return clone

    def _settle(self, slot: Variable, saved: object) -> None:
        """Give a slot the value that it has when a call starts."""
        path, lessons = slot.path, self._cx.lessons
        if path is None:
            slot.held = self._imported(saved, None)
            return
        field = self.fields[slot] = Field(path, slot, saved, None)
        if path in lessons.layouts:
            slot.held = self._collection(field)
        elif path in lessons.carried:
            slot.held = self._carried(field)
        else:
            slot.held = self._imported(saved, path)
        field.first = slot.value

    def _carried(self, field: Field) -> Value:
        holding, saved = self._cx.lessons.carried[field.path], field.saved
        if isinstance(saved, Tensor) and is_storage(saved):
            self._storages.add(field.path)
            saved = saved.tolist()
        table = self._table(field.path, saved if isinstance(saved, dict | list) else None)
        if isinstance(saved, reflection.LoadedTable):
            table.handle = saved.handle
        is_table = isinstance(saved, dict | list | TorchObject | reflection.LoadedTable)
        initial = True if is_table else saved
        if saved is False and holding.kinds - holdings.ABSENT - {Kind.TRUE}:
            initial = None
        example = holdings.example_for(holding, initial)
        if field.path[:-1] in self._storages:
            node = self.attributes.add(Attribute(Role.CONSTANT, field.path, initial), example)
        else:
            holds_tensor = holdings.is_tensor(holding)
            node = self.attributes.add_initial(
                field.path, initial, example, holds_tensor=holds_tensor
            )
        field.attribute, self._cx.carried[field.path] = node.attr, field.slot
        return holdings.entered(self._cx, holding, node, field.path, saved, table)

    def _collection(self, field: Field) -> Collection:
        """A saved table with run-time keys. It starts each call empty, unless that matters."""
        cx, layout = self._cx, self._cx.lessons.layouts[field.path]
        is_kept = field.path in cx.lessons.kept_tables
        if cx.choices.keeps_buffers and not is_kept:
            raise Restart(replace(cx.lessons, kept_tables=cx.lessons.kept_tables | {field.path}))
        blank: list[object] | dict[object, object] = [] if layout is Layout.LIST and is_kept else {}
        node = self.attributes.add(Attribute(Role.CONSTANT, field.path, blank), blank.copy())
        field.attribute, is_list = node.attr, layout is Layout.LIST
        start = code("{0}.copy()", node) if is_kept else code("[]" if is_list else "{}")
        example: list[object] | dict[object, object] = [] if is_list else {}
        variable = cx.bind_at_start(start, str(field.path[-1]), example).id
        del cx.definitions[variable]
        found = Collection(variable, layout, field.path, None if is_kept else node, born=ALWAYS)
        found.is_empty = not is_kept
        return found

    def _imported(self, saved: object, path: Steps | None) -> Value:
        """Without a path it is a constant of the code."""
        if saved is None or isinstance(saved, bool | str):
            return saved
        if isinstance(saved, int | float):
            return self._number(saved, path)
        if isinstance(saved, Tensor):
            return self._tensor(saved, path)
        if isinstance(saved, TorchObject | dict | list):
            return self._saved_table(saved, path)
        if isinstance(saved, reflection.Native):
            return Builtin(saved.name)
        if isinstance(
            saved, reflection.LoadedTable | reflection.LoadedLayer | reflection.LoadedFunction
        ):
            if (key := ("handle", saved.handle)) not in self._known:
                self._load(key, saved, path)
            return self._known[key]
        is_missing = isinstance(saved, reflection.Missing)
        reason = (
            saved.reason
            if isinstance(saved, reflection.Missing)
            else "it uses a function or bytes that were saved in the file"
        )
        return Unknown(reason, is_present=not is_missing)

    def _number(self, saved: int | float, path: Steps | None) -> Value:
        if path is None or is_shared(path) or path in self._cx.lessons.literals:
            return saved
        if path[:-1] in self._storages:
            return saved
        node = self.attributes.add(Attribute(Role.PLAIN, path, saved), saved)
        form = Form.of(Atom(node, Origin.SETTING)) if isinstance(saved, int) else None
        return Number(node, saved, frozenset([Setting(path)]), form)

    def _tensor(self, saved: Tensor, path: Steps | None) -> Value:
        if is_storage(saved):
            if id(saved) not in self._known:
                self._storages.add(path)
                self.fill(table := self._table(path, saved.tolist()))
                self._known[id(saved)] = Sizes(table)
            return self._known[id(saved)]
        if path is None:  # of a layer that the pass has built
            return (
                self.tensors.imported(saved, (Shared.GLOBAL, "constant"))
                if not saved.numel()
                else Unknown("it builds a layer with weights while it runs", is_present=True)
            )
        if is_shared(path) and saved.numel() > _FEW:
            path = self._field_for(saved, str(path[-1])) or path
        return self.tensors.imported(saved, path)

    def _load(
        self,
        key: Hashable,
        found: reflection.LoadedTable | reflection.LoadedLayer | reflection.LoadedFunction,
        path: Steps | None,
    ) -> None:
        if isinstance(found, reflection.LoadedLayer):
            layer = self.adopt(found.layer, str(path[-1]) if path else "layer")
            is_plain = not found.is_functional
            self._known[key] = (
                layer if is_plain else Builtin("functional", partial(self._functional, layer))
            )
        elif isinstance(found, reflection.LoadedTable):
            table = self._known[key] = self._table(None if found.library else path, None)
            table.handle, table.library, table.born = found.handle, found.library, ALWAYS
            if table.path is None:
                table.sealed = Unknown("it changes a table of a package or a class while it runs")
        else:
            closure = self._known[key] = Closure(found.function, {}, found.file)
            for upvalue in self._task.reflection.upvalues(found.handle):
                closure.scope[upvalue.name] = self._upvalue(upvalue)

    def _upvalue(self, upvalue: reflection.Upvalue) -> Variable:
        if upvalue.identity not in self._upvalues:
            slot = self._upvalues[upvalue.identity] = Variable(None, upvalue.name)
            slot.born, slot.path = ALWAYS, (Shared.UPVALUE, upvalue.identity, upvalue.name)
            self._settle(slot, upvalue.value)
        return self._upvalues[upvalue.identity]

    def _field_for(self, value: object, hint: str) -> Steps | None:
        """A plain function keeps the layers and the large constants that it uses as fields."""
        if self._task.subject is not Subject.FUNCTION:
            return None
        fields, hint = (
            self._task.source.fields,
            hint if hint.isidentifier() and hint.isascii() else "constant",
        )
        free = f"{hint}{len(fields)}" if hint in fields else hint
        key = next((key for key, known in fields.items() if known is value), free)
        fields[key] = value
        return (key,)

    def _functional(self, layer: Table, given: list[Value]) -> list[Value]:
        """A layer of torch-autograd, which is handed its weights."""
        cx, layers = self._cx, [layer]
        for one in layers:  # it grows
            if isinstance(modules := self.member(one, "modules"), Table):
                self.fill(modules)
                layers += [item for item in modules.items() if isinstance(item, Table)]
        slots = [
            one.slot(key) for one in layers for key in _GRADIENTS if isinstance(one.get(key), Ref)
        ]
        for i, slot in enumerate(slots, 1):
            new, old = cx.usable(cx.caller.index(given[0], i)), slot.value
            if not (isinstance(new, Ref) and isinstance(old, Ref)):
                raise Untranslatable("a functional layer is given something other than tensors")
            cx.set(
                slot,
                tensors.ref_to(tensors.fitted(cx, tensors.read(cx, new, to_keep=True), old.shape)),
            )
        mark = [(slot, self.fields[slot].first) for slot in slots if slot in self.fields]
        found = cx.caller.method(layer, "forward", given[1:] if slots else given)
        cx.redo(list(mark))
        return found[:1]
