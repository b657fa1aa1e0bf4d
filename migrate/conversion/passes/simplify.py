"""Tidies a traced program, and leaves its structure alone.

Before:  h = state[0]; c = state[1]; unused = h.sum(); y = c * -1.0 + 1.0
After:   h, c = state; y = 1.0 - c
"""

import math
from collections import defaultdict

from torch import nn

from migrate.conversion.ir.nodes import Layer, Op, Operand, Program, Statement, Variable, variables
from migrate.conversion.ir.regions import count_reads

# Their backward does not read their output, and their output is never their input.
_SAFE_TO_OVERWRITE = (nn.Linear, nn.modules.conv._ConvNd, nn.modules.batchnorm._BatchNorm)
_POINTWISE = (nn.ReLU, nn.LeakyReLU, nn.Tanh, nn.Sigmoid, nn.ELU, nn.Hardtanh, nn.Threshold)


def simplify(program: Program) -> None:
    drop_unread(program)
    _unpack_lists(program)
    _cancel_inverse_moves(program)
    tidy_constants(program)
    _flatten_before_linear(program)
    _restore_inplace(program)


def drop_unread(program: Program) -> None:
    live, kept = set(variables(program.result)), set()
    for statement in reversed(list(program.body.statements())):
        if live.intersection(statement.targets):
            live.update(statement.reads())
            kept.add(statement)
    program.body.rewrite(lambda statement: [statement] if statement in kept else [])


def list_items(program: Program) -> dict[Variable, dict[int, Statement]]:
    """For each list, the statements that take its items."""
    items: dict[Variable, dict[int, Statement]] = defaultdict(dict)
    for statement in program.body.statements():
        if statement.callee == Op("index") and isinstance(statement.args[0], Variable):
            table, index = statement.args
            if table.length is not None and isinstance(index, int) and index >= 0:
                items[table][index] = statement
    return items


def _unpack_lists(program: Program) -> None:
    """`a = t[0]; b = t[1]` becomes `a, b = t`, if that is all of `t`."""
    replaced: dict[Statement, list[Statement]] = {}
    for table, items in list_items(program).items():
        if len(items) > 1 and len(items) == table.length:
            targets = [items[index].targets[0] for index in range(len(items))]
            replaced |= {statement: [] for statement in items.values()}
            replaced[items[0]] = [Statement(targets, Op("unpack"), [table], shim=items[0].shim)]
    program.body.rewrite(lambda statement: replaced.get(statement, [statement]))


def _cancel_inverse_moves(program: Program) -> None:
    """Layers that each move the channels and move them back need do it only once.

    Activations between them do not care where the channels are.
    """
    statements = list(program.body.statements())
    reads = count_reads(statements, program.result)
    producer = {statement.targets[0]: statement for statement in statements}
    unmoved: dict[Variable, Operand] = {}
    for back in filter(_is_move, statements):
        between, before = [], producer.get(back.args[0])
        while before and before.calls(*_POINTWISE) and reads[before.targets[0]] == 1:
            between.append(before)
            before = producer.get(before.args[0])
        if before is None or not _undoes(back, before) or before.targets[0] in unmoved:
            continue
        if between:
            between[-1].args = [before.args[0]]
        for statement in between:
            statement.targets[0].shape = back.targets[0].shape
        unmoved[back.targets[0]] = between[0].targets[0] if between else before.args[0]
    for variable in unmoved:
        unmoved[variable] = unmoved.get(unmoved[variable], unmoved[variable])
    program.substitute(unmoved)
    drop_unread(program)


def _is_move(statement: Statement) -> bool:
    moves = statement.callee in (Op("method", "transpose"), Op("method", "permute"))
    return moves and not statement.kwargs and all(isinstance(a, int) for a in statement.args[1:])


def _undoes(second: Statement, first: Statement) -> bool:
    if not _is_move(first) or first.callee != second.callee:
        return False
    there, back = first.args[1:], second.args[1:]
    if first.callee == Op("method", "transpose"):
        return sorted(there) == sorted(back)
    return [there[axis] for axis in back] == list(range(len(there)))


def tidy_constants(program: Program) -> None:
    """`x + -1.0` becomes `x - 1.0`, and `x * -1.0 + 1.0` becomes `1.0 - x`. Both are exact."""
    statements = list(program.body.statements())
    negated = {
        s.targets[0]: s.args[0]
        for s in statements
        if s.callee == Op("operator", "*") and s.args[1] == -1
    }
    for statement in statements:
        if statement.callee != Op("operator", "+") or not isinstance(statement.args[1], float):
            continue
        x, constant = statement.args
        if x in negated or constant < 0:
            statement.callee = Op("operator", "-")
            statement.args = [constant, negated[x]] if x in negated else [x, -constant]
    drop_unread(program)


def _flatten_before_linear(program: Program) -> None:
    """`x.reshape(-1, n)` of whole feature maps becomes nn.Flatten if a linear layer checks n."""
    statements = list(program.body.statements())
    reads = count_reads(statements, program.result)
    reader = {variable: statement for statement in statements for variable in statement.reads()}
    for statement in statements:
        if statement.callee != Op("method", "reshape") or statement.shim is None:
            continue
        x, flat = statement.args[0], statement.targets[0]
        if len(x.shape) < 4 or flat.shape != (x.shape[0], math.prod(x.shape[1:])):
            continue
        while reads[flat] == 1 and flat in reader and reader[flat].calls(nn.Dropout):
            flat = reader[flat].targets[0]
        if reads[flat] == 1 and flat in reader and reader[flat].calls(nn.Linear):
            statement.callee = Layer(nn.Flatten, statement.shim, name=statement.shim.origin.name)
            statement.args = [x]
    drop_unread(program)


def _restore_inplace(program: Program) -> None:
    """Let an activation work in place again where Torch7's did and nothing else can tell."""
    statements = list(program.body.statements())
    reads = count_reads(statements, program.result)
    producer = {statement.targets[0]: statement for statement in statements}
    for statement in statements:
        layer = statement.callee
        if not (isinstance(layer, Layer) and statement.calls(nn.ReLU, nn.LeakyReLU)):
            continue
        before = producer.get(statement.args[0])
        if before and (before.calls(*_SAFE_TO_OVERWRITE) or before.callee == Op("operator", "+")):
            reversible = layer.arguments.get("negative_slope", 0) >= 0
            if layer.shim.sharing == "overwrites" and reversible and reads[before.targets[0]] == 1:
                layer.arguments["inplace"] = True
