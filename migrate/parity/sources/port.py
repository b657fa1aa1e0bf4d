"""Loads the new side: a converted folder, or a hand-written port."""

import ast
import importlib
import inspect
import json
import os
import sys
import traceback
import types
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from migrate.errors import MigrateError
from migrate.inputs.examples import MAX_ELEMENTS
from migrate.loaders.tensor_files import load_tensors
from migrate.parity.capture.runner import Side, Wrapped, class_name, is_autograd_function
from migrate.shims.lookup import find_models
from migrate.shims.values import leaves, mapped
from migrate.support.python_source import CONVERTED_FROM_TORCH7, run_as_module
from migrate.support.text import describe_error, listed
from migrate.weights import Filling, filling_for, is_flat_vector, read_source

_FORMS = "Give a converted folder, file.py:factory or package.module:factory."
_STATE_KEYS = ("state_dict", "model_state_dict", "model")


@dataclass
class Port:
    module: nn.Module
    label: str
    # From a converted folder's report.json.
    reported: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    key: str | None = None
    is_zero_based: bool = False
    # What it was converted for: a torch.Size, or nested lists of them.
    input_shapes: Any = None
    # Converted code takes even a list of one input as its arguments.
    is_converted: bool = False
    # The port as it was given, if it is compiled in whole or in part.
    compiled: Callable[..., Any] | None = None
    # What it was read from.
    files: list[Path] = field(default_factory=list)

    def side(self, device: torch.device) -> Side:
        return Side(self.module, device, spreads_lists=self.is_converted)


@contextmanager
def opened_port(new: Any) -> Iterator[Port]:
    """The port, with its folders importable for as long as it may run."""
    if not isinstance(new, str | os.PathLike):
        yield _as_port(new, None)
        return
    label = os.fspath(new)
    place, factory = _parsed(label)
    folders = [os.getcwd()]
    if place.endswith(".py"):
        folders.insert(0, str(Path(place).resolve().parent))
    with _importing_from(folders):
        try:
            namespace = (
                _run_file(place) if place.endswith(".py") else importlib.import_module(place)
            )
            port = _as_port(_made(namespace, factory, label), label)
        except MigrateError:
            raise
        except (Exception, SystemExit) as error:
            raise _failure(label, error) from error
        if source := getattr(namespace, "__file__", None):
            port.files.append(Path(source))
        if factory == "load_model":
            port.is_converted = CONVERTED_FROM_TORCH7 in (namespace.__doc__ or "")
            port.files += Path(place).parent.glob("weights.*")
            port.files.append(Path(place).with_name("report.json"))
            _read_report(Path(place).with_name("report.json"), port)
        yield port


def _as_port(value: Any, label: str | None) -> Port:
    module = as_module(value, label or "NEW")
    given = value if isinstance(value, nn.Module) else module
    marks = ("_orig_mod", "_compiled_call_impl", "_torchdynamo_orig_callable")
    parts = [value, *given.modules(), *(vars(part).get("forward") for part in given.modules())]
    is_compiled = any(getattr(part, mark, None) is not None for part in parts for mark in marks)
    return Port(module, label or class_name(module), compiled=given if is_compiled else None)


def as_module(value: Any, label: str) -> nn.Module:
    if isinstance(value, nn.Module):
        # The layers of a compiled model can be reached only through the original.
        module: nn.Module = getattr(value, "_orig_mod", value)
        return module
    if is_autograd_function(value) or (callable(value) and not isinstance(value, type)):
        return Wrapped(value)
    raise MigrateError(
        f"{label}: its type is {type(value).__name__}. Give an nn.Module, a Function or a function."
    )


def read_weights(path: Path, module: nn.Module, key: str | None) -> Filling:
    """Torch7's weights are paired by order, and PyTorch's by name. `key` is that of OLD."""
    root = read_source(path)
    models = find_models(root)
    if not (models or is_flat_vector(root)):
        return Filling(_read_state(path, module), [])
    return filling_for(module, root, str(path), key if len(models) > 1 else None)


def _read_state(path: Path, module: nn.Module) -> dict[str, Tensor]:
    """The weights in a file or a recording, checked against the module's names and shapes."""
    found = load_tensors(path)
    if isinstance(found, dict) and "output" in found and isinstance(found.get("parameters"), dict):
        found = found["parameters"] | found.get("buffers", {})
    for key in _STATE_KEYS:
        found = (
            found[key] if isinstance(found, dict) and isinstance(found.get(key), dict) else found
        )
    if not isinstance(found, dict):
        raise MigrateError(f"{path}: it holds no named weights. Give a state dict.")
    own = module.state_dict(keep_vars=True)
    state = {
        name if name in own else str(name).removeprefix("module."): tensor
        for name, tensor in found.items()
        if isinstance(tensor, Tensor)
    }
    given = {own[name] for name in state if name in own}
    problems = {
        "lacks": [n for n, x in own.items() if x not in given and x.is_floating_point()],
        "has no place for": [name for name in state if name not in own],
        "has another shape for": [n for n in state if n in own and state[n].shape != own[n].shape],
    }
    if text := "; ".join(f"{verb} {listed(names)}" for verb, names in problems.items() if names):
        raise MigrateError(f"{path}: loading it into the port {text}. Give the port's own weights.")
    return state


@contextmanager
def with_state(module: nn.Module, state: dict[str, Tensor]) -> Iterator[None]:
    """Lend the module other weights."""
    own = module.state_dict(keep_vars=True)
    saved = [(own[name], own[name].data) for name in state]
    try:
        for name, tensor in state.items():
            own[name].data = tensor.to(own[name], copy=True).contiguous()
        yield
    finally:
        for tensor, data in saved:
            tensor.data = data


def _parsed(label: str) -> tuple[str, str]:
    """The file or the importable name, and the factory."""
    if Path(label).is_dir():
        if not (Path(label) / "model.py").is_file():
            raise MigrateError(f"{label}: the folder has no model.py. {_FORMS}")
        return str(Path(label) / "model.py"), "load_model"
    if label.endswith(".py"):
        place, factory = label, "load_model"
    elif ".py:" in label:
        stem, _, factory = label.partition(".py:")
        place = f"{stem}.py"
    else:
        place, _, factory = label.partition(":")
        if not (factory and all(step.isidentifier() for step in place.split("."))):
            raise MigrateError(f"{label}: there is no such folder. {_FORMS}")
    if place.endswith(".py") and not Path(place).is_file():
        raise MigrateError(f"{place}: there is no such file. {_FORMS}")
    return place, factory


@contextmanager
def _importing_from(folders: list[str]) -> Iterator[None]:
    """Afterwards the user's modules are forgotten, so that another port may have their names."""
    path, known, writes = list(sys.path), set(sys.modules), sys.dont_write_bytecode
    sys.path[:0], sys.dont_write_bytecode = folders, True
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path[:], sys.dont_write_bytecode = path, writes
        own = [folder for folder in folders if folder not in path]
        for name in set(sys.modules) - known:
            top = name.partition(".")[0]
            is_local = any(Path(f, top).is_dir() or Path(f, f"{top}.py").is_file() for f in own)
            if name.startswith("migrate_port_") or (is_local and top not in known):
                del sys.modules[name]


def _run_file(place: str) -> types.ModuleType:
    path, package = Path(place).resolve(), None
    # A file inside a package may import its neighbours with a dot.
    if path.is_relative_to(Path.cwd()):
        package = ".".join(path.relative_to(Path.cwd()).parent.parts)
    return run_as_module(path, f"migrate_port_{uuid.uuid4().hex}", package)


def _made(namespace: types.ModuleType, factory: str, label: str) -> Any:
    """`factory` is a dotted name, with literal arguments if it needs any: `Net(3, bias=False)`."""
    name, bracket, _ = factory.partition("(")
    value: Any = namespace
    for step in name.split("."):
        if not hasattr(value, step):
            raise MigrateError(f"{label}: it defines no {name}. Name the factory after a colon.")
        value = getattr(value, step)
    if not bracket and not _is_factory(value):
        return value
    args, kwargs = _literal_arguments(factory, label) if bracket else ([], {})
    with torch.random.fork_rng(devices=[]):
        return value(*args, **kwargs)


def _literal_arguments(factory: str, label: str) -> tuple[list[Any], dict[str, Any]]:
    try:
        call: Any = ast.parse(factory, mode="eval").body
        keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        return [ast.literal_eval(argument) for argument in call.args], keywords
    except (AttributeError, SyntaxError, ValueError):
        raise MigrateError(
            f"{label}: the factory's arguments must be literals, as in Net(3, bias=False)."
        ) from None


def _is_factory(value: Any) -> bool:
    """A function that needs arguments is itself the port."""
    if isinstance(value, nn.Module) or is_autograd_function(value) or not callable(value):
        return False
    try:
        inspect.signature(value).bind()
    except (TypeError, ValueError):
        return isinstance(value, type)
    return True


def _failure(label: str, error: BaseException) -> MigrateError:
    here = str(Path.cwd())
    ours = (__file__, run_as_module.__code__.co_filename)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename not in ours]
    own = [f for f in frames if f.filename.startswith(here) and "site-packages" not in f.filename]
    place = "".join(f" ({f.filename}, line {f.lineno})" for f in own[-1:] or frames[:1])
    return MigrateError(
        f"{label}: loading it fails with {describe_error(error).rstrip('.')}{place}. "
        "Correct the port and run again."
    )


def _read_report(path: Path, port: Port) -> None:
    if not path.is_file():
        return
    try:
        report = json.loads(path.read_text(encoding="utf-8"))
        reported = defaultdict(list)
        for layer in report.get("layers", ()):
            reported[str(layer["name"])].append((str(layer["legacy_path"]), str(layer["legacy"])))
        port.reported, port.key = dict(reported), report.get("key")
        port.is_zero_based = report.get("zero_based") is True
        port.input_shapes = _input_shapes(report)
    except (AttributeError, LookupError, OSError, TypeError, ValueError) as error:
        raise MigrateError(
            f"{path}: cannot read it ({describe_error(error)}). Convert again, or delete it."
        ) from None


def _input_shapes(report: dict[str, Any]) -> Any:
    """None unless they are all tensors of a size that can be tried."""
    flat = [torch.Size(shape) for shape in report.get("input_shapes", ())]
    if not flat or not all(shape and 0 < shape.numel() <= MAX_ELEMENTS for shape in flat):
        return None
    # Reports of the first release have only the flat list.
    nesting = report.get("input", [None] * len(flat) if len(flat) > 1 else None)
    supply = iter(flat)
    return (
        mapped(lambda _: next(supply), nesting) if len(list(leaves(nesting))) == len(flat) else None
    )
