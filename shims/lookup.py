"""Finds the model inside a checkpoint table."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from migrate.errors import MigrateError
from migrate.loaders.keys import entries, follow, step_name
from migrate.loaders.limits import MAX_KEY_DEPTH
from migrate.loaders.objects import TorchObject
from migrate.shims import registry
from migrate.shims.base import Criterion

KEYS_SHOWN = 20


@dataclass(frozen=True)
class Found:
    """A module and its dotted path in the file. List positions count from 1, as in Lua."""

    key: str
    source: TorchObject


def is_module(value: Any) -> bool:
    """Whether this is a layer or criterion, even of a class that has no shim."""
    if not isinstance(value, TorchObject):
        return False
    by_name = value.typename.startswith(("nn.", "cudnn.")) and value.typename != "nn.DataSet"
    return by_name or "gradInput" in value or registry.find(value) is not None


def modules_within(source: TorchObject) -> Iterator[tuple[str, TorchObject]]:
    """The modules in an object's fields and lists, with the path step to each."""
    for name, value in source.fields.items():
        if is_module(value):
            yield str(name), value
        elif isinstance(value, list):
            prefix = "" if name == "modules" else f"{name}."
            yield from (
                (f"{prefix}{i}", item) for i, item in enumerate(value, 1) if is_module(item)
            )


def find_modules(root: Any) -> list[Found]:
    """The outermost modules in a loaded value, nearest first, each with a key of its own."""
    found, seen, uses = [], {id(root)}, Counter[str]()
    queue: deque[tuple[tuple[Any, ...], Any]] = deque([((), root)])
    while queue:
        path, value = queue.popleft()
        if is_module(value):
            # Lua's keys 1 and "1" read alike, and so do a["b.c"] and a.b.c.
            name = ".".join(map(step_name, path))
            uses[name] += 1
            while uses[name] > 1:
                name = f"{name}#{uses[name]}"
                uses[name] += 1
            found.append(Found(name, value))
        elif len(path) < MAX_KEY_DEPTH:
            for key, item in entries(value):
                if isinstance(item, dict | list | tuple | TorchObject) and id(item) not in seen:
                    seen.add(id(item))
                    queue.append(((*path, key), item))
    return found


def find_models(root: Any) -> list[Found]:
    return _models(find_modules(root))


def _models(modules: list[Found]) -> list[Found]:
    """A criterion counts only if there is no model."""
    return [found for found in modules if not _is_criterion(found.source)] or modules


def value_at(root: object, key: str) -> object:
    """The module that is listed under `key`, or else whatever lies at that path, or None."""
    for found in find_modules(root):
        if found.key == key:
            return found.source
    return follow(root, key)


def find_model(root: Any, key: str | None, file: str) -> Found:
    """The module at `key`, or the only model."""
    modules = find_modules(root)
    if key is not None:
        value = value_at(root, str(key))
        if isinstance(value, TorchObject) and is_module(value):
            return Found(str(key), value)
        choices = f"Give one of these with --key:\n{_listing(modules)}" if modules else ""
        raise MigrateError(f"{file}: there is no model at {key!r}. {choices or 'It holds none.'}")
    models = _models(modules)
    if not models:
        raise MigrateError(
            f"{file}: it holds no Torch7 model. See what it holds with `migrate inspect`, "
            "or read it with `migrate.load`."
        )
    if len(models) > 1:
        raise MigrateError(
            f"{file}: it holds {len(models)} models. Choose one with --key:\n{_listing(models)}\n"
            "`convert --all-models` converts up to 100 in one run."
        )
    return models[0]


def _is_criterion(source: TorchObject) -> bool:
    shim = registry.find(source)
    return issubclass(shim, Criterion) if shim else "Criterion" in source.typename


def _listing(modules: list[Found]) -> str:
    ordered = sorted(modules, key=lambda found: found.key)
    lines = [f"  {found.key or '(the whole file)'}  {found.source.typename}" for found in ordered]
    more = [f"  and {len(lines) - KEYS_SHOWN} more"] if len(lines) > KEYS_SHOWN else []
    return "\n".join([line.replace("\n", "\\n") for line in lines[:KEYS_SHOWN]] + more)
