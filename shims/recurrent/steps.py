"""The rnn package's layers that take one step per call, and continue until `forget()`.

Their state keeps its history, so a loss over several calls backpropagates through time: to the last
`forget()`, the start of a `Sequencer` call, or as far as the `limit` that stands for `rho` allows.
"""

from typing import Any

import torch
from torch import Tensor, nn

from migrate.shims.base import Buffering, Shim
from migrate.shims.fields import Fields, Unsupported, as_list
from migrate.shims.input_hints import InputHint, item_of, shaped
from migrate.shims.layers.containers import expected_by
from migrate.shims.recurrent.cells import lstm_cell
from migrate.shims.recurrent.inner import check_state_is_not_overwritten, inner_module
from migrate.shims.recurrent.masking import zero_samples
from migrate.shims.recurrent.state import warn_of_saved_state
from migrate.shims.registry import register
from migrate.shims.values import Value, forget_within, leaves

# The deepest nesting of state lists that is read.
MAX_STATE_DEPTH = 4


class Stepwise(Shim):
    """Takes one step per call, and keeps `state` for the next until `forget()`."""

    buffering: Buffering = "steps"

    def __init__(self, limit: nn.Module | None = None) -> None:
        super().__init__()
        self.limit = limit
        self.state: Value = None

    def keep(self, state: Value) -> None:
        # An older pickle has no `limit`, and a default on the class would hide the child.
        limit = getattr(self, "limit", None)
        self.state = state if limit is None else limit(state)

    def forget(self) -> None:
        self.state = None
        forget_within(self)


@register("nn.Recursor")
class Recursor(Shim):
    """Gave each step its own buffers, which autograd does by itself. Only its module is built."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        check_state_is_not_overwritten(lua, inner_module(lua))
        return lua.build(inner_module(lua), "1")


class LSTMStep(Stepwise):
    """One step of an LSTM. With `mask_zero`, a sample of zeros gives zeros and resets its state."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        two_biases: bool = False,
        mask_zero: bool = False,
        limit: nn.Module | None = None,
    ) -> None:
        super().__init__(limit)
        self.cell = nn.LSTMCell(input_size, hidden_size)
        self.cell.bias_hh.requires_grad_(two_biases)
        self.mask_zero = mask_zero

    def forward(self, x: Tensor) -> Tensor:
        state = self.cell(x, self.state)
        self.keep(zero_samples(state, (x == 0).all(-1)) if self.mask_zero else state)
        h: Tensor = self.state[0]
        return h

    def expects(self, after: InputHint) -> InputHint:
        return shaped(None, self.cell.input_size)


@register("nn.LSTM", "nn.FastLSTM")
class LSTMRecurrence(Stepwise):
    """One step of an LSTM that is not PyTorch's: `h, c = cell([x, h, c])`, from zeros."""

    def __init__(
        self, cell: nn.Module, input_size: int, hidden_size: int, limit: nn.Module | None = None
    ) -> None:
        super().__init__(limit)
        self.cell = cell
        self.input_size = input_size
        self.hidden_size = hidden_size

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        warn_of_saved_state(lua)
        sizes = lua.integer("inputSize"), lua.integer("outputSize")
        standard = lstm_cell(inner_module(lua))
        if standard is None:
            return cls(lua.build(inner_module(lua), "1"), *sizes)
        weights = standard.weights(lua)
        step = LSTMStep(
            weights["weight_ih"].size(1),
            weights["weight_hh"].size(1),
            two_biases=standard.two_biases,
            mask_zero=standard.mask_zero,
        )
        lua.fill(step.cell, **weights)
        return step

    def forward(self, x: Tensor) -> Tensor:
        if self.state is None:
            self.state = [x.new_zeros(*x.shape[:-1], self.hidden_size) for _ in range(2)]
        self.keep(self.cell([x, *self.state]))
        h: Tensor = self.state[0]
        return h

    def expects(self, after: InputHint) -> InputHint:
        return shaped(None, self.input_size)


@register("nn.Recurrence", "nn.GRU", "nn.MuFuRu")
class Recurrence(Stepwise):
    """One step of `h = cell([x, h])`, from zeros of `state_shape`, which may be a list of shapes.

    One sample of `x` has `sample_rank` axes. Torch7's GRU runs this way because it applies the
    reset gate before the recurrent matrix, where `nn.GRU` applies it after.
    """

    def __init__(
        self,
        cell: nn.Module,
        state_shape: Any,
        sample_rank: int = 1,
        limit: nn.Module | None = None,
    ) -> None:
        super().__init__(limit)
        self.cell = cell
        self.state_shape = state_shape
        self.sample_rank = sample_rank

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        warn_of_saved_state(lua)
        check_state_is_not_overwritten(lua, inner_module(lua))
        cell = lua.build(inner_module(lua), "1")
        return cls(cell, _state_shape(lua.raw("outputSize")), lua.integer("nInputDim", 1))

    def forward(self, x: Value) -> Value:
        if self.state is None:
            self.state = self.zeros(self.state_shape, next(leaves(x)))
        self.keep(self.cell([x, self.state]))
        return self.state

    def zeros(self, shape: Any, x: Tensor) -> Value:
        if isinstance(shape, list):
            return [self.zeros(item, x) for item in shape]
        if x.dim() - self.sample_rank not in (0, 1):
            raise ValueError(f"expected {self.sample_rank} axes, or a batch; got {x.dim()}")
        # The input may be ids, so a parameter gives the type.
        return next(self.parameters(), x).new_zeros(*x.shape[: x.dim() - self.sample_rank], *shape)

    def expects(self, after: InputHint) -> InputHint:
        state = shaped(None, *self.state_shape) if isinstance(self.state_shape, tuple) else after
        return item_of(expected_by(self.cell, state), 0)


def _state_shape(size: Any, depth: int = 0) -> Any:
    """A tuple for one tensor, and a list for several."""
    if isinstance(size, int | float):
        return (int(size),)
    items = size.tolist() if isinstance(size, Tensor) else as_list(size)
    if not items or depth > MAX_STATE_DEPTH:
        raise Unsupported("its 'outputSize' is not a shape")
    if isinstance(items[0], int | float):
        return tuple(int(item) for item in items)
    return [_state_shape(item, depth + 1) for item in items]


@register("nn.Recurrent")
class Recurrent(Stepwise):
    """One step of `h = cell([x, h])`, except that the first step is `h = first(x)`."""

    def __init__(self, first: nn.Module, cell: nn.Module, limit: nn.Module | None = None) -> None:
        super().__init__(limit)
        self.first = first
        self.cell = cell

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.child("initialModule"), lua.child("recurrentModule"))

    def forward(self, x: Value) -> Value:
        self.keep(self.first(x) if self.state is None else self.cell([x, self.state]))
        return self.state

    def expects(self, after: InputHint) -> InputHint:
        return expected_by(self.first, after)


class NormChangePenalty(torch.autograd.Function):
    """Hands on `h`, and adds the gradient of `beta * mean((|h| - |previous|) ** 2)`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(h: Tensor, previous: Tensor, beta: float) -> Tensor:
        return h.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        h, previous, ctx.beta = inputs
        ctx.save_for_backward(h, previous)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        h, previous = ctx.saved_tensors
        norm, previous_norm = h.norm(dim=1, keepdim=True), previous.norm(dim=1, keepdim=True)
        slope = 2 * ctx.beta * (norm - previous_norm) / h.size(0)
        return grad + slope * h / norm, -slope * previous / previous_norm, None


@register("nn.NormStabilizer")
class NormStabilizer(Stepwise):
    """The identity. In training its gradient penalises changes of norm from step to step."""

    sharing = "views"
    buffering = "passes"

    def __init__(self, beta: float = 1.0) -> None:
        super().__init__()
        self.beta = beta

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.number("beta", 1))

    def forward(self, h: Tensor) -> Tensor:
        if self.training and self.state is not None:
            h = NormChangePenalty.apply(h, self.state, self.beta)  # type: ignore[no-untyped-call]
        self.state = h
        return h
