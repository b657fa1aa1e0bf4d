"""Matrix products and linear algebra."""

from functools import partial

from migrate.lua.ir.expressions import code
from migrate.lua.translate import numbers
from migrate.lua.translate.context import Context
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.numbers import is_constant
from migrate.lua.translate.tensors.arithmetic import multiplied, summed
from migrate.lua.translate.tensors.contents import (
    converted,
    emit_value,
    materialise,
    read,
    value_of,
)
from migrate.lua.translate.tensors.rules import Style, Sum, axis, rule
from migrate.lua.translate.tensors.shapes import counts
from migrate.lua.translate.tensors.writes import put
from migrate.lua.translate.values import FLOAT, Content, Num, Ref, Shape

# The code of each product, and for each axis of its result the factor and the axis that give it.
_PRODUCTS = {
    "mm": ("{0} @ {1}", "addmm", [(0, 0), (1, 1)]),
    "mv": ("{0} @ {1}", "addmv", [(0, 0)]),
    "bmm": ("{0} @ {1}", "baddbmm", [(0, 0), (0, 1), (1, 2)]),
    "ger": ("torch.outer({0}, {1})", "addr", [(0, 0), (1, 0)]),
    "": ("({0} @ {1}).sum(0)", "addbmm", [(0, 1), (1, 2)]),
}


def _product(kind: str, cx: Context, a: Ref, b: Ref) -> Content:
    template, _, axes = _PRODUCTS[kind]
    factors = a.shape, b.shape
    if any(d >= len(factors[which]) for which, d in axes):
        raise Untranslatable("a factor of a product has too few axes")
    shape: Shape = tuple(factors[which][d] for which, d in axes)
    nodes = (materialise(cx, converted(cx, read(cx, x), FLOAT)) for x in (a, b))
    return emit_value(cx, code(template, *nodes), shape)


def _accumulating(kind: str, name: str) -> None:
    def combine(cx: Context, beta: Num, base: Ref, alpha: Num, a: Ref, b: Ref) -> Content | Sum:
        term = put(cx, None, _product(kind, cx, a, b))
        if is_constant(beta, 0):
            return multiplied(cx, term, alpha)
        if is_constant(beta, 1):
            return summed(cx, base, alpha, "{0}", term)
        found = summed(cx, put(cx, None, multiplied(cx, base, beta)), alpha, "{0}", term)
        return found.content if isinstance(found, Sum) else found

    rule(name, "T T T", Style.IN_PLACE)(lambda cx, base, a, b: combine(cx, 1, base, 1, a, b))
    rule(name, "T n T T", Style.IN_PLACE)(lambda cx, base, *rest: combine(cx, 1, base, *rest))
    rule(name, "n T T T")(lambda cx, beta, base, a, b: combine(cx, beta, base, 1, a, b))
    rule(name, "n T n T T")(combine)
    rule(name, "T n n T T", Style.IN_PLACE, 0)(
        lambda cx, base, beta, *rest: combine(cx, beta, base, *rest)
    )


for _kind, (_template, _adding, _axes) in _PRODUCTS.items():
    rule(_kind, "T T")(partial(_product, _kind))
    _accumulating(_kind, _adding)


def _triangle(method: str, cx: Context, x: Ref, *offset: Num) -> Content:
    node = code(f"{{0}}.{method}(*{{1}})", value_of(cx, x), [numbers.whole(cx, n) for n in offset])
    return emit_value(cx, node, None if method == "diag" else x.shape)


for _name in ("diag", "tril", "triu"):
    rule(_name, "T n?")(partial(_triangle, _name))


@rule("inverse", "T")
def _inverse(cx: Context, x: Ref) -> Content:
    return emit_value(cx, code("{0}.inverse()", value_of(cx, x)), x.shape)


@rule("renorm", "T n n n", Style.IN_PLACE)
def _renormed(cx: Context, x: Ref, p: Num, dimension: Num, most: Num) -> Content:
    node = code("{0}.renorm({1}, {2}, {3})", value_of(cx, x), p, axis(cx, x, dimension), most)
    return emit_value(cx, node, x.shape)


@rule("cross", "T T n?")
def _cross(cx: Context, a: Ref, b: Ref, dimension: Num | None = None) -> Content:
    """Without a dimension it is the first of size 3, which is also `torch.cross`'s old default."""
    if dimension is None:
        if 3 not in counts(a.shape):
            raise Untranslatable("no axis of a cross product has a size of 3")
        first = code("{0}.shape.index(3)", value_of(cx, a))
    else:
        first = code("{0}", axis(cx, a, dimension))
    node = code("torch.cross({0}, {1}, {2})", value_of(cx, a), value_of(cx, b), first)
    return emit_value(cx, node, a.shape)
