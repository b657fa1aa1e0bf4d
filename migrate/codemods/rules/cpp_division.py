"""Integer tensors divided as C's integers do until PyTorch 1.5. Since 1.7 they give fractions."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from migrate.codemods.editing.spans import Edit
from migrate.codemods.native.code import Code
from migrate.codemods.native.inference import NAMESPACES, Dtype, Sort
from migrate.codemods.native.lexer import Kind
from migrate.codemods.native.rule import NativeFile, NativeMatch, native_rule
from migrate.codemods.native.variables import expression_from
from migrate.codemods.registry import Example
from migrate.codemods.versions import ASK_FOR_VERSION

_GONE_BY_THEN = re.compile(
    r"AT_CHECK|THCState_getCurrentStream|TH(Float|Double)Blas_gem[mv]|tensorFromBlob|toC[A-Z]\w+"
)
_PRODUCT = ("*", "/", "%")
_MESSAGE = "Integer tensors divided to integers before PyTorch 1.6, and give fractions now."


class _Division(NamedTuple):
    place: int
    dividend: range
    divisor: range
    edits: list[Edit]


@native_rule(
    "CPP009",
    Example(
        "at::Tensor row(at::Tensor x, int width) { return x.argmax() / width; }",
        'at::Tensor row(at::Tensor x, int width) { return at::div(x.argmax(), width, "trunc"); }',
        "1.0",
    ),
    prefilter=("Tensor", "at::", "torch::"),
)
def check(file: NativeFile) -> Iterator[NativeMatch]:
    """`/` and `div` of integer tensors in C++, which still compile and now give fractions.

    It is rewritten where the function shows that both sides are integers, and the code is for 1.6
    or older, by its version or by a name such as `AT_CHECK`. Float tensors stay. In old code, a
    tensor of unknown dtype is reported.
    """
    truncated = file.torch.before("1.7")
    if truncated is False:
        return
    if truncated is None and (file.has_any(_GONE_BY_THEN) or _has_type_first(file)):
        truncated = True
    for place, dividend, divisor, edits in _divisions(file.code):
        left, right = file.value(dividend), file.value(divisor)
        tensors = [value for value in (left, right) if value.is_tensor]
        if not tensors or any(value.dtype is Dtype.FLOAT for value in tensors):
            continue
        if left.is_tensor and left.is_integral and right.is_integral:
            if truncated:
                yield NativeMatch(place, _MESSAGE, edits)
            elif file.is_dated:
                yield NativeMatch(place, f"{_MESSAGE} {ASK_FOR_VERSION}")
        elif Dtype.FLOAT in (left.dtype, right.dtype) and not tensors[0].is_integral:
            continue  # whoever divides by a float expects floats
        elif truncated or file.is_dated:
            advice = 'If these are integers, write `at::div(a, b, "trunc")`.'
            yield NativeMatch(place, f"{_MESSAGE} {advice}")


def _has_type_first(file: NativeFile) -> bool:
    """Whether the file had `zeros(type, sizes)`, which 1.0 removed."""
    as_read = file.as_read
    calls = filter(None, map(as_read.code.call, as_read.code.named("zeros", "ones", "empty")))
    return any(
        len(call.arguments) == 2 and as_read.value(call.arguments[0]).sort is Sort.OPTIONS
        for call in calls
    )


def _divisions(code: Code) -> Iterator[_Division]:
    for place in code.named("/", "/="):
        dividend, divisor = _product_before(code, place), _factor_after(code, place)
        if code.word(place) == "/=":
            divisor = expression_from(code, place + 1)
        if not dividend or not divisor or code.directive_of(place) not in ("", "define"):
            continue
        gap = code.tokens[place - 1].end, code.tokens[place + 1].start
        edits = [code.before(dividend.start, "at::div("), Edit(*gap, ", ")]
        if code.word(place) == "/=":
            edits = [Edit(*gap, ".div_(")]
        yield _Division(place, dividend, divisor, [*edits, code.after(divisor[-1], ', "trunc")')])
    for call in filter(None, map(code.call, code.named("div", "div_", "div_out"))):
        operands = call.arguments[1:] if code.word(call.name) == "div_out" else call.arguments
        if code.is_member(call.name):
            operands = [code.receiver(call.name), *operands]
        elif code.qualifier(call.name) not in NAMESPACES:
            continue
        if len(operands) == 2:
            edit = code.after(call.closing - 1, ', "trunc"')
            yield _Division(call.name, operands[0], operands[1], [edit])


def _product_before(code: Code, operator: int) -> range:
    """The `b * c` of `a + b * c / d`."""
    place = operator - 1
    while place >= 0:
        word = code.word(place)
        if word in (")", "]") and place in code.partner:
            if code.word(code.partner[place] - 1) in ("if", "for", "while"):
                break
            if code.word(code.partner[place] - 2) == "define":  # a macro's parameters
                break
            place = code.partner[place]
        elif word == ">" and (opening := code.template_start(place)):
            place = opening
        elif word in ("-", "+"):
            if code.word(place - 1) not in _PRODUCT:
                break
        elif not (_is_part_of_a_factor(code, place) or word in _PRODUCT):
            break
        place -= 1
    return range(place + 1, operator)


def _factor_after(code: Code, operator: int) -> range:
    """The `b.c(d)` of `a / b.c(d) * e`."""
    start = operator + 1
    for place in code.outermost(range(start, len(code.tokens))):
        is_bracket = code.word(place) in ("(", "[") or code.template_end(place)
        is_sign = place == start and code.word(place) in ("-", "+", "*")
        if not (is_bracket or is_sign or _is_part_of_a_factor(code, place)):
            return range(start, place)
    return range(start, len(code.tokens))


def _is_part_of_a_factor(code: Code, place: int) -> bool:
    if code.word(place) in (".", "->", "::", "++", "--", "~"):
        return True
    is_macro_name = code.word(place - 1) == "define"
    return (code.is_name(place) and not is_macro_name) or code.tokens[place].kind is Kind.NUMBER
