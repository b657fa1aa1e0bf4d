"""Walks a loaded value."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from migrate.loaders.objects import IdentityKey, TorchObject

Steps = tuple[Any, ...]


def entries(value: Any) -> list[tuple[Any, Any]]:
    """The keys and values of an object or a table, with a list counted from 1."""
    items = value.fields if isinstance(value, TorchObject) else value
    if isinstance(items, dict):
        return list(items.items())
    return list(enumerate(items, 1)) if isinstance(items, list) else []


def contents(root: Any) -> Iterator[tuple[Steps, Any]]:
    """Each table, object and tensor below a value, once, with its shortest path."""
    found: list[tuple[Steps, Any]] = [((), root)]
    seen = {id(root)}
    for path, value in found:  # it grows
        yield path, value
        for key, item in entries(value):
            is_whole = isinstance(item, Tensor | TorchObject | dict | list)
            if is_whole and id(item) not in seen and not isinstance(key, IdentityKey):
                seen.add(id(item))
                found.append(((*path, key), item))
