"""What ties a model's Lua layers to its other layers, beyond their inputs and their outputs.

Each port is right by itself. These checks refuse the models in which that is not enough.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, permutations

from torch import Tensor

from migrate.loaders.keys import entries
from migrate.loaders.objects import TorchObject
from migrate.lua.contents import Steps, at, objects_in
from migrate.lua.hosted import Hosted
from migrate.lua.porting.ports import Gradient, NoPort, Port
from migrate.lua.porting.recording import Recording, hosted_in
from migrate.lua.translate.instance.attributes import words_of
from migrate.lua.translate.program import Program
from migrate.lua.witness.originals import OriginalLayer
from migrate.lua.witness.overwriting import is_misled
from migrate.lua.witness.probes import Arguments
from migrate.shims.aliasing import Container
from migrate.shims.base import Shim
from migrate.shims.layers.containers import Sequential
from migrate.shims.lookup import is_module
from migrate.shims.weights import byte_range
from migrate.support.text import listed

# Their backward pass reads their own output.
_READ_THEIR_OUTPUT = ("Tanh", "Sigmoid", "SoftMax", "LogSoftMax", "SoftPlus", "Exp", "Sqrt", "ELU")
# These hold a layer without cloning it.
_CALL_ONCE = (
    "Bottle",
    "MaskZero",
    "TrimZero",
    "MultiCriterion",
    "ParallelCriterion",
    "ModuleCriterion",
)

_TRAINED = ("weight", "bias", "gradWeight", "gradBias", "running_mean", "running_var")

# A layer, and why it is refused.
Finding = tuple[TorchObject, str]


def refuse_overwritten_output(
    original: OriginalLayer, port: Port, arguments: Arguments, overwriters: Sequence[str]
) -> None:
    """In Torch7 the layer found a later in-place layer's values in its output. A port cannot."""
    keeps_output = port.program is not None and port.program.keeps_output
    for typename in overwriters:
        if keeps_output or is_misled(original, arguments, typename):
            cause = f"it reads the tensor that it returns again, after an in-place {typename}"
            raise NoPort(original.source, original.place, cause)


def _holders(layer: TorchObject, path: Steps) -> list[object]:
    """The plain tables on the way to a field, and the field itself if it is a table or a tensor."""
    found = (at(layer, path[: count + 1]) for count in range(len(path)))
    return [
        x
        for x in found
        if isinstance(x, Tensor | dict) or (isinstance(x, list) and not any(map(is_module, x)))
    ]


def _overlaps(a: object, b: object) -> bool:
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        return a is b
    if not (a.numel() and b.numel()):
        return a is b
    (a_start, a_end), (b_start, b_end) = byte_range(a), byte_range(b)
    return a_start < b_end and b_start < a_end


class Links:
    """`ports` has the port of each Lua layer of the model that was recorded."""

    def __init__(
        self, model: TorchObject, seen: Recording, ports: Mapping[TorchObject, Port]
    ) -> None:
        self._model, self._seen, self._ports = model, seen, ports
        self._programs: dict[TorchObject, Program] = {
            source: port.program for source, port in ports.items() if port.program is not None
        }

    def check(self) -> None:
        for check in (
            self._shared_variables,
            self._shared_fields,
            self._cloned_states,
            self._written_inputs,
            self._written_gradients,
            self._shared_weights,
            self._dropped_branches,
        ):
            for source, cause in check():
                raise NoPort(source, self._ports[source].place, cause)

    def needs_comparing(self) -> bool:
        """False if the Lua layers are known to be plain functions of their inputs."""
        if len(self._programs) < len(self._ports) or self.shared_names():
            return True
        if any(
            self._ports[x.remote.source].evidence.copies_at_times and x.has_siblings
            for x in hosted_in(self._seen.model)
        ):
            return True
        model = self._seen.model
        uses = Counter(layer for _, layer in model.named_modules(remove_duplicate=False))
        return any(
            uses[x] > 1 or (x.has_siblings and (x.writes_input or x.sharing != "copies"))
            for x in hosted_in(model)
        )

    def shared_names(self) -> list[str]:
        """The upvalues and globals that the layers write."""
        paths = (path for program in self._programs.values() for path in program.shared_writes)
        return sorted({f"`{words_of(path)[0]}`" for path in paths})

    def _shared_variables(self) -> Iterator[Finding]:
        """Each translated layer has its own attribute for an upvalue or a global."""
        for (other, writer), (source, reader) in permutations(self._programs.items(), 2):
            for written in writer.shared_writes:
                if any(read[: len(written)] == written for read in reader.shared_reads):
                    title = ".".join(words_of(written))
                    yield source, f"it reads `{title}`, which another {other.typename} changes"

    def _shared_fields(self) -> Iterator[Finding]:
        """A translation has its own copy of each field. Only parameters stay tied."""
        changes = {layer: self._changing_in(layer) for _, layer in objects_in(self._model)}
        for source, program in self._programs.items():
            own = {id(x) for _, x in objects_in(source)}
            others = [layer for layer in changes if id(layer) not in own]
            changing = [(other, x) for other in others for x in changes[other]]
            trained = set(map(id, self._parameters_of(source)))
            for key in dict.fromkeys([*program.used, *program.state]):
                path = program.attributes[key].path
                mine = _holders(source, path)
                if any(id(x) in trained for x in mine) or path[:1] in (("output",), ("gradInput",)):
                    continue
                held = changing
                if key in program.state:
                    held = [(other, x) for other in others for _, x in entries(other)]
                for other, theirs in held:
                    if any(_overlaps(x, theirs) for x in mine):
                        title = ".".join(map(str, path))
                        yield source, f"its `{title}` changes, and an {other.typename} shares it"

    def _parameters_of(self, source: TorchObject) -> list[Tensor]:
        layers = (x for x in hosted_in(self._seen.model) if x.remote.source is source)
        return [x.remote.tensors[nth - 1] for x in layers for nth in x.places if nth]

    def _changing_in(self, layer: TorchObject) -> list[object]:
        """The tensors that training changes, and the tables and tensors of a state."""
        program = self._programs.get(layer)
        paths = [program.attributes[key].path for key in program.state] if program else []
        states = [x for path in paths for x in _holders(layer, path)]
        return [
            *(layer[key] for key in _TRAINED if key in layer),
            *self._parameters_of(layer),
            *states,
        ]

    def _cloned_states(self) -> Iterator[Finding]:
        """Torch7 gave each step a clone with a state of its own. The shims call one layer."""
        for outer in self._seen.model.modules():
            if not isinstance(outer, Shim) or isinstance(outer, Container | Hosted):
                continue
            typename = outer.origin.typename
            for layer in hosted_in(outer) if typename.partition(".")[2] not in _CALL_ONCE else ():
                program = self._programs.get(layer.remote.source)
                if program is not None and program.state:
                    cause = f"the {typename} around it has a clone for each step"
                    yield layer.remote.source, f"it keeps {listed(program.state)}, and {cause}"

    def _written_inputs(self) -> Iterator[Finding]:
        for source in self._seen.given_twice:
            if source in self._ports and self._ports[source].evidence.writes_input:
                yield source, "it writes into its input, whose items share their memory"
        chains = (x for x in self._seen.model.modules() if isinstance(x, Sequential))
        for before, layer in (pair for chain in chains for pair in pairwise(chain)):
            if not (isinstance(before, Shim) and isinstance(layer, Hosted)):
                continue
            source, typename = layer.remote.source, before.origin.typename
            is_read = typename.partition(".")[2] in _READ_THEIR_OUTPUT
            # A write into another Lua layer's output has been tried, if the example showed it.
            is_read |= isinstance(before, Hosted) and not layer.writes_input
            if self._ports[source].evidence.writes_input and (
                is_read or before.sharing == "overwrites"
            ):
                yield (
                    source,
                    f"it overwrites the output of the {typename} before it, which backward reads",
                )

    def _written_gradients(self) -> Iterator[Finding]:
        shims = (x for x in self._seen.model.modules() if isinstance(x, Shim))
        has_in_place = any(shim.sharing == "overwrites" for shim in shims)
        for source, program in self._programs.items():
            if has_in_place and "grad_input" in program.state:
                yield source, "it keeps its `gradInput`, which an in-place layer may overwrite"
            if program.writes_gradient and source in self._seen.summed:
                yield source, "it writes into its `gradOutput`, which another branch may get too"

    def _shared_weights(self) -> Iterator[Finding]:
        model = self._seen.model
        uses = Counter(x for _, x in model.named_parameters(remove_duplicate=False))
        for layer in hosted_in(model):
            source = layer.remote.source
            is_shared = any(uses[x] > 1 for x in layer.parameters())
            if self._ports[source].replaces_sums and (is_shared or self._seen.calls[source][1:]):
                yield source, "it changes the sums of its gradients, to which other calls add too"

    def _dropped_branches(self) -> Iterator[Finding]:
        """Torch7 ran backward through a branch whose output is dropped. PyTorch does not."""
        acting = set()
        for layer in hosted_in(self._seen.model):
            port = self._ports[layer.remote.source]
            has_results = port.program is not None and bool(port.program.results)
            is_own = port.gradient in (Gradient.CUSTOM, Gradient.WRITTEN_OUT)
            if layer.has_siblings and (is_own or has_results or port.evidence.acts_on_zeros):
                acting.add(layer.remote.source)
        for source in self._seen.dropped(acting) if acting else ():
            yield source, "no output depends on it, and yet Torch7 ran its backward pass"
