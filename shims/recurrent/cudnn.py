"""cudnn.torch's recurrent layers, which keep all their weights in one flat tensor."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from torch import Tensor, nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, shaped
from migrate.shims.recurrent.state import detached, run_rnn, warn_of_saved_state
from migrate.shims.recurrent.stock import call_stock
from migrate.shims.registry import register
from migrate.shims.values import Value, leaves

CUDNN_MODES = {
    "CUDNN_LSTM": ("lstm", 4),
    "CUDNN_GRU": ("gru", 3),
    "CUDNN_RNN_TANH": ("tanh", 1),
    "CUDNN_RNN_RELU": ("relu", 1),
}


@register(
    *("cudnn.RNN", "cudnn.RNNTanh", "cudnn.RNNReLU"),
    *("cudnn.LSTM", "cudnn.BLSTM", "cudnn.GRU", "cudnn.BGRU"),
)
class CudnnRNN(Shim):
    """A stack of "lstm", "gru", "tanh" or "relu" layers over a batch of sequences.

    With `remember`, each call continues where the last one ended, until `forget()` or a change
    of batch size.
    """

    def __init__(
        self,
        kind: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        remember: bool = False,
    ) -> None:
        super().__init__()
        gated: dict[str, Callable[..., nn.RNNBase]] = {"lstm": nn.LSTM, "gru": nn.GRU}
        self.rnn = gated.get(kind, partial(nn.RNN, nonlinearity=kind))(
            input_size,
            hidden_size,
            num_layers,
            batch_first=batch_first,
            dropout=dropout,
            bidirectional=bidirectional,
        )
        self.remember = remember
        self.state: Value = None

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        if lua.text("mode") not in CUDNN_MODES:
            raise Unsupported(f"its mode {lua.text('mode')!r} is unknown")
        if lua.text("inputMode", "CUDNN_LINEAR_INPUT") != "CUDNN_LINEAR_INPUT":
            raise Unsupported("it skips the input matrix (inputMode)")
        kind, gates = CUDNN_MODES[lua.text("mode")]
        weights = _split_flat_weight(lua, gates)
        layers, remember = lua.integer("numLayers"), lua.flag("rememberStates")
        layer = cls(
            kind,
            lua.integer("inputSize"),
            lua.integer("hiddenSize"),
            num_layers=layers,
            batch_first=lua.flag("batchFirst"),
            # Dropout lies between layers.
            dropout=lua.number("dropout", 0) if layers > 1 else 0.0,
            bidirectional=_directions(lua) == 2,
            remember=remember,
        )
        if lua.flag("batchFirst"):
            layer.buffering = "scrambles"
        lua.fill(layer.rnn, **weights)
        saved = ["hiddenOutput"] if remember else ["hiddenInput", "cellInput"]
        warn_of_saved_state(lua, any(name in lua and bool(lua.raw(name).any()) for name in saved))
        return layer

    def forward(self, x: Tensor) -> Tensor:
        batch_axis = 0 if self.rnn.batch_first else 1
        if self.state is not None and next(leaves(self.state)).size(1) != x.size(batch_axis):
            self.forget()
        y, state = run_rnn(self.rnn, x, self.state)
        self.state = detached(state) if self.remember else None
        return y

    def forget(self) -> None:
        self.state = None

    def lower(self, x: Value) -> Value:
        return None if self.remember else call_stock(self.rnn, x)

    def expects(self, after: InputHint) -> InputHint:
        return shaped(None, None, self.rnn.input_size)


def _directions(lua: Fields) -> int:
    directions = 2 if lua.text("bidirectional", "") == "CUDNN_BIDIRECTIONAL" else 1
    stated = lua.integer("numDirections", directions)
    if stated not in (1, 2) or ("bidirectional" in lua and stated != directions):
        raise Unsupported("its 'numDirections' and 'bidirectional' disagree")
    return stated


def _matrix_shapes(lua: Fields, gates: int) -> Iterator[tuple[str, tuple[int, int]]]:
    hidden, directions = lua.integer("hiddenSize"), _directions(lua)
    for layer in range(lua.integer("numLayers")):
        width = hidden * directions if layer else lua.integer("inputSize")
        for suffix in ("", "_reverse")[:directions]:
            yield f"ih_l{layer}{suffix}", (gates * hidden, width)
            yield f"hh_l{layer}{suffix}", (gates * hidden, hidden)


def _split_flat_weight(lua: Fields, gates: int) -> dict[str, Tensor]:
    """All the matrices come first, and then their biases in the same order."""
    flat = lua.tensor("weight").flatten()
    if not 0 < lua.integer("numLayers") * lua.integer("hiddenSize") <= flat.numel():
        raise Unsupported(f"its {flat.numel():,} weights do not fit its sizes")
    shapes = dict(_matrix_shapes(lua, gates))
    counts = {f"weight_{name}": math.prod(shape) for name, shape in shapes.items()}
    counts |= {f"bias_{name}": rows for name, (rows, _) in shapes.items()}
    if sum(counts.values()) != flat.numel():
        raise Unsupported(
            f"it has {flat.numel():,} weights; its sizes ask {sum(counts.values()):,}"
        )
    return dict(zip(counts, flat.split_with_sizes(list(counts.values())), strict=True))
