"""Short descriptions of loaded values, for people."""

from collections.abc import Sequence
from typing import Any

import torch

from migrate.loaders.objects import IdentityKey, LuaFunction, TorchObject
from migrate.loaders.tensors import is_storage
from migrate.support.text import MAX_TEXT, counted, shortened


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def dimensions(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def describe(value: Any) -> str:
    """One short line, in constant time whatever the value holds."""
    if isinstance(value, IdentityKey):
        return describe(value.value)
    if isinstance(value, torch.Tensor):
        kind = "storage" if is_storage(value) else "tensor"
        return f"{type_name(value.dtype)} {kind} {dimensions(value.shape)}"
    if isinstance(value, dict):
        return f"table of {counted(len(value), 'entry', 'entries')}"
    if isinstance(value, list | tuple | set | frozenset):
        kind = "list" if isinstance(value, list) else type(value).__name__
        return f"{kind} of {counted(len(value), 'item')}"
    if isinstance(value, TorchObject):
        return f"{shortened(value.typename)} object with {counted(len(value.fields), 'field')}"
    if isinstance(value, LuaFunction):
        return f"Lua function of {counted(len(value.bytecode), 'byte')}, never run"
    if isinstance(value, str | bytes):
        return repr(value[:MAX_TEXT]) + ("..." if len(value) > MAX_TEXT else "")
    if isinstance(value, int) and value.bit_length() > 128:
        return f"integer of {value.bit_length():,} bits"
    return repr(value)
