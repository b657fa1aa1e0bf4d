"""Sources of random numbers: Torch7's own stream, and PyTorch's."""

import copy
import math
import struct
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from migrate.lua.sandbox.tensors import Refused, Unmodelled

_WORDS = 624
# What `torch.getRNGState` gave: the seed, the words left plus one, whether it is seeded, the next
# word's place, the words, the last normal pair (angle, level, radius), and whether its half waits.
_STATE = struct.Struct(f"<qiiQ{_WORDS}Qdddi4x")


class Stream:
    """PyTorch's generator, so that a port with the same seed can draw the same numbers."""

    @property
    def initial_seed(self) -> int:
        return torch.initial_seed()

    def state(self) -> Tensor:
        return torch.get_rng_state()

    def copy(self) -> "Stream":
        return self

    def uniform(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.rand(shape, dtype=dtype)

    def normal(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.randn(shape, dtype=dtype)

    def below(self, shape: Sequence[int], bound: int) -> Tensor:
        return torch.randint(bound, tuple(shape))

    def permutation(self, count: int) -> Tensor:
        return torch.randperm(count)

    def choices(self, odds: Tensor, count: int, with_replacement: bool) -> Tensor:
        """For each row of odds, `count` positions, which count from 0."""
        return odds.multinomial(count, with_replacement)


class Twister(Stream):
    """MT19937, used as Torch7 used it. Every draw is a float64, whatever type is asked for."""

    def __init__(self, seed: int) -> None:
        self._seed, self._numpy = seed, np.random.RandomState(seed % 2**32)
        self._is_unused = True
        # Normal numbers come in pairs, and the second may have to wait for the next call.
        self._pair, self._is_waiting = [0.0, 0.0, 0.0], False

    @classmethod
    def from_state(cls, state: bytes) -> "Twister":
        if len(state) != _STATE.size:
            raise Refused(f"the state of a generator has {_STATE.size} bytes, not {len(state)}")
        seed, left, is_seeded, following, *rest = _STATE.unpack(state)
        if is_seeded != 1 or not 0 < left <= _WORDS:
            raise Refused("these bytes are not the state of a generator")
        twister = cls(seed)
        words = np.array(rest[:_WORDS], dtype=np.uint64).astype(np.uint32)
        twister._numpy.set_state(("MT19937", words, _WORDS + 1 - left, 0, 0.0))
        twister._is_unused = not following
        twister._pair, twister._is_waiting = rest[_WORDS:-1], bool(rest[-1])
        return twister

    @property
    def initial_seed(self) -> int:
        return self._seed

    def state(self) -> Tensor:
        inner = self._numpy.get_state(legacy=False)["state"]
        place = inner["pos"]
        head = self._seed, _WORDS + 1 - place, 1, 0 if self._is_unused else place
        packed = _STATE.pack(*head, *inner["key"].tolist(), *self._pair, self._is_waiting)
        return torch.tensor(list(packed), dtype=torch.uint8)

    def copy(self) -> "Twister":
        return copy.deepcopy(self)

    def _words(self, shape: Sequence[int]) -> Tensor:
        words = self._numpy.randint(0, 2**32, math.prod(shape), dtype=np.uint32)
        self._is_unused &= not len(words)
        return torch.tensor(words.astype(np.int64)).view(shape)

    def uniform(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return self._words(shape).double() / 2**32

    def normal(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """By Box and Muller's method."""
        count, waiting = math.prod(shape), int(self._is_waiting)
        angle, level = self.uniform([(count - waiting + 1) // 2, 2], dtype).T
        pairs = torch.stack([angle, level, (-2 * (1 - level).log()).sqrt()], 1)
        pairs = torch.cat([torch.tensor([self._pair], dtype=torch.float64), pairs])
        self._pair, self._is_waiting = pairs[-1].tolist(), (count + waiting) % 2 == 1
        turn = 2 * math.pi * pairs[:, 0]
        drawn = (torch.stack([turn.cos(), turn.sin()], 1) * pairs[:, 2:]).flatten()
        return drawn[2 - waiting :][:count].view(shape)

    def below(self, shape: Sequence[int], bound: int) -> Tensor:
        return self._words(shape) % bound

    def permutation(self, count: int) -> Tensor:
        order = list(range(count))
        for i, word in enumerate(self._words([count - 1]).tolist()):
            j = i + word % (count - i)
            order[i], order[j] = order[j], order[i]
        return torch.tensor(order)

    def choices(self, odds: Tensor, count: int, with_replacement: bool) -> Tensor:
        """Each choice inverts the cumulative distribution at one uniform number."""
        rows = odds.reshape(-1, odds.size(-1)).to(torch.float64, copy=True)
        if not ((rows >= 0).all() and (rows.sum(1) > 0).all()):
            raise Refused("the odds of `multinomial` must not be negative, nor all 0")
        levels = self.uniform([len(rows), count], torch.float64)
        if with_replacement:
            return _quantiles(rows, levels).view(*odds.shape[:-1], count)
        if ((rows > 0).sum(1) < count).any():
            raise Unmodelled("`multinomial` is to draw more classes than have odds above 0")
        chosen = []
        for level in levels.split(1, dim=1):
            chosen.append(_quantiles(rows, level.contiguous()))
            rows.scatter_(1, chosen[-1], 0)
        return torch.cat(chosen, 1).view(*odds.shape[:-1], count)


def _quantiles(odds: Tensor, levels: Tensor) -> Tensor:
    totals = odds.cumsum(1)
    return torch.searchsorted((totals / totals[:, -1:]).contiguous(), levels)


class LuaGenerator:
    """A `torch.Generator`. Seeding it replaces its stream."""

    __slots__ = ("stream",)

    def __init__(self, stream: Stream) -> None:
        self.stream = stream


class Chance:
    """The generators that one Lua state draws from when it names none.

    A script draws from Torch7's stream. A pass draws from PyTorch's, as its port will, until a
    pass seeds the generator itself.
    """

    def __init__(self, seed: int | None) -> None:
        """`seed` is for a script, which has the same numbers each time that it is run with it."""
        self._is_script, self.is_in_pass = seed is not None, False
        self._seeds = Twister(seed) if seed is not None else Stream()
        self._for_passes = LuaGenerator(Stream())
        self._for_loading = LuaGenerator(self.unseeded())
        self._for_gpu = LuaGenerator(self.unseeded())

    def new_seed(self) -> int:
        return int(self._seeds.below((), 2**31))

    def unseeded(self) -> Stream:
        """A stream that Torch7 would have seeded from the system, so that any numbers are right."""
        return Twister(self.new_seed()) if self._is_script and not self.is_in_pass else Stream()

    def generator(self, kind: str = "") -> LuaGenerator:
        """The default one for a type of tensor. A GPU never drew from the CPU's."""
        if kind.startswith("Cuda"):
            return LuaGenerator(Stream()) if self.is_in_pass else self._for_gpu
        return self._for_passes if self.is_in_pass else self._for_loading
