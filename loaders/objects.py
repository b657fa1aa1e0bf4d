"""What a loaded file holds besides lists, dicts, numbers, strings and tensors."""

import math
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False, repr=False)
class TorchObject:
    """An instance of a Lua class, or an inert record of a pickled Python one."""

    typename: str
    fields: dict[Any, Any] = field(default_factory=dict)
    version: int = 1
    # What a class wrote besides its fields, such as the GPU list of nn.DataParallelTable.
    extras: list[Any] = field(default_factory=list)

    def __getitem__(self, key: Any) -> Any:
        return self.fields[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.fields[key] = value

    def __contains__(self, key: Any) -> bool:
        return key in self.fields

    def get(self, key: Any, default: Any = None) -> Any:
        return self.fields.get(key, default)

    def __repr__(self) -> str:
        return f"TorchObject({self.typename!r}, {len(self.fields)} fields)"


class PickledObject(TorchObject):
    """The record of a pickled instance. `extras` holds the arguments of its constructor."""


class TdsHash(dict[Any, Any]):
    """A tds.Hash. It is a dict whatever its keys are."""


class TdsVec(list[Any]):
    """A tds.Vec."""


@dataclass(eq=False, repr=False)
class LuaFunction:
    """A Lua function, kept as bytes and never run."""

    bytecode: bytes
    upvalues: Any = None
    # Since April 2015 each upvalue is a table of `name` and `value`; before, it is the bare value.
    named_upvalues: bool = True

    def __repr__(self) -> str:
        return f"LuaFunction({len(self.bytecode)} bytes)"


class IdentityKey:
    """A table used as a dict key. Lua compares those by identity, and Python cannot hash them.

    It also wraps `true` in a table that has the key 1, and `false` beside 0: Python takes those
    for the same key.
    """

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IdentityKey) and other.value is self.value

    def __repr__(self) -> str:
        return f"IdentityKey(<{type(self.value).__name__}>)"


def text_or_bytes(raw: bytes | bytearray) -> str | bytes:
    """Lua and Python 2 strings declare no encoding: valid UTF-8 is text, and the rest is not."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return bytes(raw)


def plain_number(number: float) -> int | float:
    """A whole Lua number as an int. -0.0 would lose its sign, and 1e30 is no count of anything."""
    if number.is_integer() and -(2.0**53) <= number <= 2.0**53:
        return int(number) if number or math.copysign(1, number) > 0 else number
    return number


def has_list_keys(table: dict[Any, Any]) -> bool:
    """Whether the keys are exactly 1..n, for an n of at least 1."""
    count = len(table)
    return (
        count in table
        and all(map(table.__contains__, range(1, count)))
        and bool not in map(type, table)
    )


def add_boolean_keys(table: dict[Any, Any], booleans: dict[bool, Any]) -> None:
    """Add the entries under true and false without overwriting those under 1 and 0."""
    for key, value in booleans.items():
        table[IdentityKey(key) if key in table else key] = value
