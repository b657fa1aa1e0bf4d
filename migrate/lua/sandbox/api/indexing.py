"""Reading and writing by position, by mask and by index tensor, and joining."""

import torch
from torch import Tensor

from migrate.lua.sandbox.api.creation import copy, fill
from migrate.lua.sandbox.api.forms import Style, form, with_numbers
from migrate.lua.sandbox.api.views import between, checked
from migrate.lua.sandbox.tensors import LuaStorage, LuaTensor, Refused, Types, axis, paired, scalar

RAW, IN_PLACE = Style.RAW, Style.IN_PLACE
Key = float | list[object] | LuaStorage


def _part(x: Tensor, key: Key) -> Tensor:
    """The view that `x[key]` names. It has no axes if it is one element."""
    steps = key.value.tolist() if isinstance(key, LuaStorage) else with_numbers(key)
    steps = steps if isinstance(steps, list) else [steps]
    if len(steps) > x.dim():
        raise Refused(f"there are too many indices for a tensor of {list(x.shape)}")
    kept = 1
    for step in steps:
        if isinstance(step, list):
            x, kept = between(x, kept, *_ends(step)), kept + 1
        elif isinstance(step, int | float) and not isinstance(step, bool):
            size = x.size(axis(x, kept))
            x = x.select(kept - 1, checked(int(step) + (size + 1) * (step < 0), size))
        else:  # Torch7 stopped at a nil, and ignored the rest
            break
    return x


def _ends(span: list[object]) -> tuple[float, float]:
    """`{}` is everything, `{i}` one slice, and `{nil, i}` the slices up to that."""
    first, last = (n if isinstance(n, int | float) else None for n in [*span, None, None][:2])
    if first is None:
        return 1, -1 if last is None else last
    return first, first if last is None else last


@form("get", "T (n|t|S)", RAW)
def _get(_: Types, x: LuaTensor, key: Key) -> LuaTensor | float:
    found = _part(x.value, key)
    return LuaTensor(found, x.kind) if found.dim() else found.item()


@form("put", "T (n|t|S) (n|T)", RAW)
def _put(types: Types, x: LuaTensor, key: Key, value: float | LuaTensor) -> None:
    part = LuaTensor(_part(x.value, key), x.kind)
    if isinstance(value, LuaTensor):
        copy(types, part, value)
    else:
        fill(types, part, value)


@form("element", "T n n?", RAW)
def _element(_: Types, x: LuaTensor, place: int, value: float | None = None) -> float:
    """Give an element by its place in the order of all, after setting it if there is a value."""
    found, rest = x.value, place - 1
    for size in reversed(x.sizes):
        rest, index = divmod(rest, size)
        found = found.select(-1, index)
    return (found if value is None else found.fill_(scalar(found.dtype, value))).item()


form("get", "S n", RAW)(lambda _, x, i: x.value[checked(i, x.value.numel())].item())


@form("put", "S n n", RAW)
def _put_in_storage(_: Types, x: LuaStorage, position: float, value: float) -> None:
    x.value[checked(position, x.value.numel())] = scalar(x.value.dtype, value)


def _mask(x: Tensor, mask: Tensor) -> Tensor:
    if not ((mask == 0) | (mask == 1)).all():
        raise Refused("a mask can hold only 0 and 1")
    return paired(x, mask) != 0


form("get", "T T", results=0)(lambda x, mask: x[_mask(x, mask)])
form("maskedSelect", "T T")(lambda x, mask: x[_mask(x, mask)])
form("maskedFill put", "T T n", IN_PLACE, 0)(
    lambda x, mask, value: x.masked_fill(_mask(x, mask), scalar(x.dtype, value))
)
form("maskedCopy put", "T T T", IN_PLACE, 0, unordered=1)(
    lambda x, mask, values: x.masked_scatter(_mask(x, mask), values.to(x.dtype))
)


def _along(x: Tensor, dimension: float, index: Tensor) -> tuple[int, Tensor]:
    """The axis, and the indices along it."""
    size = x.size(d := axis(x, dimension))
    if index.numel() and not (index.min() >= 1 and index.max() < size + 1):
        raise Refused(f"an index is out of range for a size of {size}")
    return d, index.long() - 1


def _slices(
    x: Tensor, dimension: float, index: Tensor, values: Tensor
) -> tuple[int, Tensor, Tensor]:
    """The same, and the values with each of their slices in the shape of one of `x`."""
    d, ids = _along(x, dimension, index)
    if values.size(axis(values, dimension)) != ids.numel():
        raise Refused(f"{ids.numel()} indices do not suit a source of {list(values.shape)}")
    slices = values.movedim(d, 0).reshape(ids.numel(), *x.shape[:d], *x.shape[d + 1 :])
    return d, ids, slices.movedim(0, d).to(x.dtype)


form("index", "T n T")(lambda x, d, index: x.index_select(*_along(x, d, index)))
form("gather", "T n T")(lambda x, d, index: x.gather(*_along(x, d, index)))
form("indexCopy", "T n T T", IN_PLACE, 0, unordered=2)(
    lambda x, *rest: x.index_copy(*_slices(x, *rest))
)
form("indexAdd", "T n T T", Style.ADDS, 0, unordered=2)(
    lambda x, *rest: x.index_add(*_slices(x, *rest))
)
form("indexFill", "T n T n", IN_PLACE, 0, unordered=2)(
    lambda x, d, index, value: x.index_fill(*_along(x, d, index), scalar(x.dtype, value))
)
form("scatter", "T n T n", IN_PLACE, 0, unordered=2)(
    lambda x, d, index, value: x.scatter(*_along(x, d, index), scalar(x.dtype, value))
)
form("scatter", "T n T T", IN_PLACE, 0, unordered=2)(
    lambda x, d, index, values: x.scatter(*_along(x, d, index), values.to(x.dtype))
)
form("nonzero", "T")(lambda x: x.nonzero() + 1 if x.any() else torch.empty(0, dtype=torch.long))


@form("cat", "t n?")
def _cat(given: list[object], dimension: float = -1) -> Tensor | None:
    """A dimension of -1 is the last. One past the last adds an axis. Empty parts do not count."""
    parts = [part for part in given if isinstance(part, Tensor)]
    if not parts or len(parts) != len(given):
        raise Refused("`cat` needs a table of tensors")
    if int(dimension) < 1 and int(dimension) != -1:
        raise Refused(f"`cat` has no dimension {dimension}")
    if not (filled := [part for part in parts if part.numel()]):
        return None
    rank = max(int(dimension), *(part.dim() for part in filled))
    filled = [part.reshape(*part.shape, *[1] * (rank - part.dim())) for part in filled]
    d = rank - 1 if int(dimension) == -1 else int(dimension) - 1
    return torch.cat([part.to(filled[0].dtype) for part in filled], d)


form("cat", "T T n?")(lambda a, b, *dimension: _cat([a, b], *dimension))
