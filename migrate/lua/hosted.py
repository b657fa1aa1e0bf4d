"""Shims whose forward and backward passes are the author's Lua."""

import re
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from migrate.errors import MigrateWarning, NoBackward
from migrate.lua.ir.helpers import overwritten
from migrate.lua.remote import Remote
from migrate.lua.sandbox.process import LuaError, LuaRejects
from migrate.shims.base import Criterion, Shim
from migrate.shims.fields import Fields
from migrate.shims.values import Value, is_table, leaves, mapped


def refilled(like: Value, items: Any) -> Value:
    """The same lists, with the next of `items` for each leaf."""
    return mapped(lambda _: next(items), like)


def _take_changes(own: list[Tensor], changed: list[Tensor | bool]) -> None:
    """Copy the parameters and statistics that a pass of the Lua has changed."""
    for old, new in zip(own, changed, strict=True):
        if isinstance(new, Tensor):
            old.data.copy_(new)


class _LuaPass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: "Hosted", call: dict[str, Any], *values: Any) -> Any:
        ctx.layer, ctx.call = layer, call
        outputs = [
            torch.as_tensor(y, dtype=None if torch.is_tensor(y) else call["dtype"])
            for y in leaves(layer.run(call))
        ]
        outputs = [y.to(call["device"], copy=True) for y in outputs]
        ctx.mark_non_differentiable(*(y for y in outputs if not y.is_floating_point()))
        return tuple(outputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return None, None, *ctx.layer.gradients(ctx.call, grads)


class Hosted(Shim):
    """Its parameters and running statistics live here, and are sent along with each pass."""

    copyable = False
    # Whether other layers can see its input, and that input after its last call if it wrote there.
    has_siblings = False
    written: Value = None
    writes_input = False
    # Why its Lua failed on the first input on which it did.
    first_rejection: str | None = None
    # For checking: what the sums of its gradients hold before a backward pass, and whether each
    # input is to arrive in the memory of the last, as it does from a layer before.
    sums_start_at = 0.0
    reuses_input = False

    def __init__(self, remote: Remote, place: str) -> None:
        super().__init__()
        self.remote, self.place = remote, place
        self.names: list[str] = []
        # Where its parameters are among the saved tensors, and each with the sum of its gradient.
        self.places: list[int] = []
        self.totals: list[tuple[int, int]] = []
        self.is_stateful = False
        self._last_call: object = None

    @classmethod
    def of(cls, remote: Remote, place: str, lua: Fields) -> "Hosted":
        layer = (HostedCriterion if remote.is_loss else Hosted)(remote, place)
        summary = remote.start()
        layer.is_stateful = summary["is_stateful"]
        layer.totals = [(nth, total) for nth, total in summary["totals"]]
        layer.places = list(summary["places"])[: summary["parameters"]]
        for i, (nth, given) in enumerate(zip(summary["places"], summary["values"], strict=True)):
            value = remote.tensors[nth - 1] if nth else given
            steps = (
                [step for step in remote.paths[nth - 1] if step != "modules"] if nth else ["weight"]
            )
            name = re.sub(r"\W", "_", "_".join(map(str, steps)), flags=re.ASCII)
            while hasattr(layer, name):
                name += "_"
            slot = torch.empty(value.shape, dtype=value.dtype)
            if i < summary["parameters"] and slot.is_floating_point():
                layer.register_parameter(name, nn.Parameter(slot))
            else:
                layer.register_buffer(name, slot)
            lua.fill(layer, **{name: value})
            layer.names.append(name)
        return layer

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_last_call": None, "written": None}

    def extra_repr(self) -> str:
        return f"{self.remote.source.typename} in {self.place}"

    def forget(self) -> None:
        if self.remote.is_started:
            self.remote.ask("forget")

    def forward(self, x: Value, target: Value = None) -> Value:
        tensors = [leaf for leaf in leaves([x, target]) if isinstance(leaf, Tensor)]
        if any(leaf.is_meta for leaf in tensors):
            return self._shapes(x, target)
        own = [getattr(self, name) for name in self.names]
        floats = [leaf for leaf in (*own, *tensors) if leaf.is_floating_point()]
        call = {
            "input": x,
            "target": target,
            "training": self.training,
            "random": torch.get_rng_state(),
            "values": own,
            "dtype": floats[0].dtype
            if floats
            else torch.float64
            if self.remote.precise
            else self.remote.dtype,
            "device": tensors[0].device if tensors else "cpu",
        }
        outputs = _LuaPass.apply(self, call, *leaves(x), *own)  # type: ignore[no-untyped-call]
        self.written = None
        if self.has_siblings and any(map(torch.is_tensor, call["written"])):
            pairs = zip(leaves(x), call["written"], strict=True)
            after = (old if new is False else overwritten(old, new.to(old)) for old, new in pairs)
            self.written = refilled(x, after)
        return refilled(call["output"], iter(outputs))

    def _shapes(self, *given: Value) -> Value:
        """Ones are valid as ids too."""
        with torch._C.DisableTorchFunction(), torch.no_grad():
            ones = mapped(
                lambda x: torch.ones(x.shape, dtype=x.dtype) if torch.is_tensor(x) else x, given
            )
            found, self.written = Hosted.forward(self, *ones), None
            return mapped(lambda y: y.to("meta"), found)

    def run(self, call: dict[str, Any]) -> Value:
        old = self.remote
        if call["dtype"] == torch.float64 != old.dtype and not old.precise:
            self.remote = Remote(old.repo, old.source, old.manner, old.dtype, precise=True)
        given = call["training"], self.reuses_input, call["values"], call["input"], call["target"]
        try:
            answer = self.remote.ask("forward", *given)
        except LuaRejects as error:
            shapes = (
                "x".join(map(str, x.shape)) for x in leaves(call["input"]) if torch.is_tensor(x)
            )
            self.first_rejection = self.first_rejection or f"{', '.join(shapes)}: {error}"
            raise
        _take_changes(call["values"], answer["changed"])
        call["written"] = list(answer["written"])
        self.writes_input |= any(map(torch.is_tensor, call["written"]))
        self.sharing, self.buffering = answer["sharing"], answer["buffering"]
        self.returns_input = self.sharing == "views"
        self._last_call = call["token"] = object()
        call["output"] = [] if isinstance(answer["output"], dict) else answer["output"]
        return call["output"]

    def _warn(self, text: str) -> None:
        warnings.warn(f"{self.origin}: {text}.", MigrateWarning, stacklevel=2)

    def _replay(self, call: dict[str, Any]) -> None:
        """The Lua holds what its last pass left, so an earlier pass has to be run again."""
        copies = [value.detach().clone() for value in call["values"]]
        again = {**call, "values": copies}
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(call["random"])
            pairs = zip(leaves(self.run(again)), leaves(call["output"]), strict=True)
        if not all(
            torch.allclose(torch.as_tensor(a), torch.as_tensor(b), equal_nan=True) for a, b in pairs
        ):
            raise LuaError(
                f"{self.origin}: it keeps a state, so only its last call can be differentiated. "
                "Run backward before you call it again."
            )

    def gradients(self, call: dict[str, Any], grads: tuple[Tensor, ...]) -> list[Tensor | None]:
        if self._last_call is not call["token"] and not self.is_stateful:
            self._replay(call)
        self._last_call = None  # a backward pass may use up the buffers
        seed = None if self.remote.is_loss else refilled(call["output"], iter(grads))
        is_needed = any(getattr(x, "requires_grad", False) for x in leaves(call["input"]))
        try:
            answer = self.remote.ask(
                "backward", call["values"], seed, is_needed, self.sums_start_at
            )
        except LuaRejects as error:
            raise NoBackward(str(error)) from None
        _take_changes(call["values"], answer["changed"])
        found = [*self._for_inputs(call["input"], answer["input"])]
        totals = zip(call["values"], answer["parameters"], strict=True)
        found += [None if total is False else total.to(own).view_as(own) for own, total in totals]
        scale = grads[0].sum() if self.remote.is_loss else 1
        return [None if grad is None else grad * scale for grad in found]

    def _for_inputs(self, x: Value, grad: Value) -> list[Tensor | None]:
        if is_table(x):
            grads = [
                *(grad if is_table(grad) else [grad] if torch.is_tensor(grad) else []),
                *[None] * len(x),
            ]
            return [
                g
                for item, part in zip(x, grads, strict=False)
                for g in self._for_inputs(item, part)
            ]
        grad = grad[0] if is_table(grad) and len(grad) == 1 else grad
        if not (torch.is_tensor(x) and x.requires_grad and torch.is_tensor(grad) and grad.numel()):
            return [None]
        if grad.numel() != x.numel():
            self._warn("its Lua gives a gradient of another size than the input, which is left out")
            return [None]
        return [grad.to(x).reshape(x.shape)]


class HostedCriterion(Hosted, Criterion):
    """Its gradient is the Lua's, times the one that comes in."""
