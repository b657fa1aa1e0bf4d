"""What a Function class does with `self`, in each of its passes."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from migrate.codemods.index.callers import is_argument_of
from migrate.codemods.index.flow import definitions, uses
from migrate.codemods.index.module import ParsedModule, is_decorated, is_name, last_name, positional
from migrate.codemods.index.project import Definition, Project

FUNCTION = "torch.autograd.Function"
INPLACE_FUNCTION = "torch.autograd.function.InplaceFunction"
MARKS = ("mark_dirty", "mark_non_differentiable")
SAVED = ("saved_tensors", "saved_variables")
# What old code got from `self` and new code gets from `ctx`.
CONTEXT_API = frozenset(
    ("save_for_backward", "needs_input_grad", "mark_shared_storage", *SAVED, *MARKS)
)


@dataclass(frozen=True)
class Class:
    module: ParsedModule
    node: ast.ClassDef

    @property
    def definition(self) -> Definition:
        return Definition(self.module, self.node)

    @property
    def methods(self) -> list[ast.FunctionDef]:
        return [node for node in self.node.body if isinstance(node, ast.FunctionDef)]

    def method(self, name: str) -> ast.FunctionDef | None:
        return next((method for method in reversed(self.methods) if method.name == name), None)

    def accesses(self, method: ast.FunctionDef) -> list[ast.Attribute]:
        """Every `self.name` in a method."""
        parents = map(self.module.parent, self.selves(method))
        return [parent for parent in parents if isinstance(parent, ast.Attribute)]

    def selves(self, method: ast.FunctionDef) -> list[ast.Name]:
        is_pass = method.name in ("forward", "backward")
        if not positional(method) or (is_decorated(method, "staticmethod") and not is_pass):
            return []
        first = positional(method)[0]
        return uses(self.module, first, first.arg)

    def lets_self_out(self, method: ast.FunctionDef) -> bool:
        """Whether something other than `self.name` may read or set attributes."""
        return any(
            self.module.attribute_of(node) in ("", "__dict__")
            and not is_argument_of(self.module, node, "super")
            for node in self.selves(method)
        )

    def base_init_calls(self) -> list[ast.Expr]:
        """The statements of `__init__` that call `__init__` of a base."""
        init = self.method("__init__")
        return [
            statement
            for statement in (init.body if init else [])
            if isinstance(statement, ast.Expr)
            and isinstance(statement.value, ast.Call)
            and last_name(statement.value.func) == "__init__"
        ]


@dataclass
class Pass:
    """What forward or backward does, together with the methods that it calls."""

    reads: set[str] = field(default_factory=set)
    writes: set[str] = field(default_factory=set)
    is_opaque: bool = False


def trace(family: list[Class], entry: str) -> Pass:
    found = Pass()
    names = [entry]
    for name in names:
        for cls in family:
            for method in (method for method in cls.methods if method.name == name):
                found.is_opaque |= cls.lets_self_out(method)
                reached = list(_called_on_base(method))
                for access in cls.accesses(method):
                    is_update = isinstance(cls.module.parent(access), ast.AugAssign)
                    if not isinstance(access.ctx, ast.Load):
                        found.writes.add(access.attr)
                    if isinstance(access.ctx, ast.Load) or is_update:
                        found.reads.add(access.attr)
                        reached.append(access.attr)
                names += [other for other in dict.fromkeys(reached) if other not in names]
    return found


def _called_on_base(method: ast.FunctionDef) -> Iterator[str]:
    for node in ast.walk(method):
        if isinstance(node, ast.Attribute) and is_name(getattr(node.value, "func", None), "super"):
            yield node.attr


def is_function(project: Project, cls: Definition) -> bool:
    return not {FUNCTION, INPLACE_FUNCTION}.isdisjoint(project.lineage(cls))


def function_classes(project: Project, module: ParsedModule) -> Iterator[Class]:
    """The classes of a file that descend from `torch.autograd.Function`."""
    for node in module.nodes(ast.ClassDef):
        if is_function(project, Definition(module, node)):
            yield Class(module, node)


def ancestry(project: Project, cls: Definition) -> list[Class]:
    """A class and those of its bases that the project defines, nearest first."""
    return [
        Class(base.module, base.node)
        for base in project.lineage(cls)
        if isinstance(base, Definition) and isinstance(base.node, ast.ClassDef)
    ]


def is_static(cls: Class) -> bool:
    """The decorator says so, never the name of the first parameter."""
    forward = cls.method("forward")
    return bool(forward and is_decorated(forward, "staticmethod", "classmethod"))


def is_old_style(project: Project, cls: Class) -> bool:
    """Whether the passes need an instance. So do static ones that read what `__init__` stored."""
    init = cls.method("__init__")
    if not cls.method("forward"):
        return False
    if not init:
        return not is_static(cls) and not is_applied(project, cls)
    forward, backward = trace([cls], "forward"), trace([cls], "backward")
    stored = {access.attr for access in cls.accesses(init)} - forward.writes
    needs_constructor = bool(stored & (forward.reads | backward.reads))
    return needs_constructor or not (is_static(cls) or is_applied(project, cls))


def defines_old_function(project: Project, module: ParsedModule) -> bool:
    return any(is_old_style(project, cls) for cls in function_classes(project, module))


def is_applied(project: Project, cls: Class) -> bool:
    """Whether the class is used through `apply`, which works even without the decorators."""
    references = [
        (module, node)
        for module, node in project.named(cls.node.name)
        if project.resolve(module, node) == cls.definition
    ]
    if any(module.attribute_of(node) == "apply" for module, node in references):
        return True
    # Reached some other way, as from a registry. Only then does the parameter's name count.
    forward = cls.method("forward")
    takes_ctx = bool(forward and [p.arg for p in positional(forward)[:1]] == ["ctx"])
    is_built = cls.method("__init__") or any(module.call_of(node) for module, node in references)
    return takes_ctx and not is_built and bool(project.mentions("apply"))


def unbound_selves(module: ParsedModule) -> list[ast.Name]:
    names = (node for node in module.named("self") if isinstance(node, ast.Name))
    return [name for name in names if not definitions(module, name)]


def inputs_of(forward: ast.FunctionDef) -> list[str]:
    return [parameter.arg for parameter in positional(forward)[1:]]


def is_lua_style(cls: Class) -> bool:
    """Whether backward takes no gradient: nothing at all, or forward's arguments once more."""
    forward, backward = cls.method("forward"), cls.method("backward")
    if not backward or backward.args.vararg:
        return False
    names = inputs_of(backward)
    return not names or bool(forward and len(names) > 1 and names == inputs_of(forward))
