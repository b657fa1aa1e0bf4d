"""The ways a file's content can be wrong. Parsers raise these without knowing the file's name."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from migrate.errors import MigrateError


class Fault(Exception):
    """The cause and the next step, worded to follow the name of the file."""


class CutShort(Fault):
    def __init__(self, size: int, detail: str) -> None:
        super().__init__(
            f"the file ends early: it is cut short at byte {size}, {detail}. "
            "Download or copy it again, and compare its size with the original's."
        )


class Damaged(Fault):
    def __init__(self, detail: str) -> None:
        super().__init__(f"the file is damaged: {detail}. Download or copy it again.")


def quoted(text: object) -> str:
    """Text from a file, made short and harmless enough for a message."""
    if not isinstance(text, str | bytes):
        return f"<{type(text).__name__}>"
    return repr(text[:100]) + ("..." if len(text) > 100 else "")


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn a fault in the block into a MigrateError about `path`."""
    try:
        yield
    except Fault as fault:
        raise MigrateError(f"{os.fspath(path)}: {fault}") from None
    except MemoryError:
        raise MigrateError(
            f"{os.fspath(path)}: there is not enough memory for it. Use a machine with more."
        ) from None
