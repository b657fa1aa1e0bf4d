"""TH's checks took a format as `printf` does. `TORCH_CHECK` only joins its arguments."""

import re
from collections.abc import Iterator

from migrate.codemods.native.code import Code
from migrate.codemods.native.lexer import END_OF_DIRECTIVE
from migrate.codemods.native.rule import NativeFile, NativeMatch, native_rule
from migrate.codemods.native.statements import as_one_statement
from migrate.codemods.registry import Example

_FORMAT_POSITION = {"THArgCheck": 2, "THAssertMsg": 1, "THError": 0}
_LITERAL = re.compile(r'"((?:\\.|[^"\\])*)"', re.DOTALL)
_CONVERSION = re.compile(r"(%%|%[-+ #0]*\d*(?:\.\d+)?[hlLjzt]*[diufFeEgGsp])")


@native_rule(
    "CPP006",
    Example(
        'THArgCheck(x.dim() == 2, 1, "x has %d dimensions", (int)x.dim());',
        'TORCH_CHECK(x.dim() == 2, "x has ", (int)x.dim(), " dimensions");',
        "1.0",
    ),
    prefilter=tuple(_FORMAT_POSITION),
)
def check(file: NativeFile) -> Iterator[NativeMatch]:
    """`THArgCheck`, `THAssertMsg` and `THError`.

    They become `TORCH_CHECK`, with each value in its place in the message. Widths and precisions
    are dropped. A format that is not written out in the call is reported, as is a call within an
    expression.
    """
    code = file.code
    for call, name in file.calls(*_FORMAT_POSITION):
        message = f"`{name}` is gone. `TORCH_CHECK` joins its arguments, and takes no format."
        position = _FORMAT_POSITION[name]
        parts = _joined(code, call.arguments[position:])
        if not parts or code.word(call.closing + 1) not in (";", END_OF_DIRECTIVE):
            yield NativeMatch(call.name, message)
            continue
        rest = range(call.arguments[position].start, call.closing)
        text = ", ".join(parts if position else ["false", *parts])
        edits = [code.rename(call.name, "TORCH_CHECK"), code.replace(rest, text)]
        if name == "THArgCheck":
            edits.append(code.remove_argument(call, 1))
        yield NativeMatch(call.name, message, [*edits, *as_one_statement(code, call)])


def _joined(code: Code, arguments: list[range]) -> list[str] | None:
    """The pieces of a format, with the values between them."""
    if not arguments:
        return None
    values = [code.source(argument) for argument in arguments[1:]]
    if not values and "%" not in code.source(arguments[0]):
        return [code.source(arguments[0])]
    text = ""
    for word in code.words(arguments[0]):
        if re.fullmatch(r"PRI[diu]\d+", word):
            text += "d"
        elif _LITERAL.match(word):
            text += "".join(_LITERAL.findall(word))
        else:
            return None
    parts, pending = [], ""
    for index, piece in enumerate(_CONVERSION.split(text)):
        if index % 2 == 0 or piece == "%%":
            pending += piece.replace("%%", "%")
        elif values:
            parts += [f'"{pending}"', values.pop(0)]
            pending = ""
        else:
            return None
    return None if values else [part for part in (*parts, f'"{pending}"') if part != '""']
