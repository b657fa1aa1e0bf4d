"""Reads the versions of PyTorch that a README or a page on installing names."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from migrate.codemods.dating.pins import WHEEL, read_text
from migrate.codemods.versions import FIRST, NEWEST, TorchVersion, parse_release, spanning

_FILES = re.compile(r"(?i)(readme|install(ation)?)(\.(md|markdown|rst|txt))?")
_FOLDERS = ("", "doc", "docs", "readme")
_ADDRESS = re.compile(r"\]\(\S*\)|https?://\S+")
_RELEASE = r"v?(?:0\.[1-4]|[12]\.1?\d)(?:\.\d+|\.[x*])?(?![.]?\d|\s*%)"
_MENTION = re.compile(
    rf"""(?<![\w./-])(?:py)?torch
    [\s:(|-]{{0,6}}(?:versions?|ver\.?)?[\s:(]{{0,3}}
    (?P<operator>[=<>~]{{1,2}}|[≥≤]|at\ least)?\ ?
    (?P<releases>{_RELEASE}(?:\ ?(?:[,/~-]|,?\ ?or|,?\ ?and|to)\ ?{_RELEASE})*)
    (?P<or_newer>\ ?\+(?![a-z])|\)?,?\ \(?(?:or|and)\ (?:later|newer|higher|above|greater|up))?
    (?P<or_older>\ (?:or|and)\ (?:earlier|older|lower|below))?""",
    re.VERBOSE | re.IGNORECASE,
)
_DENIAL = re.compile(r"(?i)\b(not|no longer|\w+n't|incompatible|unsupported)\b")


def from_readme(folder: Path) -> TorchVersion | None:
    """The range that holds every version that is named, since prose may name several."""
    paths = [path for name in _FOLDERS for path in sorted((folder / name).glob("*"))]
    named = {
        path.relative_to(folder).as_posix(): found
        for path in paths
        if _FILES.fullmatch(path.name) and (found := list(_mentions(read_text(path))))
    }
    if not named:
        return None
    version = spanning(mention for found in named.values() for mention in found)
    return replace(version, reason=f"the version in {' and '.join(named)}", is_given=True)


def _mentions(text: str) -> Iterator[TorchVersion]:
    for wheel in WHEEL.finditer(text):
        yield TorchVersion(parse_release(wheel[1]), parse_release(wheel[1]))
    prose = re.sub(r"[\[\]`]|\*\*", "", _ADDRESS.sub("", text))
    for sentence in re.split(r"\n|[.;!] ", prose):
        for mention in _MENTION.finditer(sentence):
            if not _DENIAL.search(sentence, 0, mention.start()):
                yield _range(mention)


def _range(mention: re.Match[str]) -> TorchVersion:
    numbers = sorted(re.findall(r"\d+(?:\.\d+)+", mention["releases"]), key=parse_release)
    oldest, newest = parse_release(numbers[0]), parse_release(numbers[-1])
    if numbers[-1].count(".") == 1:
        newest = (*newest[:2], 99)
    operator = mention["operator"] or ""
    if operator in (">", ">=", "=>", "≥", "at least") or mention["or_newer"]:
        return TorchVersion(oldest, NEWEST)
    if operator in ("<", "<=", "≤") or mention["or_older"]:
        return TorchVersion(FIRST, newest)
    return TorchVersion(oldest, newest)
