"""Keeps a check one statement when it becomes a macro that expands to an `if`."""

from migrate.codemods.editing.spans import Edit
from migrate.codemods.native.code import Call, Code
from migrate.codemods.native.lexer import END_OF_DIRECTIVE


def as_one_statement(code: Code, call: Call) -> list[Edit]:
    """What has to go around a call so that an `else` after it still finds its `if`."""
    after = call.closing + 1
    if code.word(after) == END_OF_DIRECTIVE:  # the macro may be used before an `else`
        return [code.before(call.name, "do { "), code.after(call.closing, "; } while (0)")]
    following = after + 1
    while code.word(following) == "#" and following in code.partner:
        following = code.partner[following] + 1
    if code.word(after) == ";" and code.word(following) == "else":
        return [code.before(call.name, "{ "), code.after(after, " }")]
    return []
