"""Layers whose weight is a direction `weight_v` times a length `weight_g`."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.loaders.objects import TorchObject
from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported, as_list
from migrate.shims.input_hints import InputHint, shaped
from migrate.shims.layers.axes import axis_from_one
from migrate.shims.layers.containers import Sequential
from migrate.shims.layers.convolution import Convolution, FullConvolution
from migrate.shims.layers.linear import Linear
from migrate.shims.registry import register


def normalized_weight(v: Tensor, g: Tensor, shape: tuple[int, ...], dim: int) -> Tensor:
    """A weight of this shape whose slice i on axis `dim` is row i of `v` at length `g[i]`.

    Unlike PyTorch's weight norm, it adds 1e-4 to each squared norm.
    """
    rows = v * (g / torch.sqrt(v.square().sum(dim=1) + 1e-4)).unsqueeze(1)
    return rows.reshape(shape[dim], *shape[:dim], *shape[dim + 1 :]).movedim(0, dim)


@register("nn.WeightNorm")
class WeightNorm(Shim):
    """Holds a weight of `shape` as a direction and a length for each slice of axis `dim`."""

    def __init__(self, shape: tuple[int, ...], dim: int = 0, bias_size: int = 0) -> None:
        super().__init__()
        self.shape = shape
        self.dim = dim
        self.weight_v = nn.Parameter(torch.empty(shape[dim], math.prod(shape) // shape[dim]))
        self.weight_g = nn.Parameter(torch.empty(shape[dim]))
        self.bias = nn.Parameter(torch.empty(bias_size)) if bias_size else None

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        v, g, dim = lua.tensor("v"), lua.tensor("g"), axis_from_one(lua, "outputDim", 1)
        outputs, *others = lua.integers("viewOut")
        shape = (*others[:dim], outputs, *others[dim:])
        weight = normalized_weight(v.reshape(outputs, -1), g.reshape(outputs), shape, dim)
        source = as_list(lua.raw("modules"))[0]
        inner = lua.inside("1", source)
        complete = {**source.fields, "weight": weight.contiguous()}
        layer = lua.build(TorchObject(source.typename, complete, source.version), "1")
        bias = inner.optional_tensor("bias")
        normed = _normed_like(layer, inner, weight, dim, 0 if bias is None else bias.numel())
        if normed is None:
            lua.warn(
                f"the norm is folded into the weight of its {inner.typename}. Outputs and input "
                "gradients are Torch7's, but training updates that weight instead of v and g."
            )
            return Sequential([layer])
        return lua.fill(normed, weight_v=v, weight_g=g, bias=bias)

    def full_weight(self) -> Tensor:
        return normalized_weight(self.weight_v, self.weight_g, self.shape, self.dim)


class WeightNormLinear(WeightNorm):
    """A weight-normalised linear layer, whose weight is (out_features, in_features)."""

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.full_weight(), self.bias)

    def expects(self, after: InputHint) -> InputHint:
        return shaped(None, self.shape[1])


class WeightNormTemporalConvolution(WeightNorm):
    """A weight-normalised convolution over (batch, time, features)."""

    def __init__(
        self, shape: tuple[int, ...], dim: int, bias_size: int, kernel_size: int, stride: int
    ) -> None:
        super().__init__(shape, dim, bias_size)
        self.kernel_size = kernel_size
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.full_weight().reshape(self.shape[0], self.kernel_size, -1).transpose(1, 2)
        return F.conv1d(x.transpose(-2, -1), kernel, self.bias, self.stride).transpose(-2, -1)

    def expects(self, after: InputHint) -> InputHint:
        return shaped(None, None, self.shape[1] // self.kernel_size)


class WeightNormConvolution(WeightNorm):
    """A weight-normalised convolution. `function` names it in `torch.nn.functional`."""

    def __init__(
        self,
        shape: tuple[int, ...],
        dim: int,
        bias_size: int,
        function: str,
        kernel_shape: tuple[int, ...],
        stride: tuple[int, ...],
        padding: tuple[int, ...],
        dilation: tuple[int, ...],
        groups: int = 1,
        output_padding: tuple[int, ...] | None = None,
    ) -> None:
        super().__init__(shape, dim, bias_size)
        self.function = function
        self.kernel_shape = kernel_shape
        self.options: dict[str, Any] = {
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
            "groups": groups,
        }
        if output_padding is not None:
            self.options["output_padding"] = output_padding

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.full_weight().reshape(self.kernel_shape)
        y: Tensor = getattr(F, self.function)(x, kernel, self.bias, **self.options)
        return y

    def expects(self, after: InputHint) -> InputHint:
        first, second, *window = self.kernel_shape
        planes = first if "output_padding" in self.options else second * self.options["groups"]
        return shaped(None, planes, *[None] * len(window))


def _normed_like(
    layer: Shim, inner: Fields, weight: Tensor, dim: int, bias_size: int
) -> WeightNorm | None:
    """The weight-normalised form of `layer`, if it has one."""
    shape = tuple(weight.shape)
    if isinstance(layer, Linear):
        return WeightNormLinear(shape, dim, bias_size)
    if inner.typename == "nn.TemporalConvolution":
        window = inner.integer("kW"), inner.integer("dW", 1)
        return WeightNormTemporalConvolution(shape, dim, bias_size, *window)
    if type(layer) is not Convolution and type(layer) is not FullConvolution:
        return None
    # Some old convolutions reorder their weight when they are read.
    if not torch.equal(layer.weight.flatten(), weight.flatten()):
        return None
    rank, transposed = len(layer.kernel_size), isinstance(layer, FullConvolution)
    return WeightNormConvolution(
        shape,
        dim,
        bias_size,
        f"conv_transpose{rank}d" if transposed else f"conv{rank}d",
        tuple(layer.weight.shape),
        layer.stride,
        layer.padding,
        layer.dilation if isinstance(layer, Convolution) else (1,) * rank,
        layer.groups,
        layer.output_padding if isinstance(layer, FullConvolution) else None,
    )


@register("nn.LinearWeightNorm")
class LinearWeightNorm(Shim):
    """A linear layer whose rows are those of `weight_v` at the lengths `weight_g`.

    Norms below `eps` count as `eps`.
    """

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, eps: float = 1e-16
    ) -> None:
        super().__init__()
        self.eps = eps
        self.weight_v = nn.Parameter(torch.empty(out_features, in_features))
        self.weight_g = nn.Parameter(torch.empty(out_features, 1))
        self.bias = nn.Parameter(torch.empty(out_features)) if bias else None

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        v, g, bias = lua.tensor("v"), lua.tensor("g"), lua.optional_tensor("bias")
        out_features, in_features = v.shape
        if g.numel() != out_features:
            raise Unsupported(f"it has {g.numel()} lengths for {out_features} rows")
        arguments, eps = (in_features, out_features, bias is not None), lua.number("eps", 1e-16)
        if not lua.flag("train", True) and "weight" in lua:
            stored, rebuilt = lua.tensor("weight"), rows_at_length(v, g.reshape(-1, 1), eps)
            if (stored - rebuilt).abs().max() > 1e-4 * rebuilt.abs().max():
                lua.warn(
                    "its stored weight is not what v and g give. Torch7 evaluates with the stored "
                    "one, so this is a plain linear layer with that weight."
                )
                return lua.fill(Linear(*arguments), weight=stored, bias=bias)
        lua.warn(
            "over several backward passes without zeroing, Torch7 rescaled the gradients that it "
            "had gathered. Here they add up."
        )
        return lua.fill(cls(*arguments, eps), weight_v=v, weight_g=g, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, rows_at_length(self.weight_v, self.weight_g, self.eps), self.bias)

    def expects(self, after: InputHint) -> InputHint:
        return shaped(None, self.weight_v.size(1))


def rows_at_length(v: Tensor, g: Tensor, eps: float) -> Tensor:
    rows: Tensor = v * (g / v.norm(dim=1, keepdim=True).clamp(min=eps))
    return rows
