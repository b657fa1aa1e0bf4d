"""Masks, index tensors and joining."""

from collections.abc import Callable
from typing import Any

import torch

from migrate.lua.translate import numbers, tables
from migrate.lua.translate.code import Expression, code
from migrate.lua.translate.context import Context
from migrate.lua.translate.memory import (
    converted,
    dtype_of,
    fitted,
    held,
    read,
    realised,
    shape_of,
    value_of,
)
from migrate.lua.translate.operations.rules import axis, rule, with_size
from migrate.lua.translate.values import Content, Number, Ref, Table, items_of


def mask_for(cx: Context, x: Ref, mask: Ref) -> Expression:
    content = fitted(cx, read(cx, mask), shape_of(x))
    node = realised(cx, content)
    return node if content.dtype == torch.bool else code("{0}.bool()", node)


def _masked(template: str) -> Callable[..., Content]:
    def run(cx: Context, x: Ref, mask: Ref, *values: Any) -> Content:
        given = [
            realised(cx, converted(cx, read(cx, v), dtype_of(x))) if isinstance(v, Ref) else v
            for v in values
        ]
        return held(
            cx,
            code(template, value_of(cx, x), mask_for(cx, x, mask), *given),
            shape_of(x),
        )

    return run


@rule("maskedSelect", "T T")
def _selected(cx: Context, x: Ref, mask: Ref) -> Content:
    node = cx.bind(code("{0}[{1}]", value_of(cx, x), mask_for(cx, x, mask)))
    return Content(
        (Number(code("{0}.size(0)", node), len(cx.example(node)), least=0),), dtype_of(x), node
    )


rule("maskedFill", "T T n", "in place", 0)(_masked("{0}.masked_fill({1}, {2})"))
rule("maskedCopy", "T T T", "in place", 0)(_masked("{0}.masked_scatter({1}, {2})"))


def from_zero(cx: Context, index: Ref) -> Expression:
    """Positions, which count from 1 in Lua."""
    node = value_of(cx, index)
    is_made_here = cx.instance.is_long(node)
    return code(
        "{0} - 1" if is_made_here and dtype_of(index) == torch.long else "{0}.long() - 1", node
    )


def _by_index(template: str, shape: str) -> Callable[..., Content]:
    def run(cx: Context, x: Ref, dimension: Any, index: Ref, *values: Any) -> Content:
        d = axis(cx, x, dimension)
        slices = with_size(x, d, shape_of(index)[0])
        given = [
            converted(cx, read(cx, v), dtype_of(x)) if isinstance(v, Ref) else v for v in values
        ]
        given = [
            fitted(cx, v, slices) if isinstance(v, Content) and "index_" in template else v
            for v in given
        ]
        given = [realised(cx, v) if isinstance(v, Content) else v for v in given]
        sizes = {"slices": slices, "index": shape_of(index), "own": shape_of(x)}[shape]
        return held(cx, code(template, value_of(cx, x), d, from_zero(cx, index), *given), sizes)

    return run


rule("index", "T n T")(_by_index("{0}.index_select({1}, {2})", "slices"))
rule("gather", "T n T")(_by_index("{0}.gather({1}, {2})", "index"))
for _name, _method in (
    ("indexCopy", "index_copy"),
    ("indexAdd", "index_add"),
    ("indexFill", "index_fill"),
    ("scatter", "scatter"),
):
    rule(_name, "T n T (n|T)", "in place", 0)(
        _by_index(f"{{0}}.{_method}({{1}}, {{2}}, {{3}})", "own")
    )


@rule("cat", "t n?")
def _cat(cx: Context, parts: Table, dimension: Any = None) -> Content:
    if parts.variable or (parts.node and dimension):
        listed = tables.to_python(cx, parts)
        rank = cx.example(listed)[0].dim()
        return held(
            cx, code("torch.cat({0}, {1})", listed, int(numbers.fixed(cx, dimension or rank)) - 1)
        )
    tensors = [part for part in items_of(parts) if shape_of(part)]
    d = int(numbers.fixed(cx, dimension or len(shape_of(tensors[0])))) - 1
    nodes = [realised(cx, converted(cx, read(cx, part), dtype_of(tensors[0]))) for part in tensors]
    nodes = [
        code("{0}.unsqueeze({1})", node, d) if len(shape_of(x)) == d else node
        for node, x in zip(nodes, tensors, strict=True)
    ]
    return held(cx, code("torch.cat({0}, {1})", nodes, d))


rule("cat", "T T n?")(lambda cx, a, b, *rest: _cat(cx, Table({1: a, 2: b}), *rest))
