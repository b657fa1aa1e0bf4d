"""Random numbers, and the seeds and states of generators."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from migrate.lua.sandbox.api.forms import Style, form
from migrate.lua.sandbox.chance import LuaGenerator, Stream, Twister
from migrate.lua.sandbox.tensors import (
    LuaStorage,
    LuaTensor,
    Refused,
    Types,
    Unmodelled,
    scalar,
    sizes_in,
    write,
)

Shape = Sequence[int]
Draw = Callable[..., Tensor]


def _uniform(
    stream: Stream, shape: Shape, dtype: torch.dtype, low: float = 0, high: float = 1
) -> Tensor:
    return stream.uniform(shape, dtype) * (high - low) + low


def _normal(
    stream: Stream, shape: Shape, dtype: torch.dtype, mean: float = 0, deviation: float = 1
) -> Tensor:
    return stream.normal(shape, dtype) * deviation + mean


def _log_normal(
    stream: Stream, shape: Shape, dtype: torch.dtype, mean: float = 1, deviation: float = 2
) -> Tensor:
    return _normal(stream, shape, dtype, mean, deviation).exp()


def _cauchy(
    stream: Stream, shape: Shape, dtype: torch.dtype, median: float = 0, scale: float = 1
) -> Tensor:
    return median + scale * (math.pi * (stream.uniform(shape, dtype) - 0.5)).tan()


def _exponential(stream: Stream, shape: Shape, dtype: torch.dtype, rate: float) -> Tensor:
    return -(1 - stream.uniform(shape, dtype)).log() / rate


def _geometric(stream: Stream, shape: Shape, dtype: torch.dtype, p: float) -> Tensor:
    if not 0 < p < 1:
        raise Refused(f"`geometric` needs a probability between 0 and 1, not {p}")
    return ((1 - stream.uniform(shape, dtype)).log() / math.log(p)).floor() + 1


def _bernoulli(
    stream: Stream, shape: Shape, dtype: torch.dtype, p: float | LuaTensor = 0.5
) -> Tensor:
    odds = p.value.reshape(shape) if isinstance(p, LuaTensor) else p
    return stream.uniform(shape, dtype) <= odds


def _whole_number(stream: Stream, shape: Shape, _: torch.dtype, *bounds: float) -> Tensor:
    """From 1 up to a bound, between two, or without any the generator's own 32 bits."""
    low, high = map(int, (1, *bounds)[-2:] if bounds else (0, 2**32 - 1))
    if high < low:
        raise Refused(f"there is no whole number from {low} to {high}")
    return stream.below(shape, high - low + 1) + low


def _fill(draw: Draw, rounds: bool, stream: Stream, x: LuaTensor, *settings: float) -> LuaTensor:
    """With `rounds`, the settings have only the precision of the tensor."""
    dtype = x.value.dtype if x.value.is_floating_point() else torch.float64
    if rounds:
        settings = tuple(scalar(dtype, setting) for setting in settings)
    write(x.value, draw(stream, x.value.shape, dtype, *settings))
    return x


def _single(draw: Draw, stream: Stream, *settings: float) -> float:
    return float(draw(stream, (), torch.float64, *settings))


def _drawing(name: str, pattern: str, run: Callable[..., object]) -> Callable[..., object]:
    """Register a function that is first given the stream: of its `G`, or else the default one."""

    @form(name, pattern, Style.RAW)
    def with_stream(types: Types, *arguments: object) -> object:
        kinds = [x.kind for x in arguments if isinstance(x, LuaTensor)]
        named = [x for x in arguments if isinstance(x, LuaGenerator)]
        generator = named[0] if named else types.chance.generator(*kinds[-1:])
        return run(generator.stream, *(x for x in arguments if x is not generator))

    return with_stream


def _distribution(name: str, settings: str, draw: Draw, *, rounds: bool = False) -> None:
    _drawing(name, f"T G? {settings}", partial(_fill, draw, rounds))
    _drawing(name, f"G? {settings}", partial(_single, draw))


def _whole_numbers(stream: Stream, x: LuaTensor, *bounds: float) -> LuaTensor:
    """Without bounds, as many of the 32 bits as the type holds exactly and without a sign."""
    if x.value.is_floating_point() and len(bounds) == 2 and bounds[0] <= -1:
        raise Unmodelled("`random` from below 0 into floats overflowed in Torch7")
    if bounds:
        return _fill(_whole_number, False, stream, x, *bounds)
    if x.value.is_floating_point():
        most = 2**24 if x.kind in ("Float", "Cuda") else 2**32 - 1
    else:
        most = min(torch.iinfo(x.value.dtype).max, 2**32 - 1)
    return _fill(_whole_number, False, stream, x, 0, most)


_drawing("random", "T G? n? n?", _whole_numbers)
_drawing("random", "G? n? n?", partial(_single, _whole_number))
_distribution("uniform", "n? n?", _uniform, rounds=True)
_distribution("normal", "n? n?", _normal, rounds=True)
_distribution("logNormal", "n? n?", _log_normal, rounds=True)
_distribution("cauchy", "n? n?", _cauchy, rounds=True)
_distribution("exponential", "n", _exponential, rounds=True)
_distribution("geometric", "n", _geometric)
_distribution("bernoulli", "n?", _bernoulli)
_drawing("bernoulli", "T G? T", partial(_fill, _bernoulli, False))


def _making(name: str, pattern: str, run: Callable[..., LuaTensor]) -> None:
    """Register a function that draws into a given tensor, or into a new one."""
    into = _drawing(name, f"T G? ({pattern})", run)
    form(name, f"G? ({pattern})", Style.RAW)(
        lambda types, *rest: into(types, types.empty(types.default), *rest)
    )


def _sized(draw: Draw, stream: Stream, x: LuaTensor, *sizes: float | LuaStorage) -> LuaTensor:
    return _fill(draw, False, stream, x.resize(sizes_in(sizes)))


def _permutation(stream: Stream, x: LuaTensor, count: float) -> LuaTensor:
    if count < 1:
        raise Refused(f"there is no permutation of {count} numbers")
    return x.assign(stream.permutation(int(count)) + 1)


_making("rand", "n+|S", partial(_sized, _uniform))
_making("randn", "n+|S", partial(_sized, _normal))
_making("randperm", "n", _permutation)


def _multinomial(
    stream: Stream, x: LuaTensor, odds: LuaTensor, count: float, with_replacement: bool = False
) -> LuaTensor:
    if len(odds.sizes) not in (1, 2) or count < 1:
        raise Refused(f"cannot draw {count} samples from odds of {list(odds.sizes)}")
    if not with_replacement and int(count) > odds.sizes[-1]:
        raise Refused(f"cannot draw {count} of {odds.sizes[-1]} classes without replacement")
    return x.assign(stream.choices(odds.value, int(count), with_replacement) + 1)


_drawing("multinomial", "T G? T n b?", _multinomial)
_drawing(
    "multinomial",
    "G? T n b?",
    lambda stream, *rest: _multinomial(stream, LuaTensor(torch.empty(0).long(), "Long"), *rest),
)


def _on_generator(name: str, pattern: str) -> Callable[[Callable[..., object]], None]:
    """Register a function that is given the `Types`, and a generator or else the default one."""

    def register(run: Callable[..., object]) -> None:
        form(name, f"G {pattern}", Style.RAW)(run)
        form(name, pattern, Style.RAW)(
            lambda types, *rest: run(types, types.chance.generator(), *rest)
        )

    return register


@_on_generator("manualSeed", "n")
def _manual_seed(_: Types, generator: LuaGenerator, seed: float) -> tuple[()]:
    generator.stream = Twister(int(scalar(torch.int64, seed)))
    return ()


@_on_generator("seed", "")
def _seed(types: Types, generator: LuaGenerator) -> int:
    generator.stream = types.chance.unseeded()
    return generator.stream.initial_seed


@_on_generator("initialSeed", "")
def _initial_seed(_: Types, generator: LuaGenerator) -> int:
    return generator.stream.initial_seed


@_on_generator("getRNGState", "T?")
def _get_state(types: Types, generator: LuaGenerator, into: LuaTensor | None = None) -> LuaTensor:
    return (into or types.empty("Byte")).assign(generator.stream.state())


@_on_generator("setRNGState", "T")
def _set_state(types: Types, generator: LuaGenerator, state: LuaTensor) -> LuaTensor:
    if state.kind != "Byte":
        raise Refused(f"the state of a generator is a ByteTensor, not a {state.kind}Tensor")
    if state.value.numel() != len(torch.get_rng_state()):
        generator.stream = Twister.from_state(bytes(state.value.flatten().tolist()))
    elif generator is types.chance.generator():  # it was saved while drawing from PyTorch's
        generator.stream = Stream()
        torch.set_rng_state(state.value.clone())
    else:
        raise Unmodelled("it copies a state that no `torch.manualSeed` gave into a generator")
    return state


@form("newGenerator", "", Style.RAW)
def _new_generator(types: Types) -> LuaGenerator:
    return LuaGenerator(Twister(types.chance.new_seed()))
