"""Copies a shim's source into model.py, with all that it needs and nothing that reads Lua."""

import ast
import builtins
import functools
import inspect
import re
import sys
import textwrap
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from migrate.conversion.ir.layers import CannotConvert
from migrate.shims.base import TOOL_HOOKS, Criterion, Inline, Shim
from migrate.shims.lowering import standalone
from migrate.shims.registry import register

_ALLOWED_PACKAGES = {"torch", *sys.stdlib_module_names}
_BASES = (Shim, Inline, Criterion)
_DECORATORS = (register, standalone)

Definition = ast.FunctionDef | ast.ClassDef | ast.Assign | ast.AnnAssign


@dataclass
class _Source:
    lines: list[str]
    definitions: dict[str, Definition] = field(default_factory=dict)
    imports: dict[str, tuple[ast.Import | ast.ImportFrom, ast.alias]] = field(default_factory=dict)


@functools.cache
def _parse(module: ModuleType) -> _Source:
    try:
        text = inspect.getsource(module)
    except (OSError, TypeError):
        raise CannotConvert(
            f"the source of {module.__name__} is not available, so its layers cannot be copied "
            "into model.py. Define them in a .py file."
        ) from None
    source = _Source(text.split("\n"))
    for node in ast.parse(text).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                source.imports[alias.asname or alias.name.partition(".")[0]] = node, alias
        elif isinstance(node, Definition):
            source.definitions |= dict.fromkeys(_defined_names(node), node)
    return source


class Copier:
    """Gathers definitions in an order that Python can run."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.definitions: list[str] = []
        self._names: dict[tuple[ModuleType, str], str] = {}

    @property
    def names(self) -> set[str]:
        return set(self._names.values())

    def copy(self, thing: Any) -> str:
        """Copy a class or function, and return its name in model.py."""
        module = sys.modules.get(thing.__module__)
        if module is None or thing.__qualname__ not in _parse(module).definitions:
            raise CannotConvert(
                f"{thing.__qualname__} cannot be copied into model.py. "
                "Define it at the top level of a .py file."
            )
        return self._need(module, thing.__qualname__)

    def _need(self, module: ModuleType, name: str) -> str:
        source = _parse(module)
        if name in source.definitions:
            return self._names.get((module, name)) or self._define(module, name)
        if name not in source.imports:
            if hasattr(module, name) and not hasattr(builtins, name):
                raise CannotConvert(
                    f"{module.__file__}: {name} is needed in model.py, but is not defined by a "
                    "plain statement at the top level. Define it that way."
                )
            return name
        node, alias = source.imports[name]
        home = (
            alias.name if isinstance(node, ast.Import) else "." * node.level + (node.module or "")
        )
        if home.startswith(("migrate.shims.", "migrate.lua.ir.helpers")) and isinstance(
            node, ast.ImportFrom
        ):
            return self._need(sys.modules[home], alias.name)
        if home.partition(".")[0] not in _ALLOWED_PACKAGES:
            raise CannotConvert(
                f"{module.__file__}: a layer uses {name} from {home}, and model.py may import only "
                "torch and the standard library. Write that part with torch, in the same file."
            )
        prefix = "" if isinstance(node, ast.Import) else f"from {home} "
        self.imports.add(f"{prefix}import {ast.unparse(alias)}")
        return name

    def _define(self, module: ModuleType, name: str) -> str:
        node = _parse(module).definitions[name]
        for defined in _defined_names(node):
            unique = defined
            while unique in self.names or unique in ("Model", "load_model", "WEIGHTS"):
                unique += "_"
            self._names[module, defined] = unique
        text = _standalone_text(module, node)
        for used in _global_names(text):
            # A class that derived from Shim now needs nn, which model.py always imports.
            renamed = used if used == "nn" else self._need(module, used)
            if renamed != used:
                text = re.sub(rf"(?<![\w.]){used}\b", renamed, text)
        self.definitions.append(text)
        return self._names[module, name]


def _defined_names(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    if not isinstance(node, ast.Assign | ast.AnnAssign):
        return []
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    stored = (n for target in targets for n in ast.walk(target) if isinstance(n, ast.Name))
    return [name.id for name in stored if isinstance(name.ctx, ast.Store)]


def _span(node: ast.stmt | ast.expr, lines: list[str]) -> range:
    """The lines of a node, from 0, with its decorators and the comments just above."""
    start = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])]) - 1
    while start and lines[start - 1].lstrip().startswith("#"):
        start -= 1
    return range(start, node.end_lineno or node.lineno)


def _resolve(module: ModuleType, node: ast.expr) -> Any:
    if isinstance(node, ast.Call):
        return _resolve(module, node.func)
    if isinstance(node, ast.Attribute):
        return getattr(_resolve(module, node.value), node.attr, None)
    return getattr(module, node.id, None) if isinstance(node, ast.Name) else None


def _standalone_text(module: ModuleType, node: Definition) -> str:
    lines = list(_parse(module).lines)
    dropped: set[int] = set()
    for decorator in getattr(node, "decorator_list", []):
        if any(_resolve(module, decorator) is ours for ours in _DECORATORS):
            dropped.update(_span(decorator, lines))
    if isinstance(node, ast.ClassDef) and issubclass(getattr(module, node.name), Shim):
        for base in reversed(node.bases):
            if any(_resolve(module, base) is ours for ours in _BASES):
                line = lines[base.lineno - 1].encode()
                line = line[: base.col_offset] + b"nn.Module" + line[base.end_col_offset :]
                lines[base.lineno - 1] = line.decode()
        unwanted = [
            member for member in node.body if TOOL_HOOKS.intersection(_defined_names(member))
        ]
        for member in unwanted:
            dropped.update(_span(member, lines))
        if len(unwanted) == len(node.body):
            lines[node.body[0].lineno - 1] = " " * node.body[0].col_offset + "pass"
            dropped.discard(node.body[0].lineno - 1)
    kept = (lines[number] for number in _span(node, lines) if number not in dropped)
    # The project's own type and lint exemptions mean nothing in the user's file.
    return textwrap.dedent(re.sub(r"  # (type: ignore|noqa).*", "", "\n".join(kept))).strip()


def _global_names(text: str) -> list[str]:
    """The names that a definition reads from its module, and its own."""
    [definition] = ast.parse(text).body
    found = dict.fromkeys(_defined_names(definition))

    def visit(node: ast.AST, local: set[str]) -> None:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id not in local:
            found[node.id] = None
        inner = local | _bound_in(node)
        for name, children in ast.iter_fields(node):
            # Annotations and defaults are evaluated outside the function.
            outside = name in ("args", "returns", "decorator_list") and not isinstance(
                node, ast.Call
            )
            for child in children if isinstance(children, list) else [children]:
                if isinstance(child, ast.AST):
                    visit(child, local if outside else inner)

    visit(definition, set())
    return list(found)


def _bound_in(node: ast.AST) -> set[str]:
    if not isinstance(node, ast.FunctionDef | ast.Lambda | ast.ListComp | ast.GeneratorExp):
        return set()
    parts = list(ast.walk(node))
    stored = {n.id for n in parts if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return stored | {part.arg for part in parts if isinstance(part, ast.arg)}
