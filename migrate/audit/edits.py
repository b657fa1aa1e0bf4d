"""Turns a remedy into edits of the codemod's editor, or none if the code does not allow it."""

import ast
import re
from dataclasses import dataclass

from migrate.audit import remedies, syntax
from migrate.audit.remedies import Remedy
from migrate.audit.syntax import Key
from migrate.codemods.context import File, keyword
from migrate.codemods.editing.editor import is_plain
from migrate.codemods.editing.spans import Edit
from migrate.codemods.index.module import last_name, literal, positional
from migrate.codemods.rules.batch_norm_rank import picked_classes
from migrate.codemods.rules.view_layout import is_written_through

_TORCH_NAME = re.compile(r"(?<![\w.])torch(?:\.\w+)+")
_FIELD = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class SiteEditor:
    file: File
    node: ast.AST
    has_receiver: bool

    def edits(self, remedy: Remedy) -> list[Edit]:
        match remedy:
            case remedies.Convert():
                return self._convert(remedy)
            case remedies.Rebind():
                return self._rebind(remedy)
            case remedies.Option():
                return self._option(remedy)
            case remedies.Rename():
                return self._rename(remedy.name)
            case remedies.Helper():
                return self._helper(remedy)
            case remedies.Result():
                if remedy.helper:
                    self._offer(remedy.helper)
                return self._around(self.node, remedy.code, remedy.others)
            case remedies.Replace():
                return self._replace(remedy)
            case remedies.AssignData() if syntax.is_repeatable(data := self._operand((0,))):
                return self.file.wrap(self.node, f"{self.file.code(data or self.node)} = ", "")[:1]
            case remedies.FloorDivide():
                at = self.file.operator_start(self._operand((0,)) or self.node)
                return [Edit(at, at, "/")]
            case remedies.FitGradient():
                return self._fit_gradient(remedy)
        return []

    def _operand(self, key: Key) -> ast.expr | None:
        return syntax.operand(self.file.module, self.node, key, self.has_receiver)

    def _fields(self, others: tuple[Key, ...]) -> dict[str, ast.AST | None]:
        numbered = {str(index): self._operand(key) for index, key in enumerate(others)}
        return {**numbered, "callee": getattr(self.node, "func", None)}

    def _spelled(self, code: str) -> str:
        return _TORCH_NAME.sub(lambda name: self.file.imports.spell(name[0], self.node), code)

    def _fill(self, code: str, fields: dict[str, ast.AST | None]) -> str:
        def fill(field: re.Match[str]) -> str:
            node = fields[field[1]]
            assert node
            before, after = field.string[: field.start()], field.string[field.end() :]
            is_argument = before.endswith(("(", ", ")) and after.startswith((",", ")"))
            return self.file.code(node) if is_argument else self.file.atom(node)

        return _FIELD.sub(fill, self._spelled(code))

    def _around(self, node: ast.AST, code: str, others: tuple[Key, ...]) -> list[Edit]:
        fields = self._fields(others)
        if not all(syntax.is_repeatable(fields[f]) for f in _FIELD.findall(code) if f != "x"):
            return []
        before, found, after = code.partition("{x}")
        if not found:
            return [self.file.replace(node, self._fill(code, fields))]
        before, after = self._fill(before, fields), self._fill(after, fields)
        return self.file.wrap(node, before, after) if before else self.file.append(node, after)

    def _convert(self, remedy: remedies.Convert) -> list[Edit]:
        node = self._operand(remedy.key)
        if node is None:
            return []
        is_target = isinstance(getattr(node, "ctx", None), ast.Store)
        if is_target and remedy.code != "{x}.data":
            return []
        if isinstance(number := literal(node), int | float):
            for kind in (int, float):
                if remedy.code == f"{kind.__name__}({{x}})":
                    return [self.file.replace(node, repr(kind(number)))]
        if remedy.code == "{x}.bool()" and (edits := self._bool_for_byte(node)):
            return edits
        return self._around(node, remedy.code, remedy.others)

    def _bool_for_byte(self, node: ast.expr) -> list[Edit]:
        """`(a > b).byte().bool()` would say nothing."""
        method = getattr(node, "func", None)
        if not isinstance(method, ast.Attribute) or method.attr != "byte":
            return []
        is_mask = self.file.value(method.value).dtype == "mask"
        return [self.file.rename(method, "bool")] if is_mask else []

    def _rebind(self, remedy: remedies.Rebind) -> list[Edit]:
        node, module = self._operand(remedy.key), self.file.module
        statement = module.statement(self.node)
        if not isinstance(node, ast.Name | ast.Attribute) or not is_plain(node):
            return []
        if hasattr(statement, "body") or module.scope(node) is not module.scope(statement):
            return []
        # Whoever else holds the tensor has to see the change too.
        code = self.file.code(node)
        is_own = isinstance(node, ast.Name) and syntax.is_only_name(module, node)
        target = code if is_own else f"{code}.data"
        return [self.file.insert_before(statement, f"{target} = {remedy.code.format(x=code)}")]

    def _option(self, remedy: remedies.Option) -> list[Edit]:
        call, code = self.node, self._spelled(remedy.code)
        if not isinstance(call, ast.Call):
            return []
        given = keyword(call, remedy.name)
        if not given and remedy.position is not None:
            given = self._operand((remedy.position,))
        if given:
            return [self.file.replace(given, code)]
        if keyword(call, None) or any(isinstance(a, ast.Starred) for a in call.args):
            return []
        return [self.file.add_argument(call, f"{remedy.name}={code}")]

    def _rename(self, name: str) -> list[Edit]:
        call = self.node
        if not isinstance(call, ast.Call):
            return []
        if self.has_receiver and isinstance(call.func, ast.Attribute):
            if name.startswith("reshape") and is_written_through(self.file, call):
                return []
            return [self.file.rename(call.func, name)]
        package, _, old = self.file.name(call.func).rpartition(".")
        # Code that picks layers by their class would pass the new one over.
        if not package or old in self.file.project.remembered(picked_classes):
            return []
        return self.file.respell(call.func, f"{package}.{name}")

    def _helper(self, remedy: remedies.Helper) -> list[Edit]:
        call, file = self.node, self.file
        if not isinstance(call, ast.Call):
            return []
        if not self.has_receiver and not file.name(call.func).startswith("torch."):
            return []
        name = self._offer(remedy)
        if receiver := self._operand((0,)) if self.has_receiver else None:
            arguments = [file.code(part) for part in [receiver, *file.arguments(call)]]
            return [file.replace(call, f"{name}({', '.join(arguments)})")]
        return [file.replace(call.func, name)]

    def _offer(self, helper: remedies.Helper) -> str:
        if helper.needs:
            self._offer(helper.needs)
        imports, top = self.file.imports, self.file.module.tree.body[-1]
        code = _TORCH_NAME.sub(lambda name: imports.spell(name[0], top), helper.code)
        return imports.helper(helper.name, code)

    def _replace(self, remedy: remedies.Replace) -> list[Edit]:
        fields, used = self._fields(remedy.others), _FIELD.findall(remedy.code)
        for name in used:
            if not fields[name] or (
                used.count(name) > 1 and not syntax.is_repeatable(fields[name])
            ):
                return []
        scalar = fields["0"]
        if (
            remedy.code == "{0}.item()"
            and isinstance(scalar, ast.Attribute)
            and scalar.attr == "data"
        ):
            fields["0"] = scalar.value
        code = self._fill(remedy.code, fields)
        if isinstance(self.node, ast.stmt):
            return [self.file.replace(self.node, code)]
        if not _is_atom(remedy.code):
            return [self.file.replace_by_operation(self.node, code)]
        # Parentheses around an operation are not needed around a call.
        start, end = self.file.outer_span(self.node)
        is_stepped_from = self.file.module.step_from(self.node) is not None
        if is_stepped_from and not self.file.module.text[start - 1 : start].isalnum():
            return [Edit(start, end, code)]
        return [self.file.replace(self.node, code)]

    def _fit_gradient(self, remedy: remedies.FitGradient) -> list[Edit]:
        file, gradient = self.file, self._operand(remedy.key)
        backward = file.module.scope(self.node)
        siblings = getattr(file.module.parent(backward), "body", [])
        forward = next((s for s in siblings if getattr(s, "name", "") == "forward"), None)
        if not gradient or not isinstance(forward, ast.FunctionDef):
            return []
        assert isinstance(backward, ast.FunctionDef)
        name = f"{remedy.input}_shape"
        edits = file.append(gradient, f".reshape({positional(backward)[0].arg}.{name})")
        store = f"{positional(forward)[0].arg}.{name} = {remedy.input}.shape"
        if any(ast.unparse(statement) == store for statement in forward.body):
            return edits
        if any(last_name(node) == name for node in ast.walk(file.module.parent(backward))):
            return []
        first = forward.body[ast.get_docstring(forward) is not None]
        return [file.insert_before(first, store), *edits]


def _is_atom(code: str) -> bool:
    tree = ast.parse(_FIELD.sub("x", code), mode="eval").body
    return isinstance(tree, ast.Name | ast.Call | ast.Attribute | ast.Subscript)
