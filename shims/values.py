"""What flows between layers, and helpers that are fit to be copied into generated code."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor, nn

# A tensor, a number, or a list of those.
Value = Any
Table = Sequence[Value]


def is_table(value: Value) -> bool:
    return isinstance(value, list | tuple)


def leaves(value: Value) -> Iterator[Value]:
    """Every tensor and number in nested lists, in order."""
    if is_table(value):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def mapped(function: Callable[[Any], Any], value: Value) -> Value:
    """Apply `function` to every tensor and number in nested lists."""
    return [mapped(function, item) for item in value] if is_table(value) else function(value)


def batch_axis(dimension: int, sample_rank: int | None, x: Tensor) -> int:
    """The axis, from 0, that a Lua dimension means: one further if `x` is a batch of samples."""
    if dimension < 0:
        return dimension
    return dimension if sample_rank is not None and x.dim() == sample_rank + 1 else dimension - 1


def forget_within(module: nn.Module) -> None:
    """Drop the state that the recurrent layers inside `module` keep between calls."""
    for child in module.children():
        forget = getattr(child, "forget", None)
        # A hand-written LSTM may have a gate of that name.
        if forget is None or isinstance(forget, nn.Module | Tensor):
            forget_within(child)
        else:
            forget()
