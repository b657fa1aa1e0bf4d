"""What a Sequencer over a standard cell becomes: one call for the whole sequence."""

from typing import Any

import torch
from torch import nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields
from migrate.shims.input_hints import InputHint, shaped
from migrate.shims.recurrent.cells import StandardCell
from migrate.shims.recurrent.input_hints import expected_sequence
from migrate.shims.recurrent.masking import run_rnn_masked
from migrate.shims.recurrent.state import Remembering, detached, run_rnn, warn_of_saved_state
from migrate.shims.recurrent.stock import call_stock
from migrate.shims.recurrent.unrolled import ResetFirstGRU
from migrate.shims.values import Value, is_table


class StandardSequencer(Remembering):
    """Runs `rnn` over a list of steps, or over a tensor with time first.

    With `mask_zero`, a step of all zeros gives zeros and resets that sample's state.
    """

    def __init__(self, rnn: Any, mask_zero: bool, remember: str) -> None:
        super().__init__(remember)
        self.rnn = rnn
        self.mask_zero = mask_zero

    def forward(self, steps: Value) -> Value:
        self.begin()
        x = torch.stack(steps) if is_table(steps) else steps
        run = run_rnn_masked if self.mask_zero else run_rnn
        y, state = run(self.rnn, x.unsqueeze(1) if x.dim() == 2 else x, self.state)
        self.state = detached(state)
        y = y.squeeze(1) if x.dim() == 2 else y
        return list(y) if is_table(steps) else y

    def lower(self, x: Value) -> Value:
        if self.mask_zero or self.remember != "neither" or not isinstance(self.rnn, nn.RNNBase):
            return None
        if is_table(x):
            return call_stock(self.rnn, torch.stack(x)).unbind()
        return call_stock(self.rnn, x)

    def expects(self, after: InputHint) -> InputHint:
        return expected_sequence(shaped(None, self.rnn.input_size), after, self)


class StockSequencer(StandardSequencer):
    """An "lstm" or a tanh "rnn" over a sequence."""

    def __init__(
        self,
        kind: str,
        input_size: int,
        hidden_size: int,
        two_biases: bool = False,
        mask_zero: bool = False,
        remember: str = "neither",
    ) -> None:
        rnn = (nn.LSTM if kind == "lstm" else nn.RNN)(input_size, hidden_size)
        rnn.bias_hh_l0.requires_grad_(two_biases)
        super().__init__(rnn, mask_zero, remember)


class GRUSequencer(StandardSequencer):
    """Torch7's GRU over a sequence."""

    def __init__(
        self, input_size: int, hidden_size: int, mask_zero: bool = False, remember: str = "neither"
    ) -> None:
        gru = ResetFirstGRU(input_size, hidden_size, batch_first=False)
        super().__init__(gru, mask_zero, remember)


def standard_sequencer(cell: StandardCell, lua: Fields, remember: str) -> Shim:
    """`lua` is the step-wise layer that holds the cell."""
    warn_of_saved_state(lua)
    weights = cell.weights(lua)
    sizes = weights["weight_ih"].size(1), weights["weight_hh"].size(1)
    sequencer: StandardSequencer
    if cell.kind == "gru":
        sequencer = GRUSequencer(*sizes, mask_zero=cell.mask_zero, remember=remember)
        del weights["bias_hh"]
    else:
        sequencer = StockSequencer(cell.kind, *sizes, cell.two_biases, cell.mask_zero, remember)
        weights = {f"{name}_l0": tensor for name, tensor in weights.items()}
    lua.fill(sequencer.rnn, **weights)
    return sequencer
