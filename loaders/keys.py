"""Dotted paths into a loaded value, as `--key` takes them. List positions count from 1."""

from collections.abc import Iterable
from typing import Any

from migrate.loaders.describe import describe
from migrate.loaders.objects import TorchObject
from migrate.support.text import shortened


def entries(value: Any) -> Iterable[tuple[Any, Any]]:
    table = value.fields if isinstance(value, TorchObject) else value
    if isinstance(table, dict):
        return table.items()
    return enumerate(table, 1) if isinstance(table, list | tuple) else ()


def step_name(step: Any) -> str:
    if isinstance(step, str):
        return shortened(step, 200)
    return describe(step) if isinstance(step, int | float | bytes) else f"<{describe(step)}>"


def joined(key: str, step: Any) -> str:
    return f"{key}.{step_name(step)}" if key else step_name(step)


def follow(value: Any, key: str) -> Any:
    """The value at `key`, or None. A step may have dots of its own, as state dicts do.

    A container's `modules` may be left out: "3.2" is `model:get(3):get(2)`.
    """
    while key:
        if isinstance(value, TorchObject) and key[0].isdigit() and "modules" in value:
            value = value["modules"]
        steps = ((step_name(step), item) for step, item in entries(value))
        matches = [(name, item) for name, item in steps if f"{key}.".startswith(f"{name}.")]
        if not matches:
            return None
        name, value = max(matches, key=lambda match: len(match[0]))
        key = key[len(name) + 1 :]
    return value
