"""Tells tensors from numbers in C++, and their dtypes, as far as one function shows them."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property, reduce

from migrate.codemods.native.code import Call, Code
from migrate.codemods.native.lexer import END_OF_DIRECTIVE, Kind
from migrate.codemods.native.variables import Variable, Variables


class Sort(Enum):
    TENSOR = "tensor"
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
    def is_integral(self) -> bool:
        return self.dtype in (Dtype.BOOL, Dtype.BYTE, Dtype.INTEGER)


def _each(names: str, dtype: Dtype) -> dict[str, Dtype]:
    return dict.fromkeys(names.split(), dtype)


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


UNKNOWN = Value()
NAMESPACES = ("at", "torch", "c10")
COMPARISONS = _names("gt ge lt le eq ne")
POINTER_READS = _names("data data_ptr accessor packed_accessor packed_accessor32 packed_accessor64")
_C_TYPES = {
    **_each("int long short char unsigned size_t int8_t int16_t int32_t int64_t", Dtype.INTEGER),
    **_each("uint8_t uint16_t uint32_t uint64_t", Dtype.INTEGER),
    **_each("float double", Dtype.FLOAT),
}
_DTYPES = {
    **_each("kBool Bool", Dtype.BOOL),
    **_each("kByte kUInt8 kU8 Byte", Dtype.BYTE),
    **_each("kLong kInt kShort kChar Long Int Short Char", Dtype.INTEGER),
    **_each("kInt8 kInt16 kInt32 kInt64 kI8 kI16 kI32 kI64", Dtype.INTEGER),
    **_each("kFloat kDouble kHalf Float Double Half", Dtype.FLOAT),
    **_each("kFloat16 kFloat32 kFloat64 kF16 kF32 kF64", Dtype.FLOAT),
}
_RESULTS = {
    **dict.fromkeys(COMPARISONS, Dtype.BOOL),
    **_each("isnan isinf isfinite logical_not logical_and logical_or", Dtype.BOOL),
    **_each("argmax argmin argsort nonzero multinomial", Dtype.INTEGER),
    **_each("sqrt rsqrt exp log log1p sigmoid tanh sin cos mean var std norm", Dtype.FLOAT),
    **_each("softmax log_softmax reciprocal", Dtype.FLOAT),
}
_KEEP_THE_DTYPE = _names(
    "clone contiguous detach cpu cuda view view_as reshape reshape_as flatten squeeze unsqueeze "
    "select narrow slice transpose t permute expand expand_as repeat index index_select gather "
    "masked_select masked_fill flip abs neg mm bmm matmul"
)
_TAKE_OPTIONS = _names("to zeros_like ones_like empty_like full_like new_zeros new_ones new_empty")
_FACTORIES = _names("zeros ones empty rand randn eye linspace")  # float unless told otherwise
_OTHER_FACTORIES = _names("full arange range randperm randint tensor from_blob")
_ARITHMETIC = _names("add sub mul div remainder fmod")
_GIVE_INDICES = _names("max min sort topk kthvalue median mode")
_SIZES = _names("size stride dim ndimension numel element_size get_device")
_NO_TENSORS = POINTER_READS | _names("sizes strides device defined storage layout")
# From the loosest to the tightest.
_OPERATORS = [
    _names("? = += -= *= /= && ||"),
    _names("& | ^"),
    _names("== != < > <= >="),
    _names("+ -"),
    _names("* / %"),
]
_DECLARED = {
    "auto": UNKNOWN,
    **dict.fromkeys(["Tensor", "Variable"], Value(Sort.TENSOR)),
    **dict.fromkeys(["TensorOptions", "DeprecatedTypeProperties"], Value(Sort.OPTIONS)),
}
_DEEPEST = 100


class Inference:
    def __init__(self, code: Code, variables: Variables) -> None:
        self._code, self._variables = code, variables
        self._known: dict[Variable, Value] = {}
        self._depth = 0

    def value(self, span: range) -> Value:
        if not span or self._depth > _DEEPEST:
            return UNKNOWN
        self._depth += 1
        try:
            return self._operation(span) or self._operand(span)
        finally:
            self._depth -= 1

    def _operation(self, span: range) -> Value | None:
        code = self._code
        places = list(code.outermost(span))[1:]
        for level, operators in enumerate(_OPERATORS):
            found = [p for p in places if code.word(p) in operators and self._is_binary(p)]
            if not found:
                continue
            if not level:
                return UNKNOWN
            left = self.value(range(span.start, found[-1]))
            result = _combined(left, self.value(range(found[-1] + 1, span.stop)))
            if "==" in operators:
                return Value(Sort.TENSOR, Dtype.BOOL) if result.is_tensor else UNKNOWN
            return result
        return None

    def _is_sign(self, place: int) -> bool:
        return self._code.word(place) in ("-", "+", "~")

    def _is_binary(self, place: int) -> bool:
        code = self._code
        is_symbol = code.tokens[place - 1].kind is Kind.SYMBOL
        ends_operand = not is_symbol or code.word(place - 1) in (")", "]")
        return ends_operand and code.template_end(place) is None

    def _operand(self, span: range) -> Value:
        code, first, last = self._code, span[0], span[-1]
        if self._is_sign(first):
            return self.value(span[1:])
        if code.word(first) in ("*", "&", "!"):
            return UNKNOWN
        if code.word(first) == "(" and (closing := code.partner.get(first)):
            if closing == last:
                return self.value(span[1:-1])
            if code.word(closing - 1) in _C_TYPES:  # a cast
                return Value(Sort.NUMBER, _C_TYPES[code.word(closing - 1)])
        if code.word(last) == "]" and last in code.partner:
            if code.partner[last] == first + 1 and self._type_at(first) == "Tensor[]":
                return Value(Sort.TENSOR)
            indexed = self.value(range(first, code.partner[last]))
            return indexed if indexed.is_tensor else UNKNOWN
        if call := code.call_ending(last):
            if code.is_member(call.name):
                return self._method(self.value(range(first, call.name - 1)), call)
            return self._function(call)
        if len(span) == 1 and code.tokens[first].kind is Kind.NUMBER:
            text = code.word(first).lower()
            is_float = "." in text or ("e" in text and not text.startswith("0x"))
            return Value(Sort.NUMBER, Dtype.FLOAT if is_float else Dtype.INTEGER)
        if len(span) == 1 and (variable := self._variables.at(first)):
            return self._variable(variable)
        if code.word(first) in ("true", "false", "{"):  # as arguments, these choose no dtype
            return Value(Sort.NUMBER)
        if code.word(last) in _DTYPES and code.qualified_start(last) == first:
            return Value(Sort.OPTIONS, _DTYPES[code.word(last)])
        return self._constant(code.word(first)) if len(span) == 1 else UNKNOWN

    def _type_at(self, place: int) -> str:
        variable = self._variables.at(place)
        return variable.type if variable else ""

    def _constant(self, name: str) -> Value:
        """Of a macro that the file defines once, as one token."""
        places = self._macros.get(name, [])
        if len(places) != 1 or self._code.word(places[0] + 2) != END_OF_DIRECTIVE:
            return UNKNOWN
        return self.value(range(places[0] + 1, places[0] + 2))

    @cached_property
    def _macros(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for place in self._code.named("define"):
            found.setdefault(self._code.word(place + 1), []).append(place + 1)
        return found

    @cached_property
    def _namespaces(self) -> tuple[str, ...]:
        """The qualifiers of torch's functions. After `using namespace at`, they need none."""
        code = self._code
        is_open = any(
            code.word(place - 1) == "using" and code.word(place + 1) in NAMESPACES
            for place in code.named("namespace")
        )
        return (*NAMESPACES, "") if is_open else NAMESPACES

    def _function(self, call: Call) -> Value:
        code, name = self._code, self._code.word(call.name)
        if name == "static_cast" or name in _C_TYPES:
            dtype = _C_TYPES.get(name) or _C_TYPES.get(code.word(call.opening - 2))
            return Value(Sort.NUMBER, dtype) if dtype else UNKNOWN
        if name == "get" and call.arguments:
            return self._of_a_pair(call.closing - 1, code.word(call.opening - 2) == "1")
        if declared := self._type_at(call.name):  # a function of this file
            return Value(Sort.TENSOR) if declared == "Tensor" else UNKNOWN
        if code.qualifier(call.name) not in self._namespaces and name not in ("CPU", "CUDA"):
            return UNKNOWN
        values = [self.value(argument) for argument in call.arguments]
        if name in ("CPU", "CUDA", "dtype", "device", "TensorOptions"):
            return Value(Sort.OPTIONS, values[0].dtype if len(values) == 1 else None)
        if name in _FACTORIES | _OTHER_FACTORIES:
            is_plain = name in _FACTORIES and len(values) == 1
            return Value(Sort.TENSOR, Dtype.FLOAT if is_plain else _chosen(values))
        if values and values[0].is_tensor:
            return _result(name, values[0], values[1:])
        is_torchs = code.qualifier(call.name) in NAMESPACES  # a plain `sqrt` takes numbers too
        if (name in _RESULTS and is_torchs) or any(value.is_tensor for value in values):
            return Value(Sort.TENSOR, _RESULTS.get(name))
        return UNKNOWN

    def _of_a_pair(self, end: int, is_second: bool) -> Value:
        """Of the values or the indices of a call such as `x.max(0)`, which ends at a place."""
        code = self._code
        call = code.call_ending(end)
        if not call or code.word(call.name) not in _GIVE_INDICES:
            return UNKNOWN
        if is_second:
            return Value(Sort.TENSOR, Dtype.INTEGER)
        inputs = [code.receiver(call.name)] if code.is_member(call.name) else call.arguments
        return Value(Sort.TENSOR, self.value(inputs[0]).dtype if inputs else None)

    def _method(self, owner: Value, call: Call) -> Value:
        code, name = self._code, self._code.word(call.name)
        if name in _SIZES:
            return Value(Sort.NUMBER, Dtype.INTEGER)
        if name == "item":
            return Value(Sort.NUMBER, _C_TYPES.get(code.word(call.opening - 2)))
        if name in ("options", "scalar_type", "type", "dtype") and not call.arguments:
            return Value(Sort.OPTIONS, owner.dtype)
        values = [self.value(argument) for argument in call.arguments]
        if owner.sort is Sort.OPTIONS:
            if name in ("dtype", "toScalarType"):
                return Value(Sort.OPTIONS, _chosen(values))
            is_kept = name in ("device", "layout", "requires_grad", "scalarType", "cpu", "cuda")
            return owner if is_kept else UNKNOWN
        if name in _NO_TENSORS or name.startswith("is_"):
            return UNKNOWN
        if owner.is_tensor or name in ("to", "toType"):
            return _result(name, owner, values)
        return UNKNOWN

    def _variable(self, variable: Variable) -> Value:
        if variable.type in _C_TYPES:
            return Value(Sort.NUMBER, _C_TYPES[variable.type])
        if variable.type not in _DECLARED:
            return UNKNOWN
        if variable not in self._known:
            self._known[variable] = self._agreed(variable)
        return self._known[variable]

    def _agreed(self, variable: Variable) -> Value:
        """What all the assignments to a variable agree on."""
        code, declared = self._code, _DECLARED[variable.type]
        writes = [place for place in (variable.name, *variable.uses) if self._is_written(place)]
        self._known[variable] = declared
        starts_empty = code.word(variable.name + 1) in (";", ",")
        is_given = code.word(code.parent[variable.name]) == "("  # by a caller, default or not
        first = declared
        if writes and not is_given and (starts_empty or writes[0] == variable.name):
            first = self._written(writes.pop(0))
        first = Value(declared.sort or first.sort, first.dtype)
        if first == Value(Sort.TENSOR) and not writes:
            return Value(Sort.TENSOR, self._dtype_by_use(variable))
        # Assume that the first value holds, as in `x = x.contiguous()`, and see if it does.
        self._known[variable], count = first, len(self._known)
        if all(self._written(place).dtype == first.dtype for place in writes):
            return first
        while len(self._known) > count:
            self._known.popitem()
        return Value(first.sort)

    def _is_written(self, place: int) -> bool:
        code = self._code
        return code.word(place + 1) == "=" or code.word(code.parent[place] - 1) == "tie"

    def _written(self, place: int) -> Value:
        """What `name = ...` or `std::tie(..., name) = ...` assigns."""
        code, assigned = self._code, self._variables.assigned
        if value := assigned(place):
            return self.value(value)
        tie = code.call(code.parent[place] - 1)
        pair = assigned(tie.closing) if tie else None
        return self._of_a_pair(pair[-1], code.word(place - 1) == ",") if pair else UNKNOWN

    def _dtype_by_use(self, variable: Variable) -> Dtype | None:
        """`x.data<long>()` raises on any other dtype, and so does a dispatch on floats."""
        code = self._code
        found: set[Dtype | None] = set()
        for use in variable.uses:
            if code.word(code.parent[use] - 1).startswith("AT_DISPATCH_FLOATING_TYPES"):
                found.add(Dtype.FLOAT)
            elif code.word(use + 2) in POINTER_READS and code.word(use + 3) == "<":
                dtype = _C_TYPES.get(code.word(use + 4))
                is_sure = dtype is Dtype.FLOAT or self._always_runs(use, variable)
                found.add(dtype if is_sure else None)
        return found.pop() if len(found) == 1 else None

    def _always_runs(self, use: int, variable: Variable) -> bool:
        """Whether no branch or early return comes between a declaration and a use."""
        between = range(variable.name, use)
        return len(between) < 2000 and not any(
            self._code.word(place) in ("if", "switch", "?", "return") for place in between
        )


def _chosen(values: list[Value]) -> Dtype | None:
    """The dtype that the options among some arguments ask for."""
    dtypes = [value.dtype for value in values if value.sort is Sort.OPTIONS and value.dtype]
    return dtypes[-1] if dtypes else None


def _result(name: str, tensor: Value, others: list[Value]) -> Value:
    """Of a function or a method of a tensor."""
    dtype = _RESULTS.get(name)
    if name in _KEEP_THE_DTYPE or name.endswith("_") or (name in _TAKE_OPTIONS and not others):
        dtype = tensor.dtype
    elif name in ("type_as", "toType") or name in _TAKE_OPTIONS:
        dtype = others[0].dtype if name == "type_as" and others else _chosen(others)
    elif name in _ARITHMETIC:
        dtype = reduce(_combined, others[:1], tensor).dtype
    elif name in ("clamp", "clamp_min", "clamp_max", "max", "min"):
        dtype = reduce(_combined, others, tensor).dtype
    elif name in ("sum", "cumsum", "prod") and all(v.sort is Sort.NUMBER for v in others):
        dtype = Dtype.INTEGER if tensor.is_integral else tensor.dtype
    return Value(Sort.TENSOR, dtype)


def _combined(left: Value, right: Value) -> Value:
    """Of arithmetic. Integers that are divided stay integers, as they did."""
    sort = Sort.NUMBER if left.sort is right.sort is Sort.NUMBER else None
    if left.is_tensor or right.is_tensor:
        sort = Sort.TENSOR
    if left.is_integral and right.is_integral:
        return Value(sort, left.dtype if left.dtype is right.dtype else Dtype.INTEGER)
    floats = [value for value in (left, right) if value.dtype is Dtype.FLOAT]
    # A float number turned an integer tensor into floats in some releases, and not in others.
    is_float = any(value.sort is sort or sort is None for value in floats)
    return Value(sort, Dtype.FLOAT if is_float else None)
