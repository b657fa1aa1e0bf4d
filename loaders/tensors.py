"""Tensors over the bytes of a file, with every size checked first."""

import math
import sys
from collections.abc import Sequence

import torch

from migrate.loaders.content import Content
from migrate.loaders.errors import CutShort, Damaged
from migrate.loaders.limits import MAX_DIMENSIONS

# The part of a class name that gives its element type, in Torch7 and in PyTorch.
ELEMENT_TYPES = {
    "Byte": torch.uint8,
    "Char": torch.int8,
    "Short": torch.int16,
    "Int": torch.int32,
    "Long": torch.int64,
    "Half": torch.float16,
    "Float": torch.float32,
    "Double": torch.float64,
}

_INT64_MAX = 2**63 - 1
_STORAGE_MARK = "_is_torch7_storage"
# Most storages start at an offset that is misaligned for their type. Small ones are copied;
# copying the large ones too would undo the mapping.
_ALIGN_UP_TO_BYTES = 2**16


def empty(dtype: torch.dtype) -> torch.Tensor:
    """On the CPU, whatever default device the caller has set."""
    return torch.empty(0, dtype=dtype, device="cpu")


def mark_as_storage(tensor: torch.Tensor) -> torch.Tensor:
    """Note that a 1-D tensor stands for a storage, so that `save` writes it as one."""
    setattr(tensor, _STORAGE_MARK, True)
    return tensor


def is_storage(tensor: torch.Tensor) -> bool:
    return hasattr(tensor, _STORAGE_MARK) and tensor.dim() == 1


def check_room(content: Content, start: int, count: int, item_size: int) -> None:
    """Refuse a storage that claims more elements than the rest of the file can hold."""
    if count < 0:
        raise Damaged(f"the storage at byte {start} has a negative length, {count}")
    room = max(len(content) - start, 0) // item_size
    if count > room:
        raise CutShort(len(content), f"where a storage declares {count} elements and {room} remain")


def elements_at(
    content: Content, start: int, count: int, dtype: torch.dtype, byte_order: str = "little"
) -> torch.Tensor:
    """`count` elements of the content as a 1-D tensor with a storage of its own."""
    item_size = dtype.itemsize
    check_room(content, start, count, item_size)
    if count == 0:
        return empty(dtype)
    size = count * item_size
    if byte_order != sys.byteorder:
        width = item_size // 2 if dtype.is_complex else item_size
        raw = torch.frombuffer(content, dtype=torch.uint8, count=size, offset=start)
        return raw.view(-1, width).flip(1).view(-1).view(dtype)
    if size <= _ALIGN_UP_TO_BYTES or (start % item_size and isinstance(content, bytearray)):
        return torch.frombuffer(bytearray(memoryview(content)[start : start + size]), dtype=dtype)
    return torch.frombuffer(content, dtype=dtype, count=count, offset=start)


def view_of(
    storage: torch.Tensor, offset: int, sizes: Sequence[int], strides: Sequence[int]
) -> torch.Tensor:
    """A view of a 1-D tensor. Torch7 checks no bounds, so its files can leave their storage."""
    if len(sizes) != len(strides) or len(sizes) > MAX_DIMENSIONS:
        raise Damaged(f"a tensor has {len(sizes)} sizes and {len(strides)} strides")
    numbers = (offset, *sizes, *strides)
    if min(numbers) < 0:
        raise Damaged(f"{_describe(offset, sizes, strides)} has a negative size, stride or offset")
    if max(numbers) > _INT64_MAX or math.prod(filter(None, sizes)) > _INT64_MAX // 16:
        raise Damaged(f"{_describe(offset, sizes, strides)} is larger than any tensor can be")
    if 0 in sizes:
        return storage.new_empty(sizes)
    last = offset - sum(strides) + sum(map(int.__mul__, sizes, strides))
    if last >= storage.numel():
        raise Damaged(
            f"{_describe(offset, sizes, strides)} reaches outside its storage of "
            f"{storage.numel()} elements"
        )
    return storage.as_strided(sizes, strides, storage.storage_offset() + offset)


def _describe(offset: int, sizes: Sequence[int], strides: Sequence[int]) -> str:
    return f"a tensor of shape {list(sizes)}, strides {list(strides)} and offset {offset}"


def last_offset(sizes: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements a tensor's last element lies behind its first, in their storage."""
    return sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
