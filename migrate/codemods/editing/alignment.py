"""Pairs the lines of two texts. difflib alone is quadratic in the number of changes."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from difflib import Match, SequenceMatcher
from typing import AnyStr


class LineMatcher(SequenceMatcher[AnyStr]):
    """A patience diff: lines that each text has once are anchors, and difflib fills the gaps."""

    a: Sequence[AnyStr]
    b: Sequence[AnyStr]

    def get_matching_blocks(self) -> list[Match]:
        blocks: list[Match] = []
        i = j = 0
        for anchor_i, anchor_j in [*_anchors(self.a, self.b), (len(self.a), len(self.b))]:
            found: list[Match] = []
            if anchor_i > i and anchor_j > j:
                gap = SequenceMatcher(None, self.a[i:anchor_i], self.b[j:anchor_j])
                found = [Match(i + a, j + b, n) for a, b, n in gap.get_matching_blocks()[:-1]]
            for block in [*found, Match(anchor_i, anchor_j, int(anchor_i < len(self.a)))]:
                a, b, size = blocks[-1] if blocks else (-1, -1, 0)
                if block.size and (a + size, b + size) == block[:2]:
                    blocks[-1] = Match(a, b, size + block.size)
                else:
                    blocks.append(block)
            i, j = anchor_i + 1, anchor_j + 1
        return blocks


def _anchors(a: Sequence[AnyStr], b: Sequence[AnyStr]) -> list[tuple[int, int]]:
    """The longest series of unique lines that have the same order in both."""
    in_a, in_b = Counter(a), Counter(b)
    places = {line: j for j, line in enumerate(b) if in_a[line] == in_b[line] == 1}
    pairs = [(i, places[line]) for i, line in enumerate(a) if line in places]
    ends: list[tuple[int, int]] = []  # of the best series of each length
    before = {}
    for pair in pairs:
        length = bisect_left(ends, pair[1], key=lambda end: end[1])
        before[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    series, last = [], ends[-1] if ends else None
    while last:
        series.append(last)
        last = before[last]
    return series[::-1]
