"""Rewrites a file for the sandbox. Every line keeps its number."""

import math
import re
from collections.abc import Callable, Iterable, Iterator

from tree_sitter import Node

from migrate.lua.sandbox import runtime
from migrate.lua.sandbox.sites import Edit, around
from migrate.lua.sandbox.tensors import Unmodelled
from migrate.lua.syntax import (
    ancestors,
    assigned,
    clean_source,
    declaration_of,
    descendants,
    dotted,
    field_of,
    is_function,
    is_local,
    node_text,
    parse_tree,
    parts_of,
    root_of,
    sign_of,
    top_level,
)

# What a main script calls to do its work, which no class needs.
_WORK = re.compile(rb"(?i)^(main|train|test|run|eval|demo)\w*$")
_LITERALS = ("number", "string", "nil", "true", "false", "table_constructor", "function_definition")
_COMPARISONS = ("==", "~=", "<", "<=", ">", ">=")


def prepared(
    data: bytes,
    manner: str,
    wanted: str | None = None,
    more: Callable[[Node], Iterable[Edit]] | None = None,
    changed: Iterable[tuple[str, str]] = (),
) -> bytes:
    """The manner is `whole`, `watched`, `tolerant` or `definitions`.

    watched: the top-level locals can be read from outside. tolerant: a top-level statement may
    fail, and training is left out. definitions: so is all but locals, functions and what sets
    `wanted`. `more` gives further edits for each node. `changed` has the variables that
    become inert at the end of the file, each with the place that changes it.
    """
    if data.startswith(b"\x1b"):
        raise Unmodelled("it is bytecode, which is never run")
    source = clean_source(data)
    root = parse_tree(source)
    if root.has_error:
        return source  # Lua says what is wrong
    edits: list[Edit] = []
    for node in descendants(root):
        if not runtime.HAS_LUAJIT:
            _check_for_lua51(node)
        edits += [*_luajit(node), *_no_tail_call(node), *(more(node) if more else ())]
        edits += _no_inert_decision(node)
    if manner != "whole":
        for node in top_level(root):
            edits += _watched(node) if manner == "watched" else _guarded(node, manner, wanted)
    last = top_level(root)[-1:]
    end = last[0].start_byte if last and last[0].type == "return_statement" else len(source)
    for name, place in changed:
        digits = "".join(f"\\{byte:03}" for byte in place.encode())
        line = b"\n" * (end == len(source)) + f" {name} = __changed('{name}', '{digits}') ".encode()
        edits.append(Edit(end, end, line, (1, -math.inf)))
    parts, done = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.order)):
        parts += [source[done : edit.start], edit.text]
        done = max(done, edit.end)
    return b"".join([*parts, source[done:]])


def _luajit(node: Node) -> list[Edit]:
    """Torch7's LuaJIT had Lua 5.2's `#`, `break`, `;` and brackets, and 64-bit literals."""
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
        return [Edit(node.start_byte, node.end_byte, b" __int64('%s')" % text)]
    if node.type == "break_statement":
        return around(node, b" do ", b" end ")
    if node.type == "empty_statement":
        return [Edit(node.start_byte, node.end_byte, b" do end ")]
    return []


def _check_for_lua51(node: Node) -> None:
    """Refuse what Lua 5.1 lacks, or reads in another way."""
    found = None
    if node.type == "goto_statement":
        found = "`goto`"
    elif node.type == "escape_sequence" and node_text(node)[1:2] in ("x", "z", "u"):
        found = f"the escape `{node_text(node)[:2]}`"
    elif node.type == "identifier" and node_text(node) == "arg" and _is_variable(node):
        functions = filter(is_function, ancestors(node))
        kinds = {x.type for one in functions for x in parts_of(field_of(one, "parameters"))}
        if "vararg_expression" in kinds and declaration_of(node) is None:
            found = "`arg` in a function with `...`"
    if found is not None:
        raise Unmodelled(
            f"line {node.start_point.row + 1} has {found}, which needs LuaJIT. This machine's lupa "
            "has only Lua 5.1, so convert it on Linux"
        )


def _is_variable(identifier: Node) -> bool:
    """Whether it is read as one, and is no field's name or a declaration."""
    parent = identifier.parent
    assert parent is not None
    if parent.type in ("dot_index_expression", "method_index_expression"):
        return parts_of(parent)[0] == identifier
    return parent.type not in ("variable_list", "parameters") and (
        parent.type != "field" or parent.child_by_field_name("value") == identifier
    )


def _no_inert_decision(node: Node) -> Iterator[Edit]:
    """Lua tests, compares and looks up any value in silence, so an inert one has to be caught."""
    tested, known = list[Node | None](), list[Node | None]()
    if node.type in ("if_statement", "elseif_statement", "while_statement", "repeat_statement"):
        tested = [field_of(node, "condition")]
    elif node.type == "unary_expression" and sign_of(node).type == "not":
        tested = [*parts_of(node)]
    elif node.type == "binary_expression" and sign_of(node).type in ("and", "or"):
        tested = [field_of(node, "left")]
    elif node.type == "binary_expression" and sign_of(node).type in _COMPARISONS:
        is_test_for_nil = any(part.type == "nil" for part in parts_of(node))
        (tested if is_test_for_nil else known).extend(parts_of(node))
    elif node.type == "bracket_index_expression":
        known = [field_of(node, "field")]
    elif node.type == "for_numeric_clause":
        known = [node.child_by_field_name(name) for name in ("start", "end", "step")]
    for call, parts in ((b" __tested(", tested), (b" __known(", known)):
        for part in parts:
            if part is not None and part.type not in _LITERALS:
                yield from around(part, call, b")", margin=0.25)


def _no_tail_call(node: Node) -> list[Edit]:
    """`return f(x)` would drop the caller's frame, and with it the line that an error names."""
    is_returned = (
        node.type == "expression_list" and node.parent and node.parent.type == "return_statement"
    )
    is_call = is_returned and [child.type for child in node.named_children] == ["function_call"]
    return around(node, b" __same(", b")") if is_call else []


def _enclosed(node: Node, before: bytes, after: bytes) -> list[Edit]:
    return around(node, before, after, margin=0.5)


def _declared(node: Node) -> list[bytes]:
    return [target.text or b"" for target, _ in assigned(node)] if is_local(node) else []


def _watched(node: Node) -> list[Edit]:
    names = _declared(node)
    calls = b"".join(b" __watch('%s', function() return %s end)" % (name, name) for name in names)
    return _enclosed(node, b"", calls + b" do end") if names else []


def _targets(statement: Node) -> Iterator[Node]:
    """What a statement assigns or inserts into, but for its own locals and inside its functions."""
    pending = [statement]
    while pending:
        node = pending.pop()
        pending += [] if is_function(node) else node.named_children
        found = [target for target, _ in assigned(node)]
        if node.type == "variable_list" or is_local(node):
            found = []
        if node.type == "function_call" and dotted(field_of(node, "name")) == "table.insert":
            found = parts_of(field_of(node, "arguments"))[:1]
        for target in found:
            declaration = declaration_of(root_of(target))
            if declaration is None or declaration.start_byte < statement.start_byte:
                yield target


def _name_of_table(target: Node) -> str | None:
    """The dotted name of a target, or of the table in which it is an item."""
    while dotted(target) is None and target.type.endswith("_index_expression"):
        target = parts_of(target)[0]
    return dotted(target)


def _guarded(node: Node, manner: str, wanted: str | None) -> list[Edit]:
    if node.type == "variable_declaration":
        if parts_of(node)[0].type != "assignment_statement":
            return []
        names = b", ".join(b"'%s'" % name for name in _declared(node))
        values = parts_of(parts_of(node)[0])[-1]
        return _enclosed(values, b" __try({%s}, function(...) return " % names, b" end, ...)")
    if node.type in ("return_statement", "label_statement") or is_local(node):
        return []
    targets = list(dict.fromkeys(filter(None, map(_name_of_table, _targets(node)))))
    callee = node.child_by_field_name("name") if node.type == "function_call" else None
    is_left_out = node.type in ("while_statement", "repeat_statement", "goto_statement")
    is_left_out |= bool(callee and _WORK.match(callee.text or b""))
    if manner == "definitions" and node.type != "function_declaration":
        is_left_out = not any(_leads_to(target, wanted or "") for target in targets)
    if is_left_out:
        return _enclosed(node, b" if false then ", b" end ")
    failing = ", ".join(f"function() {name} = __failed('{name}') end" for name in targets)
    return _enclosed(
        node,
        b" do local __left = __step({%s}, function(...) do " % failing.encode(),
        b" end return __step end, ...) if __left then return __unpack(__left) end end ",
    )


def _leads_to(target: str, wanted: str) -> bool:
    """Whether one of two dotted names is below the other, or they end alike, as an alias does."""
    a, b = target.removeprefix("_G.").split("."), wanted.split(".")
    return a[: len(b)] == b[: len(a)] or (len(b) > 1 and a[-1] == b[-1])
