"""A file's text on its way through the rules, and the way back to its bytes and its old lines."""

import io
import re
import tokenize
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from migrate.codemods.editing.spans import Change, Edit, apply
from migrate.codemods.findings import Finding
from migrate.codemods.notebooks import Notebook
from migrate.support.python_source import CONVERTED_FROM_TORCH7

SUPPRESSION = re.compile(r"(?:#|//|/\*)\s*migrate:\s*ignore(-file)?(?:\[([^\]]*)\])?(?![\w\[-])")


@dataclass
class Source:
    path: Path
    data: bytes
    encoding: str
    text: str
    is_target: bool  # the others are read only for what they say about the targets
    was_python_2: bool = False  # by its syntax
    history: list[Change] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    created: dict[Path, str] = field(default_factory=dict)  # files that its fixes add
    notebook: Notebook | None = None  # the text is its cells then

    def __post_init__(self) -> None:
        self._line_starts = [0, *(end.end() for end in re.finditer(r"\r\n?|\n", self.text))]
        self._suppressions: dict[int | None, tuple[str, ...]] | None = None

    @classmethod
    def decode(cls, path: Path, data: bytes, is_target: bool) -> "Source":
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        text = data.decode(encoding)
        if text.encode(encoding) != data:
            raise UnicodeError(f"{encoding} would not give its bytes back")
        return cls(path, data, encoding, text, is_target)

    @property
    def is_changed(self) -> bool:
        return self.is_target and bool(self.history) and self.new_data != self.data

    @property
    def new_data(self) -> bytes:
        text = self.notebook.with_code(self.text) if self.notebook else self.text
        return text.encode(self.encoding)

    def change(self, edits: list[Edit]) -> None:
        if edits:
            self.history.append(Change(edits))
            self.text = apply(self.text, edits)
            self._suppressions = None

    def finding(
        self, offset: int, code: str, message: str, *, fixed: bool, notable: bool = False
    ) -> Finding:
        """A finding at an offset of the present text, placed in the file as it was."""
        for change in reversed(self.history):
            offset = change.offset_before(offset)
        line = bisect_right(self._line_starts, offset)
        column = offset - self._line_starts[line - 1] + 1
        return self.finding_at(line, column, code, message, fixed=fixed, notable=notable)

    def finding_at(
        self, line: int, column: int, code: str, message: str, *, fixed: bool, notable: bool = False
    ) -> Finding:
        cell, line = self.notebook.place(line) if self.notebook else (0, line)
        return Finding(self.path, line, column, code, message, fixed, notable, cell)

    def suppresses(self, code: str, *offsets: int) -> bool:
        """Whether a comment turns a rule off for the file, or for the line of any offset."""
        if self._suppressions is None:
            self._suppressions = defaultdict(tuple)
            # What `migrate convert` wrote is today's code, whatever lies around it.
            if self.text.partition("\n")[0].rstrip().endswith(CONVERTED_FROM_TORCH7):
                self._suppressions[None] = ("",)
            for comment in SUPPRESSION.finditer(self.text):
                place = None if comment[1] else self.text.rfind("\n", 0, comment.start())
                self._suppressions[place] += suppressed_by(comment)
        places = [None, *(self.text.rfind("\n", 0, offset) for offset in offsets)]
        return any(code.startswith(self._suppressions.get(place, ())) for place in places)


def suppressed_by(comment: re.Match[str]) -> tuple[str, ...]:
    """The prefixes of the codes that a comment turns off."""
    return tuple(re.findall(r"\w+", comment[2] or "")) or ("",)
