"""Relatives of the fully connected layer: bilinear, partial and maxout."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported, as_list
from migrate.shims.input_hints import InputHint, shaped
from migrate.shims.layers.containers import Sequential
from migrate.shims.layers.linear import Linear
from migrate.shims.lowering import Stock
from migrate.shims.registry import register
from migrate.shims.values import Table, Value


@register("nn.Maxout")
class Maxout(Shim):
    """Becomes the chain that it holds: a linear layer, then the maximum of each group."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return Sequential.from_lua(lua)


@register("nn.Bilinear")
class Bilinear(Shim):
    """From `[a, b]`, `a @ weight[k] @ b + bias[k]` for each output k."""

    def __init__(
        self, in1_features: int, in2_features: int, out_features: int, bias: bool = True
    ) -> None:
        super().__init__()
        self.features = in1_features, in2_features, out_features
        self.weight = nn.Parameter(torch.empty(out_features, in1_features, in2_features))
        self.bias = nn.Parameter(torch.empty(out_features)) if bias else None

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        weight, bias = lua.tensor("weight"), lua.optional_tensor("bias")
        outputs, first, second = weight.shape
        return lua.fill(cls(first, second, outputs, bias is not None), weight=weight, bias=bias)

    def forward(self, pair: Table) -> Tensor:
        a, b = pair
        return F.bilinear(a, b, self.weight, self.bias)

    def lower(self, x: Value) -> Value:
        return Stock(nn.Bilinear, *self.features, bias=self.bias is not None)(x[0], x[1])

    def expects(self, after: InputHint) -> InputHint:
        return [shaped(None, self.features[0]), shaped(None, self.features[1])]


@register("nn.PartialLinear")
class PartialLinear(Shim):
    """A linear layer that computes only the outputs in `rows`, which count from 0."""

    rows: Tensor

    def __init__(self, in_features: int, out_features: int, used: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(out_features, in_features))
        self.bias = nn.Parameter(torch.empty(out_features)) if bias else None
        self.register_buffer("rows", torch.empty(used, dtype=torch.long))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        table = _module_in(_module_in(lua.inside("network"), 1), 2)
        weight, bias = table.tensor("weight"), lua.optional_tensor("bias")
        out_features, in_features = weight.shape
        rows = lua.tensor("partition").long() - 1
        if rows.min() < 0 or rows.max() >= out_features:
            raise Unsupported(f"its partition names rows outside 1 to {out_features}")
        if torch.equal(rows, torch.arange(out_features)):
            whole = Linear(in_features, out_features, bias is not None)
            return lua.fill(whole, weight=weight, bias=bias)
        partial = cls(in_features, out_features, rows.numel(), bias is not None)
        return lua.fill(partial, weight=weight, bias=bias, rows=rows)

    def forward(self, x: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias[self.rows]
        return F.linear(x, self.weight[self.rows], bias)

    def expects(self, after: InputHint) -> InputHint:
        return shaped(None, self.weight.size(1))


def _module_in(container: Fields, position: int) -> Fields:
    return container.inside(str(position), as_list(container.raw("modules"))[position - 1])
