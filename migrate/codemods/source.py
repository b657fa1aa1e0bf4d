"""A file's text on its way through the rules, and the way back to its bytes and its old lines."""

import io
import re
import tokenize
from dataclasses import dataclass, field
from pathlib import Path

from migrate.codemods.editing.spans import Edit, apply, in_order, offset_before, split_lines
from migrate.codemods.findings import Finding

_SUPPRESSION = re.compile(r"#\s*migrate:\s*ignore(-file)?(?:\[([^\]]*)\])?(?![\w\[-])")


@dataclass
class Source:
    path: Path
    data: bytes
    encoding: str
    text: str
    is_target: bool  # the others are read only for what they say about the targets
    was_python_2: bool = False  # by its syntax
    history: list[list[Edit]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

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
        return self.text.encode(self.encoding)

    def change(self, edits: list[Edit]) -> None:
        if edits:
            self.history.append(in_order(edits))
            self.text = apply(self.text, edits)

    def finding(
        self, offset: int, code: str, message: str, *, fixed: bool, notable: bool = False
    ) -> Finding:
        """A finding at an offset of the present text, placed in the file as it was."""
        for edits in reversed(self.history):
            offset = offset_before(offset, edits)
        lines = split_lines(self.data.decode(self.encoding)[:offset] + "^")
        return Finding(self.path, len(lines), len(lines[-1]), code, message, fixed, notable)

    def suppresses(self, code: str, *offsets: int) -> bool:
        """Whether a comment turns a rule off for the file, or for the line of any offset."""
        for comment in _SUPPRESSION.finditer(self.text) if "migrate:" in self.text else ():
            prefixes = tuple(re.findall(r"\w+", comment[2] or "")) or ("",)
            between = (self.text[slice(*sorted((offset, comment.start())))] for offset in offsets)
            if code.startswith(prefixes) and (comment[1] or any("\n" not in b for b in between)):
                return True
        return False
