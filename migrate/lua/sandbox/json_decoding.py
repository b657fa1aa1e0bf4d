"""Parses JSON for the sandbox's cjson and its like."""

import json
from collections.abc import Callable

from migrate.lua.sandbox.marshalling import to_lua_text


def decode(text: str, null: object, table_from: Callable[[object], object]) -> tuple[object, ...]:
    """Gives true, the Lua value and whether it has a null, or else false and the cause.

    `text` is a Lua string, `null` stands for JSON's, and `table_from` makes a Lua table.
    """
    has_null = False

    def to_lua(value: object) -> object:
        nonlocal has_null
        if value is None:
            has_null = True
            return null
        if isinstance(value, str):
            return to_lua_text(value)
        if isinstance(value, list):
            return table_from([to_lua(item) for item in value])
        if isinstance(value, dict):
            return table_from({to_lua(key): to_lua(item) for key, item in value.items()})
        return value

    source = text.encode("latin-1").decode(errors="surrogateescape")
    try:
        # Lua has one type of number, and cjson allowed a line break inside a string.
        value = to_lua(json.loads(source, parse_int=float, strict=False))
    except (ValueError, RecursionError) as error:
        return False, to_lua_text(str(error))
    return True, value, has_null
