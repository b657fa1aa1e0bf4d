"""Containers that wrap one child, or hand out the slices or items of their input."""

from collections.abc import Iterable
from functools import partial

import torch
from torch import Tensor, nn

from migrate.shims.aliasing import Container, Memory
from migrate.shims.base import Shim
from migrate.shims.fields import Fields, Unsupported, as_list
from migrate.shims.input_hints import Expected, InputHint, freed, shaped
from migrate.shims.layers.axes import axis_from_one, with_axis
from migrate.shims.layers.casting import cast_layer, named_dtype
from migrate.shims.layers.containers import Sequential, expected_by
from migrate.shims.lowering import sizes
from migrate.shims.registry import register
from migrate.shims.storages import Cut
from migrate.shims.values import Value, is_table


def decorated(lua: Fields) -> Shim:
    """The wrapped module. Further ones are replicas, and early dpnn had only `module`."""
    modules = as_list(lua.raw("modules", []))
    return lua.build(modules[0], "1") if modules else lua.child("module")


@register(
    "nn.Decorator",
    "nn.NaN",
    "nn.Profile",
    "nn.GPU",
    "nn.DataParallelTable",
    "nn.Serial",
    "nn.FireModule",
)
class Decorator(Shim):
    """Becomes a chain of its one child. Devices, timers and checks for NaN are left out."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        layer = decorated(lua)
        if lua.typename == "nn.NaN":
            lua.warn("Torch7 raised an error on a NaN in it. Here nothing is checked.")
        elif lua.typename == "nn.Profile":
            lua.warn("Torch7 printed how long it took. Here nothing is printed.")
        elif lua.typename == "nn.DataParallelTable" and _splits_statistics(lua, layer):
            lua.warn(
                "in training, Torch7's batch normalisation saw only each GPU's share of the batch. "
                "Here it sees the whole batch."
            )
        return Sequential([layer])


def _splits_statistics(lua: Fields, layer: Shim) -> bool:
    """Whether several GPUs each ran a batch normalisation inside `layer`."""
    gpus = max(len(as_list(lua.raw(name, []))) for name in ("gpuAssignments", "modules"))
    return gpus > 1 and any(name.endswith("running_mean") for name, _ in layer.named_buffers())


@register("nn.DontCast")
class DontCast(Shim):
    """Becomes a chain of a child that kept its own type, and the casts that it asked for."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        layers = [decorated(lua)]
        if lua.flag("castin"):
            layers.insert(0, cast_layer(named_dtype(lua.text("moduleType")), lua))
        if lua.flag("castout"):
            layers.append(cast_layer(lua.buffer_dtype("output"), lua))
        return Sequential(layers)


@register("nn.Parallel")
class Parallel(Container):
    """Feeds child i slice i of `input_dim`, and joins their outputs along `output_dim`."""

    def __init__(self, layers: Iterable[nn.Module], input_dim: int, output_dim: int) -> None:
        super().__init__(layers)
        self.input_dim = input_dim
        self.output_dim = output_dim

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        axes = axis_from_one(lua, "inputDimension"), axis_from_one(lua, "outputDimension")
        return cls(lua.children(), *axes)

    def compute(self, x: Value, memory: Memory) -> Value:
        count = int(sizes(x)[self.input_dim])
        if count > len(self):
            raise ValueError(f"got {count} slices for {len(self)} layers")
        # Unlike `select`, this makes generated code fail on a different number of slices.
        slices = x.split([1] * count, dim=self.input_dim)
        cut = Cut()
        parts = [
            memory.part_of(x, slices[i].squeeze(self.input_dim), partial(self.slice, i), cut)
            for i in range(count)
        ]
        outputs = [memory.run(self[i], part) for i, part in enumerate(parts)]
        return memory.buffered(self, torch.cat(memory.current(outputs), dim=self.output_dim))

    def slice(self, index: int, x: Tensor) -> Tensor:
        return x.select(self.input_dim, index)

    def expects(self, after: InputHint) -> InputHint:
        hint = expected_by(self[0], freed(after, self.output_dim)) if len(self) else None
        # Slicing the first axis shows that the author used no batch.
        if self.input_dim == 0 and isinstance(hint, Expected) and hint.shape:
            return shaped(len(self), *hint.shape[1:], ids=hint.ids)
        return with_axis(hint, self.input_dim, len(self))


@register("nn.Bottle")
class Bottle(Container):
    """Merges leading axes until its child sees `input_rank` axes, then splits them again."""

    def __init__(self, layers: Iterable[nn.Module], input_rank: int, output_rank: int) -> None:
        super().__init__(layers)
        self.input_rank = input_rank
        self.output_rank = output_rank

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        input_rank = lua.integer("nInputDim", 2)
        if input_rank < 1:
            raise Unsupported(f"'nInputDim' is {input_rank}")
        return cls([decorated(lua)], input_rank, lua.integer("nOutputDim", input_rank))

    def compute(self, x: Value, memory: Memory) -> Value:
        extra = x.dim() - self.input_rank
        if extra < 1:
            y = memory.run(self[0], x)
            return y if is_table(y) else memory.viewed(self, y, y)
        y = memory.run(self[0], memory.view_of(x, x.flatten(0, extra)))
        if y.dim() != self.output_rank:
            raise ValueError(f"expected {self.output_rank} axes from the child, got {y.dim()}")
        return memory.viewed(self, y, y.unflatten(0, (*(x.size(i) for i in range(extra)), -1)))

    def expects(self, after: InputHint) -> InputHint:
        rank = len(after.shape) if isinstance(after, Expected) else 0
        hint = expected_by(self[0], None)
        for _ in range(rank - self.output_rank if rank else 1):
            hint = with_axis(hint, 0)
        return hint
