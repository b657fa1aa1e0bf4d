"""The steps of a run: read, mend the syntax, detect the versions, apply the rules, write."""

import codecs
import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from migrate.codemods import registry, settings, version_detection, versions, workers
from migrate.codemods.dating.pins import from_pin
from migrate.codemods.dating.readme import from_readme
from migrate.codemods.discovery import NATIVE, Tree, discover, exclude_from
from migrate.codemods.findings import Finding
from migrate.codemods.fixer import Fixer
from migrate.codemods.index.module import syntax_error
from migrate.codemods.index.project import Project
from migrate.codemods.native.fixer import fix_extensions, plan_swap
from migrate.codemods.notebooks import Notebook
from migrate.codemods.registry import Rule
from migrate.codemods.report import CodemodReport, Mode, Rewrite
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
    swap_kernels: bool = False,
    from_torch: str | None = None,
    select: Sequence[str] = (),
    ignore: Sequence[str] = (),
    exclude: Sequence[str] = (),
) -> CodemodReport:
    """Rewrite the code under `paths`. Only with `write` is anything changed on disk."""
    if write and check:
        raise MigrateError("--write changes files and --check does not. Give one of them.")
    version = versions.from_option(from_torch) if from_torch else None
    report = CodemodReport(Mode.WRITE if write else Mode.CHECK if check else Mode.DIFF)
    with _without_users_modules(), _without_collection():
        registry.matching([*select, *ignore])  # a wrong code is an error even without a file
        for tree in discover([Path(path) for path in paths], exclude):
            own = settings.read(tree.root).values
            exclude_from(tree, own.get("exclude", ()))
            chosen = registry.matching(select or own.get("select", ["ALL"]))
            # As in ruff, a choice on the command line starts afresh.
            ignored = registry.matching([*ignore, *(() if select else own.get("ignore", ()))])
            rules = [rule for rule in chosen if rule not in ignored]
            is_unsafe = unsafe_fixes or own.get("unsafe-fixes", False)
            swaps = swap_kernels or own.get("swap-kernels", False)
            _rewrite(tree, rules, version, is_unsafe, swaps, report)
    if write:
        write_files(report)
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
    swap_kernels: bool,
    report: CodemodReport,
) -> None:
    sources, skipped = read_sources(tree, rules)
    if UNREADABLE in rules:
        report.findings += [finding for finding in skipped if finding.path in tree.targets]
    project = Project(tree.root, {path: source.text for path, source in sources.items()})
    groups = version_detection.groups(project, list(sources.values()), version)
    ages = {path: age for group in groups for path, age in group.ages.items()}
    swap_plan = plan_swap(tree, project) if swap_kernels else None
    fixer = Fixer(project, ages, rules, unsafe_fixes, swap_plan)
    _apply_rules(fixer, sources, [source for source in sources.values() if source.is_target])
    if OLD_FUNCTION in rules:
        _port(fixer, sources, tree)
    targets = [_whole(source) for source in sources.values() if source.is_target]
    _keep_one_finding([rule for rule in rules if rule.once], targets)
    report.add(targets, [ages[source.path] for source in targets])
    report.files += len(tree.targets.difference(tree.native))
    by_folder = _versions_by_folder(tree, ages, version)
    fix_extensions(tree, rules, project, by_folder, unsafe_fixes, report)
    ports_python = all(rule in rules for rule in registry.matching(["PY"]))
    for group in groups:
        report.records += version_records(
            group, sources, tree.named if version else [], ports_python
        )


def _versions_by_folder(
    tree: Tree, ages: dict[Path, versions.Age], version: versions.TorchVersion | None
) -> dict[Path, versions.TorchVersion]:
    """C++ is taken to be as old as the Python in its folder, or in the nearest one above it."""
    stated = (
        version or settings.read(tree.root).torch() or from_pin(tree.root) or from_readme(tree.root)
    )
    by_folder = {path.parent: age.torch for path, age in ages.items()}
    by_folder.setdefault(tree.root, stated or versions.TorchVersion())
    return by_folder


def _whole(source: Source) -> Source:
    if source.notebook and not source.notebook.is_whole(source.text):
        raise MigrateError(
            f"{source.path}: the rewrite would lose a cell or a magic, so nothing was written. "
            "Pass --exclude for this file, and please report it."
        )
    return source


def _keep_one_finding(rules: list[Rule], sources: list[Source]) -> None:
    for code in (rule.code for rule in rules):
        found = [finding for s in sources for finding in s.findings if finding.code == code]
        first = min(found, key=lambda finding: (not finding.notable, finding), default=None)
        for source in sources:
            source.findings = [f for f in source.findings if f.code != code or f is first]


def version_records(
    group: version_detection.Group, sources: dict[Path, Source], named: list[Path], ports: bool
) -> list[Rewrite]:
    """What later runs must know. A version that was given holds only for the `named` paths."""
    if not any(version_detection.hides_age(sources[p], age) for p, age in group.ages.items()):
        return []
    own = group.settings
    if named:
        common = Path(os.path.commonpath([p if p.is_dir() else p.parent for p in named]))
        own = settings.read(common) if common.is_relative_to(own.path.parent) else own
    ages = {
        path: replace(age, is_python_ported=True) if ports and sources[path].is_target else age
        for path, age in group.ages.items()
        if path.is_relative_to(own.path.parent)
    }
    data = own.recording(ages)
    return [] if data == own.data else [Rewrite(own.path, own.data, data)]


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


def read_sources(tree: Tree, rules: list[Rule]) -> tuple[dict[Path, Source], list[Finding]]:
    """The files that compile once their syntax is mended, and a finding for each other one."""
    decoded, skipped = [], []
    for path in tree.python:
        try:
            read = _read_notebook if path.suffix == ".ipynb" else Source.decode
            decoded.append(read(path, path.read_bytes(), path in tree.targets))
        except (OSError, SyntaxError, ValueError, LookupError, RecursionError) as error:
            cause = getattr(error, "strerror", None) or error
            advice = (
                "Save it again." if path.suffix == ".ipynb" else "Check its mode and coding line."
            )
            message = f"Skipped, since it cannot be read: {cause}. {advice}"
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
        for cell in source.notebook.skipped if source.notebook else ():
            message = "This cell is skipped, since it cannot be parsed. Mend it and run again."
            skipped.append(Finding(source.path, 1, 1, UNREADABLE.code, message, False, cell=cell))
    # What was not read may still call a class.
    tree.documents += {finding.path for finding in skipped if finding.path.suffix == ".ipynb"}
    return sources, skipped


def _read_notebook(path: Path, data: bytes, is_target: bool) -> Source:
    def parses(code: str) -> bool:
        return not mend_syntax(Source(path, b"", "utf-8", code + "\n", is_target))[1]

    encoding = "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
    notebook = Notebook.read(data.decode(encoding), parses)
    return Source(path, data, encoding, notebook.code, is_target, notebook=notebook)


def write_files(report: CodemodReport) -> None:
    """Replace all of the files or none, since a class and its callers belong together."""
    for source in report.changed:
        if source.path.suffix not in NATIVE and (error := syntax_error(source.text)):
            raise MigrateError(
                f"{source.path}: the rewrite does not compile ({error.msg}), so nothing was "
                "written. Pass --exclude for this file, and please report it."
            )
    rewrites = report.rewrites
    for rewrite in rewrites:
        if _bytes_of(rewrite.path) != rewrite.before:
            raise MigrateError(f"{rewrite.path}: changed during the run. Run the codemod again.")
    with cleaning_up_on_termination():
        try:
            _replace({rewrite.path: rewrite.after for rewrite in rewrites})
        except (MigrateError, KeyboardInterrupt):
            written = [rewrite for rewrite in rewrites if _bytes_of(rewrite.path) == rewrite.after]
            for rewrite in written:
                if rewrite.before is None:
                    rewrite.path.unlink()
            _replace({r.path: r.before for r in written if r.before is not None})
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
