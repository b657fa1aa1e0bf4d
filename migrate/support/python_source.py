"""Formats the Python code that we write for the user."""

import subprocess

from ruff.__main__ import find_ruff_bin

from migrate.errors import MigrateError

# ruff's default, so that the user's own `ruff format` changes nothing.
LINE_LENGTH = 88


def formatted(source: str) -> str:
    command = ["format", "--isolated", "--no-cache", f"--line-length={LINE_LENGTH}", "-"]
    try:
        done = subprocess.run(
            [find_ruff_bin(), *command], input=source.encode(), capture_output=True
        )
    except OSError as error:
        raise MigrateError(f"cannot run ruff to format the code: {error}. Reinstall it.") from error
    if done.returncode:
        raise RuntimeError(f"the generated code is invalid: {done.stderr.decode()}\n{source}")
    return done.stdout.decode().replace("\r\n", "\n")
