"""Drives every clamp and saturation of a model, however deep it lies.

A large input does not get past the first normalisation or tanh. So the output of each layer with
weights is scaled up, on both sides alike.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from migrate.numerics.tolerances import SAME_ACTIVATION

# Beyond the usual bounds: 1, 6, 20 and 255.
_PEAK = 1000
# An output that is all but zero stays so.
_MAX_GAIN = 1e6


class _Output(NamedTuple):
    layer: nn.Module
    size: int
    # Figures that do not depend on the order of the axes.
    statistics: tuple[float, ...]


def common_layers(
    old: nn.Module, run_old: Callable[[], Any], new: nn.Module, run_new: Callable[[], Any]
) -> set[nn.Module]:
    """The layers with weights, of both models, whose every output the other model gives too."""
    olds, unpaired = _outputs(old, run_old), defaultdict(list)
    for output in _outputs(new, run_new):
        unpaired[output.size].append(output)
    pairs, excluded = [], set()
    for output in olds:
        twin = next((other for other in unpaired[output.size] if _agree(output, other)), None)
        if twin is None:
            excluded.add(output.layer)
        else:
            unpaired[output.size].remove(twin)
            pairs.append({output.layer, twin.layer})
    excluded |= {output.layer for outputs in unpaired.values() for output in outputs}
    # A layer that is left alone in one call is so in all, and so are its twins.
    while tainted := [pair for pair in pairs if pair & excluded]:
        excluded = excluded.union(*tainted)
        pairs = [pair for pair in pairs if pair not in tainted]
    return set[nn.Module]().union(*pairs)


@contextmanager
def amplifying(layers: Iterable[nn.Module]) -> Iterator[None]:
    with _hooked(layers, _amplify):
        yield


def _amplify(_layer: nn.Module, _args: Any, y: Any) -> Any:
    if not _is_float(y):
        return y
    value = y.detach()
    gain = (_PEAK / value.nan_to_num(0, 0, 0).abs().max().double()).clamp(max=_MAX_GAIN)
    # The gradient passes unscaled, or it would overflow after a few layers.
    return value * gain + (y - value)


def _outputs(model: nn.Module, run: Callable[[], Any]) -> list[_Output]:
    outputs = []

    def note(layer: nn.Module, _args: Any, y: Any) -> None:
        if _is_float(y):
            statistics = (*y.aminmax(), y.abs().mean())
            outputs.append(_Output(layer, y.numel(), tuple(x.item() for x in statistics)))
        else:
            outputs.append(_Output(layer, 0, (math.nan,)))

    with _hooked(_layers_with_weights(model), note):
        run()
    return outputs


def _agree(first: _Output, second: _Output) -> bool:
    allowed = SAME_ACTIVATION * max(map(abs, first.statistics))
    pairs = zip(first.statistics, second.statistics, strict=True)
    return all(abs(a - b) <= allowed for a, b in pairs)


def _layers_with_weights(model: nn.Module) -> Iterator[nn.Module]:
    for name, layer in model.named_modules():
        is_leaf = all(child == "parametrizations" for child, _ in layer.named_children())
        has_weights = next(layer.parameters(), None) is not None
        is_scripted = isinstance(layer, torch.jit.ScriptModule)
        if name and is_leaf and has_weights and not is_scripted and "parametrizations" not in name:
            yield layer


def _is_float(y: Any) -> bool:
    return isinstance(y, Tensor) and y.is_floating_point() and y.numel() > 0 and not y.is_sparse


@contextmanager
def _hooked(layers: Iterable[nn.Module], hook: Callable[..., Any]) -> Iterator[None]:
    handles = [layer.register_forward_hook(hook) for layer in layers]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()
