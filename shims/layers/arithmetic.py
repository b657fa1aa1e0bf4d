"""Element-wise arithmetic over a list of tensors.

Torch7 broadcasts nothing: tensors with equal counts pair up in order, and the first gives the
shape. The converter leaves out a `reshape_as` between shapes that are equal at every size.
"""

import torch
from torch import Tensor

from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields
from migrate.shims.input_hints import InputHint
from migrate.shims.registry import register
from migrate.shims.values import Table


class Elementwise(Inline):
    """Folds a list of tensors with `combine`."""

    def forward(self, tensors: Table) -> Tensor:
        if not isinstance(tensors, list | tuple):
            raise TypeError("expected a list of tensors, not one tensor")
        result: Tensor
        result, *others = tensors
        for other in others:
            result = self.combine(result, other.reshape_as(result))
        return result

    def combine(self, a: Tensor, b: Tensor) -> Tensor:
        raise NotImplementedError

    def expects(self, after: InputHint) -> InputHint:
        return [after, after]


@register("nn.CAddTable")
class CAddTable(Elementwise):
    """The sum of a list of tensors."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls().overwriting(lua.flag("inplace"))

    def combine(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b


@register("nn.CMulTable")
class CMulTable(Elementwise):
    """The product of a list of tensors."""

    def combine(self, a: Tensor, b: Tensor) -> Tensor:
        return a * b


@register("nn.CMaxTable")
class CMaxTable(Elementwise):
    """The maximum of a list of tensors. At a tie the first gets the gradient."""

    def combine(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.where(b > a, b, a)


@register("nn.CMinTable")
class CMinTable(Elementwise):
    """The minimum of a list of tensors. At a tie the first gets the gradient."""

    def combine(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.where(b < a, b, a)


@register("nn.CSubTable")
class CSubTable(Inline):
    """The first tensor minus the second."""

    def forward(self, tensors: Table) -> Tensor:
        difference: Tensor = tensors[0] - tensors[1].reshape_as(tensors[0])
        return difference

    def expects(self, after: InputHint) -> InputHint:
        return [after, after]


@register("nn.CDivTable")
class CDivTable(Inline):
    """The first tensor over the second."""

    def forward(self, tensors: Table) -> Tensor:
        quotient: Tensor = tensors[0] / tensors[1].reshape_as(tensors[0])
        return quotient

    def expects(self, after: InputHint) -> InputHint:
        return [after, after]
