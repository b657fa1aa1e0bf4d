"""Finds the inputs that the author's Lua reads as ids, by trying values on it.

A shim says what it expects, and a Lua layer does not. It may hand its input to an nn.LookupTable,
or index a tensor of its own with it.
"""

import torch
from torch import Tensor

from migrate.inputs.trial import INPUT_ERRORS, call
from migrate.numerics.seeding import seeded
from migrate.shims.base import Shim
from migrate.shims.input_hints import Expected, InputHint, item_of
from migrate.shims.values import Value, is_table, leaves, mapped

# float32 holds every whole number up to this one.
_MAX_ID = 1 << 24


def outputs_of(model: Shim, value: Value) -> list[Tensor] | None:
    """What the model gives for real tensors, or None if it rejects them."""
    try:
        with seeded(), torch.no_grad():
            return [torch.as_tensor(y) for y in leaves(call(model, value))]
    except INPUT_ERRORS:
        return None
    finally:
        model.forget()


def with_ids(model: Shim, shapes: Value, hint: InputHint) -> tuple[Value, InputHint]:
    """These meta tensors and their hint, with the type and the range of those that hold ids."""
    tensors = [x for x in leaves(shapes) if isinstance(x, Tensor)]
    # Lua that indexes with its input takes only a LongTensor.
    guesses = [set[Tensor](), *({x} for x in tensors), set(tensors)]
    for whole in guesses:
        if (trials := _Trials(model, shapes, whole)).on_ones() is not None:
            break
    else:
        return shapes, hint
    highest = {x: found for x in tensors if (found := trials.highest_id(x))}
    if _Trials(model, shapes, whole | set(highest)).on_ones() is not None:
        whole = whole | set(highest)

    def hinted(x: Value, old: InputHint) -> InputHint:
        if is_table(x):
            return [hinted(item, item_of(old, index)) for index, item in enumerate(x)]
        return Expected(ids=highest[x]) if x in highest else old

    return mapped(lambda x: x.long() if x in whole else x, shapes), hinted(shapes, hint)


class _Trials:
    """Runs the model on ones. The tensors in `whole` are given as LongTensors."""

    def __init__(self, model: Shim, shapes: Value, whole: set[Tensor]) -> None:
        self.model = model
        self.shapes = shapes
        self.whole = whole

    def on_ones(self, but: Tensor | None = None, number: float = 1) -> list[Tensor] | None:
        """The outputs when the tensor `but` holds `number`, or None if that is rejected."""

        def filled(x: Value) -> Value:
            if not isinstance(x, Tensor):
                return x
            dtype = torch.long if x in self.whole else x.dtype
            return torch.full(x.shape, number if x is but else 1, dtype=dtype)

        return outputs_of(self.model, mapped(filled, self.shapes))

    def highest_id(self, x: Tensor) -> int | None:
        """None if `x` holds no ids: if it may be of any size, or if its fractions matter."""
        taken, rejected = 1, 2
        while self.on_ones(x, rejected) is not None:
            if rejected >= _MAX_ID:
                return None
            taken, rejected = rejected, 2 * rejected
        while rejected - taken > 1:
            middle = (taken + rejected) // 2
            if self.on_ones(x, middle) is None:
                rejected = middle
            else:
                taken = middle
        return taken if taken > 1 and self._ignores_fractions(x) else None

    def _ignores_fractions(self, x: Tensor) -> bool:
        one, more = self.on_ones(), self.on_ones(x, 1.25)
        if one is None or more is None:
            return True
        return all(torch.equal(a, b) for a, b in zip(one, more, strict=False))
