"""Normalisation within each sample: of vectors, and across channels."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, merged, shaped
from migrate.shims.layers.containers import Sequential
from migrate.shims.lowering import Stock
from migrate.shims.registry import register
from migrate.shims.values import Value


@register("nn.Normalize")
class Normalize(Inline):
    """Divides a vector, or each row of a matrix, by its `p`-norm.

    `eps` joins the sum under the root, where in `F.normalize` it is a floor on the norm.
    """

    def __init__(self, p: float, eps: float = 1e-10) -> None:
        super().__init__()
        self.p = p
        self.eps = eps

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        if not lua.number("p") > 0:
            raise Unsupported("'p' is not positive")
        return cls(lua.number("p"), lua.number("eps", 1e-10))

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() > 2:
            raise ValueError(f"expected a vector or a batch of them, got {x.dim()} axes")
        if self.p == math.inf:
            return x / (x.abs().max(-1, keepdim=True)[0] + self.eps)
        if self.p == 2:
            return x / (x.square().sum(-1, keepdim=True) + self.eps).sqrt()
        # Below 1 the power is infinitely steep at 0, where Torch7 gives it no slope.
        magnitude = x.abs().masked_fill(x == 0, 0) if self.p < 1 else x.abs()
        return x / (magnitude.pow(self.p).sum(-1, keepdim=True) + self.eps).pow(1 / self.p)

    def expects(self, after: InputHint) -> InputHint:
        return after or shaped(None, None)


@register("nn.LayerNormalization")
class LayerNormalization(Sequential):
    """A chain of ordinary layers. On a batch they mix up the means, so it is not `LayerNorm`."""


@register(
    "nn.SpatialCrossMapLRN", "cudnn.SpatialCrossMapLRN", "inn.SpatialCrossResponseNormalization"
)
class SpatialCrossMapLRN(Shim):
    """`x / (k + alpha * mean(x ** 2)) ** beta`, with the mean over `size` neighbouring channels.

    It takes a lone image too. An even window reaches further ahead, and PyTorch's further back.
    """

    buffering = "batches"

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size = size
        self.alpha = alpha
        self.beta = beta
        self.k = k

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        size = lua.integer("size")
        if size < 1:
            raise Unsupported(f"'size' is {size}")
        if size % 2 == 0:
            lua.warn("Torch7 ran an even size only on a GPU. This follows cuDNN's documentation.")
        k = lua.number("K") if "K" in lua else lua.number("k", 1)
        return cls(size, lua.number("alpha"), lua.number("beta"), k)

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() not in (3, 4):
            raise ValueError(f"expected an image or a batch of them, got shape {list(x.shape)}")
        batch = x if x.dim() == 4 else x.unsqueeze(0)
        options = self.size, self.alpha, self.beta, self.k
        if self.size % 2 == 0:
            return F.local_response_norm(batch.flip(1), *options).flip(1).reshape_as(x)
        return F.local_response_norm(batch, *options).reshape_as(x)

    def lower(self, x: Value) -> Value:
        if x.dim() != 4 or self.size % 2 == 0:
            return None
        return Stock(nn.LocalResponseNorm, self.size, alpha=self.alpha, beta=self.beta, k=self.k)

    def expects(self, after: InputHint) -> InputHint:
        return merged(after, shaped(None, None, None, None))


@register("nn.SpatialFeatNormalization")
class SpatialFeatNormalization(Shim):
    """`(x - mean) / std`, with fixed values for each channel of an image or a batch of them."""

    mean: Tensor
    std: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.empty(channels, 1, 1))
        self.register_buffer("std", torch.empty(channels, 1, 1))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        mean = lua.tensor("mean")
        return lua.fill(cls(mean.numel()), mean=mean, std=lua.tensor("std"))

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() not in (3, 4) or x.size(-3) != len(self.mean):
            raise ValueError(f"expected images of {len(self.mean)} channels, got {list(x.shape)}")
        return (x - self.mean) / self.std

    def expects(self, after: InputHint) -> InputHint:
        return merged(shaped(None, len(self.mean), None, None), after)
