"""`migrate inspect`: what a file holds. Nothing in a data file is run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from migrate.errors import MigrateError
from migrate.inspection.contents import outline
from migrate.inspection.layers import Model, lua_model, pickled_model
from migrate.inspection.report import Inspection, StateDictSummary
from migrate.loaders.load import LoadedFile, load_file
from migrate.loaders.pytorch.state_dicts import Finder, is_pickled_module
from migrate.loaders.views import check_size, view_identity
from migrate.lua.given import Given
from migrate.lua.hosting import Host, hosting
from migrate.lua.repo import Repo
from migrate.models import is_script, lua_value
from migrate.shims.lookup import find_modules, is_module, value_at

__all__ = ["inspect_file"]

# A file of more, such as the clones of a recurrent cell, needs --key for the rest.
MAX_MODELS = 20


def inspect_file(
    path: Path,
    key: str | None = None,
    full: bool = False,
    lua: Sequence[Path] = (),
    given: Given | None = None,
) -> Inspection:
    """Describe the file, or the value at `key`. Without `full`, long listings are cut short."""
    file, repo = str(path), Repo(lua, given) if lua else None
    if is_script(path):
        from migrate.lua.scripts import run_script

        script = run_script(path, lua, key, None, given)
        loaded, repo, key = (
            LoadedFile(script.layers(path), "Lua script", False, path.stat().st_size),
            script.repo,
            None,
        )
    else:
        loaded = load_file(path)
    value = lua_value(loaded)
    if key is not None and (value := value_at(value, key)) is None:
        raise MigrateError(
            f"{file}: there is nothing at {key!r}. `migrate inspect` without --key lists the keys."
        )
    found = find_modules(value)
    with hosting(repo and Host(repo, yields_to_plugins=True)):
        models = [lua_model(_below(key, one.key), one.source, file) for one in found[:MAX_MODELS]]
    weights = _weights(value, key, file, models) if loaded.is_pytorch else []
    is_model = is_module(value) or is_pickled_module(value)
    return Inspection(
        path=path,
        loaded=loaded,
        contents=[] if is_model else outline(value, key or "", full),
        models=models,
        models_left_out=len(found[MAX_MODELS:]),
        weights=weights,
        full=full,
    )


def _below(outer: str | None, inner: str) -> str:
    return ".".join(filter(None, (outer, inner)))


def _weights(value: Any, key: str | None, file: str, models: list[Model]) -> list[StateDictSummary]:
    """The state dicts. Whole modules go to `models` instead."""
    weights, finder = [], Finder(file)
    for state in Finder(file).everywhere(value):
        check_size(state.tensors.values(), file)
        if is_pickled_module(state.source):
            models.append(pickled_model(_below(key, state.key), finder.modules(state.source)))
            continue
        sizes = {view_identity(tensor): tensor.numel() for tensor in state.tensors.values()}
        weights.append(
            StateDictSummary(_below(key, state.key), len(state.tensors), sum(sizes.values()))
        )
    return weights
