"""Walks Lua's syntax tree. What is known now is computed, and the rest is written as code."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from migrate.errors import MigrateError
from migrate.lua import tree
from migrate.lua.ir.statements import Comment, Raise
from migrate.lua.translate import collections, library, naming, numbers, operators, passage, tables
from migrate.lua.translate.choices import Site
from migrate.lua.translate.context import Context
from migrate.lua.translate.control import branches, caches, elementwise, loops
from migrate.lua.translate.control.exits import Breaks, Exit, PathEnds, Returns, RoundEnds
from migrate.lua.translate.failures import OverLimit, Restart, TranslatorBug, Untranslatable
from migrate.lua.translate.layers import calls
from migrate.lua.translate.tensors import views
from migrate.lua.translate.values import (
    Builtin,
    Closure,
    Collection,
    Maybe,
    Num,
    Number,
    Ref,
    Sizes,
    Table,
    Text,
    Truth,
    Unknown,
    Value,
    Variable,
)

Scope = dict[str, Variable]

_MOST_DEPTH = 40
# A loop over constants with no more rounds than this reads better unrolled.
_SHORT = 3
# A comment that looks like this is code that the author switched off.
_OLD_CODE = re.compile(
    r"[\w\])]\s*(=[^=]|[:.]\w+\(|\[)|\w\(.*\)\s*;?$|^(local|end|if|for|else|return|print)\b"
)


@dataclass(frozen=True)
class Rest:
    """The statements that follow, in this block and in those around it."""

    statements: tree.Block
    scope: Scope
    outer: "Rest | None"
    # Whether they end a round of a loop, and not a function.
    is_in_loop: bool = False


class Evaluator:
    def __init__(self, cx: Context) -> None:
        self.cx, self._file, self._line, self._depth = cx, "", 0, 0

    def call(self, function: Value, arguments: Sequence[Value]) -> list[Value]:
        cx, function = self.cx, self.cx.usable(function)
        if isinstance(function, Builtin | Table):
            return library.call(cx, function, list(arguments))
        if not isinstance(function, Closure):
            raise Untranslatable("it calls something that is no function")
        if self._depth > _MOST_DEPTH:
            raise Untranslatable("it recurses")
        names = function.function.parameters
        scope = self._bound(function.scope, names, arguments)
        if names[-1:] == ["..."]:
            scope["..."] = Variable(Table([Table([x]) for x in arguments[len(names) - 1 :]]))
        cx.functions.add((function.file, function.function.lines))
        outer = self._file, cx.leave_loop
        self._file, cx.leave_loop, self._depth = function.file, None, self._depth + 1
        try:
            self._block(function.function.body, scope, Rest([], scope, None))
        except Returns as done:
            return done.values
        finally:
            (self._file, cx.leave_loop), self._depth = outer, self._depth - 1
        return []

    def method(self, owner: Value, name: str, arguments: Sequence[Value]) -> list[Value]:
        kept = owner.value if isinstance(owner, Maybe) else owner
        if isinstance(kept, Unknown) and kept.is_layer and name == "type" and not arguments:
            return [f"torch.{self.cx.task.float_kind}Tensor"]
        owner = self.cx.usable(owner)
        if isinstance(owner, Table) and (found := calls.intercepted(self.cx, owner, name)):
            return self.call(found, arguments)
        return self.call(self.index(owner, name), [owner, *arguments])

    def _bound(self, scope: Scope, names: list[str], values: Sequence[Value]) -> Scope:
        padded = [*values, *[None] * len(names)]
        pairs = zip(names, padded, strict=False)
        return scope | {name: Variable(naming.named(self.cx, name, x), name) for name, x in pairs}

    # Statements

    def _block(self, statements: tree.Block, scope: Scope, rest: Rest) -> None:
        scope = dict(scope)
        for i, node in enumerate(statements):
            self.cx.tick()
            try:
                self._statement(
                    node, scope, Rest(statements[i + 1 :], scope, rest, rest.is_in_loop)
                )
            except Untranslatable as error:
                error.place = error.place or f"{self._file}:{node.line}"
                raise
            except (Exit, Restart, OverLimit, TranslatorBug, RecursionError, MigrateError):
                raise
            except Exception as error:
                raise TranslatorBug(f"{self._file}:{node.line}") from error

    def _statement(self, node: tree.Statement, scope: Scope, rest: Rest) -> None:
        match node:
            case tree.Comment():
                self._comment(node)
            case tree.Local():
                scope.update(self._bound({}, node.names, self._values(node.values, scope)))
            case tree.Assignment():
                self._assignment(node, scope, rest)
            case tree.CallStatement():
                self._line = node.line
                self._values([node.call], scope)
            case tree.Return():
                raise Returns(self._values(node.values, scope))
            case tree.Break():
                raise Breaks
            case tree.Do():
                self._block(node.body, scope, rest)
            case tree.If():
                self._if(node, node, scope, rest)
            case tree.NumericFor():
                self._numeric_for(node, scope)
            case tree.GenericFor():
                self._generic_for(node, scope)
            case tree.Loop():
                self._while(node, scope)
            case tree.Unsupported():
                raise Untranslatable(f"a {node.kind} is not translated")

    def _comment(self, node: tree.Comment) -> None:
        is_prose = re.search("[a-zA-Z]{2}", node.text) and not _OLD_CODE.search(node.text)
        if is_prose and "\n" not in node.text:
            self.cx.block.append(Comment(node.text, node.line, node.is_trailing))

    def _assignment(self, node: tree.Assignment, scope: Scope, rest: Rest) -> None:
        target, value = node.targets[0], node.values[0]
        is_single = len(node.targets) == len(node.values) == 1
        match value:
            case tree.Binary("or", old, new) if is_single and tree.is_same_place(target, old):
                self._fill_if_missing(node, target, new, scope, rest)
                return
        setters = [self._setter(target, scope) for target in node.targets]
        values = [*self._values(node.values, scope), *[None] * len(setters)]
        for setter, one in zip(setters, values, strict=False):
            setter(one)

    def _fill_if_missing(
        self,
        node: tree.Assignment,
        target: tree.Expression,
        new: tree.Expression,
        scope: Scope,
        rest: Rest,
    ) -> None:
        """`target = target or new`."""
        cx, mark = self.cx, self.cx.mark()
        if isinstance(target, tree.Index):
            owner, key = (cx.usable(self._value(x, scope)) for x in (target.owner, target.key))
            if (
                isinstance(owner, Collection)
                and numbers.is_number(key)
                and collections.lacks(cx, owner, key)
            ):
                made = self._value(new, scope)
                if isinstance(made, Ref) and not made.shape:
                    collections.put_buffer(cx, owner, key, made)
                    return
            cx.back_to(mark)
        fill = tree.Assignment(node.line, [target], [new])
        self._if(tree.If(node.line, tree.Unary("not", target), [fill], []), node, scope, rest)

    def _setter(self, node: tree.Expression, scope: Scope) -> Callable[[Value], None]:
        cx = self.cx
        if isinstance(node, tree.Name) and node.name in scope:
            variable = scope[node.name]
            return lambda value: cx.assign(variable, naming.named(cx, variable.name, value))
        owner: Value
        key: Value
        if isinstance(node, tree.Name):
            owner, key = cx.heap.globals, node.name
        else:
            assert isinstance(node, tree.Index)
            owner, key = (cx.usable(self._value(part, scope)) for part in (node.owner, node.key))
        if isinstance(tensor := owner, Ref):
            return lambda value: views.put(cx, tensor, key, cx.usable(value))
        table = owner.table if isinstance(owner, Sizes) else owner
        if not isinstance(table, Table | Collection):
            raise Untranslatable("it assigns to a field of something that is no table")
        hint = key if isinstance(key, str) else ""
        return lambda value: tables.put(cx, table, key, naming.named(cx, hint, value))

    def _if(self, node: tree.If, site: Site, scope: Scope, rest: Rest) -> None:
        test = self._test(node.test, scope)
        if isinstance(test, bool):
            self._block(node.then if test else node.otherwise, scope, rest)
            return
        refill = partial(self._block, node.then, scope, rest)
        if not node.otherwise and caches.refilled(self.cx, site, test, refill):
            return
        # Where one side returns, or the sides cannot be joined, all that follows belongs to each.
        returns = not rest.is_in_loop and tree.can_return([node])
        goes_on = returns or site in self.cx.lessons.split

        def side(statements: tree.Block) -> branches.Side:
            def run() -> None:
                self._block(statements, scope, rest)
                if goes_on:
                    self._finish(rest)

            return run

        self._branch(test, side(node.then), side(node.otherwise), site)

    def _finish(self, rest: Rest) -> NoReturn:
        while rest.outer is not None:
            self._block(rest.statements, rest.scope, rest.outer)
            rest = rest.outer
        raise RoundEnds if rest.is_in_loop else Returns([])

    def _branch(
        self, test: Truth, then: branches.Side, otherwise: branches.Side, site: Site | None = None
    ) -> list[Value]:
        if elementwise.is_many(test):
            return elementwise.chosen(self.cx, test, then, otherwise)
        return branches.branch(self.cx, test, then, otherwise, site)

    # Loops

    def _round(self, body: tree.Block, scope: Scope) -> None:
        self._block(body, scope, Rest([], scope, None, is_in_loop=True))

    def _unrolled(self, body: tree.Block, scopes: Iterable[Scope]) -> None:
        outer, self.cx.leave_loop = self.cx.leave_loop, None
        try:
            for scope in scopes:
                self.cx.tick()
                try:
                    self._round(body, scope)
                except RoundEnds:
                    continue
        except Breaks:
            pass
        finally:
            self.cx.leave_loop = outer

    def _numeric_for(self, node: tree.NumericFor, scope: Scope) -> None:
        parts = (self.cx.usable(self._value(x, scope)) for x in (node.first, node.last, node.step))
        first, last, step = (numbers.as_number(part, "a bound of a loop") for part in parts)
        bounds = first, last, numbers.fixed(self.cx, step, "the step of a loop")
        self._counted(node, node.name, bounds, lambda i: self._bound(scope, [node.name], [i]))

    def _generic_for(self, node: tree.GenericFor, scope: Scope) -> None:
        cx = self.cx
        source, table = [*self._values(node.sources, scope), None][:2]
        if not (isinstance(source, Builtin) and isinstance(table, Table | Collection)):
            raise Untranslatable("this kind of `for` is not translated")
        if isinstance(table, Table) and source.name == "rows":
            rows = (row.items() for row in table.items() if isinstance(row, Table))
            self._unrolled(node.body, (self._bound(scope, node.names, row) for row in rows))
            return
        if isinstance(table, Table) and source.name == "pairs" and not passage.is_open(table):
            keys = tables.keys(cx, table)
            if any(isinstance(cx.resolved(table.get(key)), Maybe) for key in keys):
                raise Untranslatable("it walks a table whose keys depend on earlier calls")
            pairs = ([key, tables.get(cx, table, key)] for key in keys)
            self._unrolled(node.body, (self._bound(scope, node.names, pair) for pair in pairs))
            return
        if (
            isinstance(table, Collection)
            and source.name == "pairs"
            and not collections.is_dense(cx, table)
        ):
            raise Untranslatable("it walks a table whose keys depend on the input")
        names = ["_", *node.names] if source.name == "lines" else node.names

        def scope_at(position: Num) -> Scope:
            return self._bound(scope, names, [position, tables.get(cx, table, position)])

        self._counted(node, names[0], (1, tables.length(cx, table), 1), scope_at)

    def _counted(
        self,
        node: tree.NumericFor | tree.GenericFor,
        name: str,
        bounds: tuple[Num, Num, int | float],
        scope_at: Callable[[Num], Scope],
    ) -> None:
        """A loop in the code if that can be had, and otherwise unrolled if its bounds allow."""
        cx, (first, last, step) = self.cx, bounds
        if step == 0:
            raise Untranslatable("the step of a loop is 0")
        span = (numbers.example(last) - numbers.example(first)) / step
        count = numbers.count(span // 1) + 1 if span < 1e9 else 10**9
        can_unroll = numbers.can_fix(first) and numbers.can_fix(last)
        is_constant = not isinstance(first, Number) and not isinstance(last, Number)
        is_whole = isinstance(step, int) and float(numbers.example(first)).is_integer()
        is_set = numbers.is_setting(first) and numbers.is_setting(last)
        is_brief = count <= (_SHORT if is_constant else 0) and is_set
        if not (can_unroll and (cx.choices.unrolls or is_brief or not is_whole)):
            mark, forbade = cx.mark(), cx.forbids_collections
            cx.forbids_collections = forbade or (is_set and count <= _SHORT)
            try:
                whole = numbers.loop_bounds(cx, first, last, step)
                hint = "i" if name == "_" else name
                loops.counted(cx, node, hint, whole, lambda i: self._round(node.body, scope_at(i)))
                return
            except Untranslatable:
                if not can_unroll:
                    raise
                cx.back_to(mark)
            finally:
                cx.forbids_collections = forbade
        start, _ = numbers.fixed(cx, first), numbers.fixed(cx, last)
        cx.unrolls_lengths |= not is_set
        positions = (numbers.plus(cx, start, i * step) for i in range(count))
        self._unrolled(node.body, map(scope_at, positions))

    def _while(self, node: tree.Loop, scope: Scope) -> None:
        """Unrolled if its tests are known now, and otherwise a loop in the code."""
        mark = self.cx.mark()
        try:
            self._unrolled(node.body, iter(lambda: scope, None))
        except Untranslatable:
            self.cx.back_to(mark)
            loops.endless(self.cx, node, lambda: self._round(node.body, scope))

    # Expressions

    def _values(self, nodes: list[tree.Expression], scope: Scope) -> list[Value]:
        values = [self._value(node, scope) for node in nodes[:-1]]
        for last in nodes[-1:]:
            if isinstance(last, tree.Call):
                return values + self._call(last, scope)
            if isinstance(last, tree.Name) and last.name == "...":
                rest = scope["..."].value
                assert isinstance(rest, Table)
                return values + [x.get(1) for x in rest.items() if isinstance(x, Table)]
            values.append(self._value(last, scope))
        return values

    def _value(self, node: tree.Expression, scope: Scope) -> Value:
        cx = self.cx
        match node:
            case tree.Literal():
                return node.value
            case tree.Call() | tree.Name("..."):
                return [*self._values([node], scope), None][0]
            case tree.Name() if node.name in scope:
                return cx.resolved(cx.heap.read(scope[node.name]))
            case tree.Name():
                return tables.get(cx, cx.heap.globals, node.name)
            case tree.Index():
                owner = self._value(node.owner, scope)
                return self.index(owner, cx.usable(self._value(node.key, scope)))
            case tree.Bracketed():
                return self._value(node.inner, scope)
            case tree.Function():
                return Closure(node, dict(scope), self._file)
            case tree.TableLiteral():
                items = self._values(node.items, scope)
                fields = [
                    (cx.usable(self._value(k, scope)), self._value(v, scope))
                    for k, v in node.fields
                ]
                return tables.made(cx, node, items, fields)
            case tree.Unary("not"):
                return operators.opposite(self._test(node.operand, scope))
            case tree.Unary():
                return operators.unary(cx, node.sign, self._value(node.operand, scope))
            case tree.Binary("and" | "or"):
                return self._logical(node, scope)
        left, right = self._value(node.left, scope), self._value(node.right, scope)
        return operators.binary(cx, node.sign, left, right)

    def index(self, owner: Value, key: Value) -> Value:
        cx, owner = self.cx, self.cx.usable(owner)
        if isinstance(owner, Table | Collection):
            return tables.get(cx, owner, key)
        if isinstance(key, str) and isinstance(owner, Ref | Sizes | str | Text | Builtin):
            return library.member(cx, owner, key)
        if isinstance(owner, Ref):
            return views.get(cx, owner, key)
        if isinstance(owner, Sizes):
            found = tables.get(cx, owner.table, key)
            cx.asked_rank |= found is None
            return found
        raise Untranslatable("it indexes something that is no table")

    def _call(self, node: tree.Call, scope: Scope) -> list[Value]:
        callee = self._value(node.callee, scope)
        if node.method is not None:
            return self.method(callee, node.method, self._values(node.arguments, scope))
        if callee == Builtin("assert") and node.arguments:
            return self._assert(node.arguments, scope)
        if callee == Builtin("error"):
            self._fail(node.arguments, "invalid input")
        if callee == Builtin("print"):
            return []
        return self.call(callee, self._values(node.arguments, scope))

    def _fail(self, messages: list[tree.Expression], default: str) -> NoReturn:
        texts = (x.value for x in messages[:1] if isinstance(x, tree.Literal))
        self.cx.block.append(Raise(ValueError, str(next(texts, default))))
        raise PathEnds

    def _assert(self, arguments: list[tree.Expression], scope: Scope) -> list[Value]:
        cx, default = self.cx, f"the assertion at {self._file}:{self._line} fails"
        mark, types = cx.mark(), list(cx.asked_types)
        try:
            value = self._value(arguments[0], scope)
            test = operators.truth(cx, value)
        except Untranslatable:  # it could only reject an input
            cx.back_to(mark)
            return [True]
        cx.asked_types = types
        if test is False:
            self._fail(arguments[1:], default)
        if isinstance(test, Truth):
            self._branch(test, lambda: None, lambda: self._fail(arguments[1:], default))
        return [value]

    def _test(self, node: tree.Expression, scope: Scope) -> bool | Truth:
        """The truth of an expression whose value is not needed."""
        if isinstance(node, tree.Bracketed):
            return self._test(node.inner, scope)
        if not (isinstance(node, tree.Binary) and node.sign in ("and", "or")):
            return operators.truth(self.cx, self._value(node, scope))
        cx, goes_on, left = self.cx, node.sign == "and", self._test(node.left, scope)
        if isinstance(left, bool):
            return self._test(node.right, scope) if left == goes_on else left
        mark, is_taken = cx.mark(), elementwise.is_many(left) or bool(left.example) == goes_on
        try:
            with cx.assuming(left.facts(goes_on), is_taken=is_taken):
                right = self._test(node.right, scope)
            if cx.mark()[:2] == mark[:2] or elementwise.is_many(left):
                return operators.both(node.sign, left, right)
        except Untranslatable:  # the branch below reports it, or makes it a gap
            right = False
        cx.back_to(mark)
        sides: list[branches.Side] = [
            lambda: [self._test(node.right, scope)],
            lambda: [not goes_on],
        ]
        found = operators.truth(cx, self._branch(left, *(sides if goes_on else sides[::-1]))[0])
        return operators.with_facts(found, operators.both(node.sign, left, right))

    def _logical(self, node: tree.Binary, scope: Scope) -> Value:
        left_node = node.left
        while isinstance(left_node, tree.Bracketed):
            left_node = left_node.inner
        if tree.is_boolean(node):
            return self._test(node, scope)
        if node.sign == "or" and isinstance(left_node, tree.Binary) and left_node.sign == "and":
            return self._conditional(left_node.left, left_node.right, node.right, scope)
        return self._either(node.sign, self._value(left_node, scope), node.right, scope)

    def _either(self, sign: str, left: Value, right: tree.Expression, scope: Scope) -> Value:
        cx, goes_on = self.cx, sign == "and"
        test = operators.truth(cx, left)
        if isinstance(test, bool):
            if test == goes_on:
                return self._value(right, scope)
            return test if isinstance(left, Truth) else left
        sides: list[branches.Side] = [
            lambda: [self._value(right, scope)],
            lambda: [cx.resolved(left)],
        ]
        return [*self._branch(test, *(sides if goes_on else sides[::-1])), None][0]

    def _conditional(
        self, test: tree.Expression, then: tree.Expression, otherwise: tree.Expression, scope: Scope
    ) -> Value:
        """`test and then or otherwise`."""

        def first() -> list[Value]:
            return [self._either("or", self._value(then, scope), otherwise, scope)]

        found = self._test(test, scope)
        if isinstance(found, bool):
            return first()[0] if found else self._value(otherwise, scope)
        return [*self._branch(found, first, lambda: [self._value(otherwise, scope)]), None][0]
