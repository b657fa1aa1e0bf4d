"""Walks a loaded value."""

from collections.abc import Hashable, Iterator

from torch import Tensor

from migrate.loaders.keys import entries
from migrate.loaders.objects import IdentityKey, TorchObject

# The keys that lead from a loaded value to a part of it, with lists counted from 1.
Steps = tuple[Hashable, ...]


def as_list(table: object) -> list[object]:
    """An empty Lua table comes back from the sandbox as a dict."""
    return list(table) if isinstance(table, list) else []


def contents(root: object) -> Iterator[tuple[Steps, object]]:
    """Each table, object and tensor below a value, once, with its shortest path."""
    found: list[tuple[Steps, object]] = [((), root)]
    seen = {id(root)}
    for path, value in found:  # it grows
        yield path, value
        for key, item in entries(value):
            is_whole = isinstance(item, Tensor | TorchObject | dict | list)
            if is_whole and id(item) not in seen and not isinstance(key, IdentityKey):
                seen.add(id(item))
                found.append(((*path, key), item))


def objects_in(root: object) -> list[tuple[Steps, TorchObject]]:
    return [(path, value) for path, value in contents(root) if isinstance(value, TorchObject)]


def tensors_in(root: object) -> list[tuple[Steps, Tensor]]:
    return [(path, value) for path, value in contents(root) if isinstance(value, Tensor)]


def at(root: object, path: Steps) -> object:
    """The part that a path leads to, or None."""
    for step in path:
        root = dict(entries(root)).get(step)
    return root
