"""Decides which PyTorch and Python each file was written for: by the evidence in dating/."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from migrate.codemods import settings
from migrate.codemods.dating.clues import WORDS, Clue, Clues, clues_in
from migrate.codemods.dating.history import last_commit
from migrate.codemods.dating.pins import from_pin
from migrate.codemods.dating.readme import from_readme
from migrate.codemods.index.project import Project
from migrate.codemods.python2 import decision
from migrate.codemods.settings import Settings
from migrate.codemods.source import Source
from migrate.codemods.versions import END_OF_EARLY, Age, Python, TorchVersion
from migrate.errors import MigrateError

_MAY_READ_SCALAR = re.compile(r"\bdata\b")


@dataclass
class Group:
    """Files that were written together: those under one pin, or one file of settings."""

    settings: Settings
    ages: dict[Path, Age]


def groups(project: Project, sources: list[Source], given: TorchVersion | None) -> list[Group]:
    @cache
    def home(folder: Path) -> Path:
        own = settings.read(folder)
        if own.options and folder != project.root:
            raise MigrateError(
                f"{os.path.relpath(own.path)}: `{own.options[0]}` holds for a whole project. "
                f"Move it to the settings in {os.path.relpath(project.root)}{os.sep}."
            )
        is_home = folder == project.root or own.tells_the_age or from_pin(folder)
        return folder if is_home else home(folder.parent)

    by_home: dict[Path, list[Source]] = defaultdict(list)
    for source in sources:
        by_home[home(source.path.parent)].append(source)
    found = []
    for folder, members in by_home.items():
        if any(source.is_target for source in members):
            own = settings.read(folder)
            known = given or own.torch() or from_pin(folder) or TorchVersion()
            is_settled = known.is_exact or bool(own.torch() and not given)
            ages = _detect(project, folder, members, known, is_settled)
            ages = {s.path: _as_recorded(project, s, ages[s.path], own, given) for s in members}
            found.append(Group(own, ages))
    return found


def _as_recorded(
    project: Project, source: Source, age: Age, own: Settings, given: TorchVersion | None
) -> Age:
    torch = given or own.torch(source.path) or age.torch
    if not (recorded := own.python(source.path)) or source.was_python_2:
        return replace(age, torch=torch)
    # A file that was added later may be in a syntax that no rewrite produces.
    is_new = recorded[0] is not Python.THREE and decision.has_syntax_of_3(project, source)
    return Age(torch, Python.THREE) if is_new else Age(torch, *recorded)


def _detect(
    project: Project, folder: Path, sources: list[Source], known: TorchVersion, is_settled: bool
) -> dict[Path, Age]:
    """Notebooks come and go, so each is dated by itself, and none dates the files beside it."""
    words = () if is_settled else WORDS
    telling = {path for word in words for path in project.mentions(word)}
    # Not in workers: they would throw away the trees that the rules need next.
    clues = {
        s.path: clues_in(project, s)
        for s in filter(_tells_the_age, sources)
        if s.history or s.path in telling or (not is_settled and _MAY_READ_SCALAR.search(s.text))
    }
    files = [source for source in sources if not source.notebook]
    shared = [clues[source.path] for source in files if source.path in clues]
    described = None if known.is_given else from_readme(folder)
    commit = None if is_settled else last_commit(folder)

    def version_from(found: list[Clues], is_committed: bool) -> TorchVersion:
        if is_settled:
            return known
        start = described if described and not _contradicts(found, described) else known
        if commit and is_committed:
            hint = Clue(commit.newest, f"the last commit to the code, on {commit.day}")
            found = [*found, Clues([], [], [hint], wraps_in_variable=False)]
        return _narrowed(start, found)

    torch, uncommitted = version_from(shared, True), version_from(shared, False)
    pythons = decision.pythons(project, files, torch)
    ages = {
        path: Age(torch if commit and path in commit.files else uncommitted, python)
        for path, python in pythons.items()
    }
    for source in sources:
        if source.notebook:
            own = [clues[source.path]] if source.path in clues else []
            is_committed = bool(commit and source.path in commit.files)
            version = version_from(own, is_committed)
            if not (version.is_current or (torch.is_current and version.is_old)):
                version = version_from([*shared, *own], is_committed)
            is_2 = source.notebook.python == 2 or decision.shows_python_2(project, source)
            ages[source.path] = Age(version, Python.TWO if is_2 else Python.THREE)
    return ages


def _contradicts(clues: list[Clues], described: TorchVersion) -> bool:
    """Whether the code cannot be for the version that a README names, which may be stale."""
    if any(clue.release > described.newest for found in clues for clue in found.oldest):
        return True
    return described.oldest >= END_OF_EARLY and any(found.newest for found in clues)


def hides_age(source: Source, age: Age) -> bool:
    """Whether a later run might date the rewritten file otherwise."""
    if not source.is_changed:
        return False
    if age.torch.is_past or age.python is not Python.THREE:
        return True
    before = source.data.decode(source.encoding)
    has_new_clue = any(source.text.count(word) > before.count(word) for word in WORDS)
    return has_new_clue and not age.torch.is_current


def _tells_the_age(source: Source) -> bool:
    """A converted model or an ignored file, such as our recorder, is no part of the old code."""
    return not source.suppresses("any rule")


def _narrowed(known: TorchVersion, clues: list[Clues]) -> TorchVersion:
    lower = max((c for found in clues for c in found.oldest), default=None, key=lambda c: c.release)
    oldest = max(known.oldest, lower.release) if lower else known.oldest
    oldest = min(oldest, known.newest)
    uppers = [clue for found in clues for clue in found.newest]
    uppers += [clue for found in clues for clue in found.hints if clue.release >= oldest]
    uppers.sort()
    newest = min([known.newest, *(clue.release for clue in uppers if clue.release >= oldest)])
    reasons = [known.reason] if known.is_given else []
    reasons += [lower.what] if lower and oldest > known.oldest else []
    reasons += [uppers[0].what] if uppers and uppers[0].release < known.newest else []
    if uppers and uppers[0].release < oldest:  # half ported, so either age may hold
        oldest = max(known.oldest, (*uppers[0].release[:2], 0))
    is_early = bool(uppers) and uppers[0].release < END_OF_EARLY
    looks_old = is_early or any(found.wraps_in_variable for found in clues)
    if looks_old and not reasons:
        reasons = ["it uses `Variable`"]
    reason = " and ".join(reasons) or known.reason
    return replace(known, oldest=oldest, newest=newest, reason=reason, looks_old=looks_old)
