"""FlowNet2's `Resample2d`. A thread takes one pixel of the flow, through all channels."""

import torch
import triton.language as tl
from torch import Tensor

from migrate.shims.ops.kernels.boxes import clipped
from migrate.shims.ops.kernels.launching import Kernel, blocks

POSITIONS = 256


@Kernel
def _warp(
    source: tl.tensor,
    flow: tl.tensor,
    warped: tl.tensor,
    grad_source: tl.tensor,
    grad_flow: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    BILINEAR: tl.constexpr,
    BACKWARD: tl.constexpr,
    POSITIONS: tl.constexpr,
) -> None:
    """Writes `warped`. Backward, that holds its gradient, and the other two are written."""
    positions = rows * columns
    parts = tl.cdiv(positions, POSITIONS)
    image = (tl.program_id(0) // parts).to(tl.int64)
    nth = tl.program_id(0) % parts * POSITIONS + tl.arange(0, POSITIONS)
    is_output, in_flow = nth < positions, image * 2 * positions + nth
    x = tl.load(flow + in_flow, is_output, 0.0).to(tl.float32) + nth % columns
    y = tl.load(flow + in_flow + positions, is_output, 0.0).to(tl.float32) + nth // columns
    low_y, low_x = tl.floor(y), tl.floor(x)
    down, across = y - low_y, x - low_x
    if not BILINEAR:
        low_y, low_x = low_y + (down >= 0.5).to(tl.float32), low_x + (across >= 0.5).to(tl.float32)
    # A larger image is read within the flow's size, but its gradient goes where the flow points.
    top, bottom = clipped(low_y, rows - 1) * width, clipped(low_y + 1, rows - 1) * width
    left, right = clipped(low_x, columns - 1), clipped(low_x + 1, columns - 1)
    to_top, to_bottom = clipped(low_y, height - 1) * width, clipped(low_y + 1, height - 1) * width
    to_left, to_right = clipped(low_x, width - 1), clipped(low_x + 1, width - 1)

    by_y = tl.zeros((POSITIONS,), tl.float32)
    by_x = by_y
    done = 0
    while done < channels:
        plane = (image * channels + done) * height * width
        output = warped + (image * channels + done) * positions + nth
        a = tl.load(source + plane + (top + left)).to(tl.float32)
        b = tl.load(source + plane + (top + right)).to(tl.float32)
        c = tl.load(source + plane + (bottom + left)).to(tl.float32)
        d = tl.load(source + plane + (bottom + right)).to(tl.float32)
        upper, lower = a + (b - a) * across, c + (d - c) * across
        if BACKWARD:
            gradient = tl.load(output, is_output, 0.0).to(tl.float32)
            by_y += gradient * (lower - upper)
            by_x += gradient * ((b - a) * (1 - down) + (d - c) * down)
            above, below, sums = gradient * (1 - down), gradient * down, grad_source + plane
            tl.atomic_add(sums + (to_top + to_left), above * (1 - across), is_output, sem="relaxed")
            tl.atomic_add(sums + (to_top + to_right), above * across, is_output, sem="relaxed")
            tl.atomic_add(
                sums + (to_bottom + to_left), below * (1 - across), is_output, sem="relaxed"
            )
            tl.atomic_add(sums + (to_bottom + to_right), below * across, is_output, sem="relaxed")
        elif BILINEAR:
            tl.store(output, upper + (lower - upper) * down, is_output)
        else:
            tl.store(output, a, is_output)
        done += 1

    if BACKWARD:
        tl.store(grad_flow + in_flow, by_x, is_output)
        tl.store(grad_flow + in_flow + positions, by_y, is_output)


def _launch(
    source: Tensor,
    flow: Tensor,
    warped: Tensor,
    grads: tuple[Tensor, Tensor] | None,
    bilinear: bool,
) -> None:
    images, _, rows, columns = flow.shape
    _warp.launch(
        (images * blocks(rows * columns, POSITIONS),),
        *(source.contiguous(), flow.contiguous(), warped, *(grads or (source, flow))),
        *(*source.shape[1:], rows, columns),
        BILINEAR=bilinear,
        BACKWARD=grads is not None,
        POSITIONS=POSITIONS,
    )


def warp(source: Tensor, flow: Tensor, bilinear: bool) -> Tensor:
    """The warped image, of the flow's size."""
    warped = source.new_empty(*source.shape[:2], *flow.shape[2:])
    _launch(source, flow, warped, None, bilinear)
    return warped


def warp_backward(grad: Tensor, source: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of the image and the flow, which are always those of bilinear sampling."""
    sums, grad_flow = (
        source.new_zeros(source.shape, dtype=torch.float32),
        flow.new_empty(flow.shape),
    )
    _launch(source, flow, grad.contiguous(), (sums, grad_flow), bilinear=True)
    return sums.to(source.dtype), grad_flow
