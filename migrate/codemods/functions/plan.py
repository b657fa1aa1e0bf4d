"""Chooses, for one old-style class, the plainest modern form that keeps its behaviour."""

import ast
from dataclasses import dataclass, field
from enum import Enum

from migrate.codemods.context import File
from migrate.codemods.editing.editor import is_plain
from migrate.codemods.functions import gradients
from migrate.codemods.functions.classes import (
    CONTEXT_API,
    INPLACE_FUNCTION,
    Class,
    Pass,
    inputs_of,
    is_lua_style,
    trace,
)
from migrate.codemods.functions.uses import Uses
from migrate.codemods.index.flow import origins
from migrate.codemods.index.module import last_name, positional
from migrate.codemods.index.tensors import words

_VIEWS = words(
    "view view_as reshape t transpose permute squeeze unsqueeze expand expand_as narrow contiguous"
)
CLONED = "Its result is cloned: changing it in place is an error now, and used to bypass backward."


class Form(Enum):
    PLAIN = "static forward and backward, called with `apply`"
    OWNER = "a callable class over a private static Function"
    ADAPTER = "a callable class whose own forward and backward a private Function runs"


@dataclass(eq=False)
class PortPlan:
    cls: Class
    family: list[Class]  # the class, its subclasses, and bases from the project
    uses: Uses
    forward: Pass
    backward: Pass
    form: Form = Form.ADAPTER
    is_module: bool = False
    is_inplace_function: bool = False
    clones_output: bool = False
    once_differentiable: bool = False
    returns_number: bool = False
    gradient_counts: list[int | None] = field(default_factory=list)
    stored: dict[str, ast.expr] = field(default_factory=dict)  # by a constructor that only stores

    @property
    def state(self) -> list[str]:
        """What a forward leaves for its backward, so that each call needs its own copy."""
        return sorted((self.forward.writes & self.backward.reads) - CONTEXT_API)

    @property
    def lua_style(self) -> Class | None:
        return next(filter(is_lua_style, self.family), None)

    def touches(self, name: str) -> bool:
        return name in self.forward.reads | self.backward.reads


def study(file: File, cls: Class, family: list[Class], uses: Uses) -> PortPlan:
    """Everything that follows from the class itself."""
    plan = PortPlan(cls, family, uses, trace(family, "forward"), trace(family, "backward"))
    plan.is_inplace_function = INPLACE_FUNCTION in map(file.name, cls.node.bases)
    forward, backward = cls.method("forward"), cls.method("backward")
    if forward:
        results = [r.value for r in file.module.returns(forward) if r.value]
        plan.returns_number = any(_may_be_number(file, result) for result in results)
    if forward and backward:
        inputs = None if forward.args.vararg else len(inputs_of(forward))
        returns = file.module.returns(backward)
        plan.gradient_counts = [gradients.count(file, r.value, inputs) for r in returns]
    return plan


def _may_be_number(file: File, result: ast.expr) -> bool:
    value = file.value(result)
    if value.kind != "unknown":
        return value.is_number
    # A running total that starts as a number, in a forward that takes numbers out of tensors.
    function = file.module.scope(result)
    has_numbers = any(last_name(node) in ("item", "float") for node in ast.walk(function))
    names = (node for node in ast.walk(result) if isinstance(node, ast.Name))
    starts = (origin for name in names for origin in origins(file.module, name))
    return has_numbers and any(isinstance(start, ast.Constant) for start in starts)


def returned_views(file: File, cls: Class) -> list[ast.expr]:
    """The results of forward that are an input or a view."""
    forward = cls.method("forward")
    if not forward or any(access.attr == "mark_dirty" for access in cls.accesses(forward)):
        return []
    results = [r.value for r in file.module.returns(forward) if r.value]
    return [
        result
        for whole in results
        for result in getattr(whole, "elts", [whole])
        if any(
            (isinstance(source, ast.Name) and source.id in inputs_of(forward))
            or (isinstance(source, ast.Subscript) and file.value(source.value).may_be_tensor)
            or (isinstance(source, ast.Call) and last_name(source.func) in _VIEWS)
            for source in origins(file.module, result)
        )
    ]


def can_be_static(plan: PortPlan) -> bool:
    """Whether forward and backward can leave the class: they must be all that uses their state."""
    cls = plan.cls
    forward, backward = cls.method("forward"), cls.method("backward")
    if not forward or len(plan.family) > 1 or len(cls.node.bases) > 1 or cls.node.keywords:
        return False
    passes = [method for method in (forward, backward) if method]
    if plan.lua_style or plan.returns_number or None in plan.gradient_counts:
        return False
    if plan.forward.is_opaque or plan.backward.is_opaque or not all(map(_is_ordinary, passes)):
        return False
    if any(
        last_name(node).startswith("__") or last_name(node) == "super"
        for method in passes
        for node in ast.walk(method)
    ):
        return False  # these mean something else in another class
    per_call = {*plan.state, *CONTEXT_API}
    return not any(
        access.attr in ("forward", "backward")
        or (method not in passes and method.name != "__init__" and access.attr in per_call)
        for method in cls.methods
        for access in cls.accesses(method)
    )


def _is_ordinary(method: ast.FunctionDef) -> bool:
    has_extras = method.args.kwonlyargs or method.args.kwarg or method.args.posonlyargs
    is_wrapped = any(last_name(node) != "staticmethod" for node in method.decorator_list)
    return bool(positional(method)) and not has_extras and not is_wrapped


def is_set_first(cls: Class, attribute: str) -> bool:
    """Whether forward always assigns an attribute before anything can read it."""
    forward = cls.method("forward")
    assert forward
    accesses = [access for access in cls.accesses(forward) if access.attr == attribute]
    if not accesses:
        return False
    module = cls.module
    first = module.statement(min(accesses, key=module.span))
    return (
        isinstance(first, ast.Assign)
        and first in forward.body
        and all(isinstance(a.ctx, ast.Store) for a in accesses if module.contains(first, a))
        and all(module.span(r) > module.span(first) for r in module.returns(forward))
    )


def has_starting_value(cls: Class, attribute: str) -> bool:
    init = cls.method("__init__")
    in_init = init and any(access.attr == attribute for access in cls.accesses(init))
    return bool(in_init or cls.module.bindings(cls.node, attribute))


def stored_by_constructor(cls: Class) -> dict[str, ast.expr] | None:
    """Each attribute's parameter or constant; None if the constructor does anything more."""
    init = cls.method("__init__")
    if not init:
        return {}
    if not _is_ordinary(init) or init.args.vararg:
        return None
    stored: dict[str, ast.expr] = {}
    parameters, accesses = inputs_of(init), cls.accesses(init)
    for statement in init.body:
        if statement in cls.base_init_calls() or isinstance(statement, ast.Pass):
            continue
        if not isinstance(statement, ast.Assign):
            return None
        for target in statement.targets:
            pairs = [(target, statement.value)]
            if isinstance(target, ast.Tuple) and isinstance(statement.value, ast.Tuple):
                pairs = list(zip(target.elts, statement.value.elts, strict=False))
            for place, value in pairs:
                is_parameter = isinstance(value, ast.Name) and value.id in parameters
                if place not in accesses or not (is_parameter or isinstance(value, ast.Constant)):
                    return None
                stored[last_name(place)] = value
    return stored if all(map(is_plain, init.args.defaults)) else None
