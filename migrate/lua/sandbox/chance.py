"""Random numbers. A script gets Torch7's own stream, and a layer gets PyTorch's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from migrate.lua.sandbox.tensors import LuaTensor, Types, form, shape_of, sizes_in, write


class Stream:
    """PyTorch's generator, so that a port with the same seed can draw the same numbers."""

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)

    def uniform(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.rand(shape, dtype=dtype)

    def normal(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.randn(shape, dtype=dtype)

    def below(self, shape: Sequence[int], bound: int) -> Tensor:
        return torch.randint(bound, tuple(shape))

    def permutation(self, count: int) -> Tensor:
        return torch.randperm(count)


class Twister(Stream):
    """MT19937, used as Torch7 used it. A seeded connection table depends on every draw."""

    def __init__(self, seed: int) -> None:
        self.seed(seed)

    def seed(self, seed: int) -> None:
        self._state, self._spare = np.random.RandomState(seed % 2**32), torch.empty(0)

    def _words(self, shape: Sequence[int]) -> Tensor:
        words = self._state.randint(0, 2**32, math.prod(shape), dtype=np.uint32)
        return torch.from_numpy(words.astype(np.int64)).view(shape)

    def uniform(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return self._words(shape).double() / 2**32

    def normal(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Box and Muller's pairs. The second of a pair waits for the next call."""
        count = math.prod(shape)
        x, y = self.uniform([(count - len(self._spare) + 1) // 2, 2], dtype).T
        pairs = torch.stack([(2 * math.pi * x).cos(), (2 * math.pi * x).sin()], 1)
        drawn = torch.cat([self._spare, (pairs * (-2 * (1 - y).log()).sqrt()[:, None]).flatten()])
        self._spare = drawn[count:]
        return drawn[:count].view(shape)

    def below(self, shape: Sequence[int], bound: int) -> Tensor:
        return self._words(shape) % bound

    def permutation(self, count: int) -> Tensor:
        order = list(range(count))
        for i, word in enumerate(self._words([count - 1]).tolist()):
            j = i + word % (count - i)
            order[i], order[j] = order[j], order[i]
        return torch.tensor(order)


# That of the machine which is running.
streams = [Stream()]


def _draw(name: str, shape: Sequence[int], dtype: torch.dtype, *settings: Any) -> Tensor:
    stream, dtype = streams[0], dtype if dtype.is_floating_point else torch.float64
    if name == "normal":
        mean, deviation = [*settings, *[0, 1][len(settings) :]][:2]
        return torch.as_tensor(stream.normal(shape, dtype) * deviation + mean)
    if name == "random":
        low, high = {0: (0, 2**32 - 1), 1: (1, *settings), 2: settings}[len(settings)]
        return stream.below(shape, int(high) - int(low) + 1) + int(low)
    u = stream.uniform(shape, dtype)
    if name == "uniform":
        low, high = [*settings, *[0, 1][len(settings) :]][:2]
        return torch.as_tensor(u * (high - low) + low)
    if name == "bernoulli":
        p = settings[0] if settings else 0.5
        return u <= (p.value.reshape(shape) if isinstance(p, LuaTensor) else p)
    if name == "geometric":
        return ((1 - u).log() / math.log(settings[0])).floor() + 1
    return torch.as_tensor(-(1 - u).log() / settings[0])


def _distribution(name: str) -> None:
    @form(name, "T n? n?|T T", "raw")
    def fill(_: Types, x: LuaTensor, *settings: Any) -> LuaTensor:
        write(x.value, _draw(name, x.value.shape, x.value.dtype, *settings))
        return x

    form(name, "n? n?", "raw")(lambda _, *given: float(_draw(name, (), torch.float64, *given)))


for _name in ("uniform", "normal", "bernoulli", "random", "geometric", "exponential"):
    _distribution(_name)

form("rand", "n+|S", "makes")(lambda t, *n: _draw("uniform", shape_of(sizes_in(n)), t).to(t))
form("randn", "n+|S", "makes")(lambda t, *n: _draw("normal", shape_of(sizes_in(n)), t).to(t))
form("randperm", "n", "makes")(lambda t, n: (streams[0].permutation(int(n)) + 1).to(t))
form("multinomial", "T n b?")(lambda odds, n, again=False: odds.multinomial(int(n), again) + 1)
form("manualSeed", "n", "raw")(lambda _, seed: streams[0].seed(int(seed)))
