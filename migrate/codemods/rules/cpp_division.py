"""Integer tensors divided as C's integers do until PyTorch 1.5. Since 1.7 they give fractions."""

from collections.abc import Iterator
from typing import NamedTuple

from migrate.codemods.changes import Change
from migrate.codemods.editing.spans import Edit
from migrate.codemods.native.code import Code
from migrate.codemods.native.inference import NAMESPACES, Dtype
from migrate.codemods.native.lexer import Kind
from migrate.codemods.native.rule import NativeFile, NativeMatch, native_rule
from migrate.codemods.native.variables import expression_from
from migrate.codemods.registry import Example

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

    It is rewritten where the function shows that both sides are integers, and the code is for 1.5
    or older, by its version or by a name such as `AT_CHECK`. If the code only looks old, that needs
    `--unsafe-fixes`. Float tensors stay. In old code, a tensor of unknown dtype is reported.
    """
    truncated = file.torch.predates(Change.INTEGER_DIVISION)
    if truncated is False:
        return
    for place, dividend, divisor, edits in _divisions(file.code):
        left, right = file.value(dividend), file.value(divisor)
        tensors = [value for value in (left, right) if value.is_tensor]
        if not tensors or any(value.dtype is Dtype.FLOAT for value in tensors):
            continue
        if Dtype.FLOAT in (left.dtype, right.dtype) and not tensors[0].is_integral:
            continue  # whoever divides by a float expects floats
        if not (truncated or file.signs.is_dated):
            return
        if not (left.is_tensor and left.is_integral and right.is_integral):
            advice = 'If these are integers, write `at::div(a, b, "trunc")`.'
            yield NativeMatch(place, f"{_MESSAGE} {advice}")
        elif truncated or file.signs.is_early:
            yield NativeMatch(place, _MESSAGE, edits)
        else:
            message = f"{_MESSAGE} The version is open: pass --from-torch."
            yield NativeMatch(place, message, edits, unsafe=True)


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
    for call in code.calls("div", "div_", "div_out"):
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
