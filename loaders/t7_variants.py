"""Telling the variants of a Torch7 file apart. The file records none of them."""

import re
from dataclasses import dataclass
from typing import Any

from migrate.loaders.content import Content
from migrate.loaders.faults import Fault
from migrate.loaders.t7_parser import Parser
from migrate.loaders.t7_streams import AsciiStream, BinaryStream, Stream

# The first type id, or as much of it as a cut file has.
_LITTLE_ENDIAN = re.compile(rb"[\0-\x08](\0\0\0|\0{0,2}\Z)")
_BIG_ENDIAN = re.compile(rb"\0\0\0[\x01-\x08]")
_ASCII = re.compile(rb"[0-8](\r?\n|\r?\Z)")


@dataclass
class Torch7File:
    value: Any
    format: str
    unread_bytes: int


def is_torch7(content: Content) -> bool:
    head = bytes(content[:8])
    if head[:4] == bytes(4) and len(content) > 5:
        return False  # Nobody saves nil and then more, but a failed download can be all zeros.
    return any(start.match(head) for start in (_LITTLE_ENDIAN, _BIG_ENDIAN, _ASCII))


def read_torch7(content: Content) -> Torch7File:
    if _ASCII.match(content[:4]):
        return _read_ascii(content)
    try:
        return _read_binary(content, "big" if _BIG_ENDIAN.match(content[:4]) else "little")
    except Fault:
        if _has_only_crlf(content) and _reads_without_crlf(content):
            # Undoing it would also drop each CR that the weights had before an LF by chance.
            raise Fault(
                "the file is damaged: it is binary, and its line endings were converted to CRLF, "
                "as Git's autocrlf and FTP's text mode do. Fetch it again as a binary file."
            ) from None
        raise


def _read_ascii(content: Content) -> Torch7File:
    if content[1:3] == b"\r\n":
        return _read(Parser(AsciiStream(_without_crlf(content))), "Torch7 ASCII, CRLF line ends")
    return _read(Parser(AsciiStream(content)), "Torch7 ASCII")


def _read_binary(content: Content, byte_order: str) -> Torch7File:
    name = "Torch7 binary" + (", big-endian" if byte_order == "big" else "")
    wide = Parser(BinaryStream(content, byte_order, long_size=8))
    try:
        return _read(wide, name)
    except Fault as fault:
        # Half of a storage's 8-byte count would pass for a first element of zero, and hide a cut.
        if wide.has_read_storage or wide.stopped_in_storage:
            raise
        first_fault = fault
    # The start of a cut file can parse with narrow longs, so parsing is no proof of them.
    narrow = Parser(BinaryStream(content, byte_order, long_size=4))
    try:
        found = _read(narrow, name + ", 4-byte longs")
    except Fault as fault:
        raise (fault if narrow.has_read_storage else first_fault) from None
    if found.unread_bytes and not narrow.has_read_storage:
        raise first_fault
    return found


def _read(parser: Parser, name: str) -> Torch7File:
    value, stream = parser.read(), parser.stream
    if parser.late_lists:
        stream.position = 0
        value = Parser(stream, parser.late_lists).read()
    return Torch7File(value, name, _unread_bytes(stream))


def _unread_bytes(stream: Stream) -> int:
    unread = stream.size - stream.position
    # torch.serialize once added a zero byte, and editors add blank lines.
    padding = b"\0 \t\r\n" if isinstance(stream, AsciiStream) else b"\0"
    limit = 16 if isinstance(stream, AsciiStream) else 1
    return 0 if unread <= limit and not stream.peek(unread).strip(padding) else unread


def _has_only_crlf(content: Content) -> bool:
    return content.find(b"\r\n", 0) >= 0 and not re.search(rb"(?<!\r)\n", content)


def _reads_without_crlf(content: Content) -> bool:
    # With many line ends the pattern is proof enough, and the copy would be large.
    if len(re.findall(rb"\r\n", content[: 2**20])) >= 64:
        return True
    try:
        return not _read_binary(_without_crlf(content), "little").unread_bytes
    except Fault:
        return False


def _without_crlf(content: Content) -> bytearray:
    return bytearray(content).replace(b"\r\n", b"\n")
