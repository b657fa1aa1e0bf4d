"""Takes the fingerprint of a C++ function together with all of the project's code that it uses.

Forks change a launcher or a macro as readily as a kernel, so the host code counts too. What does
not count is what people and the `CPP` rules change to make a source build: checks, messages,
streams, and the spelling of torch's own names.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from migrate.codemods.kernels.sources import digest
from migrate.codemods.native.blas import ROUTINES
from migrate.codemods.native.code import Code
from migrate.codemods.native.lexer import Kind
from migrate.codemods.native.project import NativeProject

_CHECK = re.compile(r"(AT|TORCH)_(CHECK|ASSERTM?|INTERNAL_ASSERT)|THArgCheck")
_NAME = re.compile(r"(?<!\. )\b[A-Za-z_]\w*")  # and no member
_CONDITION = re.compile(r"# (?:if|ifdef|ifndef|elif) .*")
_BLAS = {name: routine.name for name, routine in ROUTINES.items()}
_SAME = {
    **_BLAS,
    "THCCeilDiv": "ceil_div",
    "ATenCeilDiv": "ceil_div",
    "THCudaCheck": "C10_CUDA_CHECK",
    "AT_CUDA_CHECK": "C10_CUDA_CHECK",
    "THCudaMalloc": "raw_alloc",
    "THCudaFree": "raw_delete",
    "THCState_getCurrentStream": "getCurrentCUDAStream",
    "data_ptr": "data",
    "scalar_type": "type",
    "IntArrayRef": "IntList",
}
# These are applied in turn to the words, joined by spaces.
_RESPELLINGS = [
    (re.compile(pattern), new)
    for pattern, new in (
        (r"\b(at|torch|c10) :: (cuda :: )?(CUDACachingAllocator :: )?", ""),
        (r"THCState \* state = globalContext \( \) \. lazyInitCUDA \( \) ; ", ""),
        (r"\b(raw_alloc|raw_delete|getCurrentCUDAStream|blas_\w+) \( state (, )?", r"\1 ( "),
        (r"(Device|CUDA)Guard \w+ \( \w+ \. device \( \) \) ; ", ""),
        (r"\. (type|device) \( \) \. is_cuda", ". is_cuda"),
        (r"\. type \( \) \. scalarType", ". type"),
        (r" , 0 , getCurrentCUDAStream \( \) > > >", " > > >"),
        (r"(ceil_div \( )\( long \) ", r"\1"),
        (r"(zeros_like \( \w+ \)) \. contiguous \( \)", r"\1"),
        (r"empty \( (\w+) \. type \( \) , (\{ \w+ \}) \)", r"empty ( \2 , \1 . type ( ) )"),
        (r"(\} , \w+ \.) options \( \) \)", r"\1 type ( ) )"),
        (r'(" )+', '" '),
    )
]


@dataclass
class _File:
    defined: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    macros: set[str] = field(default_factory=set)
    declared: set[str] = field(default_factory=set)  # functions that another file defines


class Definitions:
    """The functions, types, constants and macros of a project's files."""

    def __init__(self, project: NativeProject) -> None:
        self._project = project
        self._files: dict[Path, _File] = {}

    def _file(self, path: Path) -> _File:
        if path not in self._files:
            self._files[path] = _read(self._project.code(path))
        return self._files[path]

    def fingerprint(
        self, name: str, home: Path, sources: Mapping[Path, str], flags: Collection[str]
    ) -> str:
        """Of a function as `home` sees it. Any of `sources` may define what is only declared.

        `flags` are the macros that the build defines. One counts if the code uses it, other than
        in an `#if`.
        """
        given = {_SAME.get(flag, flag) for flag in flags}
        found, seen, pending = set(), set(), [(name, home)]
        while pending:
            if (wanted := pending.pop()) in seen:
                continue
            seen.add(wanted)
            for path, text in self._lookup(*wanted, sources):
                found.add(text)
                pending += [(word, path) for word in _NAME.findall(text)]
                words = set(_CONDITION.sub("", text).split())
                found |= {f"-D{word}" for word in words & given}
                for header in self._project.with_headers(path):  # a macro replaces members too
                    pending += [(word, path) for word in words & self._file(header).macros]
        return digest(sorted(found))

    def _lookup(self, name: str, at: Path, sources: Mapping[Path, str]) -> list[tuple[Path, str]]:
        """All candidates count, so that an old copy beside a changed one proves nothing."""
        if name in _BLAS.values():  # the helper that the rewrite adds
            return []
        files = [
            path for path in self._project.with_headers(at) if name in self._file(path).defined
        ]
        if not files and any(
            name in self._file(p).declared for p in self._project.with_headers(at)
        ):
            files = [path for path, text in sources.items() if name in text]
        return [(path, text) for path in files for text in self._file(path).defined.get(name, ())]


def _read(code: Code) -> _File:
    file = _File()
    for directive in code.directives:
        name = code.word(directive.start + 2)
        if code.word(directive.start + 1) != "define" or _CHECK.fullmatch(name):
            continue
        name = _SAME.get(name, name)
        if _text(code, directive[3:]).strip() != name:  # more than another spelling
            file.defined[name].append(_text(code, directive))
            file.macros.add(name)
    for span in _statements(code, range(len(code.tokens))):
        name, is_prototype = _name_of(code, span)
        if is_prototype:
            file.declared.add(name)
        elif name and "THCState" not in code.words(span[:2]):
            file.defined[name].append(_text(code, span))
    return file


def _statements(code: Code, span: range) -> Iterator[range]:
    """What stands outside any function, also within namespaces."""
    start = span.start
    for place in code.outermost(span):
        word, end = code.word(place), code.partner.get(place, place) + 1
        if word == "#" and place == start:
            start = end
        elif word == "{" and _is_namespace(code, range(start, place)):
            yield from _statements(code, range(place + 1, end - 1))
            start = end
        elif word == ";" or (word == "{" and code.word(end) != ";"):
            yield range(start, end)
            start = end


def _is_namespace(code: Code, head: range) -> bool:
    words = code.words(head)
    return "namespace" in words or words == ["extern", '"C"']


def _name_of(code: Code, span: range) -> tuple[str, bool]:
    """What a statement defines or declares, and whether it is a function without a body."""
    start = span.start
    if code.word(start) == "template":
        depth = 0
        for start in span[1:]:
            depth += {"<": 1, ">": -1}.get(code.word(start), 0)
            if not depth:
                break
        start += 1
    if code.word(start) in ("struct", "class", "enum"):
        return code.word(start + 1 + (code.word(start + 1) == "class")), False
    if code.words(range(start, start + 2)) == ["using", "namespace"]:
        return "", False
    for place in code.outermost(range(start, span.stop)):
        if code.word(place) in ("(", "=", "[", ";"):
            name = code.word((code.template_start(place - 1) or place) - 1)
            if name != "__launch_bounds__":
                return name, code.word(place) == "(" and code.word(span[-1]) == ";"
    return "", False


def _text(code: Code, span: range) -> str:
    words, place = [], span.start
    while place < span.stop:
        word = code.word(place)
        if _CHECK.fullmatch(word) and (call := code.call(place)):
            place = call.closing
        elif code.tokens[place].kind is Kind.STRING and word.startswith('"'):
            words.append('"')
        else:
            words.append(_SAME.get(word, word))
        place += 1
    text = " ".join(words)
    for pattern, new in _RESPELLINGS:
        text = pattern.sub(new, text)
    return text
