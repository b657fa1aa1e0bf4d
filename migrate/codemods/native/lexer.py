"""Splits C++ and CUDA into tokens. Macros are not expanded, and their bodies are tokens too."""

from collections.abc import Iterator
from enum import Enum
from typing import ClassVar, NamedTuple

from pygments import token as types
from pygments.lexer import include
from pygments.lexers.c_cpp import CppLexer

END_OF_DIRECTIVE = "\n"


class Kind(Enum):
    NAME = "name"  # keywords too
    NUMBER = "number"
    STRING = "string"  # characters too
    SYMBOL = "symbol"
    COMMENT = "comment"
    DIRECTIVE = "directive"  # the `#` that starts one


class Token(NamedTuple):
    kind: Kind
    text: str
    start: int
    end: int


class _Lexer(CppLexer):  # type: ignore[misc]
    """Pygments' literals, without its search for functions, which backtracks on large files."""

    tokens: ClassVar[dict[str, list[object]]] = {
        "root": [
            (r"\n|(?:[^\S\n]|\\[ \t]*\n)+", types.Whitespace),
            (r"//(?:\\\n|[^\n])*|/\*[\s\S]*?(?:\*/|\Z)", types.Comment),
            (r"""(?!(?:u8|[LuU])?R?["'])[A-Za-z_]\w*""", types.Name),
            (r"::|->|##|&&|\|\||\+\+|--|[-+*/%&|^!=<>]=|[-#{}();,]", types.Operator),
            include("statements"),
        ]
    }


def tokenize(text: str) -> Iterator[Token]:
    """The tokens and comments. Each directive ends in an `END_OF_DIRECTIVE` of no width."""
    starts_line, in_directive = True, False
    for kind, start, end in _pieces(text):
        if kind is None:
            if in_directive:
                yield Token(Kind.SYMBOL, END_OF_DIRECTIVE, start, start)
            starts_line, in_directive = True, False
            continue
        if starts_line and text[start:end] == "#":
            kind, in_directive = Kind.DIRECTIVE, True
        starts_line = starts_line and kind is Kind.COMMENT
        yield Token(kind, text[start:end], start, end)


def _pieces(text: str) -> Iterator[tuple[Kind | None, int, int]]:
    """Each token's kind and place. None is the end of a line."""
    # The lexer knows only `\n`. This copy has the same offsets.
    plain = text.replace("\\\r\n", "\\\n ").replace("\r\n", "\n ").replace("\r", "\n") + "\n"
    string_start = None
    for start, kind, piece in _Lexer().get_tokens_unprocessed(plain):
        if kind in types.String:  # it comes in parts: quotes, escapes and the rest
            string_start = start if string_start is None else string_start
            continue
        if string_start is not None:
            yield Kind.STRING, string_start, start
            string_start = None
        if piece == "\n":
            yield None, start, start
        elif piece and kind is not types.Whitespace:
            yield _kind_of(kind, piece), start, start + len(piece)


def _kind_of(kind: tuple[str, ...], piece: str) -> Kind:
    if kind in types.Comment:
        return Kind.COMMENT
    if kind in types.Number:
        return Kind.NUMBER
    return Kind.NAME if piece.isidentifier() else Kind.SYMBOL
