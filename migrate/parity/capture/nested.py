"""The tensors inside the lists, tuples and dicts that layers take and give."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from migrate.loaders.keys import step_name


def tensors_in(value: Any) -> list[Tensor]:
    """In order. Dicts go by sorted key, since Lua and Python 2 keep no order."""
    return list(_tensors(value))


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict):
        for key in sorted(value, key=str):
            yield from _tensors(value[key])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)


def with_tensors(value: Any, tensors: list[Tensor]) -> Any:
    """`value` with these in the places of `tensors_in(value)`."""
    supply = iter(tensors)
    return map_tensors(lambda _: next(supply), value)


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if not tensors_in(value):
        return value
    if isinstance(value, dict):
        mapped = copy.copy(value)
        for key in sorted(value, key=str):
            mapped[key] = map_tensors(function, value[key])
        return mapped
    items = [map_tensors(function, item) for item in value]
    return getattr(type(value), "_make", type(value))(items)


def numbers_as_tensors(value: Any) -> Any:
    """A Lua criterion gives a number where PyTorch gives a 0-d tensor."""
    if isinstance(value, list | tuple):
        return [numbers_as_tensors(item) for item in value]
    return torch.tensor(value, dtype=torch.float64) if isinstance(value, int | float) else value


def leaves_by_path(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """All that is no list or dict, with a path such as `output/0`. Positions count from 0."""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            step = key if isinstance(key, str) else step_name(key)
            yield from leaves_by_path(item, f"{path}/{step}" if path else step)
    else:
        yield path, value


def as_tensor(value: Tensor | float) -> Tensor:
    """A Lua number keeps all its digits."""
    if isinstance(value, Tensor):
        return value.detach().to_dense()
    return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else torch.long)
