"""Pooling to a given output size, with windows that follow from the input: adaptive, fractional."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint
from migrate.shims.layers.windows import axes_of, counted, per_axis, resized
from migrate.shims.lowering import Stock, compact
from migrate.shims.registry import register

# nn.AdaptiveMaxPool2d stands in where it has Torch7's windows for every side up to this length.
LONGEST_SIDE = 1 << 14
# Bounds the work of finding that out.
MOST_WINDOWS_COMPARED = 64


@register("nn.SpatialAdaptiveAveragePooling")
class AdaptiveAveragePooling(Shim):
    """`nn.AdaptiveAvgPool2d`."""

    def __init__(self, output_size: tuple[int, int]) -> None:
        super().__init__()
        self.output_size = output_size

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls((counted(lua, "H"), counted(lua, "W")))

    def forward(self, x: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(x, self.output_size)

    def stock(self) -> Stock:
        return Stock(nn.AdaptiveAvgPool2d, compact(self.output_size))

    def expects(self, after: InputHint) -> InputHint:
        return resized(after)


def max_between(x: Tensor, dim: int, starts: Tensor, ends: Tensor) -> Tensor:
    """The maximum of each window [start, end) along `dim`, which is negative."""
    widest = x.size(dim) // len(starts) + 3
    taps = starts[:, None] + torch.arange(widest, device=starts.device)
    taps = taps.minimum(ends[:, None] - 1).long().to(x.device)
    windows: Tensor = x.index_select(dim, taps.flatten()).unflatten(dim, taps.shape)
    return windows.max(dim).values


def adaptive_edges(windows: int, length: int | Tensor) -> Tensor:
    """Always float32 and on the CPU, because the rounding decides where a window ends."""
    return torch.arange(windows + 1, dtype=torch.float32, device="cpu") / windows * length


def _rounds_like_pytorch(windows: int) -> bool:
    if windows > MOST_WINDOWS_COMPARED:
        return False
    lengths = torch.arange(1, LONGEST_SIDE + 1, device="cpu")[:, None]
    edges = adaptive_edges(windows, lengths)
    exact = (torch.arange(windows + 1, device="cpu") * lengths).double() / windows
    return bool(((edges.floor() == exact.floor()) & (edges.ceil() == exact.ceil())).all())


@register("nn.SpatialAdaptiveMaxPooling")
class AdaptiveMaxPooling(Shim):
    """Like `nn.AdaptiveMaxPool2d`, but Torch7's rounding makes some windows one pixel wider."""

    def __init__(self, output_size: tuple[int, ...]) -> None:
        super().__init__()
        self.output_size = output_size

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(per_axis(lua, ""))

    def forward(self, x: Tensor) -> Tensor:
        for dim in (-1, -2):
            edges = adaptive_edges(self.output_size[dim], x.size(dim))
            x = max_between(x, dim, edges[:-1].floor(), edges[1:].ceil())
        return x

    def stock(self) -> Stock | None:
        if all(_rounds_like_pytorch(windows) for windows in set(self.output_size)):
            return Stock(nn.AdaptiveMaxPool2d, compact(self.output_size))
        return None

    def expects(self, after: InputHint) -> InputHint:
        return resized(after)


def regions_from(samples: Tensor) -> Tensor:
    """Torch7's `randomSamples`, in the order of PyTorch's axes."""
    return samples.flip(2) if samples.size(2) == 3 else samples


@register("nn.SpatialFractionalMaxPooling", "nn.VolumetricFractionalMaxPooling")
class FractionalMaxPooling(Shim):
    """`nn.FractionalMaxPool2d` or `3d`, which draw new regions on every call unless `fixed`.

    Fixed regions come from `regions` if the input has that batch size and number of planes, and
    otherwise from a constant seed.
    """

    regions: Tensor | None

    def __init__(
        self,
        kernel_size: tuple[int, ...],
        output_size: tuple[int, ...] | None = None,
        output_ratio: tuple[float, ...] | None = None,
        fixed: bool = False,
        regions_shape: tuple[int, ...] | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.output_size = output_size
        self.output_ratio = output_ratio
        self.fixed = fixed
        self.register_buffer("regions", torch.empty(regions_shape) if regions_shape else None)

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        # Unlike every other volumetric layer, this one has time last.
        axes = "HWT"[: len(axes_of(lua))]
        kernel_size = tuple(counted(lua, f"poolSize{axis}") for axis in axes)
        ratio = tuple(lua.number(f"ratio{axis}") for axis in axes) if "ratioW" in lua else None
        size = None if ratio else tuple(counted(lua, f"out{axis}") for axis in axes)
        # The name misleads: `fixPoolingRegions` sets it.
        fixed = lua.flag("newRandomPool")
        if not fixed or "randomSamples" not in lua:
            lua.warn("its regions are random, in evaluation too, and not those that Torch7 drew.")
            return cls(kernel_size, size, ratio, fixed)
        samples = lua.tensor("randomSamples")
        if samples.shape[2:] != (len(axes),) or not ((samples >= 0) & (samples < 1)).all():
            raise Unsupported("'randomSamples' does not hold a fraction for each plane and axis")
        layer = cls(kernel_size, size, ratio, fixed, tuple(samples.shape))
        return lua.fill(layer, regions=regions_from(samples))

    def forward(self, x: Tensor) -> Tensor:
        return self.pooled(x, self.fixed_regions(x) if self.fixed else None)

    def pooled(self, x: Tensor, samples: Tensor | None) -> Tensor:
        pool = F.fractional_max_pool2d if len(self.kernel_size) == 2 else F.fractional_max_pool3d
        y: Tensor = pool(
            x, self.kernel_size, self.output_size, self.output_ratio, _random_samples=samples
        )
        return y

    def fixed_regions(self, x: Tensor) -> Tensor:
        rank = len(self.kernel_size)
        shape = x.size(0) if x.dim() == rank + 2 else 1, x.size(-rank - 1), rank
        if self.regions is not None and self.regions.shape == shape:
            return self.regions.to(x)
        return torch.rand(shape, generator=torch.Generator().manual_seed(0), device="cpu").to(x)

    def stock(self) -> Stock | None:
        if self.fixed:
            return None
        return Stock(
            nn.FractionalMaxPool2d if len(self.kernel_size) == 2 else nn.FractionalMaxPool3d,
            kernel_size=compact(self.kernel_size),
            output_size=self.output_size,
            output_ratio=self.output_ratio,
        )

    def expects(self, after: InputHint) -> InputHint:
        return resized(after, len(self.kernel_size))
