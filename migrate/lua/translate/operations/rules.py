"""How a call finds its rule, and what the rules have in common."""

import ast
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from migrate.lua.translate import numbers
from migrate.lua.translate.code import Untranslatable, code
from migrate.lua.translate.context import Context
from migrate.lua.translate.memory import (
    FLOAT,
    converted,
    fitted,
    held,
    put,
    read,
    realised,
    shape_of,
    write,
)
from migrate.lua.translate.values import Content, Ref, Sizes, Table, items_of


class Rule(NamedTuple):
    # A letter for each argument: Tensor, Storage, number, boolean, string, table, function.
    pattern: re.Pattern[str]
    run: Callable[..., Any]
    # new: gives Contents, which may go into leading result tensors. in place: as a method, that
    # is its own tensor. direct: gives the Lua values itself.
    style: str
    results: int


RULES: dict[str, list[Rule]] = {}


def rule(names: str, pattern: str, style: str = "new", results: int = 1) -> Callable[[Any], Any]:
    def add(run: Any) -> Any:
        for name in names.split():
            entry = Rule(
                re.compile(pattern.replace(" ", "")), run, style, results * (style != "direct")
            )
            RULES.setdefault(name, []).append(entry)
        return run

    return add


def _letter(value: Any) -> str:
    if numbers.is_number(value):
        return "n"
    kinds = {Ref: "T", Sizes: "S", bool: "b", str: "s", Table: "t"}
    return kinds.get(type(value), "-" if value is None else "f")


def call(cx: Context, name: str, is_method: bool, arguments: list[Any]) -> list[Any]:
    while arguments and arguments[-1] is None:
        arguments = arguments[:-1]
    letters = "".join(map(_letter, arguments))
    for leading in (True, False):
        for entry in RULES.get(name, ()):
            count = entry.results * leading
            if letters[:count] != "T" * count or not entry.pattern.fullmatch(letters, count):
                continue
            found = entry.run(cx, *arguments[count:])
            into = arguments[: count or (is_method and entry.style == "in place")]
            if isinstance(found, Update):
                if into and into[0] is arguments[count]:
                    return [write(cx, into[0], found.content, found.change)]
                found = found.content
            results = list(found) if isinstance(found, tuple) else [found]
            return [
                put(cx, target, result) if isinstance(result, Content) else result
                for result, target in zip(results, [*into, None, None], strict=False)
            ]
    raise Untranslatable(f"`{name}` is not translated, or not with these arguments")


class Update(NamedTuple):
    content: Content
    change: tuple[str, Any] | None


def axis(cx: Context, x: Ref, dimension: Any) -> int:
    found = int(numbers.fixed(cx, dimension, "a dimension")) - 1
    if not 0 <= found < len(shape_of(x)):
        raise Untranslatable("a dimension is out of range")
    return found


def sizes_in(cx: Context, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    given = (
        items_of(arguments[0].items) if arguments and isinstance(arguments[0], Sizes) else arguments
    )
    return tuple(numbers.whole(cx, size) for size in given)


def counting(cx: Context, content: Content) -> Content:
    """A mask is bool here, and counts in arithmetic."""
    if content.dtype != torch.bool or content.node is None:
        return content
    return Content(content.shape, torch.uint8, code("{0}.byte()", content.node))


def operands(cx: Context, *given: Any) -> tuple[Content, list[Any]]:
    """Code for each operand of an elementwise operation, and the first one's Content.

    A constant stays a number and an expanded tensor stays small, if another one is whole.
    """
    contents = [read(cx, x) if isinstance(x, Ref) else x for x in given]
    first = next(x for x in contents if isinstance(x, Content))
    for i, x in enumerate(contents):
        if isinstance(x, Content):
            x = (
                x
                if x.dtype == torch.bool or first.dtype == FLOAT
                else converted(cx, x, first.dtype)
            )
            contents[i] = fitted(cx, x if first.dtype == FLOAT else counting(cx, x), first.shape)
        elif first.dtype != FLOAT:
            contents[i] = numbers.whole(cx, x)
    tensors = [x for x in contents if isinstance(x, Content)]
    whole = next((x for x in tensors if x.node is not None and x.loose is None), None)
    whole = whole or next((x for x in tensors if x.node is not None), first)

    def spelled(x: Any) -> Any:
        if not isinstance(x, Content):
            return x
        if x.dtype == torch.bool and first.dtype == FLOAT:
            return realised(cx, converted(cx, x, FLOAT))
        return realised(cx, x) if x is whole else x.loose or x.node or x.fill or 0

    return first, list(map(spelled, contents))


def pointwise(cx: Context, template: str, *given: Any) -> Content:
    first, parts = operands(cx, *given)
    if not first.shape:
        return first
    for i in map(int, re.findall(r"\{(\d)\}\.", template)):  # a method needs a tensor
        if not isinstance(parts[i], ast.AST):
            parts[i] = realised(cx, fitted(cx, read(cx, given[i]), first.shape))
    return held(cx, code(template, *parts), first.shape)


def is_constant(value: Any, number: float) -> bool:
    return type(value) in (int, float) and value == number


def with_size(x: Ref, d: int, size: Any) -> tuple[Any, ...]:
    return (*shape_of(x)[:d], size, *shape_of(x)[d + 1 :])
