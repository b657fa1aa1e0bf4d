"""Follows the expressions that a port computes between its layers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from migrate.parity.capture.nested import tensors_in
from migrate.parity.matching.values import OldValue, OldValues

# The `source` that is the model's input.
MODEL_INPUT = -1
# These take only a shape or a type from their tensor.
_UNREAD = ("_like", "new_zeros", "new_ones", "new_empty", "new_full", "new_tensor")


@dataclass(frozen=True)
class Step:
    """One torch operation outside the paired layers."""

    # The dotted name of the module whose `forward` holds it.
    scope: str
    function: str
    sources: frozenset[int]
    # The old value that it was the first to compute.
    made: OldValue | None
    order: int


@dataclass(frozen=True)
class Lineage:
    # The paired calls, by number, that it comes from with no other paired call between.
    sources: frozenset[int] = frozenset()
    # The sources whose output disagreed, until a later value agrees and so confirms the pairing.
    suspects: frozenset[int] = frozenset()
    # The first step whose result the old side never had. None if the old side has this tensor.
    departure: Step | None = None
    last_step: Step | None = None
    # The paired calls from whose unlinked outputs it comes, such as a pooling layer's indices.
    loose: frozenset[int] = frozenset()


class Dataflow(TorchFunctionMode):
    def __init__(self, values: OldValues) -> None:
        super().__init__()
        self.values = values
        self.seen = set(values.inputs)
        self.steps: list[Step] = []
        self.scopes = [""]
        # What went into the operation that raised.
        self.failure: Lineage | None = None
        self._lineages = WeakIdKeyDictionary()
        self._paused = False

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Iterable[type],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        inputs = [] if self._paused else tensors_in((args, kwargs))
        name = getattr(func, "__name__", "")
        if name.endswith(_UNREAD) or not any(tensor in self._lineages for tensor in inputs):
            return func(*args, **(kwargs or {}))
        self.failure = lineage = self.lineage(inputs)
        result = func(*args, **(kwargs or {}))
        self.failure = None
        self.derive(args[0] if name == "__setitem__" else result, lineage, name)
        return result

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = before

    def lineage(self, tensors: Iterable[Tensor]) -> Lineage:
        known: list[Lineage] = [self._lineages[x] for x in tensors if x in self._lineages]
        departures = [lineage.departure for lineage in known if lineage.departure]
        last_steps = [lineage.last_step for lineage in known if lineage.last_step]
        return Lineage(
            frozenset[int]().union(*(lineage.sources for lineage in known)),
            frozenset[int]().union(*(lineage.suspects for lineage in known)),
            min(departures, key=lambda step: step.order, default=None),
            max(last_steps, key=lambda step: step.order, default=None),
            frozenset[int]().union(*(lineage.loose for lineage in known)),
        )

    def start(self, tensor: Tensor, lineage: Lineage) -> None:
        self._lineages[tensor] = lineage

    def derive(self, result: Any, before: Lineage, function: str) -> None:
        """Note that the current scope computed `result` from tensors of this lineage."""
        for tensor in tensors_in(result):
            alike = self.values.like(tensor)
            made = next((value for value in alike if value not in self.seen), None)
            self.seen.update(alike)
            step = Step(self.scopes[-1], function, before.sources, made, len(self.steps))
            self.steps.append(step)
            self._lineages[tensor] = Lineage(
                before.sources,
                frozenset() if made else before.suspects,
                None if alike else before.departure or step,
                step,
                before.loose,
            )
