"""imagine-nn's classes. Its plain pooling and normalisation are registered with nn's."""

import torch
import torch.nn.functional as F
from torch import Tensor

from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, freed, merged, shaped
from migrate.shims.layers.containers import Concat, Sequential
from migrate.shims.layers.windows import counted, per_axis, resized
from migrate.shims.ops.arguments import checked_rois
from migrate.shims.ops.plain.roi_pool import max_of_bins
from migrate.shims.registry import register


@register("inn.ROIPooling")
class ROIPooling(Shim):
    """The maximum of each bin of each box. It takes `[features, rois]`.

    A row of `rois` is image, x1, y1, x2, y2, all counted from 1. With `v2` the far corner is left
    out, and the edges of the bins are rounded.
    """

    def __init__(self, output_size: tuple[int, int], spatial_scale: float, v2: bool) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale
        self.v2 = v2

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        size = counted(lua, "H"), counted(lua, "W")
        return cls(size, lua.number("spatial_scale", 1), lua.flag("v2"))

    def forward(self, inputs: list[Tensor]) -> Tensor:
        features, rois = inputs
        rois = checked_rois("roi_pool", features, rois - 1, self.output_size)
        return max_of_bins(features, rois, self.output_size, self.spatial_scale, self.v2)

    def expects(self, after: InputHint) -> InputHint:
        return [merged(shaped(None, None, None, None), freed(after, 0, -2, -1)), shaped(None, 5)]


@register("inn.ConstAffine")
class ConstAffine(Shim):
    """`x * a + b` for each channel. Neither is trained."""

    a: Tensor
    b: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("a", torch.ones(channels))
        self.register_buffer("b", torch.zeros(channels))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        a, b = lua.tensor("a"), lua.tensor("b")
        return lua.fill(cls(a.numel()), a=a, b=b).overwriting(lua.flag("inplace"))

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() not in (2, 4) or x.size(1) != self.a.size(0):
            raise ValueError(f"expected 2 or 4 axes and {len(self.a)} channels: {list(x.shape)}")
        shape = (-1, 1, 1) if x.dim() == 4 else (-1,)
        return x * self.a.view(shape) + self.b.view(shape)

    def expects(self, after: InputHint) -> InputHint:
        return after or shaped(None, self.a.size(0), None, None)


@register("inn.MeanSubtraction")
class MeanSubtraction(Shim):
    """Subtracts a mean image."""

    mean: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        mean = lua.raw("mean")
        # A forward pass leaves the mean expanded over its batch.
        is_expanded = isinstance(mean, Tensor) and mean.dim() == 4 and mean.stride(0) == 0
        mean = mean[0] if is_expanded else lua.tensor("mean")
        if mean.dim() == 4 and mean.size(0) > 1:
            raise Unsupported("it has a mean for each place in the batch")
        return lua.fill(cls(tuple(mean.shape[-3:])), mean=mean)

    def forward(self, x: Tensor) -> Tensor:
        return x - self.mean.view(x.shape[-3:])

    def expects(self, after: InputHint) -> InputHint:
        return shaped(None, *self.mean.shape) if self.mean.dim() == 3 else after


@register("inn.SpatialPyramidPooling")
class SpatialPyramidPooling(Shim):
    """Joins flattened poolings of several sizes. Each pass set the axis anew, to the last."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        # Until December 2015 it wrapped a Concat.
        return Concat((lua.inside("module") if "module" in lua else lua).children(), -1)


@register("inn.SpatialSameResponseNormalization")
class SpatialSameResponseNormalization(Shim):
    """A sequence of stock layers, which until December 2015 stood in one nn.Sequential."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        is_list = isinstance(lua.raw("modules"), list | dict)
        return Sequential((lua if is_list else lua.inside("modules")).children())


@register("inn.SpatialStochasticPooling")
class StochasticPooling(Shim):
    """Draws a value of each window, with odds in proportion to it. Evaluation gives the mean draw.

    The size is rounded up. Torch7 had no gradient in evaluation; here it is the true one.
    """

    samples = True

    def __init__(self, kernel_size: tuple[int, ...], stride: tuple[int, ...]) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        lua.warn("Torch7 had no valid gradient in evaluation mode. Here it is the true one.")
        return cls(per_axis(lua, "k"), per_axis(lua, "d"))

    def forward(self, x: Tensor) -> Tensor:
        (height, width), (down, across) = self.kernel_size, self.stride
        x = F.pad(x, (0, (width - x.size(-1)) % across, 0, (height - x.size(-2)) % down))
        values = x.unfold(-2, height, down).unfold(-2, width, across).flatten(-2)
        if self.training:
            sums = values.detach().cumsum(-1)
            reached = sums >= torch.rand_like(sums[..., -1:]) * sums[..., -1:]
            return values.gather(-1, reached.to(x.dtype).argmax(-1, keepdim=True)).squeeze(-1)
        total = values.sum(-1)
        return values.square().sum(-1) / torch.where(total == 0, 1, total)

    def expects(self, after: InputHint) -> InputHint:
        return resized(after)
