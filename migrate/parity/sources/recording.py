"""Reads a recording. docs/recording-format.md describes the file."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor

from migrate.errors import MigrateError
from migrate.parity.capture.nested import tensors_in
from migrate.parity.capture.store import Stored
from migrate.parity.capture.trace import Activation, Call, Inputs, Mask, Trace, Weight
from migrate.shims.values import Value
from migrate.support.text import shortened

FORMAT_VERSION = 1
_MAX_DEPTH = 32
_MAX_LIST = 100_000


@dataclass
class Recording:
    trace: Trace
    metadata: dict[str, str]
    # The output in evaluation mode after one SGD step, if that was recorded.
    stepped: list[Stored]
    step_size: float

    @property
    def runtime(self) -> str:
        origins = {"emulated": "equivalent Torch7 layers", "published": "the model's author"}
        named = self.metadata.get("runtime") or origins.get(self.metadata.get("evidence", ""))
        return shortened(named or "Torch7")

    @property
    def is_from_pytorch(self) -> bool:
        return self.metadata.get("evidence") == "pytorch"


def is_safetensors_file(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(9)[8:] == b"{"
    except OSError:
        return False


def read_recording(path: Path) -> Recording:
    """Only the input is read now. The rest is read when it is compared."""
    try:
        return _Reader(path).recording()
    except (safetensors.SafetensorError, OSError) as error:
        cause = f"it is cut short or damaged ({error})"
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        cause = f"it is not a valid recording ({type(error).__name__}: {error})"
    raise MigrateError(f"{path}: {shortened(cause, 300)}. Make it again with `migrate record`.")


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = safetensors.safe_open(path, framework="pt")
        self.metadata: dict[str, str] = self.file.metadata() or {}
        self.keys = set(self.file.keys())
        # The keys at or below each prefix.
        self.below: dict[str, list[str]] = defaultdict(list)
        for key in sorted(self.keys, key=_natural):
            steps = key.split("/")[:_MAX_DEPTH]
            for depth in range(1, len(steps) + 1):
                self.below["/".join(steps[:depth])].append(key)

    def recording(self) -> Recording:
        if int(self.metadata.get("format_version", 0)) > FORMAT_VERSION:
            raise MigrateError(f"{self.path}: a newer migrate recorded it. Upgrade t7-migrate.")
        if not (self.below["input"] and self.below["output"]):
            raise MigrateError(
                f"{self.path}: it is not a recording, since it lacks 'input' or 'output'. "
                "Make one with `migrate record`, or compare plain tensors with `migrate diff`."
            )
        inputs = Inputs(
            self.value("input"),
            self.target(),
            train=self.metadata.get("mode") == "train",
            is_for_criterion=self.metadata.get("kind") == "criterion",
        )
        weights = {
            **self.weights("parameters", "grad_parameters"),
            **self.weights("buffers", "buffers_after"),
        }
        layers = json.loads(self.metadata.get("layers", "[]"))
        calls = [self.call(f"layers/{i}/", layer, weights) for i, layer in enumerate(layers)]
        for call in calls:
            call.drop_unexplained_gradients()
        masks = [
            Mask(self.stored(key.replace("/kept", "/input")), self.stored(key))
            for key in self.below["dropout"]
            if key.endswith("/kept")
        ]
        root = self.root(inputs, list(weights.values()))
        root.samples = self.metadata.get("samples") == "true"
        trace = Trace(inputs, root, calls, root.weights, masks, is_recorded=True)
        stepped = [self.stored(key) for key in self.below["output_after_step"]]
        return Recording(trace, self.metadata, stepped, float(self.metadata.get("step_size", 0)))

    def root(self, inputs: Inputs, weights: list[Weight]) -> Call:
        kind = self.metadata.get("kind", "module")
        root = self.call("", {"path": "", "type": self.metadata.get("class", kind)}, {})
        root.weights = weights
        # A Lua number is no tensor on the new side.
        root.inputs = [activation for activation in root.inputs if activation.value.shape]
        if len(root.inputs) != len(tensors_in(inputs.input)):
            raise ValueError("its input is not a tensor or a list")
        has_gradients = any(activation.gradient for activation in root.inputs)
        if has_gradients and not self.below["grad_output"]:
            # A criterion's backward pass starts from the loss itself.
            for activation in root.outputs:
                activation.gradient = Stored.of(torch.ones_like(activation.value.load()))
        if self.metadata.get("backward") == "false":
            for activation in (*root.inputs, *root.outputs):
                activation.gradient = None
        return root

    def call(self, prefix: str, layer: dict[str, Any], weights: dict[str, Weight]) -> Call:
        return Call(
            str(layer["path"]),
            str(layer["type"]),
            self.activations(f"{prefix}input", f"{prefix}grad_input"),
            self.activations(f"{prefix}output", f"{prefix}grad_output"),
            [weights[name] for name in layer.get("weights", ()) if name in weights],
            is_leaf=bool(layer.get("leaf", True)),
            samples=bool(layer.get("samples", False)),
        )

    def activations(self, values: str, gradients: str) -> list[Activation]:
        found = []
        for key in self.below[values]:
            value, gradient_key = self.stored(key), gradients + key.removeprefix(values)
            gradient = self.stored(gradient_key, value.shape) if gradient_key in self.keys else None
            fits = gradient is not None and gradient.shape == value.shape
            found.append(Activation(value, gradient if fits else None))
        return found

    def weights(self, group: str, results: str) -> dict[str, Weight]:
        names = [key.removeprefix(f"{group}/") for key in self.below[group]]
        return {
            name: Weight(
                name,
                group == "parameters",
                self.stored(f"{group}/{name}"),
                self.stored(f"{results}/{name}") if f"{results}/{name}" in self.keys else None,
            )
            for name in names
        }

    def stored(self, key: str, like: torch.Size | None = None) -> Stored:
        """In the shape `like`, if it has as many elements: Torch7 is lax with a gradient's."""
        shape = torch.Size(self.file.get_slice(key).get_shape())
        shape = like if like is not None and like.numel() == shape.numel() else shape
        return Stored(lambda: self.file.get_tensor(key).reshape(shape).clone(), shape)

    def target(self) -> Value:
        if "target_file" in self.metadata:
            named = self.path.parent / self.metadata["target_file"]
            # It may have come along from another machine.
            return str(named if named.exists() else self.path.with_name(named.name))
        return self.value("target") if self.below["target"] else None

    def value(self, prefix: str) -> Value:
        if prefix in self.keys:
            tensor: Tensor = self.stored(prefix).load()
            return tensor if tensor.dim() else tensor.item()
        steps = dict.fromkeys(
            key[len(prefix) + 1 :].partition("/")[0] for key in self.below[prefix]
        )
        if not all(step.isdecimal() and int(step) < _MAX_LIST for step in steps):
            return {step: self.value(f"{prefix}/{step}") for step in steps}
        count = max(map(int, steps), default=-1) + 1
        return [self.value(f"{prefix}/{i}") if str(i) in steps else None for i in range(count)]


def _natural(key: str) -> list[tuple[int, str]]:
    """Sorts `input/2` before `input/10`."""
    return [(len(step) if step.isdecimal() else 0, step) for step in key.split("/")]
