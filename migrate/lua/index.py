"""Which file defines which class or global. Nothing is run or parsed, so a large repo is quick."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from migrate.errors import MigrateError

PASSES = ("forward", "updateOutput", "backward", "updateGradInput", "accGradParameters")
_STRING = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_COMMENT = re.compile(rf"--\[(=*)\[.*?\]\1\]|--[^\n]*|({_STRING}|\[(=*)\[.*?\]\3\])", re.DOTALL)
_CLASS = re.compile(r"""\btorch\s*\.\s*class\s*\(?\s*(?:["']|\[\[)([\w.]+)""")
_FUNCTION = re.compile(r"(?m)^[ \t]*function +([\w.:]+)")
_ASSIGNED = re.compile(r"(?m)^(?:_G\.)?([\w.]+) *=(?!=)")
# A pass that is assigned, or declared for a name that may be anything.
_PASS = re.compile(
    rf"(?:function +([\w.]+)[.:]|(?<![\w.])([\w.]+)\.|[\])]\.)(?:{'|'.join(PASSES)})\b"
    r"(?(1)| *=(?!=))"
)
_NAMES_A_PASS = re.compile("|".join(PASSES))
_OWN_CLASS = re.compile(r"\b(\w+)(?: *, *\w+)? *=\s*(?:torch\s*\.\s*)?class\w*\b")
_ALIAS = re.compile(
    r"""(?m)^local +(\w+) *= *(?:torch\.getmetatable\W+)?((?:nn|cudnn)\.\w+)['")]* *$"""
)


def code_of(path: Path) -> str:
    """A file's text without its comments. Lines keep their numbers."""
    text = path.read_text("latin-1").removeprefix("\xef\xbb\xbf")
    return _COMMENT.sub(lambda found: found[2] or "\n" * found[0].count("\n"), text)


def are_alike(paths: Iterable[Path]) -> bool:
    """Whether files differ only in layout and comments."""
    return len({" ".join(code_of(path).split()) for path in paths}) < 2


@dataclass
class Index:
    folders: list[Path]
    # For each kind (class, global, module) and name, the files.
    names: dict[str, dict[str, list[Path]]] = field(default_factory=dict)
    # All the Lua files, and those that the user has named one by one.
    files: list[Path] = field(default_factory=list)
    named: list[Path] = field(default_factory=list)
    # The files that may redefine a pass of a stock class.
    patching: list[Path] = field(default_factory=list)

    @classmethod
    def of(cls, roots: Iterable[Path]) -> "Index":
        """A root may be a file, whose classes then win over those of the folders."""
        roots = [
            Path(os.path.realpath(root)) if root.exists() else _missing(root) for root in roots
        ]
        index = cls([root for root in dict.fromkeys(roots) if root.is_dir()])
        index.names = {kind: defaultdict(list) for kind in ("class", "global", "module")}
        named = index.named = [root for root in roots if root.is_file()]
        below = (path for folder in index.folders for path in _lua_files(folder))
        index.files = list(dict.fromkeys([*named, *below]))
        for path in index.files:
            index._add(path)
        for paths in index.names["class"].values():
            paths[:] = [path for path in paths if path in named] or paths
        return index

    def _add(self, path: Path) -> None:
        code = code_of(path)
        self.names["module"][path.parent.name if path.stem == "init" else path.stem].append(path)
        for name in dict.fromkeys(_CLASS.findall(code)):
            self.names["class"][name].append(path)
        aliases = dict(_ALIAS.findall(code))
        if ("nn." in code or "nn[" in code) and _may_patch(code):
            self.patching.append(path)
        for name in dict.fromkeys([*_FUNCTION.findall(code), *_ASSIGNED.findall(code)]):
            owner, dot, rest = name.replace(":", ".").partition(".")
            self.names["global"][aliases.get(owner, owner) + dot + rest].append(path)

    def holds(self, path: Path) -> bool:
        in_folder = any(map(path.is_relative_to, self.folders))
        return in_folder or path in self.names["module"].get(path.stem, ())

    def find(self, kind: str, name: str, near: Path | None = None) -> list[Path]:
        """The files, those closest to `near` first. A module's name is dotted or a path."""
        if kind == "module":
            parts = tuple(re.split("[./]+", name.strip("./")))
            paths = [
                path
                for path in self.names[kind].get(parts[-1], ())
                if (path.parent if path.stem == "init" else path.with_suffix("")).parts[
                    -len(parts) :
                ]
                == parts
            ]
        else:
            paths = self.names[kind].get(name, [])
        if near is None or not near.is_absolute():
            return list(paths)
        return sorted(paths, key=lambda p: (-len(os.path.commonpath([p, near])), len(p.parts)))

    def place(self, name: str, path: Path) -> tuple[str, int]:
        """A class's file as the user would name it, and its line."""
        code = code_of(path)
        start = next((found.start() for found in _CLASS.finditer(code) if found[1] == name), 0)
        return self.shown(path), code.count("\n", 0, start) + 1

    def shown(self, path: Path) -> str:
        folder = next((f for f in self.folders if path.is_relative_to(f)), path.parent)
        return path.relative_to(folder).as_posix()

    def shortened(self, note: str) -> str:
        """A note without the user's folders in its paths, since a report is passed on."""
        for folder in sorted(map(str, self.folders), key=len, reverse=True):
            note = note.replace(f"{folder}/", "")
        return note

    def to_plain(self, classes: dict[str, Path]) -> dict[str, Any]:
        """For the sandbox, with these choices among the files that define one class."""
        names = {**self.names, "class": self.names["class"] | {n: [p] for n, p in classes.items()}}
        return {
            "folders": list(map(str, self.folders)),
            "files": list(map(str, self.files)),
            "named": list(map(str, self.named)),
            "names": {
                kind: {name: "\0".join(map(str, paths)) for name, paths in table.items()}
                for kind, table in names.items()
            },
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Index":
        names: dict[str, Any] = {kind: _Paths(table) for kind, table in plain["names"].items()}
        folders, files, named = (list(map(Path, plain[x])) for x in ("folders", "files", "named"))
        return cls(folders, names, files, named)


class _Paths:
    """Makes paths only of the names that are asked for."""

    def __init__(self, table: dict[str, str]) -> None:
        self._table = table

    def get(self, name: str, default: Any = None) -> Any:
        joined = self._table.get(name)
        return list(map(Path, joined.split("\0"))) if joined else default


def _may_patch(code: str) -> bool:
    """Whether it defines a pass of anything but a class of its own."""
    lines = code.splitlines()
    # A declaration may be split after its `=` or its bracket.
    near = (lines[max(i - 1, 0) : i + 2] for i, line in enumerate(lines) if "class" in line)
    classes = "\n".join(line for group in near for line in group)
    own = {"self", *_OWN_CLASS.findall(classes), *_CLASS.findall(classes)}
    passes = "\n".join(filter(_NAMES_A_PASS.search, lines))
    return any((declared or assigned) not in own for declared, assigned in _PASS.findall(passes))


def _missing(root: Path) -> Path:
    raise MigrateError(f"{root}: no such folder. Give --lua the folder that holds the Lua source.")


def _lua_files(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(name for name in names if name.endswith(".lua")):
            path = Path(os.path.realpath(Path(parent, name)))
            if path.is_relative_to(folder) and path.is_file() and os.access(path, os.R_OK):
                yield path


def folder_defining(typenames: Iterable[str], file: Path, most: int = 2000) -> Path | None:
    """The folder of a file or one of the two above it, if its Lua defines one of the classes."""
    wanted = set(typenames)
    for folder in file.resolve().parents[:3]:
        if folder in (Path.home(), *Path.home().parents) or len(folder.parts) < 3:
            break
        patterns = ("*.lua", "*/*.lua", "*/*/*.lua")
        paths = (path for pattern in patterns for path in folder.glob(pattern))
        for _, path in zip(range(most), paths, strict=False):
            is_readable = path.is_file() and os.access(path, os.R_OK)
            if is_readable and wanted.intersection(_CLASS.findall(code_of(path))):
                return folder
    return None
