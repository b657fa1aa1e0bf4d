"""Asks git when the code last changed. It cannot be for a release that came later."""

import os
import subprocess
from dataclasses import dataclass
from datetime import date, datetime, timezone
from pathlib import Path

from migrate.codemods.versions import Release, just_before, parse_release

# When each could first be installed. 1.0 had a preview that many people used.
_PUBLISHED = {
    "0.2": date(2017, 8, 6),
    "0.3": date(2017, 12, 4),
    "0.4": date(2018, 4, 24),
    "0.4.1": date(2018, 7, 26),
    "1.0": date(2018, 10, 2),
    "1.1": date(2019, 4, 30),
    "1.2": date(2019, 8, 8),
    "1.3": date(2019, 10, 10),
    "1.4": date(2020, 1, 15),
    "1.5": date(2020, 4, 21),
    "1.6": date(2020, 7, 28),
    "1.7": date(2020, 10, 27),
    "1.8": date(2021, 3, 4),
    "1.9": date(2021, 6, 15),
    "1.10": date(2021, 10, 21),
    "1.11": date(2022, 3, 10),
    "1.12": date(2022, 6, 28),
    "1.13": date(2022, 10, 28),
    "2.0": date(2023, 3, 15),
}
# An earlier commit had a wrong clock, or is not about PyTorch.
_FIRST_DAY = date(2016, 9, 1)
_CODE = (":(glob)**/*.py", ":(glob)**/*.ipynb")


@dataclass(frozen=True)
class LastCommit:
    day: date
    newest: Release  # that there was on that day
    files: frozenset[Path]  # those in git; the day says nothing of the others


def last_commit(folder: Path) -> LastCommit | None:
    """The last commit to the code in a folder. None without git, or if it is too late to tell."""
    stamp = _git(folder, "rev-list", "--max-count=1", "--timestamp", "HEAD", "--", *_CODE)
    if not stamp or len(stamp.split()[0]) > 10:
        return None
    day = datetime.fromtimestamp(int(stamp.split()[0]), timezone.utc).date()
    upcoming = next((name for name, published in _PUBLISHED.items() if day < published), None)
    if day < _FIRST_DAY or not upcoming:
        return None
    names = _git(folder, "ls-tree", "-rz", "--name-only", "HEAD").split(b"\0")
    files = frozenset(folder / os.fsdecode(name) for name in names)
    return LastCommit(day, just_before(parse_release(upcoming)), files)


def _git(folder: Path, *arguments: str) -> bytes:
    """Only for commands that read objects: those run no program that the repository names."""
    # A hook's own variables would point git at another repository.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    environment |= {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=environment, capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        return b""
    return done.stdout
