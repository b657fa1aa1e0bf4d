"""Small rewrites that make the code read as Python. Each docstring has what it gives."""

import ast
from dataclasses import replace
from itertools import groupby, pairwise

from migrate.lua.ir.expressions import (
    arguments_of,
    code,
    constant_of,
    method_call,
    name,
    name_of,
    names_in,
    negated,
    same,
    substitution,
)
from migrate.lua.ir.expressions import rewritten as rewritten_expression
from migrate.lua.ir.statements import (
    Assign,
    Block,
    Break,
    For,
    If,
    Statement,
    Store,
    Unpack,
    Update,
    While,
    all_blocks,
    code_in,
    count_reads,
    count_sets,
    with_expressions,
)
from migrate.lua.translate.program import Program
from migrate.lua.writing.passes.spelling import without_sign

# The variable of a comprehension.
STEP = "step"


def apply_idioms(block: Block, program: Program) -> None:
    for inner in reversed(all_blocks(block)):
        inner[:] = [_with_test(_as_truth(_as_subtraction(x))) for x in inner]
        inner[:] = [_over_items(x, block, program) if isinstance(x, For) else x for x in inner]
        _comprehensions(inner)
        _unpack_sizes(inner, program)


def _as_subtraction(statement: Statement) -> Statement:
    """`y[i] -= a`, for `y[i] += -a`."""
    if not isinstance(statement, Store) or statement.sign != "+":
        return statement
    term = without_sign(statement.value)
    return statement if term is None else replace(statement, value=term, sign="-")


def _as_truth(statement: Statement) -> Statement:
    """`found = a and b`, for an `if` that only sets `found` to `b` or to False."""
    if not isinstance(statement, If):
        return statement
    match code_in(statement.then), code_in(statement.otherwise):
        case [Assign() as a], [Assign() as b] if a.target == b.target and not (
            a.effects | b.effects
        ):
            if same(a.value, True) and same(b.value, False):
                return Assign(
                    code("bool({0})", statement.value), a.target, effects=statement.effects
                )
            if same(b.value, False) and isinstance(statement.value, ast.Compare):
                return Assign(
                    code("{0} and {1}", statement.value, a.value),
                    a.target,
                    effects=statement.effects,
                )
    return statement


def _with_test(statement: Statement) -> Statement:
    """`while test:`, for an endless loop that starts by leaving unless the test holds."""
    if isinstance(statement, While) and same(statement.value, True):
        match statement.body:
            case [If(then=[Break()], otherwise=[]) as stop, *rest] if not stop.effects:
                return While(negated(stop.value), rest)
    return statement


def _over_items(loop: For, whole: Block, program: Program) -> For:
    """`for item in items`, if the index serves for nothing else."""
    bounds = arguments_of(loop.value, "range") or []
    counted = arguments_of(bounds[0], "len") if len(bounds) == 1 else None
    if not counted or not loop.body or names_in(counted[0]) & set(count_sets(loop.body)):
        return loop
    item, first = code("{0}[{1}]", counted[0], name(loop.target)), loop.body[0]
    is_named = (
        isinstance(first, Assign)
        and same(first.value, item)
        and count_sets(whole)[first.target] == 1
    )
    variable = first.sets()[0] if is_named else program.variables.new("item")
    rest = loop.body[1:] if is_named else loop.body
    body = with_expressions(rest, lambda node: name(variable) if same(node, item) else node)
    if loop.target in count_reads(body) or any(x.stores() in names_in(counted[0]) for x in body):
        return loop
    return For(counted[0], body, variable)


def _comprehensions(block: Block) -> None:
    """`[f(step) for step in steps]`, for a new list that a loop only appends to."""
    for made, loop in list(pairwise(block)):
        if not (isinstance(made, Assign) and same(made.value, []) and isinstance(loop, For)):
            continue
        match code_in(loop.body):
            case [Update() as adding] if adding.owner == made.target:
                call = method_call(adding.value, "append")
                if call and not names_in(call.arguments[0]) & {made.target, STEP}:
                    item = rewritten_expression(
                        call.arguments[0], substitution({loop.target: name(STEP)})
                    )
                    made.value = code(f"[{{0}} for {STEP} in {{1}}]", item, loop.value)
                    made.effects = adding.effects | loop.effects
                    block.remove(loop)


def _size_taken(statement: Statement) -> tuple[str, int] | None:
    call = method_call(statement.value, "size") if isinstance(statement, Assign) else None
    owner, axis = (name_of(call.owner), constant_of(call.arguments[0])) if call else (None, None)
    return (owner, axis) if owner and isinstance(axis, int) else None


def _unpack_sizes(block: Block, program: Program) -> None:
    """`n, _, h, w = x.shape`, for three or more sizes in a row."""
    found: Block = []
    for owner, group in groupby(block, lambda statement: (_size_taken(statement) or [None])[0]):
        run = list(group)
        axes = {taken[1]: x.sets()[0] for x in run if (taken := _size_taken(x))}
        if owner is not None and len(axes) == len(run) > 2:
            rank = program.examples.tensor(name(owner)).dim()
            run = [Unpack(code("{0}.shape", name(owner)), [axes.get(i, "_") for i in range(rank)])]
        found += run
    block[:] = found


def unpacked(block: Block, variable: str, program: Program) -> Block:
    """`boxes, offsets = x`, if the author named the items of a list that is only taken apart."""
    example, names = program.examples.values[variable], program.variables.item_names
    count = len(example) if isinstance(example, list) else 0
    if not any((variable, i) in names for i in range(count)):
        return block
    items = [program.variables.new(names.get((variable, i), f"x{i + 1}")) for i in range(count)]

    def change(node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Subscript) and name_of(node.value) == variable:
            index = constant_of(node.slice)
            return name(items[index]) if isinstance(index, int) and index < count else node
        return node

    found = with_expressions(block, change)
    if variable in (used := count_reads(found)):
        return block
    return [Unpack(name(variable), [item if item in used else "_" for item in items]), *found]
