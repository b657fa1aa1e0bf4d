"""Rearranges Torch7's recurrent weights into those of `nn.LSTM` and `nn.RNN`."""

import torch
from torch import Tensor

from migrate.shims.fields import Fields, Unsupported


def stacked_sizes(lua: Fields, gates: int) -> tuple[int, int]:
    """The input and hidden size of a layer with one (input + output, gates * hidden) `weight`."""
    rows, columns = lua.tensor("weight").shape
    hidden_size = columns // gates
    output_size = lua.tensor("weightO").size(1) if "weightO" in lua else hidden_size
    if columns % gates or rows <= output_size:
        raise Unsupported(f"its {rows} x {columns} weight does not hold {gates} gates")
    return rows - output_size, hidden_size


def stacked_weights(lua: Fields, gates: int, suffix: str = "_l0") -> dict[str, Tensor]:
    """That weight and its bias under PyTorch's names. PyTorch's second bias is zero."""
    input_size, _ = stacked_sizes(lua, gates)
    weight, bias = lua.tensor("weight").t(), lua.tensor("bias")
    tensors = {
        "weight_ih": weight[:, :input_size],
        "weight_hh": weight[:, input_size:],
        "bias_ih": bias.flatten(),
        "bias_hh": torch.zeros_like(bias.flatten()),
    }
    if gates == 4:
        tensors = {name: _output_gate_last(tensor) for name, tensor in tensors.items()}
    return {name + suffix: tensor for name, tensor in tensors.items()}


def _output_gate_last(tensor: Tensor) -> Tensor:
    enter, forget, output, candidate = tensor.chunk(4)
    return torch.cat([enter, forget, candidate, output])
