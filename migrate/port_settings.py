"""Compares the settings of a port's layer with those of the layer whose weights it gets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from torch import nn

from migrate.shims.base import Shim
from migrate.shims.layers.convolution import Convolution, FullConvolution
from migrate.shims.layers.lookups import LookupTable
from migrate.shims.layers.padding import BorderPadding
from migrate.shims.layers.slicing import Narrow, Padding
from migrate.shims.layers.temporal import TemporalConvolution
from migrate.shims.packages.nnx_spatial import SpatialPadding

_StockConvolution = nn.modules.conv._ConvNd
_STOCK_PADDINGS = (
    nn.modules.padding._ConstantPadNd,
    nn.modules.padding._ReflectionPadNd,
    nn.modules.padding._ReplicationPadNd,
    nn.modules.padding._CircularPadNd,
)
_PADS_OR_CROPS = (BorderPadding, Padding, SpatialPadding, Narrow)
# A shim has an `eps` below this where the file has 0.
_NOTHING = 1e-29


class Effect(Enum):
    # The same weights give other outputs.
    OUTPUT = auto()
    # They do unless other code pads or crops.
    BORDER = auto()
    TRAINING = auto()


@dataclass(frozen=True)
class Difference:
    # The argument of the port's layer, and the values that it should have and has.
    name: str
    wanted: object
    own: object
    effect: Effect = Effect.OUTPUT


def differences(old: nn.Module, new: nn.Module) -> Iterator[Difference]:
    """The settings that both layers have, and that make them compute something else."""
    for name, effect in (("eps", Effect.OUTPUT), ("momentum", Effect.TRAINING)):
        wanted, own = getattr(old, name, None), getattr(new, name, None)
        if not (isinstance(wanted, int | float) and isinstance(own, int | float)):
            continue
        if not math.isclose(wanted, own, rel_tol=1e-6, abs_tol=_NOTHING):
            yield Difference(name, wanted, own, effect)
    is_convolution = isinstance(old, Convolution | FullConvolution | TemporalConvolution)
    if is_convolution and isinstance(new, _StockConvolution):
        yield from _of_convolutions(old, new)
    if isinstance(old, LookupTable) and isinstance(new, nn.Embedding):
        yield from _of_embeddings(old, new)
    if isinstance(old, nn.RNN) and isinstance(new, nn.RNN) and old.mode != new.mode:
        yield Difference("nonlinearity", old.nonlinearity, new.nonlinearity)


def may_pad_elsewhere(model: Shim, port: nn.Module) -> bool:
    """Whether a layer of either, or a `forward` of the user's, may make up for other padding."""
    if any(isinstance(layer, _PADS_OR_CROPS) for layer in model.modules()):
        return True
    return any(
        isinstance(layer, _STOCK_PADDINGS) or not type(layer).__module__.startswith("torch.nn.")
        for layer in port.modules()
    )


def _of_embeddings(old: LookupTable, new: nn.Embedding) -> Iterator[Difference]:
    effects = {
        "max_norm": Effect.OUTPUT,
        "padding_idx": Effect.TRAINING,
        "scale_grad_by_freq": Effect.TRAINING,
    }
    if new.max_norm is not None:
        effects["norm_type"] = Effect.OUTPUT
    for name, effect in effects.items():
        if old.options[name] != getattr(new, name):
            yield Difference(name, old.options[name], getattr(new, name), effect)


def _of_convolutions(old: nn.Module, new: _StockConvolution) -> Iterator[Difference]:
    if isinstance(old, FullConvolution) != new.transposed:
        yield Difference("transposed", not new.transposed, new.transposed)
    if old.groups != new.groups:
        yield Difference("groups", old.groups, new.groups)
    old_kernel, kernel = old.get_parameter("weight").shape[2:], new.kernel_size
    # Pairs of an old axis and a new one. A k x 1 kernel may have become a Conv1d.
    axes = list(enumerate(range(len(kernel))))
    if len(old_kernel) != len(kernel):
        long = ([i for i, size in enumerate(sizes) if size > 1] for sizes in (old_kernel, kernel))
        axes = list(zip(*long, strict=False))
    for name, default, effect in (
        ("stride", 1, Effect.OUTPUT),
        ("dilation", 1, Effect.OUTPUT),
        ("padding", 0, Effect.BORDER),
        ("output_padding", 0, Effect.BORDER),
    ):
        setting = getattr(old, name, default)
        olds = setting if isinstance(setting, tuple) else (setting,) * len(old_kernel)
        own = _padding_of(new) if name == "padding" else getattr(new, name)
        wanted = list(own)
        for old_axis, axis in axes:
            # A kernel of one tap has nothing to spread out.
            if name != "dilation" or kernel[axis] > 1:
                wanted[axis] = olds[old_axis]
        if wanted != list(own):
            yield Difference(name, tuple(wanted), getattr(new, name), effect)
        elif name == "padding" and any(own) and new.padding_mode != "zeros":
            yield Difference("padding_mode", "zeros", new.padding_mode)


def _padding_of(layer: _StockConvolution) -> tuple[float, ...]:
    """The rows on each side. "same" pads an even kernel unevenly, which makes a half."""
    if not isinstance(layer.padding, str):
        return layer.padding
    if layer.padding == "valid":
        return (0,) * len(layer.kernel_size)
    spans = (
        step * (size - 1) for size, step in zip(layer.kernel_size, layer.dilation, strict=True)
    )
    return tuple(span / 2 if span % 2 else span // 2 for span in spans)
