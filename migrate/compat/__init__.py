"""`load_lua`, which stands in for the removed `torch.utils.serialization.load_lua`."""

import os
from collections.abc import Iterable
from typing import Any

from migrate.compat.translation import Translator
from migrate.loaders.load import load_file
from migrate.lua.hosting import using_lua
from migrate.models import lua_value
from migrate.support.files import StrPath

__all__ = ["load_lua"]


def load_lua(
    filename: str | os.PathLike[str],
    *,
    list_heuristic: bool = True,
    int_heuristic: bool = True,
    unknown_classes: bool = False,
    long_size: int | None = None,
    lua: StrPath | Iterable[StrPath] = (),
) -> Any:
    """Read a Torch7 file: tables with attribute access, and modules with Lua's methods.

    Without `list_heuristic` every table is a dict, and without `int_heuristic` every number is a
    float. With `unknown_classes` a layer that has no shim becomes a `TorchObject`, and only running
    it fails. `long_size` is accepted and not needed: the width is detected. The classes that the
    folders in `lua` define run as Lua.
    """
    translator = Translator(str(filename), list_heuristic, int_heuristic, unknown_classes)
    with using_lua(lua, str(filename)):
        return translator.translate(lua_value(load_file(filename)), building=True)
