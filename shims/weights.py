"""Turns views of a file into parameters: ties stay tied, and a flat storage comes apart."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise

import torch
from torch import Tensor, nn

from migrate.loaders.tensors import last_offset
from migrate.loaders.views import SizeBudget
from migrate.shims.fields import Unsupported

# Address, type, and the size and stride of each run of axes. Equal for the same elements in the
# same order, whatever the shape.
Layout = tuple[int, torch.dtype, tuple[tuple[int, int], ...]]


def _layout(tensor: Tensor) -> Layout:
    runs: list[tuple[int, int]] = []
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        if size > 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = (runs[-1][0] * size, stride)
        elif size > 1:
            runs.append((size, stride))
    return tensor.data_ptr(), tensor.dtype, tuple(runs)


def byte_range(tensor: Tensor) -> tuple[int, int]:
    """The address of a tensor's first element, and the one after its last."""
    reach = last_offset(tensor.shape, tensor.stride())
    return tensor.data_ptr(), tensor.data_ptr() + (reach + 1) * tensor.element_size()


@dataclass(eq=False)
class _Reader:
    """One layer: the tensors that it read, and the parameters that it made of them."""

    place: str
    read: list[Tensor] = field(default_factory=list)
    made: list[tuple[str, Tensor]] = field(default_factory=list)
    tied: bool = False


class Weights:
    def __init__(self, dtype: torch.dtype, file: str) -> None:
        self.dtype = dtype
        self._budget = SizeBudget(file)
        self.saved_types: set[torch.dtype] = set()
        # Sources are kept so that their addresses stay theirs.
        self._assigned: dict[Layout, tuple[Tensor, Tensor]] = {}
        self._filled: dict[int, Tensor] = {}
        # What `from_lua` gave for each parameter and buffer.
        self.origins: dict[Tensor, Tensor] = {}
        self._first_reader: dict[Layout, _Reader] = {}
        self._readers: list[_Reader] = []
        self._open: list[_Reader] = []

    @contextmanager
    def reading(self, place: str) -> Iterator[None]:
        self._open.append(_Reader(place))
        try:
            yield
        finally:
            self._readers.append(self._open.pop())

    def note_read(self, tensor: Tensor) -> None:
        self._open[-1].read.append(tensor)
        if _layout(tensor) not in self._first_reader:
            self._first_reader[_layout(tensor)] = self._open[-1]
            self._budget.add([tensor])

    def knows_transpose(self, matrix: Tensor) -> bool:
        return _layout(matrix) not in self._assigned and _layout(matrix.t()) in self._assigned

    def is_filled(self, tensor: Tensor) -> bool:
        return id(tensor) in self._filled

    def assign(self, module: nn.Module, name: str, source: Tensor) -> None:
        slot = getattr(module, name, None)
        if not isinstance(slot, Tensor) or slot.numel() != source.numel():
            wanted = list(slot.shape) if isinstance(slot, Tensor) else "none"
            raise Unsupported(f"{name!r} has shape {list(source.shape)}; its fields ask {wanted}")
        trainable = isinstance(slot, nn.Parameter)
        if slot.is_floating_point() and source.is_floating_point():
            self.saved_types.add(torch.promote_types(source.dtype, torch.float32))
        tensor = self._twin(name, source, slot)
        if tensor is None:
            tensor = source.reshape(slot.shape).detach()
            if not (slot.is_floating_point() and source.is_floating_point()):
                tensor = tensor.to(slot.dtype)
            if trainable:
                tensor = nn.Parameter(tensor, slot.requires_grad)
            self._assigned[_layout(source)] = source, tensor
            self._filled[id(tensor)] = tensor
            self.origins[tensor] = source
        else:
            self._open[-1].tied = True
        if trainable:
            self._open[-1].made.append((name, tensor))
        setattr(module, name, tensor)

    def _twin(self, name: str, source: Tensor, slot: Tensor) -> Tensor | None:
        """The tensor that an earlier layer made of the same memory."""
        _, twin = self._assigned.get(_layout(source), (None, None))
        if twin is not None and type(twin) is type(slot):
            if twin.shape == slot.shape:
                return twin
            if isinstance(slot, nn.Parameter):
                raise Unsupported(f"{name!r} is tied to a parameter of another shape")
        # A rearranged copy has no address to go by: compare it with those of the same sources.
        reader = self._open[-1]
        storage = source.untyped_storage().data_ptr()
        if any(tensor.untyped_storage().data_ptr() == storage for tensor in reader.read):
            return None
        for earlier in {self._first_reader[_layout(tensor)] for tensor in reader.read} - {reader}:
            for made_name, made in earlier.made:
                alike = made_name == name and made.shape == slot.shape and made.requires_grad
                if alike and torch.equal(made, source.reshape(slot.shape).to(made.dtype)):
                    return made
        return None

    def broken_ties(self) -> Iterator[tuple[str, str]]:
        """Pairs of layers whose parameters overlap in the file without being tied here."""
        spans = sorted(
            (
                (*byte_range(tensor), tensor.is_contiguous(), reader)
                for reader in self._readers
                for tensor in reader.read
                if reader.made and tensor.is_floating_point()
            ),
            key=lambda span: span[:2],
        )
        for (start, end, dense, first), (after, last, dense_too, second) in pairwise(spans):
            same = (start, end) == (after, last)
            kept = same and (first.tied or second.tied)
            if after < end and (same or dense or dense_too) and first is not second and not kept:
                yield first.place, second.place

    def settle(self, *, copy: bool) -> None:
        """Give every tensor the model's type and, with `copy`, aligned memory of its own."""
        for tensor in self._filled.values():
            dtype = self.dtype if tensor.is_floating_point() else tensor.dtype
            tensor.data = tensor.data.to(dtype, copy=copy).contiguous()
