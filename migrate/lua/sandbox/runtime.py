"""The Lua that the sandbox runs on: LuaJIT, as under Torch7, or Lua 5.1 where lupa has no other."""

import importlib
import importlib.util
from types import ModuleType

HAS_LUAJIT = importlib.util.find_spec("lupa.luajit21") is not None


def lua_module() -> ModuleType:
    return importlib.import_module("lupa.luajit21" if HAS_LUAJIT else "lupa.lua51")
