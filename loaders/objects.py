"""What a loaded file holds besides lists, dicts, numbers, strings and tensors."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False, repr=False)
class TorchObject:
    """An instance of a Lua class, or an inert record of a pickled Python one."""

    typename: str
    fields: dict[Any, Any] = field(default_factory=dict)
    version: int = 1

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


@dataclass(eq=False, repr=False)
class LuaFunction:
    """A Lua function, kept as bytes and never run."""

    bytecode: bytes
    upvalues: Any = None

    def __repr__(self) -> str:
        return f"LuaFunction({len(self.bytecode)} bytes)"


class IdentityKey:
    """A table used as a dict key. Lua compares those by identity, and Python cannot hash them."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IdentityKey) and other.value is self.value

    def __repr__(self) -> str:
        return f"IdentityKey(<{type(self.value).__name__}>)"
