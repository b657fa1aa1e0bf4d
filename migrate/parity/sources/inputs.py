"""Settles what both sides are run on."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from migrate.errors import MigrateError
from migrate.inputs.examples import ExampleInput, choose_example, describe, read_input, read_target
from migrate.inputs.meta import shaped_like
from migrate.inputs.pictures import is_picture
from migrate.inputs.probes import GIVEN, Probe, amplified, probes_for
from migrate.inputs.trial import INPUT_ERRORS, call
from migrate.loaders.tensor_files import load_tensors
from migrate.parity.capture.nested import as_tensor, leaves_by_path, numbers_as_tensors, tensors_in
from migrate.parity.capture.runner import temporary_state
from migrate.parity.capture.trace import Inputs
from migrate.parity.options import CheckOptions
from migrate.shims.base import Criterion
from migrate.shims.builder import Built
from migrate.shims.values import Value, is_table, mapped
from migrate.support.files import StrPath, replacing

# The entry that marks a saved input as one to be run with amplified layers.
_AMPLIFIED = "amplified"

Shapes = Sequence[Sequence[int]]


def given_inputs(options: CheckOptions, label: str) -> list[Inputs]:
    """For an old side that cannot say what it takes."""
    x, target = given_values(options)
    if x is not None:
        return [_as_inputs(_given_probe(x, options), target, options)]
    if not options.input_shapes:
        raise MigrateError(f"{label}: it needs an input. Give --input or --input-shape.")
    shaped = [torch.empty(tuple(shape), device="meta") for shape in options.input_shapes]
    example = ExampleInput(shaped if len(shaped) > 1 else shaped[0], None)
    return [_as_inputs(probe, target, options) for probe in probes_for(example, None)]


def inputs_for(
    built: Built, file: str, options: CheckOptions, converted_for: Any = None
) -> list[Inputs]:
    """What the user gave, or else probes that the shims accept.

    They start from the shapes that the port was `converted_for`, since it takes only their ranks.
    """
    is_criterion = isinstance(built.model, Criterion)
    x, target = given_values(options, None if is_criterion else built)
    if is_criterion and (x is not None or target is not None):
        found = given_inputs(options, file)
        if target is None and is_table(x) and len(x) == 2 and _needs_target(built):
            found = [replace(found[0], input=x[0], target=x[1])]
        return [replace(inputs, is_for_criterion=True) for inputs in found]
    # Trial runs and drawn tensors are on the CPU, wherever the user keeps the shims.
    with temporary_state(built.model, train=False, change=Tensor.cpu):
        example = _example(built, file, x, options.input_shapes, converted_for)
        if x is not None:
            return [_as_inputs(_given_probe(example.value, options), None, options)]
        positive = not _gives_finite_output(built, example.tensors())
        resizable = None if options.input_shapes else built.model
        probes = list(probes_for(example, resizable, positive=positive, train=options.train))
    found = [_as_inputs(probe, None, options) for probe in probes]
    return list(map(_split_for_criterion, found)) if is_criterion else found


def save_inputs(inputs: Inputs, path: StrPath) -> None:
    """As a file that `--input` reads."""
    if Path(path).suffix != ".safetensors":
        raise MigrateError(
            f"{path}: an input is saved as safetensors. End its name in .safetensors."
        )
    parts = {"input": inputs.input, "target": inputs.target, _AMPLIFIED: inputs.amplified or None}
    tensors = {
        name: as_tensor(item).cpu().contiguous().clone()
        for name, item in leaves_by_path(parts)
        if isinstance(item, Tensor | int | float)
    }
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors))


def _example(
    built: Built, file: str, given: Value, shapes: Shapes, converted_for: Any
) -> ExampleInput:
    example = None
    if given is None and not shapes and converted_for is not None:
        # The folder may have been converted from another model.
        with suppress(MigrateError):
            shaped = shaped_like(converted_for, built.model.expects(None), built.dtype)
            example = choose_example(built, file, shaped)
    example = example or choose_example(built, file, given, [tuple(shape) for shape in shapes])
    if example is None or not example.fits_in_memory:
        problem = "no input that it accepts was found"
        problem = f"the input {describe(example.value)} is too large" if example else problem
        raise MigrateError(f"{file}: {problem}. Give one with --input or --input-shape.")
    return example


def _given_probe(x: Value, options: CheckOptions) -> Probe:
    """A probe that was saved is run again as it was."""
    return amplified(x) if _AMPLIFIED in _entries(options.input_file) else Probe(GIVEN, x)


def _entries(path: StrPath | None) -> dict[Any, Any]:
    """The named tensors of an `--input` file."""
    found = None if path is None or is_picture(path) else load_tensors(path)
    return found if isinstance(found, dict) else {}


def _as_inputs(probe: Probe, target: Value, options: CheckOptions) -> Inputs:
    flags = {"is_stress": probe.is_stress, "amplified": probe.amplified}
    return Inputs(probe.value, target, options.train, title=probe.title, **flags)


def _split_for_criterion(inputs: Inputs) -> Inputs:
    target = inputs.input[1] if len(inputs.input) > 1 else None
    return replace(inputs, input=inputs.input[0], target=target, is_for_criterion=True)


def given_values(options: CheckOptions, built: Built | None = None) -> tuple[Value, Value]:
    """The input and the target, each None if it was not given."""
    x, target = options.example, options.target
    if options.input_file is not None:
        if target is None and "input" in (found := _entries(options.input_file)):
            target = found.get("target")
        x = read_input(Path(options.input_file), built)
    return mapped(_as_argument, x), mapped(_as_argument, read_target(target))


def _needs_target(built: Built) -> bool:
    _, target, *_ = inspect.signature(built.model.forward).parameters.values()
    return target.default is target.empty


def _as_argument(item: Value) -> Value:
    item = torch.from_numpy(item.copy()) if isinstance(item, np.ndarray) else item
    if isinstance(item, Tensor):
        return item.detach().cpu() if item.dim() else item.item()
    return item


def _gives_finite_output(built: Built, value: Value) -> bool:
    try:
        with temporary_state(built.model, train=False), torch.no_grad():
            outputs = tensors_in(numbers_as_tensors(call(built.model, value)))
    except INPUT_ERRORS:
        return False
    return all(y.isfinite().all() for y in outputs)
