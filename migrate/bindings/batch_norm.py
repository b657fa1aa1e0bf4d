"""The steps of in-place ABN 0.0.2 to 0.1.1, between which its Functions share statistics.

Together they are `ops.activated_batch_norm`. The backward pass works out the input from the
output `z`, so that no copy of it is kept. Steps write through `.data`, since autograd did not see
the kernels' writes either.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from migrate.shims.ops.plain.sampling import at_least_float32


def _rows(x: Tensor) -> Tensor:
    """(N, C, positions), in the precision in which the kernels computed."""
    return at_least_float32(x.detach()).reshape(x.size(0), x.size(1), -1)


def _affine(weight: Tensor, bias: Tensor, affine: bool, eps: float) -> tuple[Tensor, Tensor]:
    """The scale and the shift, as columns."""
    if not affine:
        return weight.new_ones(1, 1), weight.new_zeros(1, 1)
    return weight.detach().abs()[:, None] + eps, bias.detach()[:, None]


def abn_mean_var(x: Tensor, /) -> list[Tensor]:
    var, mean = torch.var_mean(_rows(x), (0, 2), correction=0)
    return [mean, var]


def abn_forward(
    x: Tensor, mean: Tensor, var: Tensor, weight: Tensor, bias: Tensor, affine: bool, eps: float, /
) -> Tensor:
    scale, shift = _affine(weight, bias, affine, eps)
    y = (_rows(x) - mean[:, None]) * ((var[:, None] + eps).rsqrt() * scale) + shift
    x.data.copy_(y.view_as(x))
    return x


def abn_edz_eydz(
    z: Tensor, dz: Tensor, weight: Tensor, bias: Tensor, affine: bool, eps: float, /
) -> list[Tensor]:
    """For each channel the sum of the gradient, and of its product with the normalised input."""
    scale, shift = _affine(weight, bias, affine, eps)
    return [_rows(dz).sum((0, 2)), ((_rows(z) - shift) / scale * _rows(dz)).sum((0, 2))]


def abn_backward(
    z: Tensor,
    dz: Tensor,
    var: Tensor,
    weight: Tensor,
    bias: Tensor,
    edz: Tensor,
    eydz: Tensor,
    affine: bool,
    eps: float,
    /,
) -> Tensor:
    """The gradient of the input, as version 0.1 gives it."""
    scale, shift = _affine(weight, bias, affine, eps)
    y, count = (_rows(z) - shift) / scale, z.numel() // z.size(1)
    centred = _rows(dz) - edz[:, None] / count - y * eydz[:, None] / count
    return (centred * (scale * (var[:, None] + eps).rsqrt())).to(z.dtype).view_as(z)


def abn_backward_with_parameters(
    z: Tensor,
    dz: Tensor,
    var: Tensor,
    weight: Tensor,
    bias: Tensor,
    edz: Tensor,
    eydz: Tensor,
    affine: bool,
    eps: float,
    /,
) -> list[Tensor]:
    """Those of the weight and the bias too, as in 0.0. A weight of 0 counts as negative."""
    dx = abn_backward(z, dz, var, weight, bias, edz, eydz, affine, eps)
    if not affine:
        return [dx, z.new_empty(0), z.new_empty(0)]
    return [dx, torch.where(weight > 0, eydz, -eydz), edz.clone()]


def abn_leaky_relu_forward(z: Tensor, slope: float, /) -> None:
    F.leaky_relu_(z.data, slope)


def abn_leaky_relu_backward(z: Tensor, dz: Tensor, slope: float, /) -> None:
    """Undo the activation in `z`, and take `dz` back through it."""
    z, dz = z.data, dz.data
    dz.copy_(torch.where(z < 0, dz * slope, dz))
    z.copy_(torch.where(z < 0, z / slope, z))


def abn_elu_forward(z: Tensor, /) -> None:
    F.elu_(z.data)


def abn_elu_backward(z: Tensor, dz: Tensor, /) -> None:
    """As on a GPU. The CPU's version took the slope after undoing the activation."""
    z, dz = z.data, dz.data
    dz.copy_(torch.where(z < 0, dz * (z + 1), dz))
    z.copy_(torch.where(z < 0, z.log1p(), z))
