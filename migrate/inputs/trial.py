"""One trial run of a model, and what its outcome says about the input."""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from migrate.errors import MigrateError
from migrate.inputs.meta import ShapesOnly
from migrate.shims.base import Criterion, Shim
from migrate.shims.values import Value, leaves
from migrate.support.python_source import plugin_place

# Lists can double at every layer, so a small file could ask for endless work.
MAX_VALUES = 100_000

# What a layer raises on an input that does not suit it.
INPUT_ERRORS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


class EndlessTables(MigrateError):
    pass


@dataclass
class Outcome:
    # Why it failed, naming the layer. None if it ran.
    failure: str | None = None
    is_in_plugin: bool = False
    layer_calls: int = 0
    largest_tensor: int = 0


def call(model: nn.Module, example: Value) -> Value:
    """Run from a fresh state. A criterion's example is `[input, target]`."""
    if isinstance(model, Shim):
        model.forget()
    return model(*example) if isinstance(model, Criterion) else model(example)


def count_values(layer: Shim, output: Value) -> int:
    count = sum(1 for _ in itertools.islice(leaves(output), MAX_VALUES + 1))
    if count > MAX_VALUES:
        raise EndlessTables(f"{layer.origin} gives a list of over {MAX_VALUES:,} tensors")
    return count


def trial_run(model: Shim, example: Value, *, strict: bool = False) -> Outcome:
    """Run on a real or meta example.

    `strict` also fails where a layer would fold surplus elements into the batch axis.
    """
    outcome, running = Outcome(), [model]

    def enter(layer: Shim, args: tuple[Value, ...]) -> None:
        running.append(layer)
        outcome.layer_calls += 1
        x, wanted = args[0], layer.sample_size
        if strict and wanted and isinstance(x, Tensor) and x.dim() > 1 and len(x):
            got = x.numel() // len(x)
            if got != wanted and not (x.dim() == 3 and x.size(-1) == wanted):
                raise ValueError(f"it needs {wanted} values per sample, and gets {got}")

    def leave(layer: Shim, _: Value, output: Value) -> None:
        running.pop()
        count_values(layer, output)
        counts = [value.numel() for value in leaves(output) if isinstance(value, Tensor)]
        outcome.largest_tensor = max([outcome.largest_tensor, *counts])

    shims = [module for module in model.modules() if isinstance(module, Shim)]
    hooks = [shim.register_forward_pre_hook(enter) for shim in shims]
    hooks += [shim.register_forward_hook(leave) for shim in shims]
    try:
        with torch.no_grad(), ShapesOnly():
            call(model, example)
    except INPUT_ERRORS as error:
        cause = str(error).partition("\n")[0]
        if (place := plugin_place(error)) is not None:
            if _is_misspelling(error):
                raise
            outcome.is_in_plugin, cause = True, f"{place}: {type(error).__name__}: {cause}"
        outcome.failure = f"{running[-1].origin}: {cause}"
    finally:
        for hook in hooks:
            hook.remove()
        model.forget()
    return outcome


def _is_misspelling(error: Exception) -> bool:
    """Whether it asks for an attribute that no input has."""
    name = error.name if isinstance(error, AttributeError) else None
    return name is not None and not hasattr(Tensor, name) and not hasattr(list, name)
