"""Writes the new text of a class from its plan."""

import ast
from collections.abc import Sequence

import libcst as cst

from migrate.codemods.context import File
from migrate.codemods.editing.spans import Edit, between
from migrate.codemods.editing.tokens import lost_comments
from migrate.codemods.functions import adapter
from migrate.codemods.functions.classes import FUNCTION, INPLACE_FUNCTION, inputs_of
from migrate.codemods.functions.cst_helpers import (
    block,
    body_of,
    called_method,
    comments_in,
    is_name,
    leading_lines,
    spaced,
    statement,
    with_prologue,
)
from migrate.codemods.functions.plan import Form, PortPlan
from migrate.codemods.functions.static import Passes

_ONCE = "torch.autograd.function.once_differentiable"


def rewrite(plan: PortPlan, file: File, node: ast.ClassDef) -> list[Edit]:
    """The edits for `node`, which is the plan's class in the file as it is now."""
    module = file.module
    start = module.line_start(node.decorator_list[0].lineno if node.decorator_list else node.lineno)
    old = module.text[start : file.lines_of(node)[1]]
    is_crlf = old.count("\r\n") == old.count("\n")
    wrapper = "if 1:\n" if node.col_offset else ""  # libcst parses no indented text
    config = cst.PartialParserConfig(default_indent=file.indent_step(node), default_newline="\n")
    tree = cst.parse_module(wrapper + (old.replace("\r\n", "\n") if is_crlf else old), config)
    holder = cst.ensure_type(tree.body[0], cst.If).body if wrapper else tree
    classes = _Writer(plan, file, node).classes(cst.ensure_type(holder.body[0], cst.ClassDef))
    changed = holder.with_changes(body=classes)
    new = tree.code_for_node(tree.body[0].with_changes(body=changed) if wrapper else changed)
    new = new.removeprefix(wrapper).rstrip("\n") + ("\n" if old.endswith("\n") else "")
    new = "".join(f"{file.indent_of(node)}{note}\n" for note in lost_comments(old, new)) + new
    return between(old, new.replace("\n", "\r\n") if is_crlf else new, start)


class _Writer:
    def __init__(self, plan: PortPlan, file: File, node: ast.ClassDef) -> None:
        self._plan = plan
        self._file = file
        self._node = node
        stem = node.name.lstrip("_").removesuffix("Function")
        self._private = file.imports.fresh_name(f"_{stem}Function")

    def _spell(self, dotted: str) -> str:
        return self._file.imports.spell(dotted, self._node)

    def classes(self, cls: cst.ClassDef) -> list[cst.ClassDef]:
        plan, body = self._plan, body_of(cls)
        if plan.form is Form.ADAPTER:
            kept = [s.with_changes(decorators=_not_static(s)) if _is_pass(s) else s for s in body]
            added = [self._call("*inputs", "self, *inputs"), *adapter.owner_methods(plan)]
            passes = [statement(code) for code in adapter.passes(plan, self._spell)]
            return [self._owner(cls, kept, added), self._function(cls, passes)]
        static = Passes(plan)
        if plan.form is Form.PLAIN:
            return [cls.with_changes(body=block(cls, self._plain(body, static)))]
        moved = [self._static(s, static) for s in body if _is_pass(s)]
        forward = plan.cls.method("forward")
        assert forward
        is_fixed = not (
            forward.args.vararg or forward.args.defaults or "self" in inputs_of(forward)
        )
        inputs = ", ".join(inputs_of(forward)) if is_fixed and inputs_of(forward) else "*inputs"
        call = self._call(inputs, f"self, {inputs}" if static.needs_owner else inputs)
        owner = self._owner(cls, [s for s in body if not _is_pass(s)], [call])
        return [owner, self._function(cls, moved)]

    def _plain(self, body: list[cst.BaseStatement], static: Passes) -> list[cst.BaseStatement]:
        init = next((s for s in body if _is_method(s, "__init__")), None)
        notes = comments_in(init) if init else []
        result: list[cst.BaseStatement] = []
        for member in (s for s in body if s is not init):
            member = self._guarded(self._static(member, static)) if _is_pass(member) else member
            if init and _is_method(member, "forward"):
                member = spaced(member, int(bool(result)), notes)
            result.append(member)
        return result

    def _static(self, member: cst.BaseStatement, static: Passes) -> cst.FunctionDef:
        method = cst.ensure_type(member, cst.FunctionDef)
        return static.forward(method) if method.name.value == "forward" else static.backward(method)

    def _guarded(self, member: cst.BaseStatement) -> cst.BaseStatement:
        """An old backward refused a second derivative, where a static one may give a wrong one."""
        if not (self._plan.once_differentiable and _is_method(member, "backward")):
            return member
        name = self._file.imports.spell(_ONCE, self._node, from_import=True)
        decorators = cst.ensure_type(member, cst.FunctionDef).decorators
        return member.with_changes(decorators=[*decorators, cst.Decorator(cst.Name(name))])

    def _call(self, parameters: str, arguments: str) -> str:
        plan, module = self._plan, self._file.module
        name = "forward" if plan.is_module and plan.form is Form.OWNER else "__call__"
        function = self._private
        scope = module.scope(self._node)
        while isinstance(scope, ast.ClassDef):  # a class body's names are not visible from methods
            function, scope = f"{scope.name}.{function}", module.scope(scope)
        return f"def {name}(self, {parameters}):\n    return {function}.apply({arguments})"

    def _owner(
        self, cls: cst.ClassDef, body: list[cst.BaseStatement], added: list[str]
    ) -> cst.ClassDef:
        members = [self._constructor(s) if _is_method(s, "__init__") else s for s in body]
        if self._plan.is_inplace_function and not self._plan.cls.method("__init__"):
            start = "    super().__init__()\n" if self._plan.is_module else ""
            added = [
                f"def __init__(self, inplace=False):\n{start}    self.inplace = inplace",
                *added,
            ]
        kept = [member for member in members if member]
        kept += [
            statement(code, blank_lines=int(bool(kept) or i > 0)) for i, code in enumerate(added)
        ]
        bases = [
            base.with_changes(comma=cst.MaybeSentinel.DEFAULT)
            for base, node in zip(cls.bases, self._node.bases, strict=True)
            if self._file.name(node) not in (FUNCTION, INPLACE_FUNCTION)
        ]
        if self._plan.is_module:
            bases.append(cst.Arg(cst.parse_expression(self._spell("torch.nn.Module"))))
        bare = cst.MaybeSentinel.DEFAULT
        return cls.with_changes(bases=bases, lpar=bare, rpar=bare, body=block(cls, kept))

    def _constructor(self, member: cst.BaseStatement) -> cst.FunctionDef | None:
        """The constructor without its call to Function's, which warns and does nothing."""
        init, plan = cst.ensure_type(member, cst.FunctionDef), self._plan
        if len(self._node.bases) > 1 and not plan.is_inplace_function:
            return init  # the call may be meant for another base
        own = init.params.params[0].name.value if init.params.params else "self"
        body = _without_base_init(body_of(init), own, plan.is_inplace_function)
        init = init.with_changes(body=block(init, body))
        if plan.is_module:
            return with_prologue(init, ["super().__init__()"])
        rest = cst.Module([]).code_for_node(init.body).strip()
        takes_nothing = cst.Module([]).code_for_node(init.params) == own
        return None if rest == "pass" and takes_nothing and not comments_in(init) else init

    def _function(self, cls: cst.ClassDef, passes: Sequence[cst.BaseStatement]) -> cst.ClassDef:
        spelled = (self._file.code(b) for b in self._node.bases if self._file.name(b) == FUNCTION)
        base = next(spelled, None) or self._spell(FUNCTION)
        body = [spaced(self._guarded(member), int(i > 0)) for i, member in enumerate(passes)]
        if self._plan.form is Form.ADAPTER:
            purpose = f'"""Runs {self._node.name} under autograd. Each call keeps its own state."""'
            body = [statement(purpose), spaced(body[0], 1), *body[1:]]
        header = statement(
            f"class {self._private}({base}): pass", blank_lines=1 if self._node.col_offset else 2
        )
        indent = getattr(cls.body, "indent", None)
        return cst.ensure_type(header, cst.ClassDef).with_changes(
            body=cst.IndentedBlock(body, indent=indent)
        )


def _without_base_init(
    body: list[cst.BaseStatement], own: str, sets_inplace: bool
) -> list[cst.BaseStatement]:
    kept: list[cst.BaseStatement] = []
    notes: list[cst.EmptyLine] = []
    for line in body:
        if isinstance(line, cst.SimpleStatementLine):
            calls = [part for part in line.body if _is_base_init(part)]
            flags = [_inplace_flag(call, own) for call in calls if sets_inplace]
            parts = [*flags, *(part for part in line.body if part not in calls)]
            if not parts:
                notes += comments_in(line)
                continue
            line = line.with_changes(body=parts)
        kept.append(line.with_changes(leading_lines=[*notes, *leading_lines(line)]))
        notes = []
    if notes:
        kept.append(spaced(statement("pass"), 0, notes))
    return kept


def _is_base_init(node: cst.CSTNode) -> bool:
    method = called_method(node)
    return bool(method and is_name(method.attr, "__init__"))


def _inplace_flag(base_init: cst.CSTNode, own: str) -> cst.Assign:
    """What the constructor of InplaceFunction did."""
    call = cst.ensure_type(cst.ensure_type(base_init, cst.Expr).value, cst.Call)
    given = [argument.value for argument in call.args if not is_name(argument.value, own)]
    target = cst.AssignTarget(cst.Attribute(cst.Name(own), cst.Name("inplace")))
    return cst.Assign([target], given[0] if given else cst.Name("False"))


def _is_method(member: cst.BaseStatement, name: str) -> bool:
    return isinstance(member, cst.FunctionDef) and member.name.value == name


def _is_pass(member: cst.BaseStatement) -> bool:
    return _is_method(member, "forward") or _is_method(member, "backward")


def _not_static(member: cst.BaseStatement) -> list[cst.Decorator]:
    decorators = cst.ensure_type(member, cst.FunctionDef).decorators
    return [d for d in decorators if not is_name(d.decorator, "staticmethod")]
