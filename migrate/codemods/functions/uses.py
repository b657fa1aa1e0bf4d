"""Every place in the project that uses a Function class, under whatever name."""

import ast
from dataclasses import dataclass, field
from pathlib import Path

from migrate.codemods.functions.classes import Class
from migrate.codemods.index import flow
from migrate.codemods.index.callers import is_argument_of
from migrate.codemods.index.flow import is_changed_in_place
from migrate.codemods.index.flow import uses as reads_of
from migrate.codemods.index.module import ParsedModule, is_name, last_name, literal
from migrate.codemods.index.project import Definition, Project

_CONTAINERS = ("Sequential", "ModuleList", "ModuleDict", "add_module")
_BY_STRING = ("globals", "locals", "vars", "eval", "getattr")


@dataclass(frozen=True)
class Instantiation:
    """`Class(...)`, and the call `Class(...)(...)` if it is called on the spot."""

    module: ParsedModule
    construction: ast.Call
    call: ast.Call | None

    def local_calls(self, project: Project) -> list[ast.Call]:
        """The calls of `name = Class()`, if calling is all that is done with the name."""
        module = self.module
        name = module.target_of(self.construction)
        if not isinstance(name, ast.Name) or isinstance(module.scope(name), ast.ClassDef):
            return []
        if module.scope(name) is module.tree:
            importers = set(project.mentions(module.path.stem)) - {module.path}
            if not importers.isdisjoint(project.mentions(name.id)):
                return []
        calls = [module.call_of(read) for read in reads_of(module, name, name.id)]
        return list(filter(None, calls)) if all(calls) else []


@dataclass
class Uses:
    built: list[Instantiation] = field(default_factory=list)
    subclasses: list[Class] = field(default_factory=list)
    applied: list[tuple[ParsedModule, ast.Attribute]] = field(default_factory=list)
    has_others: bool = False  # as a value, through an attribute, or in ways we cannot follow

    def are_only_calls(self, project: Project) -> bool:
        """Whether instances are just called, on the spot or through a local name."""
        is_simple = bool(self.built or self.applied) and not (self.has_others or self.subclasses)
        return is_simple and all(built.call or built.local_calls(project) for built in self.built)


def find_uses(project: Project, cls: Class) -> Uses:
    uses = Uses()
    for name in _spellings(project, cls):
        for module in map(project.module, project.mentions(name)):
            uses.has_others |= _is_looked_up(project, module, cls, name)
            for node in module.named(name):
                _classify(project, module, node, cls, uses)
    for module in map(project.module, project.mentions(cls.module.path.stem)):
        uses.has_others |= _is_looked_up(project, module, cls, cls.node.name)
    return uses


def _spellings(project: Project, cls: Class) -> list[str]:
    names = [cls.node.name]
    for name in names:
        for module in map(project.module, project.mentions(name)):
            aliases = [a.asname for a in module.nodes(ast.alias) if a.name == name and a.asname]
            names += [alias for alias in dict.fromkeys(aliases) if alias not in names]
    return names


def _classify(
    project: Project, module: ParsedModule, node: ast.expr, cls: Class, uses: Uses
) -> None:
    target = project.resolve(module, node)
    if target != cls.definition:
        is_another = isinstance(target, Definition | Path) or str(target).startswith("torch.")
        uses.has_others |= not is_another
        return
    parent = module.parent(node)
    if construction := module.call_of(node):
        uses.built.append(Instantiation(module, construction, module.call_of(construction)))
    elif isinstance(parent, ast.ClassDef) and node in parent.bases:
        uses.subclasses.append(Class(module, parent))
    elif isinstance(parent, ast.Attribute) and parent.attr == "apply":
        uses.applied.append((module, parent))
    elif not is_argument_of(module, node, "super"):
        uses.has_others = True


def _is_looked_up(project: Project, module: ParsedModule, cls: Class, name: str) -> bool:
    """Whether a file may reach the class through a string, as `getattr(layers, kind)` does."""
    holders = [node.value for node in module.named("__dict__") if isinstance(node, ast.Attribute)]
    for call in filter(
        None, (module.call_of(n) for word in _BY_STRING for n in module.named(word))
    ):
        if last_name(call.func) in ("globals", "locals", "eval") and isinstance(
            call.func, ast.Name
        ):
            if module.bindings(module.tree, name) or module.bindings(module.tree, "*"):
                return True
        elif (is_name(call.func, "getattr") or is_name(call.func, "vars")) and call.args:
            if name in map(literal, call.args):
                return True
            holders.append(call.args[0])
    owners = (project.resolve(module, holder) for holder in holders)
    return any(
        isinstance(o, Path) and cls.module.path.with_suffix("").is_relative_to(o) for o in owners
    )


def is_put_among_modules(built: Instantiation) -> bool:
    """Whether the instance goes where torch expects an `nn.Module`."""
    module = built.module
    places: list[ast.AST] = [built.construction]
    if isinstance(name := module.target_of(built.construction), ast.Name):
        places += module.named(name.id)
    for place in places:
        target, parent = module.target_of(place), module.parent(place)
        if isinstance(target, ast.Subscript) and last_name(target.value) == "_modules":
            return True
        while isinstance(parent, ast.List | ast.Tuple):
            parent = module.parent(parent)
        callee = getattr(parent, "func", place)
        if callee is not place and last_name(callee) in _CONTAINERS:
            return True
    return False


def changes_results_in_place(project: Project, uses: Uses) -> bool:
    """Whether the files that use the class may change, in place, what a call of it returns."""
    callees: list[tuple[ParsedModule, ast.expr]] = [(b.module, b.construction) for b in uses.built]
    seen: set[ast.AST] = set()
    for module, callee in [*callees, *uses.applied]:
        holder = last_name(module.target_of(callee))
        calls = [module.call_of(node) for node in [callee, *module.named(holder)]]
        if _has_in_place_layer(module) or any(
            call and _is_changed(project, module, call, seen) for call in calls
        ):
            return True
    return False


def _has_in_place_layer(module: ParsedModule) -> bool:
    return any(
        option.arg == "inplace" and literal(option.value) is not False
        for option in module.nodes(ast.keyword)
    ) or any(
        (call := module.call_of(node)) and True in (literal(a) is True for a in call.args)
        for name in ("ReLU", "ReLU6", "LeakyReLU", "ELU")
        for node in module.named(name)
    )


def _is_changed(project: Project, module: ParsedModule, call: ast.Call, seen: set[ast.AST]) -> bool:
    """`seen` has the functions whose results have been followed to their callers."""
    target, parent = module.target_of(call), module.parent(call)
    if module.attribute_of(call).endswith("_") or last_name(getattr(parent, "func", None)).endswith(
        "_"
    ):
        return True
    is_returned = isinstance(parent, ast.Return)
    if isinstance(target, ast.Name):
        if is_changed_in_place(module, target):
            return True
        reads = flow.uses(module, target, target.id)
        is_returned = any(isinstance(module.parent(read), ast.Return) for read in reads)
    function = module.scope(call)
    if is_returned and isinstance(function, ast.FunctionDef) and function not in seen:
        seen.add(function)
        owner = module.scope(function)
        is_layer = function.name == "forward" and isinstance(owner, ast.ClassDef)
        for caller, node in project.named(getattr(owner if is_layer else function, "name", "")):
            outer = caller.call_of(node)
            if _has_in_place_layer(caller) or (outer and _is_changed(project, caller, outer, seen)):
                return True
    return False


def is_touched_from_outside(project: Project, cls: Class, attribute: str) -> bool:
    """Whether anything but the class's own `self.attribute` may be about its instances."""
    for module in map(project.module, project.mentions(attribute)):
        if any(literal(node) == attribute for node in module.nodes(ast.Constant)):
            return True
        for node in module.named(attribute):
            if isinstance(node, ast.Attribute) and not module.contains(cls.node, node):
                is_own = last_name(node.value) in ("self", "ctx") and isinstance(
                    node.value, ast.Name
                )
                if not is_own and not module.call_of(node) and not project.resolve(module, node):
                    return True
    return False
