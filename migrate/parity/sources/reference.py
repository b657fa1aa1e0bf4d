"""Loads the old side: a Torch7 model, a recording, or a module in this process."""

import glob
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from migrate.errors import MigrateError
from migrate.inputs.zero_based import input_from_zero, input_hint, output_from_zero
from migrate.loaders.objects import TorchObject
from migrate.lua.hosting import lua_notes
from migrate.models import is_script, load_built
from migrate.parity.capture.nested import tensors_in
from migrate.parity.capture.runner import class_name
from migrate.parity.capture.store import Stored
from migrate.parity.capture.trace import Inputs, Trace
from migrate.parity.options import CheckOptions
from migrate.parity.sources.cached_outputs import CachedEvidence, check_cached
from migrate.parity.sources.inputs import given_inputs, inputs_for
from migrate.parity.sources.port import as_module
from migrate.parity.sources.recording import Recording, is_safetensors_file, read_recording
from migrate.shims.base import Criterion, Shim
from migrate.shims.builder import Built
from migrate.support.files import is_among

SHIMS = "the Torch7 shims"


@dataclass
class Reference:
    label: str
    # The given input, or the probes.
    probes: list[Inputs]
    # At least one of these two. With both, the module shows the layers that the recording lacks.
    module: nn.Module | None = None
    recording: Recording | None = None
    cached: CachedEvidence | None = None
    notes: list[str] = field(default_factory=list)
    # What it was read from.
    files: list[Path] = field(default_factory=list)
    # Where the module runs.
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def description(self) -> str:
        """The evidence, strongest first."""
        live = SHIMS if isinstance(self.module, Shim) else "the old module"
        if self.module is not None and lua_notes(self.module):
            is_all = hasattr(self.module, "remote")
            live = "the author's Lua" if is_all else f"{SHIMS} and the author's Lua"
        if self.cached and self.cached.confirmed:
            share = f"{self.cached.confirmed} of {self.cached.total} layers"
            live = f"{live}, with {share} confirmed by outputs cached in the file"
            if open_count := len(self.cached.open_with_weights):
                live += f" (but not {open_count} with weights)"
        if self.recording is None:
            return live
        recorded = f"a recording from {self.recording.runtime}"
        return f"{recorded}, and layer by layer {live}" if self.module is not None else recorded


def load_reference(old: Any, options: CheckOptions, converted_for: Any = None) -> Reference:
    if not isinstance(old, str | os.PathLike):
        module = as_module(old, "OLD")
        if isinstance(module, Shim) and options.target is None:
            probes = inputs_for(_as_built(module), "OLD", options, converted_for)
        else:
            probes = given_inputs(options, "OLD")
        # It stays where its weights are, or else where its input is: it may run nowhere else.
        tensors = [*module.parameters(), *module.buffers(), *tensors_in(options.example)]
        device = tensors[0].device if tensors else torch.device("cpu")
        return Reference(class_name(module), probes, module, device=device)
    path = Path(old)
    if is_safetensors_file(path):
        return _recorded(path, options)
    built = _built(path, options.key, options)
    probes = inputs_for(built, str(path), options, converted_for)
    return _with_shims(Reference(str(path), probes, files=[path]), built)


def _built(path: Path, key: str | None, options: CheckOptions) -> Built:
    """The Lua is the original, so it wins over a plug-in. A script shares the port's weights."""
    weights = options.weights if is_script(path) else None
    built = load_built(path, key, options.lua, weights, options.given, yields_to_plugins=False)
    if is_script(path) and weights is None and list(built.model.parameters()):
        raise MigrateError(
            f"{path}: a script draws new weights each time. Give the flat vector with --weights."
        )
    return built


def _as_built(model: Shim) -> Built:
    dtype = next((p.dtype for p in model.parameters()), torch.float32)
    return Built(model, dtype, {model: TorchObject(model.origin.typename)}, [], [], False)


def _with_shims(reference: Reference, built: Built) -> Reference:
    cached = check_cached(built)
    notes = [*reference.notes, *built.notes, *lua_notes(built.model)]
    return replace(reference, module=built.model, cached=cached, notes=notes)


def _recorded(path: Path, options: CheckOptions) -> Reference:
    recording = read_recording(path)
    inputs = recording.trace.inputs
    reference = Reference(str(path), [inputs], recording=recording, files=[path])
    is_other = not is_among(options.input_file or path, [path])
    if (
        is_other
        or options.input_shapes
        or options.example is not None
        or options.target is not None
    ):
        raise MigrateError(
            f"{path}: a recording has its own input. Leave out --input, --input-shape and "
            "--target, or give the model as OLD."
        )
    lacks_layers = not (recording.trace.calls or recording.is_from_pytorch)
    for model in _files_beside(path) if lacks_layers else ():
        try:
            built = _built(model, recording.metadata.get("key") or options.key, options)
        except MigrateError:
            if model.suffix == ".t7":
                reference.notes.append(f"{model} cannot be run, so no layer can be named.")
            continue
        reference.probes = [replace(inputs, train=inputs.train or options.train)]
        reference.files.append(model)
        return _with_shims(reference, built)
    if options.train and not inputs.train:
        raise MigrateError(f"{path}: it is of evaluation mode. Record it again with --train.")
    return reference


def _files_beside(path: Path) -> list[Path]:
    """A recording without layers may lie next to its model, under the same name."""
    found = path.parent.glob(f"{glob.escape(path.stem)}.*")
    files = [file for file in found if file.stem == path.stem and file != path and file.is_file()]
    return sorted(files, key=lambda file: (file.suffix != ".t7", file))


def inputs_from_zero(inputs: Inputs, reference: Reference, port: str) -> Inputs:
    """As a `--zero-based` conversion takes them."""
    model = reference.module
    if not isinstance(model, Shim):
        raise MigrateError(
            f"{port}: it counts ids from 0, and {reference.label} does not say which values are "
            "ids. Give the .t7 as OLD, or check a conversion made without --zero-based."
        )
    if isinstance(model, Criterion):
        x, target = input_from_zero([inputs.input, inputs.target], input_hint(model))
        return replace(inputs, input=x, target=target)
    return replace(inputs, input=input_from_zero(inputs.input, input_hint(model)))


def trace_from_zero(trace: Trace, reference: Reference, port: str) -> Trace:
    inputs, model = inputs_from_zero(trace.inputs, reference, port), reference.module
    assert isinstance(model, Shim)
    outputs = [
        replace(activation, value=Stored.of(output_from_zero(activation.value.load(), model)))
        for activation in trace.root.outputs
    ]
    return replace(trace, inputs=inputs, root=replace(trace.root, outputs=outputs))
