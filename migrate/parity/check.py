"""`migrate.check` and `migrate.assert_parity`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from migrate.errors import MigrateError
from migrate.inputs.pictures import is_picture, picture_note
from migrate.lua.given import Given
from migrate.lua.hosting import roots_of
from migrate.numerics.compare import check_tolerance
from migrate.parity.options import CheckOptions
from migrate.parity.probing import Probing
from migrate.parity.report import ParityReport
from migrate.parity.sources.port import Port, opened_port, read_weights, with_state
from migrate.parity.sources.reference import Reference, load_reference
from migrate.plugins.loader import using_plugins
from migrate.support.files import StrPath, refuse_to_replace
from migrate.support.terminal import Progress, silent


def check(
    old: Any,
    new: Any,
    input: Any = None,
    *,
    input_shapes: Sequence[Sequence[int]] = (),
    target: Any = None,
    key: str | None = None,
    plugins: Iterable[StrPath] = (),
    weights: StrPath | None = None,
    map: Mapping[str, str] | None = None,
    train: bool = False,
    device: str | torch.device = "cpu",
    compile: bool = False,
    tolerance: float | None = None,
    lua: StrPath | Iterable[StrPath] = (),
    settings: Mapping[str, object] | None = None,
    env: Mapping[str, object] | None = None,
    weights_key: str | None = None,
) -> ParityReport:
    """Compare a port with the old model, layer by layer, forward and backward.

    `old` is a .t7, a recording, or a module or Function. `new` is a converted folder,
    "file.py:factory", "package.module:factory", or a module or Function. `input` and `target` are
    tensors or files. The other arguments are the options of `migrate check`. Modules are left as
    they were, except that recurrent layers forget their state.
    """
    is_file = isinstance(input, str | os.PathLike)
    options = CheckOptions(
        input_file=input if is_file else None,
        example=None if is_file else input,
        input_shapes=input_shapes,
        target=target,
        key=key,
        weights=weights,
        pairs=list((map or {}).items()),
        train=train,
        device=device,
        compile=compile,
        tolerance=tolerance,
        plugins=list(plugins),
        lua=roots_of(lua),
        given=Given.of(settings, env, weights_key),
    )
    return run_check(old, new, options)


def assert_parity(old: Any, new: Any, input: Any = None, **options: Any) -> ParityReport:
    """Like `check`, but anything but a match raises an AssertionError that holds the report."""
    __tracebackhide__ = True
    report = check(old, new, input, **options)
    if not report.ok:
        raise AssertionError(str(report))
    return report


def run_check(
    old: Any, new: Any, options: CheckOptions, progress: Progress = silent
) -> ParityReport:
    check_tolerance(options.tolerance)
    _check_device(options.device)
    progress("Loading the port")
    plugins = using_plugins(map(Path, options.plugins))
    with plugins, opened_port(new) as port, torch.inference_mode(False):
        progress("Loading the old side")
        options = replace(options, key=options.key or port.key)
        reference = load_reference(old, options, port.input_shapes)
        named = (options.input_file, options.target, options.weights, *options.plugins)
        files = [*reference.files, *port.files]
        files += [Path(name) for name in named if isinstance(name, str | os.PathLike)]
        for output in options.outputs:
            refuse_to_replace(output, files)
        if options.input_file is not None and is_picture(options.input_file):
            reference.notes.append(picture_note(options.input_file, reference.probes[0].input))
        if options.weights is not None:
            filling = read_weights(Path(options.weights), port.module, options.key)
            state = filling.state
            reference.notes += filling.notes
        else:
            state = _recorded_state(reference, port)
        with with_state(port.module, state):
            report = Probing(reference, port, options, progress).report()
    report.files = list(files)
    return report


def _check_device(device: Any) -> None:
    try:
        torch.zeros(1, device=device).item()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")[:200]
        raise MigrateError(f"The device {device} cannot be used: {cause}. Try cpu.") from None


def _recorded_state(reference: Reference, port: Port) -> dict[str, Tensor]:
    """The weights of a PyTorch recording, for a port that has only just been initialised."""
    if reference.recording is None or not reference.recording.is_from_pytorch:
        return {}
    own = port.module.state_dict(keep_vars=True)
    state = {
        weight.name: weight.value.load()
        for weight in reference.recording.trace.weights
        if weight.name in own and own[weight.name].shape == weight.value.shape
    }
    # Replacing weights that the port loaded for itself would hide a mistake in that.
    for name, _ in port.module.named_parameters():
        old = state.get(name)
        if old is not None and old.min() < old.max() and torch.equal(old, own[name].to(old)):
            reference.notes.append(
                "The port came with some of the recorded weights, so it keeps its own. "
                f"To give it all of them, add --weights {reference.label}."
            )
            return {}
    if state:
        reference.notes.append("The port was given the weights in the recording.")
    return state
