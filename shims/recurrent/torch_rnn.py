"""jcjohnson/torch-rnn: layers over whole (batch, time, features) tensors, and its model."""

from typing import cast

from torch import Tensor, nn

from migrate.shims.aliasing import Memory
from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported, as_list
from migrate.shims.input_hints import Expected, InputHint, shaped
from migrate.shims.layers.containers import Sequential
from migrate.shims.layers.linear import Linear
from migrate.shims.lowering import Stock
from migrate.shims.recurrent.gates import stacked_sizes, stacked_weights
from migrate.shims.recurrent.input_hints import expected_with_states
from migrate.shims.recurrent.state import (
    detached,
    given_states,
    lstm_state,
    rnn_state,
    run_rnn,
    warn_of_saved_state,
)
from migrate.shims.recurrent.stock import call_stock
from migrate.shims.registry import register
from migrate.shims.values import Value, is_table


class StatefulLSTM(Shim):
    """An LSTM over (batch, time, features) that continues from its last call.

    Call `forget()` to start a new sequence, or to change the batch size.
    """

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_size, hidden_size, batch_first=True)
        self.lstm.bias_hh_l0.requires_grad_(False)  # Torch7 has one bias.
        self.state: tuple[Tensor, Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        # cuDNN has a backward pass only in training mode, which changes nothing else here.
        y, (h, c) = self.lstm.train()(x, self.state)
        self.state = h.detach(), c.detach()
        return y  # type: ignore[no-any-return]

    def forget(self) -> None:
        self.state = None


class StatefulRNN(Shim):
    """A tanh RNN over (batch, time, features) that continues from its last call.

    Call `forget()` to start a new sequence, or to change the batch size.
    """

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.rnn = nn.RNN(input_size, hidden_size, batch_first=True)
        self.rnn.bias_hh_l0.requires_grad_(False)  # Torch7 has one bias.
        self.state: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        # cuDNN has a backward pass only in training mode, which changes nothing else here.
        y, h = self.rnn.train()(x, self.state)
        self.state = h.detach()
        return y  # type: ignore[no-any-return]

    def forget(self) -> None:
        self.state = None


def _remembers(lua: Fields) -> bool:
    remember = lua.flag("remember_states")
    warn_of_saved_state(lua, remember and "h0" in lua)
    return remember


@register("nn.LSTM", having=("weight",))
class BatchFirstLSTM(StatefulLSTM):
    """Also takes `[h0, x]` or `[c0, h0, x]`, and continues only with `remember`."""

    def __init__(self, input_size: int, hidden_size: int, remember: bool = False) -> None:
        super().__init__(input_size, hidden_size)
        self.remember = remember

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        sizes = stacked_sizes(lua, gates=4)
        layer = cls(*sizes, remember=_remembers(lua))
        vars(layer)["usual_input"] = expected_with_states(*sizes, given_states(lua))
        lua.fill(layer.lstm, **stacked_weights(lua, gates=4))
        return layer

    def forward(self, x: Value) -> Tensor:
        *given, x = x if is_table(x) else [x]
        y, state = run_rnn(self.lstm, x, lstm_state(given, self.state, self.lstm.hidden_size))
        self.state = detached(state) if self.remember else None
        return y

    def lower(self, x: Value) -> Value:
        *given, x = x if is_table(x) else [x]
        if not self.remember:
            return call_stock(self.lstm, x, lstm_state(given, None, self.lstm.hidden_size))
        return None if given else Stock(StatefulLSTM, self.lstm.input_size, self.lstm.hidden_size)

    def expects(self, after: InputHint) -> InputHint:
        return cast(InputHint, self.usual_input)


@register("nn.VanillaRNN")
class VanillaRNN(StatefulRNN):
    """Also takes `[h0, x]`, and continues only with `remember`."""

    def __init__(self, input_size: int, hidden_size: int, remember: bool = False) -> None:
        super().__init__(input_size, hidden_size)
        self.remember = remember

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        sizes = stacked_sizes(lua, gates=1)
        layer = cls(*sizes, remember=_remembers(lua))
        vars(layer)["usual_input"] = expected_with_states(*sizes, given_states(lua))
        lua.fill(layer.rnn, **stacked_weights(lua, gates=1))
        return layer

    def forward(self, x: Value) -> Tensor:
        *given, x = x if is_table(x) else [x]
        y, state = run_rnn(self.rnn, x, rnn_state(given, self.state))
        self.state = state.detach() if self.remember else None
        return y

    def lower(self, x: Value) -> Value:
        *given, x = x if is_table(x) else [x]
        if not self.remember:
            return call_stock(self.rnn, x, rnn_state(given, None))
        return None if given else Stock(StatefulRNN, self.rnn.input_size, self.rnn.hidden_size)

    def expects(self, after: InputHint) -> InputHint:
        return cast(InputHint, self.usual_input)


@register("nn.TemporalAdapter")
class TemporalAdapter(Sequential):
    """Applies layers for (batch, features) to every step of (batch, time, features)."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        _, *inner, _ = as_list(lua.inside("net").raw("modules"))
        adapter = cls([lua.build(layer, f"net.{i}") for i, layer in enumerate(inner, 2)])
        # The class forwards neither parameters() nor evaluate() to its layers.
        if list(adapter.parameters()):
            adapter.requires_grad_(False)
            lua.warn("Torch7 never trained the weights inside it, so they are frozen here too.")
        kinds = [shim.origin.typename for shim in adapter.modules() if isinstance(shim, Shim)]
        if any("Dropout" in kind or "BatchNormalization" in kind for kind in kinds):
            lua.warn(
                "in Torch7 evaluate() did not reach the dropout or batch normalisation inside it. "
                "Here eval() does."
            )
        return adapter

    def compute(self, x: Value, memory: Memory) -> Value:
        y = super().compute(memory.view_of(x, x.flatten(0, 1)), memory)
        return memory.viewed(self, y, y.reshape(x.size(0), x.size(1), -1))

    def expects(self, after: InputHint) -> InputHint:
        width = after.shape[-1] if isinstance(after, Expected) and after.shape else None
        step = super().expects(shaped(None, width))
        if isinstance(step, Expected) and step.shape:
            return shaped(None, None, step.shape[-1])
        return shaped(None, None, None)


@register("nn.LanguageModel", having=("net",))
class LanguageModel(Sequential):
    """From (batch, time) token ids to (batch, time, vocabulary) scores.

    Torch7 resizes pairs of `View`s on every call to fold time into the batch. They are left out.
    """

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        folds = [lua.raw("view1"), *as_list(lua.raw("bn_view_in", []))]
        unfolds = [lua.raw("view2"), *as_list(lua.raw("bn_view_out", []))]
        layers: list[Shim] = []
        fold = None
        for i, source in enumerate(as_list(lua.inside("net").raw("modules")), 1):
            if source in folds and fold is None:
                fold = len(layers)
            elif source in unfolds and fold is not None:
                linears = [layer for layer in layers[fold:] if isinstance(layer, Linear)]
                for linear in linears:
                    linear.takes_any_rank = True
                if linears != layers[fold:]:
                    layers[fold:] = [TemporalAdapter(layers[fold:])]
                fold = None
            elif source in folds or source in unfolds:
                raise Unsupported("its views do not come in pairs")
            else:
                layers.append(lua.build(source, f"net.{i}"))
        if fold is not None:
            raise Unsupported("its views do not come in pairs")
        return cls(layers)

    def expects(self, after: InputHint) -> InputHint:
        hint = super().expects(after)
        return shaped(None, None, ids=hint.ids) if isinstance(hint, Expected) else None
