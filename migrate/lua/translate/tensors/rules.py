"""How a call of a function on tensors finds its rule, and what the rules have in common."""

import ast
import enum
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

import torch

from migrate.lua.ir.expressions import code
from migrate.lua.translate import numbers
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.tensors import overlap
from migrate.lua.translate.tensors.contents import (
    MASK,
    converted,
    emit_value,
    fitted,
    materialise,
    read,
)
from migrate.lua.translate.tensors.writes import Increment, fill_in_order, put, write
from migrate.lua.translate.values import (
    FLOAT,
    Builtin,
    Closure,
    Collection,
    Content,
    Num,
    Ref,
    Shape,
    Sizes,
    Table,
    Value,
)


class Sum(NamedTuple):
    """A result that is the first operand plus or minus a term."""

    content: Content
    increment: Increment


Result: TypeAlias = "Value | Content | Sum | tuple[Content, Content]"
Run = TypeVar("Run", bound=Callable[..., Result])


class Style(enum.Enum):
    # It gives contents, which may go into result tensors that come before the arguments.
    NEW = enum.auto()
    # The same, and as a method its own tensor is the result.
    IN_PLACE = enum.auto()
    # It gives a vector. A result tensor with as many elements keeps its shape.
    FILLS = enum.auto()
    # It gives the Lua value itself.
    DIRECT = enum.auto()


@dataclass(frozen=True)
class Rule:
    # A letter for each argument: Tensor, Storage, number, boolean, string, table, function.
    pattern: re.Pattern[str]
    run: Callable[..., Result]
    style: Style
    results: int


RULES: dict[str, list[Rule]] = {}
_LETTERS = {
    Ref: "T",
    Sizes: "S",
    bool: "b",
    str: "s",
    Table: "t",
    Collection: "t",
    Closure: "f",
    Builtin: "f",
}


def rule(
    names: str, pattern: str, style: Style = Style.NEW, results: int = 1
) -> Callable[[Run], Run]:
    def add(run: Run) -> Run:
        compiled, count = re.compile(pattern.replace(" ", "")), results
        for name in names.split():
            rivals = RULES.setdefault(name, [])
            assert all(rival.pattern != compiled for rival in rivals), f"two rules for {name}"
            rivals.append(Rule(compiled, run, style, 0 if style is Style.DIRECT else count))
        return run

    return add


def _letter(value: Value) -> str:
    return "n" if numbers.is_number(value) else _LETTERS.get(type(value), "-")


def call(cx: Context, name: str, arguments: Sequence[Value], *, is_method: bool) -> list[Value]:
    given = list(arguments)
    while given and given[-1] is None:
        given.pop()
    letters = "".join(map(_letter, given))
    for takes_results in (True, False):
        for entry in RULES.get(name, ()):
            count = entry.results if takes_results else 0
            if letters[:count] == "T" * count and entry.pattern.fullmatch(letters, count):
                overwrites = entry.style is Style.IN_PLACE and (is_method or not entry.results)
                is_own = overwrites and not count
                into = [x for x in given[: 1 if is_own else count] if isinstance(x, Ref)]
                return _run(cx, entry, into, given[count:])
    raise Untranslatable(f"`{name}` is not translated, or not with these arguments")


def method(cx: Context, name: str, *arguments: Value) -> Value:
    return call(cx, name, arguments, is_method=True)[0]


def function(cx: Context, name: str, *arguments: Value) -> Value:
    return call(cx, name, arguments, is_method=False)[0]


def _run(cx: Context, entry: Rule, into: list[Ref], given: list[Value]) -> list[Value]:
    if into and entry.style is Style.IN_PLACE:
        for source in given:
            if isinstance(source, Ref):
                overlap.check(cx, into[0], source)
    found = entry.run(cx, *given)
    if isinstance(found, Sum):
        if into and into[0] is given[0]:
            return [write(cx, into[0], found.content, found.increment)]
        found = found.content
    if not isinstance(found, Content | tuple):
        return [found]
    if entry.style is Style.FILLS and into and isinstance(found, Content):
        return [fill_in_order(cx, into[0], found)]
    results = found if isinstance(found, tuple) else (found,)
    targets = [*into, None, None]
    return [put(cx, target, result) for result, target in zip(results, targets, strict=False)]


def axis(cx: Context, x: Ref, dimension: Num) -> int:
    found = int(numbers.fixed(cx, dimension, "a dimension")) - 1
    if not 0 <= found < len(x.shape):
        raise Untranslatable("a dimension is out of range")
    return found


def sizes_in(cx: Context, arguments: Sequence[Value]) -> Shape:
    """The sizes of a call, given one by one or in a storage."""
    first = arguments[0] if arguments else None
    given = first.table.items() if isinstance(first, Sizes) else arguments
    return tuple(numbers.whole(cx, numbers.as_number(cx.usable(n), "a size")) for n in given)


def counting(content: Content) -> Content:
    """A mask as bytes, for arithmetic."""
    if content.dtype != MASK or content.node is None:
        return content
    return Content(content.shape, torch.uint8, code("{0}.byte()", content.node))


Operand = ast.expr | Num


def operands(
    cx: Context, *given: Ref | Num, is_method: bool = False
) -> tuple[Content, list[Operand]]:
    """The content of the first tensor, and code for each operand of an elementwise operation.

    A constant stays a number and an expanded tensor stays small, if another one is whole. With
    `is_method` the first operand has to be a tensor.
    """
    read_ones = [read(cx, x) if isinstance(x, Ref) else x for x in given]
    first = next(x for x in read_ones if isinstance(x, Content))
    dtype = torch.uint8 if first.dtype == MASK else first.dtype
    found: list[Content | Num] = []
    for x in read_ones:
        if isinstance(x, Content):
            x = converted(cx, x, dtype)
            found.append(fitted(cx, x if dtype == FLOAT else counting(x), first.shape, first.node))
        else:
            found.append(x if dtype == FLOAT else numbers.whole(cx, x))
    tensors = [x for x in found if isinstance(x, Content)]
    with_code = [x for x in tensors if x.node is not None]
    whole = next((x for x in with_code if x.loose is None), [*with_code, *tensors][0])

    def spelled(place: int, x: Content | Num) -> Operand:
        if not isinstance(x, Content):
            return x
        if x is whole or (is_method and place == 0 and x.node is None):
            return materialise(cx, x)
        return x.loose or x.node or x.fill or 0

    return Content(first.shape, dtype), [spelled(i, x) for i, x in enumerate(found)]


def pointwise(cx: Context, template: str, *given: Ref | Num, is_method: bool = False) -> Content:
    first, parts = operands(cx, *given, is_method=is_method)
    if not first.shape:
        return first
    return emit_value(cx, code(template, *parts), first.shape, dtype=first.dtype)
