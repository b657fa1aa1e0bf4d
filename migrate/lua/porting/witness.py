"""Holds a PyTorch layer to the author's Lua: outputs and gradients, on many probes, in float64."""

import copy
import math
import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from migrate.errors import NoBackward
from migrate.lua.hosted import refilled
from migrate.lua.porting.probes import Probe, is_float
from migrate.lua.sandbox.process import LuaError, LuaRejects
from migrate.numerics.tolerances import LUA_GRADIENT, LUA_OUTPUT
from migrate.shims.values import Value, leaves, mapped

ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    NameError,
    RuntimeError,
    TypeError,
    ValueError,
)


@dataclass
class Outcome:
    output: Value
    # None if there is no backward pass. An item is None where there is no gradient.
    input_grads: list[Tensor | None] | None = None
    parameter_grads: list[Tensor | None] = field(default_factory=list)


@dataclass
class Verdict:
    probes: int = 0
    with_gradients: int = 0
    failure: str | None = None
    probe: Probe | None = None
    # If only gradients differ: the inputs and the port's parameters whose gradients do, and
    # whether Lua's is zero in all of them.
    inputs: set[int] = field(default_factory=set)
    parameters: set[str] = field(default_factory=set)
    is_gradient: bool = False
    is_zero: bool = True
    # For Lua without a backward pass: whether finite differences of it confirm the port's gradient.
    has_true_slope: bool = False

    def __str__(self) -> str:
        mode = "training" if self.probe and self.probe.training else "evaluation"
        return (
            f"{self.failure} on {self.probe.title} in {mode}" if self.probe else str(self.failure)
        )


def run(
    layer: nn.Module, probe: Probe, parameters: list[Tensor], *, backward: bool = True
) -> Outcome:
    def fresh(x: Any) -> Any:
        return x.clone().requires_grad_(is_float(x)) if torch.is_tensor(x) else x

    x, *others = probe.arguments
    x, others = mapped(fresh, x), mapped(lambda y: y.clone() if torch.is_tensor(y) else y, others)
    layer.train(probe.training).zero_grad()
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.manual_seed(0)
        output = layer(x, *others)
        outcome = Outcome(mapped(lambda y: torch.as_tensor(y).detach().double().clone(), output))
        total = weighted(output) * probe.grad_scale
        if not backward:
            return outcome
        try:
            if torch.is_tensor(total) and total.requires_grad:
                total.backward()
        except NoBackward:
            return outcome
    outcome.input_grads = [getattr(leaf, "grad", None) for leaf in leaves(x)]
    outcome.parameter_grads = [None if p.grad is None else p.grad.clone() for p in parameters]
    return outcome


def weighted(output: Value) -> Any:
    """A criterion too gets a gradient other than 1."""
    generator = torch.Generator().manual_seed(0)
    return sum(
        (y * (0.3 + torch.randn(y.shape, generator=generator, dtype=torch.float64))).sum()
        for y in leaves(output)
        if is_float(y)
    )


def _gap(old: Tensor, new: Tensor, floor: float) -> float:
    """The largest difference, beside the largest value."""
    if old.shape != new.shape:
        return math.inf
    gaps = torch.where((old == new) | old.isnan(), 0, (old - new).abs()).nan_to_num(math.inf)
    largest = old[old.abs() < 1e30].abs()
    return (
        float(gaps.max()) / max(float(largest.max()) if largest.numel() else 0, floor)
        if gaps.numel()
        else 0.0
    )


def _failing(error: Exception) -> str:
    return f"it fails with {type(error).__name__}: {''.join(str(error).splitlines()[:1])[:150]}"


class Witness:
    """`reference` is the hosted layer. Both must have been built on the same tensors."""

    def __init__(self, reference: nn.Module, probes: list[Probe], *, backward: bool = True) -> None:
        self._backward = backward
        self._addresses = [(p.data_ptr(), p.numel()) for p in reference.parameters()]
        self._reference, self._probes = reference, probes
        self._expected: list[tuple[Probe, Outcome, bool]] | None = None

    def expected(self) -> list[tuple[Probe, Outcome, bool]]:
        """Each probe that Lua takes, what it gives, and whether it started afresh before it."""
        if self._expected is None:
            self._expected = []
            for probe in self._probes:
                fresh = copy.deepcopy(self._reference)
                if (first := self._outcome(fresh, probe)) is None:
                    continue
                self._expected.append((probe, first, True))
                # Three calls in a row, of which this is the first.
                for again in probe.sequel:
                    alone = self._outcome(copy.deepcopy(self._reference), again)
                    if alone is None or (outcome := self._outcome(fresh, again)) is None:
                        break
                    # Where a pass writes nothing, its buffer still holds the last result.
                    for y, unwritten in zip(
                        leaves(outcome.output), leaves(alone.output), strict=False
                    ):
                        if y.shape == unwritten.shape:
                            y.masked_fill_(unwritten.isnan(), math.nan)
                    self._expected.append((again, outcome, False))
        return self._expected

    def _outcome(self, layer: nn.Module, probe: Probe) -> Outcome | None:
        try:
            outcome = run(layer, probe, list(layer.parameters()), backward=self._backward)
        except LuaRejects:
            return None
        outputs = list(leaves(outcome.output))
        if any(y.isnan().all() for y in outputs):
            return None
        if any(y.isnan().any() for y in outputs) and probe is not self._probes[0]:
            outcome.input_grads = None  # autograd spreads a NaN further than Lua does
        return outcome

    def judge(self, port: nn.Module) -> Verdict:
        addresses = {name: (p.data_ptr(), p.numel()) for name, p in port.named_parameters()}
        verdict, layer = Verdict(), port
        for probe, old, is_fresh in self.expected():
            layer = copy.deepcopy(port) if is_fresh else layer
            try:
                new = run(
                    layer, probe, list(layer.parameters()), backward=old.input_grads is not None
                )
            except ERRORS as error:
                if probe.is_optional:
                    continue
                return Verdict(failure=_failing(error), probe=probe)
            shapes = [mapped(lambda y: y.shape, side.output) for side in (old, new)]
            if shapes[0] != shapes[1]:
                return Verdict(failure="its output has another shape", probe=probe)
            if any(
                _gap(a, b, 1e-3) > LUA_OUTPUT
                for a, b in zip(leaves(old.output), leaves(new.output), strict=True)
            ):
                return Verdict(failure="its output differs", probe=probe)
            verdict.probes += 1
            if old.input_grads is not None:
                self._compare_gradients(probe, old, new, addresses, verdict)
        if not verdict.probes:
            return Verdict(failure="the Lua gives no finite result on any probe")
        if self._backward and not verdict.with_gradients:
            probe = self.expected()[0][0]
            try:
                grads = run(copy.deepcopy(port), probe, []).input_grads or []
            except ERRORS as error:
                return Verdict(failure=_failing(error), probe=probe)
            verdict.has_true_slope = any(map(torch.is_tensor, grads)) and self._has_slope(
                probe, grads
            )
        return verdict

    def _compare_gradients(
        self, probe: Probe, old: Outcome, new: Outcome, addresses: dict[str, Any], verdict: Verdict
    ) -> None:
        known = [g for g in (*(old.input_grads or ()), *old.parameter_grads) if g is not None]
        verdict.with_gradients += bool(known)
        floor = max(
            [1e-6 * float(g.nan_to_num(0, 0, 0).abs().max()) for g in known]
            + [1e-8 * probe.grad_scale]
        )

        def differs(a: Tensor | None, b: Tensor | None) -> bool:
            a = a if a is not None else None if b is None else torch.zeros_like(b)
            is_off = (
                a is not None
                and _gap(a.flatten(), (torch.zeros_like(a) if b is None else b).flatten(), floor)
                > LUA_GRADIENT
            )
            if is_off and a is not None:
                verdict.is_gradient, verdict.is_zero = True, verdict.is_zero and not a.any()
                verdict.failure, verdict.probe = "its gradient differs", verdict.probe or probe
            return is_off

        # An input for which Lua gives no gradient at all keeps the true one.
        pairs = enumerate(zip(old.input_grads or (), new.input_grads or (), strict=False))
        verdict.inputs |= {i for i, (a, b) in pairs if a is not None and differs(a, b)}
        theirs, left = dict(zip(self._addresses, old.parameter_grads, strict=True)), {}
        for (name, address), grad in zip(addresses.items(), new.parameter_grads, strict=True):
            if address not in theirs:
                left[name] = grad
            elif differs(theirs.pop(address), grad):
                verdict.parameters.add(name)
        # A shim may have rearranged these, so only their values can be compared.
        a, b = (_pooled(side.values()) for side in (theirs, left))
        size = max(len(a), len(b))
        if size and differs(*(torch.cat([x, x.new_zeros(size - len(x))]) for x in (a, b))):
            verdict.parameters |= left.keys()

    def drop_stale_gradients(self) -> bool:
        """Some backward passes work only after a pass in training, whose buffers they read."""
        probe, alone, _ = self.expected()[0]
        if not probe.sequel:
            return False
        layer = copy.deepcopy(self._reference)
        earlier = replace(probe.sequel[0], training=True)
        after = self._outcome(layer, earlier) and self._outcome(layer, probe)
        if probe.training or not (after and after.input_grads and alone.input_grads):
            return False

        def differ(a: Any, b: Any) -> bool:
            pairs = zip(leaves(a), leaves(b), strict=True)
            return any(
                x is not None and y is not None and _gap(x, y, 1e-3) > LUA_GRADIENT
                for x, y in pairs
            )

        grads = ([side.input_grads, side.parameter_grads] for side in (alone, after))
        if differ(alone.output, after.output) or not differ(*grads):
            return False
        for probe, outcome, _ in self.expected():
            outcome.input_grads = outcome.input_grads if probe.training else None
        return True

    def is_true_gradient(self, probe: Probe) -> bool:
        """Whether the Lua's backward pass is the derivative of its forward pass."""
        layer = copy.deepcopy(self._reference)
        outcome = run(layer, probe, list(layer.parameters()))
        return self._has_slope(probe, [*(outcome.input_grads or ()), *outcome.parameter_grads])

    def _has_slope(self, probe: Probe, grads: list[Tensor | None]) -> bool:
        """By finite differences of the Lua alone, along one random direction."""
        step, generator = 1e-6, torch.Generator().manual_seed(0)
        values = [*leaves(probe.arguments[0]), *self._reference.parameters()]
        grads = [*grads, *[None] * len(values)][: len(values)]
        moves = [
            None if g is None else torch.randn(g.shape, generator=generator, dtype=g.dtype)
            for g in grads
        ]
        slope = sum(
            float((g * d).sum())
            for g, d in zip(grads, moves, strict=True)
            if g is not None and d is not None
        )
        totals = []
        for sign in (1, -1):
            moved = iter(
                [
                    v if d is None else v.detach() + sign * step * d
                    for v, d in zip(values, moves, strict=False)
                ]
            )
            x, layer = (
                refilled(probe.arguments[0], moved),
                copy.deepcopy(self._reference),
            )
            for parameter in layer.parameters():
                parameter.data = next(moved).detach()
            try:
                output = run(
                    layer, Probe("", [x, *probe.arguments[1:]], probe.training), [], backward=False
                ).output
            except LuaError:
                return False
            totals.append(float(weighted(output)) * probe.grad_scale)
        return math.isclose((totals[0] - totals[1]) / (2 * step), slope, rel_tol=1e-3, abs_tol=1e-6)


def _pooled(grads: Any) -> Tensor:
    """The distinct sizes of their elements, largest first. A shim may hold a bias twice."""
    values = torch.cat(
        [torch.zeros(1).double(), *(g.flatten().abs() for g in grads if g is not None)]
    )
    values = values.sort(descending=True).values
    return values[:-1][values[:-1] - values[1:] > 1e-9 * values[0]]
