"""MapTable, which applies one layer to each item of a list of any length."""

from collections.abc import Iterable

from torch import nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields
from migrate.shims.input_hints import InputHint
from migrate.shims.layers.containers import expected_by
from migrate.shims.registry import register
from migrate.shims.values import Table, forget_within


@register("nn.MapTable")
class MapTable(Shim):
    """Feeds item i of a list to layer i, or to the first layer if there are not so many."""

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        first, *copies = lua.children() or [lua.child("module")]
        has_statistics = any(name.endswith("running_mean") for name, _ in first.named_buffers())
        own_weights = not lua.flag("shared", True) and any(True for _ in first.parameters())
        if has_statistics or own_weights:
            lua.warn(
                f"the file has weights or statistics for {1 + len(copies)} list items. Further "
                "items share those of the first, where Torch7 made copies that train apart."
            )
        if forgets := _may_keep_state(first):
            lua.warn(
                "its recurrent layers start afresh for each item and call, where Torch7 could "
                "keep a state for each position."
            )
        if all(_tensors_of(copy) == _tensors_of(first) for copy in copies):
            copies = []
        return (ForgettingMapTable if forgets else MapTable)([first, *copies])

    def forward(self, items: Table) -> Table:
        return [self.layer_for(i)(item) for i, item in enumerate(items)]

    def layer_for(self, position: int) -> nn.Module:
        return self.layers[position if position < len(self.layers) else 0]

    def expects(self, after: InputHint) -> InputHint:
        hints = after if isinstance(after, list) and after else [None, None]
        known = next((hint for hint in hints if hint is not None), None)
        return [expected_by(self.layers[0], known)] * len(hints)


class ForgettingMapTable(MapTable):
    """A `MapTable` whose recurrent layers start afresh for each item."""

    def layer_for(self, position: int) -> nn.Module:
        forget_within(self)
        return super().layer_for(position)


def _tensors_of(layer: nn.Module) -> list[int]:
    return [id(tensor) for tensor in layer.state_dict(keep_vars=True).values()]


def _may_keep_state(layer: nn.Module) -> bool:
    parts = layer.modules()
    return any(getattr(type(part), "forget", Shim.forget) is not Shim.forget for part in parts)
