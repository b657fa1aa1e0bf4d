"""Makes the shims that sample draw what Torch7 drew, for the passes that a script runs.

Otherwise the layers that a seeded script builds after a trial pass would get other weights.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from migrate.loaders.objects import TorchObject
from migrate.lua.sandbox.chance import Twister
from migrate.lua.sandbox.tensors import Refused
from migrate.shims.base import Shim
from migrate.shims.layers.adaptive_pooling import FractionalMaxPooling, regions_from
from migrate.shims.layers.noise import ChannelDropout, Dropout, RReLU, TotalDropout, WhiteNoise
from migrate.shims.packages.cropping import UniformCrop
from migrate.shims.recurrent.inner import modules_below


@dataclass
class Draws:
    """Draws from Torch7's stream, and keeps what the last layer would have left in its fields."""

    stream: Twister
    left: dict[str, Tensor] = field(default_factory=dict)

    def uniform(self, *shape: int) -> Tensor:
        return self.stream.uniform(shape, torch.float64)

    def kept(self, p: float, *shape: int) -> Tensor:
        """A mask that drops each element with probability `p`."""
        return self.uniform(*shape) <= 1 - p

    def leave(self, name: str, value: Tensor) -> Tensor:
        self.left[name] = value
        return value


def _dropout(layer: Dropout, draws: Draws, x: Tensor) -> Tensor:
    if not (layer.p > 0 and (layer.training or layer.always)):
        return Dropout.forward(layer, x)
    noise = draws.kept(layer.p, 1 if layer.one_mask else len(x), *x.shape[1:]).to(x.dtype)
    return x * draws.leave("noise", noise / (1 - layer.p) if layer.rescale else noise)


def _channel_dropout(layer: ChannelDropout, draws: Draws, x: Tensor) -> Tensor:
    if not (layer.training or layer.always) or x.dim() - layer.spatial_axes not in (1, 2):
        return ChannelDropout.forward(layer, x)
    noise = draws.kept(layer.p, *x.shape[: -layer.spatial_axes], *[1] * layer.spatial_axes)
    return x * draws.leave("noise", noise.to(x.dtype))


def _total_dropout(layer: TotalDropout, draws: Draws, x: Tensor) -> Tensor:
    return x * draws.kept(layer.p) if layer.training else x


def _white_noise(layer: WhiteNoise, draws: Draws, x: Tensor) -> Tensor:
    if not layer.training:
        return WhiteNoise.forward(layer, x)
    noise = draws.stream.normal(x.shape, torch.float64) * layer.std + layer.mean
    return x + draws.leave("noise", noise.to(x.dtype))


def _random_slopes(layer: RReLU, draws: Draws, x: Tensor) -> Tensor:
    """Only the elements that are not positive draw a slope."""
    if not layer.training:
        return RReLU.forward(layer, x)
    leaks, noise = x <= 0, x.new_ones(x.shape)
    slopes = draws.uniform(int(leaks.sum())) * (layer.max_slope - layer.min_slope) + layer.min_slope
    noise[leaks] = slopes.to(x.dtype)
    return x * draws.leave("noise", noise)


def _random_regions(layer: FractionalMaxPooling, draws: Draws, x: Tensor) -> Tensor:
    rank = len(layer.kernel_size)
    shape = len(x) if x.dim() == rank + 2 else 1, x.size(-rank - 1), rank
    if layer.regions is not None and layer.regions.shape == shape:
        return FractionalMaxPooling.forward(layer, x)
    samples = draws.leave("randomSamples", draws.uniform(*shape).to(x.dtype))
    return layer.pooled(x, regions_from(samples))


def _random_crop(layer: UniformCrop, draws: Draws, x: Tensor) -> Tensor:
    if not layer.training:
        return UniformCrop.forward(layer, x)
    if layer.scale:
        raise Refused(
            "nn.SpatialUniformCrop with a scale does not draw Torch7's crops. "
            "Call evaluate() before the script runs it"
        )
    room = torch.tensor(x.shape[-2:]) - torch.tensor(layer.size)
    images = x.reshape(-1, *x.shape[-3:])
    corners = (draws.uniform(len(images), 2) * (room - 0.01) + 0.01).ceil().long() - 1
    crops = [
        image.narrow(1, top, layer.size[0]).narrow(2, left, layer.size[1])
        for image, (top, left) in zip(images, corners.tolist(), strict=True)
    ]
    return torch.stack(crops).reshape(*x.shape[:-2], *layer.size)


_PASSES: dict[type, Callable[..., Tensor]] = {
    Dropout: _dropout,
    ChannelDropout: _channel_dropout,
    TotalDropout: _total_dropout,
    WhiteNoise: _white_noise,
    RReLU: _random_slopes,
    FractionalMaxPooling: _random_regions,
    UniformCrop: _random_crop,
}


def samples(shim: Shim) -> bool:
    """Whether a layer in `shim` drew from the CPU's generator in Torch7."""
    return any(type(layer) in _PASSES for layer in shim.modules())


def check_is_known(source: TorchObject) -> None:
    """Refuse a layer whose number of draws depends on the passes before."""
    if any(module.get("lazy") and module.get("train") for module in modules_below(source)):
        raise Refused(
            "a lazy nn.Dropout does not draw Torch7's masks. "
            "Call evaluate() before the script runs it"
        )


def draw_from(stream: Twister, shim: Shim) -> dict[str, Tensor]:
    """Put the layers in `shim` on this stream. A pass fills the result with `shim`'s new fields."""
    own = Draws(stream)
    for layer in shim.modules():
        if type(layer) in _PASSES:
            draws = own if layer is shim else Draws(stream)
            layer.forward = partial(_PASSES[type(layer)], layer, draws)
    return own.left
