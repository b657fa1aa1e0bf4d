"""char-rnn-lstm.t7 (protos.rnn), converted from Torch7.

Inputs:
    ids: a tensor of ids from 1 to 12, such as (2,)
    x1: a float32 tensor, such as (2, 8)
    x2: a float32 tensor, such as (2, 8)
    x3: a float32 tensor, such as (2, 8)
    x4: a float32 tensor, such as (2, 8)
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
        self.i2h_1 = nn.Linear(12, 32)
        self.h2h_1 = nn.Linear(8, 32)
        self.dropout = nn.Dropout(0.3)
        self.i2h_2 = nn.Linear(8, 32)
        self.h2h_2 = nn.Linear(8, 32)
        self.decoder = nn.Linear(8, 12)
        self.log_softmax = nn.LogSoftmax(dim=1)

    def forward(
        self, ids: Tensor, x1: Tensor, x2: Tensor, x3: Tensor, x4: Tensor
    ) -> tuple[Tensor, ...]:
        if [x.dim() for x in (ids, x1, x2, x3, x4)] != [1, 2, 2, 2, 2]:
            raise ValueError("expected ranks [1, 2, 2, 2, 2]: check the batch axis")
        x = self.i2h_1(F.one_hot(ids.long() - 1, 12).float()) + self.h2h_1(x2)
        part1, part2, part3, part4 = x.reshape(x.size(0), 4, 8).unbind(1)
        output1 = torch.sigmoid(part2) * x1 + torch.sigmoid(part1) * torch.tanh(part4)
        output2 = torch.sigmoid(part3) * torch.tanh(output1)
        x = self.dropout(output2)
        x = self.i2h_2(x) + self.h2h_2(x4)
        part5, part6, part7, part8 = x.reshape(x.size(0), 4, 8).unbind(1)
        output3 = torch.sigmoid(part6) * x3 + torch.sigmoid(part5) * torch.tanh(part8)
        output4 = torch.sigmoid(part7) * torch.tanh(output3)
        x = self.dropout(output4)
        output5 = self.log_softmax(self.decoder(x))
        return output1, output2, output3, output4, output5


def load_model(weights: str | Path = WEIGHTS) -> Model:
    """Return the model with its weights, in evaluation mode."""
    model = Model()
    model.load_state_dict(load_file(weights))
    return model.eval()
