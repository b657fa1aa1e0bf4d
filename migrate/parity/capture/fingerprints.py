"""Small stand-ins for large tensors: a digest for equal bits, and a sketch for similar values."""

import math
from functools import cache

import torch
import xxhash
from torch import Tensor

_SKETCH_SIZE = 8
# A prime, so that no axis of a tensor lines up with it.
_PERIOD = 1021


def dense_on_cpu(tensor: Tensor) -> Tensor:
    tensor = tensor.detach()
    return (tensor.to_dense() if tensor.is_sparse else tensor).cpu().contiguous()


def bytes_of(dense: Tensor) -> memoryview:
    flat = dense.as_strided((dense.numel(),), (1,))
    return flat.view(torch.uint8).numpy().data


def digest_of(tensor: Tensor) -> bytes:
    """Equal only for the same type and the same bits in the same order, whatever the shape."""
    return xxhash.xxh3_128_digest(bytes_of(dense_on_cpu(tensor))) + str(tensor.dtype).encode()


def extremes_of(tensor: Tensor) -> tuple[float, float]:
    """The least and the largest element, which no rearrangement changes."""
    if not tensor.numel() or tensor.is_complex():
        return math.nan, math.nan
    low, high = tensor.detach().to_dense().aminmax()
    return low.item(), high.item()


def sketch_of(tensor: Tensor) -> Tensor:
    """A few fixed random projections. Tensors are about as far apart as their sketches.

    It depends on the order of the elements, but not on the shape.
    """
    flat = dense_on_cpu(tensor).view(-1)
    flat = flat.abs() if flat.is_complex() else flat
    folded = _folded(flat.float())
    if not folded.isfinite().all():
        folded = _folded(flat.double().nan_to_num(0.5, 1.5, -1.5))
    return folded.double() @ _projections()


def sketch_distances(sketches: Tensor, sketch: Tensor) -> Tensor:
    """The relative distance to each row of `sketches`."""
    gaps: Tensor = (sketches - sketch).norm(dim=-1)
    return gaps.div(sketches.norm(dim=-1).clamp(min=1e-300))


def _folded(flat: Tensor) -> Tensor:
    """A sum of the rows of `_PERIOD` elements, each with a pseudo-random weight."""
    count, rest = divmod(len(flat), _PERIOD)
    weights = (torch.arange(count + 1, dtype=torch.float64).square() * math.e).cos().to(flat.dtype)
    folded = weights[:count] @ flat[: count * _PERIOD].view(count, _PERIOD)
    folded[:rest] += weights[count] * flat[count * _PERIOD :]
    return folded


@cache
def _projections() -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randn(_PERIOD, _SKETCH_SIZE, generator=generator, dtype=torch.float64)
