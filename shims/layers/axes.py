"""Layers that add, remove, merge or exchange axes."""

import torch
from torch import Tensor, nn

from migrate.shims.base import Buffering, Inline, Sharing, Shim
from migrate.shims.fields import Fields, Unsupported, as_list
from migrate.shims.input_hints import Expected, InputHint, shaped
from migrate.shims.lowering import Stock, compact, sizes
from migrate.shims.registry import register
from migrate.shims.values import Value, batch_axis

# Bounds a hint that is made from a number in the file.
MAX_HINTED_RANK = 8


def axis_from_one(lua: Fields, name: str, default: int | None = None) -> int:
    """The axis, from 0, in a field that Torch7 reads only as counting up from 1."""
    dimension = lua.integer(name) if default is None else lua.integer(name, default)
    if dimension < 1:
        raise Unsupported(f"{name!r} is {dimension}, which names no axis")
    return dimension - 1


def from_either_end(position: int) -> int:
    """A Lua position, which counts from 1 or back from -1, as a Python index."""
    if position == 0:
        raise Unsupported("it has a position of 0, and Torch7 counts from 1")
    return position if position < 0 else position - 1


def with_axis(hint: InputHint, axis: int, size: int | None = None) -> InputHint:
    """The hint with one more axis, for a layer that removes it."""
    if not isinstance(hint, Expected) or not hint.shape:
        return hint if isinstance(hint, Expected) else None
    shape = list(hint.shape)
    shape.insert(axis if axis >= 0 else len(shape) + 1 + axis, size)
    return shaped(*shape, ids=hint.ids)


def without_axis(hint: InputHint, axis: int) -> InputHint:
    """The hint with one axis fewer, for a layer that adds it."""
    if not isinstance(hint, Expected):
        return None
    return shaped(*hint.shape[:axis], *hint.shape[axis + 1 :], ids=hint.ids)


def of_rank(hint: InputHint, rank: int) -> InputHint:
    """The hint if it has a shape, else free sizes of this rank."""
    if isinstance(hint, Expected) and hint.shape:
        return hint
    ids = hint.ids if isinstance(hint, Expected) else None
    return shaped(*[None] * min(rank, MAX_HINTED_RANK), ids=ids)


@register("nn.Squeeze")
class Squeeze(Inline):
    """Removes axis `dim` of a sample if its size is 1, or all such axes. One always remains.

    A batch of samples with `sample_rank` axes keeps its batch axis.
    """

    sharing = "views"

    def __init__(self, dim: int | None = None, sample_rank: int | None = None) -> None:
        super().__init__()
        self.dim = dim
        self.sample_rank = sample_rank

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        dim = axis_from_one(lua, "dim") if lua.flag("dim") else None
        return cls(dim, lua.optional_integer("numInputDims"))

    def forward(self, x: Tensor) -> Tensor:
        if self.dim is not None:
            return x if x.dim() == 1 else x.squeeze(batch_axis(self.dim + 1, self.sample_rank, x))
        squeezed: Tensor = torch.atleast_1d(x.squeeze())
        if x.dim() - 1 == self.sample_rank and x.size(0) == 1:
            return squeezed.unsqueeze(0)
        return squeezed

    def lower(self, x: Value) -> Value:
        if self.dim is not None:
            return super().lower(x)
        shape = sizes(x)
        axes = [axis for axis, size in enumerate(shape) if size == 1]
        # One axis is always left, and a known batch axis stays as well.
        axes = axes[1:] if len(axes) == len(shape) else axes
        if len(shape) - 1 == self.sample_rank and shape[0] == 1:
            axes = axes[1:]
        return x.squeeze(compact(tuple(axes))) if axes else x

    def expects(self, after: InputHint) -> InputHint:
        if self.dim is None:
            return None
        return with_axis(after, self.dim + 1 if self.sample_rank else self.dim, 1)


@register("nn.Unsqueeze")
class Unsqueeze(Inline):
    """Inserts an axis of size 1 at `dim`, counted within the last `sample_rank` axes."""

    sharing = "views"

    def __init__(self, dim: int, sample_rank: int | None = None) -> None:
        super().__init__()
        self.dim = dim
        self.sample_rank = sample_rank

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(axis_from_one(lua, "pos"), lua.optional_integer("numInputDims"))

    def forward(self, x: Tensor) -> Tensor:
        batch_axes = x.dim() - (self.sample_rank or x.dim())
        if batch_axes < 0:
            raise ValueError(f"expected at least {self.sample_rank} axes, got {x.dim()}")
        return x.unsqueeze(self.dim + batch_axes)

    def expects(self, after: InputHint) -> InputHint:
        rank = len(after.shape) - 1 if isinstance(after, Expected) else 0
        return without_axis(after, self.dim + max(rank - (self.sample_rank or rank), 0))


@register("nn.Transpose")
class Transpose(Inline):
    """Swaps pairs of axes in turn, counted within the last `sample_rank` axes."""

    def __init__(self, swaps: tuple[tuple[int, int], ...], sample_rank: int | None = None) -> None:
        super().__init__()
        self.swaps = swaps
        self.sample_rank = sample_rank

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        pairs = [as_list(pair)[:2] for pair in as_list(lua.raw("permutations"))]
        if any(axis < 1 or axis != int(axis) for pair in pairs for axis in pair):
            raise Unsupported(f"its swaps {pairs} name no axes")
        swaps = tuple((int(first) - 1, int(second) - 1) for first, second in pairs)
        return cls(swaps, lua.optional_integer("numInputDims"))

    def order(self, rank: int) -> list[int]:
        """The input axis that each output axis comes from."""
        offset = rank - (self.sample_rank or rank)
        order = list(range(rank))
        for swap in self.swaps:
            first, second = (axis + offset for axis in swap)
            if not (0 <= first < rank and 0 <= second < rank):
                raise ValueError(f"cannot swap axes {first} and {second} of {rank}")
            order[first], order[second] = order[second], order[first]
        return order

    def forward(self, x: Tensor) -> Tensor:
        order = self.order(x.dim())
        moved = [axis for axis, source in enumerate(order) if axis != source]
        if len(moved) == 2:
            return x.transpose(moved[0], moved[1])
        return x.permute(*order) if moved else x

    def expects(self, after: InputHint) -> InputHint:
        if not isinstance(after, Expected) or not after.shape:
            return after
        try:
            order = self.order(len(after.shape))
        except ValueError:
            return shaped(ids=after.ids)
        return shaped(*(after.shape[order.index(i)] for i in range(len(order))), ids=after.ids)


@register("nn.Replicate")
class Replicate(Inline):
    """Repeats the input `count` times along a new axis `dim`, one further in a batch."""

    sharing: Sharing = "slices"

    def __init__(self, count: int, dim: int = 0, sample_rank: int | None = None) -> None:
        super().__init__()
        self.count = count
        self.dim = dim
        self.sample_rank = sample_rank

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        count = lua.integer("nfeatures")
        if count < 1:
            raise Unsupported(f"it makes {count} copies")
        replicate = cls(count, axis_from_one(lua, "dim", 1), lua.optional_integer("ndim"))
        if count == 1:
            replicate.sharing = "views"
        return replicate

    def forward(self, x: Tensor) -> Tensor:
        is_batch = self.sample_rank is not None and x.dim() > self.sample_rank
        axis = self.dim + 1 if is_batch else self.dim
        shape = [self.count if i == axis else -1 for i in range(x.dim() + 1)]
        return x.unsqueeze(axis) if self.count == 1 else x.unsqueeze(axis).expand(*shape)

    def expects(self, after: InputHint) -> InputHint:
        return without_axis(after, self.dim if self.sample_rank is None else self.dim + 1)


@register("nn.Collapse")
class Collapse(Inline):
    """Flattens each sample. An input with at most `sample_rank` axes is one sample."""

    sharing = "views"
    buffering = "packs"

    def __init__(self, sample_rank: int) -> None:
        super().__init__()
        self.sample_rank = sample_rank

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.integer("nInputDim"))

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(x.size(0), -1) if x.dim() > self.sample_rank else x.flatten()

    def lower(self, x: Value) -> Value:
        return Stock(nn.Flatten) if x.dim() > max(self.sample_rank, 1) else super().lower(x)

    def expects(self, after: InputHint) -> InputHint:
        return after if self.sample_rank == 1 else of_rank(None, self.sample_rank + 1)


@register("nn.Contiguous", "nn.PrintSize")
class Unchanged(Inline):
    """Hands on its input. No layer here needs contiguous memory, and none prints."""

    sharing = "views"
    buffering: Buffering = "packs"

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        layer = cls()
        if lua.typename == "nn.PrintSize":
            lua.warn("Torch7 printed the sizes that passed it. Here nothing is printed.")
            layer.buffering = "passes"
        return layer

    def forward(self, x: Value) -> Value:
        return x
