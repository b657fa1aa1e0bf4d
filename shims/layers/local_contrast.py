"""Subtractive, divisive and contrastive normalisation over a neighbourhood of all channels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from migrate.shims.base import Shim
from migrate.shims.expectations import Guess, merged, shaped
from migrate.shims.fields import Fields, Unsupported, as_list
from migrate.shims.layers.containers import Sequential
from migrate.shims.layers.pointwise import sqrt_flat_at_zero
from migrate.shims.registry import register


def _estimator_kernel(lua: Fields, name: str) -> Tensor:
    """An estimator's convolutions as one filter of (1, channels, height, width).

    They count, and the `kernel` field does not. A 1-D kernel makes a row and then a column.
    """
    estimator = lua.inside(name)
    layers = [estimator.inside("modules", layer) for layer in as_list(estimator.raw("modules"))]
    convolutions = [layer for layer in layers if "weight" in layer]
    if any("bias" in layer and layer.tensor("bias").any() for layer in convolutions):
        raise Unsupported(f"its {name} has a bias")
    channels = lua.integer("nInputPlane")
    filters = [
        layer.tensor("weight").reshape(1, channels, layer.integer("kH"), layer.integer("kW"))
        for layer in convolutions
    ]
    if len(filters) == 2 and filters[0].size(2) == filters[1].size(3) == 1:
        filters = [filters[0] * filters[1]]
    if len(filters) != 1 or filters[0].size(2) % 2 == 0 or filters[0].size(3) % 2 == 0:
        raise Unsupported(f"its {name} is not one filter of odd size")
    return filters[0]


class LocalNormalization(Shim):
    """Holds a fixed filter over all channels of an image, or of a batch of them."""

    kernel: Tensor

    def __init__(self, channels: int, kernel_size: tuple[int, int]) -> None:
        super().__init__()
        self.register_buffer("kernel", torch.empty(1, channels, *kernel_size))

    def coverage(self, x: Tensor) -> Tensor:
        """The filter's response to ones, which falls off at the borders."""
        return F.conv2d(x.new_ones(x.shape[-3:]), self.kernel, padding="same")

    def expects(self, after: Guess) -> Guess:
        return merged(shaped(None, self.kernel.size(1), None, None), after)


@register("nn.SpatialSubtractiveNormalization")
class SpatialSubtractiveNormalization(LocalNormalization):
    """Subtracts the weighted mean of each pixel's neighbourhood."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        kernel = _estimator_kernel(lua, "meanestimator")
        _, channels, height, width = kernel.shape
        return lua.fill(cls(channels, (height, width)), kernel=kernel)

    def forward(self, x: Tensor) -> Tensor:
        return x - F.conv2d(x, self.kernel, padding="same") / self.coverage(x)


@register("nn.SpatialDivisiveNormalization")
class SpatialDivisiveNormalization(LocalNormalization):
    """Divides by the root mean square of each neighbourhood, or by `value` up to `threshold`."""

    square_kernel: Tensor

    def __init__(
        self, channels: int, kernel_size: tuple[int, int], threshold: float, value: float
    ) -> None:
        super().__init__(channels, kernel_size)
        self.threshold = threshold
        self.value = value
        self.register_buffer("square_kernel", torch.empty_like(self.kernel))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        kernel = _estimator_kernel(lua, "meanestimator")
        _, channels, height, width = kernel.shape
        floor = lua.inside("thresholder")
        shim = cls(channels, (height, width), floor.number("threshold"), floor.number("val"))
        return lua.fill(shim, kernel=kernel, square_kernel=_estimator_kernel(lua, "stdestimator"))

    def forward(self, x: Tensor) -> Tensor:
        spread = sqrt_flat_at_zero(F.conv2d(x.square(), self.square_kernel, padding="same"))
        return x / F.threshold(spread / self.coverage(x), self.threshold, self.value)


@register("nn.SpatialContrastiveNormalization")
class SpatialContrastiveNormalization(Sequential):
    """Subtractive and then divisive normalisation."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.inside("normalizer").children())
