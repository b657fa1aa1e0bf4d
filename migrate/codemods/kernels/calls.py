"""Finds the calls of known kernels in a file, and says whether each can be trusted."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from migrate.codemods.context import File
from migrate.codemods.index.module import ParsedModule, last_name
from migrate.codemods.index.project import Definition, Project
from migrate.codemods.kernels.sources import Verdict, import_of, judge, sources_of
from migrate.codemods.kernels.table import Kernel, words_of


@dataclass(frozen=True)
class KernelCall:
    kernel: Kernel
    node: ast.Call
    alias: ast.alias
    verdict: Verdict

    @property
    def arguments(self) -> list[tuple[str, ast.expr]]:
        return list(zip(self.kernel.arguments.split(), self.node.args, strict=False))

    def message(self, file: File) -> str:
        return self.verdict.explain(self.kernel.replacement, file.project.root)


def kernel_calls(
    project: Project, module: ParsedModule, kernels: list[Kernel]
) -> Iterator[KernelCall]:
    for kernel, word in zip(kernels, words_of(kernels), strict=True):
        for node in module.named(kernel.symbol.rpartition(".")[2]) if word in module.text else ():
            # `_check(kernel, *arguments)` is a call too.
            call, alias = module.parent(node), import_of(module, node)
            if not (isinstance(call, ast.Call) and alias) or not _is_kernel(project, module, node):
                continue
            owner = kernel.symbol.rpartition(".")[0]
            is_owned = not owner or owner in _imported_name(module, alias, node).split(".")
            fits = call.func is node and len(call.args) == len(kernel.arguments.split())
            if is_owned and (fits or not kernel.arguments):
                files = sources_of(project, module, alias, kernel.symbol)
                yield KernelCall(kernel, call, alias, judge(files, kernel.op, project))


def _is_kernel(project: Project, module: ParsedModule, node: ast.expr) -> bool:
    return not isinstance(project.resolve(module, node), Definition)


def _imported_name(module: ParsedModule, alias: ast.alias, node: ast.expr) -> str:
    package = getattr(module.parent(alias), "module", None) or ""
    return f"{package}.{alias.name}.{last_name(getattr(node, 'value', None))}"


def spellings(file: File, at: ast.AST) -> dict[str, str]:
    """An import is added only for the one that is used."""
    return {
        name: file.imports.spell(f"migrate.{name}", at, from_import=True)
        for name in ("ops", "shims")
    }
