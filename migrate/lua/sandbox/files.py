"""What the Lua may learn of the files below the user's folders. Names cross as Lua's text."""

import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from migrate.lua.index import Index, are_alike
from migrate.lua.sandbox.definitions import Definitions
from migrate.lua.sandbox.marshalling import from_lua_text, to_lua_text
from migrate.lua.sandbox.tensors import Refused, Unmodelled
from migrate.lua.syntax import descendants, is_function, node_text, parameters_of, tree_of
from migrate.support.text import listed


def path_of(text: str) -> Path:
    return Path(os.fsdecode(text.encode("latin-1")))


def texts_of(paths: Iterable[Path]) -> list[str]:
    return [to_lua_text(str(path)) for path in paths]


class Files:
    def __init__(self, index: Index) -> None:
        self._index, self._definitions = index, Definitions(index)
        # Further files that the user has named, such as a criterion's target.
        self.readable: set[Path] = set()

    def find(self, name: str, *folders: str | None) -> str | None:
        """The path of a file or folder, for a name relative to any of these or of the user's."""
        bases = [*(path_of(folder) for folder in folders if folder), *self._index.folders]
        paths = (Path(os.path.realpath(base / path_of(name))) for base in bases)
        existing = [path for path in paths if os.path.isfile(path) or os.path.isdir(path)]
        for path in existing:
            if path in self.readable or self._index.holds(path):
                return to_lua_text(str(path))
        if existing:
            raise Unmodelled(
                f"it looks for {path_of(name)}, which exists and is not below the --lua folders. "
                "If it may be read, add its folder with --lua"
            )
        return None

    def path(self, name: str) -> Path:
        if (found := self.find(name)) is None:
            raise Refused(f"cannot open {path_of(name)}: it is not below the --lua folders")
        return path_of(found)

    def read(self, name: str) -> str:
        return self.path(name).read_bytes().decode("latin-1")

    def listing(self, name: str) -> list[str] | None:
        path = self.path(name)
        if not path.is_dir():
            return None
        return sorted(to_lua_text(entry.name) for entry in path.iterdir())

    def folders(self, first: str | None = None) -> list[str]:
        """The folders that may be read, starting with `first` if that is one."""
        given = [path_of(first)] if first else []
        return texts_of([*filter(self._index.holds, given), *self._index.folders])

    def size_and_time(self, name: str) -> tuple[int, int]:
        status = self.path(name).stat()
        return status.st_size, int(status.st_mtime)

    def shown(self, place: str) -> str:
        return to_lua_text(self._index.shown(path_of(place)))

    def look_up(self, kind: str, name: str, near: str | None = None) -> list[str]:
        return texts_of(self._index.find(kind, name, path_of(near or ".")))

    def check_alike(self, typename: str) -> None:
        paths = self._index.find("class", typename)
        if not are_alike(paths):
            raise Unmodelled(self._ambiguity(typename, paths))

    def with_tensor_method(self, name: str) -> list[str]:
        paths = self._definitions.files_with_tensor_method(name)
        if not are_alike(paths):
            raise Unmodelled(self._ambiguity(f"the tensor method `{name}`", paths))
        return texts_of(paths[:1])

    def _ambiguity(self, subject: str, paths: list[Path]) -> str:
        shown = listed([self._index.shown(path) for path in paths])
        return (
            f"{subject} is defined in different ways in {shown}. Add the right one with --lua FILE"
        )

    def definition(
        self, name: str, for_script: bool | None, asker: str | None, started: Iterable[str]
    ) -> dict[str, object]:
        choice = self._definitions.choose(
            str(from_lua_text(name)),
            for_script=bool(for_script),
            asker=path_of(asker) if asker else None,
            started=set(map(path_of, started)),
        )
        return asdict(choice)

    def changed_fields(self, name: str, home: str) -> list[list[str | bool]]:
        changes = self._definitions.changed_fields(name, path_of(home))
        return [[key, to_lua_text(place), is_code] for key, place, is_code in changes]

    def changed_variables(self, path: Path) -> list[tuple[str, str]]:
        return self._definitions.changed_variables(path)

    def parameters(self, file: str, first: int, last: int) -> list[str]:
        """Those of the function on these lines."""
        for node in filter(is_function, descendants(tree_of(self.path(file).read_bytes()))):
            if (node.start_point.row + 1, node.end_point.row + 1) == (first, last):
                return parameters_of(node)
        return []

    def is_used(self, file: str, name: str) -> bool:
        """Whether a file calls a function of this name."""
        root = tree_of(self.path(file).read_bytes())
        calls = (x for x in descendants(root) if x.type == "function_call")
        return any(node_text(x.children[0]).rpartition(".")[2] == name for x in calls)
