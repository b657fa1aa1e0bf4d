"""Writes a shim's `nn.LSTM`, `nn.GRU` or `nn.RNN` straight into generated code."""

from typing import Any

from torch import nn

from migrate.shims.lowering import Stock
from migrate.shims.values import Value


def call_stock(rnn: nn.RNNBase, x: Value, state: Value = None) -> Value:
    """The code for the output of `rnn` on the symbolic `x`."""
    options: dict[str, Any] = {
        "num_layers": rnn.num_layers,
        "nonlinearity": getattr(rnn, "nonlinearity", "tanh"),
        "batch_first": rnn.batch_first,
        "dropout": rnn.dropout,
        "bidirectional": rnn.bidirectional,
        "proj_size": rnn.proj_size,
    }
    # These classes take **kwargs, so their signatures do not show the defaults.
    defaults = {"num_layers": 1, "nonlinearity": "tanh"}
    chosen = {name: value for name, value in options.items() if value != defaults.get(name, 0)}
    stock = Stock(type(rnn), rnn.input_size, rnn.hidden_size, **chosen).with_weights_of(rnn)
    return (stock(x) if state is None else stock(x, state))[0]
