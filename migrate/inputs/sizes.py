"""Other sizes that a model accepts, chosen so that its strided layers see other remainders.

A missing `ceil_mode`, or padding on the wrong side, shows only for some remainders of the size.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from migrate.inputs.examples import MAX_ELEMENTS, ExampleInput, hint_for_item
from migrate.inputs.trial import trial_run
from migrate.shims.base import Shim
from migrate.shims.input_hints import Expected, InputHint
from migrate.shims.layers.activations import PReLU
from migrate.shims.layers.reshaping import View
from migrate.shims.values import Value, is_table, leaves, mapped

# What is added to the free axes in turn, the most telling first. One below a power of two changes
# the remainder at every halving, and a model with a linear layer takes only a narrow range.
_CHANGES = [
    *((1, -1), (-31, -30), (31, 30), (-1, -2), (1, 2), (-7, -6), (7, 6), (15, 14), (-15, -14)),
    *((3, 2), (-3, -2), (1, 1), (-1, -1), (0, 1), (1, 0), (4, 8), (16, 32), (0, 64), (0, 256)),
]
# Factors and summands for `free_sizes`, in the order in which they are tried.
_ONE_AXIS = [(1, 21), *((1, 3 * 2**n) for n in range(1, 9)), (1, 1), (1, -1), (2, 0)]
_ALL_AXES = [(1, -13), (1, -8), (2, 0)]
_MAX_LAYER_CALLS = 6000
_MAX_SHORT_LENGTH = 12

Change = tuple[int, int]
# A layer, one of its strides, and what was left of an input's size.
Remainder = tuple[Shim, int, int]


@dataclass
class _Shapes:
    """What a trial run showed."""

    # The ranks of the tensors in each output of each layer.
    ranks: dict[Shim, set[tuple[int, ...]]]
    remainders: set[Remainder]
    # The views that changed the size of the first axis, and the PReLUs that took it for channels.
    folding: set[Shim]


class SizeSearch:
    def __init__(self, model: Shim, example: ExampleInput) -> None:
        self._model = model
        self._example = example
        self._calls_left = _MAX_LAYER_CALLS
        # A model that folds samples into its batch on purpose fails a strict run.
        self._strict = True
        self._base = self._trial(example.value)
        if self._base is None:
            self._strict = False
            self._base = self._trial(example.value)

    def changes(self, most: int) -> list[Change]:
        """Up to `most` changes of size. All but the first must add a remainder."""
        if self._base is None:
            return []
        covered, valid = set(self._base.remainders), dict[Change, set[Remainder]]()
        for change in _CHANGES:
            value = self.resized(change)
            if self._calls_left < 0 or any(not _gaps(covered | found) for found in valid.values()):
                break
            if _sizes(value) != _sizes(self._example.value) and (shapes := self._accepted(value)):
                valid[change] = shapes.remainders
        chosen: list[Change] = []
        while valid and len(chosen) < most:
            best = min(valid, key=lambda change: _gaps(covered | valid[change]))
            if chosen and _gaps(covered | valid[best]) == _gaps(covered):
                break
            chosen.append(best)
            covered |= valid.pop(best)
        return chosen

    def with_batch(self, change: Change, batch: int) -> Value:
        """The resized input with this batch size, or None if the model does not take it so."""
        value = self.resized(change, batch)
        is_other = _sizes(value) != _sizes(self.resized(change))
        return value if is_other and self._accepted(value) else None

    def shortest(self) -> Value:
        """The shortest sequences of ids that the model takes, or None if it has none shorter."""
        x = self._example.value
        if not isinstance(x, Tensor) or x.is_floating_point() or x.dim() != 2:
            return None
        values = (x[:, :length] for length in range(1, min(x.size(1), _MAX_SHORT_LENGTH)))
        return next((value for value in values if self._accepted(value)), None)

    def resized(self, change: Change, batch: int | None = None) -> Value:
        def resize(x: Value, hint: InputHint) -> Value:
            if is_table(x):
                return [resize(item, hint_for_item(hint, i)) for i, item in enumerate(x)]
            if not isinstance(x, Tensor):
                return x
            fixed = hint.shape if isinstance(hint, Expected) and hint.shape else (None,) * x.dim()
            if len(fixed) < x.dim():
                # The hint does not say which of the axes are free.
                fixed = (None, *x.shape[1:])
            fixed = fixed[-x.dim() :]
            sizes = list(x.shape)
            for turn, axis in enumerate(a for a in range(1, x.dim()) if fixed[a] is None):
                # Much smaller, and later layers would have one element left to work on.
                if 2 * (size := sizes[axis] + change[turn % 2]) > max(sizes[axis], 2):
                    sizes[axis] = size
            if batch is not None and fixed[0] is None:
                sizes[0] = batch
            return torch.empty(sizes, dtype=x.dtype, device="meta")

        return resize(self._example.value, self._example.hint)

    def accepts(self, value: Value) -> bool:
        return self._accepted(value) is not None

    def _accepted(self, value: Value) -> _Shapes | None:
        """Converted code may be written for the ranks and for the lengths of lists.

        `nn.View` changes the one for a batch of one, and `nn.SplitTable` the other with any size.
        Nor need it follow a view that folds a picture of the wrong size into the batch.
        """
        shapes = self._trial(value)
        if shapes is None or self._base is None or shapes.ranks != self._base.ranks:
            return None
        return shapes if shapes.folding <= self._base.folding else None

    def _trial(self, value: Value) -> _Shapes | None:
        shapes = _Shapes(defaultdict(set), set(), set())

        def note(layer: Shim, args: Any, output: Value) -> None:
            stride, x = vars(layer).get("stride"), args[0]
            shapes.ranks[layer].add(tuple(getattr(y, "ndim", 0) for y in leaves(output)))
            if isinstance(layer, View) and x.shape[:1] != output.shape[:1]:
                shapes.folding.add(layer)
            if isinstance(layer, PReLU) and layer.lacks_batch(x.shape):
                shapes.folding.add(layer)
            if isinstance(stride, int | tuple) and isinstance(x, Tensor):
                # Temporal layers have one stride, and their features last.
                strides = (stride, 1) if isinstance(stride, int) else stride
                axes = zip(reversed(strides), reversed(x.shape), strict=False)
                shapes.remainders.update((layer, s, size % s) for s, size in axes if s > 1)

        shims = [module for module in self._model.modules() if isinstance(module, Shim)]
        hooks = [shim.register_forward_hook(note) for shim in shims]
        try:
            outcome = trial_run(self._model, value, strict=self._strict)
        finally:
            for hook in hooks:
                hook.remove()
        self._calls_left -= outcome.layer_calls
        return shapes if not outcome.failure and outcome.largest_tensor <= MAX_ELEMENTS else None


def free_sizes(model: Shim, example: ExampleInput) -> list[Value]:
    """Other inputs that the model takes. Between them they vary each free axis but the first."""
    search, tensors = SizeSearch(model, example), _sizes(example.value)
    axes = {
        (axis, size) for shape in tensors for axis, size in enumerate(shape) if axis and size > 1
    }

    def accepted(group: set[tuple[int, int]], changes: list[tuple[int, int]]) -> Iterator[Value]:
        for factor, added in changes:

            def resize(x: Value, factor: int = factor, added: int = added) -> Value:
                if not isinstance(x, Tensor):
                    return x
                sizes = [
                    n * factor + added if (i, n) in group else n for i, n in enumerate(x.shape)
                ]
                return torch.empty([max(n, 1) for n in sizes], dtype=x.dtype, device="meta")

            if search.accepts(value := mapped(resize, example.value)):
                yield value

    found = [x for axis in sorted(axes) for x in islice(accepted({axis}, _ONE_AXIS), 1)]
    # The levels of a pyramid, or the sides of a square, change only together.
    spatial = {(axis, size) for axis, size in axes if axis > 1}
    return found + (list(islice(accepted(spatial, _ALL_AXES), 2)) if spatial else [])


def _gaps(remainders: set[Remainder]) -> int:
    """How many strides have met only one remainder."""
    seen = defaultdict(set)
    for layer, stride, remainder in remainders:
        seen[layer, stride].add(remainder)
    return sum(len(found) < 2 for found in seen.values())


def _sizes(value: Value) -> list[torch.Size]:
    return [x.shape for x in leaves(value) if isinstance(x, Tensor)]
