"""What a shim's `stock` and `lower` use to describe their generated code."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from torch import nn

from migrate.shims.values import Value, is_table

Function = TypeVar("Function", bound=Callable[..., Any])


class Symbolic:
    """The converter's stand-in for a tensor, or for a list whose length depends on the input.

    Torch calls on it are recorded as code.
    """

    example: Value

    def example_shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def record(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Value:
        raise NotImplementedError

    def remark(self, text: str) -> None:
        """Add a note about the current layer to the conversion report."""
        raise NotImplementedError


class Stock:
    """A `torch.nn` module, given as its constructor call: `Stock(nn.Linear, 4, 2, bias=False)`.

    It takes the shim's parameters and buffers by name. `lower` may return it, or call it on
    symbolic values. Default arguments are left out of the code.
    """

    def __init__(self, module_class: type[nn.Module], *args: Any, **kwargs: Any) -> None:
        self.module_class = module_class
        self.args = args
        self.kwargs = kwargs
        self.weights_holder: nn.Module | None = None

    def with_weights_of(self, module: nn.Module) -> "Stock":
        """Take the parameters of this module instead of the shim's."""
        self.weights_holder = module
        return self

    def __call__(self, x: Symbolic, *args: Value, **kwargs: Value) -> Value:
        return x.record(self, (x, *args), kwargs)


def sizes(x: Value) -> tuple[int, ...]:
    """The shape of `x` on the converter's example, for `lower` to choose a form by.

    The chosen code must be right, or fail loudly, at other sizes too. Never write these into it.
    """
    return x.example_shape() if isinstance(x, Symbolic) else tuple(x.shape)


def example_of(x: Value) -> Value:
    """What stands for `x` in the converter's example. Code that it chooses must suit any rank."""
    if isinstance(x, Symbolic):
        return x.example
    return [example_of(item) for item in x] if is_table(x) else x


def dtype_of(x: Value) -> Any:
    """The element type of `x` on the converter's example."""
    return example_of(x).dtype


def compact(values: tuple[int, ...]) -> int | tuple[int, ...]:
    """`3` for `(3, 3)`, as a person would write it."""
    return values[0] if len(set(values)) == 1 else values


def standalone(function: Function) -> Function:
    """Mark a function that generated code calls by name: it is copied instead of traced."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        symbolic = _first_symbolic(args)
        if symbolic is None:
            return function(*args, **kwargs)
        return symbolic.record(function, args, kwargs)

    return cast(Function, call)


def _first_symbolic(value: Value) -> Symbolic | None:
    if isinstance(value, Symbolic):
        return value
    for item in value if is_table(value) else ():
        if (found := _first_symbolic(item)) is not None:
            return found
    return None
