"""Lua's standard library and the `torch` table, as far as a layer's passes use them."""

import re
from collections.abc import Callable
from typing import Any

from migrate.lua.translate import layers, memory, numbers, operations, tables, views
from migrate.lua.translate.code import Untranslatable, code, statement
from migrate.lua.translate.context import Context
from migrate.lua.translate.flow import Ends
from migrate.lua.translate.values import (
    Builtin,
    Closure,
    Ref,
    Sizes,
    Table,
    Text,
    items_of,
    table_of,
)

_FUNCTIONS: dict[str, Callable[..., Any]] = {}


def _function(names: str) -> Callable[[Any], Any]:
    def add(run: Any) -> Any:
        _FUNCTIONS.update(dict.fromkeys(names.split(), run))
        return run

    return add


def member(cx: Context, owner: Any, key: str) -> Any:
    if isinstance(owner, Builtin):
        return Builtin(f"{owner.name}.{key}")
    if isinstance(owner, Ref) and key == "new":
        return Builtin("new", lambda cx, *given: views.new(cx, memory.dtype_of(owner), *given))
    if isinstance(owner, Ref) and "_" in key:  # no method, but a test for a table's field
        return None
    return Builtin(
        {Ref: "tensor.", Sizes: "sizes.", Text: "text."}.get(type(owner), "string.") + key
    )


def call(cx: Context, function: Builtin | Table, arguments: list[Any]) -> list[Any]:
    if isinstance(function, Table) and function.library is None:
        if not function.typename:
            raise Untranslatable("it calls a table")
        return cx.evaluator.method(function, "forward", arguments)  # type: ignore[no-any-return]
    name = function.name if isinstance(function, Builtin) else f"{function.library}.new"
    owner, _, last = name.rpartition(".")
    run = getattr(function, "run", None) or _FUNCTIONS.get(name)
    if owner == "string" and arguments and isinstance(arguments[0], Text):
        return call(cx, Builtin(f"text.{last}"), arguments)
    if run is not None:
        found = run(cx, *arguments)
    elif last == "new" and re.fullmatch(r"torch\.\w*Tensor", owner):
        found = views.new(cx, views.dtype_named(owner), *arguments)
    elif owner in ("torch", "tensor") or re.fullmatch(r"torch\.\w*Tensor", owner):
        found = tuple(operations.call(cx, last, owner != "torch", arguments))
    elif owner == "math":
        found = operations.arithmetic.scalar_function(cx, last, *arguments)
    elif owner == "string":
        found = cx.instance.compute(name, [numbers.fixed(cx, x, "a text") for x in arguments])
    elif owner in ("tensor.THNN", "tensor.nn"):
        layers.kernel(cx, last, arguments)
        return []
    elif owner.startswith(("nn.", "cudnn.")) and owner != "nn.utils":
        found = (
            cx.instance.construct(owner, arguments)
            if last == "new"
            else layers.stock(cx, owner, last, *arguments)
        )
    else:
        raise Untranslatable(f"`{name}` is not translated")
    return list(found) if isinstance(found, tuple) else [found]


def fail(cx: Context, message: str) -> list[Any]:
    cx.block.append(statement("raise ValueError({0})", message))
    raise Ends


_function("collectgarbage cutorch.synchronize io.write")(lambda *_: None)
_function("ipairs")(lambda cx, table: (Builtin("ipairs"), table))
_function("pairs")(lambda cx, table: (Builtin("pairs"), table))
_function("torch.isStorage")(lambda cx, value=None: isinstance(value, Sizes))
_function("torch.getdefaulttensortype")(lambda cx: f"torch.{cx.instance.kind}Tensor")
_function("tostring")(lambda cx, x: str(numbers.fixed(cx, x, "a text")))
_function("rawget")(lambda cx, table, key: tables.get(cx, table, key))
_function("table.getn")(tables.length)
_function("math.pow")(lambda cx, a, b: numbers.arithmetic(cx, "**", a, b))
_function("math.fmod math.mod")(lambda cx, a, b: numbers.arithmetic(cx, "%", a, b))
_function("sizes.totable")(lambda cx, sizes: Table(sizes.items))
_function("math.random")(
    lambda cx, *bounds: operations.call(cx, "random" if bounds else "uniform", False, list(bounds))[
        0
    ]
)
_function("cutorch.getDevice")(lambda cx: 1)


_function("io.open")(lambda cx, path, mode="r": path if mode[0] == "r" else None)
_function("text.close io.close")(lambda *_: None)


@_function("tonumber")
def _to_number(cx: Context, x: Any) -> Any:
    if isinstance(x, Text):
        return tables.from_python(cx, code("float({0})", x))
    return numbers.plain(float(x)) if isinstance(x, str) else x


@_function("io.lines text.lines")
def _lines(cx: Context, path: Any) -> tuple[Builtin, Table]:
    if not isinstance(path, Text):
        raise Untranslatable("it reads a file that is not given to it as an argument")
    lines = cx.bind(code("Path({0}).read_text().splitlines()", path), "lines")
    return Builtin("lines"), tables.from_python(cx, lines)


@_function("text.split")
def _split(cx: Context, text: Text, pattern: str) -> Any:
    if pattern not in ("%s+", "%s") and re.search(r"[][^$()%.*+?-]", pattern):
        raise Untranslatable("it splits a text that it has read by a pattern")
    separator = [] if "%" in pattern else [pattern]
    return tables.from_python(cx, cx.bind(code("{0}.split(*{1})", text, separator)))


@_function("sizes.size")
def _storage_size(cx: Context, sizes: Sizes) -> int:
    cx.asked_rank = True
    return len(sizes.items)


@_function("torch.LongStorage.new")
def _storage(cx: Context, content: Any = 0) -> Sizes:
    return Sizes(
        Table(content) if isinstance(content, Table) else table_of([0] * numbers.fixed(cx, content))
    )


def _rewritten(cx: Context, sizes: Sizes, items: list[Any]) -> Sizes:
    for i in range(max(len(items), len(sizes.items))):
        cx.set(sizes.items, i + 1, items[i] if i < len(items) else None)
    return sizes


_function("sizes.resize")(
    lambda cx, sizes, n: _rewritten(cx, sizes, [*items_of(sizes.items), *[0] * n][:n])
)
_function("sizes.fill")(lambda cx, sizes, value: _rewritten(cx, sizes, [value] * len(sizes.items)))
_function("sizes.copy")(lambda cx, sizes, other: _rewritten(cx, sizes, items_of(other.items)))


@_function("type")
def _type(cx: Context, value: Any = None) -> str:
    cx.asked_types.append(value)
    if numbers.is_number(value):
        return "number"
    kinds = {
        Ref: "userdata",
        Sizes: "userdata",
        Table: "table",
        str: "string",
        Text: "string",
        Closure: "function",
        Builtin: "function",
    }
    return "nil" if value is None else kinds.get(type(value), "boolean")


@_function("torch.isTensor")
def _is_tensor(cx: Context, value: Any = None) -> bool:
    cx.asked_types.append(value)
    return isinstance(value, Ref)


@_function("torch.typename")
def _typename(cx: Context, value: Any = None) -> str | None:
    cx.asked_types.append(value)
    if isinstance(value, Ref | Sizes):
        return views.type_name(cx, value) if isinstance(value, Ref) else "torch.LongStorage"
    return getattr(value, "typename", None)


_function("torch.type")(lambda cx, value=None: _typename(cx, value) or _type(cx, value))


@_function("torch.isTypeOf")
def _is_type_of(cx: Context, value: Any, wanted: Any) -> Any:
    name = _typename(cx, value)
    return (
        bool(name)
        and cx.instance.compute(
            "descends", [name, wanted if isinstance(wanted, str) else wanted.library]
        )[0]
    )


@_function("unpack table.unpack")
def _unpack(cx: Context, table: Table, first: Any = 1, last: Any = None) -> tuple[Any, ...]:
    last = tables.length(cx, table) if last is None else last
    last = numbers.example(last) if table.node is not None else last
    return tuple(
        tables.get(cx, table, i)
        for i in range(numbers.fixed(cx, first), numbers.fixed(cx, last, "a length") + 1)
    )


@_function("select")
def _select(cx: Context, which: Any, *values: Any) -> Any:
    return len(values) if which == "#" else values[numbers.fixed(cx, which) - 1 :]


@_function("table.insert")
def _insert(cx: Context, table: Table, *given: Any) -> None:
    if cx.loops and table.born < cx.loops[-1] and not table.variable:
        tables.make_dynamic(cx, table)
    count = tables.length(cx, table) if table.node is None else len(items_of(table))
    if len(given) == 1:
        tables.put(cx, table, numbers.arithmetic(cx, "+", count, 1), given[0])
        return
    for i in range(numbers.fixed(cx, count), numbers.fixed(cx, given[0]) - 1, -1):
        tables.put(cx, table, i + 1, tables.get(cx, table, i))
    tables.put(cx, table, *given)


@_function("table.remove")
def _remove(cx: Context, table: Table, place: Any = None) -> Any:
    count = numbers.fixed(cx, tables.length(cx, table))
    removed = tables.get(cx, table, place := numbers.fixed(cx, place or count))
    for i in range(place, count + 1):
        tables.put(cx, table, i, tables.get(cx, table, i + 1))
    return removed


for _name, _bound in (("max", "min"), ("min", "max")):

    @_function(f"math.{_name}")
    def _extreme(cx: Context, *values: Any, name: str = _name, bound: str = _bound) -> Any:
        total, *others = sorted(values, key=lambda value: not numbers.is_tensor_valued(value))
        for other in others:
            template = (
                f"{{0}}.clamp({bound}={{1}})"
                if numbers.is_tensor_valued(total)
                else f"{name}({{0}}, {{1}})"
            )
            total = numbers.computed(cx, template, total, other)
        return total


@_function("math.log")
def _log(cx: Context, x: Any, base: Any = None) -> Any:
    found = operations.arithmetic.scalar_function(cx, "log", x)
    return found if base is None else numbers.arithmetic(cx, "/", found, _log(cx, base))


def _nested(leaf: Callable[..., Any]) -> Callable[..., Any]:
    def walk(cx: Context, into: Any, source: Any) -> tuple[Any, Any]:
        if not isinstance(source, Table):
            return leaf(
                cx, into if isinstance(into, Ref) else memory.empty(memory.dtype_of(source)), source
            ), source
        numbers.fixed(cx, tables.length(cx, source))
        old = into if isinstance(into, Table) else Table()
        return Table({key: walk(cx, old.get(key), item)[0] for key, item in source.items()}), source

    return walk


_function("nn.utils.recursiveResizeAs")(
    _nested(lambda cx, into, x: memory.resize(cx, into, memory.shape_of(x)))
)
_function("nn.utils.recursiveCopy")(
    _nested(lambda cx, into, x: memory.put(cx, into, memory.read(cx, x, to_keep=True)))
)


@_function("nn.utils.recursiveFill")
def _fill_all(cx: Context, into: Any, value: Any) -> Any:
    for item in list(into.values()) if isinstance(into, Table) else ():
        _fill_all(cx, item, value)
    return into if isinstance(into, Table) else operations.call(cx, "fill", True, [into, value])[0]


@_function("nn.utils.recursiveAdd")
def _add_all(cx: Context, into: Any, *given: Any) -> Any:
    for key, item in list(given[-1].items()) if isinstance(into, Table) else ():
        _add_all(cx, into[key], *given[:-1], item)
    return into if isinstance(into, Table) else operations.call(cx, "add", True, [into, *given])[0]


@_function("nn.utils.addSingletonDimension")
def _add_axis(cx: Context, *given: Any) -> Ref:
    into, x, *rest = (
        given if len(given) > 1 and isinstance(given[1], Ref) else (memory.empty(), *given)
    )
    sizes = list(memory.shape_of(x))
    sizes.insert(numbers.fixed(cx, rest[0] if rest else 1) - 1, 1)
    cx.set(into, "view", views.view_of(cx, x, *sizes))
    return into
