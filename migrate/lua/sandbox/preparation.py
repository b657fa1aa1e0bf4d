"""Rewrites a file for the sandbox. Every line keeps its number."""

import re
from collections.abc import Callable, Iterable

from tree_sitter import Node

from migrate.lua.sandbox.sites import Edit, around
from migrate.lua.sandbox.tensors import Refused
from migrate.lua.syntax import clean_source, descendants, parse_tree, top_level

# What a main script calls to do its work, which no class needs.
_WORK = re.compile(rb"(?i)^(main|train|test|run|eval|demo)\w*$")


def prepared(
    data: bytes, manner: str, wanted: str | None, more: Callable[[Node], Iterable[Edit]] | None
) -> bytes:
    """The manner is `whole`, `watched`, `tolerant` or `definitions`.

    watched: the top-level locals can be read from outside. tolerant: a top-level statement may
    fail, and training is left out. definitions: so is all but locals, functions and `wanted`.
    `more` gives further edits for each node.
    """
    if data.startswith(b"\x1b"):
        raise Refused("it is bytecode, which is never run")
    source = clean_source(data)
    root = parse_tree(source)
    if root.has_error:
        return source  # Lua says what is wrong
    edits = [edit for node in descendants(root) for edit in (*_luajit(node), *_no_tail_call(node))]
    if more is not None:
        edits += (edit for node in descendants(root) for edit in more(node))
    if manner != "whole":
        for node in top_level(root):
            edits += _watched(node) if manner == "watched" else _guarded(node, manner, wanted)
    parts, done = [], 0
    for start, end, text, _ in sorted(edits, key=lambda edit: (edit.start, edit.order)):
        parts += [source[done:start], text]
        done = max(done, end)
    return b"".join([*parts, source[done:]])


def _luajit(node: Node) -> list[Edit]:
    """Torch7's LuaJIT asked a table for its length, had 64-bit literals, and let a call's
    bracket open on the next line."""
    if node.type == "function_call":
        callee, given = node.named_children[0], node.named_children[-1]
        if (given.text or b"")[:1] == b"(" and given.start_point.row > callee.end_point.row:
            return [
                Edit(callee.end_byte, callee.end_byte, b"("),
                Edit(given.start_byte, given.start_byte + 1, b""),
            ]
    if node.type == "unary_expression" and (sign := node.children[0]).type == "#":
        return [Edit(sign.start_byte, sign.end_byte, b" __length("), around(node, b"", b")")[1]]
    if node.type == "number" and (text := node.text or b"").upper().endswith(b"LL"):
        return [Edit(node.start_byte, node.end_byte, text.rstrip(b"uUlL"))]
    return []


def _no_tail_call(node: Node) -> list[Edit]:
    """`return f(x)` would drop the caller's frame, and with it the line that an error names."""
    is_returned = (
        node.type == "expression_list" and node.parent and node.parent.type == "return_statement"
    )
    is_call = is_returned and [child.type for child in node.named_children] == ["function_call"]
    return around(node, b" __same(", b")") if is_call else []


def _enclosed(node: Node, before: bytes, after: bytes) -> list[Edit]:
    return around(node, before, after, is_outermost=True)


def _declared(node: Node) -> tuple[list[bytes], Node | None]:
    """The names of a `local` statement, and its values."""
    inner = node.named_children[0]
    names = inner.named_children[0] if inner.type == "assignment_statement" else inner
    values = inner.named_children[-1] if inner.type == "assignment_statement" else None
    return [name.text or b"" for name in names.named_children if name.type == "identifier"], values


def _watched(node: Node) -> list[Edit]:
    names = _declared(node)[0] if node.type == "variable_declaration" else []
    calls = b"".join(b" __watch('%s', function() return %s end)" % (name, name) for name in names)
    return _enclosed(node, b"", calls + b" do end") if names else []


def _guarded(node: Node, manner: str, wanted: str | None) -> list[Edit]:
    text = node.text or b""
    if node.type == "variable_declaration":
        names, values = _declared(node)
        return (
            _enclosed(values, b" __try(%d, function(...) return " % len(names), b" end, ...)")
            if values
            else []
        )
    if node.type == "return_statement" or text.startswith(b"local"):
        return []
    callee = node.child_by_field_name("name") if node.type == "function_call" else None
    is_left_out = node.type in ("while_statement", "repeat_statement")
    is_left_out |= bool(callee and _WORK.match(callee.text or b""))
    if manner == "definitions" and node.type != "function_declaration":
        is_left_out = not re.match(rb"(_G\.)?%s\s*=" % re.escape((wanted or "").encode()), text)
    if is_left_out:
        return _enclosed(node, b" if false then ", b" end ")
    return _enclosed(
        node,
        b" do local __left = __step(function(...) do ",
        b" end return __step end, ...) if __left then return __unpack(__left) end end ",
    )
