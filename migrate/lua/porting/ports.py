"""What stands for a Lua class, and the host that builds a model from those."""

import hashlib
import linecache
import sys
import types
from dataclasses import dataclass, field
from typing import Any

import torch

from migrate.errors import MigrateError
from migrate.loaders.objects import TorchObject
from migrate.lua.hosting import Host
from migrate.lua.porting.witness import Verdict
from migrate.lua.repo import Repo
from migrate.lua.writing.writer import plug_in
from migrate.shims import registry
from migrate.shims.base import Shim
from migrate.shims.fields import Fields


class NoPort(MigrateError):
    def __init__(self, source: TorchObject, place: str, cause: str) -> None:
        self.source, self.place, self.cause = source, place, cause
        super().__init__(f"{source.typename} cannot be translated: {place}: {cause}")


@dataclass
class Port:
    """What stands for a Lua class, and the evidence for it."""

    typename: str
    place: str
    shim: type[Shim]
    # translated, built-in or plug-in
    made: str
    verdict: Verdict
    gradient: str = "autograd"
    text: str = ""
    unreached: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    # Whether a call changes what the next one gives.
    has_state: bool = False
    # The methods that only other Lua called.
    left_out: list[str] = field(default_factory=list)
    instances: int = 1

    def to_json(self) -> dict[str, Any]:
        file, _, line = self.place.rpartition(":")
        is_checked = self.verdict.with_gradients or self.verdict.has_true_slope
        return {
            "class": self.typename,
            "file": file,
            "line": int(line),
            "made": self.made,
            "gradient": self.gradient if is_checked else "not checked",
            "instances": self.instances,
            "probes": self.verdict.probes,
            "probes_with_gradients": self.verdict.with_gradients,
            "settings": self.settings,
            "unreached": self.unreached,
            "methods_left_out": self.left_out,
        }


class PortedHost(Host):
    """As Host, but a layer that has a port is built from that."""

    def __init__(self, repo: Repo, dtype: torch.dtype | None = None) -> None:
        super().__init__(repo, yields_to_plugins=False, precise_for=dtype)
        self.ports: dict[TorchObject, type[Shim]] = {}

    def shim_for(self, source: TorchObject, lua: Fields, above: list[TorchObject]) -> Shim | None:
        if source in self.ports:
            return self.ports[source].from_lua(lua)
        return super().shim_for(source, lua, above)


def load_class(text: str, name: str) -> tuple[type[Shim], str]:
    """Runs a translation, which is made of our own syntax trees. Also gives its file's name."""
    source = plug_in([text], stands_alone=False)
    module = types.ModuleType(
        f"migrate_translation_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    )
    file = module.__file__ = f"<{module.__name__}>.py"
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    sys.modules[module.__name__] = module
    with registry.restored_afterwards():
        exec(compile(source, file, "exec"), vars(module))
    return getattr(module, name), file
