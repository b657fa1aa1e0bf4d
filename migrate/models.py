"""From a path, a script, or what a reader gave, to the shims of the model inside."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from migrate.errors import MigrateError, MigrateWarning
from migrate.loaders.load import LoadedFile, load_file
from migrate.loaders.t7.torchfile import adopt
from migrate.lua.given import Given
from migrate.lua.hosting import Host, hosting, roots_of
from migrate.lua.replacements import settle_replacements
from migrate.lua.repo import Repo
from migrate.shims.base import Shim
from migrate.shims.builder import Built, build
from migrate.shims.legacy_nn import as_lua
from migrate.shims.lookup import find_model
from migrate.support.files import StrPath


def load_module(
    source: Any,
    key: str | None = None,
    *,
    lua: StrPath | Iterable[StrPath] = (),
    weights: Any = None,
    settings: Mapping[str, object] | None = None,
    env: Mapping[str, object] | None = None,
    weights_key: str | None = None,
) -> Shim:
    """Return a Torch7 model as a trainable `nn.Module` in evaluation mode.

    `source` is a path, or what `migrate.load` or `torchfile.load` gave. `key` is the dotted path
    to the model in a table that holds several. The classes that the folders in `lua` define run as
    Lua. A .lua script is run, and then `weights` may be a flat `getParameters()` vector, or a
    file that has one at `weights_key`. `settings` and `env` are the Lua's globals and environment.
    """
    built = load_built(source, key, roots_of(lua), weights, Given.of(settings, env, weights_key))
    for note in built.notes:
        warnings.warn(f"{label_of(source)}: {note}", MigrateWarning, stacklevel=2)
    return built.model


def is_script(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix == ".lua"


def check_weights_are_for_a_script(source: Any, weights: Any) -> None:
    if weights is not None and not is_script(source):
        raise MigrateError(
            f"{label_of(source)}: it has weights of its own. A flat vector goes with a .lua script."
        )


def load_built(
    source: Any,
    key: str | None,
    lua: Sequence[Path] = (),
    weights: Any = None,
    given: Given | None = None,
    *,
    yields_to_plugins: bool = True,
) -> Built:
    """The shims of the model at `key`, with what was learnt in building them."""
    check_weights_are_for_a_script(source, weights)
    is_path, file = isinstance(source, str | os.PathLike), label_of(source)
    if is_script(source):
        from migrate.lua.scripts import run_script

        script = run_script(Path(source), list(lua), key, weights, given)
        repo, model, notes = script.repo, script.layers(Path(source)), script.notes
    else:
        root = lua_value(load_file(source)) if is_path else as_lua(adopt(source))
        model, notes = find_model(root, key, file).source, []
        if not lua:
            with hosting(None):
                return build(model, file, warn=False)
        repo = Repo(lua, given)
    notes += settle_replacements(repo, model, file)
    with hosting(Host(repo, yields_to_plugins=yields_to_plugins)):
        built = build(model, file, warn=False)
    built.notes[:0] = [*notes, *repo.remarks.notes()]
    repo.remarks.warn_about = file
    return built


def lua_value(loaded: LoadedFile) -> Any:
    """What the file holds, with Lua twins in the place of `torch.legacy.nn` layers."""
    return as_lua(loaded.value) if loaded.is_pytorch else loaded.value


def label_of(source: Any) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else "the loaded value"
