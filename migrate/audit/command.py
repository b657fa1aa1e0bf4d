"""The steps of an audit: read the project, run the script, judge each site, edit and write."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from migrate import codemods
from migrate.audit import records, verdicts
from migrate.audit.mending import mend
from migrate.audit.records import Crash, LastStep, Plan, Record
from migrate.audit.report import AuditReport, Note, Stop
from migrate.audit.verdicts import Verdict
from migrate.codemods import registry, runner, settings, version_detection, versions
from migrate.codemods.discovery import discover, exclude_from, project_root
from migrate.codemods.fixer import Fixer
from migrate.codemods.index.project import Project
from migrate.codemods.report import CodemodReport, Mode
from migrate.codemods.versions import Age, TorchVersion
from migrate.errors import MigrateError
from migrate.support.terminal import one_line, plain_console

# `-c` puts the working directory first, where the user's modules would hide ours.
_START = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "from migrate.audit.running.main import main; main(*sys.argv[1:])"
)
_STDERR = 2
_SECONDS_TO_END = 10  # for a script that saves its work on Ctrl-C


def audit(
    script: Path,
    arguments: Sequence[str],
    *,
    from_torch: str | None = None,
    write: bool = False,
    unsafe_fixes: bool = False,
    steps: int | None = None,
) -> AuditReport:
    """Run a script, and mend what the run shows. Only with `write` is the project changed."""
    if not script.is_file() or script.suffix == ".ipynb":
        raise MigrateError(f"{script}: not a Python script. Give the .py file that you would run.")
    given = versions.from_option(from_torch) if from_torch else None
    path, here = script.resolve(), Path.cwd().resolve()
    (tree,) = discover([project_root(path if path.is_relative_to(here) else here)], ())
    own = settings.read(tree.root).values
    exclude_from(tree, own.get("exclude", ()))
    sources, _ = runner.read_sources(tree, registry.all_rules())
    project = Project(tree.root, {path: source.text for path, source in sources.items()})
    groups = version_detection.groups(project, list(sources.values()), given)
    ages = {path: age for group in groups for path, age in group.ages.items()}
    version = _version_of(path, ages, given, tree.root)
    # A file whose syntax had to be mended does not run as it is.
    editable = {
        p: age for p, age in ages.items() if sources[p].is_target and not sources[p].history
    }
    plan = partial(
        Plan,
        ages=editable,
        other_age=Age(version),
        ignored=_ignored(own.get("select", ["ALL"]), own.get("ignore", ())),
        unsafe_fixes=unsafe_fixes or own.get("unsafe-fixes", False),
        steps=steps,
    )
    status, seen = _run(script, arguments, plan)

    decided, by_path = [], defaultdict(list)
    for verdict in verdicts.decide(seen, editable):
        if verdict.obstacle is None:
            by_path[verdict.site.path].append(verdict)
        else:
            decided.append(verdict)
    fixer = Fixer(project, ages, (), unsafe_fixes)
    for file, mendable in by_path.items():
        decided += mend(fixer, sources[file], mendable)
    changes = CodemodReport(Mode.WRITE if write else Mode.DIFF)
    changes.changed = [sources[file] for file in sorted(by_path) if sources[file].is_changed]
    for source in sources.values():
        source.is_target &= source.path in editable
    for group in groups:
        changes.records += runner.version_records(group, sources, [], ports=False)

    stop = _crash(seen, tree.root, from_torch) or _first_to_raise(decided, write)
    if write:
        runner.write_files(changes)
    ended_after = next((record.steps for record in seen if isinstance(record, LastStep)), None)
    return AuditReport(
        version, changes, sorted(set(map(_note, decided))), stop, status, ended_after
    )


def _version_of(
    script: Path, ages: dict[Path, Age], given: TorchVersion | None, root: Path
) -> TorchVersion:
    """The script's version, or for a script from elsewhere that of the project's top files."""
    if given:
        return given
    nearest = script if script in ages else min(ages, key=lambda p: len(p.parts), default=None)
    version = ages[nearest].torch if nearest else TorchVersion()
    if version.is_current and version.is_given:
        raise MigrateError(
            f"{os.path.relpath(root)}: {version.reason} is PyTorch {version}, so no call would "
            "differ. Give the old version with --from-torch."
        )
    if version.is_current:
        advice = f"{version.reason}. If the code is older, pass --from-torch"
        return replace(version, reason=advice)
    return version


def _ignored(select: Sequence[str], ignore: Sequence[str]) -> frozenset[str]:
    chosen, ignored = registry.matching(select), registry.matching(ignore)
    return frozenset(r.code for r in registry.all_rules() if r not in chosen or r in ignored)


def _run(
    script: Path, arguments: Sequence[str], plan: Callable[[Path], Plan]
) -> tuple[int, list[Record]]:
    plain_console(stderr=True).print(
        f"Running {one_line(script)}. This executes your code, with all of its effects."
    )
    with tempfile.TemporaryDirectory() as scratch:
        log, orders = Path(scratch, "log"), Path(scratch, "plan")
        log.touch()
        orders.write_bytes(pickle.dumps(plan(log)))
        command = [sys.executable, "-c", _START, str(orders), str(script), *arguments]
        # The report has stdout to itself.
        with subprocess.Popen(command, stdout=_STDERR) as process:
            status = _wait(process)
        return status, list(dict.fromkeys(records.read(log)))


def _wait(process: subprocess.Popen[bytes]) -> int:
    """The script's exit status. Ctrl-C ends the script alone, so that what it showed is kept."""
    try:
        return process.wait()
    except KeyboardInterrupt:
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            process.wait(_SECONDS_TO_END)
        process.kill()
        return process.wait()


def _note(verdict: Verdict) -> Note:
    site, sighting = verdict.site, verdict.sighting
    message = f"{sighting.message} {verdict.obstacle or ''}".rstrip()
    return Note(site.path, site.line, sighting.code, message, fixed=verdict.obstacle is None)


def _first_to_raise(decided: list[Verdict], write: bool) -> Stop | None:
    """Where the files, as the audit leaves them, raise without the old meaning."""
    raising = [v for v in decided if v.sighting.error and not (write and v.obstacle is None)]
    first = min(raising, key=lambda verdict: verdict.order, default=None)
    return Stop(_note(first), first.sighting.error or "", ended_the_run=False) if first else None


def _crash(seen: list[Record], root: Path, from_torch: str | None) -> Stop | None:
    crash = next((record for record in seen if isinstance(record, Crash)), None)
    if crash is None:
        return None
    return Stop(_explained(crash, root, from_torch), crash.error, ended_the_run=True)


def _explained(crash: Crash, root: Path, from_torch: str | None) -> Note:
    """The habit that the run saw there, or else what the codemod's rules say of the line."""
    if crash.sighting:
        return Note(crash.path, crash.line, crash.sighting.code, crash.sighting.message)
    if crash.path.suffix == ".py" and crash.path.is_relative_to(root):
        for finding in codemods.run([crash.path], from_torch=from_torch).findings:
            # The NUM rules are about code that still runs.
            is_there = (finding.path, finding.line) == (crash.path, crash.line)
            if is_there and not finding.code.startswith("NUM"):
                advice = " Run `migrate codemod --write`." if finding.fixed else ""
                return Note(crash.path, crash.line, finding.code, finding.message + advice)
    return Note(crash.path, crash.line, None, crash.error.partition("\n")[0])
