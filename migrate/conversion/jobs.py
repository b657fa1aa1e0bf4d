"""Decides what one `convert` command converts, and into which folders."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from migrate.conversion.options import ConvertOptions
from migrate.errors import MigrateError

# A checkpoint that holds more is likely to hold a clone of its net for every time step.
MAX_MODELS = 100
_MAX_NAME = 80


@dataclass(frozen=True)
class Job:
    file: Path
    folder: Path
    # Set only by `--all-models`.
    key: str | None = None


def plan_jobs(files: Sequence[Path], out: Path | None, options: ConvertOptions) -> list[Job]:
    if options.input_file is not None and options.input_shapes:
        raise MigrateError("--input and --input-shape both give the input. Leave one out.")
    if options.all_models and (options.key or options.input_file or options.input_shapes):
        raise MigrateError(
            "--all-models does not go with --key, --input or --input-shape, which are about one "
            "model. Convert that model in a run of its own."
        )
    distinct = list(dict.fromkeys(files))
    folders = _folders(distinct, out) if files[1:] else [out or Path(_folder_name(files[0]))]
    jobs = list(map(Job, distinct, folders))
    if not options.all_models:
        return jobs
    return [part for job in jobs for part in _for_each_model(job, options)]


def _for_each_model(job: Job, options: ConvertOptions) -> list[Job]:
    from migrate.loaders.load import load_file
    from migrate.models import lua_value
    from migrate.plugins.loader import using_plugins
    from migrate.shims.lookup import find_models

    try:
        with using_plugins(options.plugins):
            keys = [found.key for found in find_models(lua_value(load_file(job.file)))]
    except MigrateError:
        # Converting it gives the same error, and that stops no other file.
        return [job]
    if not any(keys) or len(keys) > MAX_MODELS:
        return [job]
    taken: set[str] = set()
    # A key is text from the file, and must not lead out of the folder.
    names = (re.sub(r"[^\w.-]", "_", key, flags=re.ASCII).strip(".")[:_MAX_NAME] for key in keys)
    folders = [job.folder / _free(name or "model", taken) for name in names]
    return [Job(job.file, folder, key) for folder, key in zip(folders, keys, strict=True)]


def _folder_name(file: Path) -> str:
    return f"{Path(file.name.removesuffix('.gz')).stem}_pytorch"


def _folders(files: list[Path], out: Path | None) -> Iterator[Path]:
    """Files with one name, from different folders, are told apart by their folder's name."""
    counts = Counter(_folder_name(file).lower() for file in files)
    taken = {name for name, count in counts.items() if count == 1}
    for file in files:
        name = _folder_name(file)
        if counts[name.lower()] > 1:
            name = _free(f"{Path(os.path.realpath(file)).parent.name}_{name}", taken)
        yield (out or Path()) / name


def _free(base: str, taken: set[str]) -> str:
    """A name that is then taken too. Some file systems ignore case."""
    name, number = base, 1
    while name.lower() in taken:
        number += 1
        name = f"{base}_{number}"
    taken.add(name.lower())
    return name
