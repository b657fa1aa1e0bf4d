"""dpnn's random crop."""

import torch
import torch.nn.functional as F
from torch import Tensor

from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported, as_list
from migrate.shims.input_hints import InputHint, freed, merged, shaped
from migrate.shims.registry import register


@register("nn.SpatialUniformCrop")
class UniformCrop(Shim):
    """Crops each image to `size`: at a random place in training, else near the centre.

    As in Torch7, the centre crop starts up to one pixel early and no crop reaches the far edges.
    With `scale`, training crops a random multiple of `size` in that range, and resamples it.
    """

    samples = True

    def __init__(self, size: tuple[int, int], scale: tuple[float, float] | None = None) -> None:
        super().__init__()
        self.size = size
        self.scale = scale

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        size = lua.integer("oheight"), lua.integer("owidth")
        if min(size) < 1:
            raise Unsupported(f"it crops to {size[0]} x {size[1]}")
        if not lua.flag("scale"):
            return cls(size)
        scale = lua.raw("scale")
        low, high = (scale["min"], scale["max"]) if "min" in scale else as_list(scale)
        return cls(size, (float(low), float(high)))

    def forward(self, x: Tensor) -> Tensor:
        largest = max(self.scale) if self.training and self.scale else 1
        if x.size(-2) < self.size[0] * largest or x.size(-1) < self.size[1] * largest:
            raise ValueError(f"an input of {list(x.shape)} is too small for the crop")
        if self.training:
            return self.random_crops(x) if x.dim() == 4 else self.random_crops(x[None])[0]
        for axis, size in zip((-2, -1), self.size, strict=True):
            x = x.narrow(axis, max((x.size(axis) - size - 1) // 2, 0), size)
        return x

    def random_crops(self, x: Tensor) -> Tensor:
        low, high = self.scale or (1, 1)
        scales = low + (high - low) * torch.rand(x.size(0), 1, device=x.device)
        rows = self.random_positions(x.size(2), self.size[0], scales)
        columns = self.random_positions(x.size(3), self.size[1], scales)
        if self.scale is None:
            images = torch.arange(x.size(0), device=x.device)[:, None, None]
            return x[images, :, rows.long()[:, :, None], columns.long()[:, None]].movedim(3, 1)
        rows = rows * (2 / max(x.size(2) - 1, 1)) - 1
        columns = columns * (2 / max(x.size(3) - 1, 1)) - 1
        axes = columns[:, None].expand(-1, *self.size), rows[:, :, None].expand(-1, *self.size)
        grid = torch.stack(axes, dim=3).to(x.dtype)
        return F.grid_sample(x, grid, padding_mode="border", align_corners=True)

    def random_positions(self, available: int, size: int, scales: Tensor) -> Tensor:
        """For each image, the `size` places along one axis that its crop reads."""
        lengths = torch.ceil(scales * size)
        starts = torch.floor(torch.rand_like(scales) * (available - lengths).clamp(min=0))
        return starts + torch.arange(size, device=scales.device) * (lengths - 1) / max(size - 1, 1)

    def expects(self, after: InputHint) -> InputHint:
        return merged(shaped(None, None, None, None), freed(after, -2, -1))
