"""What the command tells the script's process, and what comes back."""

import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from migrate.audit.remedies import Remedy
from migrate.audit.syntax import Key
from migrate.codemods.versions import Age


@dataclass(frozen=True)
class Plan:
    log: Path
    ages: Mapping[Path, Age]  # of the files that may be edited
    other_age: Age
    ignored: frozenset[str]  # codes of rules
    unsafe_fixes: bool
    steps: int | None


class Site(NamedTuple):
    path: Path
    line: int
    node: int  # its index in the order of `ast.walk`


class Sighting(NamedTuple):
    """A habit that showed at a site."""

    habit: str
    code: str
    message: str
    remedies: tuple[Remedy, ...]
    # The release that the code must predate for the old meaning to hold, if that is open.
    doubt: str | None = None
    error: str | None = None  # what the site raises as it stands
    if_open: bool = True  # worth a finding even if the doubt stays


class Visit(NamedTuple):
    """What one or more visits to a site showed."""

    site: Site
    sightings: tuple[Sighting, ...] = ()
    harmless: frozenset[str] = frozenset()  # the habits whose edits would not change this visit
    tensors: frozenset[Key] = frozenset()
    has_receiver: bool = False
    is_for_maker: bool = False  # a call of the layer that the site made


class Aftermath(NamedTuple):
    """A habit that showed only later, as in the backward pass. Its edit suits every visit."""

    site: Site
    sighting: Sighting
    has_receiver: bool


class Proof(NamedTuple):
    """A file did what no release can do from this one on."""

    path: Path
    release: str


class Crash(NamedTuple):
    path: Path
    line: int
    error: str
    sighting: Sighting | None


class LastStep(NamedTuple):
    """The run took as many steps as it was given."""

    steps: int


Record = Visit | Aftermath | Proof | Crash | LastStep


def append(log: Path, record: Record) -> None:
    """Add a record in one write, since the script may fork or be killed."""
    with open(log, "ab", buffering=0) as file:
        file.write(pickle.dumps(record))


def read(log: Path) -> Iterator[Record]:
    with open(log, "rb") as file:
        while file.peek(1):
            yield pickle.load(file)
