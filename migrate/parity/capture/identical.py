"""Tells in two plain passes whether the sides give the very same bits in every layer.

They usually do where the port runs on the old side's kernels. Nothing then needs to be paired.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from migrate.parity.capture.fingerprints import digest_of
from migrate.parity.capture.nested import tensors_in, with_tensors
from migrate.parity.capture.runner import Side, Variant
from migrate.parity.capture.trace import Inputs
from migrate.parity.capture.tracer import inner_modules, reachable_modules


@dataclass
class _Digests:
    # The model's outputs and input gradients, in order and with their shapes.
    ends: list[tuple[torch.Size, bytes]] = field(default_factory=list)
    # Parameter gradients and buffers, sorted, since the sides name and order them differently.
    weights: list[bytes] = field(default_factory=list)
    layers: set[bytes] = field(default_factory=set)
    is_finite: bool = False


def are_identical(old: Side, new: Side, inputs: Inputs) -> bool:
    """False proves nothing. The full comparison then says what differs, or who failed."""
    try:
        wanted, got = _digests(old, inputs), _digests(new, inputs)
    except Exception:
        # Either side may be the user's code, and may reject the input in any way.
        return False
    # The layers count too, since a saturated output would hide them.
    return (
        wanted.is_finite
        and (got.ends, got.weights) == (wanted.ends, wanted.weights)
        and got.layers <= wanted.layers
    )


def _digests(side: Side, inputs: Inputs) -> _Digests:
    found, model, variant = _Digests(), side.module, Variant()

    def note(_layer: nn.Module, _args: Any, output: Any) -> None:
        found.layers.update(map(digest_of, tensors_in(output)))

    layers = [layer for layer in reachable_modules(model) if not inner_modules(layer)]
    hooks = [
        layer.register_forward_hook(note)
        for layer in layers
        if not isinstance(layer, torch.jit.ScriptModule)
    ]
    try:
        with side.running(inputs.train, variant), torch.enable_grad():
            leaves = [side.placed(x) for x in tensors_in(inputs.input)]
            floats = [x.requires_grad_() for x in leaves if x.is_floating_point()]
            given = with_tensors(inputs.input, [x.clone() for x in leaves])
            outputs = tensors_in(side.call(given, inputs, variant))
            generator = torch.Generator().manual_seed(1)
            ends = [y for y in outputs if y.requires_grad]
            seeds = [torch.randn(y.shape, generator=generator).to(y) for y in ends]
            trained = [p for p in model.parameters() if p.requires_grad]
            gradients = torch.autograd.grad(ends, floats + trained, seeds, materialize_grads=True)
            buffers = [x for x in model.buffers() if x.is_floating_point()]
            found.weights = sorted(map(digest_of, [*gradients[len(floats) :], *buffers]))
    finally:
        for hook in hooks:
            hook.remove()
    found.ends = [(x.shape, digest_of(x)) for x in (*outputs, *gradients[: len(floats)])]
    found.is_finite = all(y.isfinite().all() for y in outputs)
    return found
