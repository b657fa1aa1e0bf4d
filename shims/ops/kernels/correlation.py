"""The cost volume of two maps.

On each axis, position i of `a` meets `first + i * stride + k * step` of `b`, for each k below
`count`. Each gradient is gathered, so no two threads write to one place.
"""

import triton.language as tl
from torch import Tensor

from migrate.shims.ops.kernels.launching import Kernel, blocks, device_function
from migrate.shims.ops.kernels.memory import read, write

DISPLACEMENTS, CHANNELS, POSITIONS = 16, 16, 128


@Kernel
def _costs(
    a: tl.tensor,
    b: tl.tensor,
    costs: tl.tensor,
    channels: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    first: tl.tensor,
    stride: tl.tensor,
    step: tl.tensor,
    count: tl.tensor,
    DISPLACEMENTS: tl.constexpr,
    POSITIONS: tl.constexpr,
) -> None:
    """Writes the costs of some displacements at some positions of one image."""
    positions = rows * columns
    parts = tl.cdiv(positions, POSITIONS)
    image = (tl.program_id(0) // parts).to(tl.int64)
    nth = tl.program_id(0) % parts * POSITIONS + tl.arange(0, POSITIONS)
    k = tl.program_id(1) * DISPLACEMENTS + tl.arange(0, DISPLACEMENTS)[:, None]
    y = first + nth // columns * stride + k // count * step
    x = first + nth % columns * stride + k % count * step
    is_output = (nth < positions) & (k < count * count)
    is_read = is_output & (y >= 0) & (y < height) & (x >= 0) & (x < width)
    a += image * channels * positions
    b += image * channels * height * width
    sums = tl.zeros((DISPLACEMENTS, POSITIONS), tl.float32)
    done = 0
    while done < channels:
        sums += tl.load(a + nth, nth < positions, 0.0) * read(b, y * width + x, is_read, 0.0)
        a += positions
        b += height * width
        done += 1
    result = tl.where(is_read, sums / channels, 0.0)
    write(costs, (image * count * count + k) * positions + nth, is_output, result)


@Kernel
def _gradient(
    result: tl.tensor,
    other: tl.tensor,
    grad: tl.tensor,
    channels: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    first: tl.tensor,
    stride: tl.tensor,
    step: tl.tensor,
    count: tl.tensor,
    OF_A: tl.constexpr,
    CHANNELS: tl.constexpr,
    POSITIONS: tl.constexpr,
) -> None:
    """Writes the gradient of one map from the `other`, for some channels and positions."""
    if OF_A:
        positions, across, other_positions = rows * columns, columns, height * width
    else:
        positions, across, other_positions = height * width, width, rows * columns
    parts = tl.cdiv(positions, POSITIONS)
    image = (tl.program_id(0) // parts).to(tl.int64)
    nth = tl.program_id(0) % parts * POSITIONS + tl.arange(0, POSITIONS)
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[:, None]
    other += image * channels * other_positions
    planes = tl.minimum(channel, channels - 1) * other_positions
    grad += image * count * count * rows * columns
    sums = tl.zeros((CHANNELS, POSITIONS), tl.float32)
    k_y = 0
    while k_y < count:
        y, meets_y = _partner(nth // across, first + k_y * step, stride, rows, height, OF_A)
        k_x = 0
        while k_x < count:
            x, meets_x = _partner(nth % across, first + k_x * step, stride, columns, width, OF_A)
            meets = meets_y & meets_x & (nth < positions)
            if OF_A:
                in_grad, in_other = nth, y * width + x
            else:
                in_grad, in_other = y * columns + x, y * columns + x
            values = read(other, planes + in_other, meets, 0.0)
            sums += tl.load(grad + in_grad, meets, 0.0) * values
            grad += rows * columns
            k_x += 1
        k_y += 1
    is_output = (nth < positions) & (channel < channels)
    write(result, (image * channels + channel) * positions + nth, is_output, sums / channels)


@device_function
def _partner(
    i: tl.tensor,
    shift: tl.tensor,
    stride: tl.tensor,
    in_a: tl.tensor,
    in_b: tl.tensor,
    OF_A: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Gives the position of the other map that `i` meets on one axis, and whether there is one."""
    if OF_A:
        partner = i * stride + shift
        meets = (partner >= 0) & (partner < in_b)
    else:
        partner = (i - shift) // stride
        meets = (i >= shift) & (partner * stride == i - shift) & (partner < in_a)
    return partner, meets


def correlate(a: Tensor, b: Tensor, first: int, stride: int, step: int, count: int) -> Tensor:
    """The (N, count * count, H, W) costs of float32 maps, with H and W those of `a`."""
    images, _, rows, columns = a.shape
    costs = a.new_empty(images, count * count, rows, columns)
    _costs.launch(
        (images * blocks(rows * columns, POSITIONS), blocks(count * count, DISPLACEMENTS)),
        *(a.contiguous(), b.contiguous(), costs, *a.shape[1:], *b.shape[2:]),
        *(first, stride, step, count),
        DISPLACEMENTS=DISPLACEMENTS,
        POSITIONS=POSITIONS,
    )
    return costs


def correlate_backward(
    grad: Tensor, a: Tensor, b: Tensor, first: int, stride: int, step: int, count: int
) -> tuple[Tensor, Tensor]:
    """The gradients of both maps."""
    grad, grad_a, grad_b = grad.contiguous(), a.new_empty(a.shape), b.new_empty(b.shape)
    for result, other in ((grad_a, b), (grad_b, a)):
        images, channels, rows, columns = result.shape
        _gradient.launch(
            (images * blocks(rows * columns, POSITIONS), blocks(channels, CHANNELS)),
            *(result, other.contiguous(), grad, *a.shape[1:], *b.shape[2:]),
            *(first, stride, step, count),
            OF_A=result is grad_a,
            CHANNELS=CHANNELS,
            POSITIONS=POSITIONS,
        )
    return grad_a, grad_b
