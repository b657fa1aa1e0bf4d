"""Reads a project's C++ and CUDA files, and runs the rules on those of its torch extensions."""

import codecs
from collections.abc import Mapping, Sequence
from pathlib import Path

from migrate.codemods.discovery import Tree
from migrate.codemods.editing.spans import Claims, Edit, with_line_ends_of
from migrate.codemods.findings import Finding
from migrate.codemods.native.code import Code
from migrate.codemods.native.includes import Need, supply
from migrate.codemods.native.project import NativeProject
from migrate.codemods.native.rule import NATIVE_RULES, NativeFile, NativeMatch, NativeRule
from migrate.codemods.registry import Rule
from migrate.codemods.rules.unreadable import UNREADABLE
from migrate.codemods.source import Source
from migrate.codemods.versions import TorchVersion

# Rewrites that overlap take a pass each, and real code needs three at most.
_MOST_PASSES = 12
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def fix_extensions(
    tree: Tree,
    rules: Sequence[Rule],
    scripts: Mapping[Path, str],
    versions: Mapping[Path, TorchVersion],
) -> tuple[list[Source], list[Finding]]:
    """The sources of extensions, rewritten, and a finding for each file that cannot be read.

    `versions` has the torch of some folders, the root among them. It holds for all below them.
    """
    chosen = [NATIVE_RULES[rule.code] for rule in rules if rule.code in NATIVE_RULES]
    if not chosen or tree.targets.isdisjoint(tree.native):
        return [], []
    contents, skipped = {}, []
    for path in tree.native:
        try:
            contents[path] = _decoded(path.read_bytes())
        except OSError as error:
            message = f"Skipped, since it cannot be read: {error.strerror}. Check its mode."
            skipped.append(Finding(path, 1, 1, UNREADABLE.code, message, fixed=False))
    project = NativeProject({path: text for path, (text, _) in contents.items()}, scripts)
    sources = []
    for path in sorted(project.extension_files & tree.targets):
        text, encoding = contents[path]
        source = Source(path, text.encode(encoding), encoding, text, is_target=True)
        torch = next(versions[folder] for folder in path.parents if folder in versions)
        _fix(source, project, torch, chosen)
        sources.append(source)
    return sources, skipped


def _decoded(data: bytes) -> tuple[str, str]:
    """The text and its encoding. Only the ASCII counts, and Latin-1 gives any bytes back."""
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
    try:
        return data.decode(encoding), encoding
    except UnicodeError:
        return data.decode("latin-1"), "latin-1"


def _fix(
    source: Source, project: NativeProject, torch: TorchVersion, rules: list[NativeRule]
) -> None:
    rules = [rule for rule in rules if any(word in source.text for word in rule.prefilter)]
    if not rules:
        return
    code = project.code(source.path)
    needs: set[Need] = set()
    for passes_left in reversed(range(_MOST_PASSES)):
        found = _check(source, NativeFile(project, source.path, code, torch), rules)
        claims, edits = Claims(), list[Edit]()
        for rule, match in found if passes_left else ():
            if match.edits and claims.take(match.edits):
                _record(source, code, rule, match, fixed=True)
                edits += map(code.keeping_comments, match.edits)
                needs.update(match.needs)
        if not edits:
            break
        source.change(with_line_ends_of(source.text, edits))
        code = Code(source.text)
    for rule, match in found:
        _record(source, code, rule, match, fixed=False)
    source.change(with_line_ends_of(source.text, supply(code, needs)))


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
    source.findings.append(source.finding(offset, rule.code, match.message, fixed=fixed))
