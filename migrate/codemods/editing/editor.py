"""Edits to expressions, calls and statements that leave the code around them as it is."""

import ast
from itertools import chain

from migrate.codemods.editing.spans import Edit
from migrate.codemods.editing.tokens import lost_comments, needs_brackets
from migrate.codemods.index.flow import uses
from migrate.codemods.index.module import ParsedModule, last_name

_ATOMS = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.List, ast.Constant, ast.ListComp)
_TIGHT_PARENTS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Attribute, ast.Starred, ast.Await)
_ONLY_ASK = frozenset(("isinstance", "is_tensor", "is_available", "len", "type", "parameters"))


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
        is_atom = isinstance(node, _ATOMS) and not needs_brackets(self.code(node))
        return self.code(node) if is_atom else f"({self.code(node)})"

    def whole(self, node: ast.AST) -> str:
        """The node's code, fit to stand outside any brackets."""
        code = self.code(node)
        return f"({code})" if needs_brackets(code) else code

    def outer_span(self, node: ast.AST) -> tuple[int, int]:
        """The node's span with the parentheses that group it."""
        text, tokens, parent = self.module.text, self.module.tokens, self.module.parent(node)
        start, end = self.module.span(node)
        while text.startswith(")", closing := tokens.next_start(end)):
            opening = tokens.previous_end(start) - 1
            ends_call = isinstance(parent, ast.Call) and closing + 1 == self.module.span(parent)[1]
            if text[opening] != "(" or ends_call:
                break
            start, end = opening, closing + 1
        return start, end

    def after_token(self, statement: ast.stmt, keyword: str) -> int:
        """Where the token after a statement's opening keyword starts."""
        return self.module.tokens.next_start(self.module.span(statement)[0] + len(keyword))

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

    def operator_start(self, left: ast.AST) -> int:
        """Where the operator after an operand stands."""
        return self.module.tokens.next_start(self.outer_span(left)[1])

    def replace_steps(self, inner: ast.AST, outer: ast.AST, text: str) -> list[Edit]:
        """Replace the attributes, calls and subscripts that lead from `inner` out to `outer`."""
        edits: list[Edit] = []
        while inner is not outer:
            step = self.module.parent(inner)
            start = self.module.tokens.next_start(self.outer_span(inner)[1])
            if edits:  # the line break before a step goes with it
                start = self.outer_span(inner)[1]
            edits.append(Edit(start, self.module.span(step)[1], "" if edits else text))
            inner = step
        return edits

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
        return self._indent(statement.lineno)

    def _indent(self, number: int) -> str:
        line = self.module.lines[number - 1]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def indent_step(self, statement: ast.stmt) -> str:
        """One level of indentation, as the nearest block has it."""
        for block in chain([statement], self.module.ancestors(statement), self.module.tree.body):
            body = getattr(block, "body", None)
            if isinstance(block, ast.stmt) and body and self.has_own_lines(body[0]):
                return self.indent_of(body[0]).removeprefix(self.indent_of(block)) or "    "
        return "    "

    def lines_of(self, statement: ast.stmt) -> tuple[int, int]:
        last = statement.end_lineno or statement.lineno
        return self.module.line_start(statement.lineno), self.module.line_start(last + 1)

    def line_end(self, statement: ast.stmt) -> int:
        """Where the statement's last line ends, after any comment."""
        last = statement.end_lineno or statement.lineno
        return self.module.line_start(last) + len(self.module.lines[last - 1].rstrip("\r\n"))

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
        end = self.line_end(statement)
        return Edit(end, end, f"\n{self.indent_of(statement)}{code}")

    def remove(self, statement: ast.stmt) -> list[Edit]:
        """Take a statement away, and with it a branch or loop that has nothing else to do."""
        module = self.module
        block, parent = module.block(statement), module.parent(statement)
        is_alone = len(block) == 1 and parent is not module.tree
        if is_alone and (edits := self._remove_block(parent, statement)):
            return edits
        if is_alone:
            return [self.replace(statement, "pass")]
        edits = [self._cut_out(statement)]
        if block[0] is statement and len(block) > 1:
            # Hold the next one back for a pass, so that the block is never left empty.
            kept = self._cut_out(block[1]).start
            edits.append(Edit(kept, kept, ""))
        return edits

    def _cut_out(self, statement: ast.stmt) -> Edit:
        start, end = self.module.span(statement)
        before, after = (self.module.sibling(statement, step) for step in (-1, 1))
        if after and after.lineno == statement.end_lineno:
            return Edit(start, self.module.span(after)[0], "")
        if before and before.end_lineno == statement.lineno:
            return Edit(self.module.span(before)[1], end, "")
        return Edit(*self.lines_of(statement), "")

    def _remove_block(self, owner: ast.AST, only: ast.stmt) -> list[Edit]:
        if not isinstance(owner, ast.If | ast.For):
            return []
        end = self.lines_of(only)[1]
        if only in owner.orelse:
            return [Edit(self.lines_of(owner.body[-1])[1], end, "")]
        head = owner.test if isinstance(owner, ast.If) else owner.iter
        calls = (last_name(node.func) for node in ast.walk(head) if isinstance(node, ast.Call))
        if not _ONLY_ASK.issuperset(calls) or (isinstance(owner, ast.For) and owner.orelse):
            return []
        if not owner.orelse:
            return [] if self._is_read_later(owner) else self.remove(owner)
        if self.code(owner.orelse[0]).startswith("elif"):
            return []
        colon = self.module.tokens.previous_end(self.module.span(owner.orelse[0])[0])
        opposite = f"not {self.atom(head)}"
        if isinstance(head, ast.UnaryOp) and isinstance(head.op, ast.Not):
            opposite = self.whole(head.operand)
        return [Edit(self.outer_span(head)[0], colon, f"{opposite}:")]

    def _is_read_later(self, loop: ast.If | ast.For) -> bool:
        names = ast.walk(loop.target) if isinstance(loop, ast.For) else ()
        return any(
            not self.module.contains(loop, read)
            for name in names
            if isinstance(name, ast.Name)
            for read in uses(self.module, name, name.id)
        )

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
        old = "\n".join(self.module.text[edit.start : edit.end] for edit in edits)
        lost = lost_comments(old, "\n".join(edit.text for edit in edits))
        if not lost:
            return []
        first = min(edit.start for edit in edits if "#" in self.module.text[edit.start : edit.end])
        line = self.module.line_of(first)
        if self.module.line_start(line) != first:
            line = min(line, self.module.statement(node).lineno)
        start, indent = self.module.line_start(line), self._indent(line)
        return [Edit(start, start, "".join(f"{indent}{comment}\n" for comment in lost))]


def _indexed(node: ast.AST) -> ast.AST | None:
    return node.value if isinstance(node, ast.Subscript) else None
