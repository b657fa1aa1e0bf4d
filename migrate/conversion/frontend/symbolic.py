"""The values that shims run on while they are traced. Each carries an example of itself."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import torch
import torch.nn.functional as F

from migrate.conversion.ir.literals import default_arguments, same
from migrate.conversion.ir.nodes import Op, Variable
from migrate.shims.lowering import Stock, Symbolic
from migrate.shims.values import Value

if TYPE_CHECKING:
    from migrate.conversion.frontend.tracer import Tracer

_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "matmul": "@",
    "and": "&",
    "or": "|",
}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


class NotTraceable(Exception):
    """The code depends on more than ranks, so its class has to be copied."""


class Recorded(Symbolic):
    tracer: Tracer
    variable: Variable
    example: Value

    def example_shape(self) -> tuple[int, ...]:
        self.tracer.depends_on_rank = True
        return tuple(self.example.shape)

    def record(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Value:
        if isinstance(function, Stock):
            return self.tracer.call_stock(function, args, kwargs)
        op = Op("function", function.__name__, function)
        return self.tracer.apply(op, function, args, kwargs)

    def remark(self, text: str) -> None:
        self.tracer.remark(text)


class Traced(Recorded):
    """A tensor, or a size or other value that comes from one."""

    def __init__(self, tracer: Tracer, variable: Variable, example: Value) -> None:
        self.tracer = tracer
        self.variable = variable
        self.example = example

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Value:
        name = _function_names().get(func)
        if name is None:
            raise NotTraceable(f"{func} has no public name")
        kwargs = without_defaults(func, kwargs or {})
        return _find_tracer([args, list(kwargs.values())]).apply(
            Op("function", name), func, args, kwargs
        )

    def dim(self) -> int:
        return len(self.example_shape())

    @property
    def ndim(self) -> int:
        return self.dim()

    @property
    def shape(self) -> tuple[Value, ...]:
        return tuple(self.size(axis) for axis in range(self.dim()))

    def reshape_as(self, other: Traced) -> Value:
        is_alike = self.example.shape == other.example.shape
        if other is self or (is_alike and self.tracer.may_drop_reshape()):
            # Inputs of other ranks would be broadcast, where Torch7 paired their elements.
            self.tracer.depends_on_rank |= self.tracer.has_several_inputs and other is not self
            # A new object, since containers tell buffers apart by identity.
            return Traced(self.tracer, self.variable, self.example)
        return self._call_method("reshape_as", other)

    view_as = reshape_as

    def __getattr__(self, name: str) -> Value:
        if name.startswith("_"):
            raise AttributeError(name)
        if name.endswith("_") or name in ("data", "item", "tolist"):
            raise NotTraceable(f"{name} changes a tensor or reads its values")
        if callable(getattr(self.example, name)):
            return functools.partial(self._call_method, name)
        return self.tracer.apply(Op("attribute", name), operator.attrgetter(name), (self,), {})

    def _call_method(self, name: str, /, *args: Value, **kwargs: Value) -> Value:
        method = getattr(type(self.example), name)
        return self.tracer.apply(Op("method", name), method, (self, *args), kwargs)

    def __getitem__(self, index: Value) -> Value:
        return self.tracer.apply(Op("index"), operator.getitem, (self, index), {})

    def __neg__(self) -> Value:
        return self.tracer.apply(Op("operator", "-"), operator.neg, (self,), {})

    def __invert__(self) -> Value:
        return self.tracer.apply(Op("operator", "~"), operator.invert, (self,), {})

    def _needs_a_value(self, *_: Any) -> NoReturn:
        raise NotTraceable("it depends on a size or a value")

    __bool__ = __index__ = __float__ = __len__ = __iter__ = __setitem__ = _needs_a_value


def _binary(name: str, symbol: str, reflected: bool = False) -> Callable[[Traced, Value], Value]:
    def method(self: Traced, other: Value) -> Value:
        args = (other, self) if reflected else (self, other)
        return self.tracer.apply(Op("operator", symbol), getattr(operator, f"__{name}__"), args, {})

    return method


for _name, _symbol in {**_OPERATORS, **_COMPARISONS}.items():
    setattr(Traced, f"__{_name}__", _binary(_name, _symbol))
for _name, _symbol in _OPERATORS.items():
    setattr(Traced, f"__r{_name}__", _binary(_name, _symbol, reflected=True))


class FixedList(list[Value]):
    """A list that exists in the generated code too, and always has this length."""

    def __init__(self, items: list[Value], variable: Variable, example: Value) -> None:
        super().__init__(items)
        self.variable = variable
        self.example = example

    def __getattr__(self, name: str) -> Value:
        """The fields of what `torch.max` and its like return."""
        fields = getattr(type(self.example), "__match_args__", ())
        if name not in fields:
            raise AttributeError(name)
        return self[fields.index(name)]


class OpenList(Recorded, list[Value]):
    """A list whose length depends on the input. Only containers may count or walk it."""

    def __init__(self, tracer: Tracer, items: list[Value], variable: Variable, example: Value):
        super().__init__(items)
        self.tracer = tracer
        self.variable = variable
        self.example = example

    def __iter__(self) -> Iterator[Value]:
        self.tracer.require_container()
        return super().__iter__()

    def __reversed__(self) -> Iterator[Value]:
        self.tracer.require_container()
        return super().__reversed__()

    def __len__(self) -> int:
        self.tracer.require_container()
        return super().__len__()

    def __getitem__(self, index: Value) -> Value:
        if isinstance(index, int) and index >= 0:
            return super().__getitem__(index)
        return self.tracer.apply(Op("index"), operator.getitem, (self, index), {}, open_ended=True)

    def __add__(self, other: Value) -> Value:
        return self._concatenate(self, other)

    def __radd__(self, other: Value) -> Value:
        return self._concatenate(other, self) if other else self

    def _concatenate(self, *parts: Value) -> Value:
        op = Op("concatenate")
        return self.tracer.apply(op, lambda a, b: [*a, *b], parts, {}, open_ended=True)


class Untraceable:
    """Stands in for `self.training`, which generated code must not freeze."""

    def __bool__(self) -> NoReturn:
        raise NotTraceable("it depends on the training mode")


def without_defaults(function: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    defaults = default_arguments(function)
    return {
        name: value
        for name, value in kwargs.items()
        if name not in defaults or isinstance(value, Symbolic) or not same(value, defaults[name])
    }


def _find_tracer(values: Value) -> Tracer:
    pending = [values]
    while not isinstance(value := pending.pop(), Recorded):
        pending += value if isinstance(value, list | tuple) else []
    return value.tracer


@functools.cache
def _function_names() -> dict[Any, str]:
    spaces = {"torch.special": torch.special, "torch.linalg": torch.linalg, "F": F, "torch": torch}
    return {
        value: f"{prefix}.{name}"
        for prefix, space in spaces.items()
        for name, value in sorted(vars(space).items(), key=lambda entry: -len(entry[0]))
        if inspect.isroutine(value) and not name.startswith("_")
        # These exist in both, and are known by their name in F.
        if not (space is torch and value is vars(F).get(name))
    }
