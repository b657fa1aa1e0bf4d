"""Greedy suppression, on the device throughout.

Boxes go in blocks of 64, so that a set of them is one word. The first kernel notes for each box
which earlier ones would drop it. The second is one program, which settles the blocks in turn.
"""

import torch
import triton.language as tl
from torch import Tensor

from migrate.shims.ops.kernels.boxes import divided
from migrate.shims.ops.kernels.launching import Kernel, blocks, device_function

BLOCK = 64
# Earlier blocks that the second kernel looks at in one step.
WORDS = 64


@device_function
def _corners(
    boxes: tl.tensor, nth: tl.tensor, count: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    box = boxes + tl.minimum(nth, count - 1) * 4
    return tl.load(box), tl.load(box + 1), tl.load(box + 2), tl.load(box + 3)


@Kernel
def _rivals(
    boxes: tl.tensor,
    rivals: tl.tensor,
    count: tl.tensor,
    threshold: tl.tensor,
    at_threshold: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Sets `rivals[block, box]` to the earlier boxes of that block that would drop the box."""
    block = tl.program_id(1)
    if block <= tl.program_id(0):
        nth = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        bx1, by1, bx2, by2 = _corners(boxes, nth, count)
        bit = tl.arange(0, BLOCK)
        ax1, ay1, ax2, ay2 = _corners(boxes, block * BLOCK + bit, count)
        bit, ax1, ay1, ax2, ay2 = (
            bit[:, None],
            ax1[:, None],
            ay1[:, None],
            ax2[:, None],
            ay2[:, None],
        )
        shared = tl.maximum(tl.minimum(ax2, bx2) - tl.maximum(ax1, bx1) + 1, 0.0)
        shared *= tl.maximum(tl.minimum(ay2, by2) - tl.maximum(ay1, by1) + 1, 0.0)
        both = (ax2 - ax1 + 1) * (ay2 - ay1 + 1) + (bx2 - bx1 + 1) * (by2 - by1 + 1)
        overlap = divided(shared, both - shared)
        hits = tl.where(at_threshold != 0, overlap >= threshold, overlap > threshold)
        word = tl.sum((hits & (block * BLOCK + bit < nth)).to(tl.int64) << bit, 0)
        tl.store(rivals + block.to(tl.int64) * count + nth, word, nth < count)


@Kernel
def _settle(
    rivals: tl.tensor,
    kept: tl.tensor,
    stays: tl.tensor,
    count: tl.tensor,
    BLOCK: tl.constexpr,
    WORDS: tl.constexpr,
) -> None:
    """Writes which boxes stay: as a word for each block in `kept`, and one by one in `stays`."""
    bit = tl.arange(0, BLOCK)
    block = tl.full((), 0, tl.int32)
    while block * BLOCK < count:
        nth = block * BLOCK + bit
        within = tl.load(rivals + block.to(tl.int64) * count + nth, nth < count, 0)
        hits = tl.zeros((WORDS, BLOCK), tl.int32)
        done = 0
        while done < block:
            earlier = done + tl.arange(0, WORDS)[:, None]
            is_read = (earlier < block) & (nth < count)[None, :]
            words = tl.load(rivals + earlier.to(tl.int64) * count + nth[None, :], is_read, 0)
            hits |= ((words & tl.load(kept + earlier, earlier < block, 0)) != 0).to(tl.int32)
            done += WORDS
        is_left = tl.max(hits, 0) == 0

        # Each round settles at least one more box, and a few rounds usually settle all.
        word = tl.sum(is_left.to(tl.int64) << bit)
        before = ~word
        while word != before:
            before = word
            word = tl.sum((is_left & ((within & before) == 0)).to(tl.int64) << bit)
        tl.store(kept + block, word)
        tl.store(stays + nth, ((word >> bit) & 1) != 0, nth < count)
        tl.debug_barrier()  # every thread reads `kept` in the next turn
        block += 1


def survivors(boxes: Tensor, threshold: float, at_threshold: bool) -> Tensor:
    """Whether each of the (N, 4) float32 boxes stays."""
    count, words = boxes.size(0), blocks(boxes.size(0), BLOCK)
    rivals = boxes.new_empty(words, count, dtype=torch.long)
    kept, stays = rivals.new_empty(words), boxes.new_empty(count, dtype=torch.bool)
    numbers = count, threshold, int(at_threshold)
    _rivals.launch((words, words), boxes.contiguous(), rivals, *numbers, warps=2, BLOCK=BLOCK)
    _settle.launch((min(words, 1),), rivals, kept, stays, count, warps=8, BLOCK=BLOCK, WORDS=WORDS)
    return stays
