"""`migrate codemod`: rewrites old PyTorch code. It imports neither torch nor the code it reads."""

from migrate.codemods.catalog import explain
from migrate.codemods.runner import run

__all__ = ["explain", "run"]
