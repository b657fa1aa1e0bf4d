"""`--export`: writes the converted model as a pt2 or ONNX file with a dynamic batch size."""

import contextlib
import importlib.util
import io
import logging
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from migrate.conversion.ir.layers import CannotConvert
from migrate.conversion.output.verify import Expectation, as_arguments, verify
from migrate.conversion.report import Verification
from migrate.inputs.trial import INPUT_ERRORS
from migrate.numerics.seeding import seeded
from migrate.shims.values import Value, leaves, mapped

# A batch of one would be baked in. Verifying at another size shows that this one is not.
TRACED_BATCH, VERIFIED_BATCH = 2, 3

Runner = Callable[..., Value]
Exporter = Callable[[nn.Module, tuple[Value, ...], Path], Runner]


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


def export(model: nn.Module, example: Value, path: Path) -> Verification:
    """The suffix of `path` gives the format."""
    if hasattr(model, "forget"):
        raise CannotConvert(
            "the model keeps state between calls, which an exported graph cannot do. "
            "Convert it without --export."
        )
    try:
        traced, other = (_with_batch(example, size) for size in (TRACED_BATCH, VERIFIED_BATCH))
        with seeded(), torch.no_grad():
            expectation = Expectation(other, model(*as_arguments(other)))
    except INPUT_ERRORS:
        raise CannotConvert(
            "--export needs inputs whose first axis is the batch, and this model does not run "
            "at other sizes of that axis. Give a batch of two with --input-shape."
        ) from None
    exporter = _export_onnx if path.suffix == ".onnx" else _export_pt2
    try:
        with _quietly():
            run = exporter(model, as_arguments(traced), path)
    except OSError:
        raise
    except Exception as error:
        with _quietly():
            culprit = _find_culprit(model, as_arguments(traced), exporter, path)
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise CannotConvert(
            f"the {path.suffix[1:]} exporter cannot handle {culprit}: {cause}. "
            "Convert it without this --export."
        ) from None
    return verify(path.name, run, expectation, "model.py")


def _with_batch(value: Value, size: int) -> Value:
    return mapped(lambda x: x[torch.arange(size) % len(x)] if isinstance(x, Tensor) else x, value)


def _program(model: nn.Module, inputs: tuple[Value, ...]) -> torch.export.ExportedProgram:
    shapes, batch = torch.export.ShapesCollection(), torch.export.Dim("batch")
    for x in leaves(inputs):
        if isinstance(x, Tensor):
            shapes[x] = {0: batch}
    return torch.export.export(model, inputs, dynamic_shapes=shapes.dynamic_shapes(model, inputs))


def _export_pt2(model: nn.Module, inputs: tuple[Value, ...], path: Path) -> Runner:
    torch.export.save(_program(model, inputs), path)
    return torch.export.load(path).module()


def _export_onnx(model: nn.Module, inputs: tuple[Value, ...], path: Path) -> Runner:
    import onnxruntime

    exported = torch.onnx.export(_program(model, inputs), verbose=False)
    assert exported is not None
    shapes = [value.shape for value in exported.model.graph.inputs if value.shape]
    exported.rename_axes({str(shape[0]): "batch" for shape in shapes})
    exported.save(path)
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    names = [entry.name for entry in session.get_inputs()]

    def run(*given: Value) -> Value:
        arrays = [x.numpy() for x in leaves(given) if isinstance(x, Tensor)]
        return session.run(None, dict(zip(names, arrays, strict=True)))

    return run


def _find_culprit(model: nn.Module, inputs: Any, exporter: Exporter, path: Path) -> str:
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
            exporter(module, calls[module], path)
        except Exception:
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
