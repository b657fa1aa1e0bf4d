"""Integer tensors divided as C's integers do until PyTorch 1.5. Since 1.7 they give fractions."""

from collections.abc import Iterator
from typing import NamedTuple

from migrate.codemods.changes import Change
from migrate.codemods.editing.spans import Edit
from migrate.codemods.native.code import MEMBER_ACCESS, Call, Code
from migrate.codemods.native.declarations import body_of
from migrate.codemods.native.inference import NAMESPACES
from migrate.codemods.native.lexer import Kind
from migrate.codemods.native.rule import NativeFile, NativeMatch, native_rule
from migrate.codemods.native.values import TENSOR_METHODS, Dtype
from migrate.codemods.native.variables import expression_from
from migrate.codemods.registry import Example

_PRODUCT = ("*", "/", "%")
_MESSAGE = "Integer tensors divided to integers before PyTorch 1.6, and give fractions now."
_ADVICE = 'If these are integers, write `at::div(a, b, "trunc")`.'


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
    `--unsafe-fixes`. Float tensors stay. In old code, a tensor of unknown dtype is reported,
    and so is one that a macro, a template or a lambda divides.
    """
    truncated = file.torch.predates(Change.INTEGER_DIVISION)
    if truncated is False:
        return
    for place, dividend, divisor, edits in _divisions(file.code):
        left, right = file.value(dividend), file.value(divisor)
        tensors = [value for value in (left, right) if value.may_be_tensor]
        if not tensors or any(value.dtype is Dtype.FLOAT for value in tensors):
            continue
        if Dtype.FLOAT in (left.dtype, right.dtype) and not tensors[0].is_integral:
            continue  # whoever divides by a float expects floats
        if not (truncated or file.signs.is_dated):
            return
        if not (left.is_tensor and left.is_integral and right.is_integral):
            yield NativeMatch(place, f"{_MESSAGE} {_ADVICE}")
        elif truncated or file.signs.is_early:
            yield NativeMatch(place, _MESSAGE, edits)
        else:
            message = f"{_MESSAGE} The version is open: pass --from-torch."
            yield NativeMatch(place, message, edits, unsafe=True)
    for call in _calls_that_divide(file):
        if truncated or file.signs.is_dated:
            name = file.code.word(call.name)
            yield NativeMatch(call.name, f"`{name}` divides. {_MESSAGE} {_ADVICE}")


def _calls_that_divide(file: NativeFile) -> Iterator[Call]:
    """`addcdiv` of integers, and macros, templates and lambdas that may be given some to divide."""
    code = file.code
    for call in code.calls("addcdiv", "addcdiv_"):
        if (
            sum(
                file.value(span).is_integral and file.value(span).is_tensor
                for span in call.arguments
            )
            > 1
        ):
            yield call
    for name in filter(str.isidentifier, list(code.places)):
        divided = {
            i for where, head in file.declarations.heads(name) for i in _divided(where, head)
        }
        for call in code.calls(name) if divided else ():
            values = [file.value(span) for i, span in enumerate(call.arguments) if i in divided]
            tensors = [value for value in values if value.may_be_tensor]
            is_head = code.word(call.name - 1) == "define"
            if tensors and not is_head and all(v.dtype is not Dtype.FLOAT for v in tensors):
                yield call


def _divided(code: Code, head: Call) -> Iterator[int]:
    """The indices of the parameters that take any type, and stand in a division."""
    body = body_of(code, head)
    slashes = [place for place in code.named("/", "/=") if place in body]
    operands = {
        code.word(place)
        for slash in slashes
        for place in (*_product_before(code, slash), *_factor_after(code, slash))
        if code.word(place + 1) not in MEMBER_ACCESS or code.word(place + 2) in TENSOR_METHODS
    }
    generic = {"auto", *(code.word(place + 1) for place in code.named("typename", "class"))}
    for index, parameter in enumerate(head.arguments):
        words = code.words(parameter)
        if words and words[-1] in operands and (len(words) == 1 or not generic.isdisjoint(words)):
            yield index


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
