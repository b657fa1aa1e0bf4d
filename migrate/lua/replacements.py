"""The stock classes that a repo replaces: which version a saved model ran, and the evidence."""

import re
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor

from migrate.errors import MigrateError
from migrate.loaders.objects import TorchObject
from migrate.lua.contents import as_list, objects_in
from migrate.lua.hosting import Host, hosting
from migrate.lua.repo import Repo
from migrate.numerics.seeding import seeded
from migrate.numerics.tolerances import SAME_AS_CACHE
from migrate.shims import registry
from migrate.shims.builder import build

# The shims in here stand for classes that only repos had, so a repo's own version replaces nothing.
_OF_REPOS = "migrate.shims.packages."


def settle_replacements(repo: Repo, model: TorchObject, file: str) -> list[str]:
    """Name each replaced class of the model. If the outputs that are cached in the file
    contradict the repo's version, and confirm the stock one, the repo's is no longer used."""
    notes, host = [], Host(repo, yields_to_plugins=False)
    for typename, layer in {x.typename: x for _, x in objects_in(model)}.items():
        shim = registry.find(layer)
        if shim is None or not registry.is_built_in(shim) or shim.__module__.startswith(_OF_REPOS):
            continue
        if (found := host.place_of(layer)) is None:
            continue
        place = "{}:{}".format(*found)
        if _stock_fits_better(repo, model, file, typename):
            repo.passed_over.add(typename)
            notes.append(
                f"{place} replaces the stock {typename}, but is not used: the outputs that are "
                "cached in the file are those of the stock class."
            )
        elif repo.classes is not None or _is_required(repo, Path(found[0])):
            notes.append(f"{place} replaces the stock {typename}, and is used.")
        else:
            notes.append(
                f"{place} replaces the stock {typename}, and is used, though no other file loads "
                "it. If the author did not either, give --lua a folder without it."
            )
    return notes


def _is_required(repo: Repo, shown: Path) -> bool:
    """Whether a string in another file names it, as `require` and `dofile` would."""
    name = shown.parent.name if shown.stem == "init" else shown.stem
    mention = re.compile(rf"""["'][\w./-]*\b{re.escape(name)}(\.lua)?["']""")
    others = (path for path in repo.index.files if repo.index.shown(path) != shown.as_posix())
    is_named = any(repo.index.shown(path) == shown.as_posix() for path in repo.index.named)
    return is_named or any(mention.search(repo.code(path)) for path in others)


def _stock_fits_better(repo: Repo, model: TorchObject, file: str, typename: str) -> bool:
    """Feed each such layer the cached output of the one before it."""
    stock = own = 0
    for _, chain in objects_in(model):
        layers = as_list(chain.get("modules")) if chain.typename == "nn.Sequential" else []
        for before, layer in pairwise(x for x in layers if isinstance(x, TorchObject)):
            if layer.typename == typename:
                x = before.get("output")
                stock += _gives_its_cache(layer, x, file, None)
                own += _gives_its_cache(layer, x, file, Host(repo, yields_to_plugins=False))
    return stock > own


def _gives_its_cache(layer: TorchObject, x: object, file: str, host: Host | None) -> bool:
    cached = layer.get("output")
    if not (isinstance(x, Tensor) and isinstance(cached, Tensor) and x.numel() and cached.numel()):
        return False
    with suppress(MigrateError, RuntimeError, ValueError), torch.no_grad(), seeded():
        with hosting(host):
            built = build(layer, file, warn=False)
        for is_training in (False, True):
            y = built.model.train(is_training)(x.to(built.dtype))
            if isinstance(y, Tensor) and y.shape == cached.shape:
                gap = (y - cached).abs().max()
                if gap <= SAME_AS_CACHE * cached.abs().max():
                    return True
    return False
