"""Layers that cut, zip and mix lists."""

import torch
from torch import Tensor

from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, item_of, shaped
from migrate.shims.layers.axes import axis_from_one
from migrate.shims.layers.tables import MAX_HINTED_ITEMS
from migrate.shims.registry import register
from migrate.shims.values import Table, is_table


@register("nn.NarrowTable")
class NarrowTable(Inline):
    """Keeps `length` items of a list from `start` on, or as many as there are."""

    sharing = "views"
    buffering = "lists"

    def __init__(self, start: int, length: int = 1) -> None:
        super().__init__()
        self.start = start
        self.length = length

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        offset, length = lua.integer("offset"), lua.integer("length", 1)
        if offset < 1 or length < 1:
            raise Unsupported(f"offset {offset} and length {length} select no list")
        return cls(offset - 1, length)

    def forward(self, table: Table) -> Table:
        return table[self.start : self.start + self.length]

    def expects(self, after: InputHint) -> InputHint:
        count = min(self.start + self.length, MAX_HINTED_ITEMS)
        return [item_of(after, i - self.start) if i >= self.start else None for i in range(count)]


@register("nn.ReverseTable")
class ReverseTable(Inline):
    """Reverses a list."""

    sharing = "views"
    buffering = "lists"

    def forward(self, table: Table) -> Table:
        if isinstance(table, Tensor):
            raise ValueError("expected a list, got a tensor")
        return table[::-1]

    def expects(self, after: InputHint) -> InputHint:
        return after[::-1] if isinstance(after, list) else [None, None]


@register("nn.ZipTable")
class ZipTable(Inline):
    """Turns `[[a1, a2], [b1, b2]]` into `[[a1, b1], [a2, b2]]`. Later lists may be shorter."""

    sharing = "views"
    buffering = "passes"

    def forward(self, tables: Table) -> Table:
        lists = [list(table) for table in tables]
        lengths = [len(items) for items in lists]
        if lengths != sorted(lengths, reverse=True):
            raise ValueError(f"lists of lengths {lengths} leave holes when zipped")
        return [[items[i] for items in lists if i < len(items)] for i in range(lengths[0])]

    def expects(self, after: InputHint) -> InputHint:
        rows = after if isinstance(after, list) else [None, None]
        width = max((len(row) for row in rows if isinstance(row, list)), default=2)
        return [[item_of(row, i) for row in rows] for i in range(width)]


@register("nn.ZipTableOneToMany")
class ZipTableOneToMany(Inline):
    """Turns `[v, [a, b]]` into `[[v, a], [v, b]]`."""

    sharing = "views"
    buffering = "passes"

    def forward(self, pair: Table) -> Table:
        one, many = pair
        return [[one, item] for item in many]

    def expects(self, after: InputHint) -> InputHint:
        rows = after if isinstance(after, list) and after else [None, None]
        return [item_of(rows[0], 0), [item_of(row, 1) for row in rows]]


@register("nn.CAddTensorTable")
class CAddTensorTable(Inline):
    """Turns `[v, [a, b]]` into `[v + a, v + b]`. Nothing is broadcast."""

    buffering = "allocates"

    def forward(self, pair: Table) -> Table:
        one, many = pair
        return [one + item.reshape_as(one) for item in many]

    def expects(self, after: InputHint) -> InputHint:
        return [item_of(after, 0), [item_of(after, 0)] * 2]


@register("nn.MixtureTable")
class MixtureTable(Shim):
    """From `[gates, experts]`, the sum of the experts weighted by the gates.

    The gates are (batch, experts) or (experts,). The experts are a list, or lie along `dim`.
    """

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(axis_from_one(lua, "dim") if lua.flag("dim") else None)

    def forward(self, pair: Table) -> Tensor:
        gates, experts = pair[0], pair[1]
        dim = min(gates.dim() - 1, 1) if self.dim is None else self.dim
        if is_table(experts):
            experts = torch.stack(list(experts), dim)
        shape = [1] * experts.dim()
        if gates.dim() > 1:
            shape[0] = gates.size(0)
        shape[dim] = gates.size(min(gates.dim() - 1, 1))
        mixed: Tensor = (gates.reshape(shape).expand_as(experts) * experts).sum(dim)
        return mixed

    def expects(self, after: InputHint) -> InputHint:
        return [shaped(None, 2), [after, after]]
