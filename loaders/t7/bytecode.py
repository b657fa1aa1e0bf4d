"""Tells from a Lua function's bytes whether its body is empty. Nothing here runs it."""

import io
import struct

# The instruction that returns no value, on a little-endian machine, by each runtime's signature.
_RETURN = {
    b"\x1bLJ\x01": b"\x47\x00\x01\x00",
    b"\x1bLJ\x02": b"\x4b\x00\x01\x00",
    b"\x1bLuaQ": b"\x1e\x00\x80\x00",
    b"\x1bLuaR": b"\x1f\x00\x80\x00",
}
_IS_STRIPPED = 2


def is_empty_function(bytecode: bytes) -> bool:
    """Whether it returns at once. False for bytes of any runtime but LuaJIT, Lua 5.1 and 5.2."""
    signature = next((start for start in _RETURN if bytecode.startswith(start)), None)
    if signature is None:
        return False
    read = _first_in_luajit if signature.startswith(b"\x1bLJ") else _first_in_lua
    try:
        return read(bytecode) == _RETURN[signature]
    except (IndexError, OverflowError, struct.error):
        return False


def _first_in_luajit(bytecode: bytes) -> bytes:
    stream = io.BytesIO(bytecode[4:])
    is_stripped = _varint(stream) & _IS_STRIPPED
    if not is_stripped:
        stream.read(_varint(stream))
    length = _varint(stream)
    # Inner functions come first. Only a zero byte follows the outermost.
    if len(bytecode) - 4 - stream.tell() != length + 1:
        return b""
    # Flags and counts: of parameters, slots and upvalues, then of constants and instructions.
    stream.read(4)
    for _ in range(3):
        _varint(stream)
    if not is_stripped and _varint(stream):
        # Its first line, and the number of its lines.
        _varint(stream), _varint(stream)
    return stream.read(4)


def _first_in_lua(bytecode: bytes) -> bytes:
    if bytecode[4:5] == b"R":
        # The header, two line numbers, three counts and the number of instructions.
        return bytecode[18 + 8 + 3 + 4 :][:4]
    width = bytecode[8]
    (name,) = struct.unpack_from("<Q" if width == 8 else "<I", bytecode, 12)
    return bytecode[12 + width + name + 8 + 4 + 4 :][:4]


def _varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 35, 7):
        byte = stream.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise OverflowError
