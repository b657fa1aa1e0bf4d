"""The choices that `migrate check` and `migrate.check` share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from migrate.lua.given import Given
from migrate.support.files import StrPath


@dataclass(frozen=True)
class CheckOptions:
    # The input is in a file, or given as tensors, or drawn in these shapes.
    input_file: StrPath | None = None
    example: Any = None
    input_shapes: Sequence[Sequence[int]] = ()
    # A criterion's second argument: a file of tensors, tensors, or a path that it reads itself.
    target: Any = None
    key: str | None = None
    weights: StrPath | None = None
    # Old paths by the names of new modules.
    pairs: Sequence[tuple[str, str]] = ()
    train: bool = False
    device: Any = "cpu"
    compile: bool = False
    tolerance: float | None = None
    shows_all: bool = False
    plugins: Sequence[StrPath] = ()
    lua: Sequence[Path] = ()
    given: Given = field(default_factory=Given)
    # The files that will be written afterwards, so that a clash with an input is refused at once.
    outputs: Sequence[StrPath] = ()
