"""Reaching definitions: which bindings of a name can be in effect at each place in its scope."""

import ast
from collections import defaultdict
from dataclasses import dataclass, field
from typing import cast

from migrate.codemods.index.module import ParsedModule

# The bindings in effect. It is empty where control cannot get to, or the name is unbound.
State = frozenset[ast.AST]
_NOTHING: State = frozenset()
_Loop = ast.For | ast.AsyncFor | ast.While
_ENDS = (ast.Return, ast.Raise)


def reaching_definitions(module: ParsedModule, scope: ast.AST, name: str) -> dict[ast.AST, State]:
    """For each place that spells the name, the bindings of the scope's own code that reach it."""
    walk = _Walk(module, scope, name)
    parameters = frozenset(b for b in module.bindings(scope, name) if isinstance(b, ast.arg))
    body = getattr(scope, "body", None)
    if isinstance(body, list):  # a lambda has no statements
        walk.block(body, parameters)
    return walk.found


@dataclass
class _Exits:
    """The states in which a loop's body is left early."""

    broken: State = _NOTHING
    continued: State = _NOTHING


@dataclass
class _Own:
    """What a statement, a `with` item, a handler or a case does outside of its blocks."""

    places: list[ast.AST] = field(default_factory=list)
    certain: list[ast.AST] = field(default_factory=list)
    possible: list[ast.AST] = field(default_factory=list)  # by `:=`, which may be skipped


class _Walk:
    """Visits only the statements that hold the name or a jump, so long scopes stay cheap."""

    def __init__(self, module: ParsedModule, scope: ast.AST, name: str) -> None:
        self.found: dict[ast.AST, State] = {}
        self._module = module
        self._scope = scope
        self._own: dict[ast.AST, _Own] = defaultdict(_Own)
        self._relevant: dict[int, list[ast.stmt]] = defaultdict(list)  # by the id of their block
        self._bound_in: dict[ast.AST, list[ast.AST]] = defaultdict(list)
        self._marked: set[ast.AST] = set()
        self._carried: dict[_Loop, State] = {}
        self._exits = [_Exits()]
        for node in module.named_in(scope, name):
            if isinstance(node, ast.Name) and (holder := self._holder(node)):
                self._own[holder].places.append(node)
        for binding in module.bindings(scope, name):
            self._add_binding(binding)
        for loop in [node for node in self._marked if isinstance(node, _Loop)]:
            for jump in module.jumps.get(loop, ()):
                self._holder(jump)
        for statements in self._relevant.values():
            statements.sort(key=lambda statement: module.place_in_block(statement)[1])

    def _add_binding(self, binding: ast.AST) -> None:
        module = self._module
        if module.scope(binding) is not self._scope or not (holder := self._holder(binding)):
            return
        if isinstance(module.parent(binding), ast.NamedExpr):
            self._own[holder].possible.append(binding)
        elif not (isinstance(holder, ast.AnnAssign) and holder.value is None):
            self._own[holder].certain.append(binding)
        for around in module.ancestors(binding):
            if _is_try(around):
                self._bound_in[around].append(binding)

    def _holder(self, node: ast.AST) -> ast.AST | None:
        """The part of the scope's own code that holds a node. The walk will go there."""
        module, holder = self._module, None
        while node is not self._scope:
            is_part = isinstance(node, ast.stmt | ast.withitem | ast.ExceptHandler | ast.match_case)
            if is_part and module.scope(node) is self._scope:
                holder = holder or node
                if node in self._marked:
                    break
                self._marked.add(node)
                if isinstance(node, ast.stmt):
                    self._relevant[id(module.block(node))].append(node)
            node = module.parent(node)
        return holder

    def block(self, statements: list[ast.stmt], state: State) -> State:
        for statement in self._relevant.get(id(statements), ()):
            state = self._statement(statement, state)
        return _NOTHING if statements and isinstance(statements[-1], _ENDS) else state

    def _statement(self, node: ast.stmt, state: State) -> State:
        if isinstance(node, _Loop):
            return self._loop(node, state)
        if _is_try(node):
            return self._try(cast(ast.Try, node), state)
        state = self._run(node, state)
        match node:
            case ast.If():
                return self.block(node.body, state) | self.block(node.orelse, state)
            case ast.With() | ast.AsyncWith():
                for item in node.items:
                    state = self._run(item, state)
                return self.block(node.body, state)
            case ast.Match():
                return state.union(*(self.block(c.body, self._run(c, state)) for c in node.cases))
            case ast.Break():
                self._exits[-1].broken |= state
                return _NOTHING
            case ast.Continue():
                self._exits[-1].continued |= state
                return _NOTHING
        return state

    def _run(self, node: ast.AST, state: State) -> State:
        return self._bind(node, self._read(node, state))

    def _read(self, node: ast.AST, state: State) -> State:
        if own := self._own.get(node):
            state = state.union(own.possible) if own.possible else state
            self.found.update(dict.fromkeys(own.places, state))
        return state

    def _bind(self, node: ast.AST, state: State) -> State:
        own = self._own.get(node)
        return frozenset(own.certain) if own and own.certain else state

    def _loop(self, loop: _Loop, state: State) -> State:
        if loop not in self._carried:  # what one round hands to the next
            self._carried[loop] = self._round(loop, _NOTHING).continued
        if not isinstance(loop, ast.While):
            state = self._read(loop, state)
        state |= self._carried[loop]
        exits = self._round(loop, state)
        if isinstance(loop, ast.While):
            if isinstance(loop.test, ast.Constant) and loop.test.value:
                return exits.broken
            state = self._read(loop, state)
        return exits.broken | self.block(loop.orelse, state)

    def _round(self, loop: _Loop, state: State) -> _Exits:
        exits = _Exits()
        self._exits.append(exits)
        state = self._read(loop, state) if isinstance(loop, ast.While) else self._bind(loop, state)
        end = self.block(loop.body, state)
        exits.continued |= end
        return self._exits.pop()

    def _try(self, node: ast.Try, state: State) -> State:
        inside = self._bound_in.get(node, [])
        end = self._module.span(node.body[-1])[1]
        interrupted = state.union(b for b in inside if self._module.span(b)[0] < end)
        after = self.block(node.orelse, self.block(node.body, state))
        for handler in node.handlers:
            after |= self.block(handler.body, self._run(handler, interrupted))
        if not node.finalbody:
            return after
        # It also runs on the way out by an exception or a jump.
        after = self.block(node.finalbody, state.union(inside))
        if node in self._bound_in:
            self._exits[-1].broken |= after
            self._exits[-1].continued |= after
        return after


def _is_try(node: ast.AST) -> bool:
    """Also with `except*`."""
    return hasattr(node, "handlers")
