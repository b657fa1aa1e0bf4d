"""From a path, or what a reader gave, to the shims of the model inside."""

import os
from typing import Any

from migrate.loaders.reading import load
from migrate.loaders.torchfile_values import adopt
from migrate.shims.base import Shim
from migrate.shims.building import build
from migrate.shims.finding import find_model


def load_module(source: Any, key: str | None = None) -> Shim:
    """Return a Torch7 model as a trainable `nn.Module` in evaluation mode.

    `source` is a path, or what `migrate.load` or `torchfile.load` gave. `key` is the dotted path
    to the model in a table that holds several.
    """
    if isinstance(source, str | os.PathLike):
        file, root = str(source), load(source)
    else:
        file, root = "the loaded value", adopt(source)
    return build(find_model(root, key, file).source, file).model
