"""Layers that change the element type. A CUDA type stands for its CPU type, never for a move."""

import torch
from torch import Tensor

from migrate.loaders.objects import LuaFunction
from migrate.loaders.t7.parser import TENSOR_CLASSES
from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.layers.tables import Identity
from migrate.shims.lowering import dtype_of
from migrate.shims.registry import register
from migrate.shims.values import Value, mapped

_CAST_METHODS = {torch.float32: "float", torch.float64: "double", torch.int64: "long"}


def cast_to(x: Value, dtype: torch.dtype) -> Value:
    """`x.to(dtype)`, spelled as a person would."""
    return getattr(x, _CAST_METHODS[dtype])() if dtype in _CAST_METHODS else x.to(dtype)


def named_dtype(typename: str) -> torch.dtype:
    """The type of the elements of a class such as "torch.CudaTensor"."""
    if typename not in TENSOR_CLASSES:
        raise Unsupported(f"it casts to {typename!r}, which is no tensor class")
    return TENSOR_CLASSES[typename]


def cast_layer(dtype: torch.dtype, lua: Fields) -> Shim:
    """The layer for a cast that Torch7 made, now that half and mixed types are widened."""
    if dtype.is_floating_point:
        dtype = torch.promote_types(dtype, lua.dtype if lua.mixes_types else torch.float32)
    return CastToModelType(dtype) if dtype == lua.dtype else Cast(dtype)


@register("nn.Copy")
class Cast(Inline):
    """Gives every tensor the type `dtype`."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        # Between equal types, the constructor replaces the method with one that copies nothing.
        if isinstance(lua.raw("updateOutput", None), LuaFunction):
            return Identity.from_lua(lua)
        if lua.buffer_dtype("gradInput") == lua.buffer_dtype("output") == lua.dtype:
            return PlainCopy.from_lua(lua)
        return cast_layer(lua.buffer_dtype("output"), lua)

    def forward(self, x: Value) -> Value:
        return mapped(lambda tensor: tensor.to(self.dtype), x)

    def lower(self, x: Value) -> Value:
        return mapped(lambda tensor: cast_to(tensor, self.dtype), x)


class CastToModelType(Shim):
    """Gives every tensor the type of the model's parameters."""

    like: Tensor

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.register_buffer("like", torch.empty(0, dtype=dtype), persistent=False)

    def forward(self, x: Value) -> Value:
        return mapped(lambda tensor: tensor.to(self.like.dtype), x)

    def lower(self, x: Value) -> Value:
        return mapped(lambda tensor: cast_to(tensor, self.like.dtype), x)


class PlainCopy(CastToModelType):
    """A copy that was there to protect its input or to reach a GPU, though it casts as well."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        copy: Shim = cls(lua.dtype)
        return copy

    def lower(self, x: Value) -> Value:
        # A cast that does nothing would only stop the converted model from changing its type.
        return x if dtype_of(x) == self.like.dtype else super().lower(x)
