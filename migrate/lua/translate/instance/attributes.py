"""The attributes that the translated class may get, and what it requires of the saved fields."""

import ast
import enum
from dataclasses import dataclass
from types import EllipsisType

from torch import Tensor, nn

from migrate.loaders.objects import TorchObject
from migrate.loaders.tensors import is_storage
from migrate.lua.contents import Steps
from migrate.lua.ir.expressions import own_field
from migrate.lua.translate.examples import Examples
from migrate.lua.translate.program import Attribute, Role
from migrate.lua.translate.values import Value, Variable
from migrate.shims.base import TOOL_HOOKS
from migrate.shims.fields import Requirement
from migrate.support.python_source import snake_case

_RESERVED = {*dir(nn.Module), *TOOL_HOOKS, "training", "forget", "origin", "constructed_with"}


class Shared(enum.Enum):
    """The first step of a path that leads to what all layers share, and not into this one."""

    GLOBAL = enum.auto()
    # The identity of the variable and its name come next.
    UPVALUE = enum.auto()


def is_shared(path: Steps) -> bool:
    return bool(path) and isinstance(path[0], Shared)


def words_of(path: Steps) -> list[str]:
    """The steps by which the author knows a field."""
    if is_shared(path):
        path = path[2:] if path[0] is Shared.UPVALUE else path[1:]
    return [str(step) for step in path if step != "modules"]


@dataclass
class Field:
    """A slot that outlives a call."""

    path: Steps
    slot: Variable
    saved: object
    # What it held when the call started, and if it is carried, the attribute that has that.
    first: Value
    attribute: str | None = None


class Attributes(dict[str, Attribute]):
    def __init__(self, examples: Examples) -> None:
        super().__init__()
        self._examples = examples

    def add(self, attribute: Attribute, example: object, wanted: str = "") -> ast.Attribute:
        name = snake_case(wanted or "_".join(words_of(attribute.path)))
        while name in self or name in _RESERVED:
            name += "_"
        self[name] = attribute
        setattr(self._examples.layer, name, example)
        return own_field(name)

    def add_initial(
        self, path: Steps, saved: object, example: object, *, holds_tensor: bool
    ) -> ast.Attribute:
        """One that starts as the file has it, or as the loaded code does."""
        is_read = not is_shared(path)
        if is_read and isinstance(saved, Tensor) and saved.numel():
            return self.add(Attribute(Role.TENSOR, path, saved), example)
        if is_read and type(saved) in (int, float, str):
            return self.add(Attribute(Role.PLAIN, path, saved), example)
        return self.add(Attribute(Role.CONSTANT, path, saved, holds_tensor), example)


def requirement_for(saved: object) -> Requirement:
    """What another instance must have in a field that the Lua has read."""
    if isinstance(saved, Tensor):
        if is_storage(saved):
            return saved.tolist()
        return tuple(1 if size == 1 else None for size in saved.shape) if saved.numel() else ()
    if isinstance(saved, TorchObject):
        return f"<{saved.typename}>"
    if saved is None or isinstance(saved, bool | str):
        return saved
    present: EllipsisType = ...
    return present
