"""Values as Python source."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import torch

from migrate.conversion.ir.layers import CannotConvert


def literal(value: Any, other: Callable[[Any], str] | None = None) -> str:
    """The source of `value`. `other` writes what is not a literal."""
    if isinstance(value, list | tuple):
        items = [literal(item, other) for item in value]
        if isinstance(value, list):
            return f"[{', '.join(items)}]"
        return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
    if isinstance(value, dict):
        entries = [f"{literal(key)}: {literal(item, other)}" for key, item in value.items()]
        return f"{{{', '.join(entries)}}}"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, bool | int | float | str | bytes | torch.dtype | None):
        return repr(value)
    if value is Ellipsis:
        return "..."
    if other is None:
        raise CannotConvert(
            f"a shim was constructed with a {type(value).__name__}, which cannot be written as "
            "code. Give it only literals and child shims."
        )
    return other(value)


def docstring_text(text: str) -> str:
    """Text from a file, made harmless inside a docstring."""
    return "".join(char if char.isprintable() and char not in '\\"' else "?" for char in text)


@functools.cache
def default_arguments(function: Any) -> dict[str, Any]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return {}
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def same(a: Any, b: Any) -> bool:
    """Equal as arguments: 1 is 1.0, but not True."""
    return isinstance(a, bool) == isinstance(b, bool) and bool(a == b)
