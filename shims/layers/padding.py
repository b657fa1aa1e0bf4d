"""Padding of images and volumes with zeros, a reflection or the edge. Negative amounts crop."""

import torch.nn.functional as F
from torch import Tensor, nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields
from migrate.shims.input_hints import InputHint
from migrate.shims.layers.windows import resized
from migrate.shims.lowering import Stock, compact
from migrate.shims.registry import register

_IMAGE_SIDES = ("pad_l", "pad_r", "pad_t", "pad_b")
_VOLUME_SIDES = ("pleft", "pright", "ptop", "pbottom", "pfront", "pback")
_BORDERS = {
    "nn.SpatialZeroPadding": (_IMAGE_SIDES, "constant"),
    "nn.SpatialReflectionPadding": (_IMAGE_SIDES, "reflect"),
    "nn.SpatialReplicationPadding": (_IMAGE_SIDES, "replicate"),
    "nn.VolumetricReplicationPadding": (_VOLUME_SIDES, "replicate"),
}
_PAD_MODULES: dict[tuple[int, str], type[nn.Module]] = {
    (4, "constant"): nn.ZeroPad2d,
    (4, "reflect"): nn.ReflectionPad2d,
    (4, "replicate"): nn.ReplicationPad2d,
    (6, "replicate"): nn.ReplicationPad3d,
}


@register(*_BORDERS)
class BorderPadding(Shim):
    """`F.pad` by (left, right, top, bottom), and (front, back) for volumes."""

    def __init__(self, padding: tuple[int, ...], mode: str = "constant") -> None:
        super().__init__()
        self.padding = padding
        self.mode = mode

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        sides, mode = _BORDERS[lua.typename]
        return cls(tuple(lua.integer(side) for side in sides), mode)

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x, self.padding, self.mode)

    def stock(self) -> Stock:
        return Stock(_PAD_MODULES[len(self.padding), self.mode], compact(self.padding))

    def expects(self, after: InputHint) -> InputHint:
        return resized(after, len(self.padding) // 2)
