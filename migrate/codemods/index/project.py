"""All files of a project, and what a name in one of them refers to."""

import ast
import builtins
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property
from os.path import commonpath
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

from migrate.codemods.index.flow import assigned_value, definitions
from migrate.codemods.index.module import ParsedModule, literal

T = TypeVar("T")


class Definition(NamedTuple):
    """A class or function of the project."""

    module: ParsedModule
    node: ast.ClassDef | ast.FunctionDef


# A dotted name outside the project, a module of the project (its path without suffix), or a class
# or function in it.
Target = str | Path | Definition

_NEVER_LOCAL = frozenset(("torch", "numpy", "migrate"))
_AUTOGRAD_EXPORTS = frozenset(("Function", "Variable", "backward", "grad"))
_WORD = re.compile(r"\w+")
_DEEPEST_ALIAS = 12
_OTHER_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^torch\.autograd\.(?:function|variable)\.(Function|Variable)\b", r"torch.autograd.\1"),
        (r"^torch\.nn\.(?:modules(?:\.[a-z]\w*)?|parameter)\.(?=[A-Z])", "torch.nn."),
        (r"^torch\.nn\.utils\.clip_grad\.", "torch.nn.utils."),
        (r"^torch\.cuda\.(?=(?:sparse\.)?[A-Za-z]+Tensor$)", "torch."),
        (r"^torch\.serialization\.(load|save)$", r"torch.\1"),
    )
]


@cache
def canonical(name: str) -> str:
    """One spelling for each thing that torch exports under several."""
    if name.startswith("torch."):
        for pattern, replacement in _OTHER_SPELLINGS:
            name = pattern.sub(replacement, name)
    return name


class Project:
    """Files are parsed when first needed; a word index says which of them can matter."""

    def __init__(self, root: Path, texts: Mapping[Path, str]) -> None:
        self.root = root
        self._modules: dict[Path, ParsedModule] = {}
        self._mentions: dict[str, list[Path]] = defaultdict(list)
        self._as_read: ParsedModule | None = None
        self._answers: dict[object, object] = {}
        self._functions: dict[str, list[Definition]] = {}
        self._files = {path.with_suffix(""): path for path in texts if path.suffix != ".ipynb"}
        self._files |= {path.parent: path for path in texts if path.name == "__init__.py"}
        folders = {folder for path in texts for folder in path.parents}
        self._importable = {*self._files, *(f for f in folders if f.is_relative_to(root))}
        self.texts: dict[Path, str] = {}
        self.update(texts)
        self._imports: dict[tuple[Path, str], str | Path] = {}
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in sorted(self._importable):
            self._by_stem[path.name].append(path)

    def update(self, texts: Mapping[Path, str]) -> None:
        """Take new texts for files of the project. Words that left a file stay in the index."""
        for path, text in texts.items():
            if text != (old := self.texts.get(path)):
                self.texts[path] = text
                self._modules.pop(path, None)
                self._functions.clear()
                self._answers.clear()
                for word in set(_WORD.findall(text)).difference(_WORD.findall(old or "")):
                    self._mentions[word].append(path)

    def remembered(self, question: Callable[["Project"], T]) -> T:
        """The answer to a question about all files, which is worked out once."""
        if question not in self._answers:
            self._answers[question] = question(self)
        return cast(T, self._answers[question])

    def module(self, path: Path) -> ParsedModule:
        if path not in self._modules:
            self._modules[path] = ParsedModule(path, self.texts[path])
        return self._modules[path]

    def mentions(self, word: str) -> list[Path]:
        """The files that hold an identifier, in code, strings or comments."""
        return self._mentions.get(word, [])

    def named(self, name: str) -> Iterator[tuple[ParsedModule, ast.Name | ast.Attribute]]:
        for module in map(self.module, self.mentions(name)):
            for node in module.named(name):
                yield module, node

    @cached_property
    def function_names(self) -> list[str]:
        """Every name that an autograd Function of the project may go by, and a few more."""
        names = ["Function", "InplaceFunction"]
        for name in names:
            for module in map(self.module, self.mentions(name)):
                found = [alias.asname for alias in module.nodes(ast.alias) if alias.name == name]
                for node in module.named(name):
                    parent = module.parent(node)
                    if isinstance(parent, ast.ClassDef) and node in parent.bases:
                        found.append(parent.name)
                    found.append(getattr(module.target_of(node), "id", None))
                names += [new for new in dict.fromkeys(found) if new and new not in names]
        return names

    def functions(self, name: str) -> list[Definition]:
        """Every function and method of this name."""
        if name not in self._functions:
            written = re.compile(rf"\bdef[\s\\]+{name}\b")
            paths = (path for path in self.mentions(name) if written.search(self.texts[path]))
            self._functions[name] = [
                Definition(module, node)
                for module in map(self.module, paths)
                for node in module.functions.get(name, ())
            ]
        return self._functions[name]

    def has_method(self, name: str) -> bool:
        """Whether any class of the project defines a method of this name."""
        return any(
            isinstance(module.scope(node), ast.ClassDef) for module, node in self.functions(name)
        )

    @contextmanager
    def editing(self, module: ParsedModule) -> Iterator[None]:
        """Let a newer version of a file stand in for a while. No other file's rules see it."""
        before = self.module(module.path)
        self._modules[module.path], self._as_read = module, before
        try:
            yield
        finally:
            self._modules[module.path], self._as_read = before, None

    def as_read(self, path: Path) -> ParsedModule:
        """The file as it was before the passes that are under way."""
        return self._as_read if self._as_read and self._as_read.path == path else self.module(path)

    def resolve(self, module: ParsedModule, node: ast.AST, depth: int = 0) -> Target | None:
        """What a name or dotted name refers to, if every way to reach it agrees."""
        if depth > _DEEPEST_ALIAS:
            return None
        if isinstance(node, ast.Attribute):
            return self._member(self.resolve(module, node.value, depth), node.attr, depth)
        if isinstance(node, ast.IfExp):
            return _agreed([self.resolve(module, n, depth + 1) for n in (node.body, node.orelse)])
        if not isinstance(node, ast.Name):
            return None
        if bindings := definitions(module, node):
            return _agreed([self.bound_by(module, binding, depth + 1) for binding in bindings])
        if starred := self._from_star(module, node.id, depth + 1):
            return starred
        return f"builtins.{node.id}" if hasattr(builtins, node.id) else None

    def bound_by(self, module: ParsedModule, binding: ast.AST, depth: int = 0) -> Target | None:
        if isinstance(binding, ast.ClassDef | ast.FunctionDef):
            return Definition(module, binding)
        if not isinstance(binding, ast.alias):
            value = assigned_value(module, binding)
            return self.resolve(module, value, depth) if value else None
        statement = module.parent(binding)
        if isinstance(statement, ast.ImportFrom):
            return self._member(self.imported_from(module, statement), binding.name, depth)
        return self._import(module, binding.name if binding.asname else binding.name.split(".")[0])

    def imported_from(self, module: ParsedModule, statement: ast.ImportFrom) -> str | Path:
        if not statement.level:
            return self._import(module, statement.module or "")
        package = module.path.parents[min(statement.level, len(module.path.parents)) - 1]
        return package.joinpath(*(statement.module or "").split("."))

    def file_of(self, location: Path) -> Path | None:
        """The file that holds the code of a module or package."""
        return self._files.get(location)

    def lineage(self, cls: Definition) -> list[Target]:
        """A class and its bases, nearest first."""
        found: list[Target] = [cls]
        for member in found:
            if isinstance(member, Definition) and isinstance(member.node, ast.ClassDef):
                bases = (self.resolve(member.module, base) for base in member.node.bases)
                found += [base for base in bases if base and base not in found]
        return found

    def method(self, cls: Definition, name: str) -> Definition | None:
        for base in self.lineage(cls):
            if isinstance(base, Definition):
                for binding in reversed(base.module.bindings(base.node, name)):
                    if isinstance(binding, ast.FunctionDef):
                        return Definition(base.module, binding)
        return None

    def _import(self, module: ParsedModule, dotted: str) -> str | Path:
        if (module.path, dotted) not in self._imports:
            self._imports[module.path, dotted] = self._search(module, dotted)
        return self._imports[module.path, dotted]

    def _search(self, module: ParsedModule, dotted: str) -> str | Path:
        """Old repos edit `sys.path` freely, so any folder may be where an import starts."""
        parts = dotted.split(".")
        if parts[0] in _NEVER_LOCAL:
            return dotted
        itself = module.path.with_suffix("")
        for folder in module.path.parents:
            location = folder.joinpath(*parts)
            if location != itself and location in self._importable:
                is_bare_folder = self.file_of(location) is None
                if not (is_bare_folder and parts[0] in sys.stdlib_module_names):
                    return location
        if parts[0] in sys.stdlib_module_names:
            return dotted
        elsewhere = [
            location
            for location in self._by_stem.get(parts[-1], [])
            if location != itself and location.parts[-len(parts) :] == tuple(parts)
        ]
        if not elsewhere:
            return dotted
        return max(elsewhere, key=lambda location: len(commonpath([location, itself])))

    def _member(self, owner: Target | None, name: str, depth: int) -> Target | None:
        if owner is None or depth > _DEEPEST_ALIAS:
            return None
        if isinstance(owner, str):
            return canonical(f"{owner}.{name}")
        if isinstance(owner, Definition):
            nested = owner.module.bindings(owner.node, name)
            return self.bound_by(owner.module, nested[-1], depth + 1) if nested else None
        found = None
        if file := self.file_of(owner):
            module = self.module(file)
            if bindings := module.bindings(module.tree, name):
                found = _agreed([self.bound_by(module, b, depth + 1) for b in bindings])
            else:
                found = self._from_star(module, name, depth + 1)
        return found or (owner / name if owner / name in self._importable else None)

    def _from_star(self, module: ParsedModule, name: str, depth: int) -> Target | None:
        for alias in reversed(module.bindings(module.tree, "*")):
            statement = module.parent(alias)
            assert isinstance(statement, ast.ImportFrom)
            source = self.imported_from(module, statement)
            if isinstance(source, Path):
                # Each star import counts twice against the depth limit, so cycles end early.
                if self._exports(source, name) and (found := self._member(source, name, depth + 1)):
                    return found
            elif hasattr(builtins, name) or source.split(".")[0] in sys.stdlib_module_names:
                if source == "tkinter" and name == "Variable":
                    return None
            elif not source.startswith("torch"):
                return None  # dolfin, sympy and others export the same names as torch
            elif source.startswith("torch.autograd") == (name in _AUTOGRAD_EXPORTS):
                return canonical(f"{source}.{name}")
        return None

    def _exports(self, location: Path, name: str) -> bool:
        if not (file := self.file_of(location)):
            return False
        module = self.module(file)
        lists = [assigned_value(module, b) for b in module.bindings(module.tree, "__all__")]
        if len(lists) == 1 and isinstance(lists[0], ast.List | ast.Tuple):
            return name in map(literal, lists[0].elts)
        return bool(lists) or not name.startswith("_")


def _agreed(targets: list[Target | None]) -> Target | None:
    return targets[0] if all(target == targets[0] for target in targets) else None
