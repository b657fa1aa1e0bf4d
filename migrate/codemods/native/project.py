"""A project's C++ and CUDA files: which include which, and which belong to a torch extension."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from migrate.codemods.native.code import Code

Graph = Mapping[Path, list[Path]]

# These only choose the files that are worth splitting into tokens.
_INCLUDE = re.compile(r'#[ \t]*include[ \t]*[<"]([^>"\r\n]+)')
_ATEN_WORDS = ("at::Tensor", "torch::Tensor", "AT_CHECK", "AT_DISPATCH_")
_TH_TENSOR = re.compile(r"TH(?:C|Cuda)?(?:[A-Z][a-z]+)?Tensor")
_OF_INTEREST = re.compile(
    r"\b(?:(?:at|torch|c10|ATen)[:/;]|AT_|TH(?:[C_/.]|NN_|[A-Z][a-z])|D?CHECK_[EGLN]|masked_)"
    r"|ScalarConvert|ATenCeilDiv|\.type\(\)"
)
_WORD = re.compile(r"\w+")


class NativeProject:
    def __init__(self, texts: Mapping[Path, str], scripts: Mapping[Path, str]) -> None:
        """`scripts` are the project's Python files, some of which build the others."""
        self._texts, self._scripts = _without_torch(texts), scripts
        self._headers = {path: _INCLUDE.findall(text) for path, text in self._texts.items()}
        self._codes: dict[Path, Code] = {}
        self._defining: dict[str, set[Path]] = {}
        self._including: dict[tuple[str, ...], set[Path]] = {}

    @property
    def texts(self) -> Mapping[Path, str]:
        return self._texts

    def with_headers(self, *paths: Path) -> set[Path]:
        """The files, and those of the project that they include."""
        return _reached(paths, self._included)

    def code(self, path: Path) -> Code:
        """A file as it was read."""
        if path not in self._codes:
            self._codes[path] = Code(self._texts[path])
        return self._codes[path]

    @cached_property
    def extension_files(self) -> list[Path]:
        """The files for the rules. A library that is only included, such as Eigen, has none."""
        return [
            path
            for path in sorted(self._compiled_with_torch)
            if path.suffix == ".cu" or _OF_INTEREST.search(self._texts[path])
        ]

    @cached_property
    def _compiled_with_torch(self) -> set[Path]:
        """The files that use torch's C++ interface, the kernels beside them, and their headers."""
        with_aten = self._with_a_header(("ATen/", "torch/", "c10/")) | {
            path for path, text in self._texts.items() if any(w in text for w in _ATEN_WORDS)
        }
        with_th = self._with_a_header(("TH/", "THC/", "THC.h", "TH.h")) - with_aten
        seeds = with_aten | {path for path in with_th if not self._is_for_ffi(path.parent)}
        homes = {path.parent for path in with_aten}
        seeds |= {path for path in self._texts if path.suffix == ".cu" and path.parent in homes}
        return self._units_of(seeds) if seeds else set()

    def includes(self, path: Path, headers: tuple[str, ...]) -> bool:
        """Whether a file is compiled together with a header whose name starts in such a way."""
        if headers not in self._including:
            self._including[headers] = self._units_of(self._with_a_header(headers))
        return path in self._including[headers]

    def defines(self, path: Path, name: str) -> bool:
        """Whether the project has its own macro, type or function of a name where a file is."""
        if name not in self._defining:
            files = self._files_by_word.get(name, ())
            self._defining[name] = self._units_of(f for f in files if _defines(self.code(f), name))
        return path in self._defining[name]

    def macros(self, name: str) -> list[tuple[Code, range]]:
        """Each `#define` of a name, from the name to its end."""
        return [
            (code, range(place, code.partner[place - 2]))
            for code in map(self.code, self._files_by_word.get(name, ()))
            for place in code.named(name)
            if code.words(range(place - 2, place)) == ["#", "define"] and place - 2 in code.partner
        ]

    def find(self, path: Path, header: str) -> Path | None:
        """The project's file that an include names: the nearest, as the search path is unknown."""
        if (beside := Path(os.path.normpath(path.parent / header))) in self._texts:
            return beside
        tail = tuple(part for part in header.split("/") if part not in (".", ".."))
        for folder in path.parents:
            if found := self._below.get((folder, tail[-2:])):
                return found
        return None

    @cached_property
    def _below(self) -> dict[tuple[Path, tuple[str, ...]], Path]:
        """The shallowest file below each folder that has a name, or a folder and a name."""
        named = {header.rpartition("/")[2] for some in self._headers.values() for header in some}
        found: dict[tuple[Path, tuple[str, ...]], Path] = {}
        for path in sorted(self._texts, key=lambda path: len(path.parts)):
            for folder in path.parents if path.name in named else ():
                found.setdefault((folder, path.parts[-1:]), path)
                found.setdefault((folder, path.parts[-2:]), path)
        return found

    @cached_property
    def _included(self) -> Graph:
        return {
            path: [found for header in headers if (found := self.find(path, header))]
            for path, headers in self._headers.items()
        }

    @cached_property
    def _includers(self) -> Graph:
        found = defaultdict(list)
        for path, included in self._included.items():
            for header in included:
                found[header].append(path)
        return found

    @cached_property
    def _files_by_word(self) -> Mapping[str, list[Path]]:
        found = defaultdict(list)
        for path in sorted(self._compiled_with_torch):
            for word in set(_WORD.findall(self._texts[path])):
                found[word].append(path)
        return found

    def _units_of(self, files: Iterable[Path]) -> set[Path]:
        """Every file of each translation unit that holds one of the files."""
        return _reached(_reached(files, self._includers), self._included)

    def _with_a_header(self, starts: tuple[str, ...]) -> set[Path]:
        return {p for p, some in self._headers.items() if any(h.startswith(starts) for h in some)}

    def _is_for_ffi(self, folder: Path) -> bool:
        """Whether sources that know only TH are for `torch.utils.ffi`, or for Lua."""
        for above in (folder, *folder.parents):
            if above in self._builders:
                return self._builders[above] == "utils.ffi"
        return folder in self._folders_with_th_tensors

    @cached_property
    def _builders(self) -> dict[Path, str]:
        return {
            script.parent: tool
            for tool in ("utils.ffi", "cpp_extension")
            for script, text in self._scripts.items()
            if tool in text
        }

    @cached_property
    def _folders_with_th_tensors(self) -> set[Path]:
        return {path.parent for path, text in self._texts.items() if _TH_TENSOR.search(text)}


def _without_torch(texts: Mapping[Path, str]) -> dict[Path, str]:
    """Leave out a copy of torch's headers or of its repo, which would seem to define every name."""
    folders = [path.parents[1] for path in texts if path.parts[-2:] == ("ATen", "ATen.h")]
    copies = {f.parents[1] if f.parts[-2:] == ("aten", "src") else f for f in folders}
    return {path: text for path, text in texts.items() if copies.isdisjoint(path.parents)}


def _reached(files: Iterable[Path], graph: Graph) -> set[Path]:
    reached, pending = set(), list(files)
    while pending:
        if (path := pending.pop()) not in reached:
            reached.add(path)
            pending += graph.get(path, ())
    return reached


def _defines(code: Code, name: str) -> bool:
    for place in code.named(name):
        before, after = code.word(place - 1), code.word(place + 1)
        if before in ("define", "namespace") or (before == "using" and after == "="):
            return True
        if before in ("struct", "class", "enum") and after in ("{", ":"):
            return True
        if code.word(code.statement_start(place)) == "typedef" and after == ";":
            return before != name  # `typedef struct THCState THCState;` only announces torch's
        is_after_type = code.is_name(place - 1) or before in ("*", "&", ">")
        if call := code.call(place):
            if is_after_type and code.word(call.closing + 1) in ("{", "const"):
                return True
        elif code.is_name(place - 1) and after in ("=", "[") and not code.directive_of(place):
            return True
    return False
