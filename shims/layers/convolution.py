"""Convolutions of images and volumes: plain, dilated, grouped and transposed."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, shaped
from migrate.shims.layers.windows import (
    axes_of,
    counted,
    dilation_of,
    padding_of,
    per_axis,
    with_planes,
)
from migrate.shims.lowering import Stock, compact
from migrate.shims.registry import register
from migrate.shims.values import Value, is_table


def _plane_counts(weight: Tensor, kernel_size: tuple[int, ...], groups: int) -> tuple[int, int]:
    """The planes on the weight's first and second axes.

    As in Torch7, the weight decides: scripts that edit it often leave `nInputPlane` alone.
    """
    first = weight.size(0)
    second, rest = divmod(weight.numel(), first * math.prod(kernel_size))
    # Old cudnn files label the kernel's axes in another order than their memory has.
    misshapen = weight.dim() > 3 and sorted(weight.shape[2:]) != sorted(kernel_size)
    if rest or misshapen or first % groups:
        raise Unsupported(
            f"a weight of shape {list(weight.shape)} does not fit "
            f"a kernel of {list(kernel_size)} in {groups} group(s)"
        )
    return first, second * groups


@register(
    "nn.SpatialConvolution",
    "nn.SpatialConvolutionMM",
    "nn.SpatialDilatedConvolution",
    "nn.VolumetricConvolution",
    "nn.VolumetricDilatedConvolution",
    "cudnn.SpatialConvolution",
    "cudnn.SpatialDilatedConvolution",
    "cudnn.VolumetricConvolution",
    "cudnn.VolumetricDilatedConvolution",
)
class Convolution(Shim):
    """`nn.Conv2d`, or `nn.Conv3d` if the kernel has three sizes."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: tuple[int, ...],
        dilation: tuple[int, ...],
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        self.dilation = dilation
        self.groups = groups
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels // groups, *kernel_size))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        weight, bias = lua.tensor("weight"), lua.optional_tensor("bias")
        kernel_size, groups = per_axis(lua, "k"), counted(lua, "groups", 1)
        out_channels, in_channels = _plane_counts(weight, kernel_size, groups)
        window = kernel_size, per_axis(lua, "d", 1), padding_of(lua), dilation_of(lua)
        layer = cls(in_channels, out_channels, *window, groups, bias is not None)
        return lua.fill(layer, weight=weight, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        convolve = F.conv2d if len(self.kernel_size) == 2 else F.conv3d
        return convolve(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )

    def stock(self) -> Stock:
        return Stock(
            nn.Conv2d if len(self.kernel_size) == 2 else nn.Conv3d,
            self.in_channels,
            self.out_channels,
            kernel_size=compact(self.kernel_size),
            stride=compact(self.stride),
            padding=compact(self.padding),
            dilation=compact(self.dilation),
            groups=self.groups,
            bias=self.bias is not None,
        )

    def expects(self, after: InputHint) -> InputHint:
        return with_planes(self.in_channels, len(self.kernel_size))


@register(
    "nn.SpatialFullConvolution",
    "nn.VolumetricFullConvolution",
    "cudnn.SpatialFullConvolution",
    "cudnn.VolumetricFullConvolution",
)
class FullConvolution(Shim):
    """`nn.ConvTranspose2d`, or `nn.ConvTranspose3d` if the kernel has three sizes.

    Given `[x, like]`, it chooses the output padding that would give the size of `like`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: tuple[int, ...],
        output_padding: tuple[int, ...],
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        self.output_padding = output_padding
        self.groups = groups
        self.weight = nn.Parameter(torch.empty(in_channels, out_channels // groups, *kernel_size))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        weight, bias = lua.tensor("weight"), lua.optional_tensor("bias")
        padding = per_axis(lua, "pad" if "padW" in lua else "p", 0, least=0)
        if axes_of(lua) == "THW" and "adjW" not in lua:
            weight = weight.transpose(0, 1)
        kernel_size, groups = per_axis(lua, "k"), counted(lua, "groups", 1)
        planes = _plane_counts(weight, kernel_size, groups)
        window = kernel_size, per_axis(lua, "d", 1), padding, per_axis(lua, "adj", 0, least=0)
        return lua.fill(cls(*planes, *window, groups, bias is not None), weight=weight, bias=bias)

    def forward(self, x: Value) -> Tensor:
        rank, extra = len(self.kernel_size), self.output_padding
        if is_table(x):
            x, like = x[:2]
            axes = zip(like.shape[-rank:], self.kernel_size, self.stride, self.padding, strict=True)
            extra = tuple((size + 2 * pad - kernel) % step for size, kernel, step, pad in axes)
        convolve = F.conv_transpose2d if rank == 2 else F.conv_transpose3d
        return convolve(x, self.weight, self.bias, self.stride, self.padding, extra, self.groups)

    def lower(self, x: Value) -> Value:
        if is_table(x):
            return None
        return Stock(
            nn.ConvTranspose2d if len(self.kernel_size) == 2 else nn.ConvTranspose3d,
            self.in_channels,
            self.out_channels,
            kernel_size=compact(self.kernel_size),
            stride=compact(self.stride),
            padding=compact(self.padding),
            output_padding=compact(self.output_padding),
            groups=self.groups,
            bias=self.bias is not None,
        )

    def expects(self, after: InputHint) -> InputHint:
        rank = len(self.kernel_size)
        # This is how a generator spreads its noise vector into the first small image.
        if max(self.stride) == 1 and not any(self.padding) and max(self.kernel_size) > 1:
            return shaped(None, self.in_channels, *[1] * rank)
        return with_planes(self.in_channels, rank)
