"""What is to be translated, and what the translator may ask about it."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from torch import Tensor, nn

from migrate.loaders.objects import TorchObject
from migrate.lua.contents import Steps
from migrate.lua.reflection import Reflection
from migrate.shims.values import Value as PyValue


class Subject(enum.Enum):
    LAYER = enum.auto()
    CRITERION = enum.auto()
    FUNCTION = enum.auto()


@dataclass(frozen=True)
class Task:
    subject: Subject
    source: TorchObject
    reflection: Reflection
    # Builds an inner layer, in which the author's classes run as Lua.
    build: Callable[[TorchObject], nn.Module]
    # The input, and for a criterion the target. For a plain function, its arguments.
    arguments: list[PyValue]
    names: list[str]
    # The type that Lua takes its tensors for: Float or Double.
    float_kind: str = "Float"
    # How its container calls it, as `Remote` has it.
    manner: str = "top"
    # Whether other layers can see what it writes into its input.
    has_siblings: bool = False
    # Whether a gradient of zero has to be sent back all the same.
    sends_zeros: bool = False
    # The tensors that are trained, and each with a tensor that sums its gradient.
    parameters: Sequence[Tensor] = ()
    gradients: Sequence[tuple[Tensor, Tensor]] = ()
    # For each field that a pass fills with clones: the saved layer that each one stands for.
    clones: Mapping[str, Mapping[int, Steps]] = field(default_factory=dict)
    # For each layer by its path: whether it trains after `evaluate()`, and after `training()`.
    modes: Mapping[Steps, tuple[bool | None, bool | None]] = field(default_factory=dict)
    # The paths of the inner layers that compute something else in each mode.
    mode_sensitive: frozenset[Steps] = frozenset()
    # Whether its backward pass does more to the sums of its weights' gradients than add to them.
    replaces_sums: bool = False
    # The spelling of a guessed target, which makes others of its kind fit too.
    target_form: str | None = None
    other_targets: Sequence[PyValue] = ()

    def is_trained(self, x: object) -> bool:
        return isinstance(x, Tensor) and any(
            x.data_ptr() == own.data_ptr() and x.numel() == own.numel() for own in self.parameters
        )
