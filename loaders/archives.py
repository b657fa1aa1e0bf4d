"""The members of a zip archive, mapped where they are stored and bounded where they are packed."""

import struct
import zipfile
import zlib

from migrate.loaders.content import Content, as_file, read_up_to
from migrate.loaders.errors import CutShort, Damaged, Fault, quoted

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    OSError,
    ValueError,
    RuntimeError,
    OverflowError,
)


def is_zip(content: Content) -> bool:
    return content[:4] == b"PK\x03\x04"


class Zip:
    """An archive whose members may take `limit` bytes in all."""

    def __init__(self, content: Content, limit: int) -> None:
        self._content = content
        self._limit = limit
        self.bytes_read = 0
        try:
            self._archive = zipfile.ZipFile(as_file(content))
        except _ZIP_ERRORS as error:
            if b"PK\x05\x06" not in content[-(2**16) - 22 : -18]:
                raise CutShort(len(content), "before the directory of its zip archive") from None
            raise Damaged(f"its zip archive is invalid: {quoted(str(error))}") from None
        self.names = dict.fromkeys(self._archive.namelist())

    def member(self, name: str) -> tuple[Content, int, int]:
        """A buffer that holds the member, and its start and end there."""
        if name not in self.names:
            raise Damaged(f"its zip archive lacks {quoted(name)}")
        entry = self._archive.getinfo(name)
        self.bytes_read += entry.file_size
        if self.bytes_read > self._limit:
            raise Fault(
                f"its zip archive expands to more than the limit of {self._limit} bytes. "
                "If you trust it, pack it again without compression."
            )
        try:
            if entry.compress_type == zipfile.ZIP_STORED:
                return self._stored(entry)
            if entry.compress_type != zipfile.ZIP_DEFLATED:
                raise Fault("its zip archive uses a rare compression. Pack it again with deflate.")
            with self._archive.open(entry) as stream:
                expanded = read_up_to(stream, entry.file_size + 1)
        except _ZIP_ERRORS as error:
            raise Damaged(f"{quoted(name)} in its zip archive: {quoted(str(error))}") from None
        return expanded, 0, len(expanded)

    def _stored(self, entry: zipfile.ZipInfo) -> tuple[Content, int, int]:
        content = self._content
        signature, *lengths = _LOCAL_HEADER.unpack_from(content, entry.header_offset)
        start = entry.header_offset + _LOCAL_HEADER.size + sum(lengths)
        end = start + entry.file_size
        if signature != b"PK\x03\x04" or entry.header_offset < 0 or end > len(content):
            raise ValueError("it is not where the directory says")
        # To check a mapped file would be to read all of it. torch.save can leave the sum at zero.
        checkable = isinstance(content, bytearray) and entry.CRC
        if checkable and zlib.crc32(memoryview(content)[start:end]) != entry.CRC:
            raise ValueError("its checksum is wrong")
        return content, start, end
