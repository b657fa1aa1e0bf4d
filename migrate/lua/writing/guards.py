"""The first lines of `forward`, which reject the inputs that the code is not written for."""

import ast
import re
from collections.abc import Iterator
from typing import Any

import torch

from migrate.lua.translate.code import Expression, code, name, statement, text_of
from migrate.lua.translate.tables import Length
from migrate.lua.translate.translator import Passes, Task, kind_test, leaf_nodes
from migrate.shims.values import is_table

Guard = tuple[Expression, str]


def guards(task: Task, passes: Passes, names: dict[str, str]) -> list[Any]:
    found = [*_kinds(task, passes), *_lengths(task, passes, names), *_ranks(task, passes)]
    return [ast.If(test, [statement("raise ValueError({0})", text)], []) for test, text in found]


def _kinds(task: Task, passes: Passes) -> Iterator[Guard]:
    if passes.asks_for_kind and not passes.cx.plan.splits_targets:
        test = code(f"not {kind_test(task.arguments[1])}", name("target"))
        yield test, "this translation is for another kind of target"
    if passes.cx.plan.checks_batch:
        first, _ = leaf_nodes(name(task.names[0]), task.arguments[0])[0]
        yield code("len({0}) == 1", first), "a batch of one is not translated"


def _lengths(task: Task, passes: Passes, names: dict[str, str]) -> Iterator[Guard]:
    plan, lengths = passes.cx.plan, {c for c in passes.cx.folded if isinstance(c, Length)}
    for variable, given in zip(passes.inputs, task.arguments, strict=True):
        is_spread = plan.is_function and variable == passes.inputs[0]
        if is_table(given) and (is_spread or plan.checks_lengths):
            lengths.add(Length(variable, len(given)))
    for text, length in sorted(lengths):
        if (found := re.fullmatch(r"(\w+)((\[\d+\])*)", text)) and found[1] in names:
            node = code(names[found[1]] + found[2])
            yield code("len({0}) != {1}", node, length), f"{text_of(node)} must have {length} items"


def _ranks(task: Task, passes: Passes) -> Iterator[Guard]:
    plan = passes.cx.plan
    if not (plan.checks_ranks or passes.cx.asked_rank or plan.measures_target):
        return
    # A target is brought into the input's shape, unless the Lua reads its sizes.
    count = 1 if task.is_loss and not plan.measures_target else len(task.names)
    for own, given in zip(task.names[:count], task.arguments, strict=False):
        for node, x in leaf_nodes(name(own), given)[:1]:
            if torch.is_tensor(x):
                yield (
                    code("{0}.dim() != {1}", node, x.dim()),
                    f"{text_of(node)} must have {x.dim()} axes",
                )
