"""Which shim stands for which Lua class."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeVar

from migrate.errors import MigrateError
from migrate.loaders.objects import TorchObject
from migrate.shims.base import Shim

if TYPE_CHECKING:
    from migrate.shims.fields import Fields

ShimClass = TypeVar("ShimClass", bound=type[Shim])

FAMILIES = ("layers", "criteria", "recurrent", "packages")


@dataclass(frozen=True)
class Entry:
    typename: str
    shim: type[Shim]
    having: frozenset[str]

    @property
    def built_in(self) -> bool:
        return is_built_in(self.shim)


def is_built_in(kind: type) -> bool:
    """Whether a class is one of the package's own shims, and no plug-in or translation."""
    return kind.__module__.startswith("migrate.shims.")


class Host(Protocol):
    """Supplies the layers that the author's Lua defines."""

    def shim_for(self, source: TorchObject, lua: "Fields", above: list[TorchObject]) -> Shim | None:
        """None leaves the layer to the registered shims. `above` is its containers."""


_entries: dict[str, list[Entry]] = {}
# The last one is asked.
hosts: list[Host] = []


def register(*typenames: str, having: tuple[str, ...] = ()) -> Callable[[ShimClass], ShimClass]:
    """Decorate a `Shim` subclass to make it stand for these Lua classes.

    Where packages use one name for different layers, `having` lists fields that tell this one.
    The match with the most such fields wins, and a user's shim wins over a built-in one.
    """

    def add(shim: ShimClass) -> ShimClass:
        if not (isinstance(shim, type) and issubclass(shim, Shim)):
            raise MigrateError(f"cannot register {shim!r}: derive it from migrate.shims.Shim.")
        for typename in typenames:
            entry = Entry(typename, shim, frozenset(having))
            rivals = _entries.setdefault(typename, [])
            if entry.built_in and any(r.built_in and r.having == entry.having for r in rivals):
                raise ValueError(f"{typename} is registered twice")
            rivals.insert(0, entry)
        return shim

    return add


def find(source: TorchObject) -> type[Shim] | None:
    _import_families()
    matches = [
        entry
        for entry in _entries.get(source.typename, [])
        if all(name in source for name in entry.having)
    ]
    best = max(matches, key=lambda entry: (not entry.built_in, len(entry.having)), default=None)
    return best.shim if best else None


def entries() -> list[Entry]:
    _import_families()
    return [entry for typename in sorted(_entries) for entry in _entries[typename]]


@functools.cache
def _import_families() -> None:
    for family in FAMILIES:
        package = importlib.import_module(f"migrate.shims.{family}")
        for module in pkgutil.iter_modules(package.__path__):
            importlib.import_module(f"{package.__name__}.{module.name}")


def keep_only_built_in() -> None:
    """For the sandbox, whose stock layers must not be the user's."""
    _import_families()
    hosts.clear()
    for rivals in _entries.values():
        rivals[:] = [entry for entry in rivals if entry.built_in]


@contextmanager
def restored_afterwards() -> Iterator[None]:
    """Undo whatever the block registers."""
    _import_families()
    before = {typename: list(rivals) for typename, rivals in _entries.items()}
    try:
        yield
    finally:
        _entries.clear()
        _entries.update(before)
