"""Adds the imports and helpers that rewritten code needs, and drops the imports it orphaned."""

import ast
import re
import sys
from functools import cache
from textwrap import dedent

from migrate.codemods.editing.editor import Editor
from migrate.codemods.editing.spans import Edit
from migrate.codemods.index.flow import definitions
from migrate.codemods.index.module import ParsedModule, bound_name
from migrate.codemods.index.project import Project


class Imports:
    """Hands out spellings. What they need is added only if an edit that uses them is made."""

    def __init__(self, project: Project, editor: Editor) -> None:
        self._project = project
        self._editor = editor
        self._module = editor.module
        self._aliases = cache(self._aliases_for)
        self._offered: dict[str, str] = {}
        self._helpers: dict[str, str] = {}

    def spell(self, dotted: str, at: ast.AST, *, from_import: bool = False) -> str:
        """How to write a dotted name at a node, if possible through an import that the file has."""
        spellings = [
            bound_name(alias) + dotted.removeprefix(target)
            for alias, target in self._aliases(dotted)
            if self._is_visible(alias, at)
        ]
        if spellings and (not from_import or "." not in min(spellings, key=len)):
            return min(spellings, key=len)
        package, _, member = dotted.rpartition(".")
        if from_import:
            return self._offer(member, f"from {package} import {member}")
        if dotted.startswith("collections.abc"):  # `import collections` does not load it
            return (
                self._offer("abc", "from collections import abc") + dotted[len("collections.abc") :]
            )
        top, dot, rest = dotted.partition(".")
        if top == "scipy":  # older releases do not load a subpackage by themselves
            return self._offer(member, f"from {package} import {member}")
        return self._offer(top, f"import {top}") + dot + rest

    def _aliases_for(self, dotted: str) -> list[tuple[ast.alias, str]]:
        return [
            (alias, target)
            for alias in self._module.nodes(ast.alias)
            if isinstance(target := self._project.bound_by(self._module, alias), str)
            and f"{dotted}.".startswith(f"{target}.")
        ]

    def helper(self, name: str, code: str) -> str:
        """Offer a function for the top of the file, and return its name."""
        if not self._module.bindings(self._module.tree, name):
            self._helpers[name] = dedent(code).strip("\n")
        return name

    def torch_helper(self, name: str, code: str) -> str:
        """Like `helper`, for code in which `{torch}` stands for that module."""
        return self.helper(
            name, code.replace("{torch}", self.spell("torch", self._module.tree.body[-1]))
        )

    def fresh_name(self, wanted: str) -> str:
        while self._is_taken(wanted):
            wanted += "_"
        return wanted

    def _is_taken(self, name: str) -> bool:
        return (
            any(isinstance(node, ast.Name) for node in self._module.named(name))
            or any(node.arg == name for node in self._module.nodes(ast.arg))
            or bool(self._module.bindings(self._module.tree, name))
        )

    def _offer(self, name: str, statement: str) -> str:
        module = self._module
        if self._offered.get(name) == statement:
            return name
        is_bound = module.bindings(module.tree, name) or any(
            isinstance(node, ast.Name)
            and (
                definitions(module, node) or self._project.resolve(module, node) not in (None, name)
            )
            for node in module.named(name)
        )
        free = self.fresh_name(name) if is_bound else name
        self._offered[free] = statement if free == name else f"{statement} as {free}"
        return free

    def _is_visible(self, alias: ast.alias, at: ast.AST) -> bool:
        module, name = self._module, bound_name(alias)
        statement = module.statement(alias)
        if not module.contains(module.parent(statement), at) or name == "*":
            return False
        scope = module.scope(at)
        if scope is module.scope(alias) and module.span(alias) > module.span(at):
            return False
        while scope is not module.tree and not module.bindings(scope, name):
            scope = module.scope(scope)
        return all(isinstance(binding, ast.alias) for binding in module.bindings(scope, name))

    def needed_by(self, edits: list[Edit]) -> list[Edit]:
        written = "\n".join(edit.text for edit in edits)
        helpers: list[str] = []
        for name, code in reversed(self._helpers.items()):  # one may use an earlier one
            if _uses(written, name):
                helpers.insert(0, code)
                written += f"\n{code}"
        statements = sorted(s for name, s in self._offered.items() if _uses(written, name))
        if not statements and not helpers:
            return []
        first, last = self._import_block(min(edit.start for edit in edits))
        standard = [s for s in statements if re.split("[ .]", s)[1] in sys.stdlib_module_names]
        at_end = "".join(f"{s}\n" for s in statements if s not in standard)
        if helpers:
            step = self._editor.indent_step(self._module.tree.body[-1])
            at_end += "".join(f"\n\n{code.replace('    ', step)}\n" for code in helpers)
            at_end += "\n" * max(0, 2 - self._blank_lines_at(last))
        at_start = "".join(f"{s}\n" for s in standard)
        return [Edit(at, at, text) for at, text in ((first, at_start), (last, at_end)) if text]

    def _blank_lines_at(self, offset: int) -> int:
        blank = re.compile(r"\s*").match(self._module.text, offset)
        return blank.group().count("\n") if blank else 0

    def _import_block(self, limit: int) -> tuple[int, int]:
        """The start and end of the imports that open the file, up to `limit` at most."""
        body = self._module.tree.body
        opening = [s for s in body if getattr(s, "module", "") == "__future__"]
        if not opening and ast.get_docstring(self._module.tree) is not None:
            opening = body[:1]
        rest = body[body.index(opening[-1]) + 1 :] if opening else body
        decorators = getattr(rest[0], "decorator_list", [])
        first = last = self._module.line_start(min(n.lineno for n in [rest[0], *decorators]))
        for statement in rest:
            end = self._editor.lines_of(statement)[1]
            if end > limit or isinstance(statement, ast.FunctionDef | ast.ClassDef):
                break
            if isinstance(statement, ast.Import) or getattr(statement, "level", None) == 0:
                last = end
        return first, last


def _uses(code: str, name: str) -> bool:
    return bool(re.search(rf"(?<![\w.]){name}\b", code))


def used_imports(module: ParsedModule) -> set[str]:
    return {bound_name(alias) for alias in module.nodes(ast.alias) if is_used(module, alias)}


def is_used(module: ParsedModule, alias: ast.alias) -> bool:
    return any(
        isinstance(node, ast.Name) and alias in definitions(module, node)
        for node in module.named(bound_name(alias))
    )


def drop_orphans(project: Project, editor: Editor, once_used: set[str]) -> list[Edit]:
    """Remove the imports whose last use a rewrite took away."""
    module = editor.module
    orphaned = once_used - used_imports(module)
    edits = []
    statements: list[ast.Import | ast.ImportFrom] = [
        *module.nodes(ast.Import),
        *module.nodes(ast.ImportFrom),
    ]
    for statement in statements:
        orphans = [
            alias
            for alias in statement.names
            if bound_name(alias) in orphaned and not is_passed_on(project, module, alias)
        ]
        if orphans:
            edits += without(editor, statement, orphans)
    return edits


def without(
    editor: Editor, statement: ast.Import | ast.ImportFrom, aliases: list[ast.alias]
) -> list[Edit]:
    names, span = statement.names, editor.module.span
    kept = [alias for alias in names if alias not in aliases]
    if not kept:
        edits = editor.remove(statement)
    else:
        edits = [
            Edit(span(alias)[0], span(names[i + 1])[0], "")
            if i < names.index(kept[-1])
            else Edit(span(names[i - 1])[1], span(alias)[1], "")
            for i, alias in enumerate(names)
            if alias in aliases
        ]
    return [*editor.rescue_comments(statement, edits), *edits]


def replace_alias(
    editor: Editor, statement: ast.ImportFrom, alias: ast.alias, code: str
) -> list[Edit]:
    """Put a statement in the place of one imported name."""
    if len(statement.names) == 1:
        return [editor.replace(statement, code)]
    return [*without(editor, statement, [alias]), editor.insert_after(statement, code)]


def is_passed_on(project: Project, module: ParsedModule, alias: ast.alias) -> bool:
    """Whether another file may get the name from this one."""
    name = bound_name(alias)
    if module.path.stem == "__init__" or re.search(rf"['\"]{name}['\"]", module.text):
        return True
    return any(
        path != module.path and _takes(project.texts[path], module.path.stem, name)
        for path in project.mentions(module.path.stem)
    )


def _takes(text: str, stem: str, name: str) -> bool:
    stem = re.escape(stem)
    if re.search(rf"\b{stem}\.{name}\b|\b{stem} +import +(?:\([^)]*|[^\n(]*)\b{name}\b", text):
        return True
    has_own = re.search(rf"(?m)^(from +\S+ +)?import .*\b{name}\b", text)
    return not has_own and _uses(text, name) and bool(re.search(rf"\b{stem} +import +\*", text))
