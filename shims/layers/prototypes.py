"""Layers that compare each sample with a set of learned vectors."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, shaped
from migrate.shims.registry import register


class Prototypes(Shim):
    """Holds one row of `weight` for each output."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.in_features = self.sample_size = in_features
        self.weight = nn.Parameter(torch.empty(out_features, in_features))

    def offsets(self, x: Tensor) -> Tensor:
        """`x` minus each row, as (batch, out_features, in_features)."""
        if x.size(-1) != self.in_features:
            raise ValueError(f"expected {self.in_features} features, got {x.size(-1)}")
        return x.unsqueeze(-2) - self.weight

    def expects(self, after: InputHint) -> InputHint:
        return shaped(None, self.in_features)


@register("nn.Cosine")
class Cosine(Prototypes):
    """The cosine similarity to each row of `weight`, with 1e-12 added to each norm."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        weight = lua.tensor("weight")
        out_features, in_features = weight.shape
        return lua.fill(cls(in_features, out_features), weight=weight)

    def forward(self, x: Tensor) -> Tensor:
        rows = self.weight / (self.weight.norm(dim=1, keepdim=True) + 1e-12)
        return F.linear(x / (x.norm(dim=-1, keepdim=True) + 1e-12), rows)


@register("nn.Euclidean")
class Euclidean(Prototypes):
    """The distance to each row of `weight`, which Torch7 stored as columns."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        weight = lua.tensor("weight")
        return lua.fill(cls(*weight.shape), weight=weight.t())

    def forward(self, x: Tensor) -> Tensor:
        distances: Tensor = self.offsets(x).norm(dim=-1)
        return distances


@register("nn.WeightedEuclidean")
class WeightedEuclidean(Prototypes):
    """The distance to each row of `weight`, with each difference multiplied by its `scale`."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__(in_features, out_features)
        self.scale = nn.Parameter(torch.empty(out_features, in_features))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        weight = lua.tensor("weight")
        return lua.fill(cls(*weight.shape), weight=weight.t(), scale=lua.tensor("diagCov").t())

    def forward(self, x: Tensor) -> Tensor:
        distances: Tensor = (self.offsets(x) * self.scale).norm(dim=-1)
        return distances


class PullCentres(torch.autograd.Function):
    """Gives `labels`. Whatever their gradient, `centres` gets `-pull` and the samples zeros."""

    generate_vmap_rule = True

    @staticmethod
    def forward(labels: Tensor, x: Tensor, centres: Tensor, pull: Tensor) -> Tensor:
        return labels.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[1], inputs[3])

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        x, pull = ctx.saved_tensors
        return None, torch.zeros_like(x), -pull, None


@register("nn.Kmeans")
class Kmeans(Prototypes):
    """The number, from 1, of the row of `weight` that is nearest to each sample.

    Its gradient makes a descent step pull each row towards the mean of its samples, times `scale`.
    """

    gives_ids = True

    def __init__(self, in_features: int, clusters: int, scale: float = 1.0) -> None:
        super().__init__(in_features, clusters)
        self.scale = scale

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        weight, scale = lua.tensor("weight"), lua.number("scale", 1)
        if not scale > 0:
            raise Unsupported(f"its scale is {scale}, and must be positive")
        clusters, in_features = weight.shape
        return lua.fill(cls(in_features, clusters, scale), weight=weight)

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() != 2:
            raise ValueError(f"expected (batch, features), got {list(x.shape)}")
        offsets = self.offsets(x).detach()
        nearest = offsets.square().sum(dim=2).argmin(dim=1)
        members = nearest[:, None] == torch.arange(self.weight.size(0), device=x.device)
        pull = (offsets * members[..., None]).sum(dim=0) / members.sum(dim=0).clamp(min=1)[:, None]
        labels: Tensor = PullCentres.apply(  # type: ignore[no-untyped-call]
            (nearest + 1).to(x.dtype), x, self.weight, self.scale * pull
        )
        return labels
