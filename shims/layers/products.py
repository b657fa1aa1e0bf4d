"""Products and distances between the two tensors of a pair."""

import math

import torch
from torch import Tensor

from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, shaped
from migrate.shims.registry import register
from migrate.shims.values import Table


def paired_rows(pair: Table) -> tuple[Tensor, Tensor]:
    """Both tensors as (batch, features). A vector is a batch of one, and nothing is broadcast."""
    a = pair[0]
    if a.dim() == 1:
        a = a.unsqueeze(0)
    elif a.dim() > 2:
        # Torch7 is right only where the further axes have size 1, as after global pooling.
        a = a.reshape(a.size(0), a.size(1))
    return a, pair[1].reshape_as(a)


class RowMeasure(Inline):
    """Gives one number for each pair of rows."""

    def expects(self, after: InputHint) -> InputHint:
        return [shaped(None, None), shaped(None, None)]


@register("nn.DotProduct")
class DotProduct(RowMeasure):
    """The dot product of each pair of rows."""

    def forward(self, pair: Table) -> Tensor:
        a, b = paired_rows(pair)
        return (a * b).sum(dim=1)


@register("nn.CosineDistance")
class CosineDistance(RowMeasure):
    """The cosine similarity of each pair of rows, with 1e-12 added to each squared norm."""

    def forward(self, pair: Table) -> Tensor:
        a, b = paired_rows(pair)
        inverse_a = torch.rsqrt(a.square().sum(dim=1) + 1e-12)
        inverse_b = torch.rsqrt(b.square().sum(dim=1) + 1e-12)
        return (a * b).sum(dim=1) * inverse_a * inverse_b


@register("nn.PairwiseDistance")
class PairwiseDistance(RowMeasure):
    """The `p`-norm of the difference of each pair of rows, without PyTorch's epsilon."""

    def __init__(self, p: float = 2) -> None:
        super().__init__()
        self.p = p

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        p = lua.number("norm", 2)
        if not 0 < p < math.inf:
            raise Unsupported(f"its norm is {p}, for which Torch7 gives no distance")
        if p < 2 and p != 1:
            lua.warn("Torch7's gradient lacked a factor for this norm. Here it is the true one.")
        return cls(int(p) if p.is_integer() else p)

    def forward(self, pair: Table) -> Tensor:
        a, b = paired_rows(pair)
        distances: Tensor = (a - b).norm(self.p, dim=1)
        return distances


@register("nn.MM")
class MatrixProduct(Inline):
    """The product of two matrices, or of two batches of them. Nothing is broadcast."""

    def __init__(self, transpose_a: bool = False, transpose_b: bool = False) -> None:
        super().__init__()
        self.transpose_a = transpose_a
        self.transpose_b = transpose_b

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.flag("transA"), lua.flag("transB"))

    def forward(self, pair: Table) -> Tensor:
        a, b = pair
        a = a.transpose(-2, -1) if self.transpose_a else a
        b = b.transpose(-2, -1) if self.transpose_b else b
        return torch.mm(a, b) if a.dim() == 2 else torch.bmm(a, b)

    def expects(self, after: InputHint) -> InputHint:
        return [shaped(None, None, None), shaped(None, None, None)]


@register("nn.MV")
class MatrixVectorProduct(Inline):
    """The product of a matrix and a vector, or of a batch of each. Nothing is broadcast."""

    def __init__(self, transpose: bool = False) -> None:
        super().__init__()
        self.transpose = transpose

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.flag("trans"))

    def forward(self, pair: Table) -> Tensor:
        matrix, vector = pair
        matrix = matrix.transpose(-2, -1) if self.transpose else matrix
        if matrix.dim() == 2:
            return torch.mv(matrix, vector)
        return torch.bmm(matrix, vector.unsqueeze(2)).squeeze(2)

    def expects(self, after: InputHint) -> InputHint:
        return [shaped(None, None, None), shaped(None, None)]
