"""Steps from token to token, so that no edit depends on spaces, line breaks or comments."""

import re
from bisect import bisect_right
from collections import Counter
from functools import cached_property

STRING = (
    r'"""(?:\\.|[^\\])*?"""|'
    r"'''(?:\\.|[^\\])*?'''|"
    r'"(?:\\.|[^"\\\n])*"|'
    r"'(?:\\.|[^'\\\n])*'"
)
_STRING_OR_COMMENT = re.compile(rf"{STRING}|(#[^\r\n]*)", re.DOTALL)
_LAYOUT = re.compile(r"(?:[\s\\]|#[^\r\n]*)*")


def comments(code: str) -> list[str]:
    return [found.rstrip() for found in _STRING_OR_COMMENT.findall(code) if found]


def lost_comments(old: str, new: str) -> list[str]:
    return list((Counter(comments(old)) - Counter(comments(new))).elements())


def needs_brackets(code: str) -> bool:
    """Whether an expression breaks a line outside its own brackets."""
    depth = 0
    for mark in re.findall(r"[()\[\]{}]|\\?\r?\n", _STRING_OR_COMMENT.sub("", code)):
        depth += (mark in "([{") - (mark in ")]}")
        if not depth and mark in ("\n", "\r\n"):
            return True
    return False


class Tokens:
    """Offsets must lie between tokens, as the ends of a node do."""

    def __init__(self, text: str) -> None:
        self._text = text

    def next_start(self, offset: int) -> int:
        layout = _LAYOUT.match(self._text, offset)
        return layout.end() if layout else offset

    def previous_end(self, offset: int) -> int:
        while offset and self._text[offset - 1] in " \t\f\r\n\\":
            offset -= 1
            if self._text[offset] in "\r\n" and (comment := self.comment_at(offset - 1)):
                offset = comment[0]
        return offset

    def comment_at(self, offset: int) -> tuple[int, int] | None:
        index = bisect_right(self.comments, (offset, len(self._text)))
        return self.comments[index - 1] if index and offset < self.comments[index - 1][1] else None

    @cached_property
    def comments(self) -> list[tuple[int, int]]:
        return [found.span() for found in _STRING_OR_COMMENT.finditer(self._text) if found[1]]
