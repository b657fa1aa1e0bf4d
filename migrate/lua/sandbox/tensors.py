"""Torch7's tensors and storages over PyTorch's, and the table of the functions on them."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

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
        if result.untyped_storage().data_ptr() == self.value.untyped_storage().data_ptr():
            result = result.clone()
        self.resize(result.shape or (1,))
        write(self.value, result)
        return self


class LuaStorage:
    __slots__ = ("_holder", "kind")

    def __init__(self, holder: Tensor, kind: str) -> None:
        self._holder, self.kind = holder, kind

    @property
    def value(self) -> Tensor:
        return whole_storage(self._holder)


def whole_storage(x: Tensor) -> Tensor:
    return x.new_empty(0).set_(x.untyped_storage())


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


class Unmodelled(Refused):
    """Torch7 took this call, so the input is not to blame."""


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


def check_overlap(x: Tensor, source: object) -> None:
    """Refuse a write in which Torch7, going element by element, read what it had just written."""
    if not isinstance(source, Tensor) or source.numel() != x.numel() or source.is_set_to(x):
        return
    if not x.numel() or source.untyped_storage().data_ptr() != x.untyped_storage().data_ptr():
        return
    written, read, order = positions(x), positions(source), torch.arange(x.numel())
    when = torch.full((int(max(written.max(), read.max())) + 1,), x.numel())
    when[written] = order
    if (when[read] < order).any():
        raise Unmodelled("it writes into a tensor while it reads an overlapping view of it")


def write(x: Tensor, values: Tensor) -> None:
    """Element by element, so that in an expanded view the last one stays."""
    if overlaps_itself(x):
        whole_storage(x).numpy()[positions(x).numpy()] = values.flatten().to(x.dtype).numpy()
    else:
        x.copy_(values.reshape(x.shape))


def like(x: Tensor, other: Any) -> Any:
    """An operand for `x`. Counts must be equal, shapes need not be, and nothing broadcasts."""
    if not isinstance(other, Tensor):
        return other if x.is_floating_point() else int(other)
    if other.numel() != x.numel():
        raise Refused(f"inconsistent tensor size: {list(x.shape)} and {list(other.shape)}")
    return other.reshape(x.shape).to(x.dtype)


def axis(x: Tensor, dimension: float) -> int:
    if not (x.numel() and 1 <= int(dimension) <= x.dim()):
        raise Refused(f"dimension {dimension} is out of range for a tensor of {list(x.shape)}")
    return int(dimension) - 1


def sizes_in(arguments: Sequence[Any]) -> list[int]:
    """Given one by one, or in a storage."""
    return [int(n) for n in (arguments[0].tolist() if torch.is_tensor(arguments[0]) else arguments)]


@dataclass(frozen=True)
class Form:
    """One way to call a function. The types of the arguments choose among its forms."""

    # A letter for each argument: Tensor, Storage, number, boolean, string, table or `-` for nil.
    pattern: re.Pattern[str]
    compute: Callable[..., Any]
    # How many result tensors may come before the arguments.
    results: int
    # in place: as a method it overwrites its tensor. adds: that too, and sums into an expanded
    # view. view: the result shares memory. makes: it is given the type to make. raw: it is given
    # the Lua objects themselves.
    style: str


FORMS: dict[str, list[Form]] = {}


def form(
    names: str, pattern: str, style: str = "new", results: int = 1
) -> Callable[[Function], Function]:
    def register(compute: Function) -> Function:
        compiled = re.compile(pattern.replace(" ", ""))
        for name in names.split():
            entry = Form(compiled, compute, 0 if style == "raw" else results, style)
            FORMS.setdefault(name, []).append(entry)
        return compute

    return register


_LETTERS = {LuaTensor: "T", LuaStorage: "S", int: "n", float: "n", bool: "b", str: "s", list: "t"}


class Types:
    """The default type, and whether all floats are float64, as they are for checking."""

    def __init__(self, default: str, precise: bool) -> None:
        self.default, self.precise = default, precise

    def dtype(self, kind: str) -> torch.dtype:
        return torch.float64 if self.precise and DTYPES[kind].is_floating_point else DTYPES[kind]

    def adopt(self, x: Tensor, kind: str | None = None) -> LuaTensor:
        """A result as a Lua tensor: of `kind` if that has its type."""
        x = x.to(torch.uint8) if x.dtype == torch.bool else x
        for option in (kind, self.default):
            if option and self.dtype(option) == x.dtype:
                return LuaTensor(x, option)
        found = KINDS.get(x.dtype, "Float")
        return LuaTensor(x.to(self.dtype(found)), found)

    def call(self, name: str, is_method: bool, arguments: list[Any]) -> tuple[Any, ...]:
        name = "topk_reversed" if name == "topk" and self.precise else name
        while arguments and arguments[-1] is None:
            arguments.pop()
        letters = "".join(_LETTERS.get(type(argument), "-") for argument in arguments)
        for takes_results in (True, False):
            for entry in FORMS[name]:
                count = entry.results if takes_results else 0
                if letters[:count] == "T" * count and entry.pattern.fullmatch(letters, count):
                    into = arguments[:count]
                    if is_method and not count and entry.style in ("in place", "adds"):
                        into = arguments[:1]
                    return self._run(entry, into, arguments[count:])
        given = ", ".join(_described(argument) for argument in arguments)
        raise Refused(f"invalid arguments for {name}: {given or 'none'}")

    def _run(self, entry: Form, into: list[LuaTensor], given: list[Any]) -> tuple[Any, ...]:
        if entry.style == "raw":
            found = entry.compute(self, *given)
            return found if isinstance(found, tuple) else (found,)
        tensors = [x for x in (*into, *_flat(given)) if isinstance(x, LuaTensor)]
        kind = tensors[0].kind if tensors else self.default
        values = list(map(_unwrapped, given))
        if entry.style == "makes":
            values.insert(0, self.dtype(kind))
        sums = entry.style == "adds" and into and into[0] is given[0]
        if sums and overlaps_itself(x := into[0].value):
            change = entry.compute(torch.zeros_like(x), *values[1:])
            whole_storage(x).index_add_(0, positions(x), change.flatten())
            return (into[0],)
        if (
            into
            and entry.style == "in place"
            and into[0] is given[0]
            and overlaps_itself(into[0].value)
        ):
            raise Refused("it changes an expanded view in place, which only adding may do")
        if into and entry.style in ("in place", "adds") and not overlaps_itself(into[0].value):
            for source in values:
                check_overlap(into[0].value, source)
        found = entry.compute(*values)
        results: list[Any] = list(found) if isinstance(found, tuple) else [found]
        for place, result in enumerate(results):
            if not isinstance(result, Tensor):
                continue
            if place >= len(into):
                is_own = entry.style == "view" or not any(_shares(result, x) for x in tensors)
                result = result if is_own else result.clone()
                results[place] = self.adopt(
                    result if entry.style == "view" else result.contiguous(), kind
                )
            elif entry.style == "view":
                into[place].value, results[place] = result, into[place]
            else:
                results[place] = into[place].assign(result)
        return tuple(results)


def _shares(result: Tensor, x: LuaTensor) -> bool:
    return result.untyped_storage().data_ptr() == x.value.untyped_storage().data_ptr()


def _flat(arguments: list[Any]) -> list[Any]:
    return [item for x in arguments for item in (x if isinstance(x, list) else [x])]


def _unwrapped(argument: Any) -> Any:
    if isinstance(argument, list):
        return list(map(_unwrapped, argument))
    return argument.value if isinstance(argument, LuaTensor | LuaStorage) else argument


def _described(argument: Any) -> str:
    if isinstance(argument, LuaTensor):
        return f"{argument.kind}Tensor {list(argument.sizes)}"
    names = {"S": "storage", "n": "number", "b": "boolean", "s": "string", "t": "table"}
    return names.get(_LETTERS.get(type(argument), "-"), "nil" if argument is None else "object")
