"""One parsed file: its nodes, their parents and scopes, and where they stand in the text."""

import ast
import warnings
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from operator import attrgetter
from pathlib import Path
from typing import TypeVar, cast

from migrate.codemods.editing.spans import split_lines
from migrate.codemods.editing.tokens import Tokens

N = TypeVar("N", bound=ast.AST)

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
LOOPS = (ast.For, ast.While)
_SCOPES = frozenset((*FUNCTIONS, *COMPREHENSIONS, ast.ClassDef))
_LINE = attrgetter("lineno")
# Contexts and operators are shared between nodes, so they have no one parent.
_SHARED_FIELDS = frozenset(("ctx", "op", "ops"))


def syntax_error(text: str) -> SyntaxError | None:
    """Why this Python cannot compile the text, if it cannot. Nothing is run."""
    try:
        _compile(text, 0)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error) or "too deeply nested")
    return None


def _compile(text: str, flags: int) -> object:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # old code is full of invalid escapes
        flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT  # as notebooks do
        return compile(text, "<source>", "exec", flags, dont_inherit=True)


def last_name(node: ast.AST | None) -> str:
    """`c` for `a.b.c` and for `c`; empty for anything else."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def is_name(node: ast.AST | None, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def is_same(a: ast.AST, b: ast.AST) -> bool:
    """Whether two nodes say the same, however they are laid out."""
    return type(a) is type(b) and last_name(a) == last_name(b) and ast.unparse(a) == ast.unparse(b)


def literal(node: ast.AST | None) -> object:
    """The value of a constant such as `-1` or `"sum"`, or `...` if the node is not one."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        value = literal(node.operand)
        return -value if isinstance(value, int | float) else ...
    return node.value if isinstance(node, ast.Constant) else ...


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def positional(function: ast.FunctionDef) -> list[ast.arg]:
    return [*function.args.posonlyargs, *function.args.args]


def is_decorated(function: ast.FunctionDef, *names: str) -> bool:
    return any(last_name(decorator) in names for decorator in function.decorator_list)


class ParsedModule:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = text
        self.tree = cast(ast.Module, _compile(text, ast.PyCF_ONLY_AST))
        self.lines = split_lines(text)
        self.tokens = Tokens(text)
        self._line_starts = [0, *accumulate(map(len, self.lines))]
        self._places: dict[ast.AST, tuple[ast.AST, ast.AST]] = {}
        self._by_type: dict[type, list[ast.AST]] = defaultdict(list)
        self._by_name: dict[str, list[ast.Name | ast.Attribute]] = defaultdict(list)
        self._bindings: dict[tuple[ast.AST, str], list[ast.AST]] = defaultdict(list)
        # What `flow` remembers.
        self.reaching: dict[ast.Name, list[ast.AST]] = {}
        self.readers: dict[str, dict[ast.AST, list[ast.Name]]] = {}
        self.in_effect: dict[
            tuple[ast.AST, str], tuple[dict[ast.AST, frozenset[ast.AST]], list[ast.AST]]
        ] = {}
        self.changed: dict[tuple[ast.AST, str], bool] = {}

        self._inside: dict[ast.AST, dict[str, list[ast.Name | ast.Attribute]]] = {}
        self._by_line: dict[str, list[ast.Name | ast.Attribute]] = {}
        self._blocks: dict[ast.stmt, tuple[list[ast.stmt], int]] = {}
        self._walk()
        self._collect_bindings()

    def _walk(self) -> None:
        outside: dict[ast.AST, ast.AST] = {}
        stack: list[tuple[ast.AST, ast.AST]] = [(self.tree, self.tree)]
        while stack:
            node, scope = stack.pop()
            self._by_type[type(node)].append(node)
            if isinstance(node, ast.Name | ast.Attribute):
                self._by_name[last_name(node)].append(node)
            elif type(node) in _SCOPES:
                outside.update(dict.fromkeys(_evaluated_outside(node), scope))
                scope = node
            for field in reversed(node._fields):
                if field in _SHARED_FIELDS:
                    continue
                value = getattr(node, field, None)
                for child in reversed(value) if isinstance(value, list) else (value,):
                    if isinstance(child, ast.AST):
                        child_scope = outside.get(child, scope)
                        self._places[child] = node, child_scope
                        stack.append((child, child_scope))

    def _collect_bindings(self) -> None:
        named: list[tuple[str, ast.AST]] = [
            *((n.id, n) for n in self.nodes(ast.Name) if isinstance(n.ctx, ast.Store)),
            *((n.arg, n) for n in self.nodes(ast.arg)),
            *((bound_name(n), n) for n in self.nodes(ast.alias)),
            *((n.name, n) for n in self.nodes(ast.ExceptHandler) if n.name),
            *((n.name, n) for n in self.nodes(ast.FunctionDef)),
            *((n.name, n) for n in self.nodes(ast.AsyncFunctionDef)),
            *((n.name, n) for n in self.nodes(ast.ClassDef)),
        ]
        declarations: list[ast.Global | ast.Nonlocal] = [
            *self.nodes(ast.Global),
            *self.nodes(ast.Nonlocal),
        ]
        shared = {
            (self.scope(statement), name): statement
            for statement in declarations
            for name in statement.names
        }
        for name, node in named:
            scope = self.scope(node)
            while declaration := shared.get((scope, name)):
                if scope is self.tree:
                    break
                scope = self.tree if isinstance(declaration, ast.Global) else self.scope(scope)
            self._bindings[scope, name].append(node)

    def nodes(self, kind: type[N]) -> list[N]:
        return cast(list[N], self._by_type.get(kind, []))

    def named(self, name: str) -> list[ast.Name | ast.Attribute]:
        """Every `name` and `anything.name`."""
        return self._by_name.get(name, [])

    def named_in(self, outer: ast.AST, name: str) -> list[ast.Name | ast.Attribute]:
        """Every `name` and `anything.name` inside a node."""
        if outer is self.tree:
            return self.named(name)
        if not isinstance(outer, ast.FunctionDef | ast.ClassDef):
            return self._by_outer(outer).get(name, [])
        # A definition shares no line with other code.
        if name not in self._by_line:
            self._by_line[name] = sorted(self.named(name), key=_LINE)
        nodes = self._by_line[name]
        first = min(map(_LINE, [outer, *outer.decorator_list]))
        start = bisect_left(nodes, first, key=_LINE)
        return nodes[start : bisect_right(nodes, outer.end_lineno or first, key=_LINE)]

    def _by_outer(self, outer: ast.AST) -> dict[str, list[ast.Name | ast.Attribute]]:
        if outer not in self._inside:
            found = self._inside[outer] = {}
            for node in ast.walk(outer):
                if isinstance(node, ast.Name | ast.Attribute):
                    found.setdefault(last_name(node), []).append(node)
        return self._inside[outer]

    def bindings(self, scope: ast.AST, name: str) -> list[ast.AST]:
        return self._bindings.get((scope, name), [])

    def parent(self, node: ast.AST) -> ast.AST:
        return self._places.get(node, (self.tree,))[0]

    def scope(self, node: ast.AST) -> ast.AST:
        return self._places.get(node, (self.tree, self.tree))[1]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node is not self.tree:
            node = self.parent(node)
            yield node

    def enclosing(self, node: ast.AST, kind: type[N]) -> N | None:
        return next((up for up in self.ancestors(node) if isinstance(up, kind)), None)

    def contains(self, outer: ast.AST, node: ast.AST) -> bool:
        return outer is node or outer is self.tree or outer in self.ancestors(node)

    def statement(self, node: ast.AST) -> ast.stmt:
        return (
            node if isinstance(node, ast.stmt) else cast(ast.stmt, self.enclosing(node, ast.stmt))
        )

    def block(self, statement: ast.stmt) -> list[ast.stmt]:
        """The statement and its siblings."""
        return self.place_in_block(statement)[0]

    def place_in_block(self, statement: ast.stmt) -> tuple[list[ast.stmt], int]:
        if statement not in self._blocks:
            for field in ("body", "orelse", "finalbody"):
                block = getattr(self.parent(statement), field, [])
                self._blocks |= {member: (block, i) for i, member in enumerate(block)}
        return self._blocks[statement]

    def sibling(self, statement: ast.stmt, step: int) -> ast.stmt | None:
        block, index = self.place_in_block(statement)
        return block[index + step] if 0 <= index + step < len(block) else None

    def call_of(self, node: ast.AST) -> ast.Call | None:
        """The call `node(...)`, if that is how the node is used."""
        parent = self.parent(node)
        return parent if isinstance(parent, ast.Call) and parent.func is node else None

    def attribute_of(self, node: ast.AST) -> str:
        """`name`, if the node is used as `node.name`."""
        parent = self.parent(node)
        return parent.attr if isinstance(parent, ast.Attribute) else ""

    def step_from(self, node: ast.AST) -> ast.Attribute | ast.Subscript | None:
        """`node.name` or `node[index]`, if that is how the node is used."""
        parent = self.parent(node)
        is_step = isinstance(parent, ast.Attribute | ast.Subscript) and parent.value is node
        return cast(ast.Attribute | ast.Subscript, parent) if is_step else None

    def target_of(self, node: ast.AST) -> ast.expr | None:
        """`target`, if the node is used as `target = node`, alone or in a row of assignments."""
        parent = self.parent(node)
        if isinstance(parent, ast.Assign) and parent.value is node and len(parent.targets) == 1:
            return parent.targets[0]
        if isinstance(parent, ast.Tuple):
            row = self.target_of(parent)
            if isinstance(row, ast.Tuple) and len(row.elts) == len(parent.elts):
                return row.elts[parent.elts.index(cast(ast.expr, node))]
        return None

    def returns(self, function: ast.AST) -> list[ast.Return]:
        return self._returns.get(function, [])

    @cached_property
    def _returns(self) -> dict[ast.AST, list[ast.Return]]:
        found = defaultdict(list)
        for node in self.nodes(ast.Return):
            found[self.scope(node)].append(node)
        return found

    @cached_property
    def imported(self) -> set[str]:
        """The top-level packages that the file imports, as it spells them."""
        names = [alias.name for node in self.nodes(ast.Import) for alias in node.names]
        names += [node.module or "" for node in self.nodes(ast.ImportFrom)]
        return {name.partition(".")[0] for name in names}

    @cached_property
    def jumps(self) -> dict[ast.AST, list[ast.stmt]]:
        """The `break` and `continue` statements anywhere inside each loop."""
        found: dict[ast.AST, list[ast.stmt]] = defaultdict(list)
        jumps: list[ast.stmt] = [*self.nodes(ast.Break), *self.nodes(ast.Continue)]
        for jump in jumps:
            for around in self.ancestors(jump):
                if isinstance(around, (*LOOPS, ast.AsyncFor)):
                    found[around].append(jump)
        return dict(found)

    @cached_property
    def functions(self) -> dict[str, list[ast.FunctionDef]]:
        found = defaultdict(list)
        for node in self.nodes(ast.FunctionDef):
            found[node.name].append(node)
        return found

    @cached_property
    def generators(self) -> set[ast.AST]:
        return set(map(self.scope, self.nodes(ast.Yield)))

    def line_start(self, line: int) -> int:
        return self._line_starts[min(line - 1, len(self.lines))]

    def line_of(self, offset: int) -> int:
        return min(bisect_right(self._line_starts, offset), len(self.lines))

    def span(self, node: ast.AST) -> tuple[int, int]:
        """Where the node starts and ends in the text, without parentheses around it."""
        place = cast(ast.expr, node)
        return (
            self._offset(place.lineno, place.col_offset),
            self._offset(place.end_lineno or 0, place.end_col_offset or 0),
        )

    def _offset(self, line: int, utf8_column: int) -> int:
        text = self.lines[line - 1]
        if not text.isascii():
            utf8_column = len(text.encode()[:utf8_column].decode(errors="ignore"))
        return self._line_starts[line - 1] + utf8_column

    def code(self, node: ast.AST) -> str:
        start, end = self.span(node)
        return self.text[start:end]


def _evaluated_outside(scope: ast.AST) -> list[ast.AST]:
    """The parts of a definition that belong to the scope around it."""
    if isinstance(scope, COMPREHENSIONS):
        return [scope.generators[0].iter]
    parts = list(getattr(scope, "decorator_list", []))
    if isinstance(scope, FUNCTIONS):
        return [*parts, *scope.args.defaults, *filter(None, scope.args.kw_defaults)]
    return [*parts, *cast(ast.ClassDef, scope).bases]
