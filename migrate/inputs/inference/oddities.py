"""What Torch7 allowed but an author hardly meant. An input that causes less of it is likelier."""

from collections.abc import Iterable
from enum import Enum, auto


class Oddity(Enum):
    # A layer gets a single sample, or the first axis is joined along or has a fixed size.
    NO_BATCH = auto()
    # A layer gets neither a sample nor a batch of the rank that its `nInputDims` names.
    OTHER_RANK = auto()
    # A view cuts across the samples.
    MIXED_SAMPLES = auto()
    # The elements of tensors with unlike shapes are paired.
    UNLIKE_SHAPES = auto()
    # A container has items left over, or layers.
    UNUSED_PARTS = auto()


def oddness(oddities: Iterable[Oddity]) -> int:
    """Each kind counts once, and unused parts count for more than all others together."""
    return sum(len(Oddity) if kind is Oddity.UNUSED_PARTS else 1 for kind in set(oddities))
