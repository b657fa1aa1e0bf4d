"""Pairs the parameters and buffers of the two sides by their values."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from migrate.numerics.compare import compare
from migrate.numerics.tolerances import SAME_WEIGHT, SIMILAR_WEIGHT
from migrate.parity.capture.fingerprints import digest_of, sketch_distances, sketch_of
from migrate.parity.capture.trace import Call, Weight

# An LSTM has four gates.
_MOST_STACKED = 4


@dataclass(frozen=True)
class WeightPair:
    old: Weight
    # The dotted name on the new side.
    name: str
    # The same numbers in another order, such as a transposed matrix or reordered gates.
    is_rearranged: bool = False
    # Where the old weight is in the new, if that stacks several, as nn.LSTMCell does its gates.
    rows: range | None = None


class WeightIndex:
    def __init__(self, weights: list[Weight], model: nn.Module) -> None:
        self._by_count: dict[int, list[Weight]] = defaultdict(list)
        for weight in weights:
            self._by_count[weight.value.shape.numel()].append(weight)
        named = [*model.named_parameters(), *model.named_buffers()]
        self._names = {
            tensor: name for name, tensor in named if tensor.is_floating_point() and tensor.numel()
        }
        self._indirect = reparametrised(model)
        self._twins = {tensor: self._find_twins(tensor) for tensor in self._names}
        # Ones and zeros are everywhere, and so identify nothing.
        self._distinctive = {
            x for x in self._names if x.numel() == 1 or (x != x.flatten()[:1]).any()
        }

    def owned(self, module: nn.Module) -> list[Tensor]:
        return [x for x in (*module.parameters(), *module.buffers()) if x in self._names]

    def twins(self, module: nn.Module) -> set[Weight]:
        """The old weights that show which layer this module is."""
        distinctive = [tensor for tensor in self.owned(module) if tensor in self._distinctive]
        exact = {pair.old for tensor in distinctive for pair in self._twins[tensor]}
        # Vectors, such as scales near 1, resemble each other too much.
        return exact or {
            old for x in distinctive if x.dim() > 1 for old in self._near(x, SIMILAR_WEIGHT)
        }

    def pairs(self, layers: list[tuple[nn.Module, Call]]) -> list[WeightPair]:
        """Within each pair of layers, and then wherever only one old weight has the values."""
        found: dict[Tensor, WeightPair] = {}
        for module, call in layers:
            for tensor in self.owned(module):
                twins = [pair for pair in self._twins[tensor] if pair.old in call.weights]
                named = [pair for pair in twins if short(pair.name) == short(pair.old.name)]
                if choice := named or (twins if tensor in self._distinctive else []):
                    found.setdefault(tensor, choice[0])
        for tensor, twins in self._twins.items():
            named = [pair for pair in twins if pair.name == pair.old.name]
            if len(choice := named or (twins if tensor in self._distinctive else [])) == 1:
                found.setdefault(tensor, choice[0])
        unpaired = [x for x in self._names if x in self._distinctive and not self._twins[x]]
        stacked = [pair for tensor in unpaired for pair in self._stacked_in(tensor)]
        # weight_norm starts from a copy of the weight, whose gradient is not the weight's.
        return [
            pair
            for pair in (*found.values(), *stacked)
            if not (pair.name in self._indirect and short(pair.old.name) in ("weight", "bias"))
        ]

    def _stacked_in(self, tensor: Tensor) -> list[WeightPair]:
        """The old weights that, one below the other, make up this one."""
        for count in range(2, _MOST_STACKED + 1):
            if not isinstance(tensor, nn.Parameter) or not tensor.dim() or len(tensor) % count:
                continue
            height, pairs = len(tensor) // count, []
            olds = [old for old in self._by_count[tensor.numel() // count] if old.is_parameter]
            for start in range(0, len(tensor), height) if olds else ():
                digest = digest_of(tensor.detach()[start : start + height].cpu().flatten())
                if len(same := [old for old in olds if old.value.digest == digest]) == 1:
                    rows = range(start, start + height)
                    pairs.append(WeightPair(same[0], self._names[tensor], rows=rows))
            if len({pair.old for pair in pairs}) == count:
                return pairs
        return []

    def _like(self, tensor: Tensor) -> list[Weight]:
        is_parameter = isinstance(tensor, nn.Parameter)
        return [old for old in self._by_count[tensor.numel()] if old.is_parameter == is_parameter]

    def _near(self, tensor: Tensor, distance: float) -> list[Weight]:
        if not (olds := self._like(tensor)):
            return []
        gaps = sketch_distances(torch.stack([old.value.sketch for old in olds]), sketch_of(tensor))
        return [old for old, gap in zip(olds, gaps.tolist(), strict=True) if gap < distance]

    def _find_twins(self, tensor: Tensor) -> list[WeightPair]:
        name, flat = self._names[tensor], tensor.detach().cpu().flatten()
        digest = digest_of(flat)
        if identical := [old for old in self._like(tensor) if old.value.digest == digest]:
            return [WeightPair(old, name) for old in identical]
        near = self._near(tensor, 100 * SAME_WEIGHT)
        same = [old for old in near if compare(old.value.load().flatten(), flat, SAME_WEIGHT).ok]
        if same:
            return [WeightPair(old, name) for old in same]
        return [
            WeightPair(old, name, True) for old in self._like(tensor) if _same_numbers(old, flat)
        ]


def reparametrised(model: nn.Module) -> set[str]:
    """The parameters from which a weight is computed, as by weight_norm, spectral_norm or prune."""
    found = set()
    modules = dict(model.named_modules())
    for name in dict(model.named_parameters()):
        owner, _, own = name.rpartition(".")
        weight, _, suffix = own.rpartition("_")
        is_by_hook = suffix in ("v", "g", "orig") and weight in vars(modules[owner])
        if is_by_hook or "parametrizations" in name.split("."):
            found.add(name)
    return found


def short(name: str) -> str:
    return name.rpartition(".")[2]


def _same_numbers(old: Weight, flat: Tensor) -> bool:
    values = old.value.load().flatten()
    ends = (torch.stack(x.aminmax()) for x in (values, flat))
    if not compare(next(ends), next(ends), SAME_WEIGHT).ok:
        return False
    return compare(values.sort().values, flat.sort().values, SAME_WEIGHT).ok
