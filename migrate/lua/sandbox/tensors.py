"""Torch7's tensors and storages over PyTorch's."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from migrate.lua.sandbox.chance import Chance

DTYPES = {
    "Float": torch.float32,
    "Double": torch.float64,
    "Long": torch.int64,
    "Byte": torch.uint8,
    "Char": torch.int8,
    "Short": torch.int16,
    "Int": torch.int32,
    "Half": torch.float32,
}
KINDS = {dtype: kind for kind, dtype in reversed(DTYPES.items())}
DTYPES |= {f"Cuda{kind.removeprefix('Float')}": dtype for kind, dtype in DTYPES.items()}


class Refused(Exception):
    """What Torch7 would not have done either, or what the sandbox does not do."""


class Unmodelled(Refused):
    """Torch7 took this call, so the input is not to blame."""


class LuaTensor:
    """`resize` and `set` change it for all who hold it. Without elements it has no axes."""

    __slots__ = ("kind", "value")

    def __init__(self, value: Tensor, kind: str) -> None:
        self.value = value if value.dim() else value.view(1)
        self.kind = kind

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self.value.shape) if self.value.numel() else ()

    def resize(self, sizes: Sequence[float]) -> "LuaTensor":
        """It keeps the storage, forgets the strides, and stops at a size of 0."""
        shape = shape_of(sizes)
        if shape != self.value.shape:
            x = self.value
            storage, start = x.untyped_storage(), int(x.storage_offset())
            had, needed = storage.nbytes() // x.element_size(), start + math.prod(shape)
            if needed > had:
                storage.resize_(needed * x.element_size())
                spoil(whole_storage(x)[had:])
            self.value = x.new_empty(0).set_(storage, start, shape)  # type: ignore[call-overload]
        return self

    def assign(self, result: Tensor) -> "LuaTensor":
        if shares_storage(result, self.value):
            result = result.clone()
        self.resize(result.shape or (1,))
        write(self.value, result)
        return self


class LuaStorage:
    __slots__ = ("_holder", "kind", "window")

    def __init__(self, holder: Tensor, kind: str, window: slice | None = None) -> None:
        """With a `window` it is a view of that part of another storage."""
        self._holder, self.kind, self.window = holder, kind, window

    @property
    def value(self) -> Tensor:
        whole = whole_storage(self._holder)
        return whole[self.window] if self.window else whole


def whole_storage(x: Tensor) -> Tensor:
    return x.new_empty(0).set_(x.untyped_storage())


def shares_storage(a: Tensor, b: Tensor) -> bool:
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()


def shape_of(sizes: Sequence[float]) -> tuple[int, ...]:
    shape: list[int] = []
    for size in map(int, sizes):
        if size <= 0:
            break
        shape.append(size)
    return tuple(shape) or (0,)


def spoil(x: Tensor) -> Tensor:
    """Fresh memory is NaN, so that code which reads it does not work by luck."""
    return x.fill_(math.nan if x.is_floating_point() else 0)


def overlaps_itself(x: Tensor) -> bool:
    if x.is_contiguous():
        return False
    reach = 0
    for stride, size in sorted(zip(x.stride(), x.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += (size - 1) * stride
    return False


def positions(x: Tensor) -> Tensor:
    """Where each element lies in the storage."""
    found = torch.tensor(x.storage_offset())
    for size, stride in zip(x.shape, x.stride(), strict=True):
        found = found.unsqueeze(-1) + torch.arange(size) * stride
    return found.flatten()


_OVERLAP = "it writes into a tensor while it reads an overlapping view of it"


def check_overlap(x: Tensor, source: object) -> None:
    """Refuse a write in which Torch7, going element by element, read what it had just written."""
    if not isinstance(source, Tensor) or source.numel() != x.numel() or source.is_set_to(x):
        return
    if not x.numel() or not shares_storage(source, x):
        return
    written, read, order = positions(x), positions(source), torch.arange(x.numel())
    when = torch.full((int(max(written.max(), read.max())) + 1,), x.numel())
    when.scatter_reduce_(0, written, order, "amin")
    if (when[read] < order).any():
        raise Unmodelled(_OVERLAP)


def check_apart(x: Tensor, source: object) -> None:
    """Refuse a write to any element of the source, for a function that reads in no fixed order."""
    if isinstance(source, Tensor) and x.numel() and source.numel() and shares_storage(source, x):
        is_written = torch.zeros(len(whole_storage(x)), dtype=torch.bool)
        is_written[positions(x)] = True
        if is_written[positions(source)].any():
            raise Unmodelled(_OVERLAP)


def write(x: Tensor, values: Tensor) -> None:
    """Element by element, so that in an expanded view the last one stays."""
    if overlaps_itself(x):
        places, which = positions(x).unique(return_inverse=True)
        last = torch.zeros_like(places).scatter_reduce_(0, which, torch.arange(x.numel()), "amax")
        whole_storage(x)[places] = values.flatten()[last].to(x.dtype)
    else:
        x.copy_(values.reshape(x.shape))


def scalar(dtype: torch.dtype, number: float) -> float:
    """A Lua number as C cast it to a tensor's type: rounded, or truncated and wrapped around."""
    if dtype == torch.float64:
        return float(number)
    wide = torch.tensor(number, dtype=torch.float64)
    return (wide if dtype.is_floating_point else wide.long()).to(dtype).item()


def paired(x: Tensor, other: Tensor) -> Tensor:
    """An operand for `x`. Counts must be equal, shapes need not be, and nothing broadcasts."""
    if other.numel() != x.numel():
        raise Refused(f"inconsistent tensor size: {list(x.shape)} and {list(other.shape)}")
    return other.reshape(x.shape).to(x.dtype)


def like(x: Tensor, other: Tensor | float) -> Tensor | float:
    """A tensor or a number as an operand for `x`."""
    return paired(x, other) if isinstance(other, Tensor) else scalar(x.dtype, other)


def axis(x: Tensor, dimension: float) -> int:
    if not (x.numel() and 1 <= int(dimension) <= x.dim()):
        raise Refused(f"dimension {dimension} is out of range for a tensor of {list(x.shape)}")
    return int(dimension) - 1


def sizes_in(arguments: Sequence[float | Tensor | LuaStorage]) -> list[int]:
    """Given one by one, or in a storage."""
    sizes: list[int] = []
    for given in arguments:
        given = given.value if isinstance(given, LuaStorage) else given
        sizes += map(int, given.tolist()) if isinstance(given, Tensor) else [int(given)]
    return sizes


class Types:
    """The default type, whether all floats are float64 as they are for checking, and the
    generators: what the functions of one Lua state share."""

    def __init__(self, default: str, precise: bool, chance: "Chance") -> None:
        self.default, self.precise, self.chance = default, precise, chance

    def dtype(self, kind: str) -> torch.dtype:
        return torch.float64 if self.precise and DTYPES[kind].is_floating_point else DTYPES[kind]

    def empty(self, kind: str) -> LuaTensor:
        return LuaTensor(torch.empty(0, dtype=self.dtype(kind)), kind)

    def adopt(self, x: Tensor, kind: str | None = None) -> LuaTensor:
        """A result as a Lua tensor: of `kind` if that has its type."""
        x = x.to(torch.uint8) if x.dtype == torch.bool else x
        for option in (kind, self.default):
            if option and self.dtype(option) == x.dtype:
                return LuaTensor(x, option)
        found = KINDS.get(x.dtype, "Float")
        return LuaTensor(x.to(self.dtype(found)), found)
