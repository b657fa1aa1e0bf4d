"""A function that a script returned, as a layer whose input is the list of its arguments."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import nn

from migrate.errors import MigrateError
from migrate.loaders.objects import TorchObject
from migrate.lua.scripts import Script
from migrate.lua.syntax import function_trees
from migrate.lua.writing.names import plain_name
from migrate.shims.values import Value, is_table, mapped


class HostedFunction(nn.Module):
    """It is its own `remote`. Lua gives it no backward pass."""

    is_loss, manner, sharing = False, "top", None

    def __init__(self, script: Script, path: Path, example: Value) -> None:
        super().__init__()
        self._script, self._file = script, str(path)
        # The translator gives it a field for each layer and large constant that it uses.
        self.source = TorchObject("function")
        found = self.reflect("returned")
        trees = function_trees(found) if "file" in found else []
        if len(trees) != 1:
            raise MigrateError(
                f"{path}: the function that it returns has no lines of its own. Wrap it in one."
            )
        self.place = f"{script.repo.index.shown(Path(found['file']))}:{found['line']}"
        self.class_name = "".join(word.capitalize() for word in re.split(r"[\W_]+", path.stem))
        declared = trees[0].child_by_field_name("parameters").named_children
        names = [plain_name(part.text.decode()) for part in declared if part.type == "identifier"]
        count = len(example) if is_table(example) and len(declared) > 1 else 1
        names = [*dict.fromkeys(names), *(f"argument{i + 1}" for i in range(count))]
        self.argument_names = names[:count]

    @property
    def remote(self) -> "HostedFunction":
        return self

    def __deepcopy__(self, memo: Any) -> "HostedFunction":
        return self

    def reflect(self, action: str, *arguments: Any) -> Any:
        process = self._script.repo.process
        return process.request(self._file, action, self._script.machine, *arguments)

    def forward(self, x: Value) -> Value:
        arguments = mapped(lambda y: y.detach() if torch.is_tensor(y) else y, x)
        arguments = arguments if self.argument_names[1:] else [arguments]
        output, _ = self.reflect("seeded", torch.get_rng_state(), "call", arguments)
        return mapped(
            lambda y: y if torch.is_tensor(y) else torch.tensor(y, dtype=torch.float64), output
        )
