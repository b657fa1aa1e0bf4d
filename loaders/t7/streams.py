"""The primitives of a Torch7 file, in its binary and its ASCII encoding."""

import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, TypeVar

import numpy as np
import torch

from migrate.loaders.content import Content
from migrate.loaders.errors import CutShort, Damaged, Fault, quoted
from migrate.loaders.objects import plain_number, text_or_bytes
from migrate.loaders.tensors import check_room, elements_at

NIL, NUMBER, STRING, BOOLEAN = 0, 1, 2, 5

_Number = TypeVar("_Number", int, float)


class Opening(Enum):
    """The type ids of the values that hold other values."""

    TABLE = 3
    OBJECT = 4
    FUNCTION_2014 = 6
    FUNCTION_2015 = 7
    FUNCTION = 8


_OPENINGS = {opening.value: opening for opening in Opening}


class Stream(ABC):
    def __init__(self, content: Content) -> None:
        self.content = content
        self.size = len(content)
        self.position = 0
        # Whether the last number of an ASCII file has no line end after it.
        self.ends_in_number = False

    @abstractmethod
    def integer(self) -> int: ...

    @abstractmethod
    def longs(self, count: int) -> Sequence[int]: ...

    @abstractmethod
    def double(self) -> float: ...

    @abstractmethod
    def elements(self, count: int, dtype: torch.dtype) -> torch.Tensor: ...

    def raw(self, count: int) -> bytes:
        start = self.position
        if count < 0:
            raise Damaged(f"the string at byte {start} has a negative length, {count}")
        if count > self.size - start:
            raise self.cut_short(f"a string of {count} bytes")
        self.position += count
        return bytes(self.content[start : self.position])

    def text(self) -> bytes:
        return self.raw(self.integer())

    def peek(self, count: int) -> bytes:
        return bytes(self.content[self.position : self.position + count])

    def atom(self) -> Any:
        """The next value if it is a simple one, or else the `Opening` that it starts with."""
        start = self.position
        type_id = self.integer()
        if type_id in _OPENINGS:
            return _OPENINGS[type_id]
        if type_id == NUMBER:
            return plain_number(self.double())
        if type_id == STRING:
            return text_or_bytes(self.text())
        if type_id == BOOLEAN:
            return self.integer() == 1
        if type_id == NIL:
            return None
        raise Damaged(f"the value at byte {start} has the invalid type id {type_id}")

    def simple_pairs(self, limit: int) -> list[Any]:
        """Keys and values in turn, for up to `limit` pairs that are quick to read in bulk."""
        return []

    def cut_short(self, what: str) -> Fault:
        return CutShort(self.size, f"inside {what} that starts at byte {self.position}")


class BinaryStream(Stream):
    def __init__(self, content: Content, byte_order: str, long_size: int) -> None:
        super().__init__(content)
        self.byte_order = byte_order
        self.long_size = long_size
        self._prefix = "<" if byte_order == "little" else ">"
        self._long_code = "q" if long_size == 8 else "i"
        self._int_at = struct.Struct(self._prefix + "i").unpack_from
        self._two_ints_at = struct.Struct(self._prefix + "ii").unpack_from
        self._double_at = struct.Struct(self._prefix + "d").unpack_from

    def integer(self) -> int:
        if self.position + 4 > self.size:
            raise self.cut_short("a value")
        value: int = self._int_at(self.content, self.position)[0]
        self.position += 4
        return value

    def longs(self, count: int) -> Sequence[int]:
        return self._unpack(f"{count}{self._long_code}", count * self.long_size)

    def double(self) -> float:
        number: float = self._unpack("d", 8)[0]
        return number

    def elements(self, count: int, dtype: torch.dtype) -> torch.Tensor:
        stored = torch.int32 if dtype == torch.int64 and self.long_size == 4 else dtype
        elements = elements_at(self.content, self.position, count, stored, self.byte_order)
        self.position += count * stored.itemsize
        return elements if stored == dtype else elements.to(dtype)

    def text(self) -> bytes:
        start = self.position + 4
        length: int = self._int_at(self.content, start - 4)[0] if start <= self.size else -1
        if not 0 <= length <= self.size - start:
            return super().text()  # The slow path names the fault.
        self.position = start + length
        return bytes(self.content[start : self.position])

    def simple_pairs(self, limit: int) -> list[Any]:
        # Large tables spend their time here, hence one loop over local names and no calls.
        content, position, size = self.content, self.position, self.size
        two_ints_at, double_at = self._two_ints_at, self._double_at
        values: list[Any] = []
        start = position
        for _ in range(2 * limit):
            if position + 12 > size:
                break
            type_id, length = two_ints_at(content, position)
            if type_id == NUMBER:
                (number,) = double_at(content, position + 4)
                if 1.0 <= number <= 1e9 and number.is_integer():
                    values.append(int(number))
                elif number == number:
                    values.append(plain_number(number))
                else:
                    break
                start, position = position, position + 12
            elif type_id == STRING and 0 <= length <= size - position - 8:
                start, position = position, position + 8 + length
                raw = content[start + 8 : position]
                values.append(raw.decode() if raw.isascii() else text_or_bytes(raw))
            else:
                break
        if len(values) % 2:
            values.pop()
            position = start
        self.position = position
        return values

    def _unpack(self, layout: str, size: int) -> tuple[Any, ...]:
        if self.position + size > self.size:
            raise self.cut_short("a number")
        values = struct.unpack_from(self._prefix + layout, self.content, self.position)
        self.position += size
        return values


_TOKEN = re.compile(rb"\s*(\S*)(\n?)")
_REST_OF_TOKEN = re.compile(rb"\S*")
_MICROSOFT_NON_FINITE = re.compile(rb"0*([-+]?)0*(?:1\.#(INF|IND|[QS]NAN)0*|nan\(\w*\))")
_LONGEST_NUMBER = 26
_BATCH_BYTES = 2**20


class AsciiStream(Stream):
    def integer(self) -> int:
        return self._number(int)

    def longs(self, count: int) -> Sequence[int]:
        return [self._number(int) for _ in range(count)]

    def double(self) -> float:
        return self._number(_real)

    def raw(self, count: int) -> bytes:
        payload = super().raw(count)
        if count:
            self._drop_line_end()
        return payload

    def elements(self, count: int, dtype: torch.dtype) -> torch.Tensor:
        if dtype.itemsize == 1 or count == 0:
            return self.raw_elements(count, dtype)
        # Each number but the last has a separator after it.
        check_room(self.content, self.position - 1, count, len(b"0 "))
        elements = torch.empty(count, dtype=dtype, device="cpu")
        done = 0
        while done < count:
            start = self.position
            tokens = self._tokens(count - done)
            try:
                elements[done : done + len(tokens)] = _parse_all(tokens, dtype)
            except (ValueError, OverflowError):
                if self.ends_in_number:
                    raise self.cut_short("a run of numbers") from None
                raise Damaged(f"a storage holds an invalid number after byte {start}") from None
            done += len(tokens)
        self._drop_line_end()
        return elements

    def raw_elements(self, count: int, dtype: torch.dtype) -> torch.Tensor:
        elements = elements_at(self.content, self.position, count, dtype)
        self.position += count * dtype.itemsize
        if count:
            self._drop_line_end()
        return elements

    def _number(self, parse: Callable[[bytes], _Number]) -> _Number:
        match = _TOKEN.match(self.content, self.position)
        assert match, "the pattern also matches nothing"
        is_last = match.end(1) == self.size
        # If this is a length, its string would start two bytes early.
        if not (match[2] or is_last) and self.content[match.end()] == ord("\r"):
            raise Damaged(f"its line endings change from LF to CRLF at byte {match.end()}")
        try:
            number = parse(match[1])
        except ValueError:
            if is_last:
                raise self.cut_short("a number") from None
            found = quoted(bytes(match[1]))
            raise Damaged(f"byte {self.position} starts {found}, an invalid number") from None
        self.position, self.ends_in_number = match.end(), is_last
        return number

    def _tokens(self, wanted: int) -> list[bytes]:
        """Up to `wanted` tokens. A storage is one line, which may be too long to split at once."""
        window = min(wanted * _LONGEST_NUMBER, _BATCH_BYTES)
        match = _REST_OF_TOKEN.match(self.content, min(self.position + window, self.size))
        assert match, "the pattern also matches nothing"
        batch = bytes(self.content[self.position : match.end()])
        tokens = batch.split(None, wanted)
        unused = len(tokens.pop()) if len(tokens) > wanted else 0
        used = len(batch[: len(batch) - unused].rstrip()) if tokens else len(batch)
        self.ends_in_number = self.position + used == self.size
        if self.ends_in_number and len(tokens) < wanted:
            raise self.cut_short("a run of numbers")
        self.position += used
        return tokens

    def _drop_line_end(self) -> None:
        if self.peek(1) == b"\n":
            self.position += 1


def _real(token: bytes) -> float:
    try:
        return float(token)
    except ValueError:
        match = _MICROSOFT_NON_FINITE.fullmatch(token)
        if not match:
            raise
        return float(match[1] + (b"inf" if match[2] == b"INF" else b"nan"))


def _parse_all(tokens: list[bytes], dtype: torch.dtype) -> torch.Tensor:
    if dtype.is_floating_point:
        try:
            return torch.from_numpy(np.fromiter(map(float, tokens), np.float64, len(tokens)))
        except ValueError:
            return torch.from_numpy(np.fromiter(map(_real, tokens), np.float64, len(tokens)))
    numbers = np.fromiter(map(int, tokens), np.int64, len(tokens))
    bounds = torch.iinfo(dtype)
    if len(numbers) and not bounds.min <= numbers.min() <= numbers.max() <= bounds.max:
        raise OverflowError
    return torch.from_numpy(numbers)
