"""What is known about a value: enough to tell a mask from a float and a scalar from a row."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal, TypeVar

from migrate.codemods.index.project import Target

T = TypeVar("T")

Kind = Literal[
    "unknown", "none", "int", "float", "number", "str", "sequence", "tensor", "array", "instance"
]
# A "mask" is what a comparison gives: uint8 then, bool now. A "byte" is uint8 then and now.
# "mask or byte" is for a value that starts as the one and is added up to the other.
Dtype = Literal["float", "int", "mask", "byte", "mask or byte"]


@dataclass(frozen=True)
class Value:
    kind: Kind = "unknown"
    dtype: Dtype | None = None
    rank: int | None = None
    transposed: bool = False  # may have come from a transposed tensor
    needs_grad: bool | None = None
    items: tuple["Value", ...] | None = None  # of a sequence of known length, or a Sequential
    element: "Value | None" = None
    cls: Target | None = None
    is_data: bool = False  # computed from some `.data`, so up to 0.3 no Variable
    is_column: bool = False  # the last axis has length 1
    may_be_number: bool = False  # a tensor on some ways here, and a Python number on others
    is_zero: bool = False  # whenever it is a number, as at the start of a running total
    under_any_key: "Value | None" = None  # what a dict was given under keys that are computed

    @property
    def is_tensor(self) -> bool:
        return self.kind == "tensor"

    @property
    def is_number(self) -> bool:
        return self.kind in ("int", "float", "number")

    @property
    def may_be_tensor(self) -> bool:
        return self.kind in ("tensor", "unknown")

    @property
    def is_float(self) -> bool:
        return self.kind == "float" or self.dtype == "float"

    @property
    def is_integer_tensor(self) -> bool:
        return self.is_tensor and self.dtype not in ("float", None)

    @property
    def is_dict(self) -> bool:
        """Its values are in `element`."""
        return self.cls in ("builtins.dict", "collections.OrderedDict", "collections.defaultdict")

    @property
    def is_always_tensor(self) -> bool:
        """Asked before a tensor's method is put on what a number could stand for too."""
        return self.is_tensor and not self.may_be_number

    def as_number(self) -> "Value":
        """What `item()` gives."""
        return {"float": FLOAT, None: NUMBER}.get(self.dtype, INT)

    def is_instance_of(self, prefix: str) -> bool:
        return isinstance(self.cls, str) and self.cls.startswith(prefix)

    def item(self, index: int | None = None) -> "Value":
        """What indexing with an integer, or iterating, gives."""
        if self.kind in ("tensor", "array"):
            return replace(self, rank=self.rank - 1 if self.rank else None, is_column=False)
        if self.is_dict:
            return UNKNOWN  # a key
        if self.items and index is not None and -len(self.items) <= index < len(self.items):
            return self.items[index]
        return self.element or join(self.items or ())


UNKNOWN = Value()
NONE = Value("none")
INT = Value("int")
FLOAT = Value("float")
NUMBER = Value("number")
STR = Value("str")
TENSOR = Value("tensor")
ARRAY = Value("array")
SIZE = Value("sequence", element=INT)


def sequence(*items: Value) -> Value:
    return Value("sequence", items=items)


def join(values: Iterable[Value]) -> Value:
    """What holds for every one of the values. `None` is taken for a placeholder."""
    values = list(values)
    real = [value for value in values if value.kind != "none"]
    return reduce(_join, real) if real else NONE if values else UNKNOWN


def _join(a: Value, b: Value) -> Value:
    if a == b:
        return a
    numbers = [value for value in (a, b) if value.is_number or value.may_be_number]
    is_zero = bool(numbers) and all(value.is_zero for value in numbers)
    if a.is_number and b.is_number:
        return Value(a.kind if a.kind == b.kind else "number", is_zero=is_zero)
    if (a.is_number and b.is_tensor) or (a.is_tensor and b.is_number):
        return replace(a if a.is_tensor else b, may_be_number=True, is_zero=is_zero)
    if a.kind != b.kind:
        is_float = a.is_float and b.is_float
        return Value(dtype="float" if is_float else None, transposed=a.transposed or b.transposed)
    is_uint8 = {a.dtype, b.dtype} <= {"mask", "byte", "mask or byte"} and a.dtype != b.dtype
    items = element = None
    if a.items is not None and b.items is not None and len(a.items) == len(b.items):
        items = tuple(map(join, zip(a.items, b.items, strict=True)))
    elif a.kind == "sequence":
        element = join([a.element or a.item(), b.element or b.item()])
    else:
        element = join_given(a.element, b.element)
    return Value(
        a.kind,
        "mask or byte" if is_uint8 else same(a.dtype, b.dtype),
        same(a.rank, b.rank),
        a.transposed or b.transposed,
        same(a.needs_grad, b.needs_grad),
        items,
        element,
        same(a.cls, b.cls),
        a.is_data and b.is_data,
        a.is_column and b.is_column,
        bool(numbers),
        is_zero,
        join_given(a.under_any_key, b.under_any_key),
    )


def join_given(*values: Value | None) -> Value | None:
    """Like `join`, for parts that may be absent."""
    given = [value for value in values if value]
    return join(given) if given else None


def same(a: T | None, b: T | None) -> T | None:
    return a if a == b else None
