"""Finds the inputs that are ids, and an output that is, for `--zero-based`."""

import ast

import torch

from migrate.lua.ir.expressions import arguments_of, method_call, name, name_of, same
from migrate.lua.translate.context import Context
from migrate.lua.translate.instance.inputs import leaf_nodes
from migrate.lua.translate.program import Program
from migrate.lua.translate.task import Subject
from migrate.shims.input_hints import Expected, InputHint
from migrate.shims.values import Value as PyValue
from migrate.shims.values import is_table

# Methods whose result holds some of their tensor's values, and no others but a padding.
_CARRYING = [
    "long",
    "int",
    "to",
    "clone",
    "detach",
    "view",
    "view_as",
    "reshape",
    "reshape_as",
    "expand",
    "expand_as",
    "repeat",
    "squeeze",
    "unsqueeze",
    "flatten",
    "t",
    "transpose",
    "permute",
    "narrow",
    "split",
    "chunk",
    "unbind",
    "tolist",
    "index_select",
    "gather",
    "masked_fill",
]


def _sources(cx: Context, node: ast.expr) -> list[ast.expr]:
    """The expression, and each one whose values it only carries on."""
    chain = [node]
    while True:
        node = chain[-1]
        cast = arguments_of(node, "int") or arguments_of(node, "list")
        if call := method_call(node, *_CARRYING):
            chain.append(call.owner)
        elif cast:
            chain.append(cast[0])
        elif isinstance(node, ast.Subscript):
            chain.append(node.value)
        elif (variable := name_of(node) or "") in cx.definitions:
            chain.append(cx.definitions[variable])
        else:
            return chain


def describe(cx: Context, program: Program) -> None:
    pairs = zip(cx.inputs, cx.task.arguments, strict=True)
    leaves = [pair for variable, x in pairs for pair in leaf_nodes(name(variable), x)]
    highest: dict[int, int] = {}
    is_unexplained = False
    for node, size in cx.ids:
        chain = _sources(cx, node)
        found = [i for i, (leaf, _) in enumerate(leaves) if any(same(leaf, x) for x in chain)]
        highest.update({i: min(size, highest.get(i, size)) for i in found})
        is_unexplained |= not found and cx.positions.isdisjoint(chain)
    others = (x for i, (_, x) in enumerate(leaves) if i not in highest)
    program.has_unclear_ids = is_unexplained and any(map(_is_whole, others))
    program.gives_ids = not cx.positions.isdisjoint(_sources(cx, program.result))
    if isinstance(program.result, ast.List):
        chains = (_sources(cx, item) for item in program.result.elts)
        program.has_unclear_ids |= any(not cx.positions.isdisjoint(chain) for chain in chains)
    if highest:
        hints = iter(
            [Expected(ids=highest[i]) if i in highest else None for i in range(len(leaves))]
        )

        def nested(value: PyValue) -> InputHint:
            return list(map(nested, value)) if is_table(value) else next(hints)

        is_single = len(cx.inputs) == 1 and cx.task.subject is not Subject.CRITERION
        program.ids = nested(cx.task.arguments[0] if is_single else cx.task.arguments)


def _is_whole(x: PyValue) -> bool:
    return isinstance(x, torch.Tensor | int | float) and bool((torch.as_tensor(x) % 1 == 0).all())
