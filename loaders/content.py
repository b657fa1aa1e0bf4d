"""Getting at the bytes of a file: mapped if it is large, and expanded if it is gzip."""

import gzip
import io
import mmap
import os
import stat
import zlib
from dataclasses import dataclass
from typing import IO, TypeAlias

from migrate.loaders.errors import CutShort, Damaged, Fault
from migrate.loaders.limits import expansion_limit

# Both are writable and private, so tensors can lie over them and never change the file.
Content: TypeAlias = bytearray | mmap.mmap

# A mapping keeps a file descriptor open, which thousands of small files would run out of.
MAP_FROM_BYTES = 16 * 2**20
_CHUNK_BYTES = 2**20


@dataclass
class Opened:
    content: Content
    is_gzip: bool
    # From the size on disk, so that a zip inside gzip does not get the allowance twice.
    expansion_limit: int


def open_content(path: str | os.PathLike[str]) -> Opened:
    stored = _read_stored(path)
    compressed = stored[:2] == b"\x1f\x8b"
    content = _gunzip(stored) if compressed else stored
    if not len(content):
        raise Fault("the file is empty (0 bytes). Download or copy it again.")
    return Opened(content, compressed, expansion_limit(len(stored)))


def as_file(content: Content) -> IO[bytes]:
    """The content as a seekable file, without a copy."""
    return io.BufferedReader(_ContentFile(content))


def read_up_to(stream: IO[bytes] | gzip.GzipFile, limit: int) -> bytearray:
    """Read in pieces, so that memory follows what is there and not what a header claims."""
    content = bytearray()
    while chunk := stream.read(min(_CHUNK_BYTES, limit - len(content))):
        content += chunk
    return content


def _read_stored(path: str | os.PathLike[str]) -> Content:
    try:
        # Before opening: opening a pipe waits for a writer.
        status = os.stat(os.fspath(path))
        if stat.S_ISDIR(status.st_mode):
            raise Fault("it is a folder. Name a file inside it.")
        if not stat.S_ISREG(status.st_mode):
            raise Fault("it is a pipe or a device, not a file. Save its content to a file first.")
        with open(path, "rb") as file:
            if status.st_size < MAP_FROM_BYTES:
                return bytearray(file.read())
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    except FileNotFoundError:
        raise Fault("no such file. Check the path.") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise Fault(f"cannot read it: {cause}. Check the path and its permissions.") from None


def _gunzip(stored: Content) -> bytearray:
    limit = expansion_limit(len(stored))
    try:
        with gzip.GzipFile(fileobj=as_file(stored)) as stream:
            content = read_up_to(stream, limit + 1)
    except EOFError:
        raise CutShort(len(stored), "inside the gzip stream") from None
    except (OSError, zlib.error) as error:
        raise Damaged(f"its gzip stream is invalid ({error})") from None
    if len(content) > limit:
        raise Fault(
            f"its {len(stored)} bytes of gzip expand to more than the limit of {limit} bytes. "
            "If you trust it, unpack it with gunzip and load the result."
        )
    return content


class _ContentFile(io.RawIOBase):
    def __init__(self, content: Content) -> None:
        self._content = content
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._content))[whence]
        if position < 0:
            raise OSError("an offset lies before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        chunk = self._content[self._position : self._position + len(buffer)]
        buffer[: len(chunk)] = chunk
        self._position += len(chunk)
        return len(chunk)
