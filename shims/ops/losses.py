"""warp-ctc's loss, and the distances that make up a Chamfer loss."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from migrate.shims.ops import operators
from migrate.shims.ops.arguments import require
from migrate.shims.ops.dispatch import takes_kernel
from migrate.shims.ops.plain import nearest as plain
from migrate.shims.ops.plain.sampling import at_least_float32


class _IgnoreGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loss: Tensor) -> Tensor:
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return torch.ones_like(grad)


def ctc_loss(
    activations: Tensor,
    labels: Tensor,
    activation_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    size_average: bool = False,
    length_average: bool = False,
    ignore_grad_output: bool = False,
) -> Tensor:
    """The summed loss, of shape (1,), of (T, N, classes) scores from before the softmax.

    An impossible sequence adds 0. Keep the lengths on the CPU, as warp-ctc required. With
    `ignore_grad_output`, scaling the loss does not scale its gradient, as before August 2020.
    """
    fits = activations.dim() == 3 and labels.dim() == 1
    fits = fits and activation_lengths.shape == label_lengths.shape == activations.shape[1:2]
    wanted = "(T, N, classes) activations, flat labels and twice N lengths"
    require("ctc_loss", fits, wanted, activations, labels, activation_lengths, label_lengths)
    frames: Any = activation_lengths.tolist()
    lengths: Any = label_lengths.tolist()
    targets = labels[: sum(lengths)].to(activations.device, torch.long)
    scores = activations.log_softmax(2, torch.promote_types(activations.dtype, torch.float32))
    loss = F.ctc_loss(scores, targets, frames, lengths, blank, "sum", zero_infinity=True).view(1)
    if length_average or size_average:
        loss = loss / (sum(frames) if length_average else len(frames))
    return _IgnoreGradient.apply(loss) if ignore_grad_output else loss  # type: ignore[no-untyped-call]


def nn_distance(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The squared distance from each point to the nearest of the other cloud, both ways."""
    fits = a.dim() == b.dim() == 3 and a.size(0) == b.size(0) and a.size(2) == b.size(2) == 3
    wanted = "(N, n, 3) and (N, m, 3) points, with n and m above 0"
    require("nn_distance", fits and a.size(1) > 0 and b.size(1) > 0, wanted, a, b)
    dtype = torch.promote_types(a.dtype, b.dtype)
    a, b = at_least_float32(a), at_least_float32(b)
    return _to_nearest(a, b).to(dtype), _to_nearest(b, a).to(dtype)


def _to_nearest(points: Tensor, cloud: Tensor) -> Tensor:
    """Only the search is costly, so autograd sees the distance to the point that it found."""
    form = operators.nearest if takes_kernel("nn_distance", points, cloud) else plain.nearest
    candidates = cloud.detach().nan_to_num(torch.inf)  # a NaN is never the nearest
    nearest = form(points.detach(), candidates).unsqueeze(2).expand_as(points)
    return (points - cloud.gather(1, nearest)).square().sum(2)
