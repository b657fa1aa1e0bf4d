"""Makes the edits of the verdicts in one file."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace

from migrate.audit import remedies
from migrate.audit.edits import SiteEditor
from migrate.audit.records import Site
from migrate.audit.remedies import Remedy
from migrate.audit.verdicts import BY_HAND, Verdict
from migrate.codemods.editing.imports import used_imports
from migrate.codemods.editing.spans import apply, with_line_ends_of
from migrate.codemods.fixer import Fixer, orphan_edits
from migrate.codemods.index.module import ParsedModule, syntax_error
from migrate.codemods.source import Source

# After one of these the site is another node, so they come last.
_FINAL = (remedies.Result, remedies.Replace, remedies.Helper, remedies.AssignData)


@dataclass(frozen=True)
class _Address:
    """Finds a node again after edits inside it, and in other statements."""

    statement: int  # where it starts in the file as it was
    steps: tuple[tuple[str, int | None], ...]

    @classmethod
    def of(cls, module: ParsedModule, node: ast.AST) -> "_Address":
        steps: list[tuple[str, int | None]] = []
        while not isinstance(node, ast.stmt):
            parent = module.parent(node)
            for name, value in ast.iter_fields(parent):
                if value is node:
                    steps.insert(0, (name, None))
                elif isinstance(value, list) and node in value:
                    steps.insert(0, (name, value.index(node)))
            node = parent
        return cls(module.span(node)[0], tuple(steps))

    def find(self, source: Source, module: ParsedModule) -> ast.AST:
        statements = (node for node in ast.walk(module.tree) if isinstance(node, ast.stmt))
        # What was inserted before the statement has the same origin.
        same = [s for s in statements if _origin(source, module.span(s)[0]) == self.statement]
        node: ast.AST = max(same, key=module.span)
        for name, index in self.steps:
            node = getattr(node, name) if index is None else getattr(node, name)[index]
        return node


def _origin(source: Source, offset: int) -> int:
    for change in reversed(source.history):
        offset = change.offset_before(offset)
    return offset


def mend(fixer: Fixer, source: Source, verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Edit the source, inner sites first. Return the verdicts, with an obstacle where none fits."""
    module = fixer.project.module(source.path)
    nodes, once_used = list(ast.walk(module.tree)), used_imports(module)
    addresses = {v.site: _Address.of(module, nodes[v.site.node]) for v in verdicts}

    def is_final(verdict: Verdict) -> bool:
        return any(isinstance(remedy, _FINAL) for remedy in verdict.remedies)

    done = []
    replaced: dict[Site, tuple[Remedy, ...]] = {}
    for verdict in sorted(verdicts, key=lambda v: (-len(addresses[v.site].steps), is_final(v))):
        text, history = source.text, source.history[:]
        is_taken = verdict.site in replaced and not all(
            map(_is_wrapper, (*replaced[verdict.site], *verdict.remedies))
        )
        if replaced.get(verdict.site) == verdict.remedies:
            pass  # two habits asked for the same edit
        elif is_taken or not _make(fixer, source, verdict, addresses[verdict.site]):
            source.text, source.history = text, history
            verdict = replace(verdict, obstacle=BY_HAND)
        elif is_final(verdict):
            replaced[verdict.site] = verdict.remedies
        done.append(verdict)
    module = ParsedModule(source.path, source.text)
    with fixer.project.editing(module):
        source.change(orphan_edits(source, fixer.file(module), once_used))
    return done


def _is_wrapper(remedy: Remedy) -> bool:
    """Whether it passes the result through a helper, which can be done around another such."""
    return isinstance(remedy, remedies.Result) and remedy.helper is not None


def _make(fixer: Fixer, source: Source, verdict: Verdict, address: _Address) -> bool:
    for remedy in verdict.remedies:
        module = ParsedModule(source.path, source.text)
        with fixer.project.editing(module):
            file, node = fixer.file(module), address.find(source, module)
            # Before Python 3.12, the places of the nodes in an f-string cannot be relied on.
            if module.enclosing(node, ast.JoinedStr) and not _is_placed_rightly(module, node):
                return False
            edits = SiteEditor(file, node, verdict.has_receiver).edits(remedy)
            if not edits:
                return False
            edits = [*file.imports.needed_by(edits), *file.rescue_comments(node, edits), *edits]
        edits = with_line_ends_of(source.text, edits)
        if syntax_error(apply(source.text, edits)):
            return False
        source.change(edits)
    return True


def _is_placed_rightly(module: ParsedModule, node: ast.AST) -> bool:
    code = f"({module.code(node)})"
    return not syntax_error(code) and ast.unparse(ast.parse(code)) == ast.unparse(node)
