"""Changes to a text as spans, so that every character outside them stays as it was."""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from typing import NamedTuple

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_LINE_END = re.compile(r"\r\n|\r|\n")
_QUALIFIERS_AND_SPACE = re.compile(r"\b\w+\.|\s+")
_STRING_OR_COMMENT = re.compile(
    r'''"""(?:\\.|[^\\])*?"""|\'\'\'(?:\\.|[^\\])*?\'\'\'|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*\''''
    r"|(#[^\r\n]*)",
    re.DOTALL,
)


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


def comments(code: str) -> list[str]:
    return [found.rstrip() for found in _STRING_OR_COMMENT.findall(code) if found]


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


def offset_before(offset: int, edits: Sequence[Edit]) -> int:
    """Where an offset in the edited text stood before the edits, which are in order."""
    growth = 0
    for edit in edits:
        if offset < edit.start + growth:
            break
        if offset < edit.start + growth + len(edit.text):
            return edit.start
        growth += len(edit.text) - (edit.end - edit.start)
    return offset - growth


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
    for _, i, j, k, m in SequenceMatcher(None, old_keys, new_keys).get_opcodes():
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
