"""Torch7's functions on tensors, as PyTorch code. It shares nothing with the sandbox's version."""

from migrate.lua.translate.operations import arithmetic, filling, reductions, selection
from migrate.lua.translate.operations.rules import axis, call, rule, sizes_in

# Importing the modules registers their rules.
__all__ = ["arithmetic", "axis", "call", "filling", "reductions", "rule", "selection", "sizes_in"]
