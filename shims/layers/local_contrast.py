"""Subtractive, divisive and contrastive normalisation over a neighbourhood of all channels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported, as_list
from migrate.shims.input_hints import InputHint, merged, shaped
from migrate.shims.layers.containers import Sequential
from migrate.shims.layers.pointwise import sqrt_flat_at_zero
from migrate.shims.registry import register


def _filters(chain: Fields, channels: int) -> list[Tensor]:
    """The weights of the convolutions in a chain, each as (1, channels, height, width)."""
    filters = []
    for source in as_list(chain.raw("modules")):
        layer = chain.inside("modules", source)
        if "bias" in layer and layer.tensor("bias").any():
            raise Unsupported("one of its averaging filters has a bias")
        if "modules" in layer:
            filters += _filters(layer, channels)
        elif "weight" in layer:
            shape = 1, channels, layer.integer("kH"), layer.integer("kW")
            filters.append(layer.tensor("weight").reshape(shape))
    return filters


def _combined(first: Tensor, second: Tensor | None = None) -> Tensor:
    """One filter for a row and a column that are applied in turn."""
    if second is None:
        return first
    if any(a > 1 and b > 1 for a, b in zip(first.shape[2:], second.shape[2:], strict=True)):
        raise Unsupported("its two averaging filters are not a row and a column")
    return first * second


def _estimator_kernel(lua: Fields, name: str) -> Tensor:
    """The filter that an estimator applies. It counts, and the `kernel` field does not."""
    kernel = _combined(*_filters(lua.inside(name), lua.integer("nInputPlane")))
    if kernel.size(2) % 2 == 0 or kernel.size(3) % 2 == 0:
        raise Unsupported(f"the filter of its {name} has an even size")
    return kernel


def _nnx_kernel(lua: Fields, name: str) -> Tensor:
    """In nnx a second filter reads copies of the first's sum, and adds them up again."""
    first, *later = _filters(lua.inside(name), lua.integer("nfeatures"))
    kernel = _combined(first, *(weight.sum(1, keepdim=True) for weight in later))
    # An even filter reaches further back than ahead, like an odd one that ends in a zero.
    return F.pad(kernel, (0, 1 - kernel.size(3) % 2, 0, 1 - kernel.size(2) % 2))


class LocalNormalization(Shim):
    """Holds a fixed filter over all channels of an image, or of a batch of them."""

    kernel: Tensor

    def __init__(self, channels: int, kernel_size: tuple[int, int]) -> None:
        super().__init__()
        self.register_buffer("kernel", torch.empty(1, channels, *kernel_size))

    def coverage(self, x: Tensor) -> Tensor:
        """The filter's response to ones, which falls off at the borders."""
        return F.conv2d(x.new_ones(x.shape[-3:]), self.kernel, padding="same")

    def expects(self, after: InputHint) -> InputHint:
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


@register("nn.SpatialNormalization")
class SpatialNormalization(LocalNormalization):
    """Subtracts the local mean, then divides by the local standard deviation or by `floor`.

    Without a `floor`, it is the image's mean deviation, at least 0.001, and has no gradient.
    """

    square_kernel: Tensor

    def __init__(
        self, channels: int, kernel_size: tuple[int, int], floor: float | None = None
    ) -> None:
        super().__init__(channels, kernel_size)
        self.floor = floor
        self.register_buffer("square_kernel", torch.empty_like(self.kernel))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        kernel = _nnx_kernel(lua, "convo")
        _, channels, height, width = kernel.shape
        floor = lua.number("fixedThres") if lua.flag("fixedThres") else None
        shim = cls(channels, (height, width), floor)
        return lua.fill(shim, kernel=kernel, square_kernel=_nnx_kernel(lua, "convostd"))

    def forward(self, x: Tensor) -> Tensor:
        x = x.unsqueeze(0) if x.dim() == 2 else x
        coverage = self.coverage(x)
        x = x - F.conv2d(x, self.kernel, padding="same") / coverage
        std = sqrt_flat_at_zero(F.conv2d(x.square(), self.square_kernel, padding="same")) / coverage
        adaptive = std.detach().mean((-2, -1), keepdim=True).clamp(min=1e-3)
        floor = adaptive if self.floor is None else self.floor
        return x / torch.where(std > floor, std, floor)
