"""What one forward and backward pass of the old side computed, wherever it ran."""

from dataclasses import dataclass, field

from migrate.inputs.probes import GIVEN
from migrate.parity.capture.store import Stored
from migrate.shims.values import Value


@dataclass(eq=False)
class Activation:
    """A tensor that went into or out of a layer, and its gradient if that is known."""

    value: Stored
    gradient: Stored | None = None


@dataclass(eq=False)
class Weight:
    """A parameter or a buffer."""

    name: str
    is_parameter: bool
    value: Stored
    # A parameter's gradient, or a buffer's value after a training pass.
    result: Stored | None = None


@dataclass(eq=False)
class Call:
    """One call of a layer or container."""

    path: str
    typename: str
    inputs: list[Activation]
    outputs: list[Activation] = field(default_factory=list)
    weights: list[Weight] = field(default_factory=list)
    is_leaf: bool = True
    # Whether it drew random numbers that the new side cannot be given.
    samples: bool = False
    # Whether it took a tensor that has a gradient, and gave the same values without one.
    stops_gradient: bool = False

    @property
    def acts_only_on_gradients(self) -> bool:
        """Whether it hands on its input, and sends back another gradient than it got."""
        if not (self.is_leaf and len(self.inputs) == len(self.outputs) == 1):
            return self.stops_gradient
        [x], [y] = self.inputs, self.outputs
        if x.gradient is None or y.gradient is None or x.value.digest != y.value.digest:
            return self.stops_gradient
        return x.gradient.digest != y.gradient.digest

    def drop_unexplained_gradients(self) -> None:
        """An input's gradient can be checked only if that of the output is known."""
        if not any(activation.gradient for activation in self.outputs):
            for activation in self.inputs:
                activation.gradient = None


@dataclass(frozen=True)
class Mask:
    """What one dropout got, and which elements it kept."""

    input: Stored
    kept: Stored


@dataclass(frozen=True)
class Inputs:
    """What both sides are given."""

    input: Value
    # A criterion's second argument.
    target: Value = None
    train: bool = False
    # A criterion takes a list as one argument, even if it has no target.
    is_for_criterion: bool = False
    # These three are those of the `Probe` that it comes from.
    title: str = GIVEN
    is_stress: bool = False
    amplified: bool = False


@dataclass(eq=False)
class Trace:
    inputs: Inputs
    root: Call
    # Everything below the root, in the order in which the calls ended.
    calls: list[Call] = field(default_factory=list)
    weights: list[Weight] = field(default_factory=list)
    masks: list[Mask] = field(default_factory=list)
    # True if another runtime computed it, whose kernels round in their own way.
    is_recorded: bool = False

    @property
    def parts(self) -> list[Weight | Activation]:
        """In an order that is the same for every trace of one model on one input."""
        activations = [x for call in self.calls for x in (*call.inputs, *call.outputs)]
        return [*self.weights, *activations]

    @property
    def layers(self) -> list[Call]:
        """The calls that a layer of the port may stand for."""
        return self.calls or [self.root]

    @property
    def has_backward(self) -> bool:
        return any(activation.gradient for activation in self.root.outputs)

    @property
    def samples(self) -> bool:
        return any(call.samples for call in (self.root, *self.calls))
