"""Spatial transformers. Images are (batch, height, width, planes), and points are (y, x)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields
from migrate.shims.input_hints import Expected, InputHint, shaped
from migrate.shims.layers.windows import counted
from migrate.shims.registry import register
from migrate.shims.values import Table


@register("nn.AffineTransformMatrixGenerator")
class AffineMatrix(Shim):
    """Makes (..., 2, 3) matrices of (angle, scale, shift, shift), or of those that are in use.

    The matrix shifts first, then scales and rotates. With none in use, it takes all six entries.
    """

    def __init__(
        self, rotation: bool = False, scale: bool = False, translation: bool = False
    ) -> None:
        super().__init__()
        self.rotation = rotation
        self.scale = scale
        self.translation = translation
        self.in_features = rotation + scale + 2 * translation or 6

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        layer = cls(lua.flag("useRotation"), lua.flag("useScale"), lua.flag("useTranslation"))
        if layer.in_features == 6:
            layer.sharing = "views"
        return layer

    def forward(self, x: Tensor) -> Tensor:
        if x.size(-1) != self.in_features:
            raise ValueError(f"expected {self.in_features} parameters, not {x.size(-1)}")
        if self.in_features == 6:
            return x.reshape(*x.shape[:-1], 2, 3)
        zero = torch.zeros_like(x[..., 0])
        angle = x[..., 0] if self.rotation else zero
        scale = x[..., int(self.rotation)] if self.scale else 1
        down, right = x[..., -2:].unbind(-1) if self.translation else (zero, zero)
        cos, sin = scale * angle.cos(), scale * angle.sin()
        entries = [cos, -sin, cos * down - sin * right, sin, cos, sin * down + cos * right]
        return torch.stack(entries, dim=-1).reshape(*x.shape[:-1], 2, 3)

    def expects(self, after: InputHint) -> InputHint:
        return shaped(None, self.in_features)


@register("nn.AffineGridGeneratorBHWD")
class AffineGrid(Inline):
    """Applies (batch, 2, 3) matrices to the points (y, x, 1) of a grid from -1 to 1."""

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.height = height
        self.width = width

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(counted(lua, "height", least=2), counted(lua, "width", least=2))

    def forward(self, x: Tensor) -> Tensor:
        matrices = x.unsqueeze(0) if x.dim() == 2 else x
        # PyTorch's points are (x, y, 1).
        swapped = torch.cat([matrices[:, :, :2].flip(2), matrices[:, :, 2:]], dim=2)
        size = [matrices.size(0), 1, self.height, self.width]
        grid = F.affine_grid(swapped, size, align_corners=True)
        return grid.squeeze(0) if x.dim() == 2 else grid

    def expects(self, after: InputHint) -> InputHint:
        return shaped(None, 2, 3)


@register("nn.BilinearSamplerBHWD")
class BilinearSampler(Inline):
    """Reads `[images, grid]` at the grid's points. -1 and 1 are the corner pixels' centres."""

    def forward(self, x: Table) -> Tensor:
        single = x[0].dim() == 3
        images, grid = (x[0].unsqueeze(0), x[1].unsqueeze(0)) if single else (x[0], x[1])
        y = F.grid_sample(images.permute(0, 3, 1, 2), grid.flip(3), align_corners=True)
        y = y.permute(0, 2, 3, 1)
        return y.squeeze(0) if single else y

    def expects(self, after: InputHint) -> InputHint:
        planes = after.shape[3] if isinstance(after, Expected) and len(after.shape) == 4 else None
        return [shaped(None, None, None, planes), shaped(None, None, None, 2)]
