"""Tells tensors from numbers in C++, and their dtypes, as far as one function shows them."""

from functools import cached_property

from migrate.codemods.native.code import Call, Code
from migrate.codemods.native.declarations import TENSOR_TYPES, Declarations
from migrate.codemods.native.expressions import call_taking, inputs_of, is_binary
from migrate.codemods.native.lexer import END_OF_DIRECTIVE, Kind
from migrate.codemods.native.values import (
    MAYBE_TENSOR,
    RESULTS,
    TENSOR_METHODS,
    UNKNOWN,
    Dtype,
    Sort,
    Value,
    chosen,
    combined,
    each,
    names,
    result_of,
)
from migrate.codemods.native.variables import Variable, Variables, expression_from

NAMESPACES = ("at", "torch", "c10")
POINTER_READS = names("data data_ptr accessor packed_accessor packed_accessor32 packed_accessor64")
_C_TYPES = {
    **each("int long short char unsigned size_t int8_t int16_t int32_t int64_t", Dtype.INTEGER),
    **each("uint8_t uint16_t uint32_t uint64_t", Dtype.INTEGER),
    **each("float double", Dtype.FLOAT),
}
_DTYPES = {
    **each("kBool Bool", Dtype.BOOL),
    **each("kByte kUInt8 kU8 Byte", Dtype.BYTE),
    **each("kLong kInt kShort kChar Long Int Short Char", Dtype.INTEGER),
    **each("kInt8 kInt16 kInt32 kInt64 kI8 kI16 kI32 kI64", Dtype.INTEGER),
    **each("kFloat kDouble kHalf Float Double Half", Dtype.FLOAT),
    **each("kFloat16 kFloat32 kFloat64 kF16 kF32 kF64", Dtype.FLOAT),
}
_FACTORIES = names("zeros ones empty rand randn eye linspace")  # float unless told otherwise
_OTHER_FACTORIES = names("full arange range randperm randint tensor from_blob")
_GIVE_INDICES = names("max min sort topk kthvalue median mode")
_SIZES = names(
    "size stride dim ndimension numel element_size get_device storage_offset nbytes itemsize"
)
_NUMBER_FUNCTIONS = names(
    "ceil_div round_up divup get_num_threads get_thread_num numel size stride"
)
_NO_TENSORS = POINTER_READS | names(
    "sizes strides device defined storage layout "
    "equal allclose empty requires_grad use_count begin end"
)
# From the loosest to the tightest.
_OPERATORS = [
    names("? = += -= *= /= && ||"),
    names("& | ^"),
    names("== != < > <= >="),
    names("+ -"),
    names("* / %"),
]
_DECLARED = {
    "auto": UNKNOWN,
    **dict.fromkeys(["Tensor", "Variable"], Value(Sort.TENSOR)),
    **dict.fromkeys(
        ["TensorOptions", "ScalarType", "Dtype", "DeprecatedTypeProperties"], Value(Sort.OPTIONS)
    ),
}
_DEEPEST = 100


class Inference:
    def __init__(self, code: Code, variables: Variables, declarations: Declarations) -> None:
        self._code, self._variables, self._declarations = code, variables, declarations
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
            found = [p for p in places if code.word(p) in operators and is_binary(code, p)]
            if not found:
                continue
            if not level:
                return self._either(span, found[0])
            left = self.value(range(span.start, found[-1]))
            result = combined(left, self.value(range(found[-1] + 1, span.stop)))
            if "==" in operators:
                return Value(result.sort, Dtype.BOOL) if result.may_be_tensor else UNKNOWN
            return result
        return None

    def _is_sign(self, place: int) -> bool:
        return self._code.word(place) in ("-", "+", "~")

    def _either(self, span: range, mark: int) -> Value:
        """Of `a ? b : c`."""
        code = self._code
        colons = [p for p in code.outermost(range(mark, span.stop)) if code.word(p) == ":"]
        if code.word(mark) != "?" or not colons:
            return UNKNOWN
        one, other = (
            self.value(range(mark + 1, colons[0])),
            self.value(range(colons[0] + 1, span.stop)),
        )
        if one == other:
            return one
        return MAYBE_TENSOR if one.may_be_tensor or other.may_be_tensor else UNKNOWN

    def _operand(self, span: range) -> Value:
        code, first, last = self._code, span[0], span[-1]
        if self._is_sign(first):
            return self.value(span[1:])
        if code.word(first) in ("*", "&"):
            return MAYBE_TENSOR if self.value(span[1:]).may_be_tensor else UNKNOWN
        if code.word(first) == "!":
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
            return indexed if indexed.may_be_tensor else UNKNOWN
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
        if code.is_name(last) and self._declarations.holds_tensors(code.word(last)):
            return MAYBE_TENSOR
        if code.is_member(last) and code.word(last) in ("first", "second"):
            return MAYBE_TENSOR if self.value(span[:-2]).may_be_tensor else UNKNOWN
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
            return self._of_a_pair(call.arguments[0], code.word(call.opening - 2) == "1")
        declared = self._type_at(call.name)  # of a function of this file
        if declared == "Tensor":
            return Value(Sort.TENSOR)
        if declared or (
            code.qualifier(call.name) not in self._namespaces and name not in ("CPU", "CUDA")
        ):
            return MAYBE_TENSOR if self._may_give_a_tensor(call) else UNKNOWN
        if name in _NUMBER_FUNCTIONS:
            return Value(Sort.NUMBER, Dtype.INTEGER)
        if name in ("cat", "stack") and call.arguments and code.word(call.opening + 1) == "{":
            dtypes = {self.value(part).dtype for part in code.split(call.arguments[0][1:-1])}
            return Value(Sort.TENSOR, dtypes.pop() if len(dtypes) == 1 else None)
        values = [self.value(argument) for argument in call.arguments]
        if name in ("CPU", "CUDA", "dtype", "device", "TensorOptions"):
            return Value(Sort.OPTIONS, values[0].dtype if len(values) == 1 else None)
        if name in _FACTORIES | _OTHER_FACTORIES:
            is_plain = name in _FACTORIES and len(values) == 1
            return Value(Sort.TENSOR, Dtype.FLOAT if is_plain else chosen(values))
        if not code.qualifier(call.name) and name not in TENSOR_METHODS:  # it may be anyone's
            is_likely = any(value.may_be_tensor for value in values)
            return MAYBE_TENSOR if is_likely or self._may_give_a_tensor(call) else UNKNOWN
        if values and values[0].may_be_tensor:
            return result_of(name, values[0], values[1:])
        is_torchs = code.qualifier(call.name) in NAMESPACES  # a plain `sqrt` takes numbers too
        if (name in RESULTS and is_torchs) or any(value.is_tensor for value in values):
            return Value(Sort.TENSOR, RESULTS.get(name))
        is_function = is_torchs and (name.islower() or name in TENSOR_TYPES)
        return MAYBE_TENSOR if is_function or self._may_give_a_tensor(call) else UNKNOWN

    def _may_give_a_tensor(self, call: Call) -> bool:
        """For a function that is not ATen's own."""
        code, name = self._code, self._code.word(call.name)
        if code.qualifier(call.name).startswith("torch::") and name.islower():
            return True
        if name == "move" or self._type_at(call.name) in ("auto", "T"):
            return any(self.value(argument).may_be_tensor for argument in call.arguments)
        return name in TENSOR_TYPES or self._declarations.holds_tensors(name)

    def _of_a_pair(self, pair: range, is_second: bool) -> Value:
        """Of a part of a tuple, such as the values or the indices of `x.max(0)`."""
        code = self._code
        if len(pair) == 1 and (variable := self._variables.at(pair.start)):
            if variable.type.removesuffix("[]") in _C_TYPES:
                return UNKNOWN
            if all(code.word(code.parent[use] - 4) == "get" for use in variable.uses) and not any(
                code.word(use + 2) == "=" for use in variable.uses
            ):
                pair = self._variables.assigned(variable.name) or pair
        call = code.call_ending(pair[-1])
        if not call or code.word(call.name) not in _GIVE_INDICES:
            return MAYBE_TENSOR
        if is_second:
            return Value(Sort.TENSOR, Dtype.INTEGER)
        inputs = inputs_of(code, call)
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
                return Value(Sort.OPTIONS, chosen(values))
            is_kept = name in ("device", "layout", "requires_grad", "scalarType", "cpu", "cuda")
            return owner if is_kept else UNKNOWN
        if name in _NO_TENSORS or name.startswith(("is_", "has_", "toC", "toString", "unsafeGet")):
            return UNKNOWN
        if name in ("to", "toType") and values:
            return result_of(name, Value(Sort.TENSOR, owner.dtype), values)
        if owner.may_be_tensor:
            return result_of(name, owner, values)
        is_typed = self._type_at(call.name - 2) not in ("", "auto", "T")
        if name in TENSOR_METHODS and not is_typed:
            return result_of(name, MAYBE_TENSOR, values)
        return MAYBE_TENSOR if self._declarations.holds_tensors(name) else UNKNOWN

    def _variable(self, variable: Variable) -> Value:
        if variable.type in _C_TYPES:
            return Value(Sort.NUMBER, _C_TYPES[variable.type])
        if variable.type not in _DECLARED:
            return MAYBE_TENSOR if variable.type.rstrip("*[]") in TENSOR_TYPES else UNKNOWN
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
        if code.word(variable.name + 1) == ":":  # the variable of a loop over a container
            is_tensor = self.value(expression_from(code, variable.name + 2)).may_be_tensor
            return MAYBE_TENSOR if is_tensor and not declared.sort else declared
        if writes and not is_given and (starts_empty or writes[0] == variable.name):
            first = self._written(writes.pop(0))
        first = Value(declared.sort or first.sort, first.dtype)
        if first == Value(Sort.TENSOR) and not writes:
            first = Value(Sort.TENSOR, self._dtype_by_use(variable))
        if first.dtype and first.may_be_tensor:
            rebound = {self._is_rebound(use) for use in variable.uses}
            # Floats are left alone, so only other dtypes have to be certain.
            if True in rebound or (None in rebound and first.dtype is not Dtype.FLOAT):
                return Value(first.sort)
        # Assume that the first value holds, as in `x = x.contiguous()`, and see if it does.
        self._known[variable], count = first, len(self._known)
        if all(self._written(place).dtype == first.dtype for place in writes):
            return first
        while len(self._known) > count:
            self._known.popitem()
        return Value(first.sort)

    def _is_rebound(self, use: int) -> bool | None:
        """Whether a reference or a pointer to a variable is taken. None if that is not known."""
        code = self._code
        if code.word(use + 1) == ".":
            return code.word(use + 2) == "set_data"
        if code.word(use - 1) == "&" and not is_binary(code, use - 1):
            return True
        if code.word(use - 1) == "=" and code.word(use - 3) == "&":
            return "const" not in code.words(range(code.statement_start(use), use))
        call = call_taking(code, range(use, use + 1))
        if not call or code.qualifier(call.name) in NAMESPACES:
            return False
        name, index = code.word(call.name), call.arguments.index(range(use, use + 1))
        found = self._declarations.takes_by_reference(name, index)
        is_harmless = code.is_member(call.name) or name.isupper() or name in ("tie", "make_tuple")
        return False if found is None and is_harmless else found

    def _is_written(self, place: int) -> bool:
        code = self._code
        return code.word(place + 1) in ("=", "(", "{") or code.word(code.parent[place] - 1) == "tie"

    def _written(self, place: int) -> Value:
        """What `name = ...` or `std::tie(..., name) = ...` assigns."""
        code, assigned = self._code, self._variables.assigned
        if value := assigned(place):
            return self.value(value)
        if code.word(place + 1) in ("(", "{"):  # `Tensor name(value)`
            return self.value(range(place + 2, code.partner.get(place + 1, place)))
        tie = code.call(code.parent[place] - 1)
        pair = assigned(tie.closing) if tie else None
        return self._of_a_pair(pair, code.word(place - 1) == ",") if pair else UNKNOWN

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
            self._code.word(place) in ("if", "ifdef", "ifndef", "switch", "?", "return")
            for place in between
        )
