"""What holds for a step-wise layer only if the user's own loop steps it.

A `Sequencer` or `Repeater` set `rho` to its number of steps, and decides itself where a sequence
starts. So a layer's own `rho` and `step` count only outside of those.
"""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from migrate.loaders.objects import TorchObject
from migrate.shims.aliasing import Container
from migrate.shims.base import Shim
from migrate.shims.recurrent.masking import MaskZero
from migrate.shims.recurrent.steps import LSTMRecurrence, LSTMStep, Recurrence, Recurrent
from migrate.shims.values import Value, mapped

# The smallest default of `rho`, by which the package meant no limit.
UNLIMITED = 9999

_STEPWISE = (LSTMRecurrence, LSTMStep, Recurrence, Recurrent)
_MID_SEQUENCE = (
    "it was saved in the middle of a sequence, which Torch7 would continue. Here it starts from "
    "zeros, as after forget()."
)
_PARTLY_LIMITED = (
    "the Recursor around it has a rho of {steps}, which here limits only recurrent layers. Others "
    "get a gradient from the outputs of earlier steps too, which in Torch7 they did not."
)


class LastSteps(Shim):
    """Hands on the state of a step, and passes gradients back only into the last `steps` steps.

    They count back from the last call before the backward pass, or before `forget()`.
    """

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps = steps
        # A list, so that the steps of a sequence go on seeing its length after `forget()`.
        self.taken = [0]

    def forget(self) -> None:
        self.taken = [0]

    def forward(self, state: Value) -> Value:
        taken = self.taken
        taken[0] += 1
        step = taken[0]

        def cut(gradient: Tensor | None) -> Tensor | None:
            if gradient is None or taken[0] - step < self.steps:
                return gradient
            return torch.zeros_like(gradient)

        def watched(x: Tensor) -> Tensor:
            if x.requires_grad:
                x = x.view_as(x)
                x.register_hook(cut)
            return x

        return mapped(watched, state)


def prepare_stepping(model: Shim, shims: Mapping[TorchObject, Shim]) -> list[tuple[Shim, str]]:
    """Give each layer that is stepped by hand the limit of its `rho`, and return what differs."""
    by_hand = dict.fromkeys(_run_once_a_call(model))
    looped = {
        inner
        for layer in by_hand
        if not _runs_children_once(layer)
        for child in layer.children()
        for inner in child.modules()
    }
    limits: dict[Shim, int] = {}
    notes = []
    for source, shim in shims.items():
        # A Recursor has no shim of its own, and stands for that of its module.
        is_recursor = source.typename == "nn.Recursor"
        if shim not in by_hand or not (is_recursor or isinstance(shim, _STEPWISE)):
            continue
        if not is_recursor and source.get("step", 1) != 1:
            notes.append((shim, _MID_SEQUENCE))
        rho = source.get("rho")
        if not isinstance(rho, int | float) or not 1 <= rho < UNLIMITED or shim in looped:
            continue
        for layer in _run_once_a_call(shim):
            if isinstance(layer, _STEPWISE) and layer not in looped:
                limits[layer] = min(int(rho), limits.get(layer, UNLIMITED))
        if not isinstance(shim, _STEPWISE):
            notes.append((shim, _PARTLY_LIMITED.format(steps=int(rho))))
    for layer, steps in limits.items():
        _limit(layer, LastSteps(steps))
    return notes


def _runs_children_once(layer: nn.Module) -> bool:
    return isinstance(layer, (Container, MaskZero, *_STEPWISE))


def _run_once_a_call(model: nn.Module) -> Iterator[Shim]:
    """`model`, and the layers within it that no loop over steps holds."""
    if isinstance(model, Shim):
        yield model
    if _runs_children_once(model):
        for child in model.children():
            yield from _run_once_a_call(child)


def _limit(layer: Shim, limit: LastSteps) -> None:
    """Add the argument `limit`, which depends on the layer's place and so is known only now."""
    args, kwargs = layer.constructed_with
    layer.constructed_with = args, {**kwargs, "limit": limit}
    layer.limit = limit
