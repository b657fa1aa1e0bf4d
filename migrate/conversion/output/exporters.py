"""Writes a module with torch's pt2 and ONNX exporters, and runs what was written."""

import contextlib
import importlib.util
import io
import itertools
import logging
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from migrate.conversion.ir.layers import CannotConvert
from migrate.conversion.output.verify import as_arguments
from migrate.conversion.passes.names import numbered
from migrate.shims.values import Value, leaves

Runner = Callable[..., Value]


@dataclass(frozen=True)
class FreeAxis:
    name: str
    # Its size is a multiple of this, as an hourglass needs. The exporter cannot work that out.
    step: int = 1

    def __str__(self) -> str:
        return self.name if self.step == 1 else f"{self.name} (a multiple of {self.step})"


@dataclass(frozen=True)
class Layout:
    # For each input tensor, its free axes besides the batch.
    axes: list[dict[int, FreeAxis]] = field(default_factory=list)
    output_names: list[str] = field(default_factory=list)
    # Without this, the program refuses each input for which some layer gives a size of one. With
    # it, some programs refuse a batch of one.
    is_size_oblivious: bool = False


class ExporterError(Exception):
    pass


def check_available(formats: tuple[str, ...]) -> None:
    if "onnx" not in formats:
        return
    needed = ("onnx", "onnxscript", "onnxruntime")
    if missing := [name for name in needed if importlib.util.find_spec(name) is None]:
        raise CannotConvert(f"--export onnx needs more packages: pip install {' '.join(missing)}")
    if not hasattr(torch.onnx.ONNXProgram, "rename_axes"):
        raise CannotConvert(
            f"--export onnx needs a newer torch than {torch.__version__}, such as 2.13."
        )


def tensors_of(value: Value) -> list[Tensor]:
    return [x for x in leaves(value) if isinstance(x, Tensor)]


def write(model: nn.Module, inputs: tuple[Value, ...], path: Path, layout: Layout) -> Runner:
    """The suffix of `path` gives the format. Returns a function that runs the written file."""
    try:
        with _quietly(), _with_free_sizes(layout) if any(layout.axes) else contextlib.nullcontext():
            program = _program(model, inputs, layout)
            if path.suffix == ".onnx":
                return _write_onnx(program, path, layout)
            torch.export.save(program, path)
        with _quietly():
            return torch.export.load(path).module()
    except OSError:
        raise
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise ExporterError(cause) from None


def _program(
    model: nn.Module, inputs: tuple[Value, ...], layout: Layout
) -> torch.export.ExportedProgram:
    dim, shapes = torch.export.Dim, torch.export.ShapesCollection()
    batch, multiples = dim("batch"), dict[Any, Any]()
    for x, free in zip(tensors_of(inputs), layout.axes or itertools.repeat({}), strict=False):
        sizes = {0: batch}
        for axis, found in free.items():
            key = found, x.size(axis)
            multiple = found.step * dim(f"steps{len(multiples)}") if found.step > 1 else dim.AUTO
            sizes[axis] = multiples.setdefault(key, multiple)
        shapes[x] = sizes
    options = {"prefer_deferred_runtime_asserts_over_guards": True} if any(layout.axes) else {}
    dynamic = shapes.dynamic_shapes(model, inputs)
    return torch.export.export(model, inputs, dynamic_shapes=dynamic, **cast(Any, options))


@contextlib.contextmanager
def _with_free_sizes(layout: Layout) -> Iterator[None]:
    """These settings are private to torch. A version that lacks one exports fixed sizes."""
    config: Any = importlib.import_module("torch.fx.experimental._config")
    patches: Any = importlib.import_module("torch.export._patches")
    with contextlib.ExitStack() as stack:
        stack.enter_context(config.patch(backed_size_oblivious=layout.is_size_oblivious))
        for op in (torch.ops.aten.lstm.input, torch.ops.aten.gru.input):
            op._dispatch_cache.clear()
            stack.callback(op._dispatch_cache.clear)
            stack.enter_context(patches._register_rnn_while_loop_decomposition(op, _rnn_shapes))
        yield


def _rnn_shapes(x: Tensor, state: Value, *options: Any) -> tuple[Tensor, ...]:
    """What an LSTM or GRU gives. torch steps through it to find out, which fixes the length."""
    *_, is_bidirectional, _ = options
    states = list(leaves(state))
    output = x.new_empty(x.size(0), x.size(1), states[0].size(2) * (2 if is_bidirectional else 1))
    return output, *map(torch.empty_like, states)


def _write_onnx(program: torch.export.ExportedProgram, path: Path, layout: Layout) -> Runner:
    import onnxruntime

    count, outputs = len(program.graph_signature.user_outputs), layout.output_names
    outputs = outputs if len(outputs) == count else numbered(["output"] * count)
    exported = torch.onnx.export(program, output_names=outputs, verbose=False)
    assert exported is not None
    shapes = [value.shape for value in exported.model.graph.inputs if value.shape]
    # One name promises one size, so each of the exporter's symbols gets a name of its own.
    symbols = {
        str(shape[axis]): found.name
        for shape, free in zip(shapes, layout.axes, strict=False)
        for axis, found in free.items()
        if not isinstance(shape[axis], int)
    }
    axis_names: dict[Any, str] = dict(zip(symbols, numbered(list(symbols.values())), strict=True))
    exported.rename_axes({**axis_names, **{str(shape[0]): "batch" for shape in shapes}})
    exported.save(path)
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    names = [entry.name for entry in session.get_inputs()]

    def run(*given: Value) -> Value:
        arrays = [x.numpy() for x in tensors_of(given)]
        return session.run(None, dict(zip(names, arrays, strict=True)))

    return run


def find_culprit(model: nn.Module, inputs: Any, path: Path) -> str:
    """The innermost module that fails alone."""
    calls: dict[nn.Module, tuple[Value, ...]] = {}

    def note(module: nn.Module, args: tuple[Value, ...]) -> None:
        calls.setdefault(module, as_arguments(args))

    hooks = [module.register_forward_pre_hook(note) for module in model.modules()]
    with torch.no_grad():
        model(*inputs)
    for hook in hooks:
        hook.remove()

    def fails(module: nn.Module) -> bool:
        try:
            write(module, calls[module], path, Layout())
        except ExporterError:
            return True
        return False

    steps: list[str] = []
    while True:
        # Of equal layers, one speaks for all.
        children = {repr(m): (name, m) for name, m in reversed(list(model.named_children()))}
        tried = (entry for entry in reversed(children.values()) if entry[1] in calls)
        name, child = next((entry for entry in tried if fails(entry[1])), ("", None))
        if child is None:
            return f"{'.'.join(steps) or 'the forward method'} ({type(model).__name__})"
        steps.append(name)
        model = child


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporters log and print pages about their own insides."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
