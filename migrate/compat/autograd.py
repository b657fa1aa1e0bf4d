"""One forward pass, kept so that `backward` sees the same dropout masks and batch statistics."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from migrate.shims.values import Value, is_table, leaves, mapped


@dataclass(frozen=True)
class RecordedCall:
    input: Value
    output: Value


def untracked(value: Value) -> Value:
    """The same memory outside autograd, whose checks would refuse what Lua scripts do to it."""
    return mapped(lambda x: x.data if isinstance(x, Tensor) else x, value)


def record(
    root: nn.Module, layers: Iterable[nn.Module], x: Value, *target: Value
) -> dict[nn.Module, RecordedCall]:
    """Run `root`, and return the last call of each of `layers`."""
    calls: dict[nn.Module, RecordedCall] = {}

    def note(layer: nn.Module, arguments: tuple[Value, ...], output: Value) -> None:
        calls[layer] = RecordedCall(arguments[0], output)

    hooks = [layer.register_forward_hook(note) for layer in layers]
    try:
        with torch.inference_mode(False), torch.enable_grad():
            root(mapped(_tracked, x), *untracked(target))
    finally:
        for hook in hooks:
            hook.remove()
    return calls


def _tracked(x: Value) -> Value:
    if not isinstance(x, Tensor):
        return x
    return (x.clone() if x.is_inference() else x.data).requires_grad_(x.is_floating_point())


def is_same(first: Value, second: Value) -> bool:
    if is_table(first) and is_table(second):
        return len(first) == len(second) and all(map(is_same, first, second))
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        alike = (first.shape, first.dtype) == (second.shape, second.dtype)
        return alike and (first.is_set_to(second) or torch.equal(first, second))
    return type(first) is type(second) and bool(first == second)


def gradients(call: RecordedCall, grad_output: Value, wanted: Sequence[Value]) -> dict[int, Tensor]:
    """The gradient of each tensor in `wanted` that has one, by the tensor's id."""
    pairs = [pair for pair in _paired(call.output, grad_output) if _is_tracked(pair[0])]
    sources = list({id(x): x for x in leaves(wanted) if _is_tracked(x)}.values())
    if not pairs or not sources:
        return {}
    outputs, grads = zip(*pairs, strict=True)
    found = torch.autograd.grad(outputs, sources, grads, retain_graph=True, allow_unused=True)
    return {id(x): grad for x, grad in zip(sources, found, strict=True) if grad is not None}


def input_gradient(call: RecordedCall, found: dict[int, Tensor]) -> Value:
    def gradient(x: Value) -> Value:
        if not isinstance(x, Tensor):
            return 0
        return found[id(x)].contiguous() if id(x) in found else torch.zeros_like(x)

    return mapped(gradient, call.input)


def shared_tensors(calls: Iterable[RecordedCall], output: Value) -> set[int]:
    """The ids of tensors with several readers, whose gradient is the sum of all of theirs."""
    readers = Counter(map(id, leaves(output)))
    for call in calls:
        handed_on = set(map(id, leaves(call.output)))
        readers.update(id(x) for x in leaves(call.input) if id(x) not in handed_on)
    return {identity for identity, count in readers.items() if count > 1}


def _is_tracked(x: Value) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


def _paired(output: Value, gradient: Value) -> list[tuple[Value, Value]]:
    if is_table(output) != is_table(gradient) or (
        is_table(output) and len(output) != len(gradient)
    ):
        raise ValueError("gradOutput must be a tensor or a list like the output")
    if is_table(output):
        return [pair for parts in zip(output, gradient, strict=True) for pair in _paired(*parts)]
    if not isinstance(output, Tensor):
        return []
    if not isinstance(gradient, Tensor) or gradient.numel() != output.numel():
        raise ValueError(f"gradOutput must be a tensor of the output's shape, {list(output.shape)}")
    return [(output, gradient.data.reshape(output.shape))]
