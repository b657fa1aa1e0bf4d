"""Layers that turn ids, which count from 1, into vectors."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import Expected, InputHint, shaped
from migrate.shims.layers.casting import cast_to
from migrate.shims.lowering import Stock
from migrate.shims.registry import register
from migrate.shims.values import Value


@register("nn.LookupTable")
class LookupTable(Shim):
    """An `nn.Embedding` for ids that count from 1. An entry may have any shape."""

    buffering = "flattens"

    def __init__(
        self,
        num_embeddings: int,
        entry_shape: tuple[int, ...],
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
    ) -> None:
        super().__init__()
        self.entry_shape = entry_shape
        self.options: dict[str, Value] = {
            "padding_idx": padding_idx,
            "max_norm": max_norm,
            "norm_type": norm_type,
            "scale_grad_by_freq": scale_grad_by_freq,
        }
        self.weight = nn.Parameter(torch.empty(num_embeddings, math.prod(entry_shape)))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        weight = lua.tensor("weight")
        rows, *entry_shape = weight.shape
        padding = lua.integer("paddingValue") if lua.flag("paddingValue") else 0
        max_norm = lua.number("maxNorm") if lua.flag("maxNorm") else None
        norm_type = lua.number("normType") if lua.flag("normType") else 2.0
        if not entry_shape:
            raise Unsupported("its weight is a vector, so its entries have no shape")
        table = cls(
            rows,
            tuple(entry_shape),
            padding - 1 if 1 <= padding <= rows else None,
            max_norm,
            norm_type,
            lua.flag("shouldScaleGradByFreq"),
        )
        return lua.fill(table, weight=weight)

    def forward(self, ids: Tensor) -> Tensor:
        return self.as_entries(F.embedding(ids.long() - 1, self.weight, **self.options))

    def as_entries(self, rows: Tensor) -> Tensor:
        return rows if len(self.entry_shape) == 1 else torch.unflatten(rows, -1, self.entry_shape)

    def lower(self, x: Value) -> Value:
        embedding = Stock(nn.Embedding, *self.weight.shape, **self.options)
        return self.as_entries(embedding(x.long() - 1))

    def expects(self, after: InputHint) -> InputHint:
        rows, width = self.weight.shape
        shape = after.shape if isinstance(after, Expected) else ()
        if len(self.entry_shape) > 1 or shape[1:] == (width,):
            return shaped(None, ids=rows)
        if len(shape) == 2 and shape[1] and shape[1] % width == 0:
            # The entries of each sample are flattened next.
            return shaped(None, shape[1] // width, ids=rows)
        return shaped(None, shape[1] if len(shape) == 3 else None, ids=rows)


@register("nn.OneHot", "OneHot")
class OneHot(Shim):
    """Adds an axis of `num_classes` zeros with a one at each id. Ids count from 1."""

    like: Tensor

    def __init__(self, num_classes: int, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.num_classes = num_classes
        # Follows the model to other types and devices.
        self.register_buffer("like", torch.empty(0, dtype=dtype), persistent=False)

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.integer("outputSize"), lua.dtype)

    def forward(self, ids: Tensor | float) -> Tensor:
        indices = torch.as_tensor(ids, device=self.like.device).long() - 1
        return F.one_hot(indices, self.num_classes).to(self.like.dtype)

    def lower(self, x: Value) -> Value:
        return cast_to(F.one_hot(x.long() - 1, self.num_classes), self.like.dtype)

    def expects(self, after: InputHint) -> InputHint:
        shape = after.shape if isinstance(after, Expected) else ()
        if len(shape) == 2 and shape[1] not in (None, self.num_classes):
            return shaped(None, (shape[1] or 0) // self.num_classes or None, ids=self.num_classes)
        return shaped(*shape[:-1] or (None,), ids=self.num_classes)
