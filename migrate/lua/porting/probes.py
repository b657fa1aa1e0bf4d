"""The inputs on which a port is held to the Lua."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from migrate.shims.values import Value, is_table, leaves, mapped


@dataclass(frozen=True)
class Probe:
    title: str
    arguments: list[Value]
    training: bool = False
    grad_scale: float = 1
    # The port may refuse it, but must not give another result.
    is_optional: bool = False
    # Further calls of the same layer, which show a state.
    sequel: tuple["Probe", ...] = ()


def is_float(x: Any) -> bool:
    return torch.is_tensor(x) and x.is_floating_point() and x.numel() > 0


def _varied(arguments: list[Value], seed: int, scale: float = 1) -> list[Value]:
    """Whole numbers may be ids, so they are only shuffled."""
    generator = torch.Generator().manual_seed(seed)

    def vary(x: Any) -> Any:
        if not (torch.is_tensor(x) and x.numel()):
            return x
        shuffled = x.flatten()[torch.randperm(x.numel(), generator=generator)].view(x.shape)
        if not is_float(x) or x.equal(x.round()):
            return shuffled
        return (
            shuffled * (0.5 + 0.5 * torch.rand(x.shape, generator=generator, dtype=x.dtype)) * scale
        )

    return list(mapped(vary, arguments))


def _resized(arguments: list[Value], wanted: Any, size: Any) -> list[Value]:
    """Each axis that `wanted(leaf, axis)` picks gets `size(old)` slices."""

    def resize(x: Any) -> Any:
        for axis in (
            [a for a in range(x.dim()) if wanted(x, a)] if torch.is_tensor(x) and x.numel() else ()
        ):
            x = x.index_select(axis, torch.arange(size(x.size(axis))) % x.size(axis))
        return x

    return list(mapped(resize, arguments))


def probes_for(calls: list[list[Value]], *, is_brief: bool = False) -> Iterator[Probe]:
    first = calls[0]
    for training in (False, True):
        sequel = [
            Probe("a second call", _varied(first, 1), training),
            Probe("a third call", first, training),
        ]
        yield Probe("the example", first, training, sequel=tuple(sequel[: 1 if is_brief else 2]))
        yield from (Probe("the example", call, training) for call in calls[1:])
        if is_brief:
            continue
        yield Probe("negated values", _varied(first, 2, -1), training)
        yield Probe("large values", _varied(first, 3, 20), training, 1000)
        yield Probe("small values", _varied(first, 4, 0.05), training)
    if is_brief:
        return
    tensors = [x for x in leaves(first) if torch.is_tensor(x)]
    changes: list[tuple[Any, Any]] = [(lambda x, a: a == 0, lambda n: 1 if n > 1 else 2)]
    changes += [
        (lambda x, a, k=k: a == k, lambda n: n + 1)
        for k in range(max((x.dim() for x in tensors), default=0))
    ]
    changes += [
        (lambda x, a, n=n: x.size(a) == n, lambda n: 2 * n)
        for n in sorted({n for x in tensors for n in x.shape})
    ]
    for seed, (wanted, size) in enumerate(changes, 5):
        # A size of 1 may have been squeezed away, which the code may refuse but not misread.
        yield Probe(
            "a batch of one" if seed == 5 and tensors and len(tensors[0]) > 1 else "other sizes",
            _varied(_resized(first, wanted, size), seed),
            seed % 2 == 0,
            is_optional=seed == 5,
        )
    if is_table(first[0]) and len(first[0]) > 0:
        yield Probe(
            "a longer list", _varied([[*first[0], first[0][-1]], *first[1:]], 20), is_optional=True
        )
    fewer = mapped(lambda x: x[0] if torch.is_tensor(x) and x.dim() > 1 and x.numel() else x, first)
    more = mapped(lambda x: torch.stack([x, x]) if torch.is_tensor(x) and x.numel() else x, first)
    yield Probe("one axis less", _varied(fewer, 21), is_optional=True)
    yield Probe("one axis more", _varied(more, 21), is_optional=True)
