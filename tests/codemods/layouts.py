"""Lays code out again, without changing what it means."""

import ast
import io
import tokenize
from itertools import count

from migrate.codemods.editing.spans import Edit, apply
from migrate.codemods.index.module import ParsedModule

VALUES = (ast.Call, ast.Attribute, ast.Subscript, ast.BinOp, ast.Compare, ast.Name)


def _bracket(code, wanted):
    module = ParsedModule(None, code)
    edits = []
    for node in ast.walk(module.tree):
        is_value = isinstance(node, VALUES) and isinstance(
            getattr(node, "ctx", ast.Load()), ast.Load
        )
        is_off_limits = any(
            isinstance(up, ast.JoinedStr) or node in getattr(up, "decorator_list", ())
            for up in module.ancestors(node)
        )
        if is_value and not is_off_limits and wanted(module, node):
            start, end = module.span(node)
            edits += [Edit(start, start, "("), Edit(end, end, ")")]
    return apply(code, edits)


def _break_lines(code, note):
    """Inside brackets: after each opening one and each comma, and before dots and closing ones."""
    module = ParsedModule(None, code)
    edits, depth, inside_string = [], 0, 0
    for token in tokenize.generate_tokens(io.StringIO(code).readline):
        kind = tokenize.tok_name[token.type]
        inside_string += (kind == "FSTRING_START") - (kind == "FSTRING_END")
        if kind != "OP" or inside_string:
            continue
        start = module.line_start(token.start[0]) + token.start[1]
        if depth and token.string in (".", ")", "]"):
            edits.append(Edit(start, start, f"{note()}\n        "))
        depth += (token.string in "([{") - (token.string in ")]}")
        if depth and token.string in ("(", "[", ","):
            edits.append(Edit(start + 1, start + 1, f"{note()}\n        "))
    return apply(code, edits)


def _whole_values(code):
    return _bracket(
        code,
        lambda module, node: (
            getattr(module.parent(node), "value", None) is node
            and isinstance(module.parent(node), ast.stmt)
        ),
    )


def wrapped(code):
    return _break_lines(_whole_values(code), lambda: "")


def bracketed(code):
    return _bracket(code, lambda module, node: not module.call_of(node))


def commented(code):
    numbers = count()
    return _break_lines(_whole_values(code), lambda: f"  # note {next(numbers)}: (a, b.c")


LAYOUTS = [wrapped, bracketed, commented]
