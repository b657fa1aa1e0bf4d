"""Layers that take part of a tensor, or extend it, along one axis."""

import torch
import torch.nn.functional as F
from torch import Tensor

from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import Expected, InputHint, freed, shaped
from migrate.shims.layers.axes import axis_from_one, from_either_end, of_rank, with_axis
from migrate.shims.registry import register
from migrate.shims.values import Table


def _resized(hint: InputHint, axis: int, change: int) -> InputHint:
    """The hint with its size on this axis changed by so much."""
    if not isinstance(hint, Expected) or not -len(hint.shape) <= axis < len(hint.shape):
        return hint
    shape = list(hint.shape)
    size = shape[axis]
    shape[axis] = size + change if size and size + change > 0 else None
    return shaped(*shape, ids=hint.ids)


@register("nn.Select")
class Select(Inline):
    """Takes slice `index` of axis `dim`."""

    def __init__(self, dim: int, index: int) -> None:
        super().__init__()
        self.dim = dim
        self.index = index

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(from_either_end(lua.integer("dimension")), from_either_end(lua.integer("index")))

    def forward(self, x: Tensor) -> Tensor:
        return x.select(self.dim, self.index)

    def expects(self, after: InputHint) -> InputHint:
        return with_axis(after, self.dim)


@register("nn.Narrow")
class Narrow(Inline):
    """Keeps `start` up to `stop` on axis `dim`. A `stop` of 0 or less counts from the end."""

    def __init__(self, dim: int, start: int, stop: int) -> None:
        super().__init__()
        self.dim = dim
        self.start = start
        self.stop = stop

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        dim = from_either_end(lua.integer("dimension"))
        offset, length = lua.integer("index"), lua.integer("length", 1)
        if offset > 0 and length != 0:
            return cls(dim, offset - 1, offset - 1 + length if length > 0 else length + 1)
        # A negative offset keeps the start and drops `length` entries from the end.
        if offset < 0 and length >= 0:
            return cls(dim, 0, -length)
        if offset < 0 and offset - length > 2:
            return cls(dim, 0, offset - length - 2)
        raise Unsupported(f"offset {offset} and length {length} leave nothing")

    def forward(self, x: Tensor) -> Tensor:
        if self.stop > 0:
            return x.narrow(self.dim, self.start, self.stop - self.start)
        dropped = self.start - self.stop
        return x.narrow(self.dim, self.start, x.size(self.dim) - dropped) if dropped else x

    def expects(self, after: InputHint) -> InputHint:
        if self.stop > 0:
            return freed(after, self.dim)
        return _resized(after, self.dim, self.start - self.stop)


@register("nn.Index")
class Index(Inline):
    """From `[x, ids]`, takes the slices of axis `dim` at the ids, which count from 1."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(axis_from_one(lua, "dimension"))

    def forward(self, pair: Table) -> Tensor:
        return torch.index_select(pair[0], self.dim, pair[1].long() - 1)

    def expects(self, after: InputHint) -> InputHint:
        # Only the first slice is sure to exist.
        return [of_rank(freed(after, self.dim), max(self.dim + 1, 2)), shaped(None, ids=1)]


@register("nn.MaskedSelect")
class MaskedSelect(Inline):
    """From `[x, mask]`, lists the elements where the mask is not 0. Nothing is broadcast."""

    def forward(self, pair: Table) -> Tensor:
        return torch.masked_select(pair[0], pair[1].reshape_as(pair[0]) != 0)

    def expects(self, after: InputHint) -> InputHint:
        return [shaped(None, None), shaped(None, None, ids=1)]


@register("nn.Padding")
class Padding(Inline):
    """Inserts `abs(amount)` slices of `value` on axis `dim` of a sample.

    They go `inset` slices from the end, or from the start if `amount` is negative.
    """

    def __init__(
        self,
        dim: int,
        amount: int,
        sample_rank: int | None = None,
        value: float = 0.0,
        inset: int = 0,
    ) -> None:
        super().__init__()
        self.dim = dim
        self.amount = amount
        self.sample_rank = sample_rank
        self.value = value
        self.inset = inset

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(
            axis_from_one(lua, "dim"),
            lua.integer("pad"),
            lua.optional_integer("nInputDim"),
            lua.number("value", 0),
            axis_from_one(lua, "index", 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        is_batch = self.sample_rank not in (None, x.dim())
        axis = self.dim + 1 if is_batch else self.dim
        if axis >= x.dim():
            raise ValueError(f"cannot pad axis {axis} of a tensor with {x.dim()} axes")
        if not self.inset:
            return self.padded(x, axis)
        rest = x.size(axis) - self.inset
        if self.amount > 0:
            parts = [self.padded(x.narrow(axis, 0, rest), axis), x.narrow(axis, rest, self.inset)]
        else:
            tail = x.narrow(axis, self.inset, rest)
            parts = [x.narrow(axis, 0, self.inset), self.padded(tail, axis)]
        return torch.cat(parts, dim=axis)

    def padded(self, x: Tensor, axis: int) -> Tensor:
        ends = (0, self.amount) if self.amount > 0 else (-self.amount, 0)
        padding = (0, 0) * (x.dim() - 1 - axis) + ends
        return F.pad(x, padding, value=self.value) if self.value else F.pad(x, padding)

    def expects(self, after: InputHint) -> InputHint:
        return _resized(
            after, self.dim if self.sample_rank is None else self.dim + 1, -abs(self.amount)
        )
