"""Lua source as tree-sitter's tree."""

import codecs
import functools
import re
from collections.abc import Iterator

import tree_sitter_lua
from tree_sitter import Language, Node, Parser

# The functions that run another file.
LOADERS = ("require", "dofile", "include", "paths.dofile")


def clean_source(data: bytes) -> bytes:
    """Without what LuaJIT passed over: a byte order mark and a `#!` line. Lines end alike."""
    lines = data.removeprefix(codecs.BOM_UTF8).splitlines()
    return re.sub(rb"\A#.*", b"", b"\n".join(lines))


@functools.cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_lua.language()))


def parse_tree(source: bytes) -> Node:
    return _parser().parse(source).root_node


@functools.lru_cache(maxsize=256)
def tree_of(data: bytes) -> Node:
    """The tree of a file's content."""
    return parse_tree(clean_source(data))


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


def ancestors(node: Node) -> Iterator[Node]:
    """The nodes around this one, innermost first."""
    while node.parent is not None:
        yield (node := node.parent)


def is_function(node: Node) -> bool:
    return node.type in ("function_declaration", "function_definition")


def is_local(statement: Node) -> bool:
    """Whether it is a `local` statement, or the assignment inside one."""
    if statement.type == "assignment_statement" and statement.parent is not None:
        return statement.parent.type == "variable_declaration"
    return statement.child_count > 0 and statement.children[0].type == "local"


def dotted(node: Node) -> str | None:
    """The name of `a`, `a.b` or `a:b`, with dots. None for any other expression."""
    if node.type == "identifier":
        return node_text(node)
    if node.type in ("dot_index_expression", "method_index_expression"):
        owner, member = parts_of(node)
        name = dotted(owner)
        return name and f"{name}.{node_text(member)}"
    return None


def assigned(statement: Node) -> list[tuple[Node, Node | None]]:
    """The targets of an assignment or a declaration, each with its value if it has its own."""
    if statement.type == "function_declaration":
        return [(field_of(statement, "name"), statement)]
    if statement.type == "variable_declaration":
        statement = parts_of(statement)[0]
    if statement.type == "variable_list":
        return [(target, None) for target in parts_of(statement)]
    if statement.type != "assignment_statement":
        return []
    targets, values = (parts_of(part) for part in parts_of(statement))
    return list(zip(targets, [*values, *[None] * len(targets)], strict=False))


def parameters_of(function: Node) -> list[str]:
    """Their names, with `self` for a method."""
    name = function.child_by_field_name("name")
    is_method = name is not None and name.type == "method_index_expression"
    listed = parts_of(field_of(function, "parameters"))
    return ["self"] * is_method + [node_text(x) for x in listed if x.type == "identifier"]


def declaration_of(identifier: Node) -> Node | None:
    """The statement, loop or function that makes this name a local. None for a global."""
    name, node = node_text(identifier), identifier
    for parent in ancestors(identifier):
        if parent.type in ("block", "chunk"):
            earlier = [x for x in parent.named_children if x.end_byte <= node.start_byte]
            earlier += [node] if node.type == "function_declaration" else []
            for statement in filter(is_local, reversed(earlier)):
                if any(node_text(target) == name for target, _ in assigned(statement)):
                    return statement
        elif is_function(parent) and node.type == "block" and name in parameters_of(parent):
            return parent
        elif parent.type == "for_statement" and node.type == "block":
            variables = parts_of(field_of(parent, "clause"))[0]
            if name in map(node_text, [variables, *parts_of(variables)]):
                return parent
        node = parent
    return None


def root_of(node: Node) -> Node:
    """The `a` of `a.b[c]`."""
    while node.type.endswith("_index_expression"):
        node = parts_of(node)[0]
    return node
