"""Puts a conversion's files in place all at once, or not at all."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError

from migrate.conversion.report import REPORT_FILE
from migrate.errors import MigrateError
from migrate.support.files import is_among, refuse_to_replace
from migrate.support.process import cleaning_up_on_termination

# Every name that a conversion may write. Nothing else in a folder is ever touched.
_OWN_FILE = re.compile(
    r"model\.(py|onnx|onnx\.data|pt2)|weights(\.[\w.-]+)?\.(safetensors|pth)"
    r"|(extras|data)\.(json|safetensors)|unused\.safetensors|source\.txt|report\.json"
)


def check_destination(folder: Path, force: bool) -> None:
    try:
        if os.path.lexists(folder) and not folder.is_dir():
            raise MigrateError(f"{folder}: it exists and is not a folder. Choose another with -o.")
        if not force and folder.is_dir() and any(folder.iterdir()):
            raise MigrateError(
                f"{folder}: the folder exists. Pass --force to replace the files that convert "
                "writes in it, or choose another with -o."
            )
    except OSError as error:
        raise _unwritable(folder, error) from error


@contextmanager
def staged(folder: Path, inputs: Collection[Path] = ()) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` if the block ends well.

    None of the `inputs` is replaced or removed.
    """
    target = Path(os.path.realpath(folder))
    # The nearest folder that exists is on the same file system, and nothing is left to undo.
    home = next(path for path in [target, *target.parents] if os.path.exists(path))
    scratch = home / f".migrate-{uuid.uuid4().hex[:12]}"
    with cleaning_up_on_termination():
        try:
            scratch.mkdir()
            yield scratch
            _move(scratch, target, inputs)
        except (OSError, SafetensorError) as error:
            raise _unwritable(folder, error) from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _move(scratch: Path, target: Path, inputs: Collection[Path]) -> None:
    names = {path.name for path in scratch.iterdir()}
    # safetensors makes its files private.
    for name in names:
        shutil.copymode(scratch / REPORT_FILE, scratch / name)
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch.rename(target)
        return
    for name in names:
        refuse_to_replace(target / name, inputs)
    stale = {name for name in _written_before(target) if not is_among(target / name, inputs)}
    replaced = [name for name in names | stale if os.path.lexists(target / name)]
    if blocking := [name for name in replaced if (target / name).is_dir()]:
        raise MigrateError(f"{target / blocking[0]}: a folder has this name. Move it away.")
    previous = scratch / "previous"
    previous.mkdir()
    try:
        for name in replaced:
            os.replace(target / name, previous / name)
        for name in names:
            os.replace(scratch / name, target / name)
    except BaseException:
        # Old code must never stand beside new weights.
        for name in names:
            if not (scratch / name).exists():
                (target / name).unlink()
        for path in previous.iterdir():
            os.replace(path, target / path.name)
        raise


def _written_before(folder: Path) -> set[str]:
    """What an earlier conversion left, which would be stale beside the new files."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        report = json.loads((folder / REPORT_FILE).read_text(encoding="utf-8"))
        return set(filter(_OWN_FILE.fullmatch, report["files"]))
    return set()


def _unwritable(folder: Path, error: Exception) -> MigrateError:
    cause = getattr(error, "strerror", None) or error
    return MigrateError(
        f"{folder}: cannot write there: {cause}. Check the permissions and the free space, "
        "or choose another folder with -o."
    )
