"""Settles what both sides are run on."""

import inspect
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from migrate.errors import MigrateError
from migrate.inputs.examples import choose_example, describe, read_input
from migrate.inputs.trial import INPUT_ERRORS, call
from migrate.loaders.tensor_files import load_tensors
from migrate.parity.capture.nested import numbers_as_tensors, tensors_in
from migrate.parity.capture.runner import temporary_state
from migrate.parity.capture.trace import Inputs
from migrate.parity.options import CheckOptions
from migrate.shims.base import Criterion
from migrate.shims.builder import Built
from migrate.shims.values import Value, is_table, mapped

_TENSOR_SUFFIXES = (".t7", ".npy", ".npz", ".pt", ".pth", ".safetensors")


def given_inputs(options: CheckOptions, label: str) -> Inputs:
    """For an old side that cannot say what it takes."""
    x, target = given_values(options)
    if x is None and not options.input_shapes:
        raise MigrateError(f"{label}: it needs an input. Give --input or --input-shape.")
    if x is None:
        generator = torch.Generator().manual_seed(0)
        drawn = [torch.randn(tuple(shape), generator=generator) for shape in options.input_shapes]
        x = drawn if len(drawn) > 1 else drawn[0]
    return Inputs(x, target, options.train)


def inputs_for(built: Built, file: str, options: CheckOptions) -> Inputs:
    """What the user gave, or else an input that the shims accept."""
    is_criterion = isinstance(built.model, Criterion)
    x, target = given_values(options)
    if is_criterion and (x is not None or target is not None):
        inputs = given_inputs(options, file)
        if target is None and is_table(x) and len(x) == 2 and _needs_target(built):
            x, target = x
            return Inputs(x, target, options.train, is_for_criterion=True)
        return replace(inputs, is_for_criterion=True)
    shapes = [tuple(shape) for shape in options.input_shapes]
    example = choose_example(built, file, x, shapes)
    if example is None or not example.fits_in_memory:
        problem = "no input that it accepts was found"
        problem = f"the input {describe(example.value)} is too large" if example else problem
        raise MigrateError(f"{file}: {problem}. Give one with --input or --input-shape.")
    value = example.tensors()
    if x is None and not _gives_finite_output(built, value):
        value = example.tensors(positive=True)
    if is_criterion:
        return Inputs(value[0], value[1] if len(value) > 1 else None, options.train, True)
    return Inputs(value, None, options.train)


def given_values(options: CheckOptions) -> tuple[Value, Value]:
    """The input and the target, each None if it was not given."""
    x, target = options.example, options.target
    if options.input_file is not None:
        found = load_tensors(options.input_file)
        if target is None and isinstance(found, dict) and "input" in found:
            target = found.get("target")
        x = read_input(Path(options.input_file))
    if isinstance(target, str | os.PathLike):
        is_tensors = Path(target).suffix in _TENSOR_SUFFIXES
        target = _read_target(Path(target)) if is_tensors else os.fspath(target)
    return mapped(_as_argument, x), mapped(_as_argument, target)


def _needs_target(built: Built) -> bool:
    _, target, *_ = inspect.signature(built.model.forward).parameters.values()
    return target.default is target.empty


def _read_target(path: Path) -> Value:
    found = load_tensors(path)
    return found["target"] if isinstance(found, dict) and "target" in found else read_input(path)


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
