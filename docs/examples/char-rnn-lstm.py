"""char-rnn-lstm.t7 (protos.rnn), converted from Torch7.

Inputs:
    ids: a tensor of ids from 1 to 12, such as (2,)
    c1, h1, c2, h2: each a float32 tensor, such as (2, 8)
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

WEIGHTS = Path(__file__).with_name("weights.safetensors")


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm1 = nn.LSTMCell(12, 8)
        self.dropout = nn.Dropout(0.3)
        self.lstm2 = nn.LSTMCell(8, 8)
        self.decoder = nn.Linear(8, 12)
        self.log_softmax = nn.LogSoftmax(dim=1)

    def forward(
        self, ids: Tensor, c1: Tensor, h1: Tensor, c2: Tensor, h2: Tensor
    ) -> tuple[Tensor, ...]:
        if [x.dim() for x in (ids, c1, h1, c2, h2)] != [1, 2, 2, 2, 2]:
            raise ValueError("expected ranks [1, 2, 2, 2, 2]: check the batch axis")
        h1, c1 = self.lstm1(F.one_hot(ids.long() - 1, 12).float(), (h1, c1))
        x = self.dropout(h1)
        h2, c2 = self.lstm2(x, (h2, c2))
        x = self.dropout(h2)
        return c1, h1, c2, h2, self.log_softmax(self.decoder(x))

    def zero_state(self, batch_size: int) -> tuple[Tensor, ...]:
        """The state before the first step: c1, h1, c2, h2."""
        zeros = next(self.parameters()).new_zeros
        return tuple(zeros(batch_size, 8) for _ in range(4))

    def unroll(
        self, ids: Tensor, state: tuple[Tensor, ...] = ()
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Step along axis 1 of each input. Return all outputs, and the last state."""
        c1, h1, c2, h2 = state or self.zero_state(len(ids))
        outputs = []
        for t in range(ids.size(1)):
            c1, h1, c2, h2, output = self(ids[:, t], c1, h1, c2, h2)
            outputs.append(output)
        return torch.stack(outputs, dim=1), (c1, h1, c2, h2)


def load_model(weights: str | Path = WEIGHTS) -> Model:
    """Return the model with its weights, in evaluation mode."""
    model = Model()
    model.load_state_dict(load_file(weights))
    return model.eval()
