"""The numbers in a statement that are settings, as a scale is, and not structure, as an axis is."""

from collections.abc import Callable
from typing import Any

from migrate.conversion.ir.nodes import Op, Operand, Statement

_CONSTANTS = {"*": "scale", "/": "divisor", "+": "offset", "-": "offset"}
_SHAPING = [Op("method", name) for name in ("reshape", "view", "expand")]


def settings(statement: Statement) -> dict[str, Any]:
    """Each by a name that ends in its position."""
    found: dict[str, Any] = {}
    with_settings(statement, found.__setitem__)
    return found


def with_settings(statement: Statement, change: Callable[[str, Any], Any]) -> list[Operand]:
    """The arguments, with `change(name, value)` in place of each setting."""

    def changed(name: str, items: Any, kind: type) -> list[Operand]:
        # A size of -1 is left for torch to work out.
        return [
            change(f"{name}{i}", x) if type(x) is kind and (name, x) != ("size", -1) else x
            for i, x in enumerate(items)
        ]

    callee, args = statement.callee, statement.args
    if isinstance(callee, Op) and callee.kind == "operator" and callee.name in _CONSTANTS:
        return changed(_CONSTANTS[callee.name], args, float)
    if callee == Op("function", "F.pad") and len(args) > 1 and type(args[1]) is tuple:
        return [args[0], tuple(changed("pad_width", args[1], int)), *args[2:]]
    if callee == Op("method", "narrow"):
        return [*args[:2], *changed("start", args[2:3], int), *changed("size", args[3:], int)]
    return changed("size", args, int) if callee in _SHAPING else args
