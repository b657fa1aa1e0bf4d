"""Which classes of a file need a plug-in."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from migrate.loaders.load import load_file
from migrate.loaders.objects import TorchObject
from migrate.models import lua_value
from migrate.shims import registry
from migrate.shims.builder import build_partially
from migrate.shims.lookup import find_model, find_modules

# Each is built on its own, so a file of more needs --key.
MAX_MODELS = 100


@dataclass
class Findings:
    # The layers of each class that is left to write, and comments for its `forward`.
    unknown: dict[str, list[TorchObject]]
    remarks: dict[str, list[str]] = field(default_factory=dict)
    # The translated classes with their Python names, and their code.
    names: dict[str, str] = field(default_factory=dict)
    code: str = ""


def models_in(path: Path, key: str | None) -> list[TorchObject]:
    root = lua_value(load_file(path))
    models = find_modules(root)
    if key is not None or not 0 < len(models) <= MAX_MODELS:
        models = [find_model(root, key, str(path))]
    return [model.source for model in models]


def unknown_layers(path: Path, key: str | None) -> dict[str, list[TorchObject]]:
    unknown = defaultdict(list)
    for model in models_in(path, key):
        for source in build_partially(model, str(path)).sources.values():
            if registry.find(source) is None:
                unknown[source.typename].append(source)
    return dict(sorted(unknown.items()))
