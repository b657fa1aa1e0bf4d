"""What every shim is, and the three ways in which one becomes generated code."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from torch import nn

from migrate.shims.values import Value, forget_within

if TYPE_CHECKING:
    from typing_extensions import Self

    from migrate.shims.fields import Fields
    from migrate.shims.input_hints import InputHint
    from migrate.shims.lowering import Stock

# How a layer's output relates to its input's memory in Torch7. See aliasing.py.
Sharing = Literal["copies", "overwrites", "views", "slices", "rewrites"]
# What a call did to the output of the call before, in Torch7. It shows where a module runs twice.
Buffering = Literal[
    "keeps",  # One `output` tensor, which each call fills or points elsewhere.
    "allocates",  # New tensors on each call.
    "steps",  # "allocates" in training, and "keeps" in evaluation.
    "passes",  # No tensor of its own: it hands on those that it is given.
    "lists",  # "passes", into one list that each call fills.
    "casts",  # "passes" an input of the right type. Any other it copies.
    "packs",  # "keeps", and a view only of a contiguous input. Any other it copies.
    "transposes",  # "keeps", and the output is not contiguous.
    "flattens",  # "keeps", but the earlier tensor is left as a matrix.
    "batches",  # "keeps", but the earlier tensor is left as a batch.
    "scrambles",  # The earlier tensor is used as scratch space, and may not be contiguous.
]


@dataclass(frozen=True)
class Origin:
    """Where a shim came from. `path` counts from 1: "3.2" is `model:get(3):get(2)`."""

    typename: str
    path: str = ""
    name: str | None = None
    training: bool = False

    def __str__(self) -> str:
        place = f"at {self.path}" if self.path else "at the top"
        return f"{self.typename} {place}" + (f" ({self.name})" if self.name else "")


class Shim(nn.Module):
    """A legacy layer. `from_lua` reads its fields, and `forward` computes what Torch7 did.

    Unless `stock` or `lower` offers something shorter, the converter copies the class into
    model.py and calls it with the same constructor arguments. So those arguments are literals or
    child modules, and `__init__` and `forward` use only torch and the standard library. `forward`
    never changes its input: an in-place layer says so with `overwriting`.
    """

    sharing: Sharing = "copies"
    buffering: Buffering = "keeps"
    # With "rewrites", `forward` gives its output and then its input as Torch7 left it. This says
    # that the two were the same memory.
    returns_input = False
    # The elements that one sample must have, where the layer fixes that. Guides the inference.
    sample_size: int | None = None
    # Whether the output holds positions that count from 1.
    gives_ids = False
    # Whether it draws random numbers in training.
    samples = False
    # Whether its backward pass gives a gradient though none comes in, as a penalty does.
    adds_gradient = False
    # False if the class cannot stand alone in model.py, so that `lower` has to succeed.
    copyable = True

    origin: Origin
    constructed_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        shim = super().__new__(cls)
        vars(shim).update(constructed_with=(args, kwargs), origin=Origin(cls.__name__))
        return shim

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        """Build the layer from the fields that Torch7 saved."""
        return cls()

    def stock(self) -> Stock | None:
        """The `torch.nn` module that equals this layer on every input that Torch7 accepts."""
        return None

    def lower(self, x: Value) -> Value:
        """The code for inputs of the rank of the symbolic `x`.

        That is a `Stock`, the result of torch calls on `x`, or None to copy the class.
        """
        return self.stock()

    def expects(self, after: InputHint) -> InputHint:
        """A hint about the batched input, from that about the output. A trial run tests it."""
        return after

    def overwriting(self, inplace: bool) -> Self:
        """Note that in Torch7 this layer wrote its result over its (first) input."""
        if inplace:
            self.sharing = "overwrites"
        return self

    def forget(self) -> None:
        """Drop the state that recurrent layers keep between calls."""
        forget_within(self)

    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments by name, defaults included."""
        if type(self).__init__ is nn.Module.__init__:
            return {}
        args, kwargs = self.constructed_with
        bound = inspect.signature(type(self).__init__).bind(self, *args, **kwargs)
        bound.apply_defaults()
        return dict(list(bound.arguments.items())[1:])

    def extra_repr(self) -> str:
        if self._modules:
            return ""
        return ", ".join(f"{name}={value!r}" for name, value in self.arguments().items())


class Inline(Shim):
    """A layer without tensors or state, whose `forward` is traced into the caller's code.

    It may branch on `x.dim()`. If it needs a size, a value or `self.training`, it is copied.
    """

    def lower(self, x: Value) -> Value:
        return self.stock() or type(self).forward(self, x)


class Criterion(Shim):
    """A loss: `forward(input, target)` gives a 0-d tensor. Always copied."""

    # Whether the target is a tensor of class labels that count from 1.
    takes_labels = False

    def expects(self, after: InputHint) -> InputHint:
        """A hint about `[input, target]`."""
        return None


# What only the builder, the converter and the checker look at, and a copied class leaves out: all
# that these bases add to nn.Module, except `forget`, which users call.
TOOL_HOOKS = frozenset(
    name
    for base in (Shim, Inline, Criterion)
    for name in vars(base)
    if not (name.startswith("_") or hasattr(nn.Module, name) or name == "forget")
)
