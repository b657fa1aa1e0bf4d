"""nnx's layers that resize images."""

import torch
import torch.nn.functional as F
from torch import Tensor

from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint
from migrate.shims.layers.adaptive_pooling import max_between
from migrate.shims.layers.pooling import AveragePooling
from migrate.shims.layers.upsampling import UpSampling
from migrate.shims.layers.windows import counted, per_axis, resized
from migrate.shims.packages.nnx_spatial import with_image_axes
from migrate.shims.registry import register

_SIDES = ("height", "width")


@register("nn.SpatialDownSampling")
class DownSampling(AveragePooling):
    """The mean of each block of pixels."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        block = per_axis(lua, "r")
        return cls(block, block, (0, 0))


@register("nn.SpatialUpSampling")
class RepeatPixels(Inline):
    """Repeats each pixel `factors` times along the axes `dim` and `dim + 1`."""

    def __init__(self, factors: tuple[int, ...], dim: int = 1) -> None:
        super().__init__()
        self.factors = factors
        self.dim = dim

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(per_axis(lua, "d"), counted(lua, "yDim", 2) - 1)

    def forward(self, x: Tensor) -> Tensor:
        taller = x.repeat_interleave(self.factors[0], dim=self.dim)
        return taller.repeat_interleave(self.factors[1], dim=self.dim + 1)

    def expects(self, after: InputHint) -> InputHint:
        return with_image_axes(after, self.dim, self.dim + 1)


@register("nn.SpatialMaxSampling")
class MaxSampling(Shim):
    """Max pooling to `output_size`. Unlike adaptive pooling, its windows do not overlap."""

    def __init__(self, output_size: tuple[int, ...]) -> None:
        super().__init__()
        self.output_size = output_size

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(tuple(counted(lua, f"o{side}") for side in _SIDES))

    def forward(self, x: Tensor) -> Tensor:
        for dim in (-1, -2):
            windows = self.output_size[dim]
            # Always float32 and on the CPU, because the rounding decides where a window ends.
            step = torch.tensor(x.size(dim), dtype=torch.float32, device="cpu") / windows
            edges = (torch.arange(windows + 1, device="cpu") * step).floor()
            x = max_between(x, dim, edges[:-1], edges[1:].maximum(edges[:-1] + 1))
        return x

    def expects(self, after: InputHint) -> InputHint:
        return resized(after)


@register("nn.SpatialReSampling", "nn.SpatialReSamplingEx")
class ReSampling(Shim):
    """Resizes the axes `dim` and `dim + 1` to `size`, or where that is None by `ratio`.

    "bilinear" aligns the corner pixels. "simple" and "average" work in blocks of a whole number
    of pixels, and drop what is left over: they enlarge by repeating, and shrink by taking each
    block's first pixel or its mean.
    """

    def __init__(
        self,
        size: tuple[int | None, ...],
        ratio: tuple[float, ...] = (1.0, 1.0),
        mode: str = "bilinear",
        dim: int = -2,
        round_size: bool = False,
    ) -> None:
        super().__init__()
        self.size = size
        self.ratio = ratio
        self.mode = mode
        self.dim = dim
        self.round_size = round_size

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        # After one pass the plain class has stored its size, which may have a fraction.
        size = tuple(int(lua.number(f"o{side}", 0)) or None for side in _SIDES)
        ratio = tuple(
            1.0 if fixed else lua.number(f"r{side}")
            for side, fixed in zip(_SIDES, size, strict=True)
        )
        if lua.typename == "nn.SpatialReSampling":
            height, width = size
            return (
                UpSampling((height, width), linear=True) if height and width else cls(size, ratio)
            )
        mode = lua.text("mode")
        if mode not in ("simple", "average", "bilinear"):
            raise Unsupported(f"its mode {mode!r} is not simple, average or bilinear")
        return cls(size, ratio, mode, counted(lua, "yDim", 2) - 1, round_size=True)

    def forward(self, x: Tensor) -> Tensor:
        dims = self.dim, self.dim + 1
        images = x.movedim(dims, (-2, -1))
        height, width = (
            size or int(ratio * length + 0.5 * self.round_size)
            for size, ratio, length in zip(self.size, self.ratio, images.shape[-2:], strict=True)
        )
        y = self.resize(images.reshape(-1, 1, *images.shape[-2:]), height, width)
        return y.reshape(*images.shape[:-2], height, width).movedim((-2, -1), dims)

    def resize(self, x: Tensor, height: int, width: int) -> Tensor:
        if self.mode == "bilinear":
            y: Tensor = F.interpolate(x, (height, width), mode="bilinear", align_corners=True)
            return y
        if (height >= x.size(2)) != (width >= x.size(3)):
            raise ValueError("cannot enlarge one side of an image and shrink the other")
        if height >= x.size(2):
            y = x.repeat_interleave(-(-height // x.size(2)), dim=2)
            y = y.repeat_interleave(-(-width // x.size(3)), dim=3)
        else:
            block = x.size(2) // height, x.size(3) // width
            y = F.avg_pool2d(x, block if self.mode == "average" else 1, stride=block)
        return y[..., :height, :width]

    def expects(self, after: InputHint) -> InputHint:
        return resized(after) if self.dim < 0 else with_image_axes(after, self.dim, self.dim + 1)
