"""The rnn package's layers that take a whole (time, batch, features) tensor at once."""

from typing import Any

from torch import Tensor, nn

from migrate.loaders.objects import TorchObject
from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, shaped
from migrate.shims.layers.containers import Sequential
from migrate.shims.recurrent.gates import stacked_sizes, stacked_weights
from migrate.shims.recurrent.inner import children_of, inner_module, is_plain
from migrate.shims.recurrent.masking import read_mask_zero, run_rnn_masked
from migrate.shims.recurrent.state import (
    Remembering,
    detached,
    lstm_state,
    read_remember,
    rnn_state,
    run_rnn,
    warn_of_saved_state,
)
from migrate.shims.recurrent.stock import call_stock
from migrate.shims.recurrent.unrolled import ProjectedLSTM, ResetFirstGRU
from migrate.shims.registry import register
from migrate.shims.values import Table, Value, is_table


def _options(lua: Fields) -> dict[str, Any]:
    if "remember_states" in lua and "batchfirst" not in lua:
        raise Unsupported("it predates 'batchfirst', so the order of its axes is unknown")
    remember = "both" if lua.flag("remember_states") else read_remember(lua)
    warn_of_saved_state(lua, remember != "neither" and "h0" in lua)
    return {
        "batch_first": lua.flag("batchfirst"),
        "mask_zero": read_mask_zero(lua),
        "remember": remember,
    }


class WholeSequence(Remembering):
    """Runs `rnn` over a batch of sequences.

    With `mask_zero`, a step of all zeros gives zeros and resets that sample's state.
    """

    def __init__(self, rnn: Any, mask_zero: bool, remember: str) -> None:
        super().__init__(remember)
        self.rnn = rnn
        self.mask_zero = mask_zero

    def forward(self, x: Value) -> Tensor:
        self.begin()
        *given, x = x if is_table(x) else [x]
        run = run_rnn_masked if self.mask_zero else run_rnn
        y, state = run(self.rnn, x, self.initial_state(given, self.state))
        self.state = detached(state)
        return y

    def initial_state(self, given: Table, kept: Value) -> Value:
        return lstm_state(given, kept, self.rnn.hidden_size)

    def lower(self, x: Value) -> Value:
        if self.mask_zero or self.remember != "neither" or not isinstance(self.rnn, nn.LSTM):
            return None
        *given, x = x if is_table(x) else [x]
        return call_stock(self.rnn, x, self.initial_state(given, None))

    def expects(self, after: InputHint) -> InputHint:
        return shaped(None, None, self.rnn.input_size)


@register("nn.SeqLSTM", "nn.SeqLSTMP")
class SeqLSTM(WholeSequence):
    """An LSTM that takes `x`, `[h0, x]` or `[c0, h0, x]`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        proj_size: int = 0,
        batch_first: bool = False,
        mask_zero: bool = False,
        remember: str = "neither",
    ) -> None:
        lstm = nn.LSTM(input_size, hidden_size, batch_first=batch_first, proj_size=proj_size)
        lstm.bias_hh_l0.requires_grad_(False)  # Torch7 has one bias.
        super().__init__(lstm, mask_zero, remember)

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        input_size, hidden_size = stacked_sizes(lua, gates=4)
        projection = lua.tensor("weightO").t() if "weightO" in lua else None
        proj_size = 0 if projection is None else projection.size(0)
        if proj_size < hidden_size:
            layer = cls(input_size, hidden_size, proj_size=proj_size, **_options(lua))
            lua.fill(layer.rnn, **stacked_weights(lua, gates=4), weight_hr_l0=projection)
            return _with_layout(layer)
        wide = WideSeqLSTM(input_size, hidden_size, proj_size, **_options(lua))
        lua.fill(wide.rnn, **_with_one_bias(lua, gates=4), weight_hr=projection)
        return _with_layout(wide)


class WideSeqLSTM(WholeSequence):
    """An LSTM whose projection is no narrower than its cell, which `nn.LSTM` refuses."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        proj_size: int,
        batch_first: bool = False,
        mask_zero: bool = False,
        remember: str = "neither",
    ) -> None:
        lstm = ProjectedLSTM(input_size, hidden_size, proj_size, batch_first)
        super().__init__(lstm, mask_zero, remember)


@register("nn.SeqGRU")
class SeqGRU(WholeSequence):
    """Torch7's GRU. It takes `x` or `[h0, x]`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        batch_first: bool = False,
        mask_zero: bool = False,
        remember: str = "neither",
    ) -> None:
        super().__init__(ResetFirstGRU(input_size, hidden_size, batch_first), mask_zero, remember)

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        layer = cls(*stacked_sizes(lua, gates=3), **_options(lua))
        lua.fill(layer.rnn, **_with_one_bias(lua, gates=3))
        return _with_layout(layer)

    def initial_state(self, given: Table, kept: Value) -> Value:
        return rnn_state(given, kept)


def _with_layout(layer: WholeSequence) -> Shim:
    """Note that Torch7 computed with time first, and for `batchfirst` gave a transposed view."""
    if layer.rnn.batch_first:
        layer.buffering = "transposes"
    return layer


def _with_one_bias(lua: Fields, gates: int) -> dict[str, Tensor]:
    weights = stacked_weights(lua, gates, suffix="")
    del weights["bias_hh"]
    return weights


@register("nn.SeqReverseSequence")
class SeqReverseSequence(Inline):
    """Reverses the order along `dim`."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        if lua.integer("dim") not in (1, 2, 3):
            raise Unsupported(f"its 'dim' is {lua.integer('dim')}, not 1, 2 or 3")
        layer = cls(lua.integer("dim") - 1)
        if layer.dim:
            layer.buffering = "scrambles"
        return layer

    def forward(self, x: Tensor) -> Tensor:
        return x.flip(self.dim)

    def expects(self, after: InputHint) -> InputHint:
        return after or shaped(None, None, None)


@register("nn.SeqBRNN")
class SeqBRNN(Shim):
    """A bidirectional LSTM that sums its two directions, or with `join` puts them side by side."""

    def __init__(self, input_size: int, hidden_size: int, batch_first: bool, join: bool) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_size, hidden_size, batch_first=batch_first, bidirectional=True)
        # Torch7 has one bias per direction.
        self.lstm.bias_hh_l0.requires_grad_(False)
        self.lstm.bias_hh_l0_reverse.requires_grad_(False)
        self.join = join

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        net = inner_module(lua)
        layout = _standard_layout(net)
        if layout is None:
            return Sequential([lua.build(net, "1")])
        forwards, backwards, batch_first, join = layout
        ahead, behind = (
            lua.inside("forwardModule", forwards),
            lua.inside("backwardModule", backwards),
        )
        for direction in (ahead, behind):
            warn_of_saved_state(direction)
        layer = cls(*stacked_sizes(ahead, gates=4), batch_first, join)
        weights = stacked_weights(ahead, 4) | stacked_weights(behind, 4, suffix="_l0_reverse")
        lua.fill(layer.lstm, **weights)
        return layer

    def forward(self, x: Tensor) -> Tensor:
        return self.merged(run_rnn(self.lstm, x, None)[0])

    def merged(self, y: Tensor) -> Tensor:
        return y if self.join else y.unflatten(2, (2, -1)).sum(2)

    def lower(self, x: Value) -> Value:
        return self.merged(call_stock(self.lstm, x))

    def expects(self, after: InputHint) -> InputHint:
        return shaped(None, None, self.lstm.input_size)


def _standard_layout(net: TorchObject) -> tuple[TorchObject, TorchObject, bool, bool] | None:
    """The two LSTMs, `batch_first` and `join`, if the net is what the constructor builds."""
    layers = children_of(net) if is_plain(net, "nn.Sequential") else []
    batch_first = len(layers) == 4 and all(_swaps_time_and_batch(layer) for layer in layers[::3])
    match layers[1:3] if batch_first else layers:
        case [both, merge] if is_plain(both, "nn.ConcatTable") and len(children_of(both)) == 2:
            forwards, reversing = children_of(both)
        case _:
            return None
    match children_of(reversing) if is_plain(reversing, "nn.Sequential") else []:
        case [flip, backwards, unflip] if _reverses_time(flip) and _reverses_time(unflip):
            join = is_plain(merge, "nn.JoinTable") and _joins_features(merge)
            if _can_pair(forwards, backwards) and (join or is_plain(merge, "nn.CAddTable")):
                return forwards, backwards, batch_first, join
    return None


def _swaps_time_and_batch(layer: TorchObject) -> bool:
    swaps = is_plain(layer, "nn.Transpose") and layer.get("permutations") in ([[1, 2]], [[2, 1]])
    return swaps and "numInputDims" not in layer


def _reverses_time(layer: TorchObject) -> bool:
    return is_plain(layer, "nn.SeqReverseSequence") and layer.get("dim") == 1


def _joins_features(join: TorchObject) -> bool:
    return (join.get("dimension"), join.get("nInputDims")) in ((3, None), (3, 3), (2, 2))


def _can_pair(first: TorchObject, second: TorchObject) -> bool:
    for lstm in (first, second):
        special = any(lstm.get(name) for name in ("batchfirst", "maskzero", "remember_states"))
        if special or not is_plain(lstm, "nn.SeqLSTM") or lstm.get("_remember") != "neither":
            return False
    weight, other = first["weight"], second["weight"]
    return bool(weight.shape == other.shape and weight.data_ptr() != other.data_ptr())
