"""From a path, or what a reader gave, to the shims of the model inside."""

import os
import warnings
from typing import Any

from migrate.errors import MigrateWarning
from migrate.loaders.load import LoadedFile, load_file
from migrate.loaders.t7.torchfile import adopt
from migrate.shims.base import Shim
from migrate.shims.builder import Built, build
from migrate.shims.legacy_nn import as_lua
from migrate.shims.lookup import find_model


def load_module(source: Any, key: str | None = None) -> Shim:
    """Return a Torch7 model as a trainable `nn.Module` in evaluation mode.

    `source` is a path, or what `migrate.load` or `torchfile.load` gave. `key` is the dotted path
    to the model in a table that holds several.
    """
    built = load_built(source, key)
    for note in built.notes:
        warnings.warn(f"{label_of(source)}: {note}", MigrateWarning, stacklevel=2)
    return built.model


def load_built(source: Any, key: str | None) -> Built:
    """The shims of the model at `key`, with what was learnt in building them."""
    is_path, file = isinstance(source, str | os.PathLike), label_of(source)
    root = lua_value(load_file(source)) if is_path else as_lua(adopt(source))
    return build(find_model(root, key, file).source, file, warn=False)


def lua_value(loaded: LoadedFile) -> Any:
    """What the file holds, with Lua twins in the place of `torch.legacy.nn` layers."""
    return as_lua(loaded.value) if loaded.is_pytorch else loaded.value


def label_of(source: Any) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else "the loaded value"
