"""What a rule has to say about a place, and what the user is told in the end."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True, order=True)
class Finding:
    path: Path
    line: int
    column: int
    code: str
    message: str
    fixed: bool
    notable: bool = False
