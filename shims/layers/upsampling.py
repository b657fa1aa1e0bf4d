"""Upsampling of images and volumes, and PixelShuffle."""

import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields
from migrate.shims.input_hints import Expected, InputHint
from migrate.shims.layers.windows import counted, resized, with_planes
from migrate.shims.lowering import Stock, compact
from migrate.shims.registry import register
from migrate.shims.values import Value


def _last_scaled_the_gaps(lua: Fields) -> bool:
    """Only the sizes that are left from the last pass tell the old rule from the new."""
    if not all(name in lua for name in ("scale_factor", "inputSize", "outputSize")):
        return False
    scale = lua.number("scale_factor")
    before, after = lua.integers("inputSize")[2:4], lua.integers("outputSize")[2:4]
    return scale > 1 and after == tuple((size - 1) * scale + 1 for size in before)


@register("nn.SpatialUpSamplingNearest", "nn.SpatialUpSamplingBilinear", "nn.UpSampling")
class UpSampling(Shim):
    """Scales by `scale_factor`, or to `size`. Linear interpolation aligns the corner pixels.

    The input is an image, a batch of images or a batch of volumes.
    """

    def __init__(
        self,
        size: tuple[int, ...] | None = None,
        scale_factor: int | None = None,
        linear: bool = False,
    ) -> None:
        super().__init__()
        self.size = size
        self.scale_factor = scale_factor
        self.linear = linear

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        if lua.typename == "nn.UpSampling":
            linear = lua.text("mode") != "nearest"
        else:
            linear = lua.typename == "nn.SpatialUpSamplingBilinear"
        if linear and _last_scaled_the_gaps(lua):
            lua.warn(
                "it last ran in a Torch7 of mid 2016, where n pixels became (n - 1) * scale + 1. "
                "Here they become n * scale, as in every later Torch7."
            )
        if "scale_factor" in lua or not linear:
            layer = cls(scale_factor=counted(lua, "scale_factor"), linear=linear)
        else:
            names = ["odepth", "oheight", "owidth"] if "odepth" in lua else ["oheight", "owidth"]
            layer = cls(tuple(counted(lua, name) for name in names), linear=linear)
        if lua.typename == "nn.SpatialUpSamplingBilinear":
            layer.buffering = "batches"
        return layer

    def forward(self, x: Tensor) -> Tensor:
        batch = x.unsqueeze(0) if x.dim() == 3 else x
        size, mode, align_corners = self.options(batch.dim() - 2)
        y: Tensor = F.interpolate(batch, size, self.scale_factor, mode, align_corners)
        return y.squeeze(0) if x.dim() == 3 else y

    def options(self, rank: int) -> tuple[tuple[int, ...] | None, str, bool | None]:
        size = self.size and self.size[-rank:]
        if not self.linear:
            return size, "nearest", None
        return size, "bilinear" if rank == 2 else "trilinear", True

    def lower(self, x: Value) -> Value:
        size, mode, align_corners = self.options(max(x.dim() - 2, 2))
        upsample = Stock(
            nn.Upsample,
            size=compact(size) if size else None,
            scale_factor=self.scale_factor,
            mode=mode,
            align_corners=align_corners,
        )
        return upsample(x.unsqueeze(0)).squeeze(0) if x.dim() == 3 else upsample

    def expects(self, after: InputHint) -> InputHint:
        volumes = isinstance(after, Expected) and len(after.shape) == 5
        return resized(after, 3 if volumes or len(self.size or ()) == 3 else 2)


@register("nn.PixelShuffle")
class PixelShuffle(Inline):
    """Spreads each group of `upscale_factor ** 2` planes over one larger plane."""

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(counted(lua, "upscaleFactor"))

    def forward(self, x: Tensor) -> Tensor:
        return F.pixel_shuffle(x, self.upscale_factor)

    def stock(self) -> Stock:
        return Stock(nn.PixelShuffle, self.upscale_factor)

    def expects(self, after: InputHint) -> InputHint:
        planes = after.shape[-3] if isinstance(after, Expected) and len(after.shape) > 2 else None
        return with_planes((planes or 1) * self.upscale_factor**2)
