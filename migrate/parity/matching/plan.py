"""Runs the port forward, to learn which of its tensors stand for which of the old side's.

Each paired layer hands on the old side's output, so that a fault neither spreads nor, by changing
a shape, stops the run.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from migrate.parity.capture.dropout import ReusingMasks
from migrate.parity.capture.intercept import Attempt, in_place_of, intercepted
from migrate.parity.capture.nested import map_tensors, tensors_in
from migrate.parity.capture.runner import Side, Variant
from migrate.parity.capture.trace import Activation, Call, Trace
from migrate.parity.capture.tracer import inner_modules, reachable_modules
from migrate.parity.matching.dataflow import MODEL_INPUT, Dataflow, Lineage, Step
from migrate.parity.matching.layers import Hints, Pairing
from migrate.parity.matching.tensors import Link, agreeing, agreeing_links, by_shape
from migrate.parity.matching.values import OldValues
from migrate.parity.matching.weights import WeightIndex, WeightPair
from migrate.shims.values import Value

_MAX_ROUNDS = 40


@dataclass(frozen=True)
class Feed:
    """How a tensor reached a paired layer or the model's output."""

    lineage: Lineage
    scope: str
    # The earliest old layer on its way whose result the new side had not computed.
    missing: Call | None


@dataclass(eq=False)
class Pair:
    name: str
    call: Call
    # By the tensor's position. One without a link goes its way unchecked, up to the next link.
    inputs: dict[int, Link]
    outputs: dict[int, Link]
    feeds: dict[int, Feed] = field(default_factory=dict)
    # The paired calls whose unlinked outputs reach it.
    loose: frozenset[int] = frozenset()


@dataclass
class Matching:
    # The modules that count as layers.
    layers: dict[nn.Module, str] = field(default_factory=dict)
    # By the number of the call, counting those of all layers.
    pairs: dict[int, Pair] = field(default_factory=dict)
    weights: list[WeightPair] = field(default_factory=list)
    unpaired: list[str] = field(default_factory=list)
    # Old layers that are neither paired nor recognised among the port's expressions.
    unmatched: list[Call] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    output_feeds: dict[int, Feed] = field(default_factory=dict)
    # What the expression that raised was given.
    failure: Feed | None = None
    # Whether the port drew random numbers itself where it could have had the old dropout masks.
    draws_own_masks: bool = False


def match_layers(trace: Trace, side: Side, hints: Hints) -> Matching:
    weights = WeightIndex(trace.weights, side.module)
    if trace.is_recorded and not trace.calls:
        # With no old layers to go by, any layer of the port that was named would be a guess.
        return Matching(weights=weights.pairs([]))
    pairing = Pairing(trace, OldValues(trace), weights, hints)
    # A module may be only a part of its old layer, as in `self.dropout(x) * 0.5`. That shows
    # when the old output makes what follows disagree. The next round keeps the module's own.
    partial: set[int] = set()
    # A module may also do its old layer's work in several calls, as an RNN that is run step by
    # step. Then no one call stands for that layer, and the next round leaves it unpaired.
    piecewise: set[str] = set()
    for _ in range(_MAX_ROUNDS):
        walk = _Walk(side, pairing, partial, piecewise)
        matching = walk.run()
        if found := walk.piecewise_modules():
            piecewise = piecewise | found
        elif walk.doubted <= partial:
            break
        else:
            partial = partial | walk.doubted
    return matching


class _Walk:
    def __init__(
        self, side: Side, pairing: Pairing, partial: set[int], piecewise: set[str]
    ) -> None:
        self.side = side
        self.pairing = pairing
        self.trace = pairing.trace
        self.values = pairing.values
        self.partial = partial
        self.piecewise = piecewise
        self.doubted: set[int] = set()
        self.fed_otherwise: set[str] = set()
        self.flow = Dataflow(pairing.values)
        self.names = reachable_modules(side.module)
        layers = {
            module: name
            for module, name in self.names.items()
            if not inner_modules(module) or name in pairing.hints.mapped
        }
        self.matching = Matching(layers, steps=self.flow.steps)
        self.used: set[Call] = set()
        self.number = -1
        self.in_layer = False

    def run(self) -> Matching:
        inputs, variant = self.trace.inputs, Variant()
        with self.side.running(inputs.train, variant), torch.no_grad():
            x = map_tensors(self.side.placed, inputs.input)
            for tensor in tensors_in(x):
                self.flow.start(tensor, Lineage(frozenset([MODEL_INPUT])))
            masks, state = ReusingMasks(self.trace.masks), self.side.random_state()
            reusing = masks if self.trace.masks else nullcontext()
            try:
                with intercepted(self.names, self.visit), reusing, self.flow:
                    outputs = tensors_in(self.side.call(x, inputs, variant))
            except Exception:
                self.note_failure()
            else:
                self.note_outputs(outputs)
                has_drawn = state != self.side.random_state()
                self.matching.draws_own_masks = has_drawn and bool(masks.unused)
        return self.finished()

    def note_failure(self) -> None:
        lineage = self.flow.failure or Lineage()
        self.doubted |= lineage.suspects
        awaited = (c for c in self.trace.calls if c not in self.used and not self.was_computed(c))
        missing = next(awaited, None) if self.flow.failure else None
        self.matching.failure = Feed(lineage, self.flow.scopes[-1], missing)

    def note_outputs(self, outputs: list[Tensor]) -> None:
        for position, (y, activation) in enumerate(
            zip(outputs, self.trace.root.outputs, strict=False)
        ):
            self.matching.output_feeds[position] = feed = self.feed(y, activation)
            if y.shape != activation.value.shape or not agreeing(y, activation):
                self.doubted |= feed.lineage.suspects

    def finished(self) -> Matching:
        matching, modules = self.matching, {name: module for module, name in self.names.items()}
        paired = [(modules[pair.name], pair.call) for pair in matching.pairs.values()]
        matching.weights = self.pairing.weights.pairs(paired)
        leaves = [call for call in self.trace.calls if call.is_leaf and call not in self.used]
        matching.unmatched = [call for call in leaves if not self.was_computed(call)]
        return matching

    def piecewise_modules(self) -> set[str]:
        """Those that are left over in some calls, and fed another shape than the old in others."""
        return self.fed_otherwise.intersection(self.matching.unpaired)

    def was_computed(self, call: Call) -> bool:
        return all(
            self.values.of(activation.value) in self.flow.seen for activation in call.outputs
        )

    def visit(self, module: nn.Module, run: Callable[..., Value], args: Any, kwargs: Any) -> Value:
        if self.in_layer:
            return run(*args, **kwargs)
        if module not in self.matching.layers:
            self.flow.scopes.append(self.names[module])
            y = run(*args, **kwargs)
        else:
            self.number += 1
            self.in_layer = True
            with self.flow.paused():
                y = self.visit_layer(module, run, (args, kwargs))
            self.in_layer = False
        self.flow.scopes.pop()
        return y

    def visit_layer(self, module: nn.Module, run: Callable[..., Value], arguments: Any) -> Value:
        name, inputs = self.names[module], tensors_in(arguments)
        before = self.flow.lineage(inputs)
        attempt = Attempt(run, arguments, _substituted(inputs, {}))
        found = self.pairing.choose(name, module, inputs, attempt.outputs, self.used)
        if found is None and before.departure is not None:
            sources = [self.matching.pairs[n].call for n in before.sources if n != MODEL_INPUT]
            found = self.pairing.next_named(name, module, sources, self.used)
        if found is None or name in self.piecewise:
            self.flow.scopes.append(name)
            return self.visit_unpaired(attempt, before)
        pair = self.matching.pairs[self.number] = Pair(
            name, found.call, found.inputs, found.outputs
        )
        self.used.add(pair.call)
        old_sizes = {x.value.shape.numel() for x in pair.call.inputs}
        if old_sizes.isdisjoint(x.numel() for x in inputs):
            self.fed_otherwise.add(name)
        if not pair.outputs and len(pair.inputs) < len(inputs):
            attempt = self.with_old_inputs(pair, run, arguments) or attempt
        if len(pair.inputs) == len(inputs) < len(pair.call.inputs):
            # The module computes the old layer's other inputs itself.
            pair.inputs = {i: replace(link, has_gradient=False) for i, link in pair.inputs.items()}
        pair.loose = self.flow.lineage(
            x for i, x in enumerate(inputs) if i not in pair.inputs
        ).loose
        for position, link in pair.inputs.items():
            feed = pair.feeds[position] = self.feed(inputs[position], link.activation)
            self.doubted |= set() if link.agrees else feed.lineage.suspects
            self.flow.seen.add(self.values.of(link.activation.value))
        self.flow.scopes.append(name)
        return self.hand_on(pair, attempt, before)

    def visit_unpaired(self, attempt: Attempt, before: Lineage) -> Value:
        if attempt.error is not None:
            self.flow.failure = before
            raise attempt.error
        y = attempt.result(attempt.outputs)
        if not attempt.is_idle():
            self.matching.unpaired.append(self.flow.scopes[-1])
            self.flow.derive(y, before, "forward")
            return y
        return map_tensors(lambda x: attempt.originals[x], y)

    def with_old_inputs(self, pair: Pair, run: Callable[..., Value], args: Any) -> Attempt | None:
        """Neither end agrees. Is the layer right, and only fed wrongly?"""
        inputs = tensors_in(args)
        assumed = _linked_in_order(inputs, pair.call.inputs, pair.inputs)
        attempt = Attempt(run, args, _substituted(inputs, pair.inputs | assumed))
        if outputs := agreeing_links(attempt.outputs, pair.call.outputs):
            pair.inputs, pair.outputs = pair.inputs | assumed, outputs
            return attempt
        # Otherwise the port may prepare this layer's input, as by padding it or shifting ids.
        for position, link in assumed.items():
            if inputs[position].is_floating_point() and link.shape == inputs[position].shape:
                pair.inputs[position] = link
        return None

    def feed(self, tensor: Tensor, activation: Activation) -> Feed:
        missing = self.values.first_missing(self.values.of(activation.value), self.flow.seen)
        return Feed(self.flow.lineage([tensor]), self.flow.scopes[-1], missing)

    def hand_on(self, pair: Pair, attempt: Attempt, before: Lineage) -> Value:
        """Link the outputs, and put the old side's in their place."""
        if attempt.error is not None:
            attempt.pretend(
                [self.side.placed(activation.value.load()) for activation in pair.call.outputs]
            )
        # A layer that gives a later old value has absorbed its neighbours.
        alike = [value for y in attempt.outputs for value in self.values.like(y)]
        is_fused = attempt.error is None and not self.flow.seen.issuperset(alike)
        if not (pair.outputs or is_fused or self.number in self.partial):
            likely = next((link.axes for link in pair.inputs.values()), ())
            pair.outputs = _linked_in_order(attempt.outputs, pair.call.outputs, {}, likely)
        y = attempt.result(_substituted(attempt.outputs, pair.outputs))
        source = frozenset([self.number])
        for position, tensor in enumerate(tensors_in(y)):
            if link := pair.outputs.get(position):
                self.flow.seen.add(self.values.of(link.activation.value))
                self.flow.start(tensor, Lineage(source, frozenset() if link.agrees else source))
            else:
                origin = Lineage(source) if pair.inputs else before
                self.flow.derive(tensor, replace(origin, loose=pair.loose | source), "forward")
        return y


def _substituted(tensors: list[Tensor], links: dict[int, Link]) -> list[Tensor]:
    """The old side's tensors wherever there is a link, and copies elsewhere."""

    def substituted(x: Tensor, link: Link | None) -> Tensor:
        if link is None or link.is_identical(link.activation.value, x):
            return x.clone()
        return in_place_of(x, link.to_new(link.activation.value.load()))

    return [substituted(x, links.get(i)) for i, x in enumerate(tensors)]


def _linked_in_order(
    tensors: list[Tensor],
    activations: list[Activation],
    known: dict[int, Link],
    axes: tuple[int, ...] = (),
) -> dict[int, Link]:
    """Links the tensors that are left to the activations that are left, in order."""
    taken = [link.activation for link in known.values()]
    free = [activation for activation in activations if activation not in taken]
    left = [position for position in range(len(tensors)) if position not in known]
    return {
        i: by_shape(tensors[i], activation, axes) for i, activation in zip(left, free, strict=False)
    }
