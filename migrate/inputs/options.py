"""How the user names a model and its input, for `convert` and `skeleton` alike."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from migrate.lua.given import Given


@dataclass(frozen=True)
class SourceOptions:
    key: str | None = None
    example: Any = None
    input_file: Path | None = None
    input_shapes: tuple[tuple[int, ...], ...] = ()
    # A criterion's second argument: tensors, a file of them, or a file that it reads itself.
    target: Any = None
    force: bool = False
    lua: tuple[Path, ...] = ()
    given: Given = field(default_factory=Given)
