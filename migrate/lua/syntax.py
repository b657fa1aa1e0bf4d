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
