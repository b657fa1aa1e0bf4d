"""Lua source as tree-sitter's tree."""

import codecs
import functools
import re
from collections.abc import Iterator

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


def node_text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def parts_of(node: Node | None) -> list[Node]:
    """The children that are neither punctuation nor comments."""
    if node is None:
        return []
    return [child for child in node.named_children if child.type != "comment"]


def field_of(node: Node, name: str) -> Node:
    """A child that the grammar requires."""
    found = node.child_by_field_name(name)
    assert found is not None, f"a {node.type} without its {name}"
    return found


def sign_of(operation: Node) -> Node:
    """The operator of a unary or a binary expression."""
    return next(child for child in operation.children if not child.is_named)
