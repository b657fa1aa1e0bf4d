"""The steps of a run: read, mend the syntax, detect the versions, apply the rules, write."""

import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from migrate.codemods import registry, version_detection, versions, workers
from migrate.codemods.discovery import Tree, discover
from migrate.codemods.findings import Finding
from migrate.codemods.fixer import Fixer
from migrate.codemods.index.module import syntax_error
from migrate.codemods.index.project import Project
from migrate.codemods.registry import Rule
from migrate.codemods.report import CodemodReport, Mode
from migrate.codemods.rules.old_function import OLD_FUNCTION, port_functions
from migrate.codemods.rules.old_syntax import OLD_SYNTAX, mend_syntax
from migrate.codemods.rules.unreadable import UNREADABLE
from migrate.codemods.source import Source
from migrate.errors import MigrateError
from migrate.support.files import replacing
from migrate.support.process import cleaning_up_on_termination, collector_paused


def run(
    paths: Sequence[str | os.PathLike[str]] = (),
    *,
    write: bool = False,
    check: bool = False,
    unsafe_fixes: bool = False,
    from_torch: str | None = None,
    select: Sequence[str] = (),
    ignore: Sequence[str] = (),
    exclude: Sequence[str] = (),
) -> CodemodReport:
    """Rewrite the Python files under `paths`. Only with `write` is anything changed on disk."""
    if write and check:
        raise MigrateError("--write changes files and --check does not. Give one of them.")
    version = versions.from_option(from_torch) if from_torch else None
    report = CodemodReport(Mode.WRITE if write else Mode.CHECK if check else Mode.DIFF)
    with _without_users_modules(), _without_collection():
        ignored = registry.matching(ignore)
        rules = [rule for rule in registry.matching(select or ["ALL"]) if rule not in ignored]
        for tree in discover([Path(path) for path in paths], exclude):
            _rewrite(tree, rules, version, unsafe_fixes, report)
    if write:
        _write(report.changed)
    return report


@contextmanager
def _without_users_modules() -> Iterator[None]:
    """`python -m` puts the working directory first, and some of our imports come late."""
    before = sys.path[:]
    sys.path[:] = [entry for entry in before if entry not in ("", os.getcwd())]
    try:
        yield
    finally:
        sys.path[:] = before


@contextmanager
def _without_collection() -> Iterator[None]:
    """Syntax trees are millions of live objects, which the collector would visit in vain."""
    with collector_paused():
        try:
            yield
        finally:
            # Move them to the oldest generation, or the next allocation would scan them all.
            gc.freeze()
            gc.unfreeze()


def _rewrite(
    tree: Tree,
    rules: list[Rule],
    version: versions.TorchVersion | None,
    unsafe_fixes: bool,
    report: CodemodReport,
) -> None:
    sources, skipped = _read(tree, rules)
    if UNREADABLE in rules:
        report.findings += [finding for finding in skipped if finding.path in tree.targets]
    project = Project(tree.root, {path: source.text for path, source in sources.items()})
    ages = version_detection.ages(project, list(sources.values()), version)
    fixer = Fixer(project, ages, rules, unsafe_fixes)
    _apply_rules(fixer, sources, [source for source in sources.values() if source.is_target])
    if OLD_FUNCTION in rules:
        _port(fixer, sources, tree)
    targets = [source for source in sources.values() if source.is_target]
    report.add(targets, [ages[source.path] for source in targets])
    report.files += len(tree.targets)


def _port(fixer: Fixer, sources: dict[Path, Source], tree: Tree) -> None:
    """Port the Functions, and let the rules that wait for static ones see the result."""
    ported = port_functions(fixer, sources, tree)
    fixer.project.update({source.path: source.text for source in ported})
    earlier = {source.path: source.findings for source in ported}
    for source in ported:
        source.findings = []
    later_rules = [rule for rule in fixer.rules if not rule.code.startswith("PY")]
    _apply_rules(replace(fixer, rules=later_rules), sources, ported)
    for path, findings in earlier.items():
        # Types and lines were clearer before the port, so what was open then is kept as it was.
        later = sources[path].findings
        closed = {rule.code for rule in later_rules if rule.check} - {
            f.code for f in later if not f.fixed
        }
        kept = [finding for finding in findings if finding.fixed or finding.code not in closed]
        seen = {finding.code for finding in findings if not finding.fixed}
        new = [
            f for f in later if f.fixed or (f.code.startswith(("FN", "EXT")) and f.code not in seen)
        ]
        sources[path].findings = kept + new


def _apply_rules(fixer: Fixer, sources: dict[Path, Source], chosen: list[Source]) -> None:
    fixed = workers.each(fixer.fix, [source for source in chosen if any(fixer.rules_for(source))])
    sources.update((source.path, source) for source in fixed)
    fixer.project.update({source.path: source.text for source in fixed})


def _read(tree: Tree, rules: list[Rule]) -> tuple[dict[Path, Source], list[Finding]]:
    """The files that compile once their syntax is mended, and a finding for each other one."""
    decoded, skipped = [], []
    for path in tree.python:
        try:
            decoded.append(Source.decode(path, path.read_bytes(), path in tree.targets))
        except (OSError, SyntaxError, UnicodeError, LookupError) as error:
            cause = getattr(error, "strerror", None) or error
            message = f"Skipped, since it cannot be read: {cause}. Check its mode and coding line."
            skipped.append(Finding(path, 1, 1, UNREADABLE.code, message, fixed=False))
    sources = {}
    for source, problem in workers.each(mend_syntax, decoded):
        if problem:
            skipped += [] if source.suppresses(UNREADABLE.code) else [problem]
            continue
        if source.history and (OLD_SYNTAX not in rules or source.suppresses(OLD_SYNTAX.code)):
            source.is_target = False  # no other change to it could be compiled
            message = f"Skipped, since it needs {OLD_SYNTAX.code} before any other rule."
            if not source.suppresses(UNREADABLE.code):
                skipped.append(Finding(source.path, 1, 1, UNREADABLE.code, message, fixed=False))
        sources[source.path] = source
    return sources, skipped


def _write(sources: list[Source]) -> None:
    """Replace all of the files or none, since a class and its callers belong together."""
    for source in sources:
        if error := syntax_error(source.text):
            raise MigrateError(
                f"{source.path}: the rewrite does not compile ({error.msg}), so nothing was "
                "written. Pass --exclude for this file, and please report it."
            )
        if _bytes_of(source.path) != source.data:
            raise MigrateError(f"{source.path}: changed during the run. Run the codemod again.")
    with cleaning_up_on_termination():
        try:
            _replace({source.path: source.new_data for source in sources})
        except (MigrateError, KeyboardInterrupt):
            _replace({s.path: s.data for s in sources if _bytes_of(s.path) == s.new_data})
            raise


def _replace(contents: dict[Path, bytes]) -> None:
    with ExitStack() as staged:
        for path, data in contents.items():
            staged.enter_context(replacing(path)).write_bytes(data)


def _bytes_of(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None
