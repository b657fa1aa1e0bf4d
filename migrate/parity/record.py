"""`migrate record`: runs a recorder script in the old interpreter."""

import os
import re
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from rich.console import Console
from safetensors.torch import save_file

from migrate.errors import MigrateError, MigrateWarning
from migrate.inputs.pictures import is_picture, picture_note
from migrate.loaders.load import load_file
from migrate.loaders.t7.writer import save
from migrate.models import lua_value
from migrate.parity.capture.nested import as_tensor, leaves_by_path
from migrate.parity.options import CheckOptions
from migrate.parity.sources.cpu_twin import NoTwin, check_twin_was_faithful, make_cpu_twin
from migrate.parity.sources.inputs import given_values, inputs_for
from migrate.parity.sources.recording import is_safetensors_file, read_recording
from migrate.shims.builder import build_partially
from migrate.shims.lookup import find_model
from migrate.shims.values import Value
from migrate.support.files import refuse_to_replace, replacing
from migrate.support.terminal import one_line
from migrate.support.text import counted

_SCRIPTS = {".lua": "record_torch7.lua", ".py": "record_pytorch.py"}
_LINES_SHOWN = 12
_LACKS_GPU_CLASS = re.compile(
    r"does not know (cudnn\.|torch\.\w*Cuda|nn\.DataParallelTable)|'cutorch'"
)


@dataclass(frozen=True)
class RecordReport:
    path: Path
    lines: list[str]
    details: dict[str, Any]
    exit_status = 0

    def to_json(self) -> dict[str, Any]:
        return {"ok": True, "path": str(self.path), **self.details}

    def show(self, console: Console) -> None:
        for line in self.lines:
            console.print(one_line(line))


def record(
    model: str | None,
    out: Path | None,
    th: str | None,
    python: str | None,
    requires: Sequence[str],
    script: Path | None,
    **choices: Any,
) -> RecordReport:
    if script is not None:
        return _write_script(script)
    if model is None or out is None:
        raise MigrateError("Give a MODEL and -o FILE, or --script FILE.")
    options, is_python = CheckOptions(**choices), ":" in model and not Path(model).is_file()
    _check_choices(model, is_python, th, python, requires, options)
    refuse_to_replace(out, filter(None, [options.input_file, options.target, options.weights]))
    if out.is_dir() or (out.exists() and not _is_recording(out)):
        raise MigrateError(f"{out}: it exists and is not a recording. Choose another name.")
    with tempfile.TemporaryDirectory() as folder, replacing(out) as scratch:
        scratch.touch()
        recorder = Path(folder, _SCRIPTS[".py" if is_python else ".lua"])
        recorder.write_bytes(_script(recorder.suffix))
        prepare = _python_arguments if is_python else _lua_arguments
        arguments = prepare(model, options, Path(folder))
        if options.train:
            arguments.append("--train")
        arguments += [word for name in requires for word in ("--require", name)]
        interpreter = _interpreter(python if is_python else th or "th", is_python)
        command = [interpreter, str(recorder), model, "-o", str(scratch), *arguments]
        try:
            _run(command, model)
        except MigrateError as error:
            if is_python or not _LACKS_GPU_CLASS.search(str(error)):
                raise
            _record_cpu_twin(command, model, options, Path(folder, "twin.t7"), scratch)
        finally:
            # A recorder that is killed leaves these.
            for suffix in (".data", ".part"):
                Path(f"{scratch}{suffix}").unlink(missing_ok=True)
        summary = _summary(scratch, out)
        if options.input_file is not None and is_picture(options.input_file):
            summary.lines.append(picture_note(options.input_file, given_values(options)[0]))
    return summary


def _record_cpu_twin(
    command: list[str], model: str, options: CheckOptions, twin: Path, written: Path
) -> None:
    found = find_model(lua_value(load_file(model)), options.key, model)
    # The rest of a checkpoint may hold more classes that Torch7 lacks.
    alone: Any = found.source
    for step in reversed(found.key.split(".") if found.key else []):
        alone = {step: alone}
    try:
        make_cpu_twin(found.source)
        save(twin, alone)
        _run([*command, "--twin", str(twin)], model)
        check_twin_was_faithful(read_recording(written).trace)
    except NoTwin as error:
        raise MigrateError(
            f"{model}: this Torch7 lacks its GPU classes, and no CPU twin can stand in: {error}. "
            "Record it on a GPU, with --require cudnn."
        ) from None


def _check_choices(
    model: str, is_python: bool, th: Any, python: Any, requires: Any, options: CheckOptions
) -> None:
    if is_python:
        misplaced = {"--th": th, "--require": requires, "--key": options.key}
    else:
        misplaced = {"--python": python, "--weights": options.weights}
    for flag in (flag for flag, value in misplaced.items() if value):
        raise MigrateError(
            f"{model}: {flag} does not go with it. Record a .t7 with --th, and file.py:factory "
            "with --python."
        )
    if is_python and python is None:
        raise MigrateError(f"{model}: name the old interpreter with --python.")


def _script(suffix: str) -> bytes:
    return (
        resources.files("migrate.parity.sources.recorders").joinpath(_SCRIPTS[suffix]).read_bytes()
    )


def _write_script(path: Path) -> RecordReport:
    if path.suffix not in _SCRIPTS:
        raise MigrateError(f"{path}: name a .lua file for Torch7, or a .py file for old PyTorch.")
    content = _script(path.suffix)
    with replacing(path) as scratch:
        if path.exists() and path.read_bytes().splitlines()[:1] != content.splitlines()[:1]:
            raise MigrateError(f"{path}: it exists and is not a recorder. Choose another name.")
        scratch.write_bytes(content)
    start = "th {} MODEL.t7" if path.suffix == ".lua" else "python {} FILE.py:FACTORY"
    usage = f"{start.format(path.name)} -o old.safetensors --input-shape 2,3,224,224"
    return RecordReport(path, [f"Wrote {path}. On the old machine, run:", f"    {usage}"], {})


def _is_recording(path: Path) -> bool:
    try:
        return is_safetensors_file(path) and "format_version" in read_recording(path).metadata
    except MigrateError:
        return False


def _lua_arguments(model: str, options: CheckOptions, folder: Path) -> list[str]:
    found = find_model(lua_value(load_file(model)), options.key, model)
    x, target = given_values(options)
    # The shims can find an input, and know which inputs are ids.
    if x is None and not (built := build_partially(found.source, model, copy=True)).problems:
        inputs = inputs_for(built, model, options)[0]
        x, target = inputs.input, inputs.target
    arguments = ["--key", found.key] if found.key else []
    for name, value in (("input", x), ("target", target)):
        if value is not None and not isinstance(value, str):
            save(folder / f"{name}.t7", value)
            arguments += [f"--{name}", str(folder / f"{name}.t7")]
    return arguments + _plain_arguments(x, target, options)


def _python_arguments(model: str, options: CheckOptions, folder: Path) -> list[str]:
    x, target = given_values(options)
    arguments = ["--weights", os.fspath(options.weights)] if options.weights else []
    for name, value in (("input", x), ("target", target)):
        if value is not None and not isinstance(value, str):
            parts = leaves_by_path(value, name)
            tensors = {path: as_tensor(item).contiguous().clone() for path, item in parts}
            save_file(tensors, folder / f"{name}.safetensors")
            arguments += [f"--{name}", str(folder / f"{name}.safetensors")]
    return arguments + _plain_arguments(x, target, options)


def _plain_arguments(x: Value, target: Value, options: CheckOptions) -> list[str]:
    shapes = [",".join(map(str, shape)) for shape in options.input_shapes if x is None]
    arguments = [word for shape in shapes for word in ("--input-shape", shape)]
    return arguments + (["--target", target] if isinstance(target, str) else [])


def _interpreter(name: str | None, is_python: bool) -> str:
    found = shutil.which(name or "")
    if found is None:
        raise MigrateError(
            f"{name}: there is no such program. Name it with {'--python' if is_python else '--th'}"
            ", or take the recorder to the old machine with --script."
        )
    return found


def _run(command: list[str], model: str) -> None:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise MigrateError(f"{command[0]}: cannot run it: {error.strerror}. Check it.") from None
    lines = done.stderr.strip().splitlines()
    if done.returncode or not os.path.getsize(command[command.index("-o") + 1]):
        _, is_own, message = f"\n{done.stderr}".rpartition("\nerror: ")
        said = "\n".join(lines[-_LINES_SHOWN:])
        raise MigrateError(
            message.strip()
            if is_own
            else f"{model}: {command[0]} made no recording (exit status {done.returncode}). "
            f"Check that it is the old interpreter and has torch.\n{said}".strip()
        )
    for line in lines:
        if line.startswith("warning: "):
            warnings.warn(
                f"{model}: {line.removeprefix('warning: ')}", MigrateWarning, stacklevel=2
            )


def _summary(written: Path, out: Path) -> RecordReport:
    recording = read_recording(written)
    trace = recording.trace
    layers = sum(call.is_leaf for call in trace.calls) or 1
    passes = "forward and backward" if trace.has_backward else "forward only"
    mode = "training" if trace.inputs.train else "evaluation"
    lines = [
        f"Wrote {out}: {counted(layers, 'layer call')} in {mode} mode, {passes}, "
        f"from {recording.runtime}.",
        f"Compare a port with it: migrate check {out} NEW",
    ]
    details = {"runtime": recording.runtime, "layers": layers, "backward": trace.has_backward}
    details["evidence"] = recording.metadata.get("evidence")
    return RecordReport(out, lines, details)
