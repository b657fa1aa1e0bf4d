"""The rnn package's small layers without state."""

from torch import Tensor

from migrate.shims.base import Inline, Shim
from migrate.shims.fields import Fields
from migrate.shims.input_hints import InputHint
from migrate.shims.layers.tables import Identity
from migrate.shims.registry import register
from migrate.shims.values import Table

# It differs only in which buffer holds the gradient.
register("nn.CopyGrad")(Identity)


@register("nn.SAdd")
class SAdd(Inline):
    """`x + addend`, or its negative."""

    buffering = "scrambles"

    def __init__(self, addend: float, negate: bool = False) -> None:
        super().__init__()
        self.addend = addend
        self.negate = negate

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        return cls(lua.number("addend"), lua.flag("negate"))

    def forward(self, x: Tensor) -> Tensor:
        return -self.addend - x if self.negate else x + self.addend


@register("nn.ExpandAs")
class ExpandAs(Inline):
    """From `[a, b]` to `a` and `b` expanded to the shape of `a`."""

    sharing = "slices"

    def forward(self, pair: Table) -> Table:
        return [pair[0], pair[1].expand_as(pair[0])]

    def expects(self, after: InputHint) -> InputHint:
        return after if isinstance(after, list) else [None, None]
