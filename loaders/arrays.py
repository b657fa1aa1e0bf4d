"""NumPy arrays as tensors, with arrays that share memory on one storage."""

from typing import Any, TypeAlias

import numpy as np
import torch

from migrate.loaders.errors import Fault
from migrate.loaders.tensors import view_of

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


class ArrayViews:
    def __init__(self) -> None:
        # By the id of the array that owns the memory, which is kept so that its id stays its own.
        self._storages: dict[int, tuple[Array, torch.Tensor]] = {}

    def tensor(self, array: Array) -> torch.Tensor:
        if isinstance(array, np.ma.MaskedArray):
            raise Fault("a masked array has no tensor form. Pass its .filled() or its .data.")
        if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
            raise Fault(f"an array of {array.dtype} has no tensor form. Pass its .tolist().")
        owner = _owner(array)
        item_size = array.itemsize
        offset = _address(array) - _address(owner)
        if not _can_share(owner, array) or any(n % item_size for n in (offset, *array.strides)):
            return torch.from_numpy(np.array(array, array.dtype.newbyteorder("="), order="C"))
        if id(owner) not in self._storages:
            self._storages[id(owner)] = owner, torch.from_numpy(np.asarray(owner).ravel("K"))
        strides = [stride // item_size for stride in array.strides]
        # torchfile makes views that leave a storage which was cut short; view_of refuses them.
        return view_of(self._storages[id(owner)][1], offset // item_size, array.shape, strides)


def _owner(array: Array) -> Array:
    """The last array in the chain of bases. `as_strided` puts an object of its own between."""
    owner, link = array, array.base
    while link is not None:
        owner = link if isinstance(link, np.ndarray) else owner
        link = getattr(link, "base", None)
    return owner


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _can_share(owner: Array, array: Array) -> bool:
    return (
        array.size > 0
        and owner.dtype == array.dtype
        and owner.dtype.isnative
        and owner.flags.writeable
        and (owner.flags.c_contiguous or owner.flags.f_contiguous)
        and min(array.strides, default=0) >= 0
    )
