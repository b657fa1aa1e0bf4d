"""Batch normalisation of every rank, from nn and cudnn."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, merged, shaped
from migrate.shims.lowering import Stock, sizes
from migrate.shims.registry import register
from migrate.shims.values import Value

_RANKS = {
    f"{package}.{prefix}BatchNormalization": rank
    for package in ("nn", "cudnn")
    for prefix, rank in (("", 2), ("Spatial", 4), ("Volumetric", 5))
}
_STOCK_BY_RANK = {2: nn.BatchNorm1d, 3: nn.BatchNorm1d, 4: nn.BatchNorm2d, 5: nn.BatchNorm3d}
# PyTorch will not train with an `eps` of 0, and Torch7 would.
_NEGLIGIBLE_EPS = 1e-30


def _running_statistics(lua: Fields) -> tuple[Tensor, Tensor]:
    """The mean and the variance."""
    if "running_std" in lua and (lua.version < 2 or "running_var" not in lua):
        # Despite its name, this is 1 / sqrt(variance + eps).
        inverse_std = lua.tensor("running_std")
        variance = inverse_std.double().pow(-2) - lua.number("eps")
        dtype = torch.promote_types(inverse_std.dtype, torch.float32)
        return lua.tensor("running_mean"), variance.to(dtype)
    if "running_mean" in lua or "running_var" in lua or "weight" not in lua:
        return lua.tensor("running_mean"), lua.tensor("running_var")
    # Until May 2015 they were made by the first training pass.
    lua.warn("it has no running statistics, so train it before you rely on evaluation mode.")
    return torch.zeros_like(lua.tensor("weight")), torch.ones_like(lua.tensor("weight"))


@register(*_RANKS)
class BatchNormalization(Shim):
    """Batch normalisation of inputs with `rank` axes, channels second.

    Unlike PyTorch's, it uses the running statistics even in training if a channel has only one
    value, and in evaluation it takes a lone sample, to which it adds a batch axis.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self,
        num_features: int,
        rank: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        weight: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features = num_features
        self.rank = rank
        self.eps = eps
        self.momentum = momentum
        self.weight = nn.Parameter(torch.empty(num_features)) if weight else None
        self.bias = nn.Parameter(torch.empty(num_features)) if bias else None
        self.register_buffer("running_mean", torch.empty(num_features))
        self.register_buffer("running_var", torch.empty(num_features))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        rank = lua.integer("nDim", _RANKS[lua.typename])
        if rank not in _STOCK_BY_RANK:
            raise Unsupported(f"'nDim' is {rank}, not 2 to 5")
        mean, variance = _running_statistics(lua)
        weight, bias = lua.optional_tensor("weight"), lua.optional_tensor("bias")
        eps, momentum = lua.number("eps") or _NEGLIGIBLE_EPS, lua.number("momentum", 0.1)
        shim = cls(mean.numel(), rank, eps, momentum, weight is not None, bias is not None)
        return lua.fill(shim, weight=weight, bias=bias, running_mean=mean, running_var=variance)

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() == self.rank - 1 and not self.training:
            x = x.unsqueeze(0)
        if x.dim() != self.rank or x.size(1) != self.num_features:
            raise ValueError(
                f"expected a batch with {self.rank} axes and {self.num_features} channels, "
                f"got shape {list(x.shape)}"
            )
        from_batch = self.training and x.numel() > self.num_features
        running = self.running_mean, self.running_var
        return F.batch_norm(
            x, *running, self.weight, self.bias, from_batch, self.momentum, self.eps
        )

    def lower(self, x: Value) -> Value:
        affine = self.weight is not None
        one_value = math.prod(sizes(x)) == self.num_features
        if x.dim() != self.rank or one_value or affine != (self.bias is not None):
            return None
        stock = _STOCK_BY_RANK[self.rank]
        return Stock(stock, self.num_features, eps=self.eps, momentum=self.momentum, affine=affine)

    def expects(self, after: InputHint) -> InputHint:
        own = shaped(None, self.num_features, *[None] * (self.rank - 2))
        return merged(own, after) if len(getattr(after, "shape", ())) == self.rank else own
