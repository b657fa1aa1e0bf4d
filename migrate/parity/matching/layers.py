"""Chooses the old call that a call of a new layer stands for."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from torch import Tensor, nn

from migrate.parity.capture.trace import Call, Trace, Weight
from migrate.parity.matching.tensors import Link, agreeing_links
from migrate.parity.matching.values import OldValues
from migrate.parity.matching.weights import WeightIndex

# Words that the class names of one kind of layer share, in Torch7 and PyTorch. The first counts.
_KINDS = {
    "pool": "pool",
    "norm": "norm|lrn",
    "dropout": "dropout",
    "convolution": "conv",
    "linear": "linear",
    "embedding": "lookup|embed",
    "recurrent": "lstm|gru|rnn",
    "padding": "pad",
    "upsampling": "upsampl",
    "reshaping": "view|reshape|flatten",
    "activation": "elu|tanh|sigmoid|threshold|soft|silu",
}
# The most old calls that are tried for one new call.
_MAX_CANDIDATES = 32


@dataclass
class Hints:
    """Old paths by the dotted name of a new module."""

    # From the user, and final.
    mapped: dict[str, list[str]] = field(default_factory=dict)
    # From the converter's report, with the legacy class. The code may have been edited since.
    reported: dict[str, list[tuple[str, str]]] = field(default_factory=dict)


@dataclass(frozen=True)
class Candidate:
    """An old call, and the links on which it agrees with the new one."""

    call: Call
    inputs: dict[int, Link]
    outputs: dict[int, Link]


class Pairing:
    def __init__(self, trace: Trace, values: OldValues, weights: WeightIndex, hints: Hints) -> None:
        self.trace = trace
        self.values = values
        self.weights = weights
        self.hints = hints
        self._by_path: dict[str, list[Call]] = defaultdict(list)
        self._by_weight: dict[Weight, list[Call]] = defaultdict(list)
        for call in trace.layers:
            self._by_path[call.path].append(call)
            for weight in call.weights:
                self._by_weight[weight].append(call)

    def choose(
        self,
        name: str,
        module: nn.Module,
        inputs: list[Tensor],
        outputs: list[Tensor],
        used: set[Call],
    ) -> Candidate | None:
        named = self._named(name, module)
        if name in self.hints.mapped:
            pool, certain = named, set(named)
        else:
            # One `relu` may serve many old layers, so its name alone does not tell which.
            is_shared = len(named) > 1 and not self.weights.owned(module)
            identified = [*([] if is_shared else named), *self._by_weights(module)]
            pool = [*self._sharing_values(inputs, outputs), *identified, *named]
            certain = set(identified) - used
            pool += [] if certain else self._next_of_its_kind(module, used)
        best, best_rank = None, None
        free = [call for call in dict.fromkeys(pool) if call not in used]
        for call in sorted(free, key=lambda call: call not in certain)[:_MAX_CANDIDATES]:
            ins, outs = agreeing_links(inputs, call.inputs), agreeing_links(outputs, call.outputs)
            is_named, same_kind = call in named, _kind(call.typename) == _kind_of(module)
            both = bool(ins and outs)
            # Saturated values are alike, so a whole cell may seem to do the work of one sum.
            is_cell = len(inputs) > 1 and self.weights.owned(module)
            if is_cell and call.is_leaf and not (call.weights or is_named or same_kind):
                continue
            is_exact = len(ins) == len(inputs) and all(
                x.is_exact for x in (*ins.values(), *outs.values())
            )
            if both and is_named and (is_exact or len(named) == 1):
                return Candidate(call, ins, outs)
            if call in certain or both or (ins and is_named) or ((ins or outs) and same_kind):
                # `x * sigmoid(x)` is the container's work, though it ends in the product.
                is_whole = both and len(ins) == len(call.inputs)
                rank = (
                    call in certain,
                    is_named,
                    both,
                    same_kind,
                    len(ins),
                    is_exact,
                    is_whole,
                    call.is_leaf,
                )
                if best_rank is None or rank > best_rank:
                    best, best_rank = Candidate(call, ins, outs), rank
        return best

    def next_named(
        self, name: str, module: nn.Module, after: list[Call], used: set[Call]
    ) -> Candidate | None:
        """For a shared module that was fed wrongly: its first old call that follows these."""
        position = self.values.position
        start = max((position[call] for call in after), default=-1)
        free = [c for c in self._named(name, module) if c not in used and position[c] > start]
        return Candidate(min(free, key=position.__getitem__), {}, {}) if free else None

    def _named(self, name: str, module: nn.Module) -> list[Call]:
        if name in self.hints.mapped:
            return [call for path in self.hints.mapped[name] for call in self._by_path[path]]
        owner = name
        while owner and owner not in self.hints.reported:
            owner = owner.rpartition(".")[0]
        if owner:
            places = self.hints.reported[owner]
            calls = [c for path, kind in places for c in self._by_path[path] if c.typename == kind]
            return calls if owner == name or self.weights.owned(module) else []
        # Old and new PyTorch code have the same names. A Lua path is no name.
        return [call for call in self._by_path[name] if call.typename == type(module).__name__]

    def _by_weights(self, module: nn.Module) -> list[Call]:
        calls = {call for twin in self.weights.twins(module) for call in self._by_weight[twin]}
        return sorted(calls, key=self.values.position.__getitem__)

    def _sharing_values(self, inputs: list[Tensor], outputs: list[Tensor]) -> list[Call]:
        makers = [value.maker for y in outputs for value in self.values.like(y) if value.maker]
        readers = [call for x in inputs for value in self.values.like(x) for call in value.readers]
        root = self.trace.root
        return [call for call in (*makers, *readers) if call is not root or not self.trace.calls]

    def _next_of_its_kind(self, module: nn.Module, used: set[Call]) -> list[Call]:
        """For a layer that takes its axes in another order, and so shares no value."""
        kind = _kind_of(module)
        calls = self.trace.layers if self.weights.owned(module) else []
        return [c for c in calls if c not in used and c.weights and _kind(c.typename) == kind][:4]


def _kind_of(module: nn.Module) -> str:
    return _kind(type(module).__name__)


def _kind(typename: str) -> str:
    name = typename.rpartition(".")[2].lower()
    return next((kind for kind, words in _KINDS.items() if re.search(words, name)), name)
