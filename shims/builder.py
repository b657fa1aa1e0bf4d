"""Builds the shims of a loaded model, and gathers everything that stands in the way."""

import warnings
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from migrate.errors import MigrateError, MigrateWarning
from migrate.loaders.limits import MAX_MODULE_DEPTH
from migrate.loaders.objects import LuaFunction, TorchObject
from migrate.loaders.t7.bytecode import is_empty_function
from migrate.shims import registry
from migrate.shims.aliasing_notes import aliasing_notes
from migrate.shims.base import Origin, Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.layers.gradient_only import let_zeros_reach_penalties
from migrate.shims.lookup import modules_within
from migrate.shims.lowering import standalone
from migrate.shims.ranks import enforce_ranks
from migrate.shims.recurrent.by_hand import prepare_stepping
from migrate.shims.values import Value, mapped
from migrate.shims.weights import Weights
from migrate.support.text import listed

# Containers that share children can ask for 2**n layer calls. One pass may make this many for each
# layer in the file, and the allowance on top.
MAX_CALLS_PER_LAYER, CALL_ALLOWANCE = 4, 500
PLACES_SHOWN = 20

# What damaged or unforeseen fields cause inside `from_lua`.
_FIELD_ERRORS = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
_FORWARD_METHODS = ("forward", "updateOutput")
_BACKWARD_METHODS = ("backward", "updateGradInput", "accGradParameters")
_PARTLY_FROZEN = (
    "its accGradParameters was emptied to freeze it, but in Torch7 its weights may have been "
    "trained by another way. Here they get the ordinary gradient."
)


@dataclass(frozen=True)
class Problem:
    origin: Origin
    # None if the class has no shim.
    reason: str | None = None


class UnsupportedModel(MigrateError):
    def __init__(self, file: str, problems: list[Problem], lua_folder: Path | None = None) -> None:
        self.file, self.problems = file, problems
        places = defaultdict(list)
        for problem in problems:
            what = problem.origin.typename, problem.reason or "there is no shim for this class"
            name = f" ({problem.origin.name})" if problem.origin.name else ""
            places[what].append((problem.origin.path or "the top") + name)
        lines = [f"{file}: the model has layers that are not supported:"]
        for (typename, reason), paths in places.items():
            line = f"  {typename} at {listed(paths, PLACES_SHOWN)}: {reason}"
            lines.append(line.replace("\n", "\\n"))
        lines.append(
            f"{_lua_advice(lua_folder)} Or run `migrate skeleton {file} -o layers.py`, write each "
            "`forward`, and pass `--plugin layers.py`."
            if any(problem.reason is None for problem in problems)
            else f"Run `migrate inspect {file}` to see them. A `--plugin` can replace a shim."
        )
        super().__init__("\n".join(lines))


def _lua_advice(folder: Path | None) -> str:
    if folder is None:
        return "Pass `--lua DIR` with the repo that defines them."
    return f"Their Lua is in {folder}, so pass `--lua {folder}`."


class Placeholder(Shim):
    """Stands where a layer could not be built, so that the rest can still be examined."""


@dataclass
class Built:
    model: Shim
    dtype: torch.dtype
    sources: dict[Shim, TorchObject]
    problems: list[Problem]
    notes: list[str]
    mixes_types: bool
    # What `from_lua` gave for each parameter and buffer.
    origins: dict[torch.Tensor, torch.Tensor] = field(default_factory=dict)


@standalone
def widened(x: Value) -> Value:
    """The original mixed float32 and float64. Here all is float64, and so must the input be."""
    if isinstance(x, list | tuple):
        return [widened(item) for item in x]
    return x.double() if isinstance(x, torch.Tensor) and x.is_floating_point() else x


def _widen_inputs(_: torch.nn.Module, args: tuple[Value, ...]) -> tuple[Value, ...]:
    """A hook, which pickled shims refer to by this name."""
    return tuple(mapped(widened, args))


class Builder:
    def __init__(self, file: str, dtype: torch.dtype, mixes_types: bool = False) -> None:
        self.file = file
        self.weights = Weights(dtype, file)
        self.mixes_types = mixes_types
        self.problems: list[Problem] = []
        self.shims: dict[TorchObject, Shim] = {}
        self._warnings: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._calls: dict[TorchObject, int] = {}
        self._open: list[TorchObject] = []
        self.frozen: list[TorchObject] = []

    def build(self, source: TorchObject, path: str, name: Any = None) -> Shim:
        if source in self._open:
            raise self._refusal(f"its {source.typename} contains itself")
        if source not in self.shims:
            if len(self._open) >= MAX_MODULE_DEPTH:
                raise self._refusal(f"its containers nest beyond the limit of {MAX_MODULE_DEPTH}")
            name = name or _authors_name(source)
            training = source.get("train", True) is not False
            origin = Origin(source.typename, path, name if type(name) is str else None, training)
            self._calls[source] = 1
            self._open.append(source)
            shim = self._construct(source, origin)
            self._open.pop()
            # A wrapper that only handed on its child leaves the child's origin alone.
            if shim.origin == Origin(type(shim).__name__):
                shim.origin = origin
                enforce_ranks(shim)
            self.shims[source] = shim
        if self._open:
            self._calls[self._open[-1]] += self._calls[source]
            most = MAX_CALLS_PER_LAYER * len(self._calls) + CALL_ALLOWANCE
            if self._calls[self._open[-1]] > most:
                raise self._refusal(
                    f"its shared containers exceed the limit of {most:,} layer calls"
                )
        return self.shims[source]

    def warn(self, typename: str, path: str, text: str) -> None:
        self._warnings[typename, text].append(path or "the top")

    def notes(self) -> list[str]:
        return [
            f"{typename} at {listed(paths, 1)}: {text}"
            for (typename, text), paths in self._warnings.items()
        ]

    def _construct(self, source: TorchObject, origin: Origin) -> Shim:
        fields = Fields(source, origin.path, self)
        shim_class = registry.find(source)
        reason = None
        try:
            with self.weights.reading(str(origin)):
                hosts, above = registry.hosts, self._open[:-1]
                shim = hosts[-1].shim_for(source, fields, above) if hosts else None
                if shim is not None or shim_class is not None:
                    self._check_methods(source, fields)
                if shim is None and shim_class is not None:
                    shim = shim_class.from_lua(fields)
            if shim is not None:
                self._check_filled(shim)
                return shim
        except Unsupported as error:
            reason = str(error)
        except _FIELD_ERRORS as error:
            reason = f"its fields make no sense ({type(error).__name__}: {error})"
        self.problems.append(Problem(origin, reason))
        for step, child in modules_within(source):
            if child not in self._open:
                fields.build(child, step)
        return Placeholder()

    def _check_methods(self, source: TorchObject, fields: Fields) -> None:
        """A script can replace a method on one instance, and Torch7 saves the replacement."""
        # nn.Copy does that to itself, to skip a copy between equal types.
        if source.typename == "nn.Copy":
            return
        for method in (*_FORWARD_METHODS, *_BACKWARD_METHODS):
            if not isinstance(source.get(method), LuaFunction):
                continue
            if method in _FORWARD_METHODS:
                raise Unsupported(f"its {method} was replaced by a Lua function")
            if method == "accGradParameters" and is_empty_function(source[method].bytecode):
                self.frozen.append(source)
                continue
            fields.warn(
                f"a Lua function replaced its {method}, perhaps to freeze it. "
                "Here it gets the ordinary gradient."
            )

    def freeze(self) -> None:
        """Scripts froze a layer by giving it an empty `accGradParameters`."""
        frozen = [self.shims[source] for source in self.frozen]
        others = [shim for shim in self.shims.values() if shim not in frozen]
        trained = {parameter for shim in others for parameter in shim.parameters(recurse=False)}
        for shim in frozen:
            # These have a `backward` of their own, which may or may not call that method.
            is_unsure = shim._modules or "Normalization" in shim.origin.typename
            if is_unsure or not trained.isdisjoint(shim.parameters()):
                self.warn(shim.origin.typename, shim.origin.path, _PARTLY_FROZEN)
            else:
                shim.requires_grad_(False)

    def _check_filled(self, module: torch.nn.Module) -> None:
        buffers = [
            (name, tensor)
            for name, tensor in module.named_buffers(recurse=False)
            if name not in module._non_persistent_buffers_set and tensor.is_floating_point()
        ]
        for name, tensor in [*module.named_parameters(recurse=False), *buffers]:
            if not self.weights.is_filled(tensor):
                raise Unsupported(f"it has no values for {name!r}")
        for child in module.children():
            if not isinstance(child, Shim) or child.origin == Origin(type(child).__name__):
                self._check_filled(child)

    def _refusal(self, cause: str) -> MigrateError:
        return MigrateError(
            f"{self.file}: refused, because {cause}. The likely cause is a script that added a "
            "container to itself, or nested it in a loop. Check the model in Torch7."
        )


def build_partially(source: TorchObject, file: str, *, copy: bool = False) -> Built:
    """Build what can be built. Without `copy` the weights stay views of the file."""
    builder = Builder(file, torch.float32)
    model = builder.build(source, "")
    saved = builder.weights.saved_types
    if torch.float64 in saved:
        # Layers that cast need to know the model's type, which shows only at the end.
        builder = Builder(file, torch.float64, mixes_types=len(saved) > 1)
        model = builder.build(source, "")
    for first, second in builder.weights.broken_ties():
        reason = f"{first} and {second} share weights in a way that cannot be kept"
        builder.problems.append(Problem(model.origin, reason))
    if not builder.problems:
        builder.weights.settle(copy=copy)
        model.to(builder.weights.dtype)
        builder.freeze()
    let_zeros_reach_penalties(model)
    for shim, text in [*aliasing_notes(model), *prepare_stepping(model, builder.shims)]:
        builder.warn(shim.origin.typename, shim.origin.path, text)
    if builder.mixes_types:
        model.register_forward_pre_hook(_widen_inputs)
    sources = {shim: source for source, shim in reversed(builder.shims.items())}
    return Built(
        model.eval(),
        builder.weights.dtype,
        sources,
        builder.problems,
        builder.notes(),
        builder.mixes_types,
        builder.weights.origins,
    )


def build(source: TorchObject, file: str, *, copy: bool = True, warn: bool = True) -> Built:
    """Build the whole model in evaluation mode, or list all that is not supported."""
    built = build_partially(source, file, copy=copy)
    if built.problems:
        raise UnsupportedModel(file, built.problems)
    for note in built.notes if warn else []:
        warnings.warn(f"{file}: {note}", MigrateWarning, stacklevel=3)
    return built


def _authors_name(source: TorchObject) -> Any:
    """seq2seq-attn's `usePrealloc` also stores the tag of a layer's memory pool as its name."""
    name, pool = source.get("name"), source.get("prealloc")
    return None if isinstance(name, str) and isinstance(pool, str) and name == pool else name
