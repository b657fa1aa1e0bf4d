"""Linear layers whose input lists only the features that are not zero."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, shaped
from migrate.shims.registry import register
from migrate.shims.values import Table, is_table

# Largest magnitude, its inverse, a learning rate and a shift, before each row of weights.
NORMALISING_COLUMNS = 4


def sum_by_sample(terms: Tensor, lengths: Tensor | list[int]) -> Tensor:
    """Add up consecutive runs of rows, one run for each length."""
    lengths = torch.as_tensor(lengths, device=terms.device).long().reshape(-1)
    samples = torch.repeat_interleave(lengths, output_size=terms.size(0))
    return terms.new_zeros(lengths.size(0), terms.size(1)).index_add(0, samples, terms)


def _note_weight_decay(lua: Fields) -> None:
    if decay := lua.number("weightDecay", 0):
        lua.warn(f"Torch7 decayed its weight by {decay:g} in training. Give that to the optimiser.")


@register("nn.SparseLinear")
class SparseLinear(Shim):
    """A linear layer on rows of (column, value), with columns that count from 1.

    The input is one (n, 2) sample, a list of those, or a (batch, n, 2) tensor.
    """

    buffering = "batches"

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(out_features, in_features))
        self.bias = nn.Parameter(torch.empty(out_features))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        _note_weight_decay(lua)
        weight = lua.tensor("weight")
        out_features, in_features = weight.shape
        return lua.fill(cls(in_features, out_features), weight=weight, bias=lua.tensor("bias"))

    def forward(self, x: Tensor | list[Tensor]) -> Tensor:
        if isinstance(x, Tensor):
            return self.terms(x).sum(dim=-2) + self.bias
        lengths = [sample.size(0) for sample in x]
        return sum_by_sample(self.terms(torch.cat(x)), lengths) + self.bias

    def terms(self, pairs: Tensor) -> Tensor:
        columns, values = pairs.unbind(-1)
        # Torch7 skips a value of 0 whatever its column, so (0, 0) pads a batch.
        padding = (values == 0) & ((columns < 1) | (columns > self.weight.size(1)))
        indices = (columns.long() - 1).masked_fill(padding, 0)
        return F.embedding(indices, self.weight.t()) * values.unsqueeze(-1)

    def expects(self, after: InputHint) -> InputHint:
        return shaped(None, None, 2, ids=self.weight.size(1))


@register("nn.IndexLinear")
class IndexLinear(Shim):
    """A linear layer on keys and their values. `first_key` names the first row of `weight`.

    The input is `[keys, values]`, as one sample or as lists of samples, or all samples joined as
    `[keys, values, lengths]`.
    """

    def __init__(self, in_features: int, out_features: int, first_key: int = 1) -> None:
        super().__init__()
        self.first_key = first_key
        self.weight = nn.Parameter(torch.empty(in_features, out_features))
        self.bias = nn.Parameter(torch.empty(out_features))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        _note_weight_decay(lua)
        weight, bias = lua.tensor("weight"), lua.tensor("bias")
        arguments = weight.size(0), bias.numel(), -lua.integer("offset", -1)
        if weight.size(1) == bias.numel():
            return lua.fill(IndexLinear(*arguments), weight=weight, bias=bias)
        if weight.size(1) != bias.numel() + NORMALISING_COLUMNS:
            raise Unsupported(f"its weight has {weight.size(1)} columns for {bias.numel()} outputs")
        return lua.fill(
            NormalizingIndexLinear(*arguments),
            largest=weight[:, 0],
            inverse=weight[:, 1],
            shift=weight[:, 3],
            weight=weight[:, NORMALISING_COLUMNS:],
            bias=bias,
        )

    def forward(self, x: Table) -> Tensor:
        keys, values, *lengths = x
        if is_table(keys):
            lengths = [[sample.size(0) for sample in keys]]
            keys, values = torch.cat(keys), torch.cat(values)
        if keys.dim() != 1 or keys.shape != values.shape:
            raise ValueError(f"keys {list(keys.shape)} and values {list(values.shape)} do not pair")
        rows = keys.long() - self.first_key
        terms = F.embedding(rows, self.weight) * self.scaled(rows, values).unsqueeze(1)
        return (sum_by_sample(terms, lengths[0]) if lengths else terms.sum(dim=0)) + self.bias

    def scaled(self, rows: Tensor, values: Tensor) -> Tensor:
        return values

    def expects(self, after: InputHint) -> InputHint:
        return [shaped(None, ids=max(self.weight.size(0) + self.first_key - 1, 1)), shaped(None)]


def running_max_by_key(keys: Tensor, values: Tensor) -> Tensor:
    """For each position, the largest value so far among those with its key."""
    ascending, order = values.sort()
    by_key = keys.argsort(stable=True)
    # Offset each key's ranks into a range of its own, so that one cummax serves all keys.
    floors = keys[by_key] * len(values)
    ranks = (floors + order.argsort()[by_key]).cummax(dim=0).values - floors
    return ascending[ranks][by_key.argsort()]


class NormalizingIndexLinear(IndexLinear):
    """Divides each value by the `largest` magnitude its key had in training, and adds `shift`.

    A larger value counts as 1 or -1.
    """

    largest: Tensor
    inverse: Tensor

    def __init__(self, in_features: int, out_features: int, first_key: int = 1) -> None:
        super().__init__(in_features, out_features, first_key)
        self.shift = nn.Parameter(torch.empty(in_features))
        self.register_buffer("largest", torch.empty(in_features))
        self.register_buffer("inverse", torch.empty(in_features))

    def scaled(self, rows: Tensor, values: Tensor) -> Tensor:
        magnitudes = values.detach().abs()
        largest, inverse = self.largest[rows], self.inverse[rows]
        if self.training:
            seen = running_max_by_key(rows, magnitudes)
            inverse = torch.where(seen > largest, 1 / seen, inverse)
            largest = torch.maximum(seen, largest)
            updated = self.largest.scatter_reduce(0, rows, magnitudes, "amax")
            self.inverse.copy_(torch.where(updated > self.largest, 1 / updated, self.inverse))
            self.largest.copy_(updated)
        return torch.where(magnitudes > largest, values.sign(), values * inverse) + self.shift[rows]
