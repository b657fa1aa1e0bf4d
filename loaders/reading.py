"""Opening a legacy file. Its content decides how it is read; its name means nothing."""

import os
from dataclasses import dataclass, field
from typing import Any

from migrate.loaders.content import read_content
from migrate.loaders.faults import naming
from migrate.loaders.foreign import foreign_fault
from migrate.loaders.t7_variants import is_torch7, read_torch7


@dataclass(eq=False)
class LoadedFile:
    value: Any = field(repr=False)
    # For people, such as "Torch7 binary, 4-byte longs, gzip".
    format: str
    is_pytorch: bool
    # Bytes of content, after any expansion.
    size: int
    # The source text that a pickle embeds, by class name.
    sources: dict[str, str] = field(default_factory=dict, repr=False)
    unread_bytes: int = 0


def load(path: str | os.PathLike[str]) -> Any:
    """Read a Torch7 file or a PyTorch checkpoint as Python objects, running nothing from it.

    A table with the keys 1..n is a list and any other a dict, tensors are on the CPU, and an
    instance of a class is a record with a `typename` and fields. Raises MigrateError on bad input.
    """
    return load_file(path).value


def load_file(path: str | os.PathLike[str]) -> LoadedFile:
    """`load`, with what was learnt about the file."""
    with naming(path):
        content, compressed = read_content(path)
        if not is_torch7(content):
            raise foreign_fault(content)
        found = read_torch7(content)
        loaded = LoadedFile(found.value, found.format, False, len(content), {}, found.unread_bytes)
    if compressed:
        loaded.format += ", gzip"
    return loaded
