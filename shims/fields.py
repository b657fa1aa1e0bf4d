"""A checked view of one Lua object's fields, which is all that a shim's `from_lua` sees."""

from __future__ import annotations

from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor, nn

from migrate.loaders.keys import entries, follow
from migrate.loaders.objects import TorchObject
from migrate.loaders.views import is_expanded

if TYPE_CHECKING:
    from migrate.shims.base import Shim
    from migrate.shims.builder import Builder

Module = TypeVar("Module", bound=nn.Module)

_REQUIRED: Any = object()

# What `Fields.require` can ask of a field.
Requirement = (
    bool
    | int
    | float
    | str
    | tuple[int | None, ...]
    | list[int]
    | frozenset[int | float | str]
    | set[int | float | str]
    | EllipsisType
    | None
)


class Unsupported(Exception):
    """Raised by `from_lua` for fields that it cannot honour. The builder adds the place."""


def as_list(table: Any) -> list[Any]:
    """The items 1..n of a Lua table, which may be empty or have other keys too."""
    if isinstance(table, list | tuple):
        return list(table)
    if not isinstance(table, dict):
        raise Unsupported(f"it has a {type(table).__name__} where a list belongs")
    items: list[Any] = []
    while len(items) + 1 in table:
        items.append(table[len(items) + 1])
    return items


def _meets(value: object, wanted: Requirement) -> bool:
    if wanted is ...:
        return value is not None and value is not False
    if isinstance(wanted, set | frozenset):
        return isinstance(value, dict | list) and {key for key, _ in entries(value)} == wanted
    if isinstance(value, Tensor) and isinstance(wanted, tuple):
        shape = value.shape if value.numel() else ()
        pairs = zip(shape, wanted, strict=False)
        return len(shape) == len(wanted) and all(size in (None, own) for own, size in pairs)
    if isinstance(value, Tensor):
        return isinstance(wanted, list) and value.tolist() == wanted
    if isinstance(value, TorchObject):
        return wanted == f"<{value.typename}>"
    return isinstance(value, bool) == isinstance(wanted, bool) and value == wanted


class Fields:
    """The fields of a saved layer. A getter without a default refuses a missing field."""

    def __init__(self, source: TorchObject, path: str, builder: Builder) -> None:
        self._source = source
        self._path = path
        self._builder = builder

    @property
    def typename(self) -> str:
        return self._source.typename

    @property
    def version(self) -> int:
        return self._source.version

    @property
    def dtype(self) -> torch.dtype:
        """The type of the model's parameters."""
        return self._builder.weights.dtype

    @property
    def mixes_types(self) -> bool:
        """Whether float32 parameters of this model were widened to match its float64 ones."""
        return self._builder.mixes_types

    def __contains__(self, name: str) -> bool:
        """Whether the field is set. An empty tensor, as `clearState` leaves, is not."""
        value = self._get(name)
        return value is not None and not (isinstance(value, Tensor) and value.numel() == 0)

    def _get(self, name: str) -> Any:
        """A dotted name leads into tables and objects, with lists counted from 1."""
        is_path = isinstance(name, str) and "." in name and name not in self._source
        return follow(self._source, name) if is_path else self._source.get(name)

    def raw(self, name: str, default: Any = _REQUIRED) -> Any:
        """The field as it was loaded."""
        if name in self:
            return self._get(name)
        if default is _REQUIRED:
            raise Unsupported(f"it lacks the field {name!r}")
        return default

    def require(self, wanted: dict[str, Requirement]) -> None:
        """Refuse a layer whose fields are not as the code was written for.

        None is nil and `...` anything else. A tuple is a tensor's shape, with None for any size.
        A list is a storage's content, a set a table's keys, and "<nn.Tanh>" an object's class.
        """
        for name, requirement in wanted.items():
            if not _meets(self._get(name), requirement):
                raise Unsupported(f"this translation is for {name} = {requirement!r}")

    def flag(self, name: str, default: bool = False) -> bool:
        """True unless false, as in Lua, where 0 is true."""
        return self.raw(name, default) is not False

    def number(self, name: str, default: float = _REQUIRED) -> float:
        return float(self._checked(name, self.raw(name, default), int | float, "a number"))

    def integer(self, name: str, default: int = _REQUIRED) -> int:
        return self._whole(name, self.raw(name, default))

    def optional_integer(self, name: str) -> int | None:
        return self.integer(name) if self.flag(name) else None

    def integers(self, name: str) -> tuple[int, ...]:
        """A Lua list, storage or tensor of whole numbers."""
        value = self.raw(name)
        items = self.tensor(name).flatten().tolist() if isinstance(value, Tensor) else value
        return tuple(self._whole(name, item) for item in as_list(items))

    def text(self, name: str, default: str = _REQUIRED) -> str:
        return str(self._checked(name, self.raw(name, default), str, "text"))

    def tensor(self, name: str) -> Tensor:
        """A view of the file. Never change it; hand it, or what you make of it, to `fill`."""
        tensor: Tensor = self._checked(name, self.raw(name), Tensor, "a tensor")
        if is_expanded(tensor):
            raise Unsupported(f"{name!r} claims {tensor.numel():,} elements but stores far fewer")
        self._builder.weights.note_read(tensor)
        return tensor

    def optional_tensor(self, name: str) -> Tensor | None:
        return self.tensor(name) if name in self else None

    def buffer_dtype(self, name: str) -> torch.dtype:
        """The type of one of the layer's buffers, which keeps it even when empty."""
        buffer = self._source.get(name)
        if isinstance(buffer, list) and buffer:
            buffer = buffer[0]
        return buffer.dtype if isinstance(buffer, Tensor) else self.dtype

    def child(self, name: str) -> Shim:
        """The shim of the module in this field."""
        return self.build(self.raw(name), name.replace("modules.", ""))

    def parent(self, typename: str) -> Shim:
        """The shim that these fields give as the stock class that this one extends."""
        return self.build(TorchObject(typename, self._source.fields, self.version), "parent")

    def children(self, name: str = "modules") -> list[Shim]:
        """The shims of the list of modules in this field."""
        prefix = "" if name == "modules" else f"{name}."
        items = as_list(self.raw(name))
        return [self.build(item, f"{prefix}{i}") for i, item in enumerate(items, 1)]

    def build(self, source: Any, step: str, name: Any = None) -> Shim:
        """The shim of a module found some other way. `step` extends the path."""
        return self._builder.build(self._object(source, step), self._below(step), name)

    def inside(self, name: str, source: Any = None) -> Fields:
        """The fields of an object in this one, to read its weights without building it."""
        found = self.raw(name) if source is None else source
        return Fields(self._object(found, name), self._below(name), self._builder)

    def fill(self, module: Module, /, **tensors: Tensor | None) -> Module:
        """Give `module` its parameters and buffers by name, reshaped to fit, keeping ties."""
        for name, tensor in tensors.items():
            if tensor is not None:
                self._builder.weights.assign(module, name, tensor)
        return module

    def is_transpose_of_parameter(self, tensor: Tensor) -> bool:
        """Whether an earlier layer has this matrix, transposed, as a parameter."""
        return tensor.dim() == 2 and self._builder.weights.knows_transpose(tensor)

    def warn(self, text: str) -> None:
        """Tell the user something about this layer, in a warning and in the report."""
        self._builder.warn(self.typename, self._path, text)

    def _below(self, step: str) -> str:
        return f"{self._path}.{step}" if self._path else step

    def _object(self, value: Any, name: str) -> TorchObject:
        found: TorchObject = self._checked(name, value, TorchObject, "a module")
        return found

    def _whole(self, name: str, value: Any) -> int:
        if not float(self._checked(name, value, int | float, "a number")).is_integer():
            raise Unsupported(f"{name!r} is {value}, not a whole number")
        return int(value)

    @staticmethod
    def _checked(name: str, value: Any, kind: Any, wanted: str) -> Any:
        if isinstance(value, bool) or not isinstance(value, kind):
            raise Unsupported(f"{name!r} is a {type(value).__name__}, not {wanted}")
        return value
