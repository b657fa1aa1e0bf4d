"""fairseq's convolution over time."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, shaped
from migrate.shims.layers.windows import counted
from migrate.shims.registry import register


@register("nn.TemporalConvolutionTBC")
class TemporalConvolutionTBC(Shim):
    """A convolution of (time, batch, channels), with a weight of (kernel, in, out)."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, padding: int) -> None:
        super().__init__()
        self.padding = padding
        self.weight = nn.Parameter(torch.zeros(kernel_size, in_channels, out_channels))
        self.bias = nn.Parameter(torch.zeros(out_channels))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        weight = lua.tensor("weight")
        if weight.dim() != 3:
            raise Unsupported(f"its weight has {weight.dim()} axes, not 3")
        kernel_size, in_channels, out_channels = weight.shape
        layer = cls(in_channels, out_channels, kernel_size, counted(lua, "pad", 0, least=0))
        return lua.fill(layer, weight=weight, bias=lua.tensor("bias"))

    def forward(self, x: Tensor) -> Tensor:
        y = F.conv1d(x.permute(1, 2, 0), self.weight.permute(2, 1, 0), self.bias, 1, self.padding)
        return y.permute(2, 0, 1).contiguous()

    def expects(self, after: InputHint) -> InputHint:
        return shaped(None, None, self.weight.size(1))
