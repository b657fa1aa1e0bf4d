"""Writing a file so that it is either whole or untouched, and never over an input."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from migrate.errors import MigrateError
from migrate.support.process import cleaning_up_on_termination

StrPath = str | os.PathLike[str]


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block ends well.

    The old file's mode is kept, and a symlink is written through.
    """
    target = Path(os.path.realpath(path))
    scratch = target.parent / f".{uuid.uuid4().hex}.part"
    with cleaning_up_on_termination():
        try:
            # Renaming onto /dev/null or a pipe would put a plain file in its place.
            if target.exists() and not (target.is_file() or target.is_dir()):
                raise MigrateError(f"{path}: it is a pipe or a device. Name an ordinary file.")
            yield scratch
            if target.exists():
                shutil.copymode(target, scratch)
            os.replace(scratch, target)
        except OSError as error:
            raise MigrateError(
                f"{path}: cannot write it: {error.strerror or error}. "
                "Check that its folder exists, is writable and has room."
            ) from error
        finally:
            if os.path.lexists(scratch):
                scratch.unlink()


def is_among(path: StrPath, files: Iterable[StrPath]) -> bool:
    """Whether it is one of these files, under whatever name or link."""
    exists = os.path.exists(path)
    return exists and any(os.path.exists(file) and os.path.samefile(path, file) for file in files)


def refuse_to_replace(path: StrPath, inputs: Iterable[StrPath]) -> None:
    if is_among(path, inputs):
        raise MigrateError(
            f"{path}: it is an input of this command, and would be replaced. Write somewhere else."
        )
