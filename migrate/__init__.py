"""Move Torch7 models and early PyTorch code to today's PyTorch, with the same numbers.

The names in `__all__`, and those of `migrate.ops`, `migrate.bindings` and `migrate.shims`, are the
public interface.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from migrate.errors import MigrateError, MigrateWarning
from migrate.loaders.objects import IdentityKey, LuaFunction, TorchObject

__all__ = [
    "IdentityKey",
    "LuaFunction",
    "MigrateError",
    "MigrateWarning",
    "ParityReport",
    "TorchObject",
    "assert_parity",
    "check",
    "convert",
    "load",
    "load_lua",
    "load_module",
    "load_upgraded",
    "load_weights",
    "save",
    "upgrade_module",
]

# Imported on first use: torch costs seconds, and `--help` and the codemod do without it.
_HOMES = {
    "ParityReport": "migrate.parity.report",
    "assert_parity": "migrate.parity.check",
    "check": "migrate.parity.check",
    "convert": "migrate.conversion.convert",
    "load_lua": "migrate.compat",
    "load": "migrate.loaders.load",
    "load_module": "migrate.models",
    "load_upgraded": "migrate.upgrade",
    "load_weights": "migrate.weights",
    "save": "migrate.loaders.t7.writer",
    "upgrade_module": "migrate.upgrade",
}

if TYPE_CHECKING:
    from migrate.compat import load_lua
    from migrate.conversion.convert import convert
    from migrate.loaders.load import load
    from migrate.loaders.t7.writer import save
    from migrate.models import load_module
    from migrate.parity.check import assert_parity, check
    from migrate.parity.report import ParityReport
    from migrate.upgrade import load_upgraded, upgrade_module
    from migrate.weights import load_weights
else:

    def __getattr__(name: str) -> Any:
        if name in ("bindings", "ops", "shims"):
            return import_module(f"migrate.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'migrate' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)
