"""The search for each point's nearest neighbour in another cloud."""

import torch
from torch import Tensor

from migrate.shims.ops.plain.sampling import step_length


def nearest(points: Tensor, cloud: Tensor) -> Tensor:
    """The (N, n) indices into `cloud`, the first of equals.

    Differences come first, since expanding the square loses precision far from the origin.
    """
    x, y, z = cloud.permute(2, 0, 1).unsqueeze(2).contiguous()
    found = []
    for some in points.split(step_length(x.numel(), points), 1):
        px, py, pz = some.split(1, 2)
        squares = (px - x).square_().add_((py - y).square_()).add_((pz - z).square_())
        found.append(squares.argmin(2))
    return torch.cat(found, 1)
