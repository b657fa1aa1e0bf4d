"""Runs emitted code on the example, within the sandbox's limit on memory."""

import ast
import math
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch import Tensor

from migrate.lua.ir.expressions import code, text_of
from migrate.lua.ir.helpers import HELPERS, ranking
from migrate.lua.ir.printing import lines_of
from migrate.lua.ir.statements import Assign, Block
from migrate.lua.sandbox.process import Limits
from migrate.lua.translate.failures import OverLimit, Untranslatable

MODULES = {"torch": torch, "F": F, "nn": torch.nn, "math": math, "Path": Path}
# What PyTorch raises for operands that do not fit.
_MISFITS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)
_BYTES_PER_ELEMENT = 8


class Examples:
    """The value of each variable on the example. It runs only code that we have built."""

    def __init__(self) -> None:
        self.layer = SimpleNamespace(training=False)
        self.values: dict[str, object] = {**MODULES, **HELPERS, "self": self.layer}
        self.values["ranking"] = _ranking
        self._megabytes = Limits.from_environment().megabytes
        self._used = 0

    def of(self, node: ast.expr) -> object:
        if isinstance(node, ast.Name):
            return self.values[node.id]
        try:
            with torch.no_grad():
                return eval(text_of(node), self.values)
        except _MISFITS as error:
            raise _failure(error) from None

    def tensor(self, node: ast.expr) -> Tensor:
        found = self.of(node)
        if not isinstance(found, Tensor):
            raise Untranslatable("it uses something as a tensor that is none")
        return found

    def run(self, block: Block) -> None:
        try:
            with torch.no_grad():
                exec("\n".join(lines_of(_with_clones(block))), self.values)
        except _MISFITS as error:
            raise _failure(error) from None

    def reserve(self, elements: int) -> None:
        """Count a tensor that is about to be made. Every example is kept to the end."""
        self._used += max(elements, 0) * _BYTES_PER_ELEMENT
        if self._used > self._megabytes << 20:
            raise OverLimit(
                f"translating it needs more than {self._megabytes:,} MB. If that is right, raise "
                "MIGRATE_LUA_MEGABYTES"
            )

    def snapshot(self) -> dict[str, object]:
        """The values as they are now. Code changes lists and dicts in place, so they are copied."""
        return {
            key: value.copy() if isinstance(value, dict | list) else value
            for key, value in self.values.items()
            if key != "__builtins__"
        }


def _ranking(
    x: Tensor, dim: int, first: int, count: int, descending: bool = False, _: int = 0
) -> Tensor:
    """Any order of equal values serves as an example."""
    return ranking(x, dim, first, count, descending, x.size(dim))


def _with_clones(block: Block) -> Block:
    """Which clones are needed is only known at the end, so the example gets them all."""
    found: Block = []
    for statement in block:
        if isinstance(statement, Assign) and statement.unless_stored is not None:
            statement = Assign(code("{0}.clone()", statement.value), statement.target)
        found.append(statement.with_blocks(*map(_with_clones, statement.blocks())))
    return found


def _failure(error: Exception) -> Untranslatable:
    cause = str(error).partition("\n")[0]
    return Untranslatable(f"its translation fails on the example ({cause})")
