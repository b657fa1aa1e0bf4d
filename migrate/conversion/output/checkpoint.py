"""Converts an early PyTorch checkpoint: its weights, the rest of its table, and class source."""

import re
from pathlib import Path
from typing import Any

from migrate.conversion.output.data import (
    TYPE,
    convert_data,
    loading_lines,
    tensor_marker,
    write_data,
)
from migrate.conversion.output.tensor_file import save_tensors
from migrate.conversion.report import Written
from migrate.errors import MigrateError
from migrate.loaders.load import LoadedFile
from migrate.loaders.pytorch.state_dicts import WRAPPER_PREFIX, Finder, StateDict, is_pickled_module
from migrate.loaders.views import check_size, view_identity
from migrate.support.files import replacing
from migrate.support.terminal import one_line, printable
from migrate.support.text import counted, listed

WEIGHTS_FILE = "weights.safetensors"
SOURCE_FILE = "source.txt"
MAX_STATE_DICTS = 32


def convert_checkpoint(loaded: LoadedFile, folder: Path, file: str, key: str | None) -> Written:
    """Write the state dict at `key`, or each one in the file. Without any it is a data file."""
    states = _chosen(loaded.value, file, key)
    if states:
        written = _write(states, loaded.value, folder, file)
    else:
        written = convert_data(loaded, folder, file)
    if loaded.sources:
        _write_sources(loaded.sources, folder / SOURCE_FILE)
        classes = counted(len(loaded.sources), "class", "classes")
        written.files[SOURCE_FILE] = f"the embedded source of {classes}, never run"
    return written


def _chosen(root: Any, file: str, key: str | None) -> list[StateDict]:
    finder = Finder(file)
    if key is not None and (chosen := finder.at(root, key)):
        return [chosen]
    states = finder.everywhere(root)
    keys = listed([state.key or "(the whole file)" for state in states], 20)
    if key is not None:
        advice = f"Give one of these with --key: {keys}" if states else "It holds none."
        raise MigrateError(one_line(f"{file}: there is no state dict at {key!r}. {advice}"))
    # A module is often saved beside its own state dict.
    distinct: dict[Any, StateDict] = {}
    for state in states:
        content = frozenset((name, view_identity(item)) for name, item in state.tensors.items())
        distinct.setdefault(content, state)
    if len(distinct) > MAX_STATE_DICTS:
        raise MigrateError(
            one_line(f"{file}: it holds {len(distinct)} state dicts. Choose one with --key: {keys}")
        )
    return list(distinct.values())


def _write(states: list[StateDict], root: Any, folder: Path, file: str) -> Written:
    check_size([tensor for state in states for tensor in state.tensors.values()], file)
    by_file = {WEIGHTS_FILE: states[0]} if len(states) == 1 else _file_names(states)
    summary = "a PyTorch state dict" if len(states) == 1 else f"{len(states)} PyTorch state dicts"
    usage = [
        "from pathlib import Path",
        "from safetensors.torch import load_file",
        f'model.load_state_dict(load_file(Path(FOLDER, "{next(iter(by_file))}")))',
    ]
    written = Written("checkpoint", summary, {}, usage)
    markers: dict[Any, Any] = {}
    for name, state in by_file.items():
        save_tensors(state.tensors, folder / name, file)
        origin = f" from {state.key}" if state.key else ""
        written.files[name] = counted(len(state.tensors), "tensor") + origin
        written.notes += _notes(state, name)
        for key, tensor in state.tensors.items():
            markers.setdefault(view_identity(tensor), tensor_marker(tensor, name, key))
        if isinstance(state.source, dict) and len(state.source) == len(state.tensors):
            markers[id(state.source)] = {TYPE: "weights", "file": name}
    if len(states) > 1:
        written.notes.append(f"each state dict has its own file. --key makes one {WEIGHTS_FILE}.")
    if id(root) not in markers:
        written.files |= write_data(root, folder, "extras", file, markers)
        lines = dict.fromkeys([*usage, *loading_lines("extras", written.files)])
        written.usage = sorted(lines, key=lambda line: (line[:6] != "import", line[:4] != "from"))
    written.details["state_dicts"] = {name: state.key for name, state in by_file.items()}
    return written


def _file_names(states: list[StateDict]) -> dict[str, StateDict]:
    stems = [re.sub(r"[^\w.-]", "_", state.key, flags=re.ASCII)[-60:] or "top" for state in states]
    if len({stem.lower() for stem in stems}) < len(stems):
        stems = [f"{number}.{stem}" for number, stem in enumerate(stems, 1)]
    return {f"weights.{stem}.safetensors": state for stem, state in zip(stems, states, strict=True)}


def _notes(state: StateDict, file_name: str) -> list[str]:
    notes = []
    if state.unwrapped:
        notes.append(
            f"DataParallel's {WRAPPER_PREFIX!r} was removed from the names in {file_name}."
        )
    elif inner := [name for name in state.tensors if f".{WRAPPER_PREFIX}" in name]:
        notes.append(
            f"names such as {inner[0]} may come from an inner DataParallel; they are kept."
        )
    first_names: dict[Any, str] = {}
    ties = [
        f"{name} = {first}"
        for name, tensor in state.tensors.items()
        if (first := first_names.setdefault(view_identity(tensor), name)) != name
    ]
    if ties:
        notes.append(f"tied weights are stored under each of their names: {listed(ties)}.")
    if is_pickled_module(state.source):
        notes.append(
            f"the file holds a whole {state.source.typename}. Build it from your own code, which "
            "`migrate codemod` updates; its settings are in extras.json."
        )
    return notes


def _write_sources(sources: dict[str, str], path: Path) -> None:
    """The author's classes come first. A pickle can give one text for many names."""
    sections: dict[str, str] = {}
    for name in sorted(sources, key=lambda name: name.startswith("torch.")):
        sections.setdefault(sources[name], name)
    text = "\n\n".join(
        f"# {one_line(name[:200])}\n" + printable(source.replace("\r\n", "\n")).rstrip() + "\n"
        for source, name in sections.items()
    )
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())
