"""What is known of a C++ value, and what torch's operations make of it."""

from dataclasses import dataclass
from enum import Enum
from functools import reduce


class Sort(Enum):
    TENSOR = "tensor"
    MAYBE_TENSOR = "maybe"  # or a container of them: enough for a report, and not for an edit
    NUMBER = "number"
    OPTIONS = "options"  # a dtype, a `TensorOptions` or the old `Type`


class Dtype(Enum):
    BOOL = "bool"
    BYTE = "byte"
    INTEGER = "integer"
    FLOAT = "float"


@dataclass(frozen=True)
class Value:
    """None stands for what is not known."""

    sort: Sort | None = None
    dtype: Dtype | None = None

    @property
    def is_tensor(self) -> bool:
        return self.sort is Sort.TENSOR

    @property
    def may_be_tensor(self) -> bool:
        return self.sort in (Sort.TENSOR, Sort.MAYBE_TENSOR)

    @property
    def is_integral(self) -> bool:
        return self.dtype in (Dtype.BOOL, Dtype.BYTE, Dtype.INTEGER)


def each(words: str, dtype: Dtype) -> dict[str, Dtype]:
    return dict.fromkeys(words.split(), dtype)


def names(words: str) -> frozenset[str]:
    return frozenset(words.split())


UNKNOWN = Value()
COMPARISONS = names("gt ge lt le eq ne")
RESULTS = {
    **dict.fromkeys(COMPARISONS, Dtype.BOOL),
    **each("isnan isinf isfinite logical_not logical_and logical_or", Dtype.BOOL),
    **each("argmax argmin argsort nonzero multinomial", Dtype.INTEGER),
    **each("sqrt rsqrt exp log log1p sigmoid tanh sin cos mean var std norm", Dtype.FLOAT),
    **each("softmax log_softmax reciprocal", Dtype.FLOAT),
}
KEEP_THE_DTYPE = names(
    "clone contiguous detach cpu cuda view view_as reshape reshape_as flatten squeeze unsqueeze "
    "select narrow slice transpose t permute expand expand_as repeat index index_select gather "
    "masked_select masked_fill flip abs neg mm bmm matmul"
)
_TAKE_OPTIONS = names("to zeros_like ones_like empty_like full_like new_zeros new_ones new_empty")
_ARITHMETIC = names("add sub mul div remainder fmod")
MAYBE_TENSOR = Value(Sort.MAYBE_TENSOR)
TENSOR_METHODS = {*RESULTS, *KEEP_THE_DTYPE, *_ARITHMETIC, "sum", "cumsum", "clamp"}


def chosen(values: list[Value]) -> Dtype | None:
    """The dtype that the options among some arguments ask for."""
    dtypes = [value.dtype for value in values if value.sort is Sort.OPTIONS and value.dtype]
    return dtypes[-1] if dtypes else None


def result_of(name: str, tensor: Value, others: list[Value]) -> Value:
    """Of a function or a method of a tensor."""
    dtype = RESULTS.get(name)
    if name in KEEP_THE_DTYPE or name.endswith("_") or (name in _TAKE_OPTIONS and not others):
        dtype = tensor.dtype
    elif name in ("type_as", "toType") or name in _TAKE_OPTIONS:
        dtype = others[0].dtype if name == "type_as" and others else chosen(others)
    elif name in _ARITHMETIC:
        dtype = reduce(combined, others[:1], tensor).dtype
    elif name in ("clamp", "clamp_min", "clamp_max", "max", "min"):
        dtype = reduce(combined, others, tensor).dtype
    elif name in ("sum", "cumsum", "prod") and all(v.sort is Sort.NUMBER for v in others):
        dtype = Dtype.INTEGER if tensor.is_integral else tensor.dtype
    return Value(Sort.MAYBE_TENSOR if tensor.sort is Sort.MAYBE_TENSOR else Sort.TENSOR, dtype)


def combined(left: Value, right: Value) -> Value:
    """Of arithmetic. Integers that are divided stay integers, as they did."""
    sort = Sort.NUMBER if left.sort is right.sort is Sort.NUMBER else None
    if left.may_be_tensor or right.may_be_tensor:
        sort = Sort.TENSOR if left.is_tensor or right.is_tensor else Sort.MAYBE_TENSOR
    if left.is_integral and right.is_integral:
        return Value(sort, left.dtype if left.dtype is right.dtype else Dtype.INTEGER)
    floats = [value for value in (left, right) if value.dtype is Dtype.FLOAT]
    # A float number turned an integer tensor into floats in some releases, and not in others.
    is_float = any(value.sort is sort or sort is None for value in floats)
    return Value(sort, Dtype.FLOAT if is_float else None)
