"""Decides which layers of a model run as Lua."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from migrate.errors import MigrateError
from migrate.loaders.objects import TorchObject
from migrate.lua.contents import contents
from migrate.lua.index import folder_defining
from migrate.lua.repo import Repo
from migrate.shims import registry
from migrate.shims.base import Shim
from migrate.shims.builder import UnsupportedModel
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.lookup import modules_within
from migrate.support.files import StrPath

# These hand a `backward` on to their children. All others call its two halves.
_CHAINS = ("nn.Sequential", "nn.ConcatTable", "nn.Concat", "nn.DepthConcat", "nn.DataParallelTable")
# These run their children through a `Memory`, which follows writes into an input.
_ROUTERS = (*_CHAINS, "nn.ParallelTable", "nn.Parallel", "nn.gModule")


def roots_of(lua: StrPath | Iterable[StrPath]) -> list[Path]:
    return [Path(lua)] if isinstance(lua, str | os.PathLike) else [Path(root) for root in lua]


class Host:
    """The repo's class wins over a built-in shim, and over a plug-in unless `yields_to_plugins`."""

    def __init__(self, repo: Repo, *, yields_to_plugins: bool, precise_for: Any = None) -> None:
        """With `precise_for`, Lua takes its tensors for that type, and computes in float64."""
        self.precise_for, self.top_manner = precise_for, "top"
        self.repo, self.yields_to_plugins = repo, yields_to_plugins
        self._linked: dict[TorchObject, tuple[str, int]] = {}

    def _linking_containers(self, root: TorchObject) -> dict[TorchObject, tuple[str, int]]:
        """Where a Lua layer holds another layer of the model, both must run in one state."""
        above: dict[TorchObject, list[TorchObject]] = {root: []}
        own, pending = {}, [root]
        for source in pending:  # it grows
            if place := self.place_of(source):
                own[source] = place
                continue
            for _, child in modules_within(source):
                if child not in above:
                    above[child] = [*above[source], source]
                    pending.append(child)
        found = {}
        for source, place in own.items():
            for _, other in contents(source):
                if isinstance(other, TorchObject) and other is not source and other in above:
                    shared = [a for a in above[source] if a is other or a in above[other]]
                    found[shared[-1]] = place
        return found

    def place_of(self, source: TorchObject, lua: Fields | None = None) -> tuple[str, int] | None:
        """The file and line of the Lua that is to run for an object."""
        index, shim = self.repo.index, registry.find(source)
        is_built_in = shim is not None and registry.is_built_in(shim)
        if shim is not None and not is_built_in and self.yields_to_plugins:
            return None
        if files := self.repo.files(source):
            if not (is_built_in and self.repo.is_native(files[0])):
                return index.place(source.typename, files[0])
            if lua is not None:
                lua.warn(
                    f"{index.shown(files[0])} does its work in C, so the built-in shim is used."
                )
        elif is_built_in and (patches := self.repo.patches(source.typename)):
            if rivals := self.repo.rivals.get(source.typename):
                raise MigrateError(f"{self.repo.ambiguity({source.typename: rivals})}.")
            return index.shown(next(iter(patches.values()))), 1
        return None

    def shim_for(self, source: TorchObject, lua: Fields, above: list[TorchObject]) -> Shim | None:
        if not above:
            self._linked = self._linking_containers(source)
        if (place := self.place_of(source, lua) or self._linked.get(source)) is None:
            return None
        from migrate.lua.hosted import Hosted
        from migrate.lua.remote import Remote
        from migrate.lua.sandbox.process import LuaError

        is_chained = all(container.typename in _CHAINS for container in above)
        manner = self.top_manner if not above else "chain" if is_chained else "graph"
        remote = Remote(
            self.repo, source, manner, self.precise_for or lua.dtype, bool(self.precise_for)
        )
        try:
            layer = Hosted.of(remote, "{}:{}".format(*place), lua)
        except LuaError as error:
            raise Unsupported(str(error).removeprefix(f"{source.typename}: ").rstrip(".")) from None
        kinds = [container.typename for container in above]
        is_routed = bool(kinds) and kinds[-1] in _ROUTERS
        layer.has_siblings = is_routed and any(kind != "nn.Sequential" for kind in kinds)
        return layer


@contextmanager
def hosting(host: Any) -> Iterator[None]:
    """Models that are built inside the block ask this host, if there is one."""
    registry.hosts.extend([host] if host else [])
    try:
        yield
    except UnsupportedModel as error:
        unknown = [problem.origin.typename for problem in error.problems if problem.reason is None]
        is_file = unknown and not host and os.path.isfile(error.file)
        if is_file and (folder := folder_defining(unknown, Path(error.file))):
            raise UnsupportedModel(
                error.file, error.problems, Path(os.path.relpath(folder))
            ) from None
        raise
    finally:
        if host:
            registry.hosts.pop()


def using_lua(lua: StrPath | Iterable[StrPath], file: str) -> AbstractContextManager[None]:
    """Models that are built inside the block run the classes of these folders as Lua."""
    if not (roots := roots_of(lua)):
        return hosting(None)
    repo = Repo(roots)
    repo.remarks.warn_about = file
    return hosting(Host(repo, yields_to_plugins=True))


def lua_notes(model: Any) -> list[str]:
    """A sentence for each class of a built model that runs as Lua."""
    layers = (
        layer for layer in model.modules() if isinstance(layer, Shim) and hasattr(layer, "remote")
    )
    return list(dict.fromkeys(f"{x.origin.typename} runs as the Lua in {x.place}." for x in layers))
