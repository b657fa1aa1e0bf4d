"""Layers that reduce one axis. Torch7 has no 0-d tensors, so a vector reduces to shape (1,)."""

import torch
from torch import Tensor

from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, freed
from migrate.shims.layers.axes import axis_from_one, with_axis
from migrate.shims.registry import register
from migrate.shims.values import Value, batch_axis


class Reduction(Inline):
    """Reduces `dimension`, which counts from 1 within a sample of `sample_rank` axes."""

    def __init__(
        self, dimension: int, sample_rank: int | None = None, keepdim: bool = False
    ) -> None:
        super().__init__()
        self.dimension = dimension
        self.sample_rank = sample_rank
        self.keepdim = keepdim

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        dimension = lua.integer("dimension", 1)
        if dimension == 0:
            raise Unsupported("'dimension' is 0, which names no axis")
        return cls(dimension, lua.optional_integer("nInputDims"), not lua.flag("squeeze", True))

    def along(self, x: Tensor) -> dict[str, Value]:
        """The keywords of the torch reduction."""
        dim = batch_axis(self.dimension, self.sample_rank, x)
        return {"dim": dim, "keepdim": True} if self.keepdim or x.dim() == 1 else {"dim": dim}

    def expects(self, after: InputHint) -> InputHint:
        axis = self.dimension if self.dimension < 0 or self.sample_rank else self.dimension - 1
        return freed(after, axis) if self.keepdim else with_axis(after, axis)


class Sum(Reduction):
    """The sum along one axis."""

    def forward(self, x: Tensor) -> Tensor:
        return x.sum(**self.along(x))


class Mean(Reduction):
    """The mean along one axis."""

    def forward(self, x: Tensor) -> Tensor:
        return x.mean(**self.along(x))


@register("nn.Sum", "nn.Mean")
class SumOrMean(Shim):
    """Picks by `sizeAverage`. A Mean from before that field existed is still a mean."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return (Mean if lua.flag("sizeAverage", lua.typename == "nn.Mean") else Sum).from_lua(lua)


@register("nn.Max")
class Max(Reduction):
    """The maximum along one axis. At a tie the first gets the gradient, unlike with `amax`."""

    def forward(self, x: Tensor) -> Tensor:
        values: Tensor = x.max(**self.along(x))[0]
        return values


@register("nn.Min")
class Min(Reduction):
    """The minimum along one axis. At a tie the first gets the gradient, unlike with `amin`."""

    def forward(self, x: Tensor) -> Tensor:
        values: Tensor = x.min(**self.along(x))[0]
        return values


@register("nn.ArgMax")
class ArgMax(Inline):
    """The position, from 1, of the maximum along axis `dim` of a sample."""

    gives_ids = True

    def __init__(
        self, dim: int, sample_rank: int | None = None, dtype: torch.dtype = torch.int64
    ) -> None:
        super().__init__()
        self.dim = dim
        self.sample_rank = sample_rank
        self.dtype = dtype

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        # dpnn writes 9999 for "never a batch".
        sample_rank = lua.integer("nInputDim", 9999)
        return cls(
            axis_from_one(lua, "dim", 1),
            None if sample_rank == 9999 else sample_rank,
            torch.int64 if lua.flag("asLong", True) else lua.dtype,
        )

    def forward(self, x: Tensor) -> Tensor:
        is_batch = self.sample_rank is not None and x.dim() > self.sample_rank
        axis = self.dim + 1 if is_batch else self.dim
        ids = (x.argmax(axis) if x.dim() > 1 else x.argmax(axis, keepdim=True)) + 1
        return ids if self.dtype == torch.int64 else ids.to(self.dtype)

    def expects(self, after: InputHint) -> InputHint:
        return None
