"""Writes a sigmoid as one. Spelled with `exp`, its gradient is NaN where that overflows.

Before:  x / ((-x).exp() + 1)
After:   x * x.sigmoid()
"""

import ast

from migrate.lua.ir.expressions import (
    code,
    constant_of,
    method_call,
    name_of,
    names_in,
    operands_of,
)
from migrate.lua.ir.statements import Assign, Block, count_sets, stored_in, walk, with_expressions
from migrate.lua.writing.passes.spelling import without_sign


def with_sigmoids(block: Block) -> Block:
    changing = stored_in(block) | {variable for variable, n in count_sets(block).items() if n > 1}
    values = {
        x.target: x.value
        for x in walk(block)
        if isinstance(x, Assign)
        and not x.effects
        and changing.isdisjoint({x.target, *names_in(x.value)})
    }

    def value_of(node: ast.expr) -> ast.expr:
        while (variable := name_of(node) or "") in values:
            node = values[variable]
        return node

    def exponent(node: ast.expr) -> ast.expr | None:
        """`x`, if the node is `exp(-x) + 1`."""
        terms = operands_of(value_of(node), ast.Add)
        power = terms and constant_of(terms[1]) == 1 and method_call(value_of(terms[0]), "exp")
        if not power:
            return None
        return without_sign(value_of(power.owner)) or code("-{0}", power.owner)

    def change(node: ast.expr) -> ast.expr:
        pair = operands_of(node, ast.Pow)
        if pair and constant_of(pair[1]) == -1 and (x := exponent(pair[0])) is not None:
            return code("{0}.sigmoid()", x)
        if (pair := operands_of(node, ast.Div)) and (x := exponent(pair[1])) is not None:
            return code(
                "{1}.sigmoid()" if constant_of(pair[0]) == 1 else "{0} * {1}.sigmoid()", pair[0], x
            )
        return node

    return with_expressions(block, change)
