"""Layers that make, take apart and rearrange lists of tensors."""

from functools import reduce
from operator import add

import torch
from torch import Tensor

from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import Expected, InputHint, freed, item_of, shaped
from migrate.shims.lowering import Symbolic, example_of
from migrate.shims.registry import register
from migrate.shims.values import Table, Value, batch_axis, is_table, leaves

# The longest list that a hint is worth making for.
MAX_HINTED_ITEMS = 1000


@register("nn.Identity")
class Identity(Inline):
    """Hands on its input, be it a tensor or a list."""

    sharing = "views"
    buffering = "passes"

    def forward(self, x: Value) -> Value:
        return x


@register("nn.JoinTable")
class JoinTable(Inline):
    """Joins a list along `dimension`, which counts from 1 within a sample of `sample_rank` axes.

    A tensor of another rank than the first takes the first's shape, as a vector beside 1 x 1 maps.
    """

    def __init__(self, dimension: int, sample_rank: int | None = None) -> None:
        super().__init__()
        self.dimension = dimension
        self.sample_rank = sample_rank

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.integer("dimension"), lua.optional_integer("nInputDims"))

    def forward(self, tensors: list[Tensor]) -> Tensor:
        first = tensors[0]
        dim = range(first.dim())[batch_axis(self.dimension, self.sample_rank, first)]
        before, after = first.shape[:dim], first.shape[dim + 1 :]
        parts = [
            x if x.dim() == first.dim() else x.reshape(*before, x.size(dim), *after)
            for x in tensors
        ]
        return torch.cat(parts, dim=dim)

    def lower(self, x: Value) -> Value:
        if len({item.dim() for item in example_of(x)}) > 1:
            return super().lower(x)
        return torch.cat(x, dim=batch_axis(self.dimension, self.sample_rank, x[0]))

    def expects(self, after: InputHint) -> InputHint:
        part = freed(after, _batched_axis(self.dimension, self.sample_rank))
        return [part, part]


@register("nn.SplitTable")
class SplitTable(Inline):
    """Lists the slices along `dimension`, which counts from 1 within a sample."""

    sharing = "slices"

    def __init__(self, dimension: int, sample_rank: int | None = None) -> None:
        super().__init__()
        self.dimension = dimension
        self.sample_rank = sample_rank

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.integer("dimension"), lua.optional_integer("nInputDims"))

    def forward(self, x: Tensor) -> Table:
        return list(x.unbind(batch_axis(self.dimension, self.sample_rank, x)))

    def lower(self, x: Value) -> Value:
        return x.unbind(batch_axis(self.dimension, self.sample_rank, x))

    def expects(self, after: InputHint) -> InputHint:
        item = item_of(after, 0)
        if not isinstance(item, Expected) or not item.shape:
            return item
        shape = list(item.shape)
        axis = _batched_axis(self.dimension, self.sample_rank)
        shape.insert(axis % (len(shape) + 1), None)
        return shaped(*shape, ids=item.ids)


@register("nn.SelectTable")
class SelectTable(Inline):
    """Takes one item of a list."""

    sharing = "views"
    buffering = "passes"

    def __init__(self, index: int) -> None:
        super().__init__()
        self.index = index

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        if isinstance(lua.raw("index"), str):
            raise Unsupported(f"it selects by the name {lua.raw('index')!r}, and tables are lists")
        index = lua.integer("index")
        return cls(index if index < 0 else index - 1)

    def forward(self, table: Table) -> Value:
        return table[self.index]

    def expects(self, after: InputHint) -> InputHint:
        return [*[None] * min(self.index, MAX_HINTED_ITEMS), after]


@register("nngraph.JustElement")
class OnlyItem(SelectTable):
    """Takes the item of a list of one, as a node's `split(1)` does."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(0)


@register("nngraph.JustTable")
class ListOfOne(Inline):
    """Puts its input into a list."""

    sharing = "views"
    buffering = "lists"

    def forward(self, x: Value) -> Table:
        return [x]

    def expects(self, after: InputHint) -> InputHint:
        return item_of(after, 0)


@register("nn.FlattenTable")
class FlattenTable(Inline):
    """Lists every tensor of nested lists."""

    sharing = "views"
    buffering = "passes"

    def forward(self, table: Table) -> Table:
        return list(leaves(table))

    def lower(self, x: Value) -> Value:
        if isinstance(x, Symbolic):
            return x
        # Adding lists, unlike iterating, works for those whose length depends on the input.
        return reduce(add, (self.lower(item) if is_table(item) else [item] for item in x), [])


def _batched_axis(dimension: int, sample_rank: int | None) -> int:
    return dimension if dimension < 0 or sample_rank else dimension - 1
