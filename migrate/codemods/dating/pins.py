"""Reads the pin of torch in packaging files, as pip, conda and Poetry do."""

import ast
import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from migrate.codemods.versions import NEWEST, TorchVersion, just_before, parse_release, spanning

NUMBER = r"\d+(?:\.\d+){0,2}"
WHEEL = re.compile(rf"(?i)(?<![\w-])torch-({NUMBER})[^\s/]*\.whl")
_NAMES = ("torch", "pytorch", "pytorch-cpu", "pytorch-gpu")
_FILES = re.compile(
    r"(?i).*(requirements|constraints).*\.(txt|in)|(.*[-_.])?(env|environment|conda)([-_.].*)?\.ya?ml"
    r"|setup\.(py|cfg)|pyproject\.toml|Pipfile"
)
_INCLUDE = re.compile(r"(?:-[rc]\s*|--(?:requirement|constraint)[\s=]+)(?:file:)?(\S+)")
# `channel::pytorch=0.4.1=py36_0` and `pytorch 1.0`, which are not requirements to pip.
_CONDA = re.compile(rf"(?:[\w/-]+::)?([\w-]+)\s*([=<>!~\s]\s*=?\s*{NUMBER}[\w.*+,<>=!]*)")
_CLAUSE = re.compile(rf"([=<>~!^]*)\s*v?({NUMBER})([\w.*+]*)(?:=\w+)?")
# The marks of UTF-32 come first, since that of UTF-16 is the start of one.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def from_pin(folder: Path) -> TorchVersion | None:
    """The range that the packaging files in a folder ask for."""
    files = [path for path in sorted(folder.glob("*")) if _FILES.fullmatch(path.name)]
    pins = {}
    for path in [*files, *sorted(folder.glob("requirements/*.txt"))]:
        # The lines of one file are alternatives, for several platforms or Pythons.
        if found := [pin for pin in _pins_in(path, folder, {path}) if pin != TorchVersion()]:
            pins[path.name] = spanning(found)
    if not pins:
        return None
    oldest = max(pin.oldest for pin in pins.values())
    newest = min(pin.newest for pin in pins.values())
    version = TorchVersion(oldest, newest) if oldest <= newest else spanning(pins.values())
    return replace(version, reason=f"the pin in {' and '.join(pins)}", is_given=True)


def read_text(path: Path) -> str:
    """A file's text, by its byte order mark. Empty for a link, or a file that cannot be read."""
    try:
        data = path.read_bytes() if path.is_file() and not path.is_symlink() else b""
    except OSError:
        return ""
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8-sig")
    return "\n".join(data.decode(encoding, errors="replace").splitlines())


def _pins_in(path: Path, folder: Path, seen: set[Path]) -> Iterator[TorchVersion]:
    text = read_text(path)
    if path.suffix == ".toml" or path.name == "Pipfile":
        yield from _toml_pins(text)
        return
    text = re.sub(r"(?m)(^|\s)#.*", "", text).replace("\\\n", " ")
    for line in _strings(text) if path.suffix == ".py" else text.splitlines():
        line = re.sub(r"^(- +|install_requires\s*[=:]\s*)", "", line.strip()).strip("\"'")
        if include := _INCLUDE.fullmatch(line):
            other = (path.parent / include[1]).resolve()
            if other not in seen and other.is_relative_to(folder.resolve()):
                seen.add(other)
                yield from _pins_in(other, folder, seen)
        else:
            yield from _requirement(line)


def _strings(code: str) -> Iterator[str]:
    """The lines of each string in `setup.py`, which may be Python 2 and so is not parsed."""
    for found in re.finditer(r"(?s:('''|\"\"\").*?\1)|(['\"]).*?\2", code):
        with suppress(SyntaxError, ValueError):
            yield from (
                ast.literal_eval(found[0]).splitlines() if "torch" in found[0].lower() else ()
            )


def _toml_pins(text: str) -> Iterator[TorchVersion]:
    if "torch" not in text.lower():
        return
    import tomlkit

    try:
        pending: list[object] = [tomlkit.parse(text).unwrap()]
    except (ValueError, tomlkit.exceptions.TOMLKitError):
        return
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
            for item in value:
                yield from _requirement(item) if isinstance(item, str) else ()
        elif isinstance(value, dict):
            pending += value.values()
            for name, constraint in value.items():
                yield from _constraints(constraint) if _is_torch(name) else ()


def _constraints(value: object) -> Iterator[TorchVersion]:
    """What Poetry or Pipenv has after `torch =`."""
    if isinstance(value, list):
        for item in value:
            yield from _constraints(item)
    elif isinstance(value, dict):
        yield from _constraints([value.get(key) for key in ("version", "url", "file", "path")])
    elif isinstance(value, str) and WHEEL.search(value):
        yield from _requirement(value)
    elif isinstance(value, str) and _CLAUSE.match(value):
        yield from map(_range, value.split("||"))


def _requirement(line: str) -> Iterator[TorchVersion]:
    if "torch" not in line.lower():
        return
    if wheel := WHEEL.search(line):
        yield _range(wheel[1])
        return
    try:
        # Options such as `--hash` are pip's own, and a marker is for another machine than this.
        requirement = Requirement(re.split(r"\s--?[a-z]|;", line)[0])
    except InvalidRequirement:
        if (conda := _CONDA.match(line)) and _is_torch(conda[1]):
            yield _range(conda[2] if conda[2][0] != " " else conda[2].strip(), bare="=")
        return
    if _is_torch(requirement.name):
        yield _range(str(requirement.specifier))


def _is_torch(name: str) -> bool:
    return canonicalize_name(name) in _NAMES


def _range(specifiers: str, bare: str = "==") -> TorchVersion:
    """`bare` is the operator that a version without one has."""
    oldest, newest = TorchVersion().oldest, NEWEST
    for written, number, rest in _CLAUSE.findall(specifiers):
        operator, release, parts = written or bare, parse_release(number), number.count(".") + 1
        if operator == "!=":
            continue
        if operator not in ("<", "<="):
            oldest = max(oldest, release)
        if operator == "<":
            newest = min(newest, just_before(release))
        elif operator in (">", ">="):
            continue
        elif operator == "^" and release[0] == 0:
            newest = min(newest, (*release[:2], 99))
        elif operator == "^" or (operator == "~=" and parts == 2) or (parts == 1 and "*" in rest):
            newest = min(newest, just_before((release[0] + 1, 0, 0)))
        elif "*" in rest or operator in ("~", "~=") or (operator == "=" and parts < 3):
            newest = min(newest, (*release[:2], 99))
        else:
            newest = min(newest, release)
    return TorchVersion(min(oldest, newest), newest)
