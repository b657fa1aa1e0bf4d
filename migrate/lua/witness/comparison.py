"""Compares a port with the Lua on the calls of one probe: outputs, fields and gradients."""

import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import torch
from torch import Tensor, nn

from migrate.lua.ir.helpers import OpenOrder
from migrate.lua.sandbox.process import LuaError
from migrate.lua.witness.doubling import floats_as
from migrate.lua.witness.evidence import Failure, Objection
from migrate.lua.witness.expectations import Expected, thinned
from migrate.lua.witness.originals import Original
from migrate.lua.witness.outcomes import ERRORS, BackwardFails, Outcome, run
from migrate.lua.witness.probes import Aim
from migrate.numerics.tolerances import (
    FLOAT32_ROUNDING_SHARE,
    LEAST_GRADIENT_SHARE,
    LUA_IN_FLOAT32,
    SAME_AS_LUA,
)
from migrate.shims.builder import Built
from migrate.shims.values import leaves, mapped
from migrate.support.text import describe_error

# Outputs are measured against at least this.
_LEAST_OUTPUT = 1e-3
# A mask's -1e30 or the like does not count as the size of a tensor, and is compared by itself.
_MARKER = 1e30


@contextmanager
def tracking(tensors: Sequence[Tensor]) -> Iterator[None]:
    before = [x.requires_grad for x in tensors]
    try:
        with torch.enable_grad():
            for x in tensors:
                x.requires_grad_()
            yield
    finally:
        for x, was_tracked in zip(tensors, before, strict=True):
            x.requires_grad_(was_tracked)


def cause_of(error: BaseException) -> str:
    return describe_error(error.__cause__ or error)


def _gap(old: Tensor, new: Tensor) -> float:
    """The largest difference. Where the Lua gives NaN, anything will do."""
    if old.equal(new):
        return 0.0
    gaps, sizes = (old - new).abs_(), old.abs()
    is_equal = (old == new) | ((sizes >= _MARKER) & (gaps < SAME_AS_LUA * sizes))
    return float(gaps.masked_fill_(is_equal | old.isnan(), 0).nan_to_num_(math.inf).max())


def _input_grad(i: int, outcome: Outcome) -> Tensor | None:
    return (outcome.input_grads or [])[i]


def _shape(x: Tensor) -> torch.Size | None:
    """Torch7 had only one empty tensor, which had no sizes."""
    return x.shape if x.numel() else None


def _size(x: Tensor) -> float:
    sizes = x.abs().nan_to_num_(0, 0, 0)
    return float(sizes.masked_fill_(sizes >= _MARKER, 0).max()) if x.numel() else 0.0


class Comparison:
    """The port on the calls of one probe."""

    def __init__(
        self,
        original: Original,
        built: Built,
        expected: Expected,
        results: Sequence[tuple[str, str]],
    ) -> None:
        self.original, self.built, self.results = original, built, results
        self.probe, self.olds = expected.probe, expected.outcomes
        self.names = [name for name, _ in built.model.named_parameters()]
        self._narrow: list[Outcome] | None = None

    def _outcomes(
        self, layer: nn.Module, dtype: torch.dtype = torch.float64
    ) -> Iterator[tuple[Outcome, nn.Module]]:
        for number, (call, old) in enumerate(zip(self.probe.calls, self.olds, strict=False)):
            call = replace(call, arguments=floats_as(call.arguments, dtype))
            yield run(layer, call, number, backward=old.input_grads is not None), layer

    def objection(self) -> Objection | None:
        number = 0
        try:
            for new, layer in self._outcomes(copy.deepcopy(self.built.model)):
                old = self.olds[number]
                found = self._outputs(number, old, new) or self._fields(number, old, layer)
                if found := found or self._gradients(number, old, new):
                    return replace(found, probe=self.probe, call=number)
                number += 1
        except OpenOrder:
            return Objection(Failure.OPEN_ORDER, self.probe, number)
        except BackwardFails as error:
            if isinstance(error.__cause__, OpenOrder):
                return Objection(Failure.OPEN_ORDER, self.probe, number)
            return Objection(Failure.BACKWARD_RAISES, self.probe, number, cause_of(error))
        except ERRORS as error:
            return Objection(Failure.RAISES, self.probe, number, describe_error(error))
        if not self.original.is_float32 or self.probe.weights or self.probe.fields:
            return None
        if self.probe.aim is Aim.EXAMPLE and self.probe.has_backward:
            return self._lost_digits()
        return self._overflow() if self.probe.aim in (Aim.VALUES, Aim.EXTREMES) else None

    def _in_float32(self) -> list[Outcome]:
        """The port's outcomes in float32, as far as it runs."""
        if self._narrow is None:
            self._narrow = []
            try:
                for outcome, _ in self._outcomes(
                    copy.deepcopy(self.built.model).float(), torch.float32
                ):
                    self._narrow.append(outcome)
            except (*ERRORS, BackwardFails, LuaError):
                pass
        return self._narrow

    def _differs(
        self,
        old: Tensor,
        new: Tensor,
        least: float,
        number: int,
        pick: Callable[[Outcome], Tensor | None],
    ) -> bool:
        """`pick` finds the same tensor in another outcome of the port."""
        old, new = old.double().flatten(), new.double().flatten()
        if old.shape != new.shape:
            return True
        gap = _gap(old, new)
        if not gap or gap <= (allowed := SAME_AS_LUA * max(_size(old), least)):
            return False
        narrow = [pick(outcome) for outcome in self._in_float32()[number : number + 1]]
        if not narrow or narrow[0] is None or narrow[0].numel() != new.numel():
            return True
        return gap > allowed + FLOAT32_ROUNDING_SHARE * _size(narrow[0].flatten() - new)

    def _outputs(self, number: int, old: Outcome, new: Outcome) -> Objection | None:
        def seen(outcome: Outcome) -> list[Tensor]:
            after = (
                self.probe.calls[number].arguments[0]
                if outcome.written is None
                else outcome.written
            )
            given = [after] if self.original.has_siblings else []
            return [torch.as_tensor(y) for y in leaves([outcome.output, *given])]

        def nth(i: int, outcome: Outcome) -> Tensor:
            return seen(outcome)[i]

        if mapped(_shape, old.output) != mapped(_shape, new.output):
            return Objection(Failure.SHAPE)
        for i, (a, b) in enumerate(zip(seen(old), seen(new), strict=True)):
            if self._differs(a, b, _LEAST_OUTPUT, number, functools.partial(nth, i)):
                return Objection(Failure.OUTPUT)
        return None

    def _fields(self, number: int, old: Outcome, layer: nn.Module) -> Objection | None:
        for attribute, key in self.results:
            wanted, found = old.fields.get(key), getattr(layer, attribute)
            is_comparable = isinstance(wanted, int | float) or (
                isinstance(wanted, Tensor) and not number
            )
            if is_comparable and found is not None and wanted is not self.original.source.get(key):
                a, b = (torch.as_tensor(x, dtype=torch.float64) for x in (wanted, found))
                was_saved = isinstance(wanted, int | float) and wanted == self.original.source.get(
                    key
                )
                if (
                    not was_saved
                    and a.isfinite().all()
                    and self._differs(a, b, 1, number, lambda _: None)
                ):
                    return Objection(Failure.FIELD, detail=f"`{key}`")
        return None

    def _gradients(self, number: int, old: Outcome, new: Outcome) -> Objection | None:
        if old.input_grads is None or not all(
            y.isfinite().all() or y.isinf().any() for y in leaves(old.output)
        ):
            return None  # autograd spreads a NaN further than the Lua does
        least = LEAST_GRADIENT_SHARE * self.probe.calls[number].gradient_scale
        inputs, parameters, is_zero = set[int](), set[str](), True

        def differs(
            a: Tensor | None, b: Tensor | None, pick: Callable[[Outcome], Tensor | None]
        ) -> bool:
            nonlocal is_zero
            if a is None and b is not None:
                a = torch.zeros_like(b)
            if a is None:
                return False
            a = a.masked_fill(a.isinf(), math.nan)
            is_off = self._differs(a, torch.zeros_like(a) if b is None else b, least, number, pick)
            is_zero &= not (is_off and a.any())
            return is_off

        # An input for which Lua gives no gradient at all keeps the true one.
        for i, (a, b) in enumerate(zip(old.input_grads, new.input_grads or (), strict=False)):
            if a is not None and differs(a, b, functools.partial(_input_grad, i)):
                inputs.add(i)
            elif a is not None and b is None and self.original.sends_zeros:
                inputs.add(i)
                is_zero = False
        saved, strays = self._by_saved_weight(new)
        for i, (a, (b, names)) in enumerate(zip(old.parameter_grads, saved, strict=False)):
            if differs(a, b, functools.partial(self._weight_grad, i)):
                parameters |= names or {""}
        parameters |= {name for name, b in strays if differs(None, b, lambda _: None)}
        if not (inputs or parameters):
            return None
        return Objection(
            Failure.GRADIENT,
            inputs=frozenset(inputs),
            parameters=frozenset(parameters),
            is_zero=is_zero,
        )

    def _weight_grad(self, i: int, outcome: Outcome) -> Tensor | None:
        return self._by_saved_weight(outcome)[0][i][0]

    def _by_saved_weight(
        self, new: Outcome
    ) -> tuple[list[tuple[Tensor | None, set[str]]], list[tuple[str, Tensor]]]:
        """The port's gradient of each of the Lua's parameters, with the port's names for it.

        The gradients of the port's other parameters come second.
        """
        saved = self.original.parameters
        totals: list[Tensor | None] = [None] * len(saved)
        names, strays = [set[str]() for _ in saved], []
        pairs = zip(self.built.model.named_parameters(), new.parameter_grads, strict=True)
        for (name, parameter), grad in pairs:
            if grad is None:
                continue
            found = self._taken_back(self.built.origins.get(parameter), grad)
            strays += [] if found else [(name, grad)]
            for i, part in found.items():
                total = totals[i]
                totals[i] = part if total is None else total + part
                names[i].add(name)
        return [
            (thinned(total, self.probe), own) for total, own in zip(totals, names, strict=True)
        ], strays

    def _taken_back(self, origin: Tensor | None, grad: Tensor) -> dict[int, Tensor]:
        """A parameter's gradient as those of the saved weights that `from_lua` made it of."""
        saved = self.original.parameters
        if origin is None or not saved:
            return {}
        for i, x in enumerate(saved):
            is_in_order = x.stride() == origin.stride() or (
                x.is_contiguous() and origin.is_contiguous()
            )
            if (x.data_ptr(), x.numel()) == (origin.data_ptr(), origin.numel()) and is_in_order:
                return {i: grad.flatten().double()}
        if not origin.requires_grad:
            return {}
        with tracking(saved):
            parts = torch.autograd.grad(
                origin,
                saved,
                grad.to(origin).reshape(origin.shape),
                retain_graph=True,
                allow_unused=True,
            )
        return {i: part.flatten() for i, part in enumerate(parts) if part is not None}

    def _lost_digits(self) -> Objection | None:
        """In the file's own type the port has to stay close, if the Lua does."""

        def is_far(outcome: Outcome) -> bool:
            pairs = zip(leaves(self.olds[0].output), leaves(outcome.output), strict=True)
            return any(
                a.shape != b.shape
                or (a.numel() and _gap(a.double(), b.double()) > LUA_IN_FLOAT32 * _size(a.double()))
                for a, b in pairs
            )

        if not any(map(is_far, self._in_float32()[:1])):
            return None
        layer = self.original.in_float32()
        with suppress(LuaError, BackwardFails):
            if layer is not None and not is_far(next(self._outcomes(layer, torch.float32))[0]):
                return Objection(Failure.PRECISION, self.probe)
        return None

    def _overflow(self) -> Objection | None:
        """In the file's own type the port has to stay finite wherever the Lua does."""

        def tensors(outcome: Outcome) -> list[Tensor | None]:
            return [*leaves(outcome.output), *(outcome.input_grads or ())]

        for number, (wide, narrow) in enumerate(
            zip(self.olds[:1], self._in_float32(), strict=False)
        ):
            pairs = enumerate(zip(tensors(wide), tensors(narrow), strict=False))
            lost = {
                i: ~b.isfinite()
                for i, (a, b) in pairs
                if a is not None and b is not None and (a.isfinite() & ~b.isfinite()).any()
            }
            layer = self.original.in_float32() if lost else None
            if layer is None:
                continue
            try:
                own = tensors(next(self._outcomes(layer, torch.float32))[0])
            except (LuaError, BackwardFails):
                continue
            for i, where in lost.items():
                if i < len(own) and (x := own[i]) is not None and x.isfinite()[where].any():
                    failure = (
                        Failure.OUTPUT if i < len(list(leaves(wide.output))) else Failure.GRADIENT
                    )
                    return Objection(failure, self.probe, number, "it is not finite in float32")
        return None
