"""Convolutions that PyTorch lacks or lays out otherwise: mapped, local, depthwise, batch-last."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, shaped
from migrate.shims.layers.convolution import Convolution
from migrate.shims.layers.windows import counted, padding_of, per_axis, with_planes
from migrate.shims.lowering import Stock, compact
from migrate.shims.registry import register
from migrate.shims.values import Value


@register("nn.SpatialDepthWiseConvolution")
class DepthWiseConvolution(Convolution):
    """A convolution with one group for each input plane."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        weight, bias = lua.tensor("weight"), lua.optional_tensor("bias")
        multiplier, kernel_size = weight.size(0), per_axis(lua, "k")
        weight = weight.reshape(multiplier, -1, *kernel_size).transpose(0, 1)
        planes = weight.size(0)
        if bias is not None:
            bias = bias.reshape(multiplier, planes).t()
        lua.warn("on the CPU, Torch7 scrambled images that are not square. Here they stay intact.")
        if multiplier > 1 and planes > 1:
            lua.warn("Torch7 permuted the gradients of its weights. Here they are the true ones.")
        window = kernel_size, per_axis(lua, "d", 1), padding_of(lua), (1, 1)
        layer = cls(planes, planes * multiplier, *window, planes, bias is not None)
        return lua.fill(layer, weight=weight, bias=bias)


def _links_of(lua: Fields, kernels: int, out_channels: int) -> Tensor:
    """The connection table as rows of (input plane, output plane), counted from 0."""
    # Not `lua.tensor`: layers often share one table, and that does not tie their weights.
    table = lua.raw("connTable")
    if not isinstance(table, Tensor) or table.shape != (kernels, 2):
        raise Unsupported(f"'connTable' does not have two planes for each of {kernels} kernels")
    links = table.long() - 1
    if links.min() < 0 or links[:, 1].max() >= out_channels:
        raise Unsupported("'connTable' names a plane that does not exist")
    return links


def _groups_of(links: Tensor, in_channels: int, out_channels: int) -> int | None:
    """The groups of the ordinary convolution that has these links, in this order."""
    per_output = len(links) // out_channels
    if per_output == 0 or in_channels % per_output or out_channels % (in_channels // per_output):
        return None
    groups = in_channels // per_output
    position = torch.arange(per_output * out_channels, device=links.device)
    target = position // per_output
    source = target // (out_channels // groups) * per_output + position % per_output
    return groups if torch.equal(links, torch.stack([source, target], dim=1)) else None


@register("nn.SpatialConvolutionMap", "nn.SpatialFullConvolutionMap")
class ConvolutionMap(Shim):
    """A convolution with one kernel for each row (input plane, output plane) of `links`.

    Input planes beyond `in_channels` are ignored.
    """

    links: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...] = (1, 1),
        transposed: bool = False,
    ) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.stride = stride
        self.transposed = transposed
        self.weight = nn.Parameter(torch.empty(kernels, *kernel_size))
        self.bias = nn.Parameter(torch.empty(out_channels))
        self.register_buffer("links", torch.zeros(kernels, 2, dtype=torch.long))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        weight, bias = lua.tensor("weight"), lua.tensor("bias")
        kernels, height, width = weight.shape
        links = _links_of(lua, kernels, len(bias))
        planes = int(links[:, 0].max()) + 1, len(bias)
        window = (height, width), per_axis(lua, "d", 1)
        transposed = "Full" in lua.typename
        if transposed:
            lua.warn("Torch7 took only one image at a time. Here it takes a batch too.")
        if not transposed and (groups := _groups_of(links, *planes)):
            ordinary = Convolution(*planes, *window, (0, 0), (1, 1), groups)
            return lua.fill(ordinary, weight=weight, bias=bias)
        layer = cls(*planes, kernels, *window, transposed)
        return lua.fill(layer, weight=weight, bias=bias, links=links)

    def forward(self, x: Tensor) -> Tensor:
        x = x.narrow(-3, 0, self.in_channels)
        source, target = self.links.unbind(1)
        dense = self.weight.new_zeros(self.out_channels * self.in_channels, *self.weight.shape[1:])
        dense = dense.index_add(0, target * self.in_channels + source, self.weight)
        dense = dense.unflatten(0, (self.out_channels, self.in_channels))
        if self.transposed:
            return F.conv_transpose2d(x, dense.transpose(0, 1), self.bias, self.stride)
        return F.conv2d(x, dense, self.bias, self.stride)

    def expects(self, after: InputHint) -> InputHint:
        return with_planes(self.in_channels)


@register("nn.SpatialConvolutionLocal")
class LocallyConnected2d(Shim):
    """Like a convolution, but each output position has its own kernel and bias.

    So it takes images of `input_size` only.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        input_size: tuple[int, ...],
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...] = (1, 1),
        padding: tuple[int, ...] = (0, 0),
    ) -> None:
        super().__init__()
        self.input_shape = (in_channels, *input_size)
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding
        axes = zip(input_size, kernel_size, stride, padding, strict=True)
        positions = [(size + 2 * pad - kernel) // step + 1 for size, kernel, step, pad in axes]
        self.weight = nn.Parameter(torch.empty(*positions, out_channels, in_channels, *kernel_size))
        self.bias = nn.Parameter(torch.empty(out_channels, *positions))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        planes = counted(lua, "nInputPlane"), counted(lua, "nOutputPlane")
        window = per_axis(lua, "k"), per_axis(lua, "d", 1), padding_of(lua)
        layer = cls(*planes, per_axis(lua, "i"), *window)
        return lua.fill(layer, weight=lua.tensor("weight"), bias=lua.tensor("bias"))

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-3:] != self.input_shape:
            raise ValueError(f"expected images of {list(self.input_shape)}, not {list(x.shape)}")
        patches = F.unfold(x, self.kernel_size, padding=self.padding, stride=self.stride)
        patches = patches.unflatten(-1, self.bias.shape[1:])
        return torch.einsum("...khw,hwok->...ohw", patches, self.weight.flatten(3)) + self.bias

    def expects(self, after: InputHint) -> InputHint:
        return shaped(None, *self.input_shape)


@register("nn.SpatialConvolutionCUDA")
class BatchLastConvolution(Shim):
    """A convolution of (planes, height, width, batch), as in cuda-convnet.

    `total_padding` is split between the two sides, with the odd pixel at the end.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...] = (1, 1),
        total_padding: int = 0,
    ) -> None:
        super().__init__()
        self.stride = stride
        self.total_padding = total_padding
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels, *kernel_size))
        self.bias = nn.Parameter(torch.empty(out_channels))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        weight = lua.tensor("weight").permute(3, 0, 1, 2)
        out_channels, in_channels, height, width = weight.shape
        window = (height, width), per_axis(lua, "d", 1), counted(lua, "padding", 0, least=0)
        layer = cls(in_channels, out_channels, *window)
        return lua.fill(layer, weight=weight, bias=lua.tensor("bias"))

    def forward(self, x: Tensor) -> Tensor:
        before = self.total_padding // 2
        padded = F.pad(x.permute(3, 0, 1, 2), [before, self.total_padding - before] * 2)
        return F.conv2d(padded, self.weight, self.bias, self.stride).permute(1, 2, 3, 0)

    def lower(self, x: Value) -> Value:
        if self.total_padding % 2:
            return None
        convolution = Stock(
            nn.Conv2d,
            self.weight.size(1),
            self.weight.size(0),
            kernel_size=compact(tuple(self.weight.shape[2:])),
            stride=compact(self.stride),
            padding=self.total_padding // 2,
        )
        return convolution(x.permute(3, 0, 1, 2)).permute(1, 2, 3, 0)

    def expects(self, after: InputHint) -> InputHint:
        return shaped(self.weight.size(1), None, None, None)
