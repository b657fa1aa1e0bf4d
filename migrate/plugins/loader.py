"""Loads the user's own shims from Python files."""

import ast
import hashlib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from migrate.errors import MigrateError, MigrateWarning
from migrate.shims import registry
from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.support.python_source import PLUGIN_PREFIX, plugin_place, run_as_module

# What each plug-in registered, by the name of its module.
_registered: dict[str, list[registry.Entry]] = {}


@contextmanager
def using_plugins(paths: Iterable[Path]) -> Iterator[None]:
    """Their `@register` calls hold inside the block, and no longer. An unchanged file runs once."""
    with registry.restored_afterwards():
        for path in paths:
            _load(Path(path))
        try:
            yield
        except MigrateError:
            raise
        except Exception as error:
            if (place := plugin_place(error)) is None:
                raise
            raise _failure(place, error, str(error)) from error


def _load(path: Path) -> None:
    source = _read(path)
    location = str(path.resolve())
    name = PLUGIN_PREFIX + hashlib.sha256(ascii(location).encode() + source).hexdigest()[:16]
    if name in _registered:
        known = set(registry.entries())
        for entry in reversed([entry for entry in _registered[name] if entry not in known]):
            registry.register(entry.typename, having=tuple(entry.having))(entry.shim)
        return
    before = set(registry.entries())
    try:
        # The converter finds the source of a class through sys.modules.
        run_as_module(Path(location), name)
    except (Exception, SystemExit) as error:
        place, cause = plugin_place(error) or str(path), str(error)
        if isinstance(error, SyntaxError) and plugin_place(error) is None:
            place, cause = f"{path}, line {error.lineno}" if error.lineno else place, error.msg
        raise _failure(place, error, cause) from error
    added = [entry for entry in registry.entries() if entry not in before]
    if not added:
        warnings.warn(
            f'{path}: it registers no layer. Put @register("nn.YourClass") above each class.',
            MigrateWarning,
            stacklevel=3,
        )
    unwritten = _unwritten_forwards(ast.parse(source))
    for entry in added:
        if entry.shim.__name__ in unwritten:
            _refuse(entry, f"write its forward in {path}, line {unwritten[entry.shim.__name__]}")
    _registered[name] = [entry for entry in registry.entries() if entry not in before]


def _read(path: Path) -> bytes:
    if not path.is_file():
        raise MigrateError(f"{path}: no such plug-in file. `migrate skeleton` writes one.")
    try:
        return path.read_bytes()
    except OSError as error:
        raise MigrateError(
            f"{path}: cannot read it: {error.strerror}. Check its permissions."
        ) from None


def _failure(place: str, error: BaseException, cause: str) -> MigrateError:
    return MigrateError(
        f"{place}: {type(error).__name__}: {cause.rstrip('.')}. Correct the plug-in and run again."
    )


def _unwritten_forwards(tree: ast.Module) -> dict[str, int]:
    """The classes whose `forward` is still the skeleton's, each with that line."""
    return {
        owner.name: method.body[-1].lineno
        for owner in tree.body
        if isinstance(owner, ast.ClassDef)
        for method in owner.body
        if isinstance(method, ast.FunctionDef) and method.name == "forward"
        if ast.unparse(method.body[-1]).startswith("raise NotImplementedError")
        if not any(isinstance(node, ast.Return) for node in ast.walk(method))
    }


def _refuse(entry: registry.Entry, reason: str) -> None:
    """Otherwise the model would convert, and only fail to run."""

    class Unwritten(Shim):
        @classmethod
        def from_lua(cls, lua: Fields) -> Shim:
            raise Unsupported(reason)

    registry.register(entry.typename, having=tuple(entry.having))(Unwritten)
