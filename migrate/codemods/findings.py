"""What a rule has to say about a place, and what the user is told in the end."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from migrate.codemods.editing.spans import Edit


@dataclass(frozen=True)
class Match:
    """A rule's word on a node. Its edits are made all or none; without any it stays open."""

    node: ast.AST
    message: str
    edits: Sequence[Edit] = ()
    unsafe: bool = False  # the edits change behaviour or safety
    notable: bool = False  # worth telling even when fixed
    # Edits that several matches need. Those that hold the same list make them once.
    shared: Sequence[Edit] = ()
    mends: bool = True  # if not, the edits leave something for the next pass to report
    retypes: bool = False  # the node gives a Python number afterwards, so its users wait a pass
    creates: Mapping[Path, str] = field(default_factory=dict)  # new files, in place of edits


@dataclass(frozen=True)
class Finding:
    path: Path
    line: int
    column: int
    code: str
    message: str
    fixed: bool
    notable: bool = False
    cell: int = 0  # of a notebook, counted from 1. The line is one of that cell then.

    def __lt__(self, other: "Finding") -> bool:
        return self._order < other._order

    @property
    def _order(self) -> tuple[Path, int, int, int, str, str, bool]:
        return self.path, self.cell, self.line, self.column, self.code, self.message, self.fixed
