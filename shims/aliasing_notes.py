"""Finds, without running a model, the layers whose aliasing differs from Torch7's.

A `Memory` follows tensors through containers. It does not reach into the layers that run a child
by themselves, such as a `Sequencer`, so what crosses the border of one of those is named.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from torch import nn

from migrate.shims.aliasing import Container, reused_within
from migrate.shims.base import Shim
from migrate.shims.layers.containers import Concat, ConcatTable, ParallelTable
from migrate.shims.layers.decorators import Parallel
from migrate.shims.layers.graph import Graph
from migrate.shims.layers.mapping import MapTable
from migrate.shims.recurrent.masking import MaskZero
from migrate.shims.recurrent.sequencers import (
    BiSequencer,
    EachStep,
    RecurrentAttention,
    Repeater,
    Sequencer,
)
from migrate.shims.recurrent.steps import LSTMRecurrence, Recurrence, Recurrent

# These give their input to a child several times.
_REPEATING = (BiSequencer, RecurrentAttention, Repeater)
# These return what their child returned, and no copy of it.
_HANDING_ON = (EachStep, MapTable, Sequencer)
_WRAPPERS = (*_REPEATING, *_HANDING_ON, LSTMRecurrence, MaskZero, Recurrence, Recurrent)

_REUSED = (
    "this one module is used in several places, and in Torch7 had one output buffer. Here too a "
    "later use replaces an earlier result, but its gradients, and its result when fed its own "
    "output, are the true ones, where Torch7's were not."
)
_REUSED_ACROSS = (
    "this one module is used both inside and outside {wrapper}, and in Torch7 had one output "
    "buffer. Here its use inside does not replace its result outside."
)
_OVERWROTE = (
    "in Torch7 it overwrote the input of {wrapper}, which is also read elsewhere. Here that input "
    "stays unchanged."
)
_VIEWED = (
    "in Torch7 its output was a view of the result of a module that is used twice, and changed "
    "with it. Here it stays as it was."
)


@dataclass(frozen=True)
class Exposure:
    """Who else has the memory of a value."""

    is_shared: bool = False
    # Whether it is the buffer of a module that runs again.
    is_rewritten: bool = False
    # The wrapper whose border it crossed while it was shared.
    crossed: Shim | None = None

    def shared(self) -> "Exposure":
        return Exposure(True, self.is_rewritten, self.crossed)


def aliasing_notes(model: Shim) -> list[tuple[Shim, str]]:
    """Each layer whose aliasing is not reproduced, and what to tell the user."""
    walk = _Walk(model)
    walk.visit(model, Exposure())
    return list(dict.fromkeys([*_reuse_notes(model), *walk.notes]))


def _reuse_notes(model: nn.Module) -> Iterator[tuple[Shim, str]]:
    for layer in reused_within(model).values():
        if isinstance(layer, Shim) and _keeps_its_output(layer):
            yield layer, _REUSED
    outside = dict.fromkeys(_layers_of(model))
    for wrapper in outside:
        if not isinstance(wrapper, _WRAPPERS):
            continue
        for inner in wrapper.modules():
            if inner is not wrapper and inner in outside and _keeps_its_output(inner):
                yield inner, _REUSED_ACROSS.format(wrapper=wrapper.origin.typename)
        for child in _children_of(wrapper):
            yield from _reuse_notes(child)


def _keeps_its_output(layer: Shim) -> bool:
    """Whether a second use could change a result or a gradient of the first."""
    if isinstance(layer, Container):
        return False
    return layer.buffering not in ("allocates", "passes")


def _layers_of(model: nn.Module) -> Iterator[Shim]:
    """The layers that the containers of `model` run."""
    if isinstance(model, Container):
        for layer in model:
            yield from _layers_of(layer)
    elif isinstance(model, Shim):
        yield model


def _children_of(wrapper: Shim) -> list[nn.Module]:
    return list(wrapper.layers if isinstance(wrapper, MapTable) else wrapper.children())


def _joined(exposures: list[Exposure]) -> Exposure:
    return Exposure(
        any(exposure.is_shared for exposure in exposures),
        any(exposure.is_rewritten for exposure in exposures),
        next((exposure.crossed for exposure in exposures if exposure.crossed is not None), None),
    )


class _Walk:
    """Follows the exposure of each value, in the order in which the layers run."""

    def __init__(self, model: Shim) -> None:
        self.reused = reused_within(model)
        self.notes: list[tuple[Shim, str]] = []

    def visit(self, layer: nn.Module, x: Exposure) -> Exposure:
        if isinstance(layer, Container):
            return self.container(layer, x)
        if isinstance(layer, _WRAPPERS):
            return self.wrapper(layer, x)
        if not isinstance(layer, Shim) or layer.sharing == "copies":
            return Exposure(is_rewritten=id(layer) in self.reused)
        if layer.sharing == "overwrites" and x.crossed is not None:
            self.notes.append((layer, _OVERWROTE.format(wrapper=x.crossed.origin.typename)))
        return x

    def container(self, container: Container, x: Exposure) -> Exposure:
        if isinstance(container, Graph):
            return self.graph(container, x)
        if isinstance(container, Concat | ConcatTable) and len(container) > 1:
            x = x.shared()
        if isinstance(container, Concat | ConcatTable | Parallel | ParallelTable):
            y = _joined([self.visit(layer, x) for layer in container])
            if isinstance(container, Concat | Parallel):
                return Exposure(is_rewritten=id(container) in self.reused)
            return y
        for layer in container:
            x = self.visit(layer, x)
        return x

    def graph(self, graph: Graph, x: Exposure) -> Exposure:
        layers, values = list(graph), [x]
        # The steps that select from one list take different items of it.
        read = [i for action, _, sources in graph.steps if action != "select" for i in sources]
        readers = Counter(read)
        for index, (action, number, sources) in enumerate(graph.steps, 1):
            x = _joined([values[source] for source in sources])
            if action == "call":
                x = self.visit(layers[number], x)
            values.append(x.shared() if readers[index] > 1 else x)
        return x

    def wrapper(self, wrapper: Shim, x: Exposure) -> Exposure:
        is_shared = x.is_shared or isinstance(wrapper, _REPEATING)
        inside = Exposure(is_shared, x.is_rewritten, wrapper if is_shared else None)
        y = _joined([self.visit(child, inside) for child in _children_of(wrapper)])
        if not isinstance(wrapper, _HANDING_ON):
            return Exposure(is_rewritten=id(wrapper) in self.reused)
        if x.is_rewritten and y.is_rewritten and id(wrapper) not in self.reused:
            self.notes.append((wrapper, _VIEWED))
        return y
