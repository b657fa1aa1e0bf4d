"""Follows the gradients to which a step once added the weight decay, until they are cleared."""

import ast
from dataclasses import dataclass

import torch
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from migrate.audit import remedies
from migrate.audit.calls import Call, Place
from migrate.audit.habits import later
from migrate.audit.remedies import Remedy
from migrate.audit.running.judge import Judge
from migrate.audit.running.naming import CLIPS
from migrate.codemods.index.tensors import words

_OVERWRITES = words("zero zero_ fill fill_ copy copy_ set_data")
_IGNORES_VALUES = words(
    "detach detach_ requires_grad requires_grad_ size shape dim numel dtype device is_sparse "
    "grad_fn volatile new new_zeros zeros_like"
)


@dataclass(frozen=True)
class _Decay:
    """What a gradient lacks."""

    values: torch.Tensor
    place: Place
    remedy: Remedy


class Gradients:
    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._lacking = WeakIdKeyDictionary()  # a `_Decay` for each such gradient

    def before(self, call: Call) -> None:
        """Note whether a call clears or reads such a gradient."""
        if not self._lacking:
            return
        if call.name in ("backward", "torch.backward"):
            # Adding to it does no harm yet: a GAN clears such sums unread.
            for gradient in list(self._lacking):
                if not gradient.any():
                    self._lacking.pop(gradient, None)
        elif call.name == "Optimizer.step":
            if call.get(1, "closure") is None:
                self._read_all(call.get(0))
        elif call.name == "Tensor.grad":
            self._use(getattr(call.get(0), "_grad", None), _use_of(call.place))
        elif call.name in CLIPS:
            self._before_clip(call)
        else:
            for key, tensor in call.tensors():
                self._use(tensor, call.name if key == (0,) else "")

    def stepping(self, call: Call, maker: Place | None) -> list[tuple[torch.Tensor, _Decay]]:
        """The weights that this step decays, to be handed to `stepped` afterwards."""
        optimizer = call.get(0)
        if not isinstance(optimizer, SGD | Adam) or isinstance(optimizer, AdamW):
            return []
        place, habit = maker or call.place, later.DECAY_IN_GRADIENT
        if self._judge.holds(habit, place) is False or self._judge.is_settled(habit, place):
            return []
        if place.is_wrapped_in(later.KEEP_DECAY.name):
            return []
        remedy: Remedy = remedies.Report()
        if maker:
            remedy = remedies.Result(f"{later.KEEP_DECAY.name}({{x}})", helper=later.KEEP_DECAY)
        return [
            (weight, _Decay(group["weight_decay"] * weight.detach(), place, remedy))
            for group in optimizer.param_groups
            if group.get("weight_decay")
            for weight in group["params"]
        ]

    def stepped(self, decays: list[tuple[torch.Tensor, _Decay]]) -> None:
        for weight, decay in decays:
            if weight.grad is not None:
                self._read(weight.grad)  # a closure has not cleared it
                self._lacking[weight.grad] = decay

    def _before_clip(self, call: Call) -> None:
        if isinstance(call.place.parent, ast.Expr):
            return  # the norm is dropped, and what is clipped shows where it is used
        weights = call.get(0, "parameters")
        for weight in weights if isinstance(weights, list | tuple) else [weights]:
            self._read(getattr(weight, "grad", None))

    def _read_all(self, optimizer: object) -> None:
        assert isinstance(optimizer, Optimizer)
        for group in optimizer.param_groups:
            for weight in group["params"]:
                self._read(weight.grad)

    def _use(self, gradient: torch.Tensor | None, name: str) -> None:
        if gradient is not None and name in _OVERWRITES:
            self._lacking.pop(gradient, None)
        elif name not in _IGNORES_VALUES:
            self._read(gradient)

    def _read(self, gradient: torch.Tensor | None) -> None:
        if gradient is None or gradient not in self._lacking:
            return
        decay: _Decay = self._lacking.pop(gradient)
        if gradient.any() and decay.values.any():
            habit = later.DECAY_IN_GRADIENT
            self._judge.log_aftermath(habit, decay.place, decay.remedy, False, error=None)
            if self._judge.holds(habit, decay.place) and decay.place.script.is_editable:
                gradient.data.add_(decay.values)


def _use_of(place: Place) -> str:
    """The method or attribute that follows `x.grad` or `x.grad.data`, or what does the same."""
    module, node = place.script.module, place.node
    while module.attribute_of(node) == "data":
        node = module.parent(node)
    parent = module.parent(node)
    if isinstance(getattr(node, "ctx", None), ast.Store):
        return "" if isinstance(parent, ast.AugAssign) else "set_data"
    if isinstance(parent, ast.Compare) and isinstance(parent.ops[0], ast.Is | ast.IsNot):
        return "size"
    return module.attribute_of(node)
