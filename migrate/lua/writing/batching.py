"""Turns a loop over the first axis into tensor operations, where each round stands alone."""

import ast
from typing import Any

import torch

from migrate.lua.translate.code import Untranslatable, assign, code, name, names_in, text_of
from migrate.lua.translate.context import Context
from migrate.lua.writing.idioms import shorter
from migrate.lua.writing.statements import (
    Block,
    all_blocks,
    count_reads,
    is_comment,
    is_loop,
    replaced,
    set_by,
    stored_by,
    walk,
)

_POINTWISE = {
    "abs",
    "clamp",
    "clone",
    "cos",
    "exp",
    "floor",
    "log",
    "sigmoid",
    "sign",
    "sin",
    "sqrt",
    "tanh",
}
_ALL = ast.Slice(None, None, None)


class _StaysALoop(Exception):
    pass


def without_batch_loops(whole: Block, cx: Context) -> None:
    for block in reversed(all_blocks(whole)):
        place = -1
        while (place := place + 1) < len(block):
            if not (is_loop(loop := block[place]) and len(loop.iter.args) == 1):
                continue
            try:
                statements = _Batch(loop, whole, cx).statements()
            except (_StaysALoop, Untranslatable):
                continue
            block[place : place + 1] = statements
            for statement in statements:
                _rebind(statement, block, whole, cx)
                _start_sum(statement, block)


def _start_sum(total: Any, block: Block) -> None:
    """`loss = 0` before a sum is no longer needed."""
    variable = set_by(total) or ""
    earlier = (
        [s for s in block[: block.index(total)] if variable in names_in(s)]
        if total in block
        else []
    )
    if earlier and text_of(earlier[-1]) == f"{variable} = 0":
        total.value = shorter(replaced(total.value, variable, earlier[-1].value))
        block.remove(earlier[-1])


def _rebind(store: Any, block: Block, whole: Block, cx: Context) -> None:
    """A last store to all of a tensor makes a new one instead."""
    owner = stored_by(store)
    store = next((s for s in block if owner and text_of(s) == text_of(store)), None)
    target = store and (store.targets[0] if isinstance(store, ast.Assign) else store.target)
    if not (owner and target and text_of(target) == f"{owner}[:]"):
        return
    place = block.index(store)
    is_local = count_reads(block)[owner] == count_reads(whole)[owner]
    is_local = (
        is_local
        and sum(set_by(s) == owner for s in walk(whole)) == 1
        and owner in map(set_by, block)
    )
    later = [s for s in walk(block[place + 1 :]) if stored_by(s) == owner]
    value = (
        store.value
        if isinstance(store, ast.Assign)
        else ast.BinOp(name(owner), store.op, store.value)
    )
    if (
        not is_local
        or (later and not isinstance(value, ast.BinOp))
        or not torch.is_tensor(cx.example(value))
    ):
        return
    if cx.example(value).shape != cx.example(name(owner)).shape:
        made = next(s for s in block if set_by(s) == owner).value
        is_blank = ".new_zeros(" in text_of(made) and isinstance(made.args[0], ast.Tuple)
        if later or not is_blank:
            return
        value = code("{0}.expand(*{1})", value, made.args[0].elts)
    if any(stored_by(s) in names_in(value) - {owner} for s in walk(block[place + 1 :])):
        return
    new = cx.variable(cx.hints[owner])
    cx.examples[new] = cx.examples[owner]
    value = (
        code("{0}.clone()", value)
        if later and isinstance(getattr(value, "op", None), ast.Pow)
        else value
    )
    block[place:] = [assign(new, value), *replaced(block[place + 1 :], owner, name(new))]


class _Batch:
    """Each value that depends on the round gets the round as its first axis."""

    def __init__(self, loop: Any, whole: Block, cx: Context) -> None:
        self.cx, self.loop, self.index = cx, loop, loop.target.id
        self.count, self.batched = loop.iter.args[0], set[str]()
        self.changed = {set_by(s) or stored_by(s) or "" for s in walk(loop.body)}
        inside, everywhere = count_reads(loop.body), count_reads(whole)
        self.outlive = {
            variable for variable in self.changed if everywhere[variable] > inside[variable]
        }
        self.reads = inside

    def statements(self) -> Block:
        if ".size(" not in text_of(self.count) and not isinstance(self.count, ast.Name):
            raise _StaysALoop
        return [
            s if is_comment(s) else self._statement(s)
            for s in self.loop.body
            if type(s) is not ast.Pass or is_comment(s)
        ]

    def _statement(self, statement: Any) -> Any:
        if stored_by(statement):
            is_plain = isinstance(statement, ast.Assign)
            old = statement.targets[0] if is_plain else statement.target
            target = self._subscript(old)
            target = target if isinstance(target, ast.Subscript) else code("{0}[:]", target)
            value = self._aligned(statement.value, self._rank(old))
            return assign(target, value) if is_plain else ast.AugAssign(target, statement.op, value)
        if not (variable := set_by(statement)):
            raise _StaysALoop
        value = statement.value
        is_sum = isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add | ast.Sub)
        if is_sum and text_of(value.left) == variable and self.reads[variable] == 1:
            if not self._varies(value.right) or self._rank(value.right):
                raise _StaysALoop
            total = code("{0}.sum()", self._value(value.right))
            return assign(variable, ast.BinOp(value.left, value.op, total))
        if variable in self.outlive or variable in self.batched:
            raise _StaysALoop
        if not self._varies(value):
            self.changed.discard(variable)
            return statement
        found = assign(variable, self._value(value))
        self.batched.add(variable)
        return found

    def _varies(self, node: Any) -> bool:
        if names_in(node) & {self.index, *self.changed}:
            return True
        calls = [text_of(part.func) for part in ast.walk(node) if isinstance(part, ast.Call)]
        if any(
            "rand" in call or call.count(".") == call.startswith("self.")
            for call in calls
            if call not in ("int", "len")
        ):
            raise _StaysALoop  # each round would get another value
        return False

    def _rank(self, node: Any) -> int:
        return int(getattr(self.cx.example(node), "ndim", 0))

    def _aligned(self, node: Any, rank: int) -> Any:
        if not self._varies(node):
            return node
        missing = rank - self._rank(node)
        spread = ast.Tuple([_ALL, *[ast.Constant(None)] * missing], ast.Load())
        return (
            ast.Subscript(self._value(node), spread, ast.Load())
            if missing > 0
            else self._value(node)
        )

    def _value(self, node: Any) -> Any:
        if isinstance(node, ast.Name) and node.id in self.batched:
            return node
        if isinstance(node, ast.Subscript):
            return self._subscript(node)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return ast.UnaryOp(node.op, self._value(node.operand))
        if isinstance(node, ast.BinOp):
            sides = node.left, node.right
            if isinstance(node.op, ast.MatMult) and list(map(self._rank, sides)) != [2, 2]:
                raise _StaysALoop
            left, right = (self._aligned(side, self._rank(node)) for side in sides)
            return ast.BinOp(left, node.op, right)
        if (
            isinstance(node, ast.Call)
            and text_of(node.func) == "int"
            and torch.is_tensor(self.cx.example(node.args[0]))
        ):
            return code("{0}.long()", self._value(node.args[0]))
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            owner, method = node.func.value, node.func.attr
            if not any(map(self._varies, [*node.args, *node.keywords])):
                if method in _POINTWISE:
                    function = ast.Attribute(self._value(owner), method, ast.Load())
                    return ast.Call(function, node.args, node.keywords)
                if method == "t":
                    return code("{0}.transpose(1, 2)", self._value(owner))
                if method in ("sum", "mean") and not node.args and self._rank(owner):
                    rows = code(
                        "{0}.flatten(1)" if self._rank(owner) > 1 else "{0}", self._value(owner)
                    )
                    return code(f"{{0}}.{method}(1)", rows)
        raise _StaysALoop

    def _subscript(self, node: Any) -> Any:
        first, *others = getattr(node.slice, "elts", [node.slice])
        owner, picks = node.value, list(filter(self._varies, others))
        is_own = isinstance(owner, ast.Name) and owner.id not in self.batched
        is_buffer = is_own and owner.id in map(stored_by, self.loop.body)
        if text_of(first) != self.index or (self._varies(owner) and not is_buffer):
            if picks or self._varies(first):
                raise _StaysALoop
            return ast.Subscript(
                self._value(owner), ast.Tuple([_ALL, first, *others], ast.Load()), ast.Load()
            )
        example = self.cx.example(owner)
        if not torch.is_tensor(example) or len(example) != self.cx.example(self.count):
            raise _StaysALoop
        if not picks:
            return (
                ast.Subscript(owner, ast.Tuple([_ALL, *others], ast.Load()), ast.Load())
                if others
                else owner
            )
        if len(others) != 1 or is_buffer or isinstance(picks[0], ast.Slice):
            raise _StaysALoop
        rows = code("torch.arange({0}, device={1}.device)", self.count, owner)
        return code("{0}[{1}, {2}]", owner, rows, self._value(picks[0]))
