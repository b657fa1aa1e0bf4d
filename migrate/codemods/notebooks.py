"""A notebook's code cells as one Python text, and the way back into its JSON.

Only the `source` of a cell that changed is written anew, so every other byte stays.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from migrate.codemods.editing.spans import split_lines

_BORDER = "# migrate: next cell\n"
# Version 3 of the format calls it `input`. In a JSON string the quotes would be escaped.
_KEY = re.compile(r'(?<!\\)"(?:source|input)"\s*:\s*')
_TAG = "\0at "
_RUNS_PYTHON = ("time", "timeit", "capture", "prun")
_TIMED = re.compile(r"(?m)^([ \t]*)(%(?:time|timeit|prun) +(?:-\w+ *\d* +)*)(?=\S)")
_MAGIC = re.compile(
    r"(?m)^([ \t]*(?:[\w, ]+= *)?)"
    r"((?:%%?[A-Za-z]|![^=]|\?|(?:cd|ls|cat|pwd|pip|conda|mkdir)(?= +[\w.~/-]|$)|[\w.]+\?\??$)"
    r"(?:\\\r?\n|[^\r\n])*)"
)
# Python allows these only at the top of a file, and IPython in any cell.
_FUTURE = re.compile(r"(?m)^()(from +__future__ +import +(?:\([^)]*\)|[^\r\n]*))")
_MASK = re.compile(r"_ipython_(\d+)_(?:; |(?: \\\n)*)")


@dataclass
class Cell:
    number: int
    start: int  # of its source in the JSON
    code: str


@dataclass
class Notebook:
    document: str
    python: int | None  # the kernel's major version
    cells: list[Cell] = field(default_factory=list)
    skipped: list[int] = field(default_factory=list)  # cells that cannot be parsed
    hidden: list[str] = field(default_factory=list)  # what is not Python, by number
    futures: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, document: str, parses: Callable[[str], bool]) -> "Notebook":
        """Raises ValueError if the document is not a notebook."""
        json.loads(document)  # so that an error names the right column
        content = json.loads(_KEY.sub(lambda key: json.dumps(f"{_TAG}{key.end()}") + ":", document))
        try:
            sheets = content.get("worksheets", [content])
            cells = [cell for sheet in sheets for cell in sheet["cells"]]
            language, python = _kernel(content.get("metadata", {}))
            notebook = cls(document, python)
            for number, cell in enumerate(cells if "python" in language else (), 1):
                for key, source in cell.items() if cell["cell_type"] == "code" else ():
                    if key.startswith(_TAG):
                        notebook._add(Cell(number, int(key[len(_TAG) :]), "".join(source)), parses)
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError("it is JSON, but not a notebook") from error
        return notebook

    def _add(self, cell: Cell, parses: Callable[[str], bool]) -> None:
        magic = re.match(r"\s*%%(\w+)", cell.code)
        if magic and magic[1] not in _RUNS_PYTHON:
            return
        self.futures += [found[2] for found in _FUTURE.finditer(cell.code)]
        cell.code = self._hide(_FUTURE, cell.code)
        if not parses(cell.code):
            cell.code = self._hide(_MAGIC, self._hide(_TIMED, cell.code, "; "))
            if not parses(cell.code):
                self.skipped.append(cell.number)
                return
        self.cells.append(cell)

    def _hide(self, pattern: re.Pattern[str], code: str, suffix: str = "") -> str:
        """Put a name in the place of each match, and keep the count of lines."""

        def mask(found: re.Match[str]) -> str:
            self.hidden.append(found[2])
            breaks = " \\\n" * found[2].count("\n")
            return f"{found[1]}_ipython_{len(self.hidden) - 1}_{suffix}{breaks}"

        return pattern.sub(mask, code)

    @property
    def code(self) -> str:
        return self._head + "".join(f"{_BORDER}{cell.code}\n" for cell in self.cells)

    @property
    def _head(self) -> str:
        return "".join(f"{line}\n" for line in self.futures)

    def place(self, line: int) -> tuple[int, int]:
        """The cell and its own line, for a line of `code`."""
        lengths = (len(split_lines(f"{cell.code}\n")) + 1 for cell in self.cells[:-1])
        borders = list(accumulate(lengths, initial=self._head.count("\n") + 1))
        index = max(0, bisect_right(borders, line) - 1)
        return self.cells[index].number, max(1, line - borders[index])

    def is_whole(self, code: str) -> bool:
        """Whether rewritten code still has every cell and every magic."""
        return code.count(_BORDER) == len(self.cells) and (
            sorted(_MASK.findall(code)) == sorted(_MASK.findall(self.code))
        )

    def with_code(self, code: str) -> str:
        pieces, done = [], 0
        for cell, new in zip(self.cells, code.split(_BORDER)[1:], strict=True):
            if (new := new.removesuffix("\n")) != cell.code:
                new = _MASK.sub(lambda mask: self.hidden[int(mask[1])], new)
                end = json.JSONDecoder().raw_decode(self.document, cell.start)[1]
                pieces += [self.document[done : cell.start], self._spelled(new, cell.start, end)]
                done = end
        return "".join([*pieces, self.document[done:]])

    def _spelled(self, code: str, start: int, end: int) -> str:
        """A source in the layout of the one that it replaces."""
        old = self.document[start:end]
        is_ascii = old.isascii()
        if old.startswith('"'):
            return json.dumps(code, ensure_ascii=is_ascii)
        inner = old[1:-1]
        opening, closing = inner[: -len(inner.lstrip())], inner[len(inner.rstrip()) :]
        lines = [json.dumps(line, ensure_ascii=is_ascii) for line in split_lines(code)]
        return "[" + opening + f",{opening or ' '}".join(lines) + closing + "]" if lines else "[]"


def _kernel(metadata: dict[str, Any]) -> tuple[str, int | None]:
    info, kernel = metadata.get("language_info", {}), metadata.get("kernelspec", {})
    language = info.get("name") or kernel.get("language") or "python"
    major = re.match(r"(?:python)?([23])\b", str(info.get("version") or kernel.get("name")))
    return language.lower(), int(major[1]) if major else None
