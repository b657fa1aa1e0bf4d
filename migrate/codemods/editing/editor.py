"""Edits to expressions, calls and statements that leave the code around them as it is."""

import ast
import re

from migrate.codemods.editing.spans import Edit, comments
from migrate.codemods.index.module import ParsedModule

_ATOMS = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.List, ast.Constant, ast.ListComp)
_TIGHT_PARENTS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Attribute, ast.Starred, ast.Await)
_GAP = r"(?:\s|\\|#[^\r\n]*)*"
_BEFORE_OPERATOR = re.compile(r"(?:[\s\\)]|#[^\r\n]*)*")
_CLOSING = re.compile(_GAP + r"\)")


def is_plain(node: ast.AST) -> bool:
    """Whether evaluating the node has no effect, so that it may be moved or repeated."""
    return not any(
        isinstance(part, ast.Call | ast.NamedExpr | ast.Yield) for part in ast.walk(node)
    )


class Editor:
    def __init__(self, module: ParsedModule) -> None:
        self.module = module

    def code(self, node: ast.AST) -> str:
        return self.module.code(node)

    def atom(self, node: ast.AST) -> str:
        """The node's code, fit to have `.method()` put after it."""
        is_atom = isinstance(node, _ATOMS) and not self._breaks_line(node)
        return self.code(node) if is_atom else f"({self.code(node)})"

    def _breaks_line(self, node: ast.AST) -> bool:
        return "\n" in self.code(node) and self.outer_span(node) != self.module.span(node)

    def outer_span(self, node: ast.AST) -> tuple[int, int]:
        """The node's span with the parentheses that group it."""
        text, parent = self.module.text, self.module.parent(node)
        start, end = self.module.span(node)
        while closing := _CLOSING.match(text, end):
            opening = start - 1
            while opening > 0 and text[opening] in " \t\r\n":
                opening -= 1
            ends_call = (
                isinstance(parent, ast.Call) and closing.end() == self.module.span(parent)[1]
            )
            if text[opening] != "(" or ends_call:
                break
            start, end = opening, closing.end()
        return start, end

    def replace(self, node: ast.AST, text: str) -> Edit:
        return Edit(*self.module.span(node), text)

    def replace_by_operation(self, node: ast.AST, text: str) -> Edit:
        """Replace a node by code with an operator, in parentheses if its place needs them."""
        parent = self.module.parent(node)
        is_callee_or_indexed = node in (getattr(parent, "func", None), _indexed(parent))
        is_tight = isinstance(parent, _TIGHT_PARENTS) or is_callee_or_indexed
        is_bare = self.outer_span(node) == self.module.span(node)
        return self.replace(node, f"({text})" if is_tight and is_bare else text)

    def wrap(self, node: ast.AST, before: str, after: str) -> list[Edit]:
        start, end = self.module.span(node)
        return [Edit(start, start, before), Edit(end, end, after)]

    def append(self, node: ast.AST, suffix: str) -> list[Edit]:
        """Put `.method()` after an expression."""
        start, end = self.outer_span(node)
        if isinstance(node, _ATOMS) or (start, end) != self.module.span(node):
            return [Edit(end, end, suffix)]
        return self.wrap(node, "(", f"){suffix}")

    def rename(self, attribute: ast.Attribute, name: str) -> Edit:
        end = self.module.span(attribute)[1]
        return Edit(end - len(attribute.attr), end, name)

    def operator_start(self, left: ast.AST, right: ast.AST) -> int:
        """Where the operator between two operands stands."""
        start, end = self.module.span(left)[1], self.module.span(right)[0]
        gap = _BEFORE_OPERATOR.match(self.module.text, start, end)
        return gap.end() if gap else start

    def arguments(self, call: ast.Call) -> list[ast.expr | ast.keyword]:
        return sorted([*call.args, *call.keywords], key=self.module.span)

    def add_argument(self, call: ast.Call, text: str) -> Edit:
        if arguments := self.arguments(call):
            end = self.outer_span(arguments[-1])[1]
            return Edit(end, end, f", {text}")
        end = self.module.span(call)[1] - 1
        return Edit(end, end, text)

    def argument_holding(self, value: ast.expr) -> ast.expr | ast.keyword:
        parent = self.module.parent(value)
        return parent if isinstance(parent, ast.keyword) else value

    def remove_argument(self, call: ast.Call, value: ast.expr) -> Edit:
        arguments = self.arguments(call)
        index = arguments.index(self.argument_holding(value))
        start, end = self.outer_span(arguments[index])
        if index:
            return Edit(self.outer_span(arguments[index - 1])[1], end, "")
        if len(arguments) > 1:
            return Edit(start, self.outer_span(arguments[1])[0], "")
        return Edit(start, self.module.span(call)[1] - 1, "")

    def set_arguments(self, call: ast.Call, arguments: list[str]) -> Edit:
        start, end = self.outer_span(call.func)[1], self.module.span(call)[1]
        return Edit(start, end, f"({', '.join(arguments)})")

    def indent_of(self, statement: ast.stmt) -> str:
        line = self.module.lines[statement.lineno - 1]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def indent_step(self, statement: ast.stmt) -> str:
        """One level of indentation, as the nearest block has it."""
        blocks = [*self.module.ancestors(statement), *self.module.tree.body]
        for block in [statement, *blocks]:
            body = getattr(block, "body", None)
            if isinstance(block, ast.stmt) and body and self.has_own_lines(body[0]):
                return self.indent_of(body[0]).removeprefix(self.indent_of(block)) or "    "
        return "    "

    def lines_of(self, statement: ast.stmt) -> tuple[int, int]:
        last = statement.end_lineno or statement.lineno
        return self.module.line_start(statement.lineno), self.module.line_start(last + 1)

    def has_own_lines(self, statement: ast.stmt) -> bool:
        (first, last), (start, end) = self.lines_of(statement), self.module.span(statement)
        before, after = self.module.text[first:start], self.module.text[end:last].strip()
        return not before.strip() and after[:1] in ("", "#")

    def insert_before(self, statement: ast.stmt, code: str) -> Edit:
        """Add a simple statement."""
        start = self.module.span(statement)[0]
        separator = f"\n{self.indent_of(statement)}" if self.has_own_lines(statement) else "; "
        return Edit(start, start, code + separator)

    def insert_after(self, statement: ast.stmt, code: str) -> Edit:
        """Add a simple statement."""
        if not self.has_own_lines(statement):
            end = self.module.span(statement)[1]
            return Edit(end, end, f"; {code}")
        end = len(self.module.text[: self.lines_of(statement)[1]].rstrip("\r\n"))
        return Edit(end, end, f"\n{self.indent_of(statement)}{code}")

    def remove(self, statement: ast.stmt) -> Edit:
        is_alone = len(self.module.block(statement)) == 1
        if not self.has_own_lines(statement) or (is_alone and statement.col_offset):
            return self.replace(statement, "pass")
        return Edit(*self.lines_of(statement), "")

    def nest(self, statement: ast.stmt, header: str | None) -> list[Edit]:
        """Put a statement that has its own lines into a new block, or else the one before it."""
        step, indent = self.indent_step(statement), self.indent_of(statement)
        start = self.module.line_start(statement.lineno)
        edits = [
            Edit(
                start,
                start + len(indent),
                f"{indent}{header}\n{indent}{step}" if header else indent + step,
            )
        ]
        strings = [self.module.span(n) for n in ast.walk(statement) if isinstance(n, ast.Constant)]
        for line in range(statement.lineno, statement.end_lineno or 0):
            start = self.module.line_start(line + 1)
            if not any(first < start < last for first, last in strings):
                at = start + len(indent) if self.module.text.startswith(indent, start) else start
                edits.append(Edit(at, at, step))
        return edits

    def rescue_comments(self, node: ast.AST, edits: list[Edit]) -> list[Edit]:
        """Put the comments that the edits would swallow above the node's statement."""
        kept = "".join(edit.text for edit in edits)
        swallowed = (comments(self.module.text[edit.start : edit.end]) for edit in edits)
        lost = [comment for found in swallowed for comment in found if comment not in kept]
        if not lost:
            return []
        statement = self.module.statement(node)
        start = self.module.line_start(statement.lineno)
        return [Edit(start, start, "".join(f"{self.indent_of(statement)}{c}\n" for c in lost))]


def _indexed(node: ast.AST) -> ast.AST | None:
    return node.value if isinstance(node, ast.Subscript) else None
