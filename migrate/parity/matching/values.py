"""Recognises the old side's tensors, and knows which layer made and read each."""

from collections import defaultdict
from dataclasses import dataclass, field

import torch
from torch import Tensor

from migrate.numerics.tolerances import SAME_SKETCH
from migrate.parity.capture.fingerprints import sketch_distances, sketch_of
from migrate.parity.capture.store import Stored
from migrate.parity.capture.trace import Call, Trace


@dataclass(eq=False)
class OldValue:
    """All the old tensors that have the same elements in the same order."""

    digest: bytes
    sketch: Tensor
    # None for the model's input, and for what a container computed between its children.
    maker: Call | None = None
    # The first call to end that has it as an input or an output.
    first_call: Call | None = None
    readers: list[Call] = field(default_factory=list)


class OldValues:
    def __init__(self, trace: Trace) -> None:
        self.position = {call: i for i, call in enumerate([*trace.calls, trace.root])}
        self._by_content: dict[bytes, OldValue] = {}
        self._by_count: dict[int, list[OldValue]] = defaultdict(list)
        self._children: dict[Call, list[Call]] = {}
        self.parent: dict[Call, Call] = {}
        self.inputs = {self.of(activation.value) for activation in trace.root.inputs}
        for call in self.position:
            self._add(call, is_root=call is trace.root)
        self._sketches = {
            count: torch.stack([value.sketch for value in values])
            for count, values in self._by_count.items()
        }

    def of(self, stored: Stored) -> OldValue:
        key = stored.digest
        if key not in self._by_content:
            self._by_content[key] = OldValue(key, stored.sketch)
            self._by_count[stored.shape.numel()].append(self._by_content[key])
        return self._by_content[key]

    def like(self, tensor: Tensor) -> list[OldValue]:
        """The old values that this tensor equals, up to rounding, the nearest first."""
        if tensor.numel() not in self._sketches or tensor.is_sparse or tensor.is_complex():
            return []
        distances = sketch_distances(self._sketches[tensor.numel()], sketch_of(tensor)).tolist()
        near = sorted((gap, i) for i, gap in enumerate(distances) if gap <= SAME_SKETCH)
        return [self._by_count[tensor.numel()][i] for _, i in near]

    def first_missing(self, goal: OldValue, seen: set[OldValue]) -> Call | None:
        """The earliest layer on the way to `goal` whose result the new side never computed."""
        missing, pending = set[OldValue](), [goal]
        while pending:
            value = pending.pop()
            if value not in seen and value not in missing:
                missing.add(value)
                pending += self._ingredients(value.maker) if value.maker else []
        makers = [value.maker for value in missing if value.maker is not None]
        return min(makers, key=self.position.__getitem__, default=None)

    def _ingredients(self, call: Call) -> list[OldValue]:
        made = [activation for child in self._children[call] for activation in child.outputs]
        return [self.of(activation.value) for activation in made or call.inputs]

    def _add(self, call: Call, is_root: bool) -> None:
        prefix = "" if is_root else f"{call.path}."
        orphans = [] if call.is_leaf and not is_root else self._children.keys() - self.parent.keys()
        self._children[call] = [child for child in orphans if child.path.startswith(prefix)]
        self.parent |= dict.fromkeys(self._children[call], call)
        for activation in call.inputs:
            value = self.of(activation.value)
            value.first_call = value.first_call or call
            value.readers.append(call)
        for activation in call.outputs:
            value = self.of(activation.value)
            if value.first_call is None and value not in self.inputs:
                value.maker = value.first_call = call
