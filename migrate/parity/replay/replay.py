"""Runs the port forward and backward, and compares every linked tensor with the old side's.

At each link, what arrives is compared and the old side's tensor is substituted for it, in both
directions (teacher forcing). So each layer, and the code between layers, is judged by itself.
"""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from migrate.numerics.compare import Difference, compare, tolerance_for
from migrate.parity.capture.dropout import ReusingMasks
from migrate.parity.capture.intercept import Attempt, in_place_of, intercepted
from migrate.parity.capture.nested import tensors_in, with_tensors
from migrate.parity.capture.runner import Side, Variant
from migrate.parity.capture.store import Reloading, Stored, TensorStore
from migrate.parity.capture.trace import Activation, Trace
from migrate.parity.matching.plan import Matching
from migrate.parity.matching.tensors import Link
from migrate.parity.matching.weights import WeightPair
from migrate.shims.values import Value
from migrate.support.text import counted, describe_error

# The `place` that is the model as a whole.
MODEL = -1


class Aspect(Enum):
    INPUT = "input"
    OUTPUT = "output"
    GRAD_OUTPUT = "output gradient"
    GRAD_INPUT = "input gradient"
    GRAD_PARAMETER = "gradient"
    BUFFER = "update"

    @property
    def is_forward(self) -> bool:
        return self in (Aspect.INPUT, Aspect.OUTPUT)


class Key(NamedTuple):
    # The number of a paired call, or MODEL.
    place: int
    aspect: Aspect
    # The tensor's position, or the name of a weight.
    item: int | str


@dataclass
class Observation:
    difference: Difference
    old: Stored
    # Kept only if it differs, or was asked for.
    new: Stored | None


@dataclass
class Results:
    observations: dict[Key, Observation] = field(default_factory=dict)
    # What was raised, by place.
    errors: dict[int, str] = field(default_factory=dict)
    # Layers that keep a part of the graph for their next call. Its gradients are not substituted.
    stateful: set[str] = field(default_factory=set)

    def mismatches(self) -> dict[Key, Observation]:
        return {key: seen for key, seen in self.observations.items() if not seen.difference.ok}


@dataclass(frozen=True)
class Replay:
    trace: Trace
    side: Side
    matching: Matching
    store: TensorStore
    # None for that of each tensor's type, times `strictness`.
    tolerance: float | None = None
    strictness: float = 1.0
    # For a second trace of the same model: its activations and weights, by those in the matching.
    twins: Mapping[Any, Any] = field(default_factory=dict)

    def run(self, variant: Variant | None = None, keep: Collection[Key] = ()) -> Results:
        one_pass = _Pass(self, variant or Variant(), keep)
        with self.side.running(self.trace.inputs.train, one_pass.variant), torch.enable_grad():
            one_pass.run()
        return one_pass.results


class _Substitution(torch.autograd.Function):
    """Gives `forward(x)`, and sends `backward(gradient)` back.

    `anchor` and the second output make its backward run even where the port cuts the graph.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, anchor: Tensor, forward: Any, backward: Any) -> Any:
        ctx.send_back, ctx.shape = backward, x.shape
        return forward(x), anchor.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> Any:
        gradient = ctx.send_back(gradient)
        return gradient if gradient.shape == ctx.shape else None, None, None, None


class _Pass:
    def __init__(self, replay: Replay, variant: Variant, keep: Collection[Key]) -> None:
        self.replay = replay
        self.trace, self.side, self.matching = replay.trace, replay.side, replay.matching
        self.variant = variant
        self.keep = keep
        self.results = Results()
        self.anchor = torch.zeros((), requires_grad=True)
        self.reloading = Reloading()
        self.visited: set[nn.Module] = set()
        self.handles: list[Tensor] = []
        self.weights: dict[str, Tensor] = {}
        self.number = -1
        self.in_layer = False

    def run(self) -> None:
        inputs, root = self.trace.inputs, self.trace.root
        leaves = [self.side.placed(self.variant(x)) for x in tensors_in(inputs.input)]
        for leaf, activation in zip(leaves, root.inputs, strict=True):
            leaf.requires_grad_(activation.gradient is not None and leaf.is_floating_point())
        given = with_tensors(inputs.input, [leaf.clone() for leaf in leaves])
        masks = ReusingMasks(self.trace.masks) if self.trace.masks else nullcontext()
        try:
            with (
                intercepted(self.matching.layers if self.matching.pairs else (), self.visit),
                masks,
            ):
                outputs = tensors_in(self.side.call(given, inputs, self.variant))
        except Exception as error:
            self.results.errors[MODEL] = f"it raises {describe_error(error)}"
            return
        if len(outputs) != len(root.outputs):
            count = counted(len(outputs), "tensor")
            self.results.errors[MODEL] = f"it gives {count}, not {len(root.outputs)}"
            return
        for position, (activation, y) in enumerate(zip(root.outputs, outputs, strict=True)):
            # Old losses have one axis, or are Lua numbers.
            is_loss = y.numel() == activation.value.shape.numel() == 1
            y = y.reshape(activation.value.shape) if is_loss else y
            self.observe(Key(MODEL, Aspect.OUTPUT, position), activation.value, y)
        # Looked up only now, since a layer may assign its buffers anew.
        model = self.side.module
        self.weights = dict([*model.named_parameters(), *model.named_buffers()])
        for pair in self.matching.weights:
            if not pair.old.is_parameter:
                self.observe_weight(pair, Aspect.BUFFER, self.weights[pair.name])
        if self.trace.has_backward:
            self.backward(leaves, outputs)

    def backward(self, leaves: list[Tensor], outputs: list[Tensor]) -> None:
        ends = [(handle, torch.zeros_like(handle)) for handle in self.handles]
        for activation, y in zip(self.trace.root.outputs, outputs, strict=True):
            if (
                activation.gradient
                and y.requires_grad
                and activation.gradient.shape.numel() == y.numel()
            ):
                ends.append((y, self.variant(activation.gradient.load()).reshape(y.shape).to(y)))
        pairs = [pair for pair in self.matching.weights if pair.old.is_parameter]
        parameters = [self.weights[pair.name] for pair in pairs]
        wanted = [self.anchor, *(x for x in (*leaves, *parameters) if x.requires_grad)]
        found: dict[Tensor, Tensor | None] = {}
        if ends:
            ys, seeds = zip(*ends, strict=True)
            try:
                gradients = torch.autograd.grad(ys, wanted, seeds, allow_unused=True)
            except Exception as error:
                self.results.errors[MODEL] = f"its backward pass raises {describe_error(error)}"
                return
            found = dict(zip(wanted, gradients, strict=True))

        def gradient_of(x: Tensor) -> Tensor:
            gradient = found.get(x)
            return torch.zeros_like(x) if gradient is None else gradient.to_dense()

        for position, (activation, leaf) in enumerate(
            zip(self.trace.root.inputs, leaves, strict=True)
        ):
            if activation.gradient and leaf.requires_grad:
                key = Key(MODEL, Aspect.GRAD_INPUT, position)
                self.observe(key, activation.gradient, gradient_of(leaf))
        for pair, parameter in zip(pairs, parameters, strict=True):
            self.observe_weight(pair, Aspect.GRAD_PARAMETER, gradient_of(parameter))

    def visit(self, module: nn.Module, run: Callable[..., Value], args: Any, kwargs: Any) -> Value:
        if self.in_layer:
            return run(*args, **kwargs)
        self.number += 1
        self.in_layer = True
        try:
            if self.number not in self.matching.pairs:
                return run(*args, **kwargs)
            if any(x.grad_fn for x in tensors_in(vars(module))) and module in self.visited:
                self.results.stateful.add(self.matching.layers[module])
            self.visited.add(module)
            return self.visit_pair(run, (args, kwargs))
        finally:
            self.in_layer = False

    def visit_pair(self, run: Callable[..., Value], arguments: Any) -> Value:
        pair = self.matching.pairs[self.number]
        given = self.substitute_all(
            tensors_in(arguments), pair.inputs, Aspect.INPUT, Aspect.GRAD_INPUT
        )
        for position, link in pair.inputs.items() if self.variant.is_repeatable else ():
            self.reloading.offer(given[position], _seen_as(self.twin(link.activation).value, link))
        with self.reloading:
            attempt = Attempt(run, arguments, given)
        if attempt.error is not None:
            self.results.errors[self.number] = f"it raises {describe_error(attempt.error)}"
            activations = [self.twin(activation) for activation in pair.call.outputs]
            attempt.pretend(
                [self.side.placed(activation.value.load()) for activation in activations]
            )
        outputs = self.substitute_all(
            attempt.outputs, pair.outputs, Aspect.OUTPUT, Aspect.GRAD_OUTPUT
        )
        return attempt.result(outputs)

    def substitute_all(
        self, tensors: list[Tensor], links: dict[int, Link], forward: Aspect, backward: Aspect
    ) -> list[Tensor]:
        return [
            self.substitute(
                x, links[i], Key(self.number, forward, i), Key(self.number, backward, i)
            )
            if i in links
            else x
            for i, x in enumerate(tensors)
        ]

    def substitute(self, x: Tensor, link: Link, forward: Key, backward: Key) -> Tensor:
        def exchange(key: Key, old: Stored | None) -> Callable[[Tensor], Tensor]:
            def swap(new: Tensor) -> Tensor:
                if old is None:
                    return new
                if self.variant.is_plain and link.is_identical(old, new):
                    self.note_identical(key, _seen_as(old, link), new)
                    return new.detach()
                wanted = link.to_new(old.load())
                self.observe(key, _seen_as(old, link), new, wanted)
                return in_place_of(new, self.variant(wanted))

            return swap

        activation: Activation = self.twin(link.activation)
        if not (x.is_floating_point() and self.trace.has_backward):
            return exchange(forward, activation.value)(x.detach())
        gradient = activation.gradient if link.has_gradient else None
        anchor = self.anchor if gradient else self.anchor.detach()
        swaps = exchange(forward, activation.value), exchange(backward, gradient)
        apply: Callable[..., tuple[Tensor, Tensor]] = _Substitution.apply
        y, handle = apply(x, anchor, *swaps)
        self.handles += [handle] if gradient else []
        return y

    def observe_weight(self, pair: WeightPair, aspect: Aspect, new: Tensor) -> None:
        result: Stored | None = self.twin(pair.old).result
        name = pair.name
        if (rows := pair.rows) is not None:
            new, name = new[rows.start : rows.stop], f"{name}[{rows.start}:{rows.stop}]"
        if result is None or result.shape.numel() != new.numel():
            return
        if pair.is_rearranged:
            new, old = new.flatten().sort().values, _sorted(result)
        else:
            shape = new.shape
            old = Stored(lambda: result.load().reshape(shape), shape)
        key = Key(MODEL, aspect, name)
        if not pair.is_rearranged and result.is_identical_to(new):
            self.note_identical(key, old, new)
        else:
            self.observe(key, old, new)

    def observe(self, key: Key, old: Stored, new: Tensor, loaded: Tensor | None = None) -> None:
        wanted = old.load() if loaded is None else loaded
        compared = partial(
            compare, tolerance=self.replay.tolerance, strictness=self.replay.strictness
        )
        difference = compared(wanted, new)
        if (
            self.trace.inputs.is_stress
            and math.isinf(difference.largest)
            and wanted.shape == new.shape
        ):
            # Where the old side overflows it is no reference. No real input need reach the values
            # of amplified layers, so there the port may overflow too.
            new = new.detach().cpu()
            is_finite = wanted.isfinite() & (new.isfinite() | (not self.trace.inputs.amplified))
            wanted, new = wanted.where(is_finite, 0), new.where(is_finite, 0)
            old, difference = self.replay.store.keep(wanted), compared(wanted, new)
        kept = self.replay.store.keep(new) if key in self.keep or not difference.ok else None
        self.results.observations[key] = Observation(difference, old, kept)

    def note_identical(self, key: Key, old: Stored, new: Tensor) -> None:
        kept = old if key in self.keep else None
        self.results.observations[key] = Observation(Difference(0.0, tolerance_for(new)), old, kept)

    def twin(self, item: Any) -> Any:
        return self.replay.twins.get(item, item)


def _seen_as(old: Stored, link: Link) -> Stored:
    seen = Stored(lambda: link.to_new(old.load()), torch.Size(link.shape))
    seen.has_values = old.has_values
    return seen


def _sorted(old: Stored) -> Stored:
    return Stored(lambda: old.load().flatten().sort().values, torch.Size([old.shape.numel()]))


def as_a_whole(replay: Replay) -> Replay:
    """The same comparison with no substitutions, as the port really runs."""
    return replace(replay, matching=Matching(weights=replay.matching.weights), strictness=1.0)
