"""Questions about a run of statements, and its passage into and out of a module."""

from collections import Counter

from migrate.conversion.ir.nodes import (
    Block,
    Chain,
    Node,
    Op,
    Operand,
    Statement,
    Variable,
    shapes_of,
    variables,
)

SUM = Op("operator", "+")
PRODUCT = Op("operator", "*")
CAT = Op("function", "torch.cat")


def count_reads(statements: list[Statement], result: Operand) -> Counter[Variable]:
    return Counter([*variables(result), *(v for s in statements for v in s.reads())])


def inputs_of(statements: list[Statement]) -> list[Variable]:
    defined = {target for statement in statements for target in statement.targets}
    reads = (variable for statement in statements for variable in statement.reads())
    return [variable for variable in dict.fromkeys(reads) if variable not in defined]


def outputs_of(statements: list[Statement], reads: Counter[Variable]) -> list[Variable]:
    """What they define and something else reads. `reads` counts all readers, these included."""
    inside = count_reads(statements, [])
    return [v for s in statements for v in s.targets if reads[v] > inside[v]]


def is_sum(statement: Statement) -> bool:
    return statement.callee == SUM and len(statement.reads()) == 2


def is_concatenation(statement: Statement) -> bool:
    callee = statement.callee
    return isinstance(callee, Op) and callee.name in (CAT.name, "cat_centered")


def links(
    statements: list[Statement], inputs: list[Variable], result: Operand
) -> list[Node] | None:
    """The modules, if the statements do nothing but feed each one's output to the next."""
    if len(inputs) != 1 or not all(statement.is_link for statement in statements):
        return None
    flow = [*inputs, *(statement.targets[0] for statement in statements)]
    if flow != [*(statement.args[0] for statement in statements), result]:
        return None
    return [statement.callee for statement in statements if isinstance(statement.callee, Node)]


def as_one_call(statements: list[Statement]) -> Statement:
    """Of statements that read one value, and of which only the last is read."""
    if len(statements) == 1 and statements[0].is_link:
        return statements[0]
    inputs, [output] = inputs_of(statements), statements[-1].targets
    layers = links(statements, inputs, output)
    return Statement(
        [output], Chain(layers) if layers else Block(inputs, statements, output), inputs
    )


def spelled_out(statement: Statement) -> list[Statement]:
    """One statement for each layer, if this calls a chain that has no name."""
    chain = statement.callee
    if not isinstance(chain, Chain) or chain.name or not chain.layers:
        return [statement]
    between = [Variable(shapes_of(layer)[1] or ()) for layer in chain.layers[:-1]]
    flow = [statement.args[0], *between, statement.targets[0]]
    return [
        part
        for layer, x, y in zip(chain.layers, flow, flow[1:], strict=False)
        for part in spelled_out(Statement([y], layer, [x], shim=getattr(layer, "shim", None)))
    ]
