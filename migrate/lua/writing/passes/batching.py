"""Turns a loop over the first axis into tensor operations, where each round stands alone.

Before:  for i in range(n): y[i] = x[i] @ x[i].t()
After:   y = x @ x.transpose(1, 2)
"""

import ast
import contextlib
from dataclasses import replace

import torch

from migrate.lua.ir.expressions import (
    arguments_of,
    code,
    constant_of,
    method_call,
    name,
    name_of,
    names_in,
    node_of,
    operands_of,
    same,
)
from migrate.lua.ir.statements import (
    Assign,
    Block,
    Comment,
    For,
    Statement,
    Store,
    all_blocks,
    count_reads,
    count_sets,
    effects_of,
    renamed,
    stored_in,
)
from migrate.lua.translate.failures import Untranslatable
from migrate.lua.translate.program import Program

_POINTWISE = [
    "abs",
    "clamp",
    "clone",
    "cos",
    "exp",
    "floor",
    "log",
    "relu",
    "sigmoid",
    "sign",
    "sin",
    "sqrt",
    "tanh",
]
_ALL = ast.Slice(None, None, None)


class _StaysALoop(Exception):
    pass


def without_batch_loops(whole: Block, program: Program) -> None:
    for block in reversed(all_blocks(whole)):
        for place in reversed(range(len(block))):
            if not isinstance(loop := block[place], For):
                continue
            try:
                statements = _Batch(loop, whole, program).statements()
            except (_StaysALoop, Untranslatable):
                continue
            block[place : place + 1] = statements
            for offset in reversed(range(place, place + len(statements))):
                with contextlib.suppress(Untranslatable):  # it has no example
                    _rebind(block, offset, whole, program)
                _start_sum(block, offset)


def _start_sum(block: Block, place: int) -> None:
    """A sum that starts at 0 just before needs no start."""
    total = block[place]
    if not (isinstance(total, Assign) and isinstance(total.value, ast.BinOp)):
        return
    if name_of(total.value.left) != total.target:
        return
    earlier = [x for x in block[:place] if total.target in {*count_reads([x]), *count_sets([x])}]
    start = earlier[-1] if earlier else None
    if not isinstance(start, Assign):
        return
    zeros = method_call(start.value, "new_zeros")
    if constant_of(start.value) == 0 or (zeros and same(zeros.arguments[0], ())):
        is_added = isinstance(total.value.op, ast.Add)
        total.value = total.value.right if is_added else code("-{0}", total.value.right)


def _rebind(block: Block, place: int, whole: Block, program: Program) -> None:
    """A last store to all of a tensor makes a new one instead."""
    store, examples = block[place], program.examples
    if not isinstance(store, Store) or not same(
        store.place, code("{0}[:]", name(owner := store.stores()))
    ):
        return
    made = next((x for x in block if isinstance(x, Assign) and x.target == owner), None)
    if (
        made is None
        or count_sets(whole)[owner] != 1
        or count_reads(block)[owner] != count_reads(whole)[owner]
    ):
        return
    value = (
        code(f"{{0}} {store.sign} {{1}}", name(owner), store.value) if store.sign else store.value
    )
    rest, example, old = block[place + 1 :], examples.of(value), examples.tensor(name(owner))
    if (
        not isinstance(example, torch.Tensor)
        or example.dtype != old.dtype
        or example.shape != old.shape
    ):
        return
    if names_in(value) & stored_in(rest) - {owner}:
        return
    new = program.variables.new(program.variables.hints[owner])
    examples.values[new] = old
    value = code("{0}.clone()", value) if owner in stored_in(rest) else value
    block[place:] = [Assign(value, new), *renamed(rest, {owner: new})]


class _Batch:
    """Each value that depends on the round gets the round as its first axis."""

    def __init__(self, loop: For, whole: Block, program: Program) -> None:
        bounds = arguments_of(loop.value, "range")
        if not bounds or len(bounds) > 1 or effects_of(loop.body):
            raise _StaysALoop
        self.examples, self.loop, self.count = program.examples, loop, bounds[0]
        self.batched: set[str] = set()
        self.buffers = stored_in(loop.body)
        self.changed = {*count_sets(loop.body), *self.buffers}
        self.reads, everywhere = count_reads(loop.body), count_reads(whole)
        self.outliving = {x for x in self.changed if everywhere[x] > self.reads[x]}

    def statements(self) -> Block:
        return [x if isinstance(x, Comment) else self._statement(x) for x in self.loop.body]

    def _statement(self, statement: Statement) -> Statement:
        if isinstance(statement, Store) and isinstance(statement.place, ast.Subscript):
            place = self._subscript(statement.place)
            place = place if isinstance(place, ast.Subscript) else code("{0}[:]", place)
            value = self._aligned(statement.value, self._rank(statement.place))
            return replace(statement, place=place, value=value)
        if not isinstance(statement, Assign):
            raise _StaysALoop
        variable, value = statement.target, statement.value
        is_sum = operands_of(value, ast.Add) or operands_of(value, ast.Sub)
        if is_sum and name_of(is_sum[0]) == variable and self.reads[variable] == 1:
            assert isinstance(value, ast.BinOp)
            if not self._varies(value.right) or self._rank(value.right):
                raise _StaysALoop
            total = code("{0}.sum()", self._value(value.right))
            return Assign(ast.BinOp(value.left, value.op, total), variable)
        if variable in self.outliving | self.batched | self.buffers:
            raise _StaysALoop
        if not self._varies(value):
            self.changed.discard(variable)
            return statement
        found = Assign(self._value(value), variable)
        self.batched.add(variable)
        return found

    def _varies(self, node: ast.expr) -> bool:
        return not names_in(node).isdisjoint({self.loop.target, *self.changed})

    def _rank(self, node: ast.expr) -> int:
        example = self.examples.of(node)
        return example.dim() if isinstance(example, torch.Tensor) else 0

    def _aligned(self, node: ast.expr, rank: int) -> ast.expr:
        if not self._varies(node):
            return node
        missing, found = rank - self._rank(node), self._value(node)
        return code("{0}[{1}]", found, (_ALL, *[None] * missing)) if missing > 0 else found

    def _value(self, node: ast.expr) -> ast.expr:
        if name_of(node) in self.batched:
            return node
        if isinstance(node, ast.Subscript):
            return self._subscript(node)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return code("-{0}", self._value(node.operand))
        if isinstance(node, ast.BinOp):
            sides = node.left, node.right
            if isinstance(node.op, ast.MatMult) and list(map(self._rank, sides)) != [2, 2]:
                raise _StaysALoop
            if not isinstance(self.examples.of(node), torch.Tensor):
                raise _StaysALoop
            left, right = (self._aligned(side, self._rank(node)) for side in sides)
            return ast.BinOp(left, node.op, right)
        if (given := arguments_of(node, "from_one")) and not self._varies(given[1]):
            position = (arguments_of(given[0], "int") or given)[0]
            return code("all_from_one({0}, {1})", self._value(position), given[1])
        if (given := arguments_of(node, "int")) and isinstance(
            self.examples.of(given[0]), torch.Tensor
        ):
            return code("{0}.long()", self._value(given[0]))
        return self._call(node)

    def _call(self, node: ast.expr) -> ast.expr:
        call = method_call(node)
        if call is None or any(
            map(self._varies, [*call.arguments, *(x.value for x in call.keywords)])
        ):
            raise _StaysALoop
        owner, rank = self._value(call.owner), self._rank(call.owner)
        if call.method in _POINTWISE:
            return ast.Call(
                ast.Attribute(owner, call.method, ast.Load()), call.arguments, call.keywords
            )
        if call.method == "t":
            return code("{0}.transpose(1, 2)", owner)
        if call.method in ("sum", "mean") and not call.arguments and rank:
            return code(
                f"{{0}}.{call.method}(1)", code("{0}.flatten(1)", owner) if rank > 1 else owner
            )
        raise _StaysALoop

    def _subscript(self, node: ast.Subscript) -> ast.expr:
        first, *others = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        owner, picks = node.value, list(filter(self._varies, others))
        is_buffer = name_of(owner) in self.buffers
        if name_of(first) != self.loop.target or (self._varies(owner) and not is_buffer):
            if picks or self._varies(first):
                raise _StaysALoop
            return code("{0}[{1}]", self._value(owner), (_ALL, first, *others))
        if not isinstance(self.examples.of(owner), torch.Tensor):
            raise _StaysALoop
        if not picks:
            rows = _ALL if first in self.loop.spanning else ast.Slice(None, self.count, None)
            if rows is _ALL and not others:
                return owner
            return code("{0}[{1}]", owner, node_of((rows, *others)) if others else rows)
        if len(others) != 1 or is_buffer or isinstance(picks[0], ast.Slice):
            raise _StaysALoop
        numbers = code("torch.arange({0}, device={1}.device)", self.count, owner)
        return code("{0}[{1}, {2}]", owner, numbers, self._value(picks[0]))
