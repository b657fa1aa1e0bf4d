"""A project's pybind11 extensions: their functions, their sources and their build scripts."""

import ast
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from migrate.codemods.index.module import literal
from migrate.codemods.index.project import Project
from migrate.codemods.kernels import sources
from migrate.codemods.kernels.bindings import BINDINGS
from migrate.codemods.kernels.definitions import Definitions
from migrate.codemods.native.code import Code
from migrate.codemods.native.lexer import Kind
from migrate.codemods.native.project import NativeProject

_DEFINE = re.compile(r"(?<!\w)(?:[-/]D|--define-macro[= ])\s*(\w+)")
_MODULE = "PYBIND11_MODULE"


@dataclass(frozen=True, eq=False)
class Extension:
    source: Path  # the file that defines the module
    name: str  # as written there, so usually TORCH_EXTENSION_NAME
    functions: Mapping[str, str]  # each one's name in C++, or nothing if it is no plain function
    script: Path | None  # the nearest one above with `ext_modules`


class Extensions:
    def __init__(
        self, native: NativeProject, project: Project, cython: Iterable[Path] = ()
    ) -> None:
        """`cython` are .pyx files, which a script may build together with the others."""
        self._native, self._project, self._cython = native, project, list(cython)
        self._definitions = Definitions(native)
        self._replacements: dict[Extension, dict[str, str]] = {}

    @cached_property
    def all(self) -> list[Extension]:
        found = []
        for path in (path for path, text in self._native.texts.items() if _MODULE in text):
            code = self._native.code(path)
            for call in code.calls(_MODULE):
                if call.arguments and (end := code.partner.get(call.closing + 1)):
                    name, functions = code.source(call.arguments[0]), range(call.closing, end)
                    found.append(Extension(path, name, _bound(code, functions), self._script(path)))
        for path in self._cython:
            script = self._script(path)
            if script and path.name in self._project.texts[script]:
                found.append(Extension(path, path.stem, {}, script))
        return found

    def _script(self, source: Path) -> Path | None:
        scripts = self._project.mentions("ext_modules")
        above = (script for script in scripts if source.is_relative_to(script.parent))
        return max(above, key=lambda path: (len(path.parts), path.name == "setup.py"), default=None)

    def files(self, extension: Extension) -> set[Path]:
        """The sources in and below its folder that no other one is nearer to, and their headers."""
        if extension.source not in self._native.texts:
            return set()
        homes = {other.source.parent for other in self.all if other.source in self._native.texts}
        return self._native.with_headers(
            *(
                path
                for path in self._native.texts
                if next((f for f in path.parents if f in homes), None) == extension.source.parent
            )
        )

    def replacements(self, extension: Extension) -> dict[str, str]:
        """The name in `migrate.bindings` of each function whose code is known."""
        if extension not in self._replacements:
            known = {binding.function for binding in BINDINGS.values()}
            self._replacements[extension] = {
                name: binding.replacement
                for name, function in extension.functions.items()
                if function in known
                and (binding := BINDINGS.get(self.fingerprint(extension, function)))
                and binding.function == function
            }
        return self._replacements[extension]

    def fingerprint(self, extension: Extension, function: str) -> str:
        texts = {path: self._native.texts[path] for path in self.files(extension)}
        return self._definitions.fingerprint(function, extension.source, texts, self._flags)

    @cached_property
    def _flags(self) -> set[str]:
        """The macros that a build script defines, by `-D` or in pairs as for `define_macros`."""
        found = set()
        for path in {
            *self._project.mentions("cpp_extension"),
            *self._project.mentions("ext_modules"),
        }:
            module = self._project.module(path)
            for node in module.nodes(ast.Constant):
                parent = module.parent(node)
                row = parent.elts if isinstance(parent, ast.List | ast.Tuple) else [node]
                is_pair = isinstance(parent, ast.Tuple) and len(row) == 2 and row[0] is node
                if isinstance(node.value, str):
                    if is_pair and "define_macros" in module.text:
                        found.add(node.value)
                    found.update(_DEFINE.findall(" ".join(str(literal(item)) for item in row)))
        return found

    def swappable_files(self) -> set[Path]:
        known = (e for e in self.all if self.replacements(e) or self.is_of_flownet(e))
        return {path for extension in known for path in self.files(extension)}

    def is_of_flownet(self, extension: Extension) -> bool:
        """FlowNet2's are known by their kernels, and their Functions are replaced as a whole."""
        kernels = [self._native.texts[p] for p in self.files(extension) if p.suffix == ".cu"]
        ops = [sources.FINGERPRINTS.get(sources.fingerprint(text), "") for text in kernels]
        return bool(ops) and all(op.startswith("shims.") for op in ops)


def _bound(code: Code, body: range) -> dict[str, str]:
    """What `m.def("name", &function, "help")` gives to Python."""
    functions: dict[str, str] = {}
    for call in code.calls("def"):
        if call.name not in body or len(call.arguments) < 2:
            continue
        name = code.source(call.arguments[0]).strip('"')
        function = re.fullmatch(r"&?\s*(\w+)", code.source(call.arguments[1]))
        rest = (code.tokens[place].kind for span in call.arguments[2:] for place in span)
        # Keywords, defaults and overloads would change what a call means.
        is_plain = all(kind is Kind.STRING for kind in rest) and name not in functions
        if name.isidentifier():
            functions[name] = function[1] if function and is_plain else ""
    return functions
