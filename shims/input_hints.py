"""Hints about a layer's input, from which the converter finds an input for the whole model."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import TypeAlias


@dataclass(frozen=True)
class Expected:
    """A tensor. None in `shape` is a free size, and an empty `shape` an unknown rank."""

    shape: tuple[int | None, ...] = ()
    # If the tensor holds ids or labels, the highest one. They count from 1.
    ids: int | None = None


InputHint: TypeAlias = "Expected | list[InputHint] | None"

# Bounds the work on models that double their tables at every layer.
MAX_TABLE_DEPTH = 6


def shaped(*shape: int | None, ids: int | None = None) -> Expected:
    """`shaped(None, 3, None, None)` is a batch of colour images."""
    return Expected(shape, ids)


def has_ids(hint: InputHint) -> bool:
    return any(map(has_ids, hint)) if isinstance(hint, list) else bool(hint and hint.ids)


def item_of(hint: InputHint, index: int) -> InputHint:
    return hint[index] if isinstance(hint, list) and index < len(hint) else None


def freed(hint: InputHint, *axes: int) -> InputHint:
    """The hint without its sizes on these axes, for a layer that changes them."""
    if not isinstance(hint, Expected) or not hint.shape:
        return hint
    rank = len(hint.shape)
    free = {axis % rank for axis in axes if -rank <= axis < rank}
    shape = tuple(None if axis in free else size for axis, size in enumerate(hint.shape))
    return Expected(shape, hint.ids)


def merged(first: InputHint, second: InputHint, depth: int = 0) -> InputHint:
    """What two readers of one value expect together. Where they differ, the surer one wins."""
    if first is None or second is None or first is second or depth > MAX_TABLE_DEPTH:
        return second if first is None else first
    if isinstance(first, list) and isinstance(second, list):
        return [merged(a, b, depth + 1) for a, b in zip_longest(first, second)]
    if isinstance(first, list) or isinstance(second, list):
        return first if isinstance(first, list) else second
    ids = min(filter(None, (first.ids, second.ids)), default=None)
    if len(first.shape) != len(second.shape):
        return Expected(max(first.shape, second.shape, key=_certainty), ids)
    return Expected(tuple(a or b for a, b in zip(first.shape, second.shape, strict=True)), ids)


def _certainty(shape: tuple[int | None, ...]) -> tuple[bool, int]:
    return any(shape), len(shape)
