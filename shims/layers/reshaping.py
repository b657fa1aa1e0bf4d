"""View and Reshape, which both infer from the sizes whether there is a batch axis."""

import math

from torch import Tensor, nn

from migrate.shims.base import Shim
from migrate.shims.fields import Fields
from migrate.shims.input_hints import InputHint, shaped
from migrate.shims.lowering import Stock, sizes
from migrate.shims.registry import register
from migrate.shims.values import Value


def _fixed_size(shape: tuple[int, ...]) -> int | None:
    return None if -1 in shape else math.prod(shape)


@register("nn.View")
class View(Shim):
    """Reshapes to `shape`. What is left over, or lies before the sample's axes, is the batch.

    Without `sample_rank`, a batch of one loses its batch axis, as in Torch7.
    """

    sharing = "views"

    def __init__(self, shape: tuple[int, ...], sample_rank: int | None = None) -> None:
        super().__init__()
        self.shape = shape
        self.sample_rank = sample_rank

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        view = cls(lua.integers("size"), lua.optional_integer("numInputDims"))
        view.sample_size = _fixed_size(view.shape)
        return view

    def forward(self, x: Tensor) -> Tensor:
        batch_axes = 0 if self.sample_rank is None else max(x.dim() - self.sample_rank, 0)
        if -1 in self.shape:
            batch = math.prod(x.shape[:batch_axes])
        else:
            batch = x.numel() // math.prod(self.shape)
        return x.reshape(batch, *self.shape) if batch_axes or batch > 1 else x.reshape(self.shape)

    def lower(self, x: Value) -> Value:
        batch_axes = 0 if self.sample_rank is None else max(x.dim() - self.sample_rank, 0)
        if self.shape == (-1,) and batch_axes == 1 and x.dim() > 1:
            return Stock(nn.Flatten)
        if -1 in self.shape:
            batch = [x.size(axis) for axis in range(batch_axes)]
            return x.reshape(*[math.prod(batch[1:], start=batch[0])] if batch else [], *self.shape)
        if batch_axes or math.prod(sizes(x)) != math.prod(self.shape):
            return x.reshape(-1, *self.shape)
        if sizes(x)[0] == 1:
            x.remark(
                "Torch7 drops the batch axis of a batch of one here, so this code takes one "
                "sample at a time. For batches, convert with an example that has two."
            )
        return x.reshape(*self.shape)

    def expects(self, after: InputHint) -> InputHint:
        if self.sample_rank in (None, 1):
            return shaped(None, self.sample_size or _sample_size(after))
        return None


@register("nn.Reshape")
class Reshape(Shim):
    """Reshapes each sample to `shape`.

    Unless `batched` decides, the first axis is a batch if it has size 1 or the counts differ.
    """

    sharing = "views"
    buffering = "packs"

    def __init__(self, shape: tuple[int, ...], batched: bool | None = None) -> None:
        super().__init__()
        self.shape = shape
        self.batched = batched

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        reshape = cls(lua.integers("size"), lua.flag("batchMode") if "batchMode" in lua else None)
        if reshape.batched is not False:
            reshape.sample_size = _fixed_size(reshape.shape)
        return reshape

    def has_batch(self, shape: tuple[int, ...]) -> bool:
        if self.batched is None:
            return math.prod(shape) != math.prod(self.shape) or shape[0] == 1
        return self.batched

    def forward(self, x: Tensor) -> Tensor:
        return (
            x.reshape(x.size(0), *self.shape) if self.has_batch(x.shape) else x.reshape(self.shape)
        )

    def lower(self, x: Value) -> Value:
        if not self.has_batch(sizes(x)):
            return x.reshape(*self.shape)
        return x.reshape(x.size(0), *self.shape)

    def expects(self, after: InputHint) -> InputHint:
        if self.batched is False:
            return shaped(_fixed_size(self.shape))
        return shaped(None, self.sample_size or _sample_size(after))


def _sample_size(hint: InputHint) -> int | None:
    if hint is None or isinstance(hint, list) or not all(hint.shape[1:]):
        return None
    return math.prod(size for size in hint.shape[1:] if size) if hint.shape else None
