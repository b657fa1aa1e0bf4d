"""Which files to change, and which project each belongs to."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from warnings import warn

from pathspec import GitIgnoreSpec

from migrate.codemods.versions import PACKAGING_FILES
from migrate.errors import MigrateError, MigrateWarning

_NOT_THE_USERS = frozenset(
    (".git", ".hg", ".svn", ".tox", ".nox", ".eggs", ".ipynb_checkpoints", "__pycache__"),
) | {"node_modules", "site-packages"}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_ROOT_MARKS = (*PACKAGING_FILES, "requirements.txt", "migrate.toml")
_CODE = (".py", ".ipynb")
NATIVE = (".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".inc")
_DOCUMENTS = (".md", ".rst", ".pyx")

Ignores = list[tuple[Path, GitIgnoreSpec]]


@dataclass
class Tree:
    """A project. All of its Python is read, since a class's callers can be anywhere in it."""

    root: Path
    python: list[Path]
    targets: set[Path]
    documents: list[Path]  # not rewritten, but they may call a class
    named: list[Path]  # the paths that were asked for
    native: list[Path]  # C++ and CUDA


def discover(paths: Sequence[Path], exclude: Sequence[str]) -> list[Tree]:
    by_root: dict[Path, list[Path]] = defaultdict(list)
    for given in paths or [Path()]:
        path = Path(os.path.realpath(given))
        if not (path.is_dir() or path.is_file()):
            raise MigrateError(f"{given}: no such file or folder. Give the code to rewrite.")
        if path.is_file() and path.suffix not in ("", *_CODE, *NATIVE):
            raise MigrateError(f"{given}: not a Python file. Give Python, C++, CUDA or folders.")
        if given.is_symlink() and path.is_file() and not path.is_relative_to(Path.cwd().resolve()):
            continue  # `*.py` matched a link that leads out of the tree
        by_root[project_root(path)].append(path)
    for inner in sorted(by_root, reverse=True):
        if outer := next((folder for folder in inner.parents if folder in by_root), None):
            by_root[outer] += by_root.pop(inner)
    excluded = _patterns(exclude)
    return [_tree(root, named, excluded) for root, named in by_root.items()]


def _patterns(globs: Sequence[str]) -> GitIgnoreSpec:
    paths = (os.path.relpath(glob) if os.path.isabs(glob) else glob for glob in globs)
    try:
        return GitIgnoreSpec.from_lines(path.removeprefix("./") for path in paths)
    except (ValueError, re.error) as error:
        raise MigrateError(f"--exclude: {error}. Write patterns as in .gitignore.") from error


def project_root(path: Path) -> Path:
    """The git repository around a path, or else the folder that holds its code."""
    start = path if path.is_dir() else path.parent
    folders = [start, *start.parents]
    for folder in folders:
        if os.path.exists(folder / ".git") and folder != Path.home():
            return folder
    here = Path.cwd().resolve()
    for folder in reversed([folder for folder in folders if folder.is_relative_to(here)]):
        if any(folder.glob("*.py")) or any(map(Path.exists, map(folder.joinpath, _ROOT_MARKS))):
            return folder
    return next((folder for folder in folders if not (folder / "__init__.py").exists()), start)


def _tree(root: Path, named: list[Path], excluded: GitIgnoreSpec) -> Tree:
    files = dict.fromkeys(_walk(root, _ignores_in(root, ".git/info/exclude")))
    seen_folders = {folder for file in files for folder in file.parents}
    for path in named:  # what is asked for by name is taken even if git ignores it
        if path.is_file():
            files[path] = None
        elif path not in seen_folders:
            files |= dict.fromkeys(_walk(path, []))
    asked = set(named)
    python = sorted(file for file in files if file.suffix not in (*_DOCUMENTS, *NATIVE))
    native = sorted(file for file in files if file.suffix in NATIVE)
    bases = {root, Path.cwd().resolve(), *(path for path in named if path.is_dir())}
    targets = {
        file
        for file in (*python, *native)
        if not asked.isdisjoint([file, *file.parents]) and not _matches(excluded, file, bases)
    }
    documents = [file for file in files if file.suffix in _DOCUMENTS]
    return Tree(root, python, targets, documents, named, native)


def exclude_from(tree: Tree, globs: Sequence[str]) -> None:
    """Take away the targets that patterns match, read from the project's root."""
    excluded = _patterns(globs)
    tree.targets = {file for file in tree.targets if not _matches(excluded, file, {tree.root})}


def _matches(patterns: GitIgnoreSpec, file: Path, bases: set[Path]) -> bool:
    spellings = (file.relative_to(base) for base in bases if file.is_relative_to(base))
    return len(patterns) > 0 and any(map(patterns.match_file, spellings))


def _walk(folder: Path, ignores: Ignores) -> Iterator[Path]:
    ignores = [*ignores, *_ignores_in(folder, ".gitignore")]
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        warn(f"{folder}: skipped, since it cannot be read: {error.strerror}", MigrateWarning, 2)
        return
    for entry in entries:
        path, is_wanted = folder / entry.name, entry.name.endswith((*_CODE, *_DOCUMENTS, *NATIVE))
        if entry.is_dir(follow_symlinks=False):
            is_environment = any(os.path.exists(path / mark) for mark in _ENVIRONMENT_MARKS)
            if not (entry.name in _NOT_THE_USERS or is_environment or _ignored(path, "/", ignores)):
                yield from _walk(path, ignores)
        elif is_wanted and entry.is_file(follow_symlinks=False) and not _ignored(path, "", ignores):
            yield path


def _ignores_in(folder: Path, name: str) -> Ignores:
    file = folder / name
    if not os.path.isfile(file) or not os.access(file, os.R_OK):
        return []
    lines = file.read_text("utf-8", errors="replace").splitlines()
    return [(folder, GitIgnoreSpec.from_lines(filter(_is_pattern, lines)))]


def _is_pattern(line: str) -> bool:
    """Git passes over a malformed line, where pathspec raises."""
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True


def _ignored(path: Path, suffix: str, ignores: Ignores) -> bool:
    for folder, patterns in reversed(ignores):
        verdict = patterns.check_file(path.relative_to(folder).as_posix() + suffix).include
        if verdict is not None:
            return verdict
    return False
