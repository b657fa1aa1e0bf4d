"""What the user can ask of a conversion."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class ConvertOptions:
    key: str | None = None
    example: Any = None
    input_file: Path | None = None
    input_shapes: tuple[tuple[int, ...], ...] = ()
    # A criterion's second argument: tensors, a file of them, or a file that it reads itself.
    target: Any = None
    force: bool = False
    verify: bool = True
    zero_based: bool = False
    weights_format: str = "safetensors"
    exports: tuple[str, ...] = ()
    all_models: bool = False
    plugins: tuple[Path, ...] = ()
    lua: tuple[Path, ...] = ()
    # For a script: a flat vector, and its own arguments.
    weights: Any = None
    script_arguments: tuple[str, ...] = ()
    # The other files of the same command, which must not be replaced either.
    other_inputs: tuple[Path, ...] = ()
