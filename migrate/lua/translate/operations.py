"""Torch7's functions on tensors, as PyTorch code. It shares nothing with the sandbox's version."""

import ast
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from migrate.lua.translate import numbers
from migrate.lua.translate.code import Expression, Untranslatable, code, node_of, same
from migrate.lua.translate.context import Context
from migrate.lua.translate.memory import (
    FLOAT,
    converted,
    counts,
    dtype_of,
    fitted,
    held,
    numel,
    put,
    read,
    realised,
    resize,
    scalar,
    shape_of,
    value_of,
    write,
)
from migrate.lua.translate.values import Content, Number, Ref, Sizes, Table, items_of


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
            if isinstance(found, _Update):
                if into and into[0] is arguments[count]:
                    return [write(cx, into[0], found.content, found.change)]
                found = found.content
            results = list(found) if isinstance(found, tuple) else [found]
            return [
                put(cx, target, result) if isinstance(result, Content) else result
                for result, target in zip(results, [*into, None, None], strict=False)
            ]
    raise Untranslatable(f"`{name}` is not translated, or not with these arguments")


class _Update(NamedTuple):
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


def _counting(cx: Context, content: Content) -> Content:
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
            contents[i] = fitted(cx, x if first.dtype == FLOAT else _counting(cx, x), first.shape)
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


def _pointwise(cx: Context, template: str, *given: Any) -> Content:
    first, parts = operands(cx, *given)
    if not first.shape:
        return first
    for i in map(int, re.findall(r"\{(\d)\}\.", template)):  # a method needs a tensor
        if not isinstance(parts[i], ast.AST):
            parts[i] = realised(cx, fitted(cx, read(cx, given[i]), first.shape))
    return held(cx, code(template, *parts), first.shape)


def _is(value: Any, number: float) -> bool:
    return type(value) in (int, float) and value == number


def _constant(x: Ref) -> Any:
    content = x["view"].cell["value"]
    return content.fill if content.node is None else None


def _scaled(scale: Any, term: Expression) -> tuple[str, Expression]:
    """The sign and the size of `scale * term`."""
    if type(scale) in (int, float) and scale < 0:
        return "-", _scaled(-scale, term)[1]
    return "+", term if _is(scale, 1) else code("{0} * {1}", scale, term)


def _sum(cx: Context, x: Ref, scale: Any, template: str, *others: Any) -> Any:
    """`x + scale * template(others)`."""
    if len(others) == 1 and (
        _is(others[0], 0) or (isinstance(others[0], Ref) and _is(_constant(others[0]), 0))
    ):
        return read(cx, x, to_keep=True)
    if _constant(x) is not None and not any(isinstance(other, Ref) for other in others):
        total = numbers.arithmetic(
            cx, "+", _constant(x), numbers.arithmetic(cx, "*", scale, others[0])
        )
        return replace(read(cx, x), fill=total)
    first, (base, *parts) = operands(cx, x, *others)
    if template == "{0}" and type(parts[0]) in (int, float) and _is(scale, 1) and parts[0] < 0:
        scale, parts = -1, [-parts[0]]
    sign, term = _scaled(scale, code(template, *parts))
    if _is(base, 0):
        is_copy = sign == "+" and isinstance(others[0], Ref) and term is parts[0]
        kept = fitted(cx, read(cx, others[0], to_keep=True), first.shape) if is_copy else None
        return kept or held(cx, code("{0}" if sign == "+" else "-{0}", term), first.shape)
    node = code(f"{{0}} {sign} {{1}}", base, term)
    return _Update(
        Content(first.shape, torch.uint8 if first.dtype == torch.bool else first.dtype, node),
        (sign, term),
    )


def _negative(cx: Context, value: Any) -> Any:
    return numbers.arithmetic(cx, "*", -1, value)


rule("add", "T (n|T)", "in place")(lambda cx, x, y: _sum(cx, x, 1, "{0}", y))
rule("add", "T n T", "in place")(lambda cx, x, v, y: _sum(cx, x, v, "{0}", y))
rule("csub", "T (n|T)", "in place")(lambda cx, x, y: _sum(cx, x, -1, "{0}", y))
rule("csub", "T n T", "in place")(lambda cx, x, v, y: _sum(cx, x, _negative(cx, v), "{0}", y))
rule("addcmul", "T T T", "in place")(lambda cx, x, a, b: _sum(cx, x, 1, "{0} * {1}", a, b))
rule("addcmul", "T n T T", "in place")(lambda cx, x, v, a, b: _sum(cx, x, v, "{0} * {1}", a, b))
rule("addcdiv", "T T T", "in place")(lambda cx, x, a, b: _sum(cx, x, 1, "{0} / {1}", a, b))
rule("addcdiv", "T n T T", "in place")(lambda cx, x, v, a, b: _sum(cx, x, v, "{0} / {1}", a, b))


@rule("mul", "T n", "in place")
@rule("cmul", "T T", "in place")
def _multiply(cx: Context, x: Ref, y: Any) -> Content:
    if _is(y, 1) or (isinstance(y, Ref) and _is(_constant(y), 1)):
        return read(cx, x, to_keep=True)
    if _constant(x) is not None and not isinstance(y, Ref):
        return replace(read(cx, x), fill=numbers.arithmetic(cx, "*", _constant(x), y))
    if _is(_constant(x), 1):
        return fitted(cx, converted(cx, read(cx, y, to_keep=True), dtype_of(x)), shape_of(x))
    if isinstance(y, Ref) and dtype_of(x) == dtype_of(y) == torch.bool:
        return held(
            cx,
            code("{0} & {1}", value_of(cx, x), fitted(cx, read(cx, y), shape_of(x)).node),
            shape_of(x),
        )
    if isinstance(y, Ref) and dtype_of(x) == FLOAT and (mask := read(cx, y)).mask and counts(mask.shape) == counts(shape_of(x)):
        return held(cx, code("{0} * {1}", value_of(cx, x), mask.mask), shape_of(x))
    return _pointwise(cx, "-{0}" if _is(y, -1) else "{0} * {1}", x, y)


@rule("div", "T n", "in place")
@rule("cdiv", "T T", "in place")
def _divide(cx: Context, x: Ref, y: Any) -> Content:
    if _is(y, 1):
        return read(cx, x, to_keep=True)
    return _pointwise(
        cx, "{0} / {1}" if dtype_of(x) == FLOAT else "{0}.div({1}, rounding_mode='trunc')", x, y
    )


def _elementwise(names: str, pattern: str, template: str, style: str = "in place") -> None:
    rule(names, pattern, style)(lambda cx, *given: _pointwise(cx, template, *given))


for _name in "abs acos asin atan ceil cos cosh exp floor frac lgamma log log1p rsqrt sigmoid sign sin sinh sqrt tan tanh trunc".split():
    _elementwise(_name, "T", f"{{0}}.{_name}()")
    rule(_name, "n", "direct")(lambda cx, x, name=_name: scalar_function(cx, name, x))
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _elementwise(_name, "T (n|T)", f"{{0}} {_sign} {{1}}", "new")
for _name, _pattern, _template in (
    ("neg", "T", "-{0}"),
    ("cinv", "T", "1 / {0}"),
    ("pow", "T n|n T", "{0} ** {1}"),
    ("cpow", "T T", "{0} ** {1}"),
    ("fmod cfmod mod", "T (n|T)", "{0}.fmod({1})"),
    ("remainder cremainder", "T (n|T)", "{0} % {1}"),
    ("atan2", "T T", "{0}.atan2({1})"),
    ("cmax", "T n", "{0}.clamp(min={1})"),
    ("cmin", "T n", "{0}.clamp(max={1})"),
    ("cmax", "T T", "{0}.clamp(min={1})"),
    ("cmin", "T T", "{0}.clamp(max={1})"),
    ("clamp", "T n n", "{0}.clamp({1}, {2})"),
    ("lerp", "T T n", "{0}.lerp({1}, {2})"),
):
    _elementwise(_name, _pattern, _template)
rule("pow", "n n", "direct")(lambda cx, a, b: numbers.arithmetic(cx, "**", a, b))


_elementwise("round", "T", "round_away({0})")


def scalar_function(cx: Context, name: str, x: Any) -> Any:
    if numbers.is_tensor_valued(x):
        return numbers.computed(cx, f"{{0}}.{name}()", x)
    node = node_of(x)
    if name in ("floor", "ceil") and type(numbers.example(x)) is int:
        return x
    if name == "floor" and isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        return numbers.derived(
            node := code("{0} // {1}", node.left, node.right), cx.example(node), x
        )
    if type(x) in (int, float) and name in ("log", "sqrt", "exp") and x > 0:
        node = code(f"math.{name}({{0}})", x)  # it says more than its digits
        return Number(node, cx.example(node), frozenset())
    return numbers.computed(cx, "abs({0})" if name == "abs" else f"math.{name}({{0}})", x)


def _total(names: str, pattern: str, template: str) -> None:
    def run(cx: Context, *given: Any) -> Any:
        first, parts = (
            operands(cx, *given)
            if given[1:] and isinstance(given[1], Ref)
            else (None, [value_of(cx, given[0]), *given[1:]])
        )
        if dtype_of(given[0]) != FLOAT and re.search("mean|norm|std|var", template):
            parts[0] = cx.cast(parts[0], FLOAT)
        return scalar(cx, code(template, *parts))

    rule(names, pattern, "direct")(run)


for _name in "sum prod mean max min std var norm trace".split():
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


def _with(x: Ref, d: int, size: Any) -> tuple[Any, ...]:
    return (*shape_of(x)[:d], size, *shape_of(x)[d + 1 :])


def _along(names: str, pattern: str, template: str, keeps_size: bool = False) -> None:
    def run(cx: Context, x: Ref, *rest: Any) -> Content:
        d = axis(cx, x, rest[-1] if rest else 1)
        node = code(template, realised(cx, _counting(cx, read(cx, x))), d, *rest[:-1])
        return held(cx, node, shape_of(x) if keeps_size else _with(x, d, 1))

    rule(names, pattern)(run)


for _name in "sum prod mean std var".split():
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
            f"{{0}}.{name}({{1}}, keepdim=True)", realised(cx, _counting(cx, read(cx, x))), d
        )
        return _with_indices(cx, node, _with(x, d, 1))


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
        cx, code("{0}.topk({1}, {2}, largest={3})", value_of(cx, x), k, d, largest), _with(x, d, k)
    )


def product(cx: Context, a: Ref, b: Ref, template: str = "{0} @ {1}") -> Content:
    left, right = shape_of(a), shape_of(b)
    shape = (*left, *right) if "outer" in template else (*left[:-1], *right[-1:] * (len(right) > 1))
    factors = (realised(cx, converted(cx, read(cx, x), FLOAT)) for x in (a, b))
    return held(cx, code(template, *factors), shape)


def _accumulating(plain: str, adding: str, template: str) -> None:
    def combine(cx: Context, beta: Any, base: Ref, alpha: Any, a: Ref, b: Ref) -> Any:
        term = put(cx, None, product(cx, a, b, template))
        if _is(beta, 0):
            return _multiply(cx, term, alpha)
        scaled = base if _is(beta, 1) else put(cx, None, _multiply(cx, base, beta))
        found = _sum(cx, scaled, alpha, "{0}", term)
        return found.content if isinstance(found, _Update) and scaled is not base else found

    rule(plain, "T T")(lambda cx, a, b: product(cx, a, b, template))
    rule(adding, "T T T", "in place")(lambda cx, base, a, b: combine(cx, 1, base, 1, a, b))
    rule(adding, "T n T T", "in place")(lambda cx, base, *rest: combine(cx, 1, base, *rest))
    rule(adding, "n T T T")(lambda cx, beta, base, a, b: combine(cx, beta, base, 1, a, b))
    rule(adding, "n T n T T")(combine)
    rule(adding, "T n n T T", "in place", 0)(
        lambda cx, base, beta, *rest: combine(cx, beta, base, *rest)
    )


_accumulating("mm", "addmm", "{0} @ {1}")
_accumulating("mv", "addmv", "{0} @ {1}")
_accumulating("bmm", "baddbmm", "{0} @ {1}")
_accumulating("ger", "addr", "torch.outer({0}, {1})")
_accumulating("", "addbmm", "({0} @ {1}).sum(0)")


def _plain(names: str, pattern: str, template: str) -> None:
    def run(cx: Context, *given: Any) -> Content:
        return held(
            cx, code(template, *(value_of(cx, x) if isinstance(x, Ref) else x for x in given))
        )

    rule(names, pattern)(run)


for _name in ("diag", "tril", "triu"):
    _plain(_name, "T", f"{{0}}.{_name}()")
    _plain(_name, "T n", f"{{0}}.{_name}({{1}})")
_plain("inverse", "T", "{0}.inverse()")
_plain("nonzero", "T", "{0}.nonzero() + 1")
_plain("multinomial", "T n", "{0}.multinomial({1}) + 1")
_plain("multinomial", "T n b", "{0}.multinomial({1}, {2}) + 1")
rule("renorm", "T n n n", "in place")(
    lambda cx, x, p, d, most: held(
        cx, code("{0}.renorm({1}, {2}, {3})", value_of(cx, x), p, axis(cx, x, d), most), shape_of(x)
    )
)


@rule("cross", "T T n?")
def _cross(cx: Context, a: Ref, b: Ref, dimension: Any = None) -> Content:
    d = axis(cx, a, dimension or counts(shape_of(a)).index(3) + 1)
    return held(
        cx, code("torch.cross({0}, {1}, {2})", value_of(cx, a), value_of(cx, b), d), shape_of(a)
    )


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
            shape_of(x) if values else None,
        )

    return run


rule("maskedSelect", "T T")(_masked("{0}[{1}]"))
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
        slices = _with(x, d, shape_of(index)[0])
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
        listed = cx.evaluator.to_python(parts)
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
rule("clone", "T", results=0)(lambda cx, x: read(cx, x, to_keep=True))


@rule("repeatTensor", "T (n+|S)")
def _repeat(cx: Context, x: Ref, *given: Any) -> Content:
    times, content = sizes_in(cx, given), read(cx, x, to_keep=True)
    old = (*[1] * (len(times) - len(content.shape)), *content.shape)
    shape = tuple(numbers.arithmetic(cx, "*", a, b) for a, b in zip(old, times, strict=True))
    if content.node is None:
        return replace(content, shape=shape)
    only_spreads = all(
        _is(size, 1) or _is(count, 1) for size, count in zip(old, times, strict=True)
    )
    made = held(cx, code("{0}.repeat(*{1})", content.node, times), shape)
    return replace(made, loose=content.node) if only_spreads else made


@rule("copy", "T T", "direct")
def _copy(cx: Context, x: Ref, source: Ref) -> Ref:
    is_part = any(method == "index" for method, _ in x["view"].steps)
    return write(
        cx, x, read(cx, source, to_keep=not is_part or source["view"].cell is x["view"].cell)
    )


@rule("fill", "T n", "direct")
@rule("zero", "T", "direct")
def _fill(cx: Context, x: Ref, value: Any = 0) -> Ref:
    value = value if dtype_of(x) == FLOAT else numbers.whole(cx, value)
    return write(cx, x, Content(shape_of(x), dtype_of(x), fill=value))


rule("zeros", "n+|S")(lambda cx, *sizes: Content(sizes_in(cx, sizes), FLOAT, fill=0))
rule("ones", "n+|S")(lambda cx, *sizes: Content(sizes_in(cx, sizes), FLOAT, fill=1))
rule("eye", "n n?")(
    lambda cx, *sizes: held(
        cx, cx.make("eye", list(sizes_in(cx, sizes)), FLOAT), (sizes[0], sizes[-1])
    )
)
rule("linspace", "n n n")(
    lambda cx, a, b, n: held(cx, cx.make("linspace", [a, b, numbers.whole(cx, n)], FLOAT))
)
rule("randperm", "n")(
    lambda cx, n: held(cx, code("{0} + 1", cx.make("randperm", [n], FLOAT)), (n,))
)
rule("resize", "T (n+|S)", "direct")(lambda cx, x, *sizes: resize(cx, x, sizes_in(cx, sizes)))
rule("resizeAs", "T T", "direct")(lambda cx, x, other: resize(cx, x, shape_of(other)))


@rule("range", "n n n?")
def _range(cx: Context, first: Any, last: Any, step: Any = 1) -> Content:
    gap = numbers.arithmetic(cx, "/", numbers.arithmetic(cx, "-", last, first), step)
    count = numbers.whole(cx, numbers.arithmetic(cx, "+", gap, 1))
    if _is(step, 1) and type(numbers.example(first)) is int:
        bounds = [first, numbers.arithmetic(cx, "+", first, count)]
        return held(cx, cx.make("arange", bounds[_is(first, 0) :], FLOAT), (count,))
    return held(
        cx, code("{0} + {1} * {2}", first, step, cx.make("arange", [count], FLOAT)), (count,)
    )


def _drawn(cx: Context, name: str, shape: tuple[Any, ...], *settings: Any) -> Expression:
    noise = cx.make("randn" if name == "normal" else "rand", list(shape) or [()], FLOAT)
    if name == "bernoulli":
        odds = settings[0] if settings else 0.5
        return code("{0} <= {1}", noise, value_of(cx, odds) if isinstance(odds, Ref) else odds)
    first, second = (*settings, *(0, 1)[len(settings) :])
    spread = second if name == "normal" else numbers.arithmetic(cx, "-", second, first)
    noise = noise if _is(spread, 1) else code("{0} * {1}", noise, spread)
    return noise if _is(first, 0) else code("{0} + {1}", noise, first)


for _name in ("uniform", "normal", "bernoulli"):
    rule(_name, "T n? n?|T T", "direct")(
        lambda cx, x, *given, name=_name: (
            write(cx, x, held(cx, _drawn(cx, name, shape_of(x), *given), shape_of(x)))
            if numel(shape_of(x))
            else x
        )
    )
    rule(_name, "n? n?", "direct")(
        lambda cx, *given, name=_name: scalar(cx, _drawn(cx, name, (), *given))
    )
rule("rand", "n+|S")(
    lambda cx, *n: held(cx, _drawn(cx, "uniform", sizes_in(cx, n)), sizes_in(cx, n))
)
rule("randn", "n+|S")(
    lambda cx, *n: held(cx, _drawn(cx, "normal", sizes_in(cx, n)), sizes_in(cx, n))
)


@rule("isSameSizeAs", "T T", "direct")
def _same_size(cx: Context, a: Ref, b: Ref) -> Any:
    left, right = shape_of(a), shape_of(b)
    if -1 in counts((*left, *right)):
        return False
    if len(left) != len(right) or all(map(same, left, right)):
        return len(left) == len(right)
    return Number(code("{0} == {1}", tuple(left), tuple(right)), counts(left) == counts(right))
