"""The first lines of `forward`, which reject the inputs that the code is not written for."""

import ast
from collections.abc import Iterator

from torch import Tensor

from migrate.lua.ir.expressions import code, name, text_of
from migrate.lua.ir.statements import Block, Statement, guard
from migrate.lua.translate.instance.inputs import kind_test, leaf_nodes, list_nodes
from migrate.lua.translate.program import Program
from migrate.lua.translate.task import Task
from migrate.shims.values import is_table


def guards(task: Task, program: Program) -> Block:
    return [*_kinds(task, program), *_ranks(task, program), *_unit_sizes(task, program)]


def _kinds(task: Task, program: Program) -> Iterator[Statement]:
    if program.asks_for_kind_of_target and not program.choices.splits_targets:
        test = code(f"not {kind_test(task.arguments[1])}", name("target"))
        yield guard(test, "this translation is for another kind of target")
    backward = program.backward
    is_spread = backward is not None and not backward.has_open_input
    for place, (own, given) in enumerate(zip(task.names, task.arguments, strict=True)):
        if program.choices.checks_lengths or (is_spread and place == 0):
            for node, count in list_nodes(name(own), given):
                failing = code("len({0}) != {1}", node, count)
                yield guard(failing, f"{text_of(node)} must have {count} items")


def _tensors(task: Task) -> list[tuple[ast.expr, Tensor]]:
    pairs = zip(task.names, task.arguments, strict=True)
    found = (pair for own, given in pairs for pair in leaf_nodes(name(own), given))
    return [(node, x) for node, x in found if isinstance(x, Tensor) and x.numel()]


def _ranks(task: Task, program: Program) -> Iterator[Statement]:
    count = max(
        program.choices.checked_ranks, program.asks_for_rank, 2 * program.lessons.measures_target
    )
    first, tensors = task.arguments[0], _tensors(task)[:count]
    ranks = {getattr(x, "ndim", None) for x in first} if is_table(first) else set()
    if count > 1 and len(ranks) == 1 and (rank := ranks.pop()):  # the list may have any length
        failing = code("any(item.dim() != {1} for item in {0})", name(task.names[0]), rank)
        yield guard(failing, f"each item of {task.names[0]} must have {rank} axes")
        tensors = tensors[len(first) :]
    for node, x in tensors:
        yield guard(
            code("{0}.dim() != {1}", node, x.dim()), f"{text_of(node)} must have {x.dim()} axes"
        )


def _unit_sizes(task: Task, program: Program) -> Iterator[Statement]:
    first, _ = leaf_nodes(name(task.names[0]), task.arguments[0])[0]
    for axis in sorted(program.choices.squeezed_axes):
        what = f"a size of 1 on axis {axis}" if axis else "a batch of one"
        yield guard(code("{0}.size({1}) == 1", first, axis), f"{what} is not translated")
    for number, axis in sorted(program.choices.unit_axes):
        node, _ = _tensors(task)[number]
        failing = code("{0}.size({1}) != 1", node, axis)
        yield guard(failing, f"{text_of(node)} must have a size of 1 on axis {axis}")
