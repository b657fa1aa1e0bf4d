"""smoothness.lua, converted from Torch7.

Inputs:
    depth: a float32 tensor, such as (2, 1, 5, 6)
    guide: a float32 tensor, such as (2, 3, 5, 6)
"""

from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor, nn

WEIGHTS = Path(__file__).with_name("weights.safetensors")


def smoothness(depth: Tensor, guide: Tensor) -> Tensor:
    """Translated from smoothness.lua:2."""
    width = depth.size(3)
    y = guide[..., 1:width] - guide[..., : width - 1]
    y2 = (depth[..., 1:] - depth[..., : width - 1]).abs()
    return (y2 * (-y.abs().mean(1, keepdim=True)).exp().reshape_as(y2)).mean()


class Smoothness(nn.Module):
    """Calls `smoothness`."""

    def forward(self, inputs: list[Any]) -> Tensor:
        return smoothness(*inputs)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.smoothness = Smoothness()

    def forward(self, depth: Tensor, guide: Tensor) -> Tensor:
        inputs = [depth, guide]
        return self.smoothness(inputs)


def load_model(weights: str | Path = WEIGHTS) -> Model:
    """Return the model with its weights, in evaluation mode."""
    model = Model()
    model.load_state_dict(load_file(weights))
    return model.eval()
