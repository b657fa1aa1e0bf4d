"""Telling the variants of a Torch7 file apart. The file records none of them."""

import re
from dataclasses import dataclass
from typing import Any

from migrate.loaders.content import Content
from migrate.loaders.errors import Fault
from migrate.loaders.t7.parser import Parser
from migrate.loaders.t7.streams import AsciiStream, BinaryStream, Stream

# The first type id, or as much of it as a cut file has.
_LITTLE_ENDIAN = re.compile(rb"[\0-\x08](\0\0\0|\0{0,2}\Z)")
_BIG_ENDIAN = re.compile(rb"\0\0\0[\x01-\x08]")
_ASCII = re.compile(rb"(?P<mark>\xef\xbb\xbf|)[0-8](?P<end>\r?\n|\r?\Z)")
# If this many LFs all follow a CR, the line ends were converted.
_CONVINCING_LINE_ENDS = 64


@dataclass
class Torch7File:
    value: Any
    format: str
    end: int
    # The bytes after `end`, unless they are harmless padding.
    unread_bytes: int
    ends_in_number: bool


def is_torch7(content: Content) -> bool:
    head = bytes(content[:8])
    if head[:4] == bytes(4) and len(content) > 5:
        return False  # Nobody saves nil and then more, but a failed download can be all zeros.
    return any(start.match(head) for start in (_LITTLE_ENDIAN, _BIG_ENDIAN, _ASCII))


def read_torch7(content: Content) -> Torch7File:
    if start := _ASCII.match(content[:8]):
        return _read_ascii(content, start.end("mark"), has_crlf=start["end"] == b"\r\n")
    byte_order = "big" if _BIG_ENDIAN.match(content[:4]) else "little"
    try:
        found = _read_binary(content, byte_order)
    except Fault:
        _refuse_crlf(content, byte_order)
        raise
    # If the added bytes fall in the last storage, all that shows is a remainder after it.
    if found.end < len(content):
        _refuse_crlf(content, byte_order)
    return found


def _read_ascii(content: Content, start: int, has_crlf: bool) -> Torch7File:
    if start or has_crlf:
        content = _without_crlf(content[start:]) if has_crlf else bytearray(content[start:])
    name = "Torch7 ASCII" + (", CRLF line ends" if has_crlf else "")
    return _read(Parser(AsciiStream(content)), name)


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
    return Torch7File(value, name, stream.position, _unread_bytes(stream), stream.ends_in_number)


def _unread_bytes(stream: Stream) -> int:
    unread = stream.size - stream.position
    # torch.serialize once added a zero byte, and editors add blank lines.
    padding = b"\0 \t\r\n" if isinstance(stream, AsciiStream) else b"\0"
    limit = 16 if isinstance(stream, AsciiStream) else 1
    return 0 if unread <= limit and not stream.peek(unread).strip(padding) else unread


def _refuse_crlf(content: Content, byte_order: str) -> None:
    """Undoing the conversion is no cure: it also drops each CR that stood before an LF already."""
    if content.find(b"\r\n", 0) < 0 or re.search(rb"(?<!\r)\n", content):
        return
    if content[: 2**20].count(b"\r\n") < _CONVINCING_LINE_ENDS:
        try:
            _read_binary(_without_crlf(content), byte_order)
        except Fault:
            return
    raise Fault(
        "the file is damaged: it is binary, and its line endings were converted to CRLF, as "
        "Git's autocrlf and FTP's text mode do. Fetch it again as a binary file."
    )


def _without_crlf(content: Content | bytes) -> bytearray:
    return bytearray(content).replace(b"\r\n", b"\n")
