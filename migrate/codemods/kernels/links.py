"""Where Python gets hold of an extension: an import, or a call of `cpp_extension.load`."""

import ast
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from migrate.codemods.index.flow import lineage
from migrate.codemods.index.module import ParsedModule, last_name, literal
from migrate.codemods.index.project import Project
from migrate.codemods.kernels.extensions import Extension, Extensions

LOAD = "torch.utils.cpp_extension.load"
STAND_IN = "migrate.bindings.stand_in"

# The calls of a build script that make an extension, each with the parts of its dotted name.
Names = list[tuple[ast.Call, tuple[str, ...]]]


@dataclass(frozen=True)
class Link:
    module: ParsedModule
    node: ast.alias | ast.Call
    extension: Extension | None  # None if several fit, or none
    takes_function: bool = False  # as in `from extension import function`


class SwapPlan:
    """What `--swap-kernels` replaces, decided before any file changes.

    A build script goes as a whole, since any one extension that is left needs the compiler.
    """

    def __init__(self, project: Project, extensions: Extensions) -> None:
        self._project, self.extensions = project, extensions
        self._names = _names_by_script(project, extensions)
        self.links = links(project, extensions)
        self.files = {link.module.path for link in self.links}
        self.scripts = {
            link.extension.script
            for link in self.links
            if link.extension
            and extensions.replacements(link.extension)
            and isinstance(link.node, ast.alias)
            and link.extension.script
        }

    def links_in(self, module: ParsedModule) -> list[Link]:
        """Those that are left in a newer version of a file."""
        if module.path not in self.files:
            return []
        return list(_links_in(self._project, module, self.extensions, self._names))


def links(project: Project, extensions: Extensions) -> list[Link]:
    """Those of all files."""
    names = _names_by_script(project, extensions)
    words = {"cpp_extension", *(extension.name for extension in extensions.all)}
    words |= {parts[-1] for some in names.values() for _, parts in some}
    modules = map(project.module, sorted({p for word in words for p in project.mentions(word)}))
    return [link for module in modules for link in _links_in(project, module, extensions, names)]


def telling_words(project: Project) -> set[str]:
    """One of these stands in any file that builds, imports or replaces an extension."""
    scripts = map(project.module, project.mentions("ext_modules"))
    names = {parts[-1] for script in scripts for _, parts in _module_names(script)}
    return {"ext_modules", "cpp_extension", "stand_in", *names}


def _names_by_script(project: Project, extensions: Extensions) -> dict[Path, Names]:
    scripts = {extension.script for extension in extensions.all if extension.script}
    return {script: _module_names(project.module(script)) for script in scripts}


def _links_in(
    project: Project, module: ParsedModule, extensions: Extensions, names: dict[Path, Names]
) -> Iterator[Link]:
    stems = {parts[-1] for some in names.values() for _, parts in some}
    stems |= {extension.name for extension in extensions.all}
    for alias in module.nodes(ast.alias):
        statement = module.parent(alias)
        package = getattr(statement, "module", None) or ""
        level = getattr(statement, "level", 0)
        for dotted, takes_function in ((package, True), (f"{package}.{alias.name}", False)):
            parts = tuple(filter(None, dotted.split(".")))
            if not parts or parts[-1] not in stems:
                continue
            wanted = {alias.name} - {"*"} if takes_function else _attributes(module, alias)
            found = _built_as(project, module, parts, level, extensions, names)
            # Many a project has several modules by the name of `_ext` or `_C`.
            found = [e for e in found if not (wanted and e.functions) or wanted & {*e.functions}]
            if found := _nearest(found, module.path):
                yield Link(module, alias, found[0] if len(found) == 1 else None, takes_function)
                break
    for call in module.nodes(ast.Call) if "cpp_extension" in module.text else ():
        if project.resolve(module, call.func) == LOAD:
            yield Link(module, call, _loaded_by(module, call, extensions))


def _module_names(script: ParsedModule) -> Names:
    """From the first argument or `name=` of `CUDAExtension`, `make_cuda_ext` and the like."""
    found: Names = []
    for call in script.nodes(ast.Call):
        given = [*call.args[:1], *(k.value for k in call.keywords if k.arg == "name")]
        if "ext" not in last_name(call.func).lower() or last_name(call.func) == "extend":
            continue
        for text in _strings([part for node in given for part in lineage(script, node)]):
            if name := re.fullmatch(r"(?:\{\}|%s)?\.?(\w[\w.]*)", text):
                found.append((call, tuple(name[1].split("."))))
    return found


def _built_as(
    project: Project,
    module: ParsedModule,
    parts: tuple[str, ...],
    level: int,
    extensions: Extensions,
    names: dict[Path, Names],
) -> list[Extension]:
    """The extensions that an import may mean."""
    whole = project.imported_from(module, ast.ImportFrom(".".join(parts), [], level))
    home = project.imported_from(module, ast.ImportFrom(".".join(parts[:-1]), [], level))
    is_python = isinstance(whole, Path) and project.file_of(whole)
    if is_python or (len(parts) > 1 and not isinstance(home, Path)):
        return []
    full = (*home.parts, parts[-1]) if isinstance(home, Path) and (level or parts[1:]) else parts
    found = [extension for extension in extensions.all if extension.name == parts[-1]]
    for script, some in names.items():
        built = [extension for extension in extensions.all if extension.script == script]
        for call in (call for call, name in some if full[-len(name) :] == name):
            strings = _strings(lineage(project.module(script), call))
            is_globbed = not any(re.search(r"\w\.(c|cc|cpp|cu|pyx)$", text) for text in strings)
            found += _listed(built, strings) or (built if is_globbed else [])
    return list(dict.fromkeys(found))


def _attributes(module: ParsedModule, alias: ast.alias) -> set[str]:
    reads = module.named(alias.asname or alias.name.rpartition(".")[2])
    return set(filter(None, map(module.attribute_of, reads)))


def _loaded_by(module: ParsedModule, call: ast.Call, extensions: Extensions) -> Extension | None:
    found = _listed(extensions.all, _strings(lineage(module, call)))
    nearby = _strings(list(ast.walk(module.scope(call))))
    if not found and any(text.endswith("*.cpp") for text in nearby):
        folders = {part for text in nearby for part in text.split("/")}
        found = [e for e in extensions.all if e.source.parent.name in folders]
    found = _nearest(found, module.path)
    return found[0] if len(found) == 1 else None


def _strings(nodes: list[ast.AST]) -> set[str]:
    inner = (part for node in nodes for part in ast.walk(node))
    return {n.value for n in inner if isinstance(n, ast.Constant) and isinstance(n.value, str)}


def _listed(extensions: list[Extension], strings: set[str]) -> list[Extension]:
    """Those whose defining file one of the strings names."""
    paths = [Path(text).parts for text in strings if text.strip("./")]
    tails = [tuple(part for part in parts if part not in ("..", "/")) for parts in paths]
    return [e for e in extensions if any(e.source.parts[-len(t) :] == t for t in tails)]


def _nearest(extensions: list[Extension], to: Path) -> list[Extension]:
    shared = {e: len(Path(os.path.commonpath([e.source, to])).parts) for e in extensions}
    return [extension for extension in extensions if shared[extension] == max(shared.values())]


def ext_modules(script: ParsedModule) -> list[ast.expr]:
    return [keyword.value for keyword in script.nodes(ast.keyword) if keyword.arg == "ext_modules"]


def is_empty_list(node: ast.expr) -> bool:
    return isinstance(node, ast.List) and not node.elts


def unneeded_sources(project: Project, extensions: Extensions) -> set[Path]:
    """The files of the extensions that have been swapped, and that nothing builds or imports."""
    stood_in = {
        Path(os.path.normpath(module.path.parent / str(literal(call.args[0]))))
        for module, node in project.named("stand_in")
        if (call := module.call_of(node))
        and call.args
        and project.resolve(module, node) == STAND_IN
    }

    def is_swapped(extension: Extension) -> bool:
        if extension.source in stood_in:
            return True
        built = ext_modules(project.module(extension.script)) if extension.script else []
        others = (path for path in project.mentions("cpp_extension") if path != extension.script)
        is_built_elsewhere = any(extension.source.name in project.texts[path] for path in others)
        is_dropped = bool(built) and all(map(is_empty_list, built))
        return is_dropped and not is_built_elsewhere and _imports_replacements(project)

    swapped = set(filter(is_swapped, extensions.all))
    swapped -= {link.extension for link in (links(project, extensions) if swapped else ())}
    if not swapped:
        return set()
    needed = {path for e in extensions.all if e not in swapped for path in extensions.files(e)}
    return {path for extension in swapped for path in extensions.files(extension)} - needed


def _imports_replacements(project: Project) -> bool:
    return any(
        project.bound_by(module, alias) in ("migrate.bindings", "migrate.shims")
        for module in map(project.module, project.mentions("migrate"))
        for alias in module.nodes(ast.alias)
    )
