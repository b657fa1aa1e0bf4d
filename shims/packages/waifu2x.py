"""waifu2x's own activation."""

import torch
from torch import Tensor

from migrate.shims.base import Shim
from migrate.shims.fields import Fields
from migrate.shims.registry import register


@register("w2nn.LeakyReLU")
class Waifu2xLeakyReLU(Shim):
    """`nn.LeakyReLU`, but with a slope of 1 at exactly 0."""

    def __init__(self, negative_slope: float) -> None:
        super().__init__()
        self.negative_slope = negative_slope

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        slope = lua.number("negative_scale")
        if slope <= 0:
            lua.warn("Torch7's gradient was wrong for this slope. Here it is the true one.")
        return cls(slope)

    def forward(self, x: Tensor) -> Tensor:
        return torch.where(x < 0, x * self.negative_slope, x)
