"""Ready-made blocks of dpnn, DenseNet and waifu2x."""

import torch
from torch import Tensor

from migrate.shims.aliasing import Memory
from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import InputHint, freed
from migrate.shims.layers.containers import Sequential, expected_by
from migrate.shims.layers.decorators import decorated
from migrate.shims.registry import register
from migrate.shims.values import Value, is_table


@register("nn.Inception")
class Inception(Sequential):
    """Runs its branches, on a batch of one if it is given a single image."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls([decorated(lua)])

    def compute(self, x: Value, memory: Memory) -> Value:
        if x.dim() == 3:
            y = super().compute(memory.view_of(x, x.unsqueeze(0)), memory)
            return memory.viewed(self, y, y.squeeze(0))
        return super().compute(x, memory)


@register("nn.DenseConnectLayerCustom")
class DenseConnectLayer(Sequential):
    """Runs its children on all feature maps so far, and appends their output to the list."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        layers = lua.children()
        if len(layers) != 2:
            raise Unsupported(f"it has {len(layers)} parts where DenseNet's has two")
        return cls(layers)

    def compute(self, x: Value, memory: Memory) -> Value:
        if is_table(x):
            return memory.kept_list(self, [*x, super().compute(torch.cat(x, dim=1), memory)])
        return memory.kept_list(self, [x, super().compute(x, memory)])

    def expects(self, after: InputHint) -> InputHint:
        return expected_by(self[0], expected_by(self[1], None))


@register("w2nn.ScaleTable")
class ScaleTable(Inline):
    """Multiplies `[maps, scales]`, as in a squeeze-and-excitation block."""

    def forward(self, inputs: list[Tensor]) -> Tensor:
        return inputs[0] * inputs[1]

    def expects(self, after: InputHint) -> InputHint:
        return [after, freed(after, -2, -1)]
