"""A pickle machine that builds only data.

The standard Unpickler, even with `find_class` replaced, sets attributes, calls what is on its stack
and sizes its memo as the file says. Here pickletools decodes the opcodes, and what a name means is
left to `Rebuilder`.
"""

import pickletools
import struct
from collections.abc import Callable
from typing import IO, Any, cast

from migrate.loaders.content import Content
from migrate.loaders.errors import CutShort, Damaged
from migrate.loaders.objects import PickledObject, text_or_bytes
from migrate.loaders.pytorch.allow_list import Name, Rebuilder

# What an opcode raises when the stack does not hold what it expects.
MALFORMED = (
    ArithmeticError,
    AttributeError,
    DeprecationWarning,  # From a bad escape in a name, where warnings are errors.
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
)

_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "NONE"),
}
_PYTHON2_STRINGS = {"STRING", "BINSTRING", "SHORT_BINSTRING"}
_NO_EFFECT = {"PROTO", "FRAME", "STOP", "READONLY_BUFFER"}


class Cursor:
    """A place in the content, which cannot be read past `end`."""

    def __init__(self, content: Content, start: int = 0, end: int | None = None) -> None:
        self.content = content
        self.position = start
        self.end = len(content) if end is None else end

    def read(self, count: int) -> bytes:
        start = self.position
        self.skip(count)
        return bytes(self.content[start : self.position])

    def skip(self, count: int) -> None:
        if count > self.end - self.position:
            if self.end < len(self.content):
                raise Damaged(f"the value at byte {self.position} runs past the end of its part")
            raise CutShort(self.end, f"inside a value that starts at byte {self.position}")
        self.position += count

    def readline(self) -> bytes:
        line_end = self.content.find(b"\n", self.position, self.end)
        return self.read((self.end if line_end < 0 else line_end) + 1 - self.position)

    def longs(self, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}q", self.read(8 * count))


def unpickle(
    cursor: Cursor, rebuilder: Rebuilder, persistent: Callable[[Any], Any] | None = None
) -> Any:
    """Read one pickle. `persistent` resolves its persistent ids."""
    machine = _Machine(rebuilder, persistent)
    try:
        for opcode, argument, _ in pickletools.genops(cast(IO[bytes], cursor)):
            machine.step(opcode.name, argument)
        return machine.stack.pop()
    except MALFORMED:
        raise Damaged(f"its pickle is invalid before byte {cursor.position}") from None


class _Machine:
    def __init__(self, rebuilder: Rebuilder, persistent: Callable[[Any], Any] | None) -> None:
        self.stack: list[Any] = []
        self._outer_stacks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        # By the id of a record: the record, and what its state turned it into.
        self._replaced: dict[int, tuple[PickledObject, Any]] = {}
        self._rebuilder = rebuilder
        self._persistent = persistent

    def step(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "BINPUT" | "LONG_BINPUT" | "PUT":
                self._memo[argument] = self.stack[-1]
            case "MEMOIZE":
                self._memo[len(self._memo)] = self.stack[-1]
            case "MARK":
                self._outer_stacks.append(self.stack)
                self.stack = []
            case "POP" if self.stack:
                self.stack.pop()
            case "POP" | "POP_MARK":
                self._since_mark()
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._pop(1) if opcode == "APPEND" else self._since_mark()
                self._rebuilder.add_items(self.stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = self._pop(2) if opcode == "SETITEM" else self._since_mark()
                self._rebuilder.add_pairs(self.stack[-1], _pairs(items))
            case _ if opcode not in _NO_EFFECT:
                value = self._value(opcode, argument)
                self.stack.append(value)

    def _value(self, opcode: str, argument: Any) -> Any:
        if opcode in _LITERALS:
            return argument
        if opcode in _PYTHON2_STRINGS:
            return text_or_bytes(argument.encode("latin-1"))
        match opcode:
            case "BINGET" | "LONG_BINGET" | "GET":
                value = self._memo[argument]
                return self._replaced.get(id(value), (None, value))[1]
            case "NEWTRUE" | "NEWFALSE":
                return opcode == "NEWTRUE"
            case "BYTEARRAY8":
                return bytes(argument)
            case "DUP":
                return self.stack[-1]
            case "EMPTY_TUPLE":
                return ()
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._pop(int(opcode[-1])))
            case "TUPLE":
                return tuple(self._since_mark())
            case "EMPTY_LIST":
                return []
            case "LIST":
                return self._since_mark()
            case "EMPTY_DICT":
                return {}
            case "DICT":
                return self._rebuilder.add_pairs({}, _pairs(self._since_mark()))
            case "EMPTY_SET":
                return set()
            case "FROZENSET":
                return frozenset(self._rebuilder.add_items(set(), self._since_mark()))
        return self._named_value(opcode, argument)

    def _named_value(self, opcode: str, argument: Any) -> Any:
        rebuilder = self._rebuilder
        match opcode:
            case "GLOBAL":
                return Name(argument.replace(" ", ".", 1))
            case "STACK_GLOBAL":
                return Name(".".join(rebuilder.charged(self._pop(2))))
            case "REDUCE":
                return rebuilder.call(*self._pop(2))
            case "NEWOBJ":
                return rebuilder.instance(*self._pop(2))
            case "NEWOBJ_EX":
                name, arguments, keywords = self._pop(3)
                return rebuilder.instance(name, (*arguments, keywords))
            case "INST" | "OBJ":
                # Python 2's classic classes. With arguments, these opcodes are calls.
                items = self._since_mark()
                name = items.pop(0) if opcode == "OBJ" else self._named_value("GLOBAL", argument)
                return (rebuilder.call if items else rebuilder.instance)(name, tuple(items))
            case "BUILD":
                target, state = self._pop(2)
                built = rebuilder.with_state(target, state)
                if built is not target:
                    self._replaced[id(target)] = target, built
                return built
            case "BINPERSID" | "PERSID" if self._persistent:
                return self._persistent(self.stack.pop() if argument is None else argument)
        raise ValueError(f"{opcode} has no place in a checkpoint")

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _since_mark(self) -> list[Any]:
        items, self.stack = self.stack, self._outer_stacks.pop()
        return items


def _pairs(items: list[Any]) -> list[tuple[Any, Any]]:
    return list(zip(items[::2], items[1::2], strict=True))
