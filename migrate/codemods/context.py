"""The file that a rule looks at: its syntax, its place in the project, and its age."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

from migrate.codemods.editing.editor import Editor
from migrate.codemods.editing.imports import Imports, replace_alias
from migrate.codemods.editing.spans import Edit
from migrate.codemods.index.flow import definitions, uses
from migrate.codemods.index.inference import Inference
from migrate.codemods.index.module import ParsedModule, bound_name, last_name
from migrate.codemods.index.project import Project
from migrate.codemods.index.values import Value
from migrate.codemods.kernels.links import SwapPlan
from migrate.codemods.versions import Age, Python

_TELL_OF_TORCH = ("cuda", "cpu", "backward", "unsqueeze", "contiguous", "numel", "long", "topk")


def floors(ages: Mapping[Path, Age], module: ParsedModule) -> bool | None:
    """Whether `/` between integers gave an integer in a file; None if that is open."""
    python = ages[module.path].python if module.path in ages else Python.THREE
    if python is Python.THREE or imports_future(module, "division"):
        return False
    return True if python is Python.TWO else None


class File(Editor):
    def __init__(
        self,
        project: Project,
        module: ParsedModule,
        ages: Mapping[Path, Age],
        inference: Inference | None = None,
        swap_plan: SwapPlan | None = None,
    ) -> None:
        """`inference` hands on what an earlier pass learnt about the other files."""
        super().__init__(module)
        self.project = project
        self.swap_plan = swap_plan  # only with --swap-kernels
        age = ages.get(module.path, Age())
        self.torch, self.python = age.torch, age.python
        self.is_python_ported = age.is_python_ported
        self.is_notebook = module.path.suffix == ".ipynb"
        self.floors = floors(ages, module)
        self.imports = Imports(project, Editor(module))
        self.inference = inference or Inference(project, self.torch, cache(partial(floors, ages)))

    @cached_property
    def is_about_torch(self) -> bool:
        """Whether the file imports torch, or calls what only tensors and modules have."""
        imports = (self.project.bound_by(self.module, a) for a in self.module.nodes(ast.alias))
        stars = (getattr(self.module.parent(a), "module", "") for a in self.module.nodes(ast.alias))
        return any(str(name).partition(".")[0] == "torch" for name in (*imports, *stars)) or any(
            self.method_calls(*_TELL_OF_TORCH)
        )

    @cached_property
    def is_old_code(self) -> bool:
        """If not, a leftover of Python 2 is in code that does not run, and is only reported."""
        if self.python is Python.TWO or self.torch.is_old:
            return True
        return self.python is Python.EITHER and bool(self.project.mentions("torch"))

    def builtin(self, name: str, at: ast.AST) -> str:
        """How to write a builtin at a place, where a variable may have taken its name."""
        module, scope = self.module, self.module.scope(at)
        while not module.bindings(scope, name):
            if scope is module.tree:
                return name
            scope = module.scope(scope)
        dotted = f"builtins.{name}"
        bound = {self.project.bound_by(module, b) for b in module.bindings(scope, name)}
        is_same_one = bound <= {dotted, f"six.moves.{name}"}
        return name if is_same_one else self.imports.spell(dotted, at)

    def value(self, node: ast.AST) -> Value:
        return self.inference.value(self.module, node)

    def name(self, node: ast.AST) -> str:
        """The dotted name of what a node refers to outside the project, however it was imported."""
        target = self.project.resolve(self.module, node)
        return target if isinstance(target, str) else ""

    def references(self, *names: str) -> Iterator[tuple[ast.Name | ast.Attribute, str]]:
        """Every read of one of the dotted names, and which one it is."""
        spellings = {name.rpartition(".")[2] for name in names}
        spellings |= {
            a.asname for a in self.module.nodes(ast.alias) if a.asname and a.name in spellings
        }
        for node in [node for spelling in spellings for node in self.module.named(spelling)]:
            if isinstance(alias := self.module.target_of(node), ast.Name):
                spellings.add(alias.id)
        for spelling in sorted(spellings):
            for node in self.module.named(spelling):
                if isinstance(node.ctx, ast.Load) and (name := self.name(node)) in names:
                    yield node, name

    def calls(self, *names: str) -> Iterator[tuple[ast.Call, str]]:
        for node, name in self.references(*names):
            if call := self.module.call_of(node):
                yield call, name

    def method_calls(self, *methods: str) -> Iterator[tuple[ast.Call, ast.Attribute]]:
        """Every `value.method(...)`; `module.function(...)` is not one."""
        for method in methods:
            for node in self.module.named(method):
                call = self.module.call_of(node)
                if call and isinstance(node, ast.Attribute):
                    owner = self.project.resolve(self.module, node.value)
                    if owner is None:
                        yield call, node

    def operations(self, *names: str) -> Iterator["Operation"]:
        """Every `x.name(...)` on what may be a tensor, and every `torch.name(x, ...)`."""
        for call, method in self.method_calls(*names):
            value = self.value(method.value)
            # Unless the project has a method of that name, and then it may well be that one.
            if value.is_tensor or (
                value.may_be_tensor and not self.project.has_method(method.attr)
            ):
                yield Operation(call, method.attr, method.value, call.args, is_method=True)
        for call, name in self.calls(*(f"torch.{name}" for name in names)):
            if call.args:
                name = name.removeprefix("torch.")
                yield Operation(call, name, call.args[0], call.args[1:], is_method=False)

    def divisions(self, *operators: type[ast.operator]) -> Iterator["Division"]:
        nodes: list[ast.BinOp | ast.AugAssign] = [
            *self.module.nodes(ast.BinOp),
            *self.module.nodes(ast.AugAssign),
        ]
        return (self.division(node) for node in nodes if isinstance(node.op, operators))

    def division(self, node: ast.BinOp | ast.AugAssign) -> "Division":
        if isinstance(node, ast.BinOp):
            left, right = self.value(node.left), self.value(node.right)
            return Division(node, node.left, node.right, left, right)
        before = self.inference.before(self.module, node)
        return Division(node, node.target, node.value, before, self.value(node.value))

    def imported(self) -> Iterator[tuple[ast.AST, str]]:
        """Each import as written, and each dotted name reached through a plain `import torch`."""
        module = self.module
        for alias in module.nodes(ast.alias):
            package = getattr(module.parent(alias), "module", None)
            name = f"{package}.{alias.name}" if package else alias.name
            yield module.parent(alias), name
            for node in module.named(bound_name(alias)) if name == "torch" else ():
                outer: ast.AST = node
                while module.attribute_of(outer):
                    outer = module.parent(outer)
                if outer is not node and (dotted := self.name(outer)):
                    yield outer, dotted

    def respell(self, node: ast.expr, new: str) -> list[Edit]:
        """Make a name refer to `new`, in the style in which the file wrote it."""
        package, _, member = new.rpartition(".")
        if package == "builtins":
            return [self.replace(node, self.builtin(member, node))]
        if isinstance(node, ast.Attribute):
            if self.name(node.value) == package:
                return [self.rename(node, member)]
            return [self.replace(node, self.imports.spell(new, node))]
        if isinstance(node, ast.Name) and node.id == member:
            return self._reimport(node, package)
        return [self.replace(node, self.imports.spell(new, node, from_import=package != "torch"))]

    def _reimport(self, node: ast.Name, package: str) -> list[Edit]:
        """Take a name from another package."""
        for alias in definitions(self.module, node):
            statement = self.module.statement(alias)
            if isinstance(alias, ast.alias) and isinstance(statement, ast.ImportFrom):
                return replace_alias(self, statement, alias, f"from {package} import {node.id}")
        return [self.replace(node, self.imports.spell(f"{package}.{node.id}", node))]

    def reads_of(self, node: ast.AST) -> list[ast.AST]:
        """Where a value is used: the reads of the name that it is given, or else the node."""
        target = self.module.target_of(node)
        return [*uses(self.module, target, target.id)] if isinstance(target, ast.Name) else [node]

    def is_imported_name(self, node: ast.AST) -> bool:
        """False for a name that the user assigned to, as in `squash = F.tanh`."""
        return isinstance(node, ast.Attribute) or not any(
            isinstance(other, ast.Name) and isinstance(other.ctx, ast.Store)
            for other in self.module.named(last_name(node))
        )


@dataclass(frozen=True)
class Division:
    node: ast.BinOp | ast.AugAssign | ast.Call
    dividend: ast.expr
    divisor: ast.expr
    left: Value
    right: Value


@dataclass(frozen=True)
class Operation:
    call: ast.Call
    name: str
    tensor: ast.expr
    arguments: list[ast.expr]
    is_method: bool

    def argument(self, position: int, name: str) -> ast.expr | None:
        if position < len(self.arguments):
            return self.arguments[position]
        return keyword(self.call, name)


def keyword(call: ast.Call, name: str | None) -> ast.expr | None:
    """The value of a keyword argument; with None, of `**options`."""
    return next((k.value for k in call.keywords if k.arg == name), None)


def imports_future(module: ParsedModule, feature: str) -> bool:
    return any(
        statement.module == "__future__" and feature in (alias.name for alias in statement.names)
        for statement in module.nodes(ast.ImportFrom)
    )
