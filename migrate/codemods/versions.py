"""Which PyTorch and which Python some code was written for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from migrate.codemods.changes import Change
from migrate.errors import MigrateError

Release = tuple[int, int, int]

FIRST: Release = (0, 1, 0)
END_OF_EARLY: Release = (1, 5, 0)  # the first release without old-style Functions and Python 2
CURRENT: Release = (2, 0, 0)
NEWEST: Release = (99, 0, 0)
ASK_FOR_VERSION = "Pass --from-torch, or state it here."
PACKAGING_FILES = ("setup.py", "setup.cfg", "pyproject.toml")
_NUMBER = r"\d+(?:\.\d+){0,2}"


class Python(Enum):
    TWO = "Python 2"
    EITHER = "Python 2 or 3"
    THREE = "Python 3"


@dataclass(frozen=True)
class TorchVersion:
    """The range of releases that the code may have been written for, ends included."""

    oldest: Release = FIRST
    newest: Release = NEWEST
    reason: str = "nothing in the code shows its age"
    is_given: bool = False  # by the user or a pin, rather than guessed from the code
    looks_old: bool = False

    def before(self, release: str) -> bool | None:
        """Whether the code predates a change made in `release`; None if that is open."""
        change = parse_release(release)
        if self.newest < change:
            return True
        return False if self.oldest >= change or self.is_current else None

    def predates(self, change: Change) -> bool | None:
        """Whether the code was written before a change; None if that is open."""
        if _spell((*self.oldest[:2], 0)) == _spell((*self.newest[:2], 0)) == change.lapsed_in:
            return False
        return self.before(change.release)

    @property
    def is_current(self) -> bool:
        """Whether the code is past the early releases, and nothing ties it to 1.x."""
        return self.oldest >= END_OF_EARLY and self.newest >= CURRENT

    @property
    def is_exact(self) -> bool:
        """Whether the code could add nothing to it."""
        return self.is_current or self.oldest[:2] == self.newest[:2]

    @property
    def is_old(self) -> bool:
        """Whether the code has the habits of the early releases."""
        return self.newest < END_OF_EARLY or (self.looks_old and self.oldest < END_OF_EARLY)

    @property
    def is_past(self) -> bool:
        """Whether something shows that the code is not for today's releases."""
        return self.is_old or self.newest < CURRENT

    def __str__(self) -> str:
        oldest, newest = _spell(self.oldest), _spell(self.newest)
        if self.newest == NEWEST:
            return "of unknown version" if self.oldest == FIRST else f"{oldest} or newer"
        if oldest == newest:
            return oldest
        return f"{newest} or older" if self.oldest == FIRST else f"{oldest} to {newest}"


@dataclass(frozen=True)
class Age:
    torch: TorchVersion = TorchVersion()
    python: Python = Python.THREE
    is_python_ported: bool = False  # an earlier run made the rewrites that Python 2 calls for


def parse_release(text: str) -> Release:
    major, minor, patch, *_ = [*map(int, text.split(".")), 0, 0]
    return major, minor, patch


def just_before(release: Release) -> Release:
    major, minor, patch = release
    if patch:
        return major, minor, patch - 1
    return (major, minor - 1, 99) if minor else (0, 4, 99) if major == 1 else (major - 1, 13, 99)


def _spell(release: Release) -> str:
    return ".".join(map(str, release[:2] if release[2] in (0, 99) else release))


def from_option(text: str) -> TorchVersion:
    match = re.fullmatch(r"v?(\d+\.\d+(?:\.\d+)?)(?:[.+_a-z][\w.+]*)?", text.strip())
    if not match:
        raise MigrateError(f"--from-torch {text}: not a version. Give one such as 0.3 or 0.4.1.")
    release = parse_release(match[1])
    # `0.4` may mean either release of that line, and they differ.
    newest = release if match[1].count(".") == 2 else (*release[:2], 99)
    return TorchVersion(release, newest, "given with --from-torch", is_given=True)


def from_range(text: str, reason: str) -> TorchVersion | None:
    """Read what `spell_range` wrote, or one version."""
    ends = re.fullmatch(rf"any|({_NUMBER})(?: (or older|or newer)| to ({_NUMBER}))?", text.strip())
    if not ends:
        return None
    first, side, last = ends[1], ends[2], ends[3] or ends[1]
    oldest = parse_release(first) if first and side != "or older" else FIRST
    newest = parse_release(last) if last and side != "or newer" else NEWEST
    if newest != NEWEST and last.count(".") < 2:
        newest = (*newest[:2], 99)
    return TorchVersion(oldest, newest, reason, is_given=True) if oldest <= newest else None


def spell_range(version: TorchVersion) -> str:
    """Unlike `str`, this tells 0.4.0 from all of 0.4."""
    oldest, newest = _spell(version.oldest), _spell(version.newest)
    if version.newest == NEWEST:
        return "any" if version.oldest == FIRST else f"{oldest} or newer"
    newest += ".0" if version.newest[2] == 0 else ""
    if version.oldest == version.newest or oldest == newest:
        return newest
    return f"{newest} or older" if version.oldest == FIRST else f"{oldest} to {newest}"


def spanning(versions: Iterable[TorchVersion]) -> TorchVersion:
    """The narrowest range that holds them all."""
    ends = [end for version in versions for end in (version.oldest, version.newest)]
    return TorchVersion(min(ends), max(ends))
