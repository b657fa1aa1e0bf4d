"""The inputs on which a port is held to the Lua."""

import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeGuard

import torch
from torch import Tensor

from migrate.shims.values import Value, is_table, leaves, mapped

Arguments = list[Value]


class Aim(enum.Enum):
    """What a probe tries, which says what to do about a failure on it."""

    EXAMPLE = enum.auto()
    VALUES = enum.auto()
    # Zeros, ties and the like, and what steering has found.
    EXTREMES = enum.auto()
    SIZES = enum.auto()
    UNIT_SIZE = enum.auto()
    # Another size where the example has 1, which may be there only to be broadcast.
    GROWN = enum.auto()
    RANK = enum.auto()
    LENGTH = enum.auto()


@dataclass(frozen=True)
class Call:
    arguments: Arguments
    training: bool = False
    gradient_scale: float = 1
    # If there are any, the incoming gradient has values near these.
    gradient_levels: tuple[float, ...] = ()
    # Whether the first sample's incoming gradient is zero, as for padding.
    has_padding: bool = False
    # Whether the Lua gets its input in the memory of the last, as it does from a layer before.
    reuses_input: bool = False


@dataclass(frozen=True, eq=False)
class Probe:
    """Calls in a row, of a layer that starts as it was saved."""

    title: str
    calls: tuple[Call, ...]
    aim: Aim = Aim.VALUES
    # For a size of 1, its axis.
    axis: int = 0
    # The tensors by number, each with an axis that has grown from 1 and is no batch.
    grown: frozenset[tuple[int, int]] = frozenset()
    # What the layer starts with instead: a function of each weight, and other numbers in fields.
    weights: Callable[[Tensor], Tensor] | None = None
    fields: Mapping[str, float] = field(default_factory=dict)
    has_backward: bool = True


def is_float(x: object) -> TypeGuard[Tensor]:
    return isinstance(x, Tensor) and x.is_floating_point() and x.numel() > 0


def tensors_of(arguments: Arguments) -> list[Tensor]:
    return [x for x in leaves(arguments) if isinstance(x, Tensor) and x.numel()]


def with_values(
    arguments: Arguments, seed: int, change: Callable[[Tensor, Tensor], Tensor]
) -> Arguments:
    """`change` gets each float tensor, shuffled, and noise between 0 and 1.

    Whole numbers may be ids, so beside other floats they are only shuffled.
    """
    generator = torch.Generator().manual_seed(seed)

    def vary(x: object) -> object:
        if not (isinstance(x, Tensor) and x.numel()):
            return x
        shuffled = x.flatten()[torch.randperm(x.numel(), generator=generator)].view(x.shape)
        if not is_float(x) or x.equal(x.round()):
            return shuffled
        return change(shuffled, torch.rand(x.shape, generator=generator, dtype=x.dtype))

    return list(mapped(vary, arguments))


def scaled(arguments: Arguments, seed: int, scale: float = 1) -> Arguments:
    return with_values(arguments, seed, lambda x, noise: x * (0.5 + 0.5 * noise) * scale)


def among(levels: Sequence[float], noise: Tensor) -> Tensor:
    """For each element one of the levels, chosen by noise between 0 and 1."""
    return noise.new_tensor(levels)[(noise * len(levels)).long().clamp(max=len(levels) - 1)]


def resized(arguments: Arguments, size_for: Callable[[Tensor, int], int]) -> Arguments:
    """Each tensor with the size that `size_for(tensor, axis)` gives. Its slices are repeated."""

    def resize(x: object) -> object:
        if not (isinstance(x, Tensor) and x.numel()):
            return x
        sizes = [size_for(x, axis) for axis in range(x.dim())]
        for axis, size in enumerate(sizes):
            if size != x.size(axis):
                x = x.index_select(axis, torch.arange(size) % x.size(axis))
        return x

    return list(mapped(resize, arguments))


def on_axis(arguments: Arguments, axis: int, change: Callable[[int], int]) -> Arguments:
    return resized(arguments, lambda x, d: change(x.size(d)) if d == axis else x.size(d))


def of_size(arguments: Arguments, old: int, new: int) -> Arguments:
    return resized(arguments, lambda x, d: new if x.size(d) == old else x.size(d))


def _single(
    title: str, arguments: Arguments, training: bool, aim: Aim = Aim.VALUES, scale: float = 1
) -> Probe:
    return Probe(title, (Call(arguments, training, scale),), aim)


def brief_probes(calls: list[Arguments]) -> Iterator[Probe]:
    first = calls[0]
    for training in (False, True):
        series = (Call(x, training) for x in (first, scaled(first, 1), first))
        yield Probe("the example", tuple(series), Aim.EXAMPLE)
        yield from (_single("the example", call, training, Aim.EXAMPLE) for call in calls[1:])


def probes_for(calls: list[Arguments], *, has_weights: bool, has_modes: bool) -> Iterator[Probe]:
    yield from brief_probes(calls)
    first = calls[0]
    modes = [True, True, True, False, True, False]
    yield Probe(
        "training and evaluation by turns",
        tuple(Call(scaled(first, 30 + i), x, reuses_input=True) for i, x in enumerate(modes)),
    )
    for training in (False, True) if has_modes else (True,):
        yield from _value_probes(first, training)
        yield from _weight_probes(first, training) if has_weights else ()
        yield from _size_probes(first, training)
    yield from _form_probes(first)


_WHOLE_NUMBERS: dict[str, Callable[[Tensor], Tensor]] = {
    "whole numbers of 0": torch.zeros_like,
    "whole numbers of 1": torch.ones_like,
    "whole numbers at their highest": lambda x: x.max().expand_as(x).clone(),
    "larger whole numbers": lambda x: 2 * x + 3,
}


def _value_probes(first: Arguments, training: bool) -> Iterator[Probe]:
    yield _single("negated values", scaled(first, 2, -1), training)
    yield _single("large values", scaled(first, 3, 20), training, scale=1000)
    yield _single("small values", scaled(first, 4, 0.05), training)
    yield _single("a tiny gradient", scaled(first, 5), training, scale=1e-8)
    yield _single("a gradient of zero", scaled(first, 6), training, scale=0)
    yield Probe("a sample without a gradient", (Call(first, training, has_padding=True),))
    changes: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        "huge values": lambda _, noise: (noise - 0.5) * 1000,
        "enormous values": lambda _, noise: (noise - 0.5) * 1e5,
        "tiny values": lambda x, _: x * 1e-7,
        "positive values": lambda _, noise: 4 * noise + 0.1,
        "negative values": lambda _, noise: -4 * noise - 0.1,
        "ties": lambda _, noise: among([-2, -1, -0.5, 0, 0, 0.5, 1, 1, 2], noise),
        "zeros": lambda x, _: torch.zeros_like(x),
        "ones": lambda x, _: torch.ones_like(x),
        "a sample of zeros": lambda x, _: x.index_fill(0, torch.tensor([0]), 0),
    }
    for seed, (title, change) in enumerate(changes.items(), 7):
        yield _single(title, with_values(first, seed, change), training, Aim.EXTREMES)
    if whole := [x for x in tensors_of(first) if x.equal(x.round())]:  # such as lengths, or ids
        for title, refill in _WHOLE_NUMBERS.items():
            yield _single(title, _changed(first, whole, refill), training, Aim.EXTREMES)
    floats = [x for x in tensors_of(first) if is_float(x)]
    if floats and all(x.equal(x.round()) for x in floats):  # as an example of ones is
        generator = torch.Generator().manual_seed(0)
        noisy = mapped(
            lambda x: x + torch.randn(x.shape, generator=generator) if is_float(x) else x, first
        )
        yield _single("fractions", noisy, training, Aim.EXTREMES)


def _weight_probes(first: Arguments, training: bool) -> Iterator[Probe]:
    changes: dict[str, Callable[[Tensor], Tensor]] = {
        "large weights": lambda w: w * 4 + (w.flatten().cumsum(0).view_as(w) + 1).sin(),
        "weights of zero": torch.zeros_like,
    }
    for title, change in changes.items():
        yield replace(_single(title, first, training, Aim.EXTREMES), weights=change)


def _sized(title: str, first: Arguments, series: list[Arguments], training: bool) -> Probe:
    # A first axis of 1 is a batch, unless another tensor's is longer.
    least = 0 if any(x.size(0) > 1 for x in tensors_of(first) if x.dim()) else 1
    grown = frozenset(
        (number, axis)
        for arguments in series
        for number, (old, new) in enumerate(
            zip(tensors_of(first), tensors_of(arguments), strict=True)
        )
        for axis in range(least, old.dim())
        if old.size(axis) == 1 < new.size(axis)
    )
    calls = tuple(Call(x, training) for x in series)
    if grown:
        return Probe("a size above 1 where the example has 1", calls, Aim.GROWN, grown=grown)
    return Probe(title, calls, Aim.SIZES)


def _size_probes(first: Arguments, training: bool) -> Iterator[Probe]:
    tensors = tensors_of(first)
    rank = max((x.dim() for x in tensors), default=0)
    changed = [on_axis(first, axis, lambda n: n + 1) for axis in range(rank)]
    changed += [on_axis(first, axis, lambda n: n - 1 if n > 2 else n + 2) for axis in range(rank)]
    for size in sorted({n for x in tensors for n in x.shape}):
        changed.append(of_size(first, size, 2 * size))
        changed += [of_size(first, size, size // 2)] if size > 3 else []
    for seed, arguments in enumerate(changed, 40):
        yield _sized("other sizes", first, [scaled(arguments, seed)], training)
    for arguments in changed[:rank]:
        series = [scaled(x, 70 + i) for i, x in enumerate((first, arguments, first))]
        yield _sized("calls of other sizes in a row", first, series, training)
    for axis in range(rank):
        if tensors[0].dim() > axis and tensors[0].size(axis) > 1:
            title = f"a size of 1 on axis {axis}" if axis else "a batch of one"
            probe = _single(
                title, scaled(on_axis(first, axis, lambda _: 1), 80), training, Aim.UNIT_SIZE
            )
            yield replace(probe, axis=axis)


def _form_probes(first: Arguments) -> Iterator[Probe]:
    """The code may reject these, but must not give another result."""
    if is_table(given := first[0]) and len(given) > 0:
        longer = Call(scaled([[*given, given[-1]], *first[1:]], 20), True)
        yield Probe("a longer list, and then the example", (longer, Call(first, True)), Aim.LENGTH)
        if len(given) > 1:
            yield _single("a shorter list", scaled([given[:-1], *first[1:]], 20), True, Aim.LENGTH)
    tensors = tensors_of(first)
    changes: list[tuple[str, list[Tensor], Callable[[Tensor], Tensor]]] = [
        ("one axis less", tensors, lambda x: x[0] if x.dim() > 1 else x),
        ("one axis more", tensors, lambda x: torch.stack([x, x])),
        ("a last input with one more axis", tensors[1:][-1:], lambda x: x.unsqueeze(-1)),
    ]
    for title, chosen, change in changes:
        if chosen:
            yield _single(title, scaled(_changed(first, chosen, change), 21), True, Aim.RANK)


def _changed(
    arguments: Arguments, chosen: list[Tensor], change: Callable[[Tensor], Tensor]
) -> Arguments:
    return list(mapped(lambda x: change(x) if any(x is y for y in chosen) else x, arguments))
