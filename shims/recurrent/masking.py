"""The rnn package's padding: a sample of all zeros, or the id 0, gives zeros."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.aliasing import Container
from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, shaped
from migrate.shims.layers.containers import Sequential, expected_by
from migrate.shims.layers.graph import Graph
from migrate.shims.lowering import Stock
from migrate.shims.recurrent.inner import inner_module, keeps_state, modules_below
from migrate.shims.recurrent.state import run_rnn
from migrate.shims.registry import register
from migrate.shims.values import Value, leaves, mapped


def zero_samples(value: Value, padding: Tensor) -> Value:
    """Zero, in every tensor, the samples that the vector or scalar `padding` marks."""
    return mapped(lambda t: t.masked_fill(padding.view(-1, *[1] * (t.dim() - 1)), 0), value)


def run_rnn_masked(rnn: nn.Module, x: Tensor, state: Value) -> tuple[Tensor, Value]:
    """Like `run_rnn`, but a step of all zeros gives zeros and resets that sample's state."""
    time_axis = 1 if rnn.batch_first else 0
    outputs = []
    for step in x.split(1, time_axis):
        y, state = run_rnn(rnn, step, state)
        padding = (step == 0).all(2, keepdim=True)
        outputs.append(y.masked_fill(padding, 0))
        state = mapped(partial(Tensor.masked_fill, mask=padding.view(1, -1, 1), value=0), state)
    return torch.cat(outputs, time_axis), state


def read_mask_zero(lua: Fields) -> bool:
    if lua.flag("maskzero") and lua.flag("v2"):
        raise Unsupported("its mask comes from setZeroMask(), which is not saved with the model")
    return lua.flag("maskzero")


@register("nn.MaskZero", "nn.TrimZero")
class MaskZero(Shim):
    """Zeroes the outputs of `layer` for each sample whose (first) input is all zeros.

    One sample has `sample_rank` axes. A recurrent `layer` keeps its state through such a step.
    Padding gives no gradient. Torch7 forgot that for the weights of the very last layer.
    """

    def __init__(self, layer: nn.Module, sample_rank: int = 1) -> None:
        super().__init__()
        self.layer = layer
        self.sample_rank = sample_rank

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        if "v2" in lua:
            raise Unsupported("it is the later class of torch/rnn, which uses setZeroMask()")
        source = inner_module(lua)
        if lua.typename == "nn.TrimZero" and any(
            keeps_state(module) or "BatchNormalization" in module.typename
            for module in modules_below(source)
        ):
            lua.warn(
                "Torch7 hid padded samples from the recurrent or batch normalisation layers inside "
                "it. Here they see them, which can change the results of a padded batch."
            )
        layer = lua.build(source, "1")
        if lua.typename == "nn.MaskZero" and _ends_in_weights(layer):
            lua.warn(
                "Torch7 let padded samples into the weight gradients of its last layer. "
                "Here padding gives no gradient."
            )
        return cls(layer, lua.integer("nInputDim"))

    def forward(self, x: Value) -> Value:
        first = next(leaves(x))
        if first.dim() - self.sample_rank not in (0, 1):
            raise ValueError(f"expected {self.sample_rank} axes, or a batch; got {first.dim()}")
        samples = first.size(0) if first.dim() > self.sample_rank else 1
        return zero_samples(self.layer(x), (first.reshape(samples, -1) == 0).all(1))

    def expects(self, after: InputHint) -> InputHint:
        return expected_by(self.layer, after) or shaped(*[None] * min(self.sample_rank + 1, 5))


def _ends_in_weights(layer: nn.Module) -> bool:
    """Whether a layer with weights took the gradient that `accGradParameters` was given.

    A graph and a step-wise layer used the one that they had kept from `updateGradInput`.
    """
    if isinstance(layer, Sequential):
        return len(layer) > 0 and _ends_in_weights(layer[-1])
    if isinstance(layer, Graph) or getattr(layer, "buffering", None) == "steps":
        return False
    if isinstance(layer, Container):
        return any(map(_ends_in_weights, layer))
    return any(True for _ in layer.parameters())


@register("nn.LookupTableMaskZero")
class LookupTableMaskZero(Shim):
    """An embedding whose ids count from 1, and whose row 0, for padding, stays zero."""

    buffering = "flattens"

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(num_embeddings, embedding_dim))
        self.options: dict[str, Value] = {
            "padding_idx": 0,
            "max_norm": max_norm,
            "norm_type": norm_type,
            "scale_grad_by_freq": scale_grad_by_freq,
        }

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        if lua.integer("paddingValue", 0) > 1:
            raise Unsupported("it has a second padding row (paddingValue)")
        weight = lua.tensor("weight")
        # Torch7 lets training change the row, and zeroes it again on every call.
        if weight[0].any():
            weight = torch.cat([torch.zeros_like(weight[:1]), weight[1:]])
        rows, width = weight.shape
        max_norm = lua.number("maxNorm") if lua.flag("maxNorm") else None
        by_frequency = lua.flag("shouldScaleGradByFreq")
        table = cls(rows, width, max_norm, lua.number("normType", 2), by_frequency)
        return lua.fill(table, weight=weight)

    def forward(self, ids: Tensor | float) -> Tensor:
        ids = torch.as_tensor(ids, device=self.weight.device)
        return F.embedding(ids.long(), self.weight, **self.options)

    def lower(self, x: Value) -> Value:
        return Stock(nn.Embedding, *self.weight.shape, **self.options)(x.long())

    def expects(self, after: InputHint) -> InputHint:
        rank = len(getattr(after, "shape", ()))
        return shaped(*[None] * (1 if rank == 2 else 2), ids=self.weight.size(0) - 1)
