"""Tensors that wait on disk, so that a check holds only one side's activations at a time."""

import ctypes
import math
import platform
import tempfile
import threading
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.weak import WeakIdKeyDictionary

_KEPT_IN_MEMORY = 1 << 24
_TRIM_EVERY = 1 << 27
_SKETCH_SIZE = 8
# A prime, so that no axis of a tensor lines up with it.
_PERIOD = 1021
_ROWS_AT_ONCE = 256


class Stored:
    """A tensor that is read anew each time it is needed. The reader owns what it gets."""

    def __init__(self, load: Callable[[], Tensor], shape: torch.Size) -> None:
        self.load = load
        self.shape = shape

    @classmethod
    def of(cls, tensor: Tensor) -> "Stored":
        return cls(tensor.detach().clone, tensor.shape)

    @cached_property
    def sketch(self) -> Tensor:
        return sketch_of(self.load())


class TensorStore:
    """A temporary file of tensors."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY)  # noqa: SIM115 (see close)
        # On a GPU, the backward pass has its own thread.
        self._lock = threading.Lock()
        self._traffic = 0

    def keep(self, tensor: Tensor) -> Stored:
        dense = (tensor.to_dense() if tensor.is_sparse else tensor).detach().cpu().contiguous()
        with self._lock:
            offset = self._file.seek(0, 2)
            self._note_traffic(self._file.write(_bytes_of(dense)))
        return Stored(partial(self._read, offset, dense.shape, dense.dtype), dense.shape)

    def close(self) -> None:
        self._file.close()

    def _read(self, offset: int, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        tensor = torch.empty(shape, dtype=dtype)
        target = _bytes_of(tensor)
        with self._lock:
            self._file.seek(offset)
            for start in range(0, len(target), _KEPT_IN_MEMORY):
                part = target[start : start + _KEPT_IN_MEMORY]
                part[:] = self._file.read(len(part))
            self._note_traffic(len(target))
        return tensor

    def _note_traffic(self, size: int) -> None:
        self._traffic += size
        if self._traffic > _TRIM_EVERY:
            self._traffic = 0
            _return_free_memory()


def _return_free_memory() -> None:
    """glibc keeps the holes that short-lived tensors leave, which would triple the footprint."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class Reloading(saved_tensors_hooks):
    """Lets autograd drop the tensors that can be read again when the backward pass needs them."""

    def __init__(self) -> None:
        self._loaders = loaders = WeakIdKeyDictionary()

        def pack(tensor: Tensor) -> Any:
            version, load = loaders.get(tensor, (None, None))
            if version == tensor._version:
                return load, tensor.device, tensor.dtype
            return tensor.detach()

        def unpack(packed: Any) -> Tensor:
            return (
                packed if isinstance(packed, Tensor) else packed[0]().to(*packed[1:]).contiguous()
            )

        super().__init__(pack, unpack)

    def offer(self, tensor: Tensor, load: Callable[[], Tensor]) -> None:
        if tensor.is_contiguous():
            self._loaders[tensor] = tensor._version, load


def _bytes_of(tensor: Tensor) -> memoryview:
    flat = tensor.as_strided((tensor.numel(),), (1,))
    return flat.view(torch.uint8).numpy().data


def sketch_of(tensor: Tensor) -> Tensor:
    """A few fixed random projections. Tensors are about as far apart as their sketches.

    It depends on the order of the elements, but not on the shape.
    """
    flat = tensor.detach().reshape(-1)
    folded = torch.zeros(_PERIOD, dtype=torch.float64)
    for index, part in enumerate(flat.split(_PERIOD * _ROWS_AT_ONCE)):
        finite = part.cpu().double().nan_to_num(0.5, 1.5, -1.5)
        rows = torch.nn.functional.pad(finite, (0, -len(part) % _PERIOD)).view(-1, _PERIOD)
        numbers = torch.arange(len(rows), dtype=torch.float64) + index * _ROWS_AT_ONCE
        folded += (numbers.square() * math.e).cos() @ rows
    return folded @ _projections()


def sketch_distances(sketches: Tensor, sketch: Tensor) -> Tensor:
    """The relative distance to each row of `sketches`."""
    gaps: Tensor = (sketches - sketch).norm(dim=-1)
    return gaps.div(sketches.norm(dim=-1).clamp(min=1e-300))


@cache
def _projections() -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randn(_PERIOD, _SKETCH_SIZE, generator=generator, dtype=torch.float64)
