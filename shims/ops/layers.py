"""Two layers that look like stock ones, and are not."""

import torch
import torch.nn.functional as F
from torch import Tensor

from migrate.shims.ops.arguments import require


def activated_batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    activation: str = "leaky_relu",
    slope: float = 0.01,
) -> Tensor:
    """In-place ABN: batch norm with the scale `|weight| + eps`, and then the activation.

    It leaves `x` as it is. In evaluation the weight and the bias get no gradient.
    """
    op = "activated_batch_norm"
    given = [part for part in (weight, bias, running_mean, running_var) if part is not None]
    fits = x.dim() >= 2 and all(part.shape == x.shape[1:2] for part in given)
    require(op, fits, "an (N, C, ...) input and vectors of C", x, *given)
    wanted = f"the activation leaky_relu, elu or none, not {activation!r}"
    require(op, activation in ("leaky_relu", "elu", "none"), wanted)
    scale = None if weight is None else weight.abs() + eps
    if not training:
        scale, bias = (None if part is None else part.detach() for part in (scale, bias))
    y = F.batch_norm(x, running_mean, running_var, scale, bias, training, momentum, eps)
    if activation == "leaky_relu":
        return torch.where(y < 0, y * slope, y)  # at 0 the slope is 1
    return F.elu(y) if activation == "elu" else y


def reorg(x: Tensor, stride: int) -> Tensor:
    """YOLOv2's space to depth, which keeps the channels of one displacement together."""
    fits = x.dim() == 4 and stride > 0 and x.size(2) % stride == x.size(3) % stride == 0
    require("reorg", fits, f"(N, C, H, W) with H and W multiples of {stride}", x)
    blocks = x.reshape(*x.shape[:2], x.size(2) // stride, stride, x.size(3) // stride, stride)
    return blocks.permute(0, 3, 5, 1, 2, 4).flatten(1, 3).contiguous()
