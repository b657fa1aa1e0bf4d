"""Since PyTorch 2.6 the dispatch macros take a dtype, and no longer a `Type`."""

import re
from collections.abc import Iterator

from migrate.codemods.editing.spans import Edit
from migrate.codemods.native.code import Call
from migrate.codemods.native.rule import NativeFile, NativeMatch, native_rule
from migrate.codemods.registry import Example

_DISPATCH = re.compile(r"AT_DISPATCH_\w+")
_MACRO = re.compile(r"[A-Z][A-Z_0-9]+")
_MESSAGE = "The dispatch macros take `scalar_type()`, and no longer `type()`."


@native_rule(
    "CPP003",
    Example(
        'AT_DISPATCH_FLOATING_TYPES(x.type(), "scale", [&] { scale<scalar_t>(x); });',
        'AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "scale", [&] { scale<scalar_t>(x); });',
        "1.0",
    ),
    prefilter=("AT_DISPATCH_", "type()"),
)
def check(file: NativeFile) -> Iterator[NativeMatch]:
    """`AT_DISPATCH_*` on `x.type()`, also through a variable or a macro of the project's.

    `type()` stays everywhere else, since it holds the device as well as the dtype.
    """
    code = file.code
    for call in filter(None, map(code.call, code.matching(_MACRO))):
        for index, argument in enumerate(call.arguments):
            if (edit := _as_dtype(file, argument)) and _dispatches_on(file, call, index):
                yield NativeMatch(argument[-1], _MESSAGE, [edit])


def _as_dtype(file: NativeFile, argument: range) -> Edit | None:
    """Turn a `Type` into its dtype."""
    code = file.code
    if _is_type_call(file, argument):
        return code.rename(argument[-3], "scalar_type")
    if len(argument) == 1 and (variable := file.variables.at(argument[0])):
        value = file.variables.assigned(variable.name)
        is_declared = variable.type == "DeprecatedTypeProperties"
        if is_declared or (variable.type == "auto" and value and _is_type_call(file, value)):
            return code.after(argument[0], ".scalarType()")
    return None


def _is_type_call(file: NativeFile, span: range) -> bool:
    return file.code.words(span[-3:]) == ["type", "(", ")"] and file.code.is_member(span[-3])


def _dispatches_on(file: NativeFile, call: Call, index: int) -> bool:
    """Whether the macro is torch's, or one that only hands this argument to torch's."""
    name = file.code.word(call.name)
    if file.means_torch(call.name):
        return bool(_DISPATCH.fullmatch(name))
    takers = []
    for code, definition in file.project.macros(name):
        head = code.call(definition.start)
        if not head or index >= len(head.arguments):
            return False
        parameter = code.word(head.arguments[index].start)
        for place in range(head.closing + 1, definition.stop):
            if code.word(place) == parameter:
                is_whole = code.word(place + 1) == ","
                takers.append(code.word(code.parent[place] - 1) if is_whole else "")
    return bool(takers) and all(map(_DISPATCH.fullmatch, takers))
