"""Rewrites the forward and backward of a class as static methods over `ctx`, with libcst."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass

import libcst as cst

from migrate.codemods.functions.classes import CONTEXT_API, inputs_of
from migrate.codemods.functions.cst_helpers import is_name, with_prologue
from migrate.codemods.functions.gradients import SEVERAL
from migrate.codemods.functions.plan import Form, PortPlan, is_set_first
from migrate.codemods.index.callers import defaults
from migrate.codemods.index.module import last_name, positional
from migrate.codemods.index.tensors import words

# `ctx` has these already, and most of them cannot be assigned.
_RESERVED = words(
    "metadata next_functions requires_grad materialize_grads name apply to_save dirty_tensors "
    "non_differentiable saved_for_forward register_hook register_prehook"
)
_NONE = cst.Element(cst.Name("None"))
_TIGHT = (cst.Name, cst.Attribute, cst.Call, cst.Subscript)


@dataclass(frozen=True)
class _Layout:
    """Where the old inputs stand among the arguments of `apply`."""

    before: int
    inputs: int | None  # None for `*inputs`
    after: int


class Passes:
    """The static forward and backward for a plan in the plain or the owner form."""

    def __init__(self, plan: PortPlan) -> None:
        self._plan = plan
        cls = plan.cls
        forward, self._init = cls.method("forward"), cls.method("__init__")
        assert forward
        self._taken = {*_names_in(forward), *_names_in(cls.method("backward"))}
        self._ctx = self._fresh("ctx", "context")
        is_plain = plan.form is Form.PLAIN
        parameters = inputs_of(self._init) if self._init and is_plain else []
        clashing = {*_names_in(forward), self._ctx}
        self._taken.update(set(parameters) - clashing)
        self._settings = {p: self._fresh(p) if p in clashing else p for p in parameters}
        touched = plan.forward.reads | plan.forward.writes | plan.backward.reads
        self._on_owner = set() if is_plain else touched | plan.backward.writes
        self._on_owner -= {*plan.state, *CONTEXT_API}
        self._owner = self._fresh("owner")
        inputs = None if forward.args.vararg else len(inputs_of(forward))
        self._layout = _Layout(int(self.needs_owner), inputs, len(parameters))

    @property
    def needs_owner(self) -> bool:
        return bool(self._on_owner)

    def _fresh(self, *choices: str) -> str:
        name = next((choice for choice in choices if choice not in self._taken), choices[0])
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _on_ctx(self, attribute: str) -> str:
        renamed = {"saved_variables": "saved_tensors"}.get(attribute, attribute)
        return f"{self._ctx}.{renamed}{'_' if attribute in _RESERVED else ''}"

    def _home(self, attribute: str) -> str:
        return (
            f"{self._owner}.{attribute}" if attribute in self._on_owner else self._on_ctx(attribute)
        )

    def forward(self, method: cst.FunctionDef) -> cst.FunctionDef:
        plan = self._plan
        homes = {name: self._home(name) for name in plan.forward.reads | plan.forward.writes}
        prologue = []
        for attribute, value in plan.stored.items():
            code = self._settings.get(last_name(value)) or plan.cls.module.code(value)
            is_argument = isinstance(value, ast.Name) and attribute not in plan.forward.writes
            if is_argument:
                homes[attribute] = code
            is_needed = attribute in plan.backward.reads or (
                attribute in plan.forward.reads and not is_argument
            )
            if is_needed and not is_set_first(plan.cls, attribute):
                prologue.append(f"{self._on_ctx(attribute)} = {code}")
        if self._on_owner & (plan.backward.reads | plan.backward.writes):
            prologue.append(f"{self._ctx}.{self._owner} = {self._owner}")
        rewriter = _Body(method, homes, self._layout, clones=plan.clones_output)
        return self._static(with_prologue(rewriter.rewritten(), prologue), self._parameters(method))

    def _parameters(self, method: cst.FunctionDef) -> list[cst.Param]:
        first, *inputs = method.params.params
        parameters = [first.with_changes(name=cst.Name(self._ctx))]
        if self.needs_owner:
            parameters = [
                cst.Param(cst.Name(self._ctx)),
                first.with_changes(name=cst.Name(self._owner)),
            ]
        tight = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
        given = defaults(self._init) if self._init else {}
        added = [
            cst.Param(
                cst.Name(name),
                equal=tight,
                default=cst.parse_expression(self._plan.cls.module.code(given[old])),
            )
            if old in given
            else cst.Param(cst.Name(name))
            for old, name in self._settings.items()
        ]
        return [*parameters, *inputs, *added]

    def backward(self, method: cst.FunctionDef) -> cst.FunctionDef:
        touched = self._plan.backward.reads | self._plan.backward.writes
        homes = {name: self._home(name) for name in touched}
        rewriter = _Body(method, homes, self._layout, counts=self._plan.gradient_counts)
        prologue = (
            [f"{self._owner} = {self._ctx}.{self._owner}"] if touched & self._on_owner else []
        )
        first, *rest = method.params.params
        parameters = [first.with_changes(name=cst.Name(self._ctx)), *rest]
        return self._static(with_prologue(rewriter.rewritten(), prologue), parameters)

    def _static(self, method: cst.FunctionDef, parameters: list[cst.Param]) -> cst.FunctionDef:
        return method.with_changes(
            params=method.params.with_changes(params=parameters),
            decorators=[cst.Decorator(cst.Name("staticmethod"))],
        )


def _names_in(method: ast.FunctionDef | None) -> set[str]:
    """The variables of a method, other than its `self`."""
    if not method:
        return set()
    names = {node.id for node in ast.walk(method) if isinstance(node, ast.Name)}
    names |= {node.arg for node in ast.walk(method) if isinstance(node, ast.arg)}
    return names - {positional(method)[0].arg}


class _Body(cst.CSTTransformer):
    """Sends each `self.name` to its new home, and fits the returns to the new arguments."""

    def __init__(
        self,
        method: cst.FunctionDef,
        homes: dict[str, str],
        layout: _Layout,
        *,
        counts: Sequence[int | None] = (),
        clones: bool = False,
    ) -> None:
        super().__init__()
        self._method = method
        self._self = method.params.params[0].name.value
        self._homes = homes
        self._layout = layout
        self._counts = list(counts)
        self._clones = clones
        self._depth = 0

    def rewritten(self) -> cst.FunctionDef:
        return self._method.with_changes(body=self._method.body.visit(self))

    def _is_own(self, node: cst.CSTNode, name: str) -> bool:
        return (
            isinstance(node, cst.Attribute)
            and is_name(node.value, self._self)
            and is_name(node.attr, name)
        )

    def visit_FunctionDef(self, node: cst.FunctionDef) -> None:
        self._depth += 1

    def leave_FunctionDef(
        self, original_node: cst.FunctionDef, updated_node: cst.FunctionDef
    ) -> cst.FunctionDef:
        self._depth -= 1
        return updated_node

    def leave_Expr(
        self, original_node: cst.Expr, updated_node: cst.Expr
    ) -> cst.Expr | cst.RemovalSentinel:
        call = original_node.value
        is_gone = isinstance(call, cst.Call) and self._is_own(call.func, "mark_shared_storage")
        return cst.RemoveFromParent() if is_gone else updated_node

    def leave_Attribute(
        self, original_node: cst.Attribute, updated_node: cst.Attribute
    ) -> cst.BaseExpression:
        name = original_node.attr.value
        if not self._is_own(original_node, name):
            return updated_node
        code = self._homes[name]
        if name == "needs_input_grad" and self._layout.before:
            code += f"[{self._layout.before}:]"
        elif name == "needs_input_grad" and self._layout.after:
            code += f"[:{self._layout.inputs}]"
        return cst.parse_expression(code).with_changes(
            lpar=updated_node.lpar, rpar=updated_node.rpar
        )

    def leave_Subscript(
        self, original_node: cst.Subscript, updated_node: cst.Subscript
    ) -> cst.BaseExpression:
        index = getattr(original_node.slice[0].slice, "value", None)
        if self._is_own(original_node.value, "needs_input_grad") and isinstance(index, cst.Integer):
            position = index.evaluated_value + self._layout.before
            code = f"{self._homes['needs_input_grad']}[{position}]"
            return cst.parse_expression(code).with_changes(
                lpar=updated_node.lpar, rpar=updated_node.rpar
            )
        return updated_node

    def leave_Return(self, original_node: cst.Return, updated_node: cst.Return) -> cst.Return:
        value = updated_node.value
        if self._depth or not (self._counts or (self._clones and value)):
            return updated_node
        if self._clones and value:
            clone = cst.Call(cst.Attribute(_grouped(value), cst.Name("clone")))
            return updated_node.with_changes(value=clone)
        padded = self._gradients(value or cst.Name("None"), self._counts.pop(0) or SEVERAL)
        if padded is value:
            return updated_node
        return updated_node.with_changes(
            value=padded, whitespace_after_return=cst.SimpleWhitespace(" ")
        )

    def _gradients(self, value: cst.BaseExpression, count: int) -> cst.BaseExpression:
        layout = self._layout
        missing = 0 if count == SEVERAL else (layout.inputs or count) - count
        before, after = [_NONE] * layout.before, [_NONE] * max(0, missing + layout.after)
        if not before and not after:
            return value
        if isinstance(value, cst.Tuple):
            return value.with_changes(elements=[*before, *value.elements, *after])
        if count == SEVERAL:
            if isinstance(value, cst.Call) and is_name(value.func, "tuple") and value.args:
                inner = value.args[0].value
                value = value if isinstance(inner, cst.GeneratorExp) else inner
            return cst.Tuple([*before, cst.StarredElement(_grouped(value)), *after])
        item = _grouped(value) if isinstance(value, cst.IfExp) else value
        return cst.Tuple([*before, cst.Element(item), *after], lpar=[], rpar=[])


def _grouped(value: cst.BaseExpression) -> cst.BaseExpression:
    if isinstance(value, _TIGHT) or value.lpar:
        return value
    return value.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
