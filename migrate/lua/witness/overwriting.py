"""Finds out whether the Lua depends on what other code puts into its output, or its gradients."""

from contextlib import suppress

import torch
from torch import Tensor

from migrate.errors import NoBackward
from migrate.lua.hosted import Hosted
from migrate.lua.sandbox.process import LuaRejects
from migrate.lua.witness.originals import OriginalLayer
from migrate.lua.witness.outcomes import BackwardFails, run
from migrate.lua.witness.probes import Arguments, Call, is_float
from migrate.shims.values import leaves, mapped

# It is above any bound at which an author would clip.
_LARGE_SUM = 1e6
# These block the gradient wherever they change a value.
_MASKING = ("ReLU", "Threshold", "ReLU6", "HardTanh", "Clamp")
# These put the old values back in their backward pass.
_RESTORING = ("MulConstant", "AddConstant")


def is_misled(original: OriginalLayer, arguments: Arguments, overwriter: str) -> bool:
    """Whether a write by a layer of this class changes a gradient, or the next call's output."""
    kind = overwriter.partition(".")[2]
    for training in (False, True):
        with suppress(LuaRejects), torch.random.fork_rng(devices=[]):
            usual, changed = (
                _results(original, arguments, kind, training, x) for x in (False, True)
            )
            if not all(map(_is_same, usual, changed)):
                return True
    return False


def replaces_sums(original: OriginalLayer, arguments: Arguments) -> bool:
    """Whether backward does more to the sums of the weights' gradients than add to them."""
    found = []
    for start in (0, _LARGE_SUM) if original.parameters else ():
        layer = original.fresh()
        assert isinstance(layer, Hosted)
        layer.sums_start_at = start
        with suppress(LuaRejects, BackwardFails):
            grads = run(layer, Call(arguments, training=True)).parameter_grads
            found.append([grad for grad in grads if grad is not None])
    if len(found) < 2:
        return False
    pairs = zip(*found, strict=False)
    return not all(torch.allclose(a, b, atol=1e-6, equal_nan=True) for a, b in pairs)


def _is_same(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and torch.allclose(a, b, rtol=0, atol=0, equal_nan=True)


def _results(
    original: OriginalLayer, arguments: Arguments, kind: str, training: bool, writes: bool
) -> list[Tensor]:
    """The gradients of one call and the output of the next. Every other element is overwritten."""
    torch.default_generator.manual_seed(0)
    layer = original.fresh().train(training)
    assert isinstance(layer, Hosted)
    x = mapped(lambda y: y.detach().requires_grad_() if is_float(y) else y, arguments[0])
    outputs = list(leaves(layer(x)))
    spared = [torch.arange(y.numel()).view(y.shape) % 2 == 0 for y in outputs]
    pairs = list(zip(outputs, spared, strict=True))
    written = [y.detach() + ~kept * writes for y, kept in pairs]
    if kind not in _RESTORING:
        layer.remote.ask("overwrite", written)
    totals = [(y * kept if kind in _MASKING else y).sum() for y, kept in pairs if y.requires_grad]
    with suppress(NoBackward):
        torch.autograd.backward(totals)
    grads = [getattr(leaf, "grad", None) for leaf in (*leaves(x), *layer.parameters())]
    layer.remote.ask("overwrite", written)
    return [*(grad for grad in grads if grad is not None), *leaves(layer(arguments[0]))]
