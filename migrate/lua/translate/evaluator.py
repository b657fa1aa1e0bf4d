"""Walks Lua's syntax tree. What is known now is computed, and the rest is written as code."""

import ast
import re
from collections.abc import Callable
from typing import Any

import torch

from migrate.lua.syntax import can_exit, field_of, node_text, parts_of, statements_of
from migrate.lua.translate import (
    flow,
    layers,
    library,
    memory,
    numbers,
    operators,
    tables,
    views,
)
from migrate.lua.translate.code import Untranslatable, code, text_of
from migrate.lua.translate.context import Context
from migrate.lua.translate.flow import Break, Return
from migrate.lua.translate.values import (
    Again,
    Builtin,
    Closure,
    Number,
    Ref,
    Sizes,
    Table,
    Text,
    Unknown,
    Variable,
    table_of,
)

Scope = dict[str, Variable]
# The statements that follow in the blocks around, up to the function or the loop.
Rest = tuple[tuple[list[Any], Scope], ...]

_MOST_DEPTH = 40
# A loop over settings with no more rounds than this reads better unrolled.
_SHORT = 3
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_OLD_CODE = re.compile(
    r"[\w\])]\s*(=[^=]|[:.]\w+\(|\[)|\w\(.*\)\s*;?$|^(local|end|if|for|else|return|print)\b"
)


class Evaluator:
    def __init__(self, cx: Context) -> None:
        self.cx, self.file, self._depth = cx, "", 0
        # Writes a `break` of the innermost loop. None if that is unrolled.
        self._leave: Any = None
        # Inside `apply`, where a branch is a choice for each element.
        self._is_elementwise = False

    def call(self, function: Any, arguments: list[Any]) -> list[Any]:
        function = self.usable(function)
        if isinstance(function, Builtin | Table):
            return library.call(self.cx, function, list(map(self.usable, arguments)))
        if not isinstance(function, Closure):
            raise Untranslatable("it calls something that is no function")
        if self._depth > _MOST_DEPTH:
            raise Untranslatable("it recurses")
        tree, scope = function.tree, dict(function.scope)
        names = [node_text(part) for part in parts_of(field_of(tree, "parameters"))]
        if getattr(field_of(tree, "name"), "type", "") == "method_index_expression":
            names.insert(0, "self")
        for i, name in enumerate(names):
            given = arguments[i:] if name == "..." else arguments[i] if i < len(arguments) else None
            scope[name] = self._variable(name, given)
        outer, self.file = (self.file, self._leave), function.file
        self._depth += 1
        try:
            self._block(statements_of(field_of(tree, "body")), scope, (([None], scope),))
        except Return as done:
            return done.values
        finally:
            (self.file, self._leave), self._depth = outer, self._depth - 1
        return []

    def method(self, owner: Any, name: str, arguments: list[Any]) -> list[Any]:
        owner = self.usable(owner)
        if isinstance(owner, Table) and (found := layers.intercept(self.cx, owner, name)):
            return self.call(found, [owner, *arguments])
        return self.call(self.index(owner, name), [owner, *arguments])

    def elementwise(self, function: Any, elements: list[Number]) -> Any:
        self._is_elementwise = True
        try:
            return [*self.call(function, list(elements)), None][0] or elements[0]
        finally:
            self._is_elementwise = False

    def usable(self, value: Any) -> Any:
        if not isinstance(value, Unknown):
            return value
        if value.inside is not None and value.inside not in self.cx.plan.opened:
            self.cx.plan.opened.add(value.inside)
            raise Again
        raise Untranslatable(value.reason)

    def _variable(self, name: str, value: Any) -> Variable:
        variable = Variable({} if value is None else {"value": self._named(name, value)})
        variable.name = name
        return variable

    def _named(self, name: str, value: Any) -> Any:
        """The author's names carry over."""
        cx = self.cx
        if isinstance(value, Ref) and not value.name:
            value.name = name
            content = value["view"].cell["value"]
            memory.name_view(cx, value)
            if not value["view"].steps:
                if isinstance(content.node, ast.Subscript) and name not in ("input", "output"):
                    cx.item_names.setdefault(text_of(content.node), name)
                value["view"].cell.name = value["view"].cell.name or name
                if isinstance(content.node, ast.Name) and not cx.hints.get(content.node.id, True):
                    cx.hints[content.node.id] = name
        elif (
            isinstance(value, Number)
            and not isinstance(value.node, ast.Attribute)
            and len(name) < 30
        ):
            if isinstance(value.node, ast.Name):
                cx.hints[value.node.id] = cx.hints.get(value.node.id) or name
            elif not tables.is_offset(value.node):
                return Number(cx.bind(value.node, name), value.example, value.fixed_by, value.least)
        elif isinstance(getattr(value, "node", None), ast.Name) and value.node.id in cx.hints:
            cx.hints[value.node.id] = cx.hints[value.node.id] or name
        elif isinstance(value, Table) and value.variable:
            cx.hints[value.variable] = cx.hints[value.variable] or name
        return value

    def _block(self, statements: list[Any], scope: Scope, rest: Rest) -> None:
        scope = dict(scope)
        for i, node in enumerate(statements):
            if node is None:  # the end of a function
                raise Return([])
            self.cx.tick()
            try:
                self._statement(node, scope, ((statements[i + 1 :], scope), *rest))
            except Untranslatable as error:
                error.place = error.place or f"{self.file}:{node.start_point.row + 1}"
                raise
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                # Lua takes far more kinds of arguments than the rules foresee.
                refusal = Untranslatable(
                    f"these values are not translated ({type(error).__name__})"
                )
                refusal.place = f"{self.file}:{node.start_point.row + 1}"
                raise refusal from error

    def _statement(self, node: Any, scope: Scope, rest: Rest) -> None:
        kind = node.type
        if kind == "comment":
            self._comment(node)
        elif kind == "variable_declaration":
            inner = parts_of(node)[0]
            names, given = (
                parts_of(inner) if inner.type == "assignment_statement" else (inner, None)
            )
            values = self._values(parts_of(given), scope)
            for i, name in enumerate(map(node_text, parts_of(names))):
                scope[name] = self._variable(name, values[i] if i < len(values) else None)
        elif kind == "assignment_statement":
            targets, given = parts_of(node)
            setters = [self._setter(target, scope) for target in parts_of(targets)]
            values = [*self._values(parts_of(given), scope), *[None] * len(setters)]
            for setter, value in zip(setters, values, strict=False):
                setter(value)
        elif kind == "function_declaration":
            if node_text(node).startswith("local"):
                scope[node_text(field_of(node, "name"))] = Variable()
            self._setter(field_of(node, "name"), scope)(Closure(node, dict(scope), self.file))
        elif kind == "function_call":
            self._call(node, scope)
        elif kind == "return_statement":
            raise Return(self._values(parts_of(next(iter(parts_of(node)), None)), scope))
        elif kind == "break_statement":
            raise Break
        elif kind == "do_statement":
            self._block(statements_of(field_of(node, "body")), scope, rest)
        elif kind == "if_statement":
            self._if([node, *node.children_by_field_name("alternative")], scope, rest)
        elif kind == "for_statement":
            self._for(field_of(node, "clause"), statements_of(field_of(node, "body")), scope)
        elif kind == "while_statement":
            body = statements_of(field_of(node, "body"))
            self._unrolled(
                iter(lambda: self._is_true(field_of(node, "condition"), scope), False),
                lambda _: scope,
                body,
            )
        elif kind != "empty_statement":
            raise Untranslatable(f"a {kind.replace('_', ' ')} is not translated")

    def _is_true(self, node: Any, scope: Scope) -> bool:
        return bool(
            numbers.fixed(self.cx, operators.truth(self.cx, self._value(node, scope)), "a `while`")
        )

    def _comment(self, node: Any) -> None:
        text = node_text(node).strip("-[]= \t\r\n")
        is_trailing = node.prev_sibling and node.prev_sibling.end_point.row == node.start_point.row
        if re.search("[a-zA-Z]{2}", text) and "\n" not in text and not _OLD_CODE.search(text):
            self.cx.block.append(comment := ast.Pass())
            vars(comment).update(
                comment=text, is_trailing=bool(is_trailing), row=node.start_point.row
            )

    def _if(self, clauses: list[Any], scope: Scope, rest: Rest) -> None:
        if not clauses:
            return
        clause = clauses[0]
        if clause.type == "else_statement":
            self._block(statements_of(field_of(clause, "body")), scope, rest)
            return
        test = operators.truth(self.cx, self._value(field_of(clause, "condition"), scope))
        sides: list[Callable[[Rest], None]] = [
            lambda rest: self._block(statements_of(field_of(clause, "consequence")), scope, rest),
            lambda rest: self._if(clauses[1:], scope, rest),
        ]
        if not isinstance(test, Number):
            sides[not test](rest)
            return
        returns = rest[-1][0] == [None] and any(map(can_exit, clauses))

        def side(run: Callable[[Rest], None]) -> Callable[[], None]:
            def whole() -> None:
                run(rest)
                # Where one side returns, all that follows belongs to the other.
                for i, (statements, outer) in enumerate(rest if returns else ()):
                    self._block(statements, outer, rest[i + 1 :])

            return whole

        self._branch(test, side(sides[0]), side(sides[1]))

    def _branch(
        self, test: Number, then: Callable[[], Any], otherwise: Callable[[], Any]
    ) -> list[Any]:
        if self._is_elementwise and numbers.is_tensor_valued(test) and test.example.dim():
            return tables.where(self.cx, test, then, otherwise)
        return flow.branch(self.cx, test, then, otherwise, self._leave)

    def _for(self, clause: Any, body: list[Any], scope: Scope) -> None:
        cx = self.cx
        if clause.type == "for_numeric_clause":
            names, table = [node_text(field_of(clause, "name"))], None
            first, last = (
                self.usable(self._value(field_of(clause, end), scope)) for end in ("start", "end")
            )
            step = numbers.fixed(
                cx,
                self._value(field_of(clause, "step"), scope) if field_of(clause, "step") else 1,
                "a step",
            )
        else:
            names = list(map(node_text, parts_of(parts_of(clause)[0])))
            source, table = [*self._values(parts_of(parts_of(clause)[1]), scope), None][:2]
            is_listed = isinstance(table, Table) and (
                source == Builtin("ipairs") or table.node or table.variable
            )
            if not is_listed:
                rows = (
                    [[k, tables.get(cx, table, k)] for k in tables.keys(cx, table)]
                    if isinstance(table, Table)
                    else table
                )
                if not isinstance(rows, list):
                    raise Untranslatable("this kind of `for` is not translated")
                self._unrolled(rows, lambda row: self._bound(scope, names, row), body)
                return
            first, last, step = 1, tables.length(cx, table), 1
            names = ["_"] * (source == Builtin("lines")) + names

        def bound(index: Any) -> Scope:
            return self._bound(scope, names, [index, table and tables.get(cx, table, index)])

        count = int((float(numbers.example(last)) - float(numbers.example(first))) // step) + 1
        is_fixed = numbers.is_fixed(first) and numbers.is_fixed(last)
        is_listing = isinstance(last, Number) and any(
            isinstance(c, tables.Length)
            and (cx.plan.keeps_loops or c.code.partition("[")[0] in cx.given)
            for c in last.fixed_by or ()
        )
        is_whole = type(step) is int and float(numbers.example(first)).is_integer()
        is_short = count <= (0 if is_listing else _SHORT)
        is_setting = isinstance(last, Number) and count > 0 and "len(" not in text_of(last.node)
        if not (is_fixed and (cx.plan.unrolls or (is_short and not is_setting) or not is_whole)):
            mark, written, forbade = len(cx.journal), len(cx.block), cx.forbids_dicts
            cx.forbids_dicts = forbade or (is_fixed and is_short)
            try:
                name = names[0] if names[0] != "_" else "i"
                bounds = numbers.whole(cx, first), numbers.whole(cx, last), step
                flow.loop(
                    cx, name, bounds, lambda index, leave: self._round(body, bound(index), leave)
                )
                return
            except Untranslatable:
                if not is_fixed:
                    raise
                cx.undo(mark)
                del cx.block[written:]
            finally:
                cx.forbids_dicts = forbade
        first, _ = numbers.fixed(cx, first), numbers.fixed(cx, last)
        self._unrolled((numbers.plain(first + i * step) for i in range(count)), bound, body)

    def _bound(self, scope: Scope, names: list[str], values: list[Any]) -> Scope:
        values = [*values, *[None] * len(names)]
        return scope | {
            name: self._variable(name, v) for name, v in zip(names, values, strict=False)
        }

    def _round(self, body: list[Any], scope: Scope, leave: Any) -> None:
        outer, self._leave = self._leave, leave
        try:
            self._block(body, scope, (([], scope),))
        finally:
            self._leave = outer

    def _unrolled(self, rounds: Any, bound: Callable[[Any], Scope], body: list[Any]) -> None:
        try:
            for one in rounds:
                self.cx.tick()
                self._round(body, bound(one), None)
        except Break:
            pass

    def _setter(self, node: Any, scope: Scope) -> Callable[[Any], None]:
        cx = self.cx
        if node.type == "identifier":
            name = node_text(node)
            if name in scope:
                return lambda value: cx.set(scope[name], "value", self._named(name, value))
            return lambda value: cx.set(cx.instance.globals, name, self._named(name, value))
        owner, key = (
            self.usable(self._value(field_of(node, "table"), scope)),
            self._key(node, scope),
        )
        if isinstance(owner, Ref):
            return lambda value: views.put(cx, owner, key, self.usable(value))
        table = owner.items if isinstance(owner, Sizes) else owner
        if not isinstance(table, Table):
            raise Untranslatable("it assigns to a field of something that is no table")
        return lambda value: tables.put(
            cx, table, key, self._named(key, value) if isinstance(key, str) else value
        )

    def _key(self, node: Any, scope: Scope) -> Any:
        if node.type == "bracket_index_expression":
            return self.usable(self._value(field_of(node, "field"), scope))
        return node_text(field_of(node, "field") or field_of(node, "method"))

    def index(self, owner: Any, key: Any) -> Any:
        owner = self.usable(owner)
        if isinstance(owner, Table):
            return tables.get(self.cx, owner, key)
        if isinstance(key, str) and isinstance(owner, Ref | Sizes | str | Text | Builtin):
            return library.member(self.cx, owner, key)
        if isinstance(owner, Ref):
            return views.get(self.cx, owner, key)
        if isinstance(owner, Sizes):
            self.cx.asked_rank |= numbers.is_fixed(key) and numbers.example(key) > len(owner.items)
            return tables.get(self.cx, owner.items, key)
        raise Untranslatable("it indexes something that is no table")

    def _values(self, nodes: list[Any], scope: Scope) -> list[Any]:
        values = [self._value(node, scope) for node in nodes[:-1]]
        if nodes and nodes[-1].type == "function_call":
            return values + self._call(nodes[-1], scope)
        if nodes and nodes[-1].type == "vararg_expression":
            return values + list(scope["..."].get("value", ()))
        return values + [self._value(node, scope) for node in nodes[-1:]]

    def _call(self, node: Any, scope: Scope) -> list[Any]:
        callee, given = field_of(node, "name"), parts_of(field_of(node, "arguments"))
        if callee.type == "method_index_expression":
            owner = self._value(field_of(callee, "table"), scope)
            return self.method(
                owner, node_text(field_of(callee, "method")), self._values(given, scope)
            )
        function = self._value(callee, scope)
        if function == Builtin("assert"):
            return self._checked(given[0], scope)
        if function == Builtin("error"):
            is_plain = given and given[0].type == "string"
            return library.fail(
                self.cx, self._value(given[0], scope) if is_plain else "invalid input"
            )
        return (
            [] if function == Builtin("print") else self.call(function, self._values(given, scope))
        )

    def _checked(self, node: Any, scope: Scope) -> list[Any]:
        """An assertion only rejects inputs, so it leaves no code."""
        sizes, types = list(self.cx.asked_sizes), list(self.cx.asked_types)
        asked, written, mark = self.cx.asked_rank, len(self.cx.block), len(self.cx.journal)
        try:
            value = self._value(node, scope)
        except Untranslatable:
            self.cx.undo(mark)
            del self.cx.block[written:]
            value = True
        self.cx.asked_rank, self.cx.asked_sizes, self.cx.asked_types = asked, sizes, types
        return (
            library.fail(self.cx, "an assertion fails")
            if value is None or value is False
            else [value]
        )

    def _value(self, node: Any, scope: Scope) -> Any:
        kind = node.type
        if kind == "identifier":
            name = node_text(node)
            return (
                scope[name].get("value")
                if name in scope
                else tables.get(self.cx, self.cx.instance.globals, name)
            )
        if kind in ("dot_index_expression", "bracket_index_expression"):
            return self.index(self._value(field_of(node, "table"), scope), self._key(node, scope))
        if kind == "number":
            text = node_text(node).lower().rstrip("ul")
            return int(text, 16) if text.startswith("0x") else numbers.plain(float(text))
        if kind == "string":
            text = node_text(content) if (content := field_of(node, "content")) else ""
            return (
                text
                if node_text(node)[0] == "["
                else re.sub(r"\\(.)", lambda m: _ESCAPES.get(m[1], m[1]), text)
            )
        if kind in ("function_call", "vararg_expression"):
            return [*self._values([node], scope), None][0]
        if kind == "parenthesized_expression":
            return self._value(parts_of(node)[0], scope)
        if kind == "function_definition":
            return Closure(node, dict(scope), self.file)
        if kind == "table_constructor":
            return self._table(node, scope)
        if kind == "unary_expression":
            return operators.unary(
                self.cx, node.children[0].type, self.usable(self._value(parts_of(node)[0], scope))
            )
        if kind == "binary_expression":
            sign = next(child.type for child in node.children if not child.is_named)
            left, right = self._value(field_of(node, "left"), scope), field_of(node, "right")
            if sign in ("and", "or"):
                return self._logical(sign, left, lambda: self._value(right, scope))
            return operators.binary(
                self.cx, sign, self.usable(left), self.usable(self._value(right, scope))
            )
        return {"nil": None, "true": True, "false": False}[kind]

    def _table(self, node: Any, scope: Scope) -> Table:
        fields = parts_of(node)
        listed = [field_of(field, "value") for field in fields if not field_of(field, "name")]
        table = table_of(self._values(listed, scope))
        for field in (field for field in fields if field_of(field, "name")):
            is_computed = field.children[0].type == "["
            key = (
                self._value(field_of(field, "name"), scope)
                if is_computed
                else node_text(field_of(field, "name"))
            )
            table[key] = self._value(field_of(field, "value"), scope)
        return tables.made(self.cx, table, (self.file, node.start_byte))

    def _logical(self, sign: str, left: Any, right: Callable[[], Any]) -> Any:
        cx = self.cx
        if isinstance(left, tables.Either):
            if sign == "or":  # `test and a or b`
                return self._branch(left.test, lambda: [left.value()], lambda: [right()])[0]
            left = left.test
        test = operators.truth(self.cx, left)
        if not isinstance(test, Number):
            is_truth = isinstance(left, Number) and numbers.is_truth(left)
            return right() if test == (sign == "and") else test if is_truth else left
        mark, written = len(cx.journal), len(cx.block)
        try:
            other = right()
        except Untranslatable:  # the left side guards it
            other = Unknown("")
        is_pure = not isinstance(other, Unknown)
        if is_pure and (other is None or isinstance(other, bool)):
            return test if bool(other) == (sign == "and") else bool(other)
        if is_pure and isinstance(other, Number) and numbers.is_truth(other):
            if numbers.is_fixed(other):
                return self._logical(sign, left, lambda: operators.truth(self.cx, other))
            is_many = self._is_elementwise and torch.is_tensor(test.example)
            word = {"and": "&", "or": "|"}[sign] if is_many else sign
            return Number(node := code(f"{{0}} {word} {{1}}", test, other), cx.example(node))
        cx.undo(mark)
        del cx.block[written:]
        if sign == "and":
            return tables.Either(test.node, test.example, test=test, value=right)
        return self._branch(test, lambda: [True], lambda: [right()])[0]
