"""What the witness finds: an objection, or how far a port has been confirmed."""

import enum
from dataclasses import dataclass, field

from migrate.lua.witness.coverage import Site
from migrate.lua.witness.probes import Probe


class Failure(enum.Enum):
    NOT_BUILT = "it cannot be built"
    NO_RESULT = "the Lua gives no finite result on any probe"
    RAISES = "it fails"
    OPEN_ORDER = "it depends on the order of equal values"
    BACKWARD_RAISES = "its backward pass fails"
    SHAPE = "its output has another shape"
    OUTPUT = "its output differs"
    PRECISION = "it loses digits in float32, where Lua computed single numbers in float64"
    FIELD = "a result that it leaves in a field differs"
    GRADIENT = "its gradient differs"


@dataclass(frozen=True)
class Objection:
    failure: Failure
    probe: Probe | None = None
    call: int = 0
    detail: str = ""
    # The inputs and the port's parameters whose gradients differ, and whether Lua's are all zero.
    inputs: frozenset[int] = frozenset()
    parameters: frozenset[str] = frozenset()
    is_zero: bool = False

    def __str__(self) -> str:
        text = f"{self.failure.value} ({self.detail})" if self.detail else self.failure.value
        if self.probe is None:
            return text
        mode = "training" if self.probe.calls[self.call].training else "evaluation"
        which = f", in call {self.call + 1}" if self.call else ""
        return f"{text} on {self.probe.title} in {mode}{which}"


@dataclass
class Evidence:
    """What a port has been held to."""

    objection: Objection | None = None
    calls: int = 0
    with_gradients: int = 0
    # The probes on which it raises an error where the Lua gives a result.
    raised: list[Objection] = field(default_factory=list)
    # The tests of the Lua that have gone only one way.
    open_sites: list[Site] = field(default_factory=list)
    # Those at which autograd's gradient is not shown to be the author's, since no probe was on
    # the kink, or since they look at the incoming gradient, in which autograd's is linear.
    untied_sites: list[Site] = field(default_factory=list)
    sites_on_gradient: list[Site] = field(default_factory=list)
    # For Lua without a backward pass: whether finite differences of it confirm the port's gradient.
    has_true_slope: bool = False
    backward_error: str | None = None
    # Whether the Lua ever wrote into its input, and gave a gradient though none came in.
    writes_input: bool = False
    acts_on_zeros: bool = False
    # Whether its output was its input's memory on some probes, and a copy on others.
    copies_at_times: bool = False

    def doubts_autograd(self) -> bool:
        return bool(self.open_sites or self.untied_sites or self.sites_on_gradient)
