"""Turns tensors that differ into a verdict on each layer."""

import itertools
import math
from collections import defaultdict

from torch import nn

from migrate.numerics.compare import compare
from migrate.numerics.findings import TensorFinding, examine
from migrate.parity.capture.trace import Call
from migrate.parity.matching.dataflow import MODEL_INPUT, Step
from migrate.parity.matching.plan import Feed, Pair
from migrate.parity.matching.weights import short
from migrate.parity.replay.replay import MODEL, Aspect, Key, Observation, Replay, Results
from migrate.parity.replay.rounding import Judgement
from migrate.parity.results import LayerResult

# Diagnosis is slow on large tensors, and the first few say it all.
_MAX_FINDINGS = 3


def finding_for(key: Key, seen: Observation, subject: str | None = None) -> TensorFinding:
    assert seen.new is not None
    return examine(subject or subject_of(key), seen.old.load(), seen.new.load(), seen.difference)


def subject_of(key: Key) -> str:
    if isinstance(key.item, str):
        return f"{key.aspect.value} of {key.item}"
    return f"{key.aspect.value} {key.item}" if key.item else key.aspect.value


class Blame:
    """Takes the results of the layer-by-layer replay."""

    def __init__(self, replay: Replay, results: Results, judgement: Judgement) -> None:
        self.trace, self.matching, self.model = replay.trace, replay.matching, replay.side.module
        self.results = results
        self.faults = judgement.faults
        self.entries: dict[object, LayerResult] = {}
        self.order: dict[object, float] = {}
        self.blamed_origins: set[object] = set()
        self.of_pair = {number: self.pair_entry(number) for number in self.matching.pairs}
        self.users: dict[str, list[int]] = defaultdict(list)
        names = {tensor: name for name, tensor in self.model.state_dict(keep_vars=True).items()}
        names |= {tensor: name for name, tensor in self.model.named_parameters()}
        for number, pair in self.matching.pairs.items():
            module = self.module(pair)
            for tensor in (*module.parameters(), *module.buffers()):
                self.users[names.get(tensor, "")].append(number)
        self.note_errors()
        self.blame_forward()
        self.blame_backward_within_layers()

    def layers(self) -> list[LayerResult]:
        return [self.entries[key] for key in sorted(self.entries, key=self.order.__getitem__)]

    @property
    def found_any(self) -> bool:
        return not all(layer.ok for layer in self.entries.values())

    def module(self, pair: Pair) -> nn.Module:
        return self.model.get_submodule(pair.name)

    def pair_entry(self, number: int) -> LayerResult:
        pair = self.matching.pairs[number]
        # A module with weights is one layer, however often it runs.
        has_weights = next(self.module(pair).parameters(), None) is not None
        return self.entry(pair.name, pair.call, number, key=pair.name if has_weights else None)

    def entry(self, name: str, call: Call, order: float, key: object = None) -> LayerResult:
        key = key or (name, call.path)
        self.order.setdefault(key, order)
        return self.entries.setdefault(key, LayerResult(name, call.typename, call.path))

    def add(self, layer: LayerResult, key: Key, subject: str | None = None) -> None:
        layer.note(key.aspect.is_forward, self.faults[key].difference.error)
        subject = subject or subject_of(key)
        if len(layer.findings) < _MAX_FINDINGS and all(
            f.subject != subject for f in layer.findings
        ):
            layer.findings.append(finding_for(key, self.faults[key], subject))

    def note_errors(self) -> None:
        """Give each layer its largest errors, whether or not they pass."""
        for key, seen in self.results.observations.items():
            number = key.place
            if isinstance(key.item, str):
                number = next(iter(self.users[key.item]), MODEL)
            if number == MODEL or key.aspect in (Aspect.INPUT, Aspect.GRAD_OUTPUT):
                continue
            if seen.difference.ok:
                self.of_pair[number].note(key.aspect.is_forward, seen.difference.error)
            elif key not in self.faults:
                self.of_pair[number].is_rounded = True

    def blame_forward(self) -> None:
        for number, message in self.results.errors.items():
            if number != MODEL:
                self.of_pair[number].findings.append(TensorFinding("output", problem=message))
        for key in self.faults:
            if key.aspect is Aspect.OUTPUT and key.place != MODEL:
                self.blame_layer(key)
            elif key.aspect.is_forward:
                self.blame_expression(key)
        if self.found_any and not self.matching.pairs:
            # With no layers to tell apart, the gradient is more evidence about the same fault.
            culprit = next(layer for layer in self.layers() if not layer.ok)
            for key in (key for key in self.faults if key.aspect is Aspect.GRAD_INPUT):
                self.add(culprit, key)
        if MODEL in self.results.errors and not self.found_any:
            failure = self.matching.failure
            layer = self.culprit(failure, math.inf) if failure else self.whole()
            layer.findings.append(TensorFinding("the model", problem=self.results.errors[MODEL]))

    def blame_layer(self, key: Key) -> None:
        pair, layer = self.matching.pairs[key.place], self.of_pair[key.place]
        if pair.call.samples:
            layer.is_random = True
            return
        if self.follows_a_fault(pair.loose):
            return
        is_first = layer.ok
        self.add(layer, key)
        layer.findings += self.weight_findings(pair) if is_first else []

    def follows_a_fault(self, loose: frozenset[int]) -> bool:
        """Whether an unlinked input came from a layer that is already known to be wrong."""
        return not all(self.of_pair[number].ok for number in loose)

    def weight_findings(self, pair: Pair) -> list[TensorFinding]:
        """The layer's weights that differ from the old ones of the same name and size."""
        module, findings = self.module(pair), []
        paired = {found.old for found in self.matching.weights if not found.is_rearranged}
        olds = {short(weight.name): weight for weight in pair.call.weights if weight not in paired}
        for name, tensor in (*module.named_parameters(), *module.named_buffers()):
            if short(name) in olds and olds[short(name)].value.shape.numel() == tensor.numel():
                old, new = (
                    olds[short(name)].value.load().reshape(tensor.shape),
                    tensor.detach().cpu(),
                )
                if not (difference := compare(old, new)).ok:
                    findings.append(examine(name, old, new, difference))
        return findings

    def blame_expression(self, key: Key) -> None:
        """A tensor arrived wrong, so the fault is in the code that computed it."""
        assert isinstance(key.item, int)
        if key.place == MODEL:
            feed, order = self.matching.output_feeds.get(key.item), math.inf
            subject = f"the model's {subject_of(key)}" if self.matching.pairs else None
        else:
            pair = self.matching.pairs[key.place]
            feed, order = pair.feeds[key.item], key.place - 0.5
            subject = f"what it passes to {pair.name}"
        if feed is not None:
            # One wrong value may arrive in many places.
            origin = feed.lineage.departure or feed.lineage
            if origin in self.blamed_origins or self.follows_a_fault(feed.lineage.loose):
                return
            self.blamed_origins.add(origin)
        layer = self.culprit(feed, order) if feed else self.whole()
        # Random numbers that no layer drew may have been drawn in any expression.
        is_located = self.matching.pairs and any(call.samples for call in self.trace.calls)
        anywhere = self.trace.root.samples and not is_located
        if anywhere or (feed and feed.missing and feed.missing.samples):
            layer.is_random = True
        elif layer.ok:
            self.add(layer, key, subject)

    def culprit(self, feed: Feed, order: float) -> LayerResult:
        lineage = feed.lineage
        sources = [
            self.matching.pairs[number] for number in lineage.sources if number != MODEL_INPUT
        ]
        if lineage.departure is not None:
            name = lineage.departure.scope
        elif lineage.last_step is not None and feed.missing is not None:
            name = lineage.last_step.scope
        else:
            # The right value of something else arrived: a layer is missing, or a wire is crossed.
            name = _enclosing([feed.scope, *(_parent(pair.name) for pair in sources)])
        for number in sorted(lineage.sources, reverse=True):
            if number != MODEL_INPUT and self.matching.pairs[number].name == name:
                return self.of_pair[number]
        return self.entry(name, feed.missing or self.container_of(name), order)

    def container_of(self, name: str) -> Call:
        """The old container that holds the layers of this new module."""
        pairs = self.matching.pairs.values()
        inside = [pair.call.path for pair in pairs if name and pair.name.startswith(f"{name}.")]
        path = _enclosing([_parent(path) for path in inside])
        return next((call for call in self.trace.calls if call.path == path), self.trace.root)

    def whole(self) -> LayerResult:
        return self.entry("", self.trace.root, math.inf)

    def blame_backward_within_layers(self) -> None:
        """Only a layer that is linked at both ends is sure to have got the right gradient."""
        wrong = {
            number for number, layer in self.of_pair.items() if not layer.ok or layer.is_random
        }
        for key in self.faults:
            users = self.users_of(key)
            if users and wrong.isdisjoint(users) and all(map(self.is_enclosed, users)):
                self.add(self.of_pair[users[0]], key)

    def users_of(self, key: Key) -> list[int]:
        if isinstance(key.item, str):
            return self.users[key.item]
        return [key.place] if key.aspect is Aspect.GRAD_INPUT and key.place != MODEL else []

    def is_enclosed(self, number: int) -> bool:
        pair = self.matching.pairs[number]
        if pair.name in self.results.stateful or self.follows_a_fault(pair.loose):
            return False
        has_gradients = all(link.activation.gradient for link in pair.outputs.values())
        return bool(pair.inputs and pair.outputs) and has_gradients

    def blame_backward_between_layers(self) -> None:
        """For a port whose layers all pass, but whose gradients are wrong as a whole."""
        wrong_gradients = {
            MODEL_INPUT if key.place == MODEL else key.place: key
            for key in self.faults
            if key.aspect is Aspect.GRAD_OUTPUT or key[:2] == (MODEL, Aspect.GRAD_INPUT)
        }
        # A step is cleared if it also leads back to a layer whose gradient agreed.
        steps = [*self.matching.steps, *self.transparent_layers()]
        suspects = [
            step for step in steps if step.sources and step.sources <= wrong_gradients.keys()
        ]
        for number, key in sorted(wrong_gradients.items(), reverse=True):
            after = [step for step in suspects if number in step.sources]
            source = self.matching.pairs[number].name if number != MODEL_INPUT else ""
            if lacking := self.gradient_only_layer(number, after):
                layer = self.entry(_parent(source), lacking, number + 0.5)
            else:
                layer = self.backward_culprit(after, _parent(source), number + 0.5)
            if layer.ok:
                self.add(layer, key, f"the gradient it sends to {source}" if source else None)
        for key in [] if wrong_gradients else self.faults:
            if users := self.users_of(key):
                self.add(self.of_pair[users[0]], key)
            elif isinstance(key.item, str):
                owner = _parent(key.item) if self.trace.calls else ""
                self.add(self.entry(owner, self.container_of(owner), math.inf), key)

    def unpaired_gradient_only_layers(self) -> list[Call]:
        """Such layers leave no trace in the forward pass, so a port easily lacks one."""
        paired = {pair.call for pair in self.matching.pairs.values()}
        return [c for c in self.trace.calls if c not in paired and c.acts_only_on_gradients]

    def gradient_only_layer(self, number: int, after: list[Step]) -> Call | None:
        """One that reads what this paired call gave, or what the steps after it made of that."""
        given = self.trace.root.inputs
        if number != MODEL_INPUT:
            given = self.matching.pairs[number].call.outputs
        values = {x.value.digest for x in given} | {step.made.digest for step in after if step.made}
        layers = self.unpaired_gradient_only_layers()
        return next((call for call in layers if call.inputs[0].value.digest in values), None)

    def transparent_layers(self) -> list[Step]:
        """To the backward pass, a layer whose old gradients are unknown is one more expression."""
        return [
            Step(pair.name, "forward", pair.feeds[position].lineage.sources, None, 0)
            for pair in self.matching.pairs.values()
            for position, link in pair.inputs.items()
            if link.activation.gradient is None or not link.has_gradient
        ]

    def backward_culprit(self, steps: list[Step], fallback: str, order: float) -> LayerResult:
        cuts = [step for step in steps if step.function.startswith("detach")]
        name = _enclosing([step.scope for step in cuts or steps] or [fallback])
        for number, pair in self.matching.pairs.items():
            if pair.name == name and number > order - 1:
                return self.of_pair[number]
        after = steps
        if cuts:
            after = [
                s for s in self.matching.steps[cuts[0].order :] if s.sources >= cuts[0].sources
            ]
        makers = (step.made.maker for step in after if step.made and step.made.maker)
        return self.entry(name, next(makers, None) or self.container_of(name), order)


def _parent(name: str) -> str:
    return name.rpartition(".")[0]


def _enclosing(names: list[str]) -> str:
    """The innermost dotted name that is, or holds, all of these."""
    columns = zip(*(name.split(".") for name in names), strict=False)
    return ".".join(steps[0] for steps in itertools.takewhile(lambda c: len(set(c)) == 1, columns))
