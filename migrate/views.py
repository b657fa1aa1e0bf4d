"""Loaded tensors are views of a file: which are the same, and whether they are safe to copy."""

from collections.abc import Collection
from typing import Any

from torch import Tensor

from migrate.errors import MigrateError
from migrate.loaders.limits import EXPANSION_ALLOWANCE
from migrate.shims.fields import MAX_EXPANSION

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


def check_size(tensors: Collection[Tensor], file: str) -> None:
    storages = (tensor.untyped_storage() for tensor in tensors)
    stored = sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
    claimed = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
    if claimed > MAX_REPETITION * stored + EXPANSION_ALLOWANCE:
        raise MigrateError(
            f"{file}: refused, because its tensors claim {claimed:,} bytes but store {stored:,}: "
            "they are expanded (stride 0) or overlap. If you trust the file, read it with "
            "`migrate.load`, which keeps them as views."
        )
