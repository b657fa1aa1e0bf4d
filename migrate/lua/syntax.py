"""Lua source as tree-sitter's tree."""

import codecs
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tree_sitter_lua
from tree_sitter import Language, Node, Parser


def clean_source(data: bytes) -> bytes:
    """Without what LuaJIT passed over: a byte order mark and a `#!` line. Lines end alike."""
    lines = data.removeprefix(codecs.BOM_UTF8).splitlines()
    return re.sub(rb"\A#.*", b"", b"\n".join(lines))


@functools.cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_lua.language()))


def parse_tree(source: bytes) -> Node:
    return _parser().parse(source).root_node


def top_level(root: Node) -> list[Node]:
    return [node for node in root.named_children if node.type not in ("comment", "empty_statement")]


def descendants(root: Node) -> Iterator[Node]:
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.named_children)


def node_text(node: Any) -> str:
    return str(node.text.decode("utf-8", "replace"))


def parts_of(node: Any) -> list[Any]:
    return [child for child in node.named_children if child.type != "comment"] if node else []


def field_of(node: Any, name: str) -> Any:
    return node.child_by_field_name(name)


def statements_of(block: Any) -> list[Any]:
    """With the comments above the first, which tree-sitter puts outside the block."""
    found, before = list(block.named_children) if block else [], block and block.prev_sibling
    while before and before.type == "comment":
        found.insert(0, before)
        before = before.prev_sibling
    return found


def can_exit(node: Any) -> bool:
    if node.type in ("return_statement", "break_statement"):
        return True
    return "function" not in node.type and any(map(can_exit, node.named_children))


@functools.cache
def _functions(file: str, modified: float) -> dict[tuple[int, int], list[Any]]:
    found: dict[tuple[int, int], list[Any]] = {}
    for node in descendants(parse_tree(clean_source(Path(file).read_bytes()))):
        if node.type in ("function_declaration", "function_definition"):
            found.setdefault((node.start_point.row + 1, node.end_point.row + 1), []).append(node)
    return found


def function_trees(described: dict[str, Any]) -> list[Any]:
    """The functions on the lines of one that the sandbox described."""
    file = Path(described["file"])
    return _functions(str(file), file.stat().st_mtime).get(
        (described["line"], described["last"]), []
    )
