"""Runs the rules on one file, again and again until they have nothing more to change."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from migrate.codemods.context import File
from migrate.codemods.editing.imports import drop_orphans, used_imports
from migrate.codemods.editing.spans import Claims, Edit, apply, with_line_ends_of
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import lineage
from migrate.codemods.index.module import ParsedModule, syntax_error
from migrate.codemods.index.project import Project
from migrate.codemods.kernels.links import SwapPlan
from migrate.codemods.registry import Rule
from migrate.codemods.source import Source
from migrate.codemods.versions import ASK_FOR_VERSION, Age

# Rewrites that overlap take a pass each, and real code needs three at most.
_MOST_PASSES = 12
UNSAFE_HINT = " --unsafe-fixes makes this change."

Found = list[tuple[Rule, Match]]


@dataclass(frozen=True)
class Fixer:
    project: Project
    ages: Mapping[Path, Age]
    rules: Sequence[Rule]
    unsafe_fixes: bool
    swap_plan: SwapPlan | None = None

    def file(self, module: ParsedModule) -> File:
        return File(self.project, module, self.ages)

    def rules_for(self, source: Source) -> Iterator[Rule]:
        age = self.ages[source.path]
        return (rule for rule in self.rules if rule.can_match(source.text, age, self.project))

    def fix(self, source: Source) -> Source:
        module = self.project.module(source.path)
        once_used, inference = used_imports(module), None
        for passes_left in reversed(range(_MOST_PASSES)):
            with self.project.editing(module):
                file = File(self.project, module, self.ages, inference, self.swap_plan)
                found = self._check(source, file)
                if not passes_left or not self._apply(source, file, found):
                    self._finish(source, file, found, once_used)
                    break
            module, inference = ParsedModule(source.path, source.text), file.inference
        return source

    def _check(self, source: Source, file: File) -> Found:
        age = self.ages[source.path]
        return [
            (rule, match if rule.when(age) else _left_open(match))
            for rule in self.rules_for(source)
            if rule.check
            for match in rule.check(file)
            if not is_suppressed(source, file.module, rule, match)
        ]

    def _apply(self, source: Source, file: File, found: Found) -> bool:
        fixes = [(r, m) for r, m in found if m.edits and (self.unsafe_fixes or not m.unsafe)]
        fixes = _ready(file, fixes)
        chosen, edits = compatible(file, fixes)
        if chosen and syntax_error(apply(source.text, edits)):
            sound = _sound(file, fixes)
            chosen, edits = compatible(file, sound)
            if syntax_error(apply(source.text, edits)):
                chosen, edits = compatible(file, sound[:1])
        for rule, match in chosen:
            if match.mends:
                record(source, file.module, rule, match, fixed=True)
        source.change(edits)
        return bool(chosen)

    def _finish(self, source: Source, file: File, found: Found, once_used: set[str]) -> None:
        orphans = orphan_edits(source, file, once_used)
        for rule, match in found:
            start = file.module.span(match.node)[0]
            if any(edit.start <= start < edit.end for edit in orphans):
                continue
            is_held_back = match.unsafe and not self.unsafe_fixes
            if match.creates and not is_held_back:
                source.created |= match.creates
                record(source, file.module, rule, match, fixed=True)
                continue
            if match.edits or match.creates:
                hint = UNSAFE_HINT if is_held_back else " Make this change by hand."
                match = replace(match, message=match.message + hint)
            record(source, file.module, rule, match, fixed=False)
        source.change(orphans)


def _left_open(match: Match) -> Match:
    """For a rule that may not apply, since the version is open."""
    if match.edits:
        return Match(match.node, f"{match.message} That holds for old code only. {ASK_FOR_VERSION}")
    return match


def orphan_edits(source: Source, file: File, once_used: set[str]) -> list[Edit]:
    edits = drop_orphans(file.project, file, once_used) if source.history else []
    return with_line_ends_of(source.text, edits)


def _ready(file: File, fixes: Found) -> Found:
    """Leave out the fixes that go by a type which another rule is about to change."""
    retyped = {match.node: rule for rule, match in fixes if match.retypes}
    if not retyped:
        return fixes

    def waits(rule: Rule, match: Match) -> bool:
        if not isinstance(match.node, ast.expr | ast.AugAssign):
            return False
        parts = lineage(file.module, match.node)
        others = parts[1:] if match.retypes else parts
        return any(retyped.get(part, rule) is not rule for part in others)

    ready = [fix for fix in fixes if not waits(*fix)]
    return ready or fixes[:1]


def _sound(file: File, fixes: Found) -> Found:
    """The fixes that compile, found by halving."""
    if not syntax_error(apply(file.module.text, compatible(file, fixes)[1])):
        return fixes
    half = len(fixes) // 2
    return [*_sound(file, fixes[:half]), *_sound(file, fixes[half:])] if half else []


def compatible(file: File, fixes: Found) -> tuple[Found, list[Edit]]:
    """The fixes that do not get in each other's way, and all the edits that they come to."""
    chosen: Found = []
    edits: list[Edit] = []
    claims, made = Claims(), set()
    for rule, match in fixes:
        own = list(match.edits)
        # A class or function that is replaced takes its comments along.
        if not isinstance(match.node, ast.ClassDef | ast.FunctionDef):
            own[:0] = file.rescue_comments(match.node, own)
        if id(match.shared) not in made:
            own[:0] = match.shared
        if claims.take(own):
            made.add(id(match.shared))
            chosen.append((rule, match))
            edits += own
    if edits:
        edits = [*file.imports.needed_by(edits), *edits]
    return chosen, with_line_ends_of(file.module.text, edits)


def is_suppressed(source: Source, module: ParsedModule, rule: Rule, match: Match) -> bool:
    start, end = module.span(match.node)
    statement = module.statement(match.node)
    if hasattr(statement, "body"):
        return source.suppresses(rule.code, start)
    return source.suppresses(rule.code, start, end, *module.span(statement))


def record(source: Source, module: ParsedModule, rule: Rule, match: Match, *, fixed: bool) -> None:
    offset = module.span(match.node)[0]
    notable = match.notable or match.unsafe
    source.findings.append(
        source.finding(offset, rule.code, match.message, fixed=fixed, notable=notable)
    )
