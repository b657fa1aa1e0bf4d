"""Further probes, aimed at the numbers that the Lua was seen to compare."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import torch
from torch import Tensor

from migrate.lua.witness.coverage import Coverage, Site
from migrate.lua.witness.probes import (
    Aim,
    Arguments,
    Call,
    Probe,
    among,
    of_size,
    on_axis,
    scaled,
    tensors_of,
    with_values,
)

_MOST_BOUNDS, _MOST_CALLS, _MOST_ELEMENTS, _LARGEST_SIZE = 6, 40, 400_000, 5000
_GRIDS = [[0, 1.0], [0, 0, 0, 1.0], [-1.0, 0, 1], [-0.5, 0, 0.5, 1]]


def _constants(coverage: Coverage, site: Site) -> list[float]:
    """The side of a comparison that stays the same, or else some that were seen."""
    pairs = [pair for pair in coverage[site].pairs if all(map(math.isfinite, pair))]
    steady = [values.pop() for side in (0, 1) if len(values := {pair[side] for pair in pairs}) == 1]
    return steady or [number for pair in pairs[:2] for number in pair]


def _around(bound: float) -> list[float]:
    near = [bound * factor for factor in (0.5, 0.999, 1, 1, 1.001, 2)]
    return [*near, *(-value for value in near)]


def _filled(levels: list[float], _: Tensor, noise: Tensor) -> Tensor:
    return among(levels, noise)


def _with_one(value: float, x: Tensor, noise: Tensor) -> Tensor:
    return x.masked_fill(noise == noise.max(), value)


def _weights_near(bound: float, weight: Tensor) -> Tensor:
    return among(
        _around(bound),
        torch.rand(weight.shape, generator=torch.Generator().manual_seed(0), dtype=weight.dtype),
    )


def around_bounds(
    first: Arguments, coverage: Coverage, modes: tuple[bool, ...], *, has_weights: bool
) -> Iterator[Probe]:
    """Inputs, gradients and weights on and around each bound that values are compared with."""
    bounds: dict[float, None] = {}
    for site in filter(coverage.varies, coverage):
        is_on_values = site.kind == "mask" or any(
            x % 1 for pair in coverage[site].pairs for x in pair
        )
        pairs = coverage[site].pairs
        found = (
            [b for _, b in list(pairs)[:1]]
            if site.kind == "mask"
            else _constants(coverage, site)[:1]
        )
        bounds |= dict.fromkeys(abs(x) for x in found if is_on_values and x and math.isfinite(x))
    for bound in list(bounds)[:_MOST_BOUNDS]:
        title, levels = f"values around {bound:g}", _around(bound)
        for training in modes:
            near = with_values(first, 90, partial(_filled, levels))
            yield Probe(
                title, (Call(near, training), Call(first, training, 1, tuple(levels))), Aim.EXTREMES
            )
            if has_weights:
                yield Probe(
                    title,
                    (Call(first, training),),
                    Aim.EXTREMES,
                    weights=partial(_weights_near, bound),
                )


def on_grids(first: Arguments, modes: tuple[bool, ...]) -> Iterator[Probe]:
    """Few distinct values, so that what is computed from them is often a round number."""
    for seed, levels in enumerate(_GRIDS * 4, 200):
        coarse = with_values(first, seed, partial(_filled, levels))
        yield Probe("values on a coarse grid", (Call(coarse, modes[-1]),), Aim.EXTREMES)


def at_sizes(first: Arguments, coverage: Coverage, modes: tuple[bool, ...]) -> Iterator[Probe]:
    """A size that is just the number that it was compared with."""
    sizes = {n for x in tensors_of(first) for n in x.shape}
    found: dict[tuple[int, int], None] = {}
    for site in (site for site in coverage if site.kind == "branch" and coverage.varies(site)):
        a, b = next(iter(coverage[site].pairs), (0, 0))
        found |= dict.fromkeys(
            (int(old), int(new))
            for old, new in ((a, b), (b, a))
            if old in sizes and _is_size(new) and new != old
        )
    for old, new in list(found)[:_MOST_BOUNDS]:
        yield from _resized(first, partial(of_size, first, old, new), new / old, modes)


def _always(size: int, _: int) -> int:
    return size


def _is_size(number: float) -> bool:
    return 1 < number <= _LARGEST_SIZE and number % 1 == 0


def _resized(
    first: Arguments, change: Callable[[], Arguments], growth: float, modes: tuple[bool, ...]
) -> Iterator[Probe]:
    if sum(x.numel() for x in tensors_of(first)) * max(growth, 1) ** 2 <= 100 * _MOST_ELEMENTS:
        arguments = change()
        if sum(x.numel() for x in tensors_of(arguments)) <= _MOST_ELEMENTS:
            shapes = ", ".join("x".join(map(str, x.shape)) for x in tensors_of(arguments)[:2])
            for training in modes:
                yield Probe(
                    f"an input of {shapes}", (Call(scaled(arguments, 91), training),), Aim.EXTREMES
                )


def towards(
    site: Site,
    first: Arguments,
    coverage: Coverage,
    counters: Mapping[str, float],
    modes: tuple[bool, ...],
) -> Iterator[Probe]:
    """Guess at probes that go the other way at a site. `counters` are fields that calls change."""
    pairs = [pair for pair in coverage[site].pairs if all(map(math.isfinite, pair))]
    constants = _constants(coverage, site)
    ratios = [abs(b / a) for a, b in pairs[:1] if a and b]
    ratios += [1 / ratio for ratio in ratios]
    is_whole = site.kind != "mask" and all(b % 1 == 0 for _, b in pairs)
    gaps = [abs(a - b) for a, b in pairs[:1]]
    if counters:
        yield from _later_calls(first, [*constants, *gaps], counters)
    if is_whole:
        yield from _other_sizes(first, [*constants, *gaps], ratios, modes)
    factors = [
        base**power for ratio in ratios for base in (4 * ratio, ratio / 4) for power in (1, 0.5)
    ]
    for training in modes:
        for factor in (factor for factor in factors if 1e-30 < factor < 1e30):
            calls = Call(scaled(first, 92, factor), training), Call(first, training, factor)
            yield Probe(f"values {factor:.1g} times as large", calls, Aim.EXTREMES)
        for level in (x * side for x in constants[:2] for side in (1, 2, -2)):
            yield Probe(
                f"values of {level:g}",
                (Call(with_values(first, 93, partial(_filled, [level])), training),),
                Aim.EXTREMES,
            )
        for odd in (math.nan, math.inf):
            spoilt = with_values(first, 94, partial(_with_one, odd))
            yield Probe(
                f"a gradient with {odd}",
                (Call(first, training, 1, (1, -0.5, 2, odd)),),
                Aim.EXTREMES,
            )
            yield Probe(f"a value of {odd}", (Call(spoilt, training),), Aim.EXTREMES)


def _later_calls(
    first: Arguments, numbers: list[float], counters: Mapping[str, float]
) -> Iterator[Probe]:
    def series(count: int) -> tuple[Call, ...]:
        return (*(Call(scaled(first, 100 + i), True) for i in range(count)), Call(first))

    yield Probe("many calls in a row", series(_MOST_CALLS), Aim.EXTREMES)
    for key in counters:
        for start in dict.fromkeys(int(n) - 2 for n in numbers if 2 < abs(n) < 2**31):
            yield Probe(
                f"calls that start with {key} = {start}",
                series(4),
                Aim.EXTREMES,
                fields={key: start},
            )


def _other_sizes(
    first: Arguments, numbers: list[float], ratios: list[float], modes: tuple[bool, ...]
) -> Iterator[Probe]:
    tensors = tensors_of(first)
    for axis in range(max((x.dim() for x in tensors), default=0)):
        old = next(x.size(axis) for x in tensors if x.dim() > axis)
        wanted = [n + step for n in numbers for step in (1, 0, -1, old + 1)]
        wanted += [math.ceil(old * ratio) + step for ratio in ratios for step in (1, -1)]
        for new in dict.fromkeys(
            int(n) for n in (*wanted, 8 * old + 1) if _is_size(n) and n != old
        ):
            yield from _resized(
                first, partial(on_axis, first, axis, partial(_always, new)), new / old, modes
            )
            if sum(x.shape.count(old) for x in tensors) > 1:
                yield from _resized(first, partial(of_size, first, old, new), new / old, modes)
