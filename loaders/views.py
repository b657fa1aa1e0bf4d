"""Loaded tensors are views of a file: which are the same, and whether they are safe to copy."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from migrate.errors import MigrateError
from migrate.loaders.limits import EXPANSION_ALLOWANCE

# An expanded or overlapping tensor may have this many elements beyond those of its storage.
MAX_EXPANSION = 1 << 16
# Each view is written in full. Training and test splits of one storage, or tied weights, repeat it
# a few times; `expand` and `unfold` can repeat it without bound.
MAX_REPETITION = 8


def view_identity(tensor: Tensor) -> Any:
    """Equal for tensors that are the same elements of the same storage."""
    layout = tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()
    return (tensor.data_ptr(), *layout) if tensor.numel() else id(tensor)


def is_expanded(tensor: Tensor) -> bool:
    """Whether it has far more elements than its storage."""
    stored = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.numel() > stored + MAX_EXPANSION


class SizeBudget:
    """Refuses views that together claim far more bytes than their storages hold."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._storages: set[int] = set()
        self._stored = self._claimed = 0

    def add(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in self._storages:
                self._storages.add(storage.data_ptr())
                self._stored += storage.nbytes()
            self._claimed += tensor.numel() * tensor.element_size()
        if self._claimed > MAX_REPETITION * self._stored + EXPANSION_ALLOWANCE:
            raise MigrateError(
                f"{self._file}: refused, because its tensors claim {self._claimed:,} bytes but "
                f"store {self._stored:,}: they are expanded (stride 0) or overlap. If you trust "
                "the file, read it with `migrate.load`, which keeps them as views."
            )


def check_size(tensors: Iterable[Tensor], file: str) -> None:
    SizeBudget(file).add(tensors)
