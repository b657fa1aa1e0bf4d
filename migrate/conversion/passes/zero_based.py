"""`--zero-based`: makes every layer that takes or gives ids count them from 0.

Before:  x = self.embedding(ids.long() - 1)
After:   x = self.embedding(ids.long())
"""

from migrate.conversion.ir.layers import CannotConvert
from migrate.conversion.ir.nodes import Node, Op, Operand, Program, Statement, Variable
from migrate.inputs.zero_based import input_hint
from migrate.shims.base import Criterion, Shim
from migrate.shims.input_hints import InputHint, has_ids, item_of
from migrate.shims.values import Value, leaves


def counted_from_one(ids: Value) -> Value:
    """Inside, ids count from 1, as they did in Torch7."""
    return [counted_from_one(item) for item in ids] if isinstance(ids, list | tuple) else ids + 1


def count_from_zero(program: Program, model: Shim) -> None:
    """Drop the `- 1` before each lookup. A copied class keeps its own, and is given `ids + 1`."""
    subtractions = {
        s: s.shim
        for s in program.body.statements()
        if s.callee == Op("operator", "-") and s.args[1:] == [1] and has_ids(input_hint(s.shim))
    }
    program.substitute({s.targets[0]: s.args[0] for s in subtractions})
    takers, givers = set[object](subtractions.values()), set[Shim]()
    last_of = {s.shim: s for s in program.body.statements()}

    def renumbered(statement: Statement) -> list[Statement]:
        shim, before = statement.shim, list[Statement]()
        if shim is None or statement in subtractions:
            return [statement] if shim is None else []
        hint = input_hint(shim)
        if isinstance(statement.callee, Node) and shim not in subtractions.values():
            hints = hint if isinstance(shim, Criterion) else [hint]
            statement.args = [
                _from_one(x, item_of(hints, i), before, shim) for i, x in enumerate(statement.args)
            ]
            takers.update(shim.modules() if before else ())
        if not (shim.gives_ids and last_of[shim] is statement):
            return [*before, statement]
        givers.add(shim)
        ids = Variable(statement.targets[0].shape)
        after = Statement(statement.targets, Op("operator", "-"), [ids, 1])
        statement.targets = [ids]
        return [*before, statement, after]

    program.body.rewrite(renumbered)
    for shim in model.modules():
        if not isinstance(shim, Shim):
            continue
        takes = not shim._modules and has_ids(input_hint(shim))
        if (takes and shim not in takers) or (shim.gives_ids and shim not in givers):
            raise _refusal(shim)


def _from_one(
    operand: Operand, hint: InputHint, statements: list[Statement], shim: Shim
) -> Operand:
    if not has_ids(hint):
        return operand
    if all(map(has_ids, leaves(hint))):
        is_tensor = isinstance(operand, Variable) and operand.shape is not None
        shifted = Variable(operand.shape if is_tensor else None)
        helper = Op("function", counted_from_one.__name__, counted_from_one)
        callee, args = (Op("operator", "+"), [operand, 1]) if is_tensor else (helper, [operand])
        statements.append(Statement([shifted], callee, args))
        return shifted
    if not isinstance(operand, list):
        raise _refusal(shim)
    return [_from_one(item, item_of(hint, i), statements, shim) for i, item in enumerate(operand)]


def _refusal(shim: Shim) -> CannotConvert:
    return CannotConvert(
        f"--zero-based cannot reach the ids of {shim.origin}. "
        "Convert without it, and add 1 to your ids."
    )
