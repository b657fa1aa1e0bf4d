"""Containers: chains, branches and joins of other layers."""

from collections.abc import Iterable
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.aliasing import Container, Memory
from migrate.shims.base import Shim
from migrate.shims.fields import Fields
from migrate.shims.input_hints import InputHint, freed, item_of, merged, shaped
from migrate.shims.lowering import standalone
from migrate.shims.registry import register
from migrate.shims.values import Table, Value


def expected_by(layer: nn.Module, after: InputHint) -> InputHint:
    return layer.expects(after) if isinstance(layer, Shim) else after


@register("nn.Sequential")
class Sequential(Container):
    """Feeds each child the output of the one before."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.children())

    def compute(self, x: Value, memory: Memory) -> Value:
        for layer in self:
            x = memory.run(layer, x)
        return x

    def expects(self, after: InputHint) -> InputHint:
        for layer in reversed(list(self)):
            after = expected_by(layer, after)
        return after


@register("nn.ConcatTable")
class ConcatTable(Container):
    """Feeds every child the same input, and lists their outputs."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.children())

    def compute(self, x: Value, memory: Memory) -> Value:
        return memory.kept_list(self, [memory.run(layer, x) for layer in self])

    def expects(self, after: InputHint) -> InputHint:
        hints = [expected_by(layer, item_of(after, i)) for i, layer in enumerate(self)]
        return reduce(merged, hints, None)


@register("nn.ParallelTable")
class ParallelTable(Container):
    """Feeds child i input i. Further inputs are dropped."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.children())

    def compute(self, x: Table, memory: Memory) -> Value:
        return memory.kept_list(self, [memory.run(layer, x[i]) for i, layer in enumerate(self)])

    def expects(self, after: InputHint) -> InputHint:
        return [expected_by(layer, item_of(after, i)) for i, layer in enumerate(self)]


@register("nn.Concat")
class Concat(Container):
    """Feeds every child the same input, and joins their outputs along `dim`."""

    def __init__(self, layers: Iterable[nn.Module], dim: int) -> None:
        super().__init__(layers)
        self.dim = dim

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.children(), lua.integer("dimension") - 1)

    def compute(self, x: Value, memory: Memory) -> Value:
        outputs = memory.current([memory.run(layer, x) for layer in self])
        return memory.buffered(self, self.join(outputs))

    def join(self, outputs: list[Tensor]) -> Tensor:
        return torch.cat(outputs, dim=self.dim)

    def expects(self, after: InputHint) -> InputHint:
        hint = reduce(merged, [expected_by(layer, freed(after, self.dim)) for layer in self], None)
        # Joining planes on the first axis shows that the author used no batch.
        if self.dim == 0 and hint is not None and not isinstance(hint, list):
            return shaped(*hint.shape[1:], ids=hint.ids)
        return hint


@standalone
def cat_centered(tensors: list[Tensor], dim: int) -> Tensor:
    """Like torch.cat, but smaller tensors are centred in zeros, the odd one at the end."""
    largest = [max(sizes) for sizes in zip(*(tensor.shape for tensor in tensors), strict=True)]
    padded = []
    for tensor in tensors:
        padding = []
        for axis in reversed(range(tensor.dim())):
            gap = 0 if axis == dim else largest[axis] - tensor.size(axis)
            padding += [gap // 2, gap - gap // 2]
        padded.append(F.pad(tensor, padding))
    return torch.cat(padded, dim)


@register("nn.DepthConcat")
class DepthConcat(Concat):
    """A `Concat` whose branches may differ in size."""

    def join(self, outputs: list[Tensor]) -> Tensor:
        return cat_centered(outputs, dim=self.dim)
