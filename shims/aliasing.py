"""Torch7's aliasing, without changing any tensor.

In Torch7 an in-place layer changes what sibling branches see, and a module that runs twice has
one output buffer. Real mutation would break autograd, so layers are pure and containers run them
through a `Memory`, which swaps each outdated tensor for its successor. The converter's symbolic
values pass through the same code, so generated code needs no aliasing at all.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor, nn

from migrate.shims.base import Inline
from migrate.shims.values import Value, is_table, leaves

Reference = Callable[[], Tensor | None]


def weak_reference(tensor: Tensor) -> Reference:
    """Weak, so that activations are freed as usual. The compiler frees them by itself."""
    return (lambda: tensor) if torch.compiler.is_compiling() else weakref.ref(tensor)


def with_sharing(layer: nn.Module, sharing: str) -> nn.Module:
    """Tell `Memory` that in Torch7 this layer overwrote, viewed or sliced its input."""
    vars(layer)["sharing"] = sharing
    return layer


class Memory:
    """Which tensors of one forward pass Torch7 would have overwritten, and with what."""

    def __init__(self) -> None:
        # (old, new, keep the old shape). `new` is None if only a part was overwritten.
        self.outdated: list[tuple[Reference, Tensor | None, bool]] = []
        # (view, base, the view covers all of the base)
        self.views: list[tuple[Reference, Tensor, bool]] = []
        self.last_outputs: dict[int, Reference] = {}

    def run(self, layer: nn.Module, x: Value) -> Value:
        x = self.current(x)
        if isinstance(layer, Container):
            return layer(x, self)
        y = layer(x)
        sharing = getattr(layer, "sharing", "copies")
        first = x[0] if is_table(x) and len(x) else x
        if sharing == "overwrites":
            if is_table(x) and any(self.base(item) is self.base(first) for item in list(x)[2:]):
                raise ValueError("an in-place layer reads the tensor that it is overwriting")
            if y is not first:
                self.overwrite(first, y)
        elif sharing == "copies":
            y = self.buffered(layer, y.view_as(y) if y is first and hasattr(y, "dim") else y)
        elif hasattr(x, "dim") and y is not x:
            self.views = [entry for entry in self.views if entry[0]() is not None]
            self.views += [(weak_reference(view), x, sharing == "views") for view in leaves(y)]
        return y

    def base(self, x: Tensor) -> Tensor:
        """The tensor of which `x` is a whole view, or `x`."""
        for reference, base, whole in reversed(self.views):
            if whole and reference() is x:
                x = base
        return x

    def buffered(self, layer: nn.Module, y: Value) -> Value:
        """Note that `y` went into the layer's one output buffer."""
        if hasattr(y, "dim"):
            previous = self.last_outputs[id(layer)]() if id(layer) in self.last_outputs else None
            if previous is not None and previous is not y:
                self.replace(previous, y, reshape=False)
            self.last_outputs[id(layer)] = weak_reference(y)
        return y

    def replace(self, old: Tensor, new: Tensor | None, reshape: bool) -> None:
        self.outdated = [entry for entry in self.outdated if entry[0]() is not None]
        self.outdated.append((weak_reference(old), new, reshape))

    def overwrite(self, old: Tensor, new: Tensor | None, reshape: bool = False) -> None:
        if any(reference() is old for reference, _, _ in self.outdated):
            return
        self.replace(old, new, reshape)
        for reference, base, whole in self.views:
            view = reference()
            if view is old:
                self.overwrite(base, new if whole else None, reshape=True)
            # Slices of one tensor do not touch each other.
            elif view is not None and base is old and (whole or new is not None):
                self.overwrite(view, new if whole else None, reshape=True)

    def current(self, x: Value) -> Value:
        """What Torch7 would now find in `x`."""
        if not self.outdated:
            return x
        if is_table(x):
            items = [self.current(item) for item in x]
            return x if all(new is old for new, old in zip(items, x, strict=True)) else items
        for reference, new, reshape in self.outdated:
            if reference() is not x:
                continue
            if new is None:
                raise ValueError("an in-place layer changed part of a tensor that is read later")
            if reshape:
                base = self.current(new)
                view = base.reshape_as(x)
                self.views.append((weak_reference(view), base, True))
                return view
            x = new
        return x


class Container(Inline):
    """Runs child layers through a `Memory`. Children are indexed from 0."""

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        for index, layer in enumerate(layers):
            self.add_module(str(index), layer)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[nn.Module]:
        return iter([layer for layer in self._modules.values() if layer is not None])

    def __getitem__(self, index: int) -> nn.Module:
        return list(self)[index]

    def __setitem__(self, index: int, layer: nn.Module) -> None:
        self.add_module(list(self._modules)[index], layer)

    def forward(self, x: Value, memory: Memory | None = None) -> Value:
        memory = Memory() if memory is None else memory
        return memory.current(self.compute(x, memory))

    def compute(self, x: Value, memory: Memory) -> Value:
        raise NotImplementedError
