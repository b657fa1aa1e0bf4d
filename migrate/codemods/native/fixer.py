"""Reads a project's C++ and CUDA files, and runs the rules on those of its torch extensions."""

import codecs
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from migrate.codemods.discovery import Tree
from migrate.codemods.editing.spans import Claims, Edit, with_line_ends_of
from migrate.codemods.findings import Finding
from migrate.codemods.fixer import UNSAFE_HINT
from migrate.codemods.index.project import Project
from migrate.codemods.kernels.extensions import Extensions
from migrate.codemods.kernels.links import SwapPlan, unneeded_sources
from migrate.codemods.native.age import Signs
from migrate.codemods.native.code import Code
from migrate.codemods.native.includes import Need, supply
from migrate.codemods.native.project import NativeProject
from migrate.codemods.native.rule import NATIVE_RULES, NativeFile, NativeMatch, NativeRule
from migrate.codemods.registry import Rule
from migrate.codemods.report import CodemodReport
from migrate.codemods.rules.unreadable import UNREADABLE
from migrate.codemods.source import Source
from migrate.codemods.versions import TorchVersion

# Rewrites that overlap take a pass each, and real code needs three at most.
_MOST_PASSES = 12
SWAP_HINT = " With --swap-kernels, the known ops of this extension run without a compiler instead."
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def fix_extensions(
    tree: Tree,
    rules: Sequence[Rule],
    python: Project,
    versions: Mapping[Path, TorchVersion],
    unsafe_fixes: bool,
    report: CodemodReport,
) -> None:
    """Add the sources of extensions, rewritten, to a report.

    `versions` has the torch of some folders, the root among them. It holds for all below them.
    """
    chosen = [NATIVE_RULES[rule.code] for rule in rules if rule.code in NATIVE_RULES]
    if not chosen or tree.targets.isdisjoint(tree.native):
        return
    contents = {}
    for path in tree.native:
        try:
            contents[path] = _decoded(path.read_bytes())
        except OSError as error:
            if UNREADABLE in rules and path in tree.targets:
                message = f"Skipped, since it cannot be read: {error.strerror}. Check its mode."
                report.findings.append(Finding(path, 1, 1, UNREADABLE.code, message, fixed=False))
    project = NativeProject({path: text for path, (text, _) in contents.items()}, python.texts)
    extensions = Extensions(project, python)
    unneeded, swappable = unneeded_sources(python, extensions), extensions.swappable_files()
    signs, sources = Signs(project), []
    for path in (path for path in project.extension_files if path in tree.targets):
        if path in unneeded:
            continue
        text, encoding = contents[path]
        source = Source(path, text.encode(encoding), encoding, text, is_target=True)
        torch = next(versions[folder] for folder in path.parents if folder in versions)
        if needed := [rule for rule in chosen if any(word in text for word in rule.prefilter)]:
            file = NativeFile(project, path, project.code(path), torch, signs)
            _fix(source, file, needed, unsafe_fixes)
        sources.append(source)
        report.torch[torch] += 1
    _name_the_swap([source for source in sources if source.path in swappable])
    report.add(sources, [])
    report.files += len(sources)


def plan_swap(tree: Tree, python: Project) -> SwapPlan:
    """A file that cannot be read is left out, so what needs it is not known."""
    texts = {
        path: _decoded(path.read_bytes())[0] for path in tree.native if os.access(path, os.R_OK)
    }
    cython = [path for path in tree.documents if path.suffix == ".pyx"]
    return SwapPlan(python, Extensions(NativeProject(texts, python.texts), python, cython))


def _name_the_swap(sources: list[Source]) -> None:
    """Every finding tells of the other way, and the first is shown even though it is fixed."""
    first = min((finding for source in sources for finding in source.findings), default=None)
    for source in sources:
        source.findings = [
            replace(f, message=f.message + SWAP_HINT, notable=f.notable or f is first)
            for f in source.findings
        ]


def _decoded(data: bytes) -> tuple[str, str]:
    """The text and its encoding. Only the ASCII counts, and Latin-1 gives any bytes back."""
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
    try:
        return data.decode(encoding), encoding
    except UnicodeError:
        return data.decode("latin-1"), "latin-1"


def _fix(source: Source, file: NativeFile, rules: list[NativeRule], unsafe_fixes: bool) -> None:
    needs: set[Need] = set()
    for passes_left in reversed(range(_MOST_PASSES)):
        found = _check(source, file, rules)
        claims, edits = Claims(), list[Edit]()
        for rule, match in found if passes_left else ():
            if match.edits and (unsafe_fixes or not match.unsafe) and claims.take(match.edits):
                _record(source, file.code, rule, match, fixed=True)
                edits += map(file.code.keeping_comments, match.edits)
                needs.update(match.needs)
        if not edits:
            break
        source.change(with_line_ends_of(source.text, edits))
        file = replace(file, code=Code(source.text))
    for rule, match in found:
        _record(source, file.code, rule, match, fixed=False)
    source.change(with_line_ends_of(source.text, supply(file.code, needs)))


def _check(
    source: Source, file: NativeFile, rules: list[NativeRule]
) -> list[tuple[NativeRule, NativeMatch]]:
    """The matches that no comment turns off. The first rule to speak of a token has it."""
    code = file.code
    found, taken = [], set()
    for rule in rules:
        for match in rule.check(file):
            offsets = [code.tokens[match.place].start, *(edit.start for edit in match.edits)]
            if call := code.call(match.place):
                offsets.append(code.tokens[call.closing].start)
            if match.place not in taken and not source.suppresses(rule.code, *offsets):
                found.append((rule, match))
            taken.add(match.place)
    return found


def _record(
    source: Source, code: Code, rule: NativeRule, match: NativeMatch, *, fixed: bool
) -> None:
    offset = code.tokens[match.place].start
    message = match.message + (UNSAFE_HINT if match.unsafe and not fixed else "")
    finding = source.finding(offset, rule.code, message, fixed=fixed, notable=match.unsafe)
    source.findings.append(finding)
