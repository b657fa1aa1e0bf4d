"""Converts one file, whatever it holds."""

import functools
import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from migrate.conversion.ir.layers import CannotConvert
from migrate.conversion.model import ModelConversion
from migrate.conversion.options import ConvertOptions
from migrate.conversion.output.checkpoint import convert_checkpoint
from migrate.conversion.output.data import convert_data
from migrate.conversion.output.folder import check_destination, staged
from migrate.conversion.report import REPORT_FILE, Conversion, Written
from migrate.errors import MigrateError, MigrateWarning
from migrate.loaders.load import load_file
from migrate.lua.given import Given
from migrate.lua.hosting import hosting, roots_of
from migrate.lua.repo import Repo
from migrate.models import check_weights_are_for_a_script, is_script, lua_value
from migrate.plugins.loader import using_plugins
from migrate.shims.lookup import find_modules
from migrate.support.files import StrPath
from migrate.support.terminal import Progress, silent


def convert(
    path: str | os.PathLike[str],
    out: str | os.PathLike[str],
    key: str | None = None,
    example: Any = None,
    *,
    force: bool = False,
    verify: bool = True,
    zero_based: bool = False,
    lua: StrPath | Iterable[StrPath] = (),
    weights: Any = None,
    target: Any = None,
    settings: Mapping[str, object] | None = None,
    env: Mapping[str, object] | None = None,
    weights_key: str | None = None,
) -> dict[str, Any]:
    """Write standalone PyTorch code and weights into the folder `out`, and return its report.

    `key` is the dotted path to the model in a table that holds several. `example` is an input: a
    tensor, or nested lists of tensors and numbers. A mismatch raises MigrateError, and a result
    that could not be verified gives a MigrateWarning. The classes that the folders in `lua` define
    are translated. `path` may be a .lua script, and then `weights` its flat vector. `target` is
    an example of a criterion's second argument. `settings` and `env` are the Lua's globals and
    environment, and `weights_key` says where the flat vector is in its file.
    """
    options = ConvertOptions(key, example, force=force, verify=verify, zero_based=zero_based)
    options = replace(options, lua=tuple(roots_of(lua)), weights=weights, target=target)
    options = replace(options, given=Given.of(settings, env, weights_key))
    conversion = convert_file(Path(path), Path(out), options)
    for note in conversion.written.notes:
        warnings.warn(f"{path}: {note}", MigrateWarning, stacklevel=2)
    for check in conversion.written.verifications:
        if check.status == "mismatch":
            raise MigrateError(
                f"{path}: {check.subject} in {out} differs: {check.message}. Do not use it; "
                "`migrate check` names the layer that is wrong."
            )
        if verify and check.status == "not verified":
            warnings.warn(f"{path}: not verified: {check.message}", MigrateWarning, stacklevel=2)
    return conversion.to_json()


def convert_file(
    path: Path, folder: Path, options: ConvertOptions, progress: Progress = silent
) -> Conversion:
    check_destination(folder, options.force)
    inputs = [path, *options.plugins, *options.other_inputs, *filter(None, [options.input_file])]
    inputs += [
        Path(x) for x in (options.weights, options.target) if isinstance(x, str | os.PathLike)
    ]
    try:
        with using_plugins(options.plugins), hosting(None):
            progress(f"Reading {path}")
            write = _prepare(path, options, progress)
            with staged(folder, inputs) as scratch:
                conversion = Conversion(path, folder, write(scratch))
                report = json.dumps(conversion.stored(), indent=2, allow_nan=False)
                (scratch / REPORT_FILE).write_text(report + "\n", encoding="utf-8", newline="\n")
    except CannotConvert as error:
        raise MigrateError(f"{path}: {error}") from None
    return conversion


def _prepare(path: Path, options: ConvertOptions, progress: Progress) -> Callable[[Path], Written]:
    check_weights_are_for_a_script(path, options.weights)
    if is_script(path):
        from migrate.lua.scripts import run_script

        script = run_script(path, options.lua, options.key, options.weights, options.given)
        return ModelConversion(
            script.model, path, replace(options, key=None), progress, script.repo, script
        ).write
    loaded = load_file(path)
    root = lua_value(loaded)
    if find_modules(root) or (options.key is not None and not loaded.is_pytorch):
        repo = Repo(options.lua, options.given) if options.lua else None
        return ModelConversion(root, path, options, progress, repo).write
    if options.exports or options.zero_based:
        raise MigrateError(
            f"{path}: it holds no Torch7 model, so there is no code to export or to renumber. "
            "Convert it without --export and --zero-based."
        )
    if loaded.is_pytorch:
        return functools.partial(convert_checkpoint, loaded, file=str(path), key=options.key)
    return functools.partial(convert_data, loaded, file=str(path))
