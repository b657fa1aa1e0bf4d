"""What stands for a Lua class, and the host that builds a model from those."""

import enum
import hashlib
import linecache
import sys
import types
from dataclasses import dataclass, field

import torch

from migrate.errors import MigrateError
from migrate.loaders.objects import TorchObject
from migrate.lua.hosting import Host
from migrate.lua.repo import Repo
from migrate.lua.translate.program import Program
from migrate.lua.witness.evidence import Evidence
from migrate.lua.writing.layer import Translation
from migrate.lua.writing.plug_in import plug_in
from migrate.shims import registry
from migrate.shims.base import Shim
from migrate.shims.fields import Fields


class NoPort(MigrateError):
    """`is_our_fault` is set if the translator itself failed, and the Lua is not to blame."""

    def __init__(
        self, source: TorchObject, place: str, cause: str, *, is_our_fault: bool = False
    ) -> None:
        self.source, self.place, self.cause, self.is_our_fault = source, place, cause, is_our_fault
        super().__init__(f"{source.typename} cannot be translated: {place}: {cause}")


class Made(enum.Enum):
    TRANSLATED = "translated"
    BUILT_IN = "built-in"
    PLUG_IN = "plug-in"


class Gradient(enum.Enum):
    AUTOGRAD = "autograd"
    DETACHED = "detached"
    FROZEN = "frozen"
    CUSTOM = "custom"
    WRITTEN_OUT = "written out"
    OF_THE_SHIM = "the shim's"
    NOT_CHECKED = "not checked"


@dataclass
class Port:
    """What stands for a Lua class, and the evidence for it."""

    typename: str
    place: str
    shim: type[Shim]
    made: Made
    evidence: Evidence
    gradient: Gradient = Gradient.OF_THE_SHIM
    translation: Translation | None = None
    # What the translator found, also of a class for which a shim stands.
    program: Program | None = None
    # The methods that only other Lua called.
    left_out: list[str] = field(default_factory=list)
    instances: int = 1
    has_own_backward: bool = False
    # Whether its backward pass does more to the sums of its weights' gradients than add to them.
    replaces_sums: bool = False

    def __post_init__(self) -> None:
        if not (self.evidence.with_gradients or self.evidence.has_true_slope):
            self.gradient = Gradient.NOT_CHECKED

    def acts_without_gradient(self) -> bool:
        """Whether it matters that its backward pass runs, even if only zeros come in."""
        program = self.program
        keeps_more = program is not None and bool(program.backward_state or program.backward_acts)
        return self.evidence.acts_on_zeros or keeps_more

    def has_failing_backward(self) -> bool:
        """Whether the author wrote a backward pass, and it fails on every probe."""
        return self.has_own_backward and self.evidence.backward_error is not None

    def unreached(self) -> list[str]:
        """The tests that went only one way. A mask counts only if it could hide a gradient."""
        is_kept = self.gradient in (Gradient.CUSTOM, Gradient.WRITTEN_OUT)
        may_hide = self.evidence.with_gradients and not is_kept
        sites = (
            x
            for x in self.evidence.open_sites
            if x.kind != "mask" or may_hide or self.translation is None
        )
        doubted = [*self.evidence.untied_sites, *self.evidence.sites_on_gradient]
        return list(dict.fromkeys(map(str, [*sites, *(doubted if may_hide else ())])))

    def rejected(self) -> list[str]:
        """What the code raises an error on, though the Lua gives a result."""
        own = self.program if self.translation else None
        gaps = (f"the branch at {gap.error.place}" for gap in (own.gaps if own else ()))
        probes = (x.probe.title for x in self.evidence.raised if x.probe is not None)
        sums = ["gradients that add up over several calls"] if own and self.replaces_sums else []
        lengths = ["a list of another length"] if own and own.unrolls_lengths else []
        return list(dict.fromkeys([*gaps, *probes, *lengths, *sums]))

    def to_json(self) -> dict[str, object]:
        file, _, line = self.place.rpartition(":")
        own = self.program if self.translation else None
        return {
            "class": self.typename,
            "file": file,
            "line": int(line),
            "made": self.made.value,
            "gradient": self.gradient.value,
            "instances": self.instances,
            "probes": self.evidence.calls,
            "probes_with_gradients": self.evidence.with_gradients,
            "settings": self.translation.settings if self.translation else {},
            "state": own.state if own else [],
            "fields_left_out": own.scratch if own else [],
            "unreached": self.unreached(),
            "rejected": self.rejected(),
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


def load_class(text: str, name: str) -> type[Shim]:
    """Runs a translation, which is made of our own syntax trees."""
    source = plug_in([text], stands_alone=False)
    module = types.ModuleType(
        f"migrate_translation_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    )
    file = module.__file__ = f"<{module.__name__}>.py"
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    sys.modules[module.__name__] = module
    with registry.restored_afterwards():
        exec(compile(source, file, "exec"), vars(module))
    found: type[Shim] = getattr(module, name)
    return found
