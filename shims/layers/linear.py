"""The fully connected layer."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields
from migrate.shims.input_hints import InputHint, shaped
from migrate.shims.lowering import Stock
from migrate.shims.registry import register


@register("nn.Linear", "nn.LinearNoBias")
class Linear(Shim):
    """`x @ weight.T + bias`, from (batch, in_features) to (batch, out_features)."""

    # False for a layer from a file, unless its container folded the leading axes.
    takes_any_rank = True

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.in_features = self.sample_size = in_features
        self.out_features = out_features
        self.weight = nn.Parameter(torch.empty(out_features, in_features))
        self.bias = nn.Parameter(torch.empty(out_features)) if bias else None

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        weight, bias = lua.tensor("weight"), lua.optional_tensor("bias")
        out_features, in_features = weight.shape
        if lua.is_transpose_of_parameter(weight):
            tied = TransposedLinear(in_features, out_features, bias is not None)
            return lua.fill(tied, weight=weight.t(), bias=bias)
        layer = cls(in_features, out_features, bias is not None)
        layer.takes_any_rank = False
        return lua.fill(layer, weight=weight, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() > 2 and not self.takes_any_rank:
            raise ValueError(f"it takes a vector or a matrix, as in Torch7, and got {x.dim()} axes")
        return F.linear(x, self.weight, self.bias)

    def stock(self) -> Stock:
        return Stock(nn.Linear, self.in_features, self.out_features, bias=self.bias is not None)

    def expects(self, after: InputHint) -> InputHint:
        return shaped(None, self.in_features)


class TransposedLinear(Shim):
    """A linear layer whose weight is (in_features, out_features), to be tied to another's."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(in_features, out_features))
        self.bias = nn.Parameter(torch.empty(out_features)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.t(), self.bias)

    def expects(self, after: InputHint) -> InputHint:
        return shaped(None, self.weight.size(0))
