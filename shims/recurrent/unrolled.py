"""Cells that torch.nn lacks, run in a loop and called like `nn.LSTM`."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.values import Value


class Unrolled(nn.Module):
    """A loop over `step`, called like `nn.LSTM`."""

    dropout = 0.0

    def __init__(
        self, input_size: int, hidden_size: int, output_size: int, gates: int, batch_first: bool
    ) -> None:
        super().__init__()
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.batch_first = batch_first
        self.weight_ih = nn.Parameter(torch.empty(gates * hidden_size, input_size))
        self.weight_hh = nn.Parameter(torch.empty(gates * hidden_size, output_size))
        self.bias_ih = nn.Parameter(torch.empty(gates * hidden_size))

    def forward(self, x: Tensor, state: Value = None) -> tuple[Tensor, Value]:
        time_axis = 1 if self.batch_first else 0
        outputs = []
        for from_input in F.linear(x, self.weight_ih, self.bias_ih).unbind(time_axis):
            h, state = self.step(from_input.unsqueeze(0), state)
            outputs.append(h[0])
        return torch.stack(outputs, time_axis), state

    def step(self, from_input: Tensor, state: Value) -> tuple[Tensor, Value]:
        raise NotImplementedError


class ProjectedLSTM(Unrolled):
    """`nn.LSTM` with a `proj_size` of any width."""

    def __init__(
        self, input_size: int, hidden_size: int, proj_size: int, batch_first: bool
    ) -> None:
        super().__init__(input_size, hidden_size, proj_size, 4, batch_first)
        self.weight_hr = nn.Parameter(torch.empty(proj_size, hidden_size))

    def step(self, from_input: Tensor, state: Value) -> tuple[Tensor, Value]:
        gates = from_input if state is None else from_input + F.linear(state[0], self.weight_hh)
        enter, forget, candidate, output = gates.chunk(4, -1)
        c = enter.sigmoid() * candidate.tanh()
        if state is not None:
            c = c + forget.sigmoid() * state[1]
        h = F.linear(output.sigmoid() * c.tanh(), self.weight_hr)
        return h, (h, c)


class ResetFirstGRU(Unrolled):
    """A GRU that applies the reset gate before the recurrent matrix; `nn.GRU` applies it after."""

    def __init__(self, input_size: int, hidden_size: int, batch_first: bool) -> None:
        super().__init__(input_size, hidden_size, hidden_size, 3, batch_first)

    def step(self, from_input: Tensor, state: Value) -> tuple[Tensor, Value]:
        gates, candidate = from_input.tensor_split([2 * self.hidden_size], -1)
        to_gates, to_candidate = self.weight_hh.tensor_split([2 * self.hidden_size])
        h = torch.zeros_like(candidate) if state is None else state
        reset, update = (gates + F.linear(h, to_gates)).sigmoid().chunk(2, -1)
        candidate = (candidate + F.linear(reset * h, to_candidate)).tanh()
        h = (1 - update) * candidate + update * h
        return h, h
