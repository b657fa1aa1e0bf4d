"""Changes to a text as spans, so that every character outside them stays as it was."""

import re
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Sequence
from itertools import accumulate, takewhile
from typing import NamedTuple

from migrate.codemods.editing.alignment import LineMatcher

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_LINE_END = re.compile(r"\r\n|\r|\n")
_QUALIFIERS_AND_SPACE = re.compile(r"\b\w+\.|\s+")


class Edit(NamedTuple):
    start: int
    end: int
    text: str

    def collides(self, other: "Edit") -> bool:
        """Whether the two overlap, or start at one place so that their order is open."""
        return self.start == other.start or (self.start < other.end and other.start < self.end)


def split_lines(text: str) -> list[str]:
    """Split as Python does: `str.splitlines` also splits at form feeds and the like."""
    return _LINE.findall(text)


def in_order(edits: Iterable[Edit]) -> list[Edit]:
    return sorted(edits, key=lambda edit: (edit.start, edit.end))


def with_line_ends_of(text: str, edits: Iterable[Edit]) -> list[Edit]:
    """Rules write `\\n`; the file decides what that stands for."""
    first = _LINE_END.search(text)
    newline = first.group() if first else "\n"
    return [edit._replace(text=re.sub(r"(?<!\r)\n", newline, edit.text)) for edit in edits]


def apply(text: str, edits: Iterable[Edit]) -> str:
    pieces, done = [], 0
    for edit in in_order(edits):
        pieces += [text[done : edit.start], edit.text]
        done = edit.end
    return "".join([*pieces, text[done:]])


class Change:
    """Edits that were made together, and the way back through them."""

    def __init__(self, edits: Iterable[Edit]) -> None:
        self._edits = in_order(edits)
        growths = (len(edit.text) - (edit.end - edit.start) for edit in self._edits)
        self._growth = [0, *accumulate(growths)]
        self._starts = [e.start + g for e, g in zip(self._edits, self._growth, strict=False)]

    def offset_before(self, offset: int) -> int:
        index = bisect_right(self._starts, offset)
        if index and offset < self._starts[index - 1] + len(self._edits[index - 1].text):
            return self._edits[index - 1].start
        return offset - self._growth[index]


class Claims:
    """The spans that the edits of one pass have taken."""

    def __init__(self) -> None:
        self._edits: list[Edit] = []

    def take(self, edits: Sequence[Edit]) -> bool:
        """Take all of the spans, or none if one is taken already."""
        for edit in edits:
            index = bisect_left(self._edits, (edit.start,))
            if any(map(edit.collides, self._edits[max(0, index - 2) : index + 1])):
                return False
        for edit in edits:
            insort(self._edits, edit)
        return True


def between(old: str, new: str, offset: int = 0) -> list[Edit]:
    """Small edits that turn `old` into `new`, for tools that hand back a whole text.

    Lines that differ only in qualifiers (`self.` and `ctx.`) or spaces are paired, which lets
    later findings be traced to the line they came from.
    """
    old_lines, new_lines = split_lines(old), split_lines(new)
    old_keys, new_keys = (
        [_QUALIFIERS_AND_SPACE.sub("", line) for line in lines] for lines in (old_lines, new_lines)
    )
    edits = []
    for _, i, j, k, m in LineMatcher(None, old_keys, new_keys).get_opcodes():
        befores, afters = old_lines[i:j], new_lines[k:m]
        if len(befores) != len(afters):
            befores, afters = ["".join(befores)], ["".join(afters)]
        for before, after in zip(befores, afters, strict=True):
            if before != after:
                same = _common_start(before.rstrip("\r\n"), after)
                edits.append(Edit(offset + same, offset + len(before), after[same:]))
            offset += len(before)
    return edits


def _common_start(a: str, b: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, a, b)))
