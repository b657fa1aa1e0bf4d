"""What the user can ask of a conversion."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from migrate.inputs.options import SourceOptions


@dataclass(frozen=True)
class ConvertOptions(SourceOptions):
    verify: bool = True
    zero_based: bool = False
    weights_format: str = "safetensors"
    exports: tuple[str, ...] = ()
    all_models: bool = False
    plugins: tuple[Path, ...] = ()
    # For a script: a flat vector.
    weights: Any = None
    # The other files of the same command, which must not be replaced either.
    other_inputs: tuple[Path, ...] = ()
