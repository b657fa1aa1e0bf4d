"""Opening a legacy file. Its content decides how it is read; its name means nothing."""

import os
import warnings
from dataclasses import dataclass, field
from typing import Any

from migrate.errors import MigrateWarning
from migrate.loaders.content import Opened, open_content
from migrate.loaders.errors import naming
from migrate.loaders.formats import foreign_fault
from migrate.loaders.pytorch.containers import read_checkpoint
from migrate.loaders.t7.variants import is_torch7, read_torch7
from migrate.support.process import collector_paused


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
    ends_in_number: bool = False


def load(path: str | os.PathLike[str]) -> Any:
    """Read a Torch7 file or a PyTorch checkpoint as Python objects, running nothing from it.

    A table with the keys 1..n is a list and any other a dict, tensors are on the CPU, and an
    instance of a class is a record with a `typename` and fields. Raises MigrateError on bad input.
    """
    return load_file(path).value


def load_file(path: str | os.PathLike[str]) -> LoadedFile:
    """`load`, with what was learnt about the file."""
    with naming(path):
        opened = open_content(path)
    return load_opened(opened, path)


def load_opened(opened: Opened, path: str | os.PathLike[str]) -> LoadedFile:
    # Parsing makes no garbage, and searching a million new tensors for some doubles its time.
    with naming(path), collector_paused():
        loaded = _parse(opened)
    if opened.is_gzip:
        loaded.format += ", gzip"
    if loaded.unread_bytes:
        warnings.warn(
            f"{os.fspath(path)}: {loaded.unread_bytes} bytes of unread data follow the first "
            "value, which is all that torch.load returns too. If the file was written piece by "
            "piece, have the program that reads it save the pieces as one table.",
            MigrateWarning,
            stacklevel=4,
        )
    if loaded.ends_in_number:
        warnings.warn(
            f"{os.fspath(path)}: no line end follows its last number, which is read as it stands. "
            "If the file was cut short there, that number lacks digits.",
            MigrateWarning,
            stacklevel=4,
        )
    return loaded


def _parse(opened: Opened) -> LoadedFile:
    content = opened.content
    if is_torch7(content):
        found = read_torch7(content)
        return LoadedFile(
            found.value,
            found.format,
            False,
            len(content),
            {},
            found.unread_bytes,
            found.ends_in_number,
        )
    saved = read_checkpoint(content, opened.expansion_limit)
    if saved is None:
        raise foreign_fault(content)
    return LoadedFile(
        saved.value, saved.format, True, saved.size, saved.sources, saved.unread_bytes
    )
