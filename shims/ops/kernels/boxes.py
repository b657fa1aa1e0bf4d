"""Where the bins of a box read, along one axis. It is the arithmetic of `plain`, in the same order.

A *tap* is one pixel that a bin reads, with its weight. `OP` is the name of a public op, and `AXIS`
is 0 for rows and 1 for columns.
"""

import triton.language as tl

from migrate.shims.ops.kernels.launching import device_function


@device_function
def divided(x: tl.tensor, by: tl.tensor) -> tl.tensor:
    """Divides with correct rounding, which Triton's `/` lacks."""
    x, by = tl.broadcast(x.to(tl.float32), by.to(tl.float32))
    return tl.div_rn(x, by)


@device_function
def rounded(x: tl.tensor) -> tl.tensor:
    """Halves go away from zero, as in C."""
    whole = tl.floor(tl.abs(x))
    whole = tl.where(tl.abs(x) - whole >= 0.5, whole + 1, whole)
    return tl.where(x < 0, -whole, whole)


@device_function
def clipped(x: tl.tensor, most: tl.tensor) -> tl.tensor:
    """The whole number from 0 to `most` that is nearest to `x`, which is whole or not finite."""
    return tl.where(x > 0, tl.minimum(x, most), 0.0).to(tl.int32)


@device_function
def sides(rois: tl.tensor, box: tl.tensor, AXIS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The near and the far side, from rows of image, x1, y1, x2, y2."""
    return tl.load(rois + box * 5 + 2 - AXIS), tl.load(rois + box * 5 + 4 - AXIS)


@device_function
def image_of(rois: tl.tensor, box: tl.tensor, images: tl.tensor) -> tl.tensor:
    """The image that a box names, or -1 if there is no such one."""
    image = tl.load(rois + box * 5)
    return tl.where((image > -1) & (image < images), image, -1.0).to(tl.int64)


@device_function
def pooled_span(
    near: tl.tensor,
    far: tl.tensor,
    nth: tl.tensor,
    bins: tl.tensor,
    size: tl.tensor,
    scale: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """The first pixel of the `nth` bin of `roi_pool`, and the one after its last."""
    start = rounded(near * scale)
    length = divided(tl.maximum(rounded(far * scale) - start + 1, 1.0), bins)
    first, end = start + tl.floor(nth * length), start + tl.ceil((nth + 1) * length)
    return clipped(first, size), clipped(end, size)


@device_function
def place_bins(
    boxes: tl.tensor,
    box: tl.tensor,
    nth: tl.tensor,
    bins: tl.tensor,
    size: tl.tensor,
    scale: tl.tensor,
    samples: tl.tensor,
    OP: tl.constexpr,
    AXIS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Gives the `nth` bins' start, length, number of samples, first sample and number of taps.

    A bin with one sample starts where that lies. In `roi_crop`, `nth` is the place in the grid.
    """
    length = tl.zeros(nth.shape, tl.float32)
    count, first, taps = length + 1, length, tl.full(nth.shape, 2, tl.int32)
    if OP == "roi_crop":
        start = (tl.load(boxes + (box * bins + nth) * 2 + AXIS) + 1) * (size - 1) * 0.5
    elif OP == "crop_and_resize":
        near, far = tl.load(boxes + box * 4 + AXIS), tl.load(boxes + box * 4 + 2 + AXIS)
        gap = divided((far - near) * (size - 1), tl.maximum(bins - 1, 1))
        start = tl.where(bins > 1, near * (size - 1) + nth * gap, 0.5 * (near + far) * (size - 1))
    elif OP == "roi_align_corners":
        near, far = sides(boxes, box, AXIS)
        gap = divided(tl.maximum(far * scale - near * scale + 1, 0.0), bins - 1)
        start = nth * gap + near * scale
    elif OP == "roi_align":
        near, far = sides(boxes, box, AXIS)
        length += divided(tl.maximum(far * scale - near * scale, 1.0), bins)
        start = near * scale + nth * length
        count = tl.where(samples > 0, samples.to(tl.float32), tl.ceil(length))
        # Samples that lie well outside the map are skipped, or a huge box would take for ever.
        gap = length / count
        first = tl.maximum(tl.floor((-1 - start) / gap) - 1, 0.0)
        end = tl.minimum(tl.ceil((size - start) / gap) + 1, count)
        taps = 2 * clipped(end - first, tl.maximum(samples, 2 * size + 8))
    else:
        tl.static_assert(OP == "ps_roi_pool")
        near, far = sides(boxes, box, AXIS)
        near, far = rounded(near) * scale, (rounded(far) + 1) * scale
        length += divided(tl.maximum(far - near, 0.1), bins)
        top = clipped(tl.floor(nth * length + near), size)
        taps = clipped(tl.ceil((nth + 1) * length + near), size) - top
        start, count = top.to(tl.float32), tl.maximum(taps, 1).to(tl.float32)
    return start, length, count, first, taps


@device_function
def find_tap(
    tap: tl.tensor,
    start: tl.tensor,
    length: tl.tensor,
    count: tl.tensor,
    first: tl.tensor,
    taps: tl.tensor,
    size: tl.tensor,
    OP: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Gives a tap's pixel, its weight and whether it is read, for bins from `place_bins`."""
    is_read = tap < taps
    if OP == "ps_roi_pool":
        pixel, weight = start + tap, 1 / count
    else:
        # Two taps in a row are the pixels before and after one sample.
        position = start
        if OP == "roi_align":
            position = start + divided((first + tap // 2 + 0.5) * length, count)
            is_read &= (position >= -1) & (position <= size)
            position = tl.minimum(tl.maximum(position, 0.0), size - 1)
        low = tl.floor(position)
        if OP == "roi_align_corners":
            is_read &= (position >= 0) & (position < size)
            low = tl.minimum(low, size - 2)  # past the last pixel it extrapolates
        if OP == "crop_and_resize":
            is_read &= (position >= 0) & (position <= size - 1)
        pixel = low + tap % 2
        weight = tl.where(tap % 2 == 0, 1 - (position - low), position - low) / count
    is_read &= (pixel >= 0) & (pixel < size)
    return tl.where(is_read, pixel, 0.0).to(tl.int32), tl.where(is_read, weight, 0.0), is_read
