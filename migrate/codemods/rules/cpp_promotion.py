"""A float number was cut to an integer when it met an integer tensor. Now the result is float."""

from collections.abc import Iterator

from migrate.codemods.changes import Change
from migrate.codemods.native import expressions
from migrate.codemods.native.code import Code
from migrate.codemods.native.rule import NativeFile, NativeMatch, native_rule
from migrate.codemods.native.values import COMPARISONS, Dtype, Sort
from migrate.codemods.registry import Example

# The change after which each operator or function no longer cut the number.
_CUT_UNTIL = {
    **dict.fromkeys(
        ["+", "-", "*", "+=", "-=", "*=", "add", "sub", "mul"], Change.FLOAT_COMPARISON
    ),
    **dict.fromkeys([*expressions.RELATIONS, *COMPARISONS], Change.FLOAT_COMPARISON),
    **dict.fromkeys(["%", "remainder", "fmod"], Change.FLOAT_REMAINDER),
    **dict.fromkeys(["clamp", "clamp_min", "clamp_max"], Change.FLOAT_BOUNDS),
    "pow": Change.FLOAT_POWER,
}


@native_rule(
    "CPP015",
    Example("at::Tensor scale(at::Tensor x) { return x.argmax() * 1.5; }", from_torch="1.0"),
    prefilter=("Tensor", "at::", "torch::"),
)
def check(file: NativeFile) -> Iterator[NativeMatch]:
    """An integer tensor with a float number in C++: arithmetic, a comparison, `pow` or `clamp`.

    The number was cut to an integer first, so `index * 1.5` was `index`. It is reported where the
    function shows both types, since the author may have meant either.
    """
    for place, spans in _operations(file.code):
        change = _CUT_UNTIL[file.code.word(place).removesuffix("_")]
        was_cut = file.torch.predates(change)
        if was_cut is False:
            continue
        values = [file.value(span) for span in spans]
        tensors = [value for value in values if value.may_be_tensor]
        has_float = any(v.sort is Sort.NUMBER and v.dtype is Dtype.FLOAT for v in values)
        is_mixed = has_float and tensors and all(value.is_integral for value in tensors)
        if is_mixed and (was_cut or file.signs.is_dated):
            yield NativeMatch(
                place,
                f"Before PyTorch {change.release}, a float was cut to an integer when it met an "
                "integer tensor. Cast the number to `int64_t` for that, or the tensor to floats.",
            )


def _operations(code: Code) -> Iterator[tuple[int, list[range]]]:
    for place in code.named(*_CUT_UNTIL, *(f"{name}_" for name in _CUT_UNTIL)):
        if not code.is_name(place):
            if expressions.is_binary(code, place):
                yield place, list(expressions.operands(code, place))
        elif call := code.call(place):
            yield place, expressions.inputs_of(code, call)
