"""Lua's standard library and the `torch` table, as far as a layer's passes use them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from migrate.lua.ir.expressions import code
from migrate.lua.translate import numbers, operators, passage, tables
from migrate.lua.translate.context import Context
from migrate.lua.translate.control import elementwise
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.layers import calls, kernels
from migrate.lua.translate.tensors import (
    arithmetic,
    contents,
    filling,
    products,
    properties,
    random,
    reductions,
    rules,
    selection,
    views,
    writes,
)
from migrate.lua.translate.values import (
    Builtin,
    Closure,
    Collection,
    Maybe,
    Num,
    Ref,
    Sizes,
    Table,
    Text,
    Truth,
    Value,
)
from migrate.lua.tree import number_in

# Importing these registers their rules.
__all__ = ["elementwise", "filling", "products", "random", "reductions", "selection"]


@dataclass(frozen=True)
class Arguments:
    """The arguments of a call, counted from 0. Each getter refuses one of another kind."""

    cx: Context
    values: list[Value]

    def raw(self, place: int) -> Value:
        return self.cx.resolved(self.values[place]) if place < len(self.values) else None

    def __getitem__(self, place: int) -> Value:
        return self.cx.usable(self.raw(place))

    def number(self, place: int, default: Num | None = None) -> Num:
        return numbers.as_number(default if self[place] is None else self[place])

    def constant(self, place: int, default: int | None = None) -> int:
        return int(numbers.fixed(self.cx, self.number(place, default)))

    def table(self, place: int) -> Table | Collection:
        if not isinstance(found := self[place], Table | Collection):
            raise Untranslatable("it uses something as a table that is none")
        return found

    def sizes(self, place: int) -> Table:
        if not isinstance(found := self[place], Sizes):
            raise Untranslatable("it uses something as a storage that is none")
        return found.table


Function = Callable[[Context, Arguments], "Value | list[Value]"]
_FUNCTIONS: dict[str, Function] = {}


def _function(names: str) -> Callable[[Function], Function]:
    def add(run: Function) -> Function:
        _FUNCTIONS.update(dict.fromkeys(names.split(), run))
        return run

    return add


def member(cx: Context, owner: Builtin | Ref | Sizes | Text | str, key: str) -> Value:
    if isinstance(owner, Builtin):
        return Builtin(f"{owner.name}.{key}")
    if isinstance(owner, Ref):
        if key == "new":
            return Builtin(
                "new", lambda given: [properties.new(cx, owner.dtype, _usable(cx, given))]
            )
        if (own := cx.heap.tensor_method(key)) is not None:
            return own
        # A field such as `_type` is no method, but a test for a table.
        return None if "_" in key else Builtin(f"tensor.{key}")
    return Builtin({Sizes: "sizes.", Text: "text."}.get(type(owner), "string.") + key)


def _usable(cx: Context, values: list[Value]) -> list[Value]:
    return list(map(cx.usable, values))


def call(cx: Context, function: Builtin | Table, arguments: list[Value]) -> list[Value]:
    if isinstance(function, Builtin) and function.run is not None:
        return function.run(arguments)
    if isinstance(function, Table) and function.library is None:
        if not function.typename:
            raise Untranslatable("it calls a table")
        return cx.caller.method(function, "forward", arguments)
    name = function.name if isinstance(function, Builtin) else f"{function.library}.new"
    owner, _, last = name.rpartition(".")
    if owner == "string" and arguments and isinstance(arguments[0], Text):
        name = f"text.{last}"
    if name in _FUNCTIONS:
        found = _FUNCTIONS[name](cx, Arguments(cx, arguments))
        return found if isinstance(found, list) else [found]
    if owner.startswith(("nn.", "cudnn.")) and owner != "nn.utils":
        return [calls.stock_method(cx, owner, last, arguments)]
    given = _usable(cx, arguments)
    if owner in properties.TYPES and last == "new":
        return [properties.new(cx, properties.TYPES[owner], given)]
    if owner in ("torch", "tensor", *properties.TYPES):
        return rules.call(cx, last, given, is_method=owner != "torch")
    if owner == "math" and len(given) == 1:
        return [arithmetic.scalar_function(last, cx, numbers.as_number(given[0]))]
    if owner == "string":
        return _on_strings(cx, last, given)
    if owner in ("tensor.THNN", "tensor.nn"):
        kernels.call(cx, last, given)
        return []
    raise Untranslatable(f"`{name}` is not translated")


def _on_strings(cx: Context, name: str, given: list[Value]) -> list[Value]:
    """The sandbox works these out."""
    plain = [
        x if isinstance(x, str | bool) else numbers.fixed(cx, numbers.as_number(x), "a text")
        for x in given
    ]
    if name == "gmatch":
        rows = cx.task.reflection.matches(plain)
        return [Builtin("rows"), Table(Table(row) for row in rows)]
    return list(cx.task.reflection.on_strings(name, plain))


_function("collectgarbage cutorch.synchronize io.write text.close io.close")(lambda *_: None)
_function("ipairs")(lambda cx, given: [Builtin("ipairs"), given.table(0)])
_function("pairs")(lambda cx, given: [Builtin("pairs"), given.table(0)])
_function("torch.isStorage")(lambda cx, given: isinstance(given[0], Sizes))
_function("torch.getdefaulttensortype")(lambda cx, _: f"torch.{cx.task.float_kind}Tensor")
_function("tostring")(lambda cx, given: operators.as_text(cx, given[0]))
_function("rawget")(lambda cx, given: tables.get(cx, given.table(0), given[1]))
_function("table.getn")(lambda cx, given: tables.length(cx, given.table(0)))
_function("sizes.totable")(lambda cx, given: Table(given.sizes(0).items()))
_function("cutorch.getDevice")(lambda *_: 1)


@_function("math.pow")
def _power(cx: Context, given: Arguments) -> Value:
    return numbers.arithmetic(cx, "**", given.number(0), given.number(1))


def _of_two(on_tensors: str, on_numbers: str, cx: Context, given: Arguments) -> Value:
    a, b = given.number(0), given.number(1)
    if not (numbers.is_tensor_valued(a) or numbers.is_tensor_valued(b)):
        return numbers.computed(cx, on_numbers, a, b)
    node = code(on_tensors, contents.as_tensor(cx, a), contents.as_tensor(cx, b))
    return numbers.number(node, cx.examples.of(node))


_function("math.fmod math.mod")(partial(_of_two, "{0}.fmod({1})", "math.fmod({0}, {1})"))
_function("math.atan2")(partial(_of_two, "{0}.atan2({1})", "math.atan2({0}, {1})"))


@_function("math.random")
def _random(cx: Context, given: Arguments) -> Value:
    return rules.function(cx, "random" if given.values else "uniform", *_usable(cx, given.values))


def _extreme(name: str, bound: str, cx: Context, given: Arguments) -> Value:
    values = [given.number(i) for i in range(max(len(given.values), 1))]
    total, *others = sorted(values, key=lambda value: not numbers.is_tensor_valued(value))
    for other in others:
        if numbers.is_tensor_valued(total):
            total = numbers.computed(cx, f"{{0}}.clamp({bound}={{1}})", total, other)
        else:
            total = numbers.computed(cx, f"{name}({{0}}, {{1}})", total, other)
    return total


_function("math.max")(partial(_extreme, "max", "min"))
_function("math.min")(partial(_extreme, "min", "max"))


@_function("math.log")
def _log(cx: Context, given: Arguments) -> Value:
    found = arithmetic.scalar_function("log", cx, given.number(0))
    if given[1] is None:
        return found
    return numbers.arithmetic(
        cx, "/", found, arithmetic.scalar_function("log", cx, given.number(1))
    )


@_function("tonumber")
def _to_number(cx: Context, given: Arguments) -> Value:
    if isinstance(value := given[0], Text):
        return passage.from_python(cx, code("float({0})", value), is_data=True)
    if isinstance(value, str):
        return number_in(value)
    return value if numbers.is_number(value) else None


@_function("io.open")
def _open(cx: Context, given: Arguments) -> Value:
    if given[1] not in (None, "r", "rb"):
        raise Untranslatable("it writes a file")
    return given[0]


@_function("io.lines text.lines")
def _lines(cx: Context, given: Arguments) -> list[Value]:
    if not isinstance(path := given[0], Text):
        raise Untranslatable("it reads a file that is not given to it as an argument")
    lines = cx.bind(code("Path({0}).read_text().splitlines()", path), "lines")
    return [Builtin("lines"), passage.from_python(cx, lines)]


@_function("text.split")
def _split(cx: Context, given: Arguments) -> Value:
    text, pattern = given[0], given[1]
    if not (isinstance(text, Text) and isinstance(pattern, str)):
        raise Untranslatable("it splits a text by something other than a string")
    separator = [] if pattern in ("%s+", "%s") else [pattern]
    if separator and re.search(r"[][^$()%.*+?-]", pattern):
        raise Untranslatable("it splits a text that it has read by a pattern")
    return passage.from_python(cx, cx.bind(code("{0}.split(*{1})", text, separator)))


@_function("sizes.size")
def _storage_size(cx: Context, given: Arguments) -> Value:
    cx.asked_rank = True
    return len(given.sizes(0).items())


@_function("torch.LongStorage.new")
def _storage(cx: Context, given: Arguments) -> Value:
    if isinstance(content := given[0], Table):
        return Sizes(Table(tables.get(cx, content, key) for key in tables.keys(cx, content)))
    return Sizes(Table([0] * given.constant(0, 0)))


def _refill(cx: Context, given: Arguments, items: list[Value]) -> Value:
    table = given.sizes(0)
    for i in range(max(len(items), len(table.items()))):
        cx.assign(table.slot(i + 1), items[i] if i < len(items) else None)
    return given[0]


@_function("sizes.resize")
def _resize_storage(cx: Context, given: Arguments) -> Value:
    count = given.constant(1)
    return _refill(cx, given, [*given.sizes(0).items(), *[0] * count][:count])


_function("sizes.fill")(
    lambda cx, given: _refill(cx, given, [given[1]] * len(given.sizes(0).items()))
)
_function("sizes.copy")(lambda cx, given: _refill(cx, given, given.sizes(1).items()))


def _lua_type(cx: Context, value: Value) -> str:
    if numbers.is_number(value):
        return "number"
    kinds = {
        "nil": type(None),
        "boolean": bool | Truth,
        "userdata": Ref | Sizes,
        "table": Table | Collection,
        "string": str | Text,
        "function": Closure | Builtin,
    }
    return next(name for name, kind in kinds.items() if isinstance(value, kind))


def _class_name(cx: Context, value: Value) -> str | None:
    if isinstance(value, Ref):
        return properties.type_name(cx, value)
    if isinstance(value, Sizes):
        return "torch.LongStorage"
    return value.typename if isinstance(value, Table) else None


def _about_type(
    answer: Callable[[Context, Value], str | bool | None], cx: Context, given: Arguments
) -> Value:
    """The answer to a question about a type. For a value that may be nil, it is code."""
    value = given.raw(0)
    cx.asked_types.append(value)
    found = answer(cx, cx.usable(value))
    if not isinstance(value, Maybe) or found == (other := answer(cx, value.absent)):
        return found
    test = operators.truth(cx, value)
    assert isinstance(test, Truth)
    if isinstance(found, bool):
        return test if found else numbers.negation(test)
    return (
        Maybe(test, found)
        if other is None
        else Text(code("{0} if {1} else {2}", found, test, other))
    )


_function("type")(partial(_about_type, _lua_type))
_function("torch.typename")(partial(_about_type, _class_name))
_function("torch.type")(partial(_about_type, lambda cx, x: _class_name(cx, x) or _lua_type(cx, x)))
_function("torch.isTensor")(partial(_about_type, lambda cx, x: isinstance(x, Ref)))


@_function("torch.isTypeOf")
def _is_type_of(cx: Context, given: Arguments) -> Value:
    wanted = kind.library if isinstance(kind := given[1], Table) else kind
    if not isinstance(wanted, str):
        raise Untranslatable("`torch.isTypeOf` is given no class")

    def answer(cx: Context, value: Value) -> bool:
        name = _class_name(cx, value)
        return name is not None and cx.task.reflection.descends(name, wanted)

    return _about_type(answer, cx, given)


@_function("unpack table.unpack")
def _unpack(cx: Context, given: Arguments) -> list[Value]:
    table = given.table(0)
    last = tables.length(cx, table) if given[2] is None else given.number(2)
    keys = range(given.constant(1, 1), int(numbers.fixed(cx, last, "the length of a list")) + 1)
    return [tables.get(cx, table, key) for key in keys]


@_function("select")
def _select(cx: Context, given: Arguments) -> "Value | list[Value]":
    if given[0] == "#":
        return len(given.values) - 1
    return given.values[given.constant(0) :]


@_function("table.insert")
def _insert(cx: Context, given: Arguments) -> None:
    position = given.number(1) if len(given.values) > 2 else None
    tables.insert(cx, given.table(0), position, given.values[-1])


@_function("table.remove")
def _remove(cx: Context, given: Arguments) -> Value:
    return tables.remove(cx, given.table(0), None if given[1] is None else given.number(1))


def _nested(
    leaf: Callable[[Context, Ref, Ref], Ref], cx: Context, into: Value, source: Value
) -> Value:
    """The tables of `source`, with `leaf` applied to each tensor and its counterpart in `into`."""
    source, into = cx.usable(source), cx.resolved(into)
    if isinstance(source, Ref):
        return leaf(cx, into if isinstance(into, Ref) else contents.empty(source.dtype), source)
    if not isinstance(source, Table):
        raise Untranslatable("a function of nn.utils is given something other than tensors")
    found = into if isinstance(into, Table) and into.sealed is None else Table()
    wanted = tables.keys(cx, source)
    for key in dict.fromkeys([*wanted, *tables.keys(cx, found)]):
        item = _nested(leaf, cx, found.get(key), source.get(key)) if key in wanted else None
        cx.assign(found.slot(key), item)
    return found


@_function("nn.utils.recursiveResizeAs")
def _resize_all(cx: Context, given: Arguments) -> list[Value]:
    resized = _nested(
        lambda cx, into, x: writes.resize(cx, into, x.shape), cx, given.raw(0), given[1]
    )
    return [resized, given[1]]


@_function("nn.utils.recursiveCopy")
def _copy_all(cx: Context, given: Arguments) -> list[Value]:
    def copy(cx: Context, into: Ref, x: Ref) -> Ref:
        return writes.put(cx, into, contents.read(cx, x, to_keep=True))

    return [_nested(copy, cx, given.raw(0), given[1]), given[1]]


@_function("nn.utils.recursiveFill")
def _fill_all(cx: Context, given: Arguments) -> Value:
    if not isinstance(into := given[0], Table):
        return rules.method(cx, "fill", into, given[1])
    for key in tables.keys(cx, into):
        _fill_all(cx, Arguments(cx, [into.get(key), given[1]]))
    return into


@_function("nn.utils.recursiveAdd")
def _add_all(cx: Context, given: Arguments) -> Value:
    into, *scale, source = _usable(cx, given.values)
    if not (isinstance(into, Table) and isinstance(source, Table)):
        return rules.method(cx, "add", into, *scale, source)
    for key in tables.keys(cx, source):
        _add_all(cx, Arguments(cx, [tables.get(cx, into, key), *scale, source.get(key)]))
    return into


@_function("nn.utils.addSingletonDimension")
def _add_axis(cx: Context, given: Arguments) -> Value:
    if not isinstance(given[1], Ref):
        given = Arguments(cx, [contents.empty(), *given.values])
    into, x = given[0], given[1]
    if not (isinstance(into, Ref) and isinstance(x, Ref)):
        raise Untranslatable("`addSingletonDimension` is given no tensor")
    sizes = list(x.shape)
    sizes.insert(given.constant(2, 1) - 1, 1)
    cx.assign(into, views.view_of(cx, x, *sizes))
    return into
