"""nn.Convert, which goes between layouts named by letters, such as "bhwc" and "bchw"."""

from torch import Tensor

from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields, Unsupported
from migrate.shims.input_hints import Expected, InputHint, shaped
from migrate.shims.layers.casting import cast_layer
from migrate.shims.layers.containers import Sequential
from migrate.shims.registry import register


@register("nn.Convert")
class ConvertLayout(Inline):
    """Reorders the axes `source` into `target`. "b" is the batch axis, which may be absent.

    Where the letters differ, "bf" and "bt" flatten each sample, and "b" takes its first entry.
    """

    def __init__(self, source: str, target: str) -> None:
        super().__init__()
        self.source = source
        self.target = target

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        source, target = lua.text("inputShape"), lua.text("outputShape")
        cast = cast_layer(lua.buffer_dtype("output"), lua)
        cast.sharing, cast.buffering = "views", "casts"
        if source == target:
            return cast
        if not _is_convertible(source, target):
            raise Unsupported(f"Torch7 has no conversion from {source!r} to {target!r}")
        layout = cls(source, target)
        if source[0] == "b" and target in ("bf", "bt"):
            # Torch7 only reshapes these.
            layout.sharing, layout.buffering = "views", "packs"
        return Sequential([cast, layout])

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() == len(self.source) - 1:
            batch = self.converted(x.unsqueeze(self.source.index("b")))
            return batch.squeeze(self.target.index("b"))
        if x.dim() != len(self.source):
            raise ValueError(f"expected the axes {self.source!r}, got {x.dim()} axes")
        return self.converted(x)

    def converted(self, x: Tensor) -> Tensor:
        if sorted(self.source) == sorted(self.target):
            return x.permute(*(self.source.index(axis) for axis in self.target))
        batch = self.source.index("b")
        # A swap, so with the batch axis last the other axes change their order.
        x = x.transpose(0, batch) if batch else x
        if self.target == "b":
            return x.select(1, 0) if "t" in self.source else x.reshape(x.size(0))
        return x.reshape(x.size(0), -1)

    def expects(self, after: InputHint) -> InputHint:
        known = after.shape if isinstance(after, Expected) else ()
        size_of = dict(zip(self.target, known, strict=False))
        return shaped(*(size_of.get(axis) for axis in self.source))


def _is_convertible(source: str, target: str) -> bool:
    if "b" not in source or len(set(source)) != len(source):
        return False
    return (
        sorted(source) == sorted(target)
        or (target == "bf" and source != "bt")
        or (target == "b" and source in ("bt", "tb", "bf", "fb"))
        or (target, source) == ("bt", "b")
    )
