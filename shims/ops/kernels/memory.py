"""Reads and writes tiles so that neighbouring threads take neighbours on the last axis.

For a tile of scattered addresses, Triton may give them neighbours on the first axis. Those are
channels here, which share no cache line. A flat tile leaves it no such choice.
"""

import triton.language as tl

from migrate.shims.ops.kernels.launching import device_function


@device_function
def _flat(x: tl.tensor, like: tl.tensor) -> tl.tensor:
    x, _ = tl.broadcast(x, like)
    return tl.reshape(x, (like.numel,))


@device_function
def read(base: tl.tensor, offsets: tl.tensor, mask: tl.tensor, other: tl.constexpr) -> tl.tensor:
    """The values at these offsets in float32, and `other` where the mask is false."""
    values = tl.load(base + _flat(offsets, offsets), _flat(mask, offsets), other)
    return tl.reshape(values, offsets.shape).to(tl.float32)


@device_function
def write(base: tl.tensor, offsets: tl.tensor, mask: tl.tensor, values: tl.tensor) -> None:
    """Stores the values where the mask is true."""
    tl.store(base + _flat(offsets, offsets), _flat(values, offsets), _flat(mask, offsets))


@device_function
def add(base: tl.tensor, offsets: tl.tensor, mask: tl.tensor, values: tl.tensor) -> None:
    """Adds the values where the mask is true, atomically and in any order."""
    targets = base + _flat(offsets, offsets)
    tl.atomic_add(targets, _flat(values, offsets), _flat(mask, offsets), sem="relaxed")
