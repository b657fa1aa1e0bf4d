"""Python that we write for the user, and Python of the user's that we run."""

import itertools
import keyword
import re
import subprocess
import sys
import traceback
import types
import unicodedata
from collections.abc import Container
from pathlib import Path

from ruff.__main__ import find_ruff_bin

from migrate.errors import MigrateError

# ruff's default, so that the user's own `ruff format` changes nothing.
LINE_LENGTH = 88
MAX_NAME_LENGTH = 48
# The first line of every model.py ends in this. The codemod knows converted models by it.
CONVERTED_FROM_TORCH7 = ", converted from Torch7."
# How the module of a plug-in is named.
PLUGIN_PREFIX = "migrate_plugin_"


def formatted(source: str) -> str:
    """With its imports merged and sorted, and laid out by ruff."""
    # Without `src`, a folder in the working directory would make a package count as the user's.
    sections = ["--config=src=[]", "--config=lint.isort.known-first-party=['migrate']"]
    return _ruff(_ruff(source, "check", "--select=I", "--fix-only", *sections), "format")


def _ruff(source: str, *command: str) -> str:
    options = ["--isolated", "--no-cache", f"--line-length={LINE_LENGTH}", "-"]
    try:
        done = subprocess.run(
            [find_ruff_bin(), *command, *options], input=source.encode(), capture_output=True
        )
    except OSError as error:
        raise MigrateError(f"cannot run ruff to format the code: {error}. Reinstall it.") from error
    if done.returncode:
        raise RuntimeError(f"the generated code is invalid: {done.stderr.decode()}\n{source}")
    return done.stdout.decode().replace("\r\n", "\n")


def identifier(text: str, reserved: Container[str] = ()) -> str:
    """A safe Python name made from text out of a file."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub(r"\W+", "_", plain).strip("_")[:MAX_NAME_LENGTH] or "layer"
    if name[0].isdigit():
        name = f"layer_{name}"
    return f"{name}_" if keyword.iskeyword(name) or name in reserved else name


def snake_case(text: str) -> str:
    return identifier(re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[0-9])(?=[A-Z][a-z])", "_", text).lower())


def first_free(base: str, taken: Container[str | None]) -> str:
    """The name itself, or it with the least number from 2 that makes it new."""
    numbered = (f"{base}{i}" for i in itertools.count(2))
    return next(option for option in itertools.chain([base], numbered) if option not in taken)


def run_as_module(path: Path, name: str, package: str | None = None) -> types.ModuleType:
    """Run a file, and leave no bytecode beside it. Unless it fails, it stays in `sys.modules`."""
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__, module.__package__ = str(path), package
    try:
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


def plugin_place(error: BaseException) -> str | None:
    """The last line of a plug-in that was running when `error` was raised."""
    places = [
        f"{Path(frame.f_code.co_filename).name}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(PLUGIN_PREFIX)
    ]
    return places[-1] if places else None
