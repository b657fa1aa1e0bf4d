"""A project's settings, in `migrate.toml` or under `[tool.migrate]` in `pyproject.toml`.

Rewritten code no longer shows its age, so a run that changes code records there what it assumed.
"""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from migrate.codemods import versions
from migrate.codemods.editing.spans import Edit, with_line_ends_of
from migrate.codemods.versions import Age, Python, TorchVersion
from migrate.errors import MigrateError

FORMAT_VERSION = 1
FILE = "migrate.toml"
_HEADER = """\
# What `migrate codemod` took this code to be written for, which the rewritten code no longer
# shows. Delete these versions when the port is done, or new code will be taken for old.
"""
_PYTHONS = {python.value.removeprefix("Python "): python for python in Python}
_OF_AGE = {"from-torch": str, "looks-old": bool, "from-python": str, "python-ported": bool}
_OF_RUN = {
    "select": list,
    "ignore": list,
    "exclude": list,
    "unsafe-fixes": bool,
    "swap-kernels": bool,
}
_KINDS = {str: "text in quotes", bool: "true or false", list: "a list of texts", int: "a number"}


@dataclass(frozen=True)
class Settings:
    path: Path
    data: bytes | None = None  # None if there is no such file yet
    values: Mapping[str, Any] = field(default_factory=dict)

    @property
    def tells_the_age(self) -> bool:
        return "from-torch" in self.values or "from-python" in self.values

    @property
    def options(self) -> list[str]:
        return [key for key in _OF_RUN if key in self.values]

    def _of(self, file: Path | None) -> dict[str, Any]:
        name = file and file.relative_to(self.path.parent).as_posix()
        return {**self.values, **self.values.get("files", {}).get(name, {})}

    def torch(self, file: Path | None = None) -> TorchVersion | None:
        values = self._of(file)
        version = versions.from_range(values.get("from-torch", ""), f"set in {self.path.name}")
        return version and replace(version, looks_old=values.get("looks-old", False))

    def python(self, file: Path) -> tuple[Python, bool] | None:
        """The file's Python, and whether an earlier run has ported it."""
        values = self._of(file)
        if "from-python" not in values:
            return None
        return _PYTHONS[values["from-python"]], values.get("python-ported", False)

    def recording(self, ages: Mapping[Path, Age]) -> bytes:
        """The file's bytes with these ages in it, and the rest of it as it was."""
        folder = self.path.parent
        written = {path.relative_to(folder).as_posix(): _spelled(a) for path, a in ages.items()}
        usual = {
            key: Counter(age[key] for age in written.values()).most_common(1)[0][0]
            for key in _OF_AGE
        }
        files = {name: dict(age.items() - usual.items()) for name, age in sorted(written.items())}
        wanted = {
            "version": FORMAT_VERSION,
            **usual,
            "files": {n: a for n, a in files.items() if a},
        }
        old = _HEADER if self.data is None else self.data.decode("utf-8")
        bare = old.removeprefix("\ufeff")
        # Among dotted keys or in an inline table, a header of its own would take in what follows.
        text = self._with(bare, wanted, inline=False) or self._with(bare, wanted, inline=True)
        if not text:
            raise MigrateError(
                f"{os.path.relpath(self.path)}: the versions cannot be recorded without changing "
                "its other keys, so nothing was written. Put the settings under a "
                f"`[tool.migrate]` header of their own, or into {FILE}."
            )
        (new,) = with_line_ends_of(old, [Edit(0, 0, text)])
        return new.text.encode("utf-8-sig" if old.startswith("\ufeff") else "utf-8")

    def _with(self, old: str, wanted: Mapping[str, object], *, inline: bool) -> str:
        """The text with these settings; empty if the result would be read in any other way."""
        import tomlkit

        document = tomlkit.parse(old)
        meant = document.unwrap()
        try:
            for root in (document, meant):
                table = root if self.path.name == FILE else root["tool"]["migrate"]
                for key, value in wanted.items():
                    if not value:
                        table.pop(key, None)
                    elif value != self.values.get(key):
                        is_table = key == "files" and root is document
                        table[key] = _files(value, inline) if is_table else value
            new = tomlkit.dumps(document)
            return new if tomlkit.parse(new).unwrap() == meant else ""
        except (ValueError, tomlkit.exceptions.TOMLKitError):
            return ""


def _spelled(age: Age) -> dict[str, Any]:
    return {
        "from-torch": versions.spell_range(age.torch),
        "looks-old": age.torch.is_old and not replace(age.torch, looks_old=False).is_old,
        "from-python": age.python.value.removeprefix("Python "),
        "python-ported": age.is_python_ported and age.python is not Python.THREE,
    }


def _files(files: Any, inline: bool) -> Any:
    import tomlkit

    table = tomlkit.inline_table() if inline else tomlkit.table()
    for name, age in files.items():
        table[name] = tomlkit.inline_table()
        table[name].update(sorted(age.items()))
    return table


def read(folder: Path) -> Settings:
    """A folder's own settings, which may be none."""
    for path in (folder / FILE, folder / "pyproject.toml"):
        if path.is_symlink() and path.name == FILE:
            raise MigrateError(f"{os.path.relpath(path)}: it is a link. Put the file itself there.")
        data = path.read_bytes() if path.is_file() and not path.is_symlink() else None
        if data is None or (path.name != FILE and b"migrate" not in data):
            continue
        import tomlkit

        try:
            values = tomlkit.parse(data.decode("utf-8-sig")).unwrap()
            if path.name != FILE:
                values = values.get("tool", {}).get("migrate")
            if values is not None:
                _check(values, {**_OF_AGE, **_OF_RUN, "version": int, "files": dict})
                return Settings(path, data, values)
        except (ValueError, tomlkit.exceptions.TOMLKitError) as error:
            cause = "it is not saved as UTF-8" if isinstance(error, UnicodeError) else error
            raise MigrateError(f"{os.path.relpath(path)}: {cause}. Mend the file.") from error
    return Settings(folder / FILE)


def _check(values: Any, kinds: Mapping[str, type]) -> None:
    if not isinstance(values, dict):
        raise ValueError(f"{values!r} stands where a table of settings belongs")
    if isinstance(version := values.get("version"), int) and version > FORMAT_VERSION:
        raise ValueError(f"it has version {version}, which needs a newer t7-migrate")
    for key, value in values.items():
        if key not in kinds:
            raise ValueError(f"there is no setting `{key}`, only {', '.join(kinds)}")
        parts = value if isinstance(value, list) else ()
        if type(value) is not kinds[key] or not all(isinstance(part, str) for part in parts):
            raise ValueError(f"`{key}` must be {_KINDS.get(kinds[key], 'a table')}")
    if not versions.from_range(values.get("from-torch", "any"), ""):
        raise ValueError('`from-torch` must be like "0.4.1", "0.2 to 0.3" or "0.3 or older"')
    if values.get("from-python", "3") not in _PYTHONS:
        raise ValueError('`from-python` must be "2", "3" or "2 or 3"')
    for own in values.get("files", {}).values():
        _check(own, _OF_AGE)
