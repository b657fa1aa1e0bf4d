"""Tensors that wait on disk, so that a check holds only one side's activations at a time."""

import ctypes
import platform
import tempfile
import threading
from collections.abc import Callable
from functools import cached_property, partial
from typing import IO, Any, NoReturn

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.weak import WeakIdKeyDictionary

from migrate.parity.capture.fingerprints import (
    bytes_of,
    dense_on_cpu,
    digest_of,
    extremes_of,
    sketch_of,
)

_KEPT_IN_MEMORY = 1 << 25
_TRIM_EVERY = 1 << 28


# These two arise inside the port's `forward`. They are no `Exception`, so that neither the port
# nor the code that blames it for raising can catch them.
class ValuesNeeded(BaseException):
    """A tensor was asked for of which only the fingerprints were kept."""


class DiskFull(BaseException):
    """The temporary file could not be written."""


class Stored:
    """A tensor that is read anew each time it is needed. The reader owns what it gets."""

    def __init__(self, load: Callable[[], Tensor], shape: torch.Size) -> None:
        self.load = load
        self.shape = shape
        self.has_values = True

    @classmethod
    def of(cls, tensor: Tensor) -> "Stored":
        return cls(tensor.detach().clone, tensor.shape)

    @cached_property
    def digest(self) -> bytes:
        return digest_of(self.load())

    @cached_property
    def sketch(self) -> Tensor:
        return sketch_of(self.load())

    @cached_property
    def extremes(self) -> tuple[float, float]:
        return extremes_of(self.load())

    def is_identical_to(self, tensor: Tensor) -> bool:
        """Bit for bit, in any shape. It needs no values."""
        return self.shape.numel() == tensor.numel() and self.digest == digest_of(tensor)


class TensorStore:
    """The first tensors stay in memory, and the rest go to a temporary file.

    A port on the same kernels often gives the same bits, and then writing gigabytes is wasted. So
    a store may keep `only_fingerprints` of the old side. If they do not settle a question, it
    raises ValuesNeeded, and the check starts again with a store that keeps everything.
    """

    def __init__(self, *, only_fingerprints: bool = False) -> None:
        self._only_fingerprints = only_fingerprints
        self._file: IO[bytes] | None = None
        self._loaders: dict[bytes, Callable[[], Tensor]] = {}
        # On a GPU, the backward pass has its own thread.
        self._lock = threading.Lock()
        self._in_memory = self._traffic = 0

    def keep(self, tensor: Tensor, *, may_drop: bool = False, for_pairing: bool = False) -> Stored:
        """`may_drop` if fingerprints may do. `for_pairing` takes all of them, and not one."""
        dense = dense_on_cpu(tensor)
        digest, shape = digest_of(dense), dense.shape
        with self._lock:
            if digest not in self._loaders:
                self._add(digest, dense, may_drop)
            self._note_traffic(dense.nbytes)
        load = self._loaders.get(digest, _missing)
        stored = Stored(lambda: load().view(shape), shape)
        stored.digest, stored.has_values = digest, load is not _missing
        if for_pairing:
            stored.sketch, stored.extremes = sketch_of(dense), extremes_of(dense)
        return stored

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _add(self, digest: bytes, dense: Tensor, may_drop: bool) -> None:
        if self._in_memory + dense.nbytes <= _KEPT_IN_MEMORY:
            self._in_memory += dense.nbytes
            self._loaders[digest] = dense.clone().clone
        elif not (may_drop and self._only_fingerprints):
            offset = self._write(bytes_of(dense))
            self._loaders[digest] = partial(self._read, offset, dense.numel(), dense.dtype)

    def _write(self, content: memoryview) -> int:
        try:
            # Unbuffered, so that closing it has nothing left to write.
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            offset = self._file.seek(0, 2)
            while len(content):
                content = content[self._file.write(content) :]
        except OSError as error:
            raise DiskFull(error.strerror) from error
        return offset

    def _read(self, offset: int, count: int, dtype: torch.dtype) -> Tensor:
        tensor = torch.empty(count, dtype=dtype)
        file: Any = self._file
        with self._lock:
            file.seek(offset)
            target = bytes_of(tensor)
            while len(target):
                target = target[file.readinto(target) :]
            self._note_traffic(tensor.nbytes)
        return tensor

    def _note_traffic(self, size: int) -> None:
        self._traffic += size
        if self._traffic > _TRIM_EVERY:
            self._traffic = 0
            _return_free_memory()


def _missing() -> NoReturn:
    raise ValuesNeeded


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

    def offer(self, tensor: Tensor, stored: Stored) -> None:
        if tensor.is_contiguous() and stored.has_values:
            self._loaders[tensor] = tensor._version, stored.load
