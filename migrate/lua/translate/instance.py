"""The saved object as the evaluator's heap, and the functions that the sandbox loaded."""

import ast
import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from migrate.loaders.objects import LuaFunction, TorchObject
from migrate.loaders.tensors import is_storage
from migrate.lua.contents import Steps, contents, entries
from migrate.lua.index import Index
from migrate.lua.syntax import function_trees
from migrate.lua.translate import inner_layers, layers, memory, numbers, tables
from migrate.lua.translate.code import (
    Expression,
    Untranslatable,
    assign,
    code,
    names_in,
    snake_case,
)
from migrate.lua.translate.context import Context
from migrate.lua.translate.values import (
    Again,
    Builtin,
    Cell,
    Closure,
    Content,
    Number,
    Ref,
    Sizes,
    Table,
    Unknown,
    Variable,
    View,
    table_of,
)

# A constant of the file with no more elements than this is written out.
_MOST_LITERAL, _FEW = 256, 8
_RESERVED = {
    *dir(nn.Module),
    "training",
    "forget",
    "origin",
    "sharing",
    "samples",
    "lower",
    "stock",
    "expects",
    "arguments",
}


@dataclass
class Attribute:
    """A field that the translated class may keep. The kind is number, tensor, child or parent."""

    kind: str
    path: Steps
    value: Any
    # Where it stands on the heap, and what it was there at first.
    slot: tuple[Any, Any] | None = None
    first: Any = None


@dataclass
class Reflection:
    """What the translator may ask of the sandbox and of the builder."""

    index: Index
    ask: Callable[..., Any]
    build: Callable[[TorchObject], nn.Module]
    # Float or Double.
    kind: str
    # For each field that a pass fills with clones: the saved layer that each one stands for.
    clones: dict[str, dict[Any, Steps]]


class Instance:
    def __init__(self, cx: Context, source: TorchObject, reflection: Reflection) -> None:
        self.cx, self.source, self._reflection, self.kind = cx, source, reflection, reflection.kind
        self.attributes: dict[str, Attribute] = {}
        self.globals = Table()
        self.globals.handle, self.globals.library = 0, "_G"
        self.tables: dict[int, Table] = {}
        self._handles: dict[int, Any] = {}
        self._cells: dict[Any, Cell] = {}
        self._refs: dict[int, Ref] = {}
        # The Lua name by which a constant was reached.
        self._hint = "constant"
        self._children: dict[Any, str] = {}
        self._paths = {id(value): path for path, value in contents(source)}
        self.examples = cx.examples["self"] = SimpleNamespace(training=False)
        self.own: Table = self._imported(source, ())
        self.own["train"] = Number(code("self.training"), False)
        for field, originals in reflection.clones.items():
            self.own[field] = Table(
                {key: self._clone(self._at(path)) for key, path in originals.items()}
            )

    def _at(self, path: Steps) -> Table:
        table = self.own
        for step in path:
            table = self.member(table, step)
        return table

    def _attribute(
        self, kind: str, path: Steps, value: Any, wanted: str = ""
    ) -> tuple[str, Expression]:
        steps = [str(step) for step in path if step != "modules"]
        name = snake_case(wanted or "_".join(steps))
        while name in self.attributes or name in _RESERVED:
            name += "_"
        self.attributes[name] = Attribute(kind, path, value)
        setattr(self.examples, name, value.clone() if isinstance(value, Tensor) else value)
        return name, ast.Attribute(code("self"), name, ast.Load())

    def _imported(self, value: Any, path: Steps | None) -> Any:
        """With no path it is not in the file, and so a constant."""
        if isinstance(value, LuaFunction | bytes):
            return Unknown("it uses a function or bytes that were saved in the file")
        if isinstance(value, Tensor):
            return self._tensor(value, path)
        if not isinstance(value, TorchObject | dict | list):
            return value
        if id(value) not in self.tables:
            table = self.tables[id(value)] = Table()
            table.source, table.first, table.typename = value, {}, getattr(value, "typename", None)
            table.path = table.site = None if path is None else self._paths.get(id(value), path)
            table.is_pending = True
            if table.path == () or table.typename:
                self.fill(table)
        return self.tables[id(value)]

    def fill(self, table: Table) -> None:
        """Tables are read when first needed, since a graph has many."""
        if table.handle and not table.library and "first" not in vars(table):
            table.first = {}
            table.update(
                {
                    key: self.described(item)
                    for key, item in self._reflection.ask("entries", table.handle)
                }
            )
        if not vars(table).pop("is_pending", False):
            return
        for key, item in entries(table.source):
            path = None if table.path is None else (*table.path, key)
            blank = self.cx.plan.blank.get(path or ()) or (
                "empty" if key in inner_layers.BUFFERS and table.typename else None
            )
            if blank == "nil":
                continue
            if blank == "stale" and isinstance(item, Tensor) and not is_storage(item):
                # No input has these sizes, so the Lua fills it anew.
                dtype = memory.type_of(item)
                table[key] = memory.ref_to(Content((-1,) * item.dim(), dtype))
            elif blank and isinstance(item, Tensor) and not is_storage(item):
                table[key] = memory.empty(memory.type_of(item))
            elif blank and isinstance(item, dict | list):
                table[key] = self._emptied(item, path)
            elif type(item) in (int, float) and path and table.typename != "nngraph.Node":
                if path in self.cx.plan.literals:
                    table[key] = item
                    self.cx.folded.add(path)
                    continue
                name, node = self._attribute("number", path, item)
                table[key] = -1 if blank else Number(node, item, frozenset([path]))
                self.attributes[name].slot, self.attributes[name].first = (table, key), table[key]
            else:
                table[key] = self._imported(item, path)
            if isinstance(table.get(key), Ref):
                table[key].name = table[key].name or str(key)
                table[key]["view"].cell.name = table[key].name
                for attribute in self.attributes.values():
                    if attribute.path == path and attribute.kind == "tensor":
                        attribute.slot = table, key
        table.first = dict(table)
        if table.site in self.cx.plan.dynamic:
            table.clear()
            self._as_dict(table, str(table.site[-1]))

    def _as_dict(self, table: Table, hint: str) -> None:
        """Its keys depend on the input, so the generated code keeps it in a dict."""
        table.variable = self.cx.variable(hint)
        self.cx.examples[table.variable] = {}
        self.cx.opening.append(ast.Assign([code(table.variable)], ast.Dict([], [])))

    def _emptied(self, saved: Any, path: Steps | None) -> Table:
        """A list of buffers keeps its tensors, without their content."""
        table = Table()
        table.site = path
        if path in self.cx.plan.dynamic:
            self._as_dict(table, str((path or ["items"])[-1]))
            return table
        for key, item in entries(saved):
            if isinstance(item, Tensor | list):
                table[key] = (
                    memory.empty()
                    if isinstance(item, Tensor)
                    else self._emptied(item, (*(path or ()), key))
                )
        return table

    def _tensor(self, x: Tensor, path: Steps | None) -> Any:
        if is_storage(x):
            return Sizes(table_of(x.tolist()))
        dtype = memory.type_of(x)
        if not x.numel():
            return self._refs.setdefault(id(x), memory.empty(dtype))
        layout = x.data_ptr(), x.shape, x.stride()
        if layout not in self._cells:
            path = self._field_for(x, self._hint) if path is None and x.numel() > _FEW else path
            if path is not None:
                name, node = self._attribute("tensor", path, x)
                sizes = [(code("{0}.size({1})", node, i), n) for i, n in enumerate(x.shape)]
                is_weight = path[-1] in ("weight", "bias")
                shape = tuple(
                    Number(size, n, frozenset([(*path, "size")]), 1) if is_weight or n > 1 else n
                    for size, n in sizes
                )
                content = self.attributes[name].first = Content(shape, dtype, node)
            elif x.numel() <= _MOST_LITERAL:
                made = assign(
                    self.cx.variable(self._hint), self.cx.make("tensor", [x.tolist()], dtype)
                )
                self.cx.run(made)
                self.cx.at_start(made)
                content = Content(tuple(x.shape), dtype, made.targets[0])
            else:
                return Unknown("it uses a large tensor that is not saved with the layer")
            self._cells[layout] = Cell(value=content)
        cell = self._cells[layout]
        return self._refs.setdefault(id(x), Ref(view=View(cell, cell["value"].shape)))

    def member(self, table: Table, key: Any) -> Any:
        self.fill(table)
        value = table.get(key)
        is_inner = table is not self.own and table.path not in (None, *self.cx.plan.opened)
        if key in ("gradWeight", "gradBias") and is_inner and self.cx.backward is not None:
            self.cx.plan.opened.add(table.path or ())  # the author changes its gradient
            raise Again
        if (
            table.path is not None
            and isinstance(value, bool | str)
            and table.first.get(key) is value
        ):
            self.cx.folded.add((*table.path, key))
        if value is not None or not isinstance(key, str):
            return value
        if table.typename:
            return self.described(self._reflection.ask("method", table.typename, key))
        if table.handle is not None and table.library:
            self._hint = key if key.isidentifier() and key.isascii() else "constant"
            return self.described(self._reflection.ask("member", table.handle, key))
        return None

    def described(self, found: Any) -> Any:
        if not isinstance(found, dict):
            return self._imported(found, None)
        if "builtin" in found:
            return Builtin(found["builtin"])
        if "missing" in found:
            return Unknown(found["missing"])
        if (handle := found["handle"]) not in self._handles:
            self._handles[handle] = self._loaded(handle, found)
        return self._handles[handle]

    def _loaded(self, handle: int, found: dict[str, Any]) -> Any:
        if "layer" in found:
            return self.adopt(found["layer"])
        if "functional" in found:
            layer = self.adopt(found["functional"])
            return Builtin("functional", functools.partial(_functional, layer))
        if "file" not in found:
            table = Table()
            table.handle, table.library = handle, found.get("library")
            return table
        file = Path(found["file"])
        trees = function_trees(found)
        if len(trees) != 1:
            return Unknown("two functions share a line, so they cannot be told apart")
        closure = self._handles[handle] = Closure(trees[0], {}, self._reflection.index.shown(file))
        for name, described in self._reflection.ask("upvalues", handle) or ():
            self._hint = name
            value = self.described(described)
            closure.scope[name] = Variable({} if value is None else {"value": value})
        return closure

    def adopt(self, layer: TorchObject) -> Table:
        """A layer that the file's code made. For a plain function it becomes a field."""
        table: Table = self._imported(layer, self._field_for(layer, self._hint))
        return table

    def _field_for(self, value: Any, kind: str) -> Steps | None:
        if self.source.typename != "function":
            return None
        fields = self.source.fields
        key = next(
            (k for k, x in fields.items() if x is value), kind + str(len(fields)) * (kind in fields)
        )
        fields[key] = value
        return (key,)

    def compute(self, name: str, arguments: list[Any]) -> Any:
        """A function of plain values, which the sandbox works out."""
        found = self._reflection.ask("compute", name, arguments)
        if name == "string.gmatch":
            return Builtin("rows"), [list(row) for row in found or ()]
        return tuple(found or ())

    def construct(self, typename: str, arguments: list[Any]) -> Table:
        if typename.endswith("BatchNormalization"):
            return layers.new_batch_norm(self.cx, typename, *arguments)
        given = [numbers.fixed(self.cx, x, f"a new {typename}") for x in arguments]
        if not all(isinstance(x, int | float | str | None) for x in given):
            raise Untranslatable(f"it builds a {typename} while it runs")
        return self.adopt(self._reflection.ask("construct", typename, given))

    def is_custom(self, typename: str) -> bool:
        return bool(self._reflection.index.find("class", typename))

    def _clone(self, layer: Table) -> Table:
        clone = Table(
            {key: value for key, value in layer.items() if key not in inner_layers.BUFFERS}
        )
        vars(clone).update(vars(layer), born=clone.born)
        return clone

    def any_clone(self, items: list[Table]) -> Table:
        if len({inner_layers.likeness(item) for item in items}) > 1:
            raise Untranslatable(
                "it picks among different layers by an index that depends on the input"
            )
        return self._clone(items[0])

    def child(self, layer: Table, typename: str) -> Expression:
        is_parent, likeness = layer is self.own, inner_layers.likeness(layer)
        key = likeness if likeness[1] and not is_parent else (layer.path, typename)
        if key not in self._children:
            source = (
                TorchObject(typename, self.source.fields, self.source.version)
                if is_parent
                else layer.source
            )
            wanted = typename.partition(".")[2] if is_parent else ""
            if layer.path and all(
                step == "modules" or isinstance(step, int) for step in layer.path
            ):
                wanted = "layer_" + "_".join(str(step) for step in layer.path if step != "modules")
            name, _ = self._attribute(
                "parent" if is_parent else "child", layer.path or (), source, wanted
            )
            setattr(self.examples, name, self._reflection.build(source))
            self._children[key] = name
        return ast.Attribute(code("self"), self._children[key], ast.Load())

    def hint_for(self, layer: Table) -> str:
        steps = [step for step in layer.path or ("parent",) if step != "modules"]
        return next((step for step in reversed(steps) if isinstance(step, str)), "layer")

    def is_long(self, node: Expression) -> bool:
        """Whether an index is sure to be int64. Torch7 took ids of any type from its caller."""
        return not self.cx.given & names_in(node)


def _functional(layer: Table, cx: Context, *given: Any) -> Any:
    """A layer of torch-autograd, which is handed its weights."""
    tables_with = [t for t in (layer, *inner_layers.layers_inside(cx, layer)) if t.get("weight")]
    slots = [(t, key) for t in tables_with for key in ("weight", "bias") if t.get(key)]
    for i, (table, key) in enumerate(slots, 1):
        weight = memory.fitted(
            cx,
            memory.read(cx, tables.get(cx, given[0], i), to_keep=True),
            memory.shape_of(table[key]),
        )
        cx.set(table, key, memory.ref_to(weight))
    return cx.evaluator.method(layer, "forward", list(given[bool(slots) :]))[0]
