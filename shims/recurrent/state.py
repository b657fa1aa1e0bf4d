"""The state that recurrent layers carry between steps and between calls.

State is never part of a model. A layer starts from zeros, as after `forget()`, whatever state the
file holds: that belongs to the author's last batch and fits no other batch size.
"""

import torch
from torch import Tensor, nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.values import Table, Value, forget_within, is_table, leaves, mapped

REMEMBER_MODES = ("neither", "train", "eval", "both")


def detached(state: Value) -> Value:
    """The state without its history, so that gradients stop at the start of the next call."""
    return mapped(Tensor.detach, state)


def run_rnn(rnn: nn.Module, x: Tensor, state: Value) -> tuple[Tensor, Value]:
    """`rnn(x, state)` for a batch of sequences."""
    if is_table(x) or x.dim() != 3 or x.size(2) != rnn.input_size:
        raise ValueError(f"expected a batch of sequences with {rnn.input_size} features")
    batch_size = x.size(0 if rnn.batch_first else 1)
    if state is not None and next(leaves(state)).size(1) != batch_size:
        raise ValueError("call forget() before changing the batch size")
    if x.is_cuda and not rnn.dropout:
        # cuDNN has a backward pass only in training mode.
        rnn.train(torch.is_grad_enabled())
    y, state = rnn(x, state)
    return y, state


def lstm_state(given: Table, kept: Value, hidden_size: int) -> Value:
    """PyTorch's `(h, c)` from Torch7's `[c0, h0]`, `[h0]` or `[]`. The rest is `kept`, or zero."""
    if len(given) > 2:
        raise ValueError("expected x, [h0, x] or [c0, h0, x]")
    if not given:
        return kept
    h = given[-1].unsqueeze(0)
    if len(given) == 2:
        return h, given[0].unsqueeze(0)
    return h, h.new_zeros(1, h.size(1), hidden_size) if kept is None else kept[1]


def rnn_state(given: Table, kept: Value) -> Value:
    """PyTorch's `h` from Torch7's `[h0]`, or else `kept`."""
    if len(given) > 1:
        raise ValueError("expected x or [h0, x]")
    return given[0].unsqueeze(0) if given else kept


class Remembering(Shim):
    """Starts each call from zeros, except in the modes that `remember` names.

    That is "neither", "train", "eval" or "both". `forget()` or a change of mode drops the state.
    """

    def __init__(self, remember: str) -> None:
        super().__init__()
        self.remember = remember
        self.state: Value = None

    def begin(self) -> None:
        if self.remember not in ("both", "train" if self.training else "eval"):
            self.forget()

    def forget(self) -> None:
        self.state = None
        forget_within(self)

    def train(self, mode: bool = True) -> "Remembering":
        if mode != self.training:
            self.forget()
        super().train(mode)
        return self


def read_remember(lua: Fields) -> str:
    mode = lua.raw("_remember", "neither")
    # Until August 2015 it was a flag, which counted only in evaluation.
    if isinstance(mode, bool):
        return "eval" if mode else "neither"
    if mode not in REMEMBER_MODES:
        raise Unsupported(f"'_remember' is {mode!r}, not one of {', '.join(REMEMBER_MODES)}")
    return str(mode)


def warn_of_saved_state(lua: Fields, remembered: bool = False) -> None:
    """Warn of a `remembered` state, or of a first state that a script had set."""
    if remembered or any(name in lua for name in ("userPrevOutput", "userPrevCell", "startState")):
        lua.warn(
            "the file holds a hidden state, from which Torch7 would continue. "
            "Here it starts from zeros, as after forget()."
        )


def given_states(lua: Fields) -> int:
    """How many first states came with the input on the author's last call."""
    return lua.flag("_return_grad_c0") + lua.flag("_return_grad_h0")
