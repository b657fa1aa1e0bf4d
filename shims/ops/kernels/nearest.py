"""The search for each point's nearest neighbour. A thread takes one point through the cloud."""

import torch
import triton.language as tl
from torch import Tensor

from migrate.shims.ops.kernels.launching import Kernel, blocks

POINTS, CANDIDATES = 128, 16


@Kernel
def _nearest(
    points: tl.tensor,
    cloud: tl.tensor,
    found: tl.tensor,
    count: tl.tensor,
    candidates: tl.tensor,
    POINTS: tl.constexpr,
    CANDIDATES: tl.constexpr,
) -> None:
    parts = tl.cdiv(count, POINTS)
    batch = (tl.program_id(0) // parts).to(tl.int64)
    nth = tl.program_id(0) % parts * POINTS + tl.arange(0, POINTS)
    point = points + (batch * count + tl.minimum(nth, count - 1)) * 3
    x, y, z = tl.load(point), tl.load(point + 1), tl.load(point + 2)
    cloud += batch * candidates * 3
    best, nearest = tl.full((POINTS,), float("inf"), tl.float32), tl.zeros((POINTS,), tl.int32)
    done = 0
    while done < candidates:
        for k in tl.static_range(CANDIDATES):
            index = tl.minimum(done + k, candidates - 1)
            other = cloud + index * 3
            dx, dy, dz = x - tl.load(other), y - tl.load(other + 1), z - tl.load(other + 2)
            square = dx * dx + dy * dy + dz * dz
            nearest = tl.where(square < best, index, nearest)
            best = tl.minimum(square, best)
        done += CANDIDATES
    tl.store(found + batch * count + nth, nearest, nth < count)


def nearest(points: Tensor, cloud: Tensor) -> Tensor:
    """The (N, n) indices into `cloud`, the first of equals. Both are float32."""
    batch, count, _ = points.shape
    found = points.new_empty(batch, count, dtype=torch.long)
    _nearest.launch(
        (batch * blocks(count, POINTS),),
        *(points.contiguous(), cloud.contiguous(), found, count, cloud.size(1)),
        POINTS=POINTS,
        CANDIDATES=CANDIDATES,
    )
    return found
