"""Puts `migrate.bindings` in the place of a compiled module. The Functions around it stay."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from copy import copy
from pathlib import Path

from migrate.codemods import python2
from migrate.codemods.context import File
from migrate.codemods.editing.imports import is_passed_on
from migrate.codemods.editing.spans import Edit
from migrate.codemods.findings import Match
from migrate.codemods.index.flow import assigned_value, definitions
from migrate.codemods.index.module import bound_name
from migrate.codemods.kernels import cython, swap
from migrate.codemods.kernels.extensions import Extension
from migrate.codemods.kernels.links import STAND_IN, Link, SwapPlan, ext_modules, is_empty_list
from migrate.codemods.kernels.table import FLOW_KERNELS

_SWAPPED = "`migrate.bindings` stands in for this extension, and needs no compiler."


def replace_modules(file: File, plan: SwapPlan) -> Iterator[Match]:
    by_statement: dict[ast.stmt, dict[ast.AST, list[str]]] = defaultdict(dict)
    for link in plan.links_in(file.module):
        if link.extension and link.extension.name in cython.MODULES:
            continue  # EXT008 has it
        if not link.extension:
            yield Match(link.node, "It is not clear which sources this builds, so it stays.")
        elif not _is_replaced(file, plan, link, link.extension):
            yield Match(
                link.node,
                f"{_shown(file, link.extension)} is not swapped, so this still needs a compiler. "
                "Only the functions that are known to equal an op can be.",
            )
        elif isinstance(link.node, ast.Call):
            target = file.module.target_of(link.node)
            names = _used(file, target, link.extension) if isinstance(target, ast.Name) else None
            code = _stand_in(file, plan, link, names or list(link.extension.functions))
            edit = file.replace(link.node, code)
            yield Match(link.node, _SWAPPED, [edit], notable=True)
        elif "." in link.node.name and not link.node.asname:
            yield Match(link.node, "Import this extension with `as`, and it can be swapped.")
        else:
            statement = file.module.statement(link.node)
            by_statement[statement][link.node] = _assignments(file, plan, link, link.node)
    for statement, replaced in by_statement.items():
        yield Match(
            statement, _SWAPPED, [_without_imports(file, statement, replaced)], notable=True
        )


def _is_replaced(file: File, plan: SwapPlan, link: Link, extension: Extension) -> bool:
    if plan.extensions.replacements(extension):
        return True
    if isinstance(link.node, ast.Call) or extension.script not in plan.scripts:
        return False
    # A fallback for a failed import does more than functions that fail.
    return not python2.is_guarded(file.module, file.module.statement(link.node))


def _shown(file: File, extension: Extension) -> str:
    return extension.source.relative_to(file.project.root).as_posix()


def _used(file: File, binding: ast.alias | ast.Name, extension: Extension) -> list[str]:
    """The functions that a file needs of a module: all, unless it only reads some by name."""
    module = file.module
    alias = binding if isinstance(binding, ast.alias) else ast.alias(binding.id)
    reads = [
        module.attribute_of(node)
        for node in module.named(bound_name(alias))
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    ]
    is_open = not all(reads) or is_passed_on(file.project, module, alias)
    wanted = [*(extension.functions if is_open else ()), *filter(None, reads)]
    return list(dict.fromkeys([*(f for f in extension.functions if f in wanted), *wanted]))


def _assignments(file: File, plan: SwapPlan, link: Link, alias: ast.alias) -> list[str]:
    assert link.extension
    if not link.takes_function:
        names = _used(file, alias, link.extension)
        return [f"{bound_name(alias)} = {_stand_in(file, plan, link, names)}"]
    taken = {bound_name(alias): alias.name}
    if alias.name == "*":
        taken = {name: name for name in link.extension.functions}
    known, bindings = plan.extensions.replacements(link.extension), _bindings(file, alias)
    return [
        f"{bound} = {bindings}.{known[name]}"
        if name in known and link.extension.script in plan.scripts
        else f"{bound} = {_stand_in(file, plan, link, [name])}.{name}"
        for bound, name in taken.items()
    ]


def _bindings(file: File, at: ast.AST) -> str:
    return file.imports.spell("migrate.bindings", at, from_import=True)


def _stand_in(file: File, plan: SwapPlan, link: Link, names: list[str]) -> str:
    assert link.extension
    known, bindings = plan.extensions.replacements(link.extension), _bindings(file, link.node)
    source = Path(os.path.relpath(link.extension.source, file.module.path.parent)).as_posix()
    arguments = [f'"{source}"' if re.fullmatch(r"[\w./ +-]+", source, re.ASCII) else ascii(source)]
    arguments += [f"{n}={bindings}.{known[n]}" if n in known else f"{n}=None" for n in names]
    statement = file.module.statement(link.node)
    indent, step = file.indent_of(statement), file.indent_step(statement)
    lines = "".join(f"{indent}{step}{argument},\n" for argument in arguments)
    return f"{bindings}.stand_in(\n{lines}{indent})"


def _without_imports(file: File, statement: ast.stmt, replaced: dict[ast.AST, list[str]]) -> Edit:
    assert isinstance(statement, ast.Import | ast.ImportFrom)
    lines = [line for some in replaced.values() for line in some]
    if kept := [alias for alias in statement.names if alias not in replaced]:
        rest = copy(statement)
        rest.names = kept
        lines.insert(0, ast.unparse(rest))
    separator = f"\n{file.indent_of(statement)}" if file.has_own_lines(statement) else "; "
    return file.replace(statement, separator.join(lines) or "pass")


def stop_building(file: File, plan: SwapPlan) -> Iterator[Match]:
    module = file.module
    if module.path not in plan.scripts and not _builds_only_flownet(file, plan):
        return
    for value in (value for value in ext_modules(module) if not is_empty_list(value)):
        # A list that was made beforehand goes too, since CUDAExtension looks for the compiler.
        bindings = definitions(module, value) if isinstance(value, ast.Name) else []
        lists = [assigned_value(module, binding) for binding in bindings]
        if len(module.named(getattr(value, "id", ""))) > len(bindings) + 1:
            lists = []
        edits = [file.replace(node, "[]") for node in (value, *lists) if node]
        yield Match(value, "Its extensions are swapped, so this compiles nothing now.", edits)


def _builds_only_flownet(file: File, plan: SwapPlan) -> bool:
    """Whether EXT002 replaces every Function around the extensions of a script."""
    built = [e for e in plan.extensions.all if e.script == file.module.path]
    if not built or not all(map(plan.extensions.is_of_flownet, built)):
        return False
    for path in {link.module.path for link in plan.links if link.extension in built}:
        wrapper = File(file.project, file.project.module(path), {})
        found = list(swap.functions(wrapper, FLOW_KERNELS))
        if not found or not all(match.edits for match in found):
            return False
    return True


def not_ported(file: File) -> Iterator[Match]:
    for call, _ in file.calls(STAND_IN):
        for keyword in call.keywords:
            if isinstance(keyword.value, ast.Constant) and keyword.value.value is None:
                yield Match(
                    keyword.value,
                    f"`{keyword.arg}` fails when it is called. No op equals it, or its source is "
                    "not a known one. If you need it, write it in torch and pass it here.",
                )
