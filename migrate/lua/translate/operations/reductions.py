"""Totals, extremes and sorting."""

import re
from typing import Any

import torch

from migrate.lua.translate import numbers
from migrate.lua.translate.code import Expression, code
from migrate.lua.translate.context import Context
from migrate.lua.translate.memory import (
    FLOAT,
    dtype_of,
    held,
    read,
    realised,
    scalar,
    shape_of,
    value_of,
)
from migrate.lua.translate.operations.rules import axis, counting, operands, rule, with_size
from migrate.lua.translate.values import Content, Number, Ref


def _total(names: str, pattern: str, template: str) -> None:
    def run(cx: Context, *given: Any) -> Any:
        _, parts = (
            operands(cx, *given)
            if given[1:] and isinstance(given[1], Ref)
            else (None, [value_of(cx, given[0]), *given[1:]])
        )
        if dtype_of(given[0]) != FLOAT and re.search("mean|norm|std|var", template):
            parts[0] = cx.cast(parts[0], FLOAT)
        return scalar(cx, code(template, *parts))

    rule(names, pattern, "direct")(run)


for _name in ["sum", "prod", "mean", "max", "min", "std", "var", "norm", "trace"]:
    _total(_name, "T", f"{{0}}.{_name}()")
_total("norm", "T n", "{0}.norm({1})")
_total("dot", "T T", "({0} * {1}).sum()")
_total("dist", "T T", "({0} - {1}).norm()")
_total("dist", "T T n", "({0} - {1}).norm({2})")
rule("all", "T", "direct")(
    lambda cx, x: numbers.computed(cx, "bool({0}.all())", Number(value_of(cx, x), None))
)
rule("any", "T", "direct")(
    lambda cx, x: numbers.computed(cx, "bool({0}.any())", Number(value_of(cx, x), None))
)


def _along(names: str, pattern: str, template: str, keeps_size: bool = False) -> None:
    def run(cx: Context, x: Ref, *rest: Any) -> Content:
        d = axis(cx, x, rest[-1] if rest else 1)
        node = code(template, realised(cx, counting(cx, read(cx, x))), d, *rest[:-1])
        return held(cx, node, shape_of(x) if keeps_size else with_size(x, d, 1))

    rule(names, pattern)(run)


for _name in ["sum", "prod", "mean", "std", "var"]:
    _along(_name, "T n", f"{{0}}.{_name}({{1}}, keepdim=True)")
_along("norm", "T n n", "{0}.norm({2}, {1}, keepdim=True)")
_along("cumsum", "T n?", "{0}.cumsum({1})", True)
_along("cumprod", "T n?", "{0}.cumprod({1})", True)


for _name in ("std", "var"):
    rule(_name, "T n b")(
        lambda cx, x, d, biased, name=_name: held(
            cx,
            code(
                f"{{0}}.{name}({{1}}, correction={{2}}, keepdim=True)",
                value_of(cx, x),
                axis(cx, x, d),
                int(not biased),
            ),
        )
    )


def _with_indices(cx: Context, node: Expression, shape: tuple[Any, ...]) -> tuple[Content, Content]:
    both = cx.bind(node)
    indices = Content(shape, torch.long, cx.bind(code("{0}.indices + 1", both)))
    return held(cx, code("{0}.values", both), shape), indices


for _name in ("max", "min", "median"):

    @rule(_name, "T n", results=2)
    def _extreme(cx: Context, x: Ref, dimension: Any, name: str = _name) -> Any:
        d = axis(cx, x, dimension)
        node = code(
            f"{{0}}.{name}({{1}}, keepdim=True)", realised(cx, counting(cx, read(cx, x))), d
        )
        return _with_indices(cx, node, with_size(x, d, 1))


@rule("sort", "T n? b?", results=2)
def _sort(cx: Context, x: Ref, *options: Any) -> Any:
    d = axis(cx, x, next((o for o in options if not isinstance(o, bool)), len(shape_of(x))))
    template = "{0}.sort(dim={1}, descending={2}, stable=True)"
    return _with_indices(
        cx, code(template, value_of(cx, x), d, any(o is True for o in options)), shape_of(x)
    )


@rule("topk", "T n n? b? b?", results=2)
def _topk(cx: Context, x: Ref, k: Any, *options: Any) -> Any:
    d = axis(cx, x, next((o for o in options if not isinstance(o, bool)), len(shape_of(x))))
    largest, k = next((o for o in options if isinstance(o, bool)), False), numbers.whole(cx, k)
    return _with_indices(
        cx,
        code("{0}.topk({1}, {2}, largest={3})", value_of(cx, x), k, d, largest),
        with_size(x, d, k),
    )
